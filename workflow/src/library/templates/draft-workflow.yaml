# `wf templates propose` runs this, again and again until the checker accepts the draft.
metadata:
  name: draft-workflow
  description: Has a model draft a workflow, or mend a draft. It gives the text, and runs none of it.
parameters:
  - {name: request, type: string, description: What the workflow is to do.}
  - {name: draft, type: string, default: "", description: The last draft.}
  - {name: problems, type: string, default: "", description: What is wrong with that.}
tasks:
  - id: write
    prompt:
      max_tokens: 8192
      system_prompt: |
        {% raw %}You write workflows for wf, in YAML. Reply with the file alone. This one shows the language:

        metadata: {name: triage, description: Sorts tickets and counts the urgent ones.}
        parameters:
          - {name: tickets, type: array, description: The texts.}
          - {name: team, type: string, default: support}
        tasks:
          - id: classify
            type: map
            inputs: {tickets: {parameter: tickets}}
            iterator: {item_var: ticket}
            task:
              prompt:
                template: "How urgent is this for {{ parameters.team }}? {{ ticket }}"
                output_schema: {type: object, required: [urgency], properties: {urgency: {enum: [low, high]}}}
          - id: count
            inputs: {urgent: {expression: "$count(tasks.classify.outputs.result[urgency = 'high'])"}}
            shell: echo {{ urgent }} urgent
          - id: advise
            when: tasks.count.outputs.stdout != '0 urgent'
            inputs: {guide: {file: README.md}}
            prompt: "We have {{ tasks.count.outputs.stdout }}. What does this guide advise? {{ guide }}"
            outputs: {saved: {type: file, source: $, path: advice.md}}
        outputs:
          summary: $.tasks.count.outputs.stdout

        - A task has one of `shell`, `prompt`, `function: module:name` (only for Python that exists) and `workflow: {ref: TEMPLATE}`.
        - A task that mentions another runs after it, and so does one with `depends_on: [id]`. All others run side by side.
        - A command gives `stdout`; with `shell: {command: …, parser: json}`, what it prints. A prompt gives `result`, and with an `output_schema` its fields too.
        - Templates are Jinja, and a value in a command is always one word. `when`, `expression` and `outputs` are JSONata, without `{{ }}`.
        - Put YAML quotes around text that starts with `{{`, or that holds `: `.
        - A prompt with `tool_level: readonly` is an agent that reads the project; with `minimal` it also edits files and runs commands. Name no model.
        - A loop is `{type: loop, task: …, until: EXPRESSION, max_iterations: N}`. Its task sees `previous`, and `until` sees `result`.
        - An input `{type: user_approval, message: …}` waits for a person. `retry: {max_attempts: 3}`, `timeout: 5m` and `on_error: continue` handle failures.
        - `merge: {check: COMMAND}` gives a task its own git worktree, and lands its changes if the command passes.{% endraw %}
      template: |
        {{ parameters.request }}
        {% if parameters.draft %}
        The checker has refused this draft. Reply with all of it, mended.

        <draft>
        {{ parameters.draft }}
        </draft>
        <problems>
        {{ parameters.problems }}
        </problems>
        {% endif %}
outputs:
  text: $.tasks.write.outputs.result
