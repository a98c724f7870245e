# Has a model review what has changed in this repository, and writes its findings to examples/out/review.md.
#
#   wf run examples/review.yaml --model claude-sonnet                      # what is not committed
#   wf run examples/review.yaml --model claude-sonnet --param base=main    # all since this branch left main
#
# With no change, it calls no model and writes nothing.

metadata: {name: review}

parameters:
  - {name: base, type: string, default: HEAD, description: The branch or commit to compare with.}

schemas:
  Review:
    type: object
    required: [summary, findings]
    properties:
      summary: string
      findings:
        type: array
        items:
          type: object
          required: [file, line, severity, problem]
          properties: {file: string, line: integer, severity: {enum: [blocker, minor]}, problem: string}

tasks:
  - id: changes
    inputs:
      git: {type: git_state, include: [commit, diff], base: "{{ parameters.base }}"}
    outputs: {commit: $.git.commit, diff: $.git.diff}

  - id: review
    inputs: {diff: {task: changes, output: diff}}
    when: diff != ''
    prompt:
      template: |
        Review this diff. Report bugs and missing tests, not matters of taste. Give each line's number in the new file.

        {{ diff }}
      output_schema: {$ref: "#/schemas/Review"}

  - id: write
    inputs:
      review: {task: review}
      page: |
        # Review of the changes at {{ tasks.changes.outputs.commit[:7] }}

        {{ review.summary }}
        {% for finding in review.findings %}
        - `{{ finding.file }}:{{ finding.line }}` ({{ finding.severity }}): {{ finding.problem }}
        {%- endfor %}
    outputs:
      saved: {type: file, source: $.page, path: out/review.md, overwrite: true}

outputs:
  report: tasks.write.outputs.saved.path ?? null
  blockers: length(tasks.review.outputs.findings[severity = 'blocker'])
