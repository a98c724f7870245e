# The size of a file at one gzip level.

parameters:
  file: string
  level: {type: {type: integer, minimum: 1, maximum: 9}}

tasks:
  - id: gzip
    shell: {command: "gzip -{{ parameters.level }} < {{ parameters.file }} | wc -c", parser: json, working_dir: ..}

outputs:
  level: parameters.level
  bytes: tasks.gzip.outputs.result
