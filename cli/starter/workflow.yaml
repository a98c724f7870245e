# yaml-language-server: $schema=.wf/workflow.schema.json
#
#   wf run workflow.yaml --param 'names=["Grace", "Alan"]'

metadata:
  name: hello

parameters:
  - {name: names, type: {type: array, items: string}, default: [Ada, world]}

tasks:
  # One command for each name, side by side. To ask a model, replace `shell` and `outputs` with
  #   prompt: {template: "Greet {{ name }} in five words.", model: claude-haiku}
  - id: greet
    type: map
    inputs: {names: {parameter: names}}
    iterator: {item_var: name}
    task:
      shell: echo Hello, {{ name }}!
      outputs: {greeting: $.stdout}

  # `longest` in steps.py. Naming `greet` is what makes this wait for it.
  - id: pick
    function: steps:longest
    inputs: {greetings: {task: greet}}

outputs:
  greetings: $.tasks.greet.outputs.result
  longest: $.tasks.pick.outputs.result
