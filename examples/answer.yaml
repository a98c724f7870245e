# An agent that answers a question about this project. It can read files, and call a task of this workflow.
#
#   wf run examples/answer.yaml --model claude-haiku --param question="Which example is the longest?"
#   wf test examples
metadata: {name: answer}
budget: {tokens: 300000}
parameters:
  - {name: question, type: string}
tasks:
  - id: ask
    timeout: 10m
    prompt:
      agent: researcher
      tools: [count_lines]
      max_turns: 20
      template: "{{ parameters.question }}"
      output_schema:
        type: object
        required: [answer, files]
        properties:
          answer: {type: string}
          files: {type: array, items: {type: string}}
  - id: count_lines
    description: Counts the lines of each example whose name ends like this.
    inputs:
      ending: {type: {enum: [yaml, py]}}
    shell: wc -l *.{{ ending }}
    outputs: {table: $.stdout}
outputs:
  answer: $.tasks.ask.outputs.answer
  files: $.tasks.ask.outputs.files
