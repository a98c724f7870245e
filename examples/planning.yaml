# Specifies a feature, plans it, and takes one of three routes to an implementation that is then reviewed:
# a small plan is implemented at once, a larger one phase by phase, and a hard one is checked first.
#
#   wf run examples/planning.yaml --model claude-sonnet --param feature='Let users export their data as CSV'

metadata:
  name: planning
  description: From a feature's description to a reviewed implementation, as text.

defaults:
  timeout: 5m

parameters:
  - {name: feature, type: {type: string, minLength: 10}}
  - {name: mode, type: {enum: [simple, full]}, default: full, description: "`simple` skips research and phases."}
  - {name: rules, type: string, default: data/rules, description: A folder of Markdown files that plans must follow.}

schemas:
  Lines: {type: array, items: string}
  Plan:
    type: object
    required: [complexity, phases]
    properties:
      complexity: {type: integer, minimum: 1, maximum: 5}
      phases: {type: array, minItems: 1, items: string}
  Work:
    type: object
    required: [success, changes]
    properties: {success: boolean, changes: string}
  Verdict:
    type: object
    required: [approved, issues]
    properties: {approved: boolean, issues: {$ref: "#/schemas/Lines"}}

tasks:
  - id: research
    when: parameters.mode == 'full'
    prompt: "List what an engineer should find out before building this: {{ parameters.feature }}"

  - id: specify
    inputs:
      feature: {parameter: feature}
      research: {task: research, required: false}
    prompt: {contract: prompts/specify.yaml}

  - id: architect
    inputs:
      spec: {task: specify}
      rules: {file: "{{ parameters.rules }}/*.md"}
    prompt:
      template_file: prompts/architect.md
      output_schema: {$ref: "#/schemas/Plan"}

  - id: route
    inputs: {complexity: {task: architect, output: complexity}}
    branches:
      - {when: parameters.mode == 'simple' || complexity <= 2, then: implement-at-once}
      - {when: complexity >= 4, then: [check-plan, expand-phases]}
      - {default: true, then: expand-phases}

  - id: implement-at-once
    inputs: {steps: {task: architect, output: phases}}
    prompt: &implement
      template_file: prompts/implement.md
      output_schema: {$ref: "#/schemas/Work"}

  - id: check-plan
    inputs: {spec: {task: specify}, plan: {task: architect}}
    prompt:
      template: |
        Check this plan against its specification. Approve it only if it meets every criterion.
        Plan: {{ plan }}
        Specification: {{ spec }}
      output_schema: {$ref: "#/schemas/Verdict"}

  # An expression tolerates a task that was skipped, so this runs on both of the longer routes.
  - id: expand-phases
    inputs:
      phases: {task: architect, output: phases}
      issues: {expression: "tasks.check-plan.outputs.issues ?? []"}
    iterator: {item_var: phase, index_var: number}
    task:
      id: phase-{{ number + 1 }}
      prompt:
        template: |
          Break this phase into small steps: {{ phase }}
          {% if issues %}Take care of these issues with the plan: {{ issues }}{% endif %}
        output_schema: {type: object, required: [steps], properties: {steps: {$ref: "#/schemas/Lines"}}}
      outputs: {steps: $.steps}

  - id: implement-phases
    inputs: {phases: {task: expand-phases}}
    iterator: {item_var: steps}
    concurrency: 1
    fail_fast: true
    task: {prompt: *implement}
    outputs:
      - {name: work, aggregate: collect}
      - {name: success, source: "length($.work[?(@.success == false)]) == 0"}

  - id: review
    inputs:
      spec: {task: specify}
      work: {expression: tasks.implement-phases.outputs.work ?? tasks.implement-at-once.outputs.result}
    prompt:
      template: |
        Review this work against its specification.
        Work: {{ work }}
        Specification: {{ spec }}
      output_schema: {$ref: "#/schemas/Verdict"}

outputs:
  route: tasks.route.outputs.targets
  implemented: tasks.implement-phases.outputs.success ?? tasks.implement-at-once.outputs.success
  review: tasks.review.outputs.result
