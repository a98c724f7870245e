# To change an expert, put reviewer.md, tester.md or architect.md in .wf/agents.
metadata:
  name: gang-of-experts
  description: Has a reviewer, a tester and an architect look at one matter side by side, and joins what they say.
parameters:
  - {name: task, type: string, description: "What they are to look at, such as a file, a change or a plan."}
tasks:
  - {id: reviewer, prompt: {agent: reviewer, template: "{{ parameters.task }}"}}
  - {id: tester, prompt: {agent: tester, template: "{{ parameters.task }}"}}
  - {id: architect, prompt: {agent: architect, template: "{{ parameters.task }}"}}
  - id: combine
    prompt:
      max_tokens: 8192
      template: |
        Three experts have looked at this: {{ parameters.task }}

        Join what they say into one list, the most important first. Give each point once, with who has made it. Where they disagree, say so.

        <reviewer>
        {{ tasks.reviewer.outputs.result }}
        </reviewer>
        <tester>
        {{ tasks.tester.outputs.result }}
        </tester>
        <architect>
        {{ tasks.architect.outputs.result }}
        </architect>
outputs:
  feedback: $.tasks.combine.outputs.result
  reviewer: $.tasks.reviewer.outputs.result
  tester: $.tasks.tester.outputs.result
  architect: $.tasks.architect.outputs.result
