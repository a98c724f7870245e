# Four tasks change one repository at the same time, each in its own worktree, and their changes land one by one.
# All add a line to one index, so they conflict, and `mend` sees to that. It needs no model.
#
#   git branch demo
#   wf run examples/merge.yaml --param into=demo
#   wf queue last; git log --stat demo

metadata: {name: merge}

parameters:
  - {name: into, type: string, description: The branch that the pages land on.}

tasks:
  - id: write
    inputs: {topics: [tea, coffee, cocoa, water]}
    iterator: {item_var: topic}
    task:
      id: Add a page on {{ topic }}
      shell: |
        mkdir -p pages
        echo "All about {{ topic }}" >pages/{{ topic }}.md
        echo {{ topic }}.md >>pages/index
      merge:
        into: "{{ parameters.into }}"
        check: cd pages; diff <(ls *.md) <(sort index)
        on_conflict: mend

  - id: mend
    shell: cd pages; ls *.md >index

outputs:
  pages: $count(tasks.write.outputs.result)
