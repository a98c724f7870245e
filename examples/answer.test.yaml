workflow: answer.yaml
params: {question: "Which example is the longest?"}
mocks:
  ask:
    replies:
      - {tool: count_lines, arguments: {ending: yaml}}
      - {answer: The one on planning., files: [examples/planning.yaml]}
expect:
  outputs: {files: [examples/planning.yaml]}
  tasks:
    ask/call:0:count_lines: {status: completed}
