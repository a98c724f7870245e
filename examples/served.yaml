# wf server examples/served.yaml, and open the link that it prints. It needs no key.
metadata:
  name: digest
  description: Counts the words of some pages, and publishes the total once a person agrees.
parameters:
  pages: {type: integer, default: 12, description: How many pages to read}
  channel: {type: {enum: [team, public]}, default: team, description: Who gets the digest}
triggers:
  - {cron: "30 6 * * MON-FRI", timezone: Europe/Berlin}
  - {webhook: rebuild}
tasks:
  - id: find
    shell: {command: "sleep 0.3; seq {{ parameters.pages }}", parser: lines}
  - id: count
    inputs: {pages: {task: find}}
    iterator: {item_var: page}
    concurrency: 4
    task:
      shell: {command: "sleep 0.2; expr {{ page }} \\* 100", parser: json}
  - id: title
    depends_on: find
    shell: date +"Digest of %F"
  - id: sum
    inputs: {words: {expression: $sum(tasks.count.outputs.result)}}
  - id: publish
    inputs:
      words: {task: sum, output: words}
      title: {task: title, output: stdout}
      agreed: {type: user_approval, message: "Send {{ words }} words to the {{ parameters.channel }}?"}
    shell: 'echo {{ title }}: {{ words }} words'
outputs:
  digest: $.tasks.publish.outputs.stdout
