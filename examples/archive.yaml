# Packs files side by side, and writes a table of the results. It needs no service and no key:
#
#   wf run examples/archive.yaml --isolated
#
# In a cluster each task may run on another machine. The files that are declared here reach `verify`,
# and come back into examples/out; `--isolated` shows that on one machine.

metadata: {name: archive}

parameters:
  - {name: files, type: array, default: [planning.yaml, enrich.yaml, data/tickets.csv]}

tasks:
  - id: pack
    inputs: {files: {parameter: files}}
    iterator: {item_var: file}
    task:
      shell: mkdir -p "$(dirname out/{{ file }})"; gzip -nc {{ file }} >out/{{ file }}.gz
      outputs: [{name: archive, type: file, path: "out/{{ file }}.gz"}]

  - id: verify
    inputs: {archives: {task: pack}}
    iterator: {item_var: archive}
    task: {shell: "gzip --test {{ archive.path }}"}

  - id: list
    depends_on: verify
    inputs: {rows: {task: pack}}
    outputs: [{name: table, type: file, source: $.rows, path: out/archives.csv, overwrite: true}]

outputs:
  table: $.tasks.list.outputs.table.path
