# Reports on the text files of a folder: how many lines of each kind, and which files are the largest.
# It needs no service and no key:
#
#   wf run examples/quickstart.yaml --param folder=$HOME/code/app --param pattern='*.py'

metadata:
  name: quickstart
  description: Count the code, comments and blank lines of a folder's source files.

parameters:
  - {name: folder, type: string, default: ".", description: "Absolute, or relative to this file."}
  - {name: pattern, type: string, default: "*.*", description: Which file names to look at.}
  - {name: top, type: {type: integer, minimum: 1}, default: 3}

tasks:
  # A value in a command is always one literal word, so the `*` reaches `find` untouched.
  - id: find
    shell:
      command: find {{ parameters.folder }} -name '.?*' -prune -o -type f -name {{ parameters.pattern }} -print | sort
      parser: lines

  # One task for each file, side by side. Naming `find` is what makes this wait for it.
  - id: measure
    type: map
    inputs: {paths: {task: find}}
    iterator: {item_var: path}
    task:
      function: quickstart:measure
      inputs: {path: "{{ path }}"}

  - id: summarize
    function: quickstart:summarize
    inputs:
      files: {task: measure}
      top: {parameter: top}

outputs:
  files: $.tasks.summarize.outputs.files
  lines: $.tasks.summarize.outputs.lines
  largest: $.tasks.summarize.outputs.largest
