metadata:
  name: parallel-implement
  description: Splits a goal into parts, has an agent make each in its own worktree, lands them through the merge queue, and verifies the whole.
parameters:
  - {name: goal, type: string, description: The change to make. It lands on the branch that is checked out.}
  - {name: check, type: {type: string, minLength: 1}, description: "The command that each commit must pass, such as the tests."}
  - {name: spec, type: string, default: "", description: "The Markdown to verify against, as in spec=@SPEC.md. By default, the goal."}
  - {name: most_parts, type: {type: integer, minimum: 1}, default: 5, description: How many agents there may be.}
tasks:
  # Before anything is paid for: the spec has requirements, and the check passes as things stand.
  - id: spec
    inputs:
      text: "{{ parameters.spec or '## Requirement: the goal\n\n> ' ~ parameters.goal | replace('\n', '\n> ') }}"
      requirements: {type: requirements, text: "{{ text }}"}
  - id: baseline
    worktree: true
    shell: |
      trap 'git reset -q --hard; git clean -qfd :/' EXIT
      bash -eo pipefail -c {{ parameters.check }} || { echo "the check must pass before any change, or nothing could land" >&2; exit 1; }

  - id: plan
    depends_on: [baseline]
    inputs:
      form:
        value:
          type: object
          required: [parts]
          properties:
            parts:
              type: array
              minItems: 1
              maxItems: "{{ parameters.most_parts }}"
              items: {type: object, required: [title, instructions], properties: {title: {type: string}, instructions: {type: string}}}
    prompt:
      tool_level: readonly
      max_tokens: 8192
      output_schema: "{{ form }}"
      template: |
        Split this change into at most {{ parameters.most_parts }} parts, for agents that work at the same time and do not see each other's work.
        Read the code first. No part may need another, each must pass `{{ parameters.check }}` by itself, and two should seldom touch one file.
        Give each a title, as for a commit, and instructions that are complete.

        <goal>
        {{ parameters.goal }}
        </goal>
        {{ parameters.spec }}

  - id: implement
    inputs: {parts: {task: plan, output: parts}}
    iterator: {item_var: part}
    task:
      id: "{{ part.title }}"
      prompt:
        tool_level: minimal
        max_tokens: 16384
        template: |
          Make your part of this change: {{ parameters.goal }}

          <part>
          {{ part.title }}

          {{ part.instructions }}
          </part>

          Other agents make the other parts. Before you finish, look at the merge queue, rebase if what is ahead touches your files,
          and see that `{{ parameters.check }}` passes. You need not commit. Finish with what you did.
      merge:
        check: bash -eo pipefail -c {{ parameters.check }}
        on_conflict: mend

  - id: mend
    prompt:
      tool_level: minimal
      max_tokens: 16384
      template: |
        Mend the conflicts in {{ conflict.files | join(', ') }}. The first version of each has landed, and the second is of the change below.
        Keep what both are for, remove every marker, and see that the project's check passes. Do not commit.

        <change>
        {{ part.title }}

        {{ part.instructions }}
        </change>

  - id: verify
    depends_on: [implement]
    inputs: {spec: {task: spec, output: text}}
    workflow: {ref: verify-spec}

  - id: verdict
    inputs:
      faults:
        expression: "[tasks.verify.outputs.problems, tasks.verify.outputs.requirements[passed = false].(id & ' ' & title & ': ' & evidence)]"
    outputs:
      unmet: {type: error, when: $count(faults) > 0, code: UNMET, category: permanent, message: "all has landed, but it fails the verification:\n{{ faults | join('\n') }}\nAfter a fix, resume with `--from-task verify`."}
outputs:
  parts: $.tasks.plan.outputs.parts
  reports: $.tasks.implement.outputs.result
  verification: $.tasks.verify.outputs.result
