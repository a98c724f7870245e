# Finds the lowest gzip level that gets a file under a size, and meanwhile asks two tools for its checksum.
# It shows a loop, a race, a nested workflow and a hook, and needs no service and no key:
#
#   wf run examples/shrink.yaml --param file=planning.yaml --param bytes=1550

parameters:
  file: {type: string, default: planning.yaml, description: "Absolute, or relative to this file."}
  bytes: {type: integer, default: 1550, validate: $ > 0}

hooks:
  on_failure: explain

tasks:
  - id: search
    until: result.bytes <= parameters.bytes
    max_iterations: 9
    task:
      workflow: parts/compress.yaml
      inputs: {file: "{{ parameters.file }}", level: "{{ iteration + 1 }}"}

  # A system has one of these two, or both.
  - id: checksum
    branches: [gnu, perl]
    join: {strategy: any}
    outputs: {line: {aggregate: first}}
  - id: gnu
    shell: sha256sum < {{ parameters.file }}
    outputs: &digest {digest: "$substringBefore(stdout, ' ')"}
  - id: perl
    shell: shasum -a 256 < {{ parameters.file }}
    outputs: *digest

  - id: explain
    shell: echo No result for {{ parameters.file }}, since {{ error.message }}

outputs:
  level: tasks.search.outputs.level
  bytes: tasks.search.outputs.bytes
  sha256: tasks.checksum.outputs.line
