metadata:
  name: create_plan
  description: Looks at what a change would touch, and saves a plan for it as a thought.
parameters:
  - {name: topic, type: string, description: The change to plan.}
  - {name: context, type: string, default: "", description: Anything else that the planner should know.}
tasks:
  - id: research
    prompt:
      agent: researcher
      template: "What would this change touch, and how does that work today? {{ parameters.topic }}"
  - id: plan
    prompt:
      agent: planner
      max_tokens: 8192
      template: |
        Plan this change: {{ parameters.topic }}

        {{ parameters.context }}

        <research>
        {{ tasks.research.outputs.result }}
        </research>

        Reply with the plan alone. It is saved for you.
  - id: save
    inputs:
      text: |
        ---
        title: {{ parameters.topic | json }}
        date: {{ run.started_at | json }}
        agent: planner
        run_id: {{ run.run_id | json }}
        ---

        {{ tasks.plan.outputs.result }}
    outputs:
      document:
        type: file
        source: $.text
        path: ".wf/thoughts/plans/{{ run.started_at[:10] }}-{{ parameters.topic | slug }}-{{ (run.run_id | slug)[-12:] }}.md"
outputs:
  plan: $.tasks.save.outputs.document.path
