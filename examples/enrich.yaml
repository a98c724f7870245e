# Has a model label each support ticket, checks every reply against a schema, and tallies the labels.
#
#   export ANTHROPIC_API_KEY=…
#   wf run examples/enrich.yaml --param tickets=@examples/data/tickets.csv --model claude-haiku
#
# Or on any server that speaks OpenAI's API:
#
#   export OPENAI_BASE_URL=http://127.0.0.1:8080/v1 OPENAI_API_KEY=none
#   wf run examples/enrich.yaml --param tickets=@examples/data/tickets.csv --model openai/MODEL --param temperature=0
#
# If some tickets fail, `wf resume last` asks about those alone.

metadata:
  name: enrich
  description: Label support tickets by topic and urgency.

parameters:
  - name: tickets
    type:
      type: array
      items:
        type: object
        required: [id, text]
        properties: {id: {type: integer}, text: {type: string}}
  - name: temperature
    type: number
    required: false
    description: 0 keeps a small model to the format. Some large models refuse any value.

schemas:
  Labels:
    type: object
    required: [topic, urgency]
    additionalProperties: false
    properties:
      topic: {enum: [billing, bug, account, other]}
      urgency: {enum: [low, high]}

tasks:
  - id: label
    type: map
    inputs: {tickets: {parameter: tickets}}
    iterator: {item_var: ticket}
    concurrency: 8
    task:
      timeout: 2m
      retry: {max_attempts: 5, initial_delay: 200ms, abort_on: [authentication, invalid_input, not_found]}
      prompt:
        template_file: prompts/label.md
        max_tokens: 200
        temperature: "{{ parameters.temperature }}"
        output_schema: {$ref: "#/schemas/Labels"}

  - id: report
    function: enrich:report
    inputs:
      tickets: {parameter: tickets}
      labels: {task: label}

outputs:
  by_topic: $.tasks.report.outputs.by_topic
  urgent: $.tasks.report.outputs.urgent
