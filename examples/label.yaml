# Labels one ticket. `--each` runs it once for each row, and prints a line for each:
#
#   wf run examples/label.yaml --each examples/data/tickets.csv --model claude-haiku > labels.jsonl

parameters:
  id: integer
  text: string

tasks:
  - id: label
    prompt:
      template: "How urgent is this support ticket? {{ parameters.text }}"
      output_schema: {type: object, required: [urgency], properties: {urgency: {enum: [low, high]}}}
    on_error: {strategy: fallback, fallback_task: leave-open}

  - id: leave-open
    inputs: {urgency: unknown}

outputs:
  id: parameters.id
  urgency: tasks.label.outputs.urgency
