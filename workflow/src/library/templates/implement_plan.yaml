metadata:
  name: implement_plan
  description: Carries out a plan with an agent that edits files and runs commands, and has another check the work.
parameters:
  - {name: plan, type: string, description: "The plan's file, from the project's root, as create_plan prints it."}
tasks:
  - id: implement
    inputs: {plan: {file: "{{ parameters.plan }}"}}
    prompt:
      tool_level: minimal
      max_tokens: 16384
      template: |
        Carry out this plan, one phase after another. Run each phase's check before you go on, and mend what it finds.
        Change nothing that the plan does not call for, and do not commit. If the project is not as the plan assumes, stop.
        Finish with what you did, which checks passed, and what is left.

        <plan>
        {{ plan }}
        </plan>
  - id: review
    inputs: {plan: {file: "{{ parameters.plan }}"}}
    prompt:
      tool_level: minimal
      template: |
        An agent has worked on this plan. For each phase, read the files and run its check. Say whether it is done, and what is missing.
        Change nothing.

        <plan>
        {{ plan }}
        </plan>
        <report>
        {{ tasks.implement.outputs.result }}
        </report>
outputs:
  report: $.tasks.implement.outputs.result
  review: $.tasks.review.outputs.result
