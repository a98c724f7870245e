# `wf verify` runs this.
metadata:
  name: verify-spec
  description: Holds a run against a Markdown spec; gives each requirement pass or fail, and finds unfinished tasks and work that one task undid of another's.
parameters:
  - {name: spec, type: string, description: "The spec's text, as in spec=@SPEC.md."}
  - {name: run, type: string, default: "", description: The run's whole id. By default the one that this is nested in.}
  - {name: model, type: string, required: false, description: For the requirements that give no command.}
tasks:
  - id: read
    inputs:
      requirements: {type: requirements, text: "{{ parameters.spec }}"}
      report: {type: run_report, run: "{{ parameters.run }}"}

  - id: commands
    iterator: {over: "[tasks.read.outputs.requirements[command != null]]"}
    # They share the project's folder.
    concurrency: 1
    task:
      id: "{{ item.id }}"
      timeout: 30m
      shell: |
        bash -ec {{ item.command }} 2>&1 && status=0 || status=$?
        printf '\n%s' "exit status $status"
      on_error: continue
      outputs: {passed: "$substring(stdout, -14) = '\\nexit status 0'", evidence: "$substring(stdout, -4000)"}

  - id: judgements
    iterator: {over: "[tasks.read.outputs.requirements[command = null]]"}
    task:
      id: "{{ item.id }}"
      on_error: continue
      prompt:
        model: "{{ parameters.model }}"
        tool_level: readonly
        output_schema:
          type: object
          required: [evidence, passed]
          properties: {evidence: {type: string, minLength: 1}, passed: boolean}
        template: |
          Does this project meet the requirement below? Read its files to find out. As evidence, quote the files and lines that decide it.
          If you cannot find that it is met, it has not passed.

          <requirement>
          {{ item.section }}

          {{ item.text }}
          </requirement>
          {% if tasks.read.outputs.report.outputs %}
          The run that was to meet it gave these outputs:
          {{ (tasks.read.outputs.report.outputs | json)[:20000] }}
          {% endif %}

  - id: verdict
    inputs:
      all: {task: read, output: requirements}
      report: {task: read, output: report}
      requirements:
        expression: |
          (
            $join_up := function($asked, $verdicts, $errors) {
              $map($asked, function($it, $at) {{
                "id": $it.id, "title": $it.title, "line": $it.line, "command": $it.command, "passed": $verdicts[$at].passed ?? false,
                "evidence": $verdicts[$at].evidence ?? "there is no verdict: " & $errors[index = $at].error.message
              }})
            };
            $all := [
              $join_up([all[command != null]], tasks.commands.outputs.result, tasks.commands.outputs.errors),
              $join_up([all[command = null]], tasks.judgements.outputs.result, tasks.judgements.outputs.errors)
            ];
            [$all^(line)]
          )
outputs:
  run_id: tasks.verdict.outputs.report.run_id
  passed: $count(tasks.verdict.outputs.requirements[passed = false]) + $count(tasks.verdict.outputs.report.problems) = 0
  requirements: tasks.verdict.outputs.requirements
  problems: tasks.verdict.outputs.report.problems
  tasks: tasks.verdict.outputs.report.tasks
  interference: tasks.verdict.outputs.report.interference
