metadata: {name: stored}
parameters:
  mode: {type: string, validate: {enum: [finish, fail, wait]}}
  word: {type: string, sensitive: true, default: sesame}
budget: {usd: 1}
tasks:
  - id: large
    function: steps:large
  - id: ask
    prompt: {model: shout, template: "say {{ parameters.mode }}"}
  - id: write
    shell: note write; echo kept {{ parameters.word }}
    outputs: {page: {type: file, path: "out/{{ parameters.mode }}.txt", source: $.stdout}}
  - id: each
    iterator: {over: "[1..3]"}
    task:
      shell:
        command: note item{{ item }}; test {{ item }} != 2 -o {{ parameters.mode }} != fail -o -e "$SCRATCH/mended"; echo {{ item }}
        parser: json
  - id: approval
    when: parameters.mode = 'wait'
    inputs: {ok: {type: user_approval, message: "Go on?"}}
  - id: last
    depends_on: [write, {task: approval, type: optional}]
    shell: note last; echo {{ tasks.large.outputs.result | length }} {{ tasks.each.outputs.result | sum }} $(head -c 4 out/{{ parameters.mode }}.txt)
outputs:
  reply: $.tasks.ask.outputs.result
  last: $.tasks.last.outputs.stdout
