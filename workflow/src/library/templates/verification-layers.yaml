metadata:
  name: verification-layers
  description: Takes work through four gates in order, lint, structure, architecture and performance; one that fails blocks the rest.
parameters:
  - {name: lint, type: {type: string, minLength: 1}, description: The command of the first gate.}
  - {name: subject, type: string, default: the whole project, description: What the other gates are to look at.}
  - {name: reworks, type: {type: integer, minimum: 0}, default: 0, description: "How often an agent may edit files to mend what a gate finds, after which all gates start again."}
schemas:
  Verdict:
    type: object
    required: [passed, findings]
    properties: {findings: string, passed: boolean}
tasks:
  - id: gates
    type: machine
    initial: lint
    accumulator: {name: reworked, initial: 0, update: "reworked + ($exists(outputs.mended) ? 1 : 0)"}
    states:
      lint:
        task:
          shell: |
            bash -eo pipefail -c {{ parameters.lint }} 2>&1 && status=0 || status=$?
            printf '\n%s' "exit status $status"
          outputs: {gate: "'lint'", passed: "$substring(stdout, -14) = '\\nexit status 0'", findings: "$substring(stdout, -8000)"}
        next:
          - {when: outputs.passed, to: structure}
          - &rework {when: reworked < parameters.reworks, to: rework}
          - {to: blocked}
      structure:
        task:
          prompt:
            agent: reviewer
            output_schema: &verdict {$ref: "#/schemas/Verdict"}
            template: "Judge the code structure of {{ parameters.subject }}: names, repeated logic, and the size and job of each part. Fail it only for what must change."
          outputs: {gate: "'structure'", passed: passed, findings: findings}
        next: [{when: outputs.passed, to: architecture}, *rework, {to: blocked}]
      architecture:
        task:
          prompt:
            agent: architect
            output_schema: *verdict
            template: "Judge the architecture of {{ parameters.subject }}. Fail it only for what must change."
          outputs: {gate: "'architecture'", passed: passed, findings: findings}
        next: [{when: outputs.passed, to: performance}, *rework, {to: blocked}]
      performance:
        task:
          prompt:
            agent: reviewer
            output_schema: *verdict
            template: "Judge the performance of {{ parameters.subject }}: how time and memory grow with the input. Fail it only for what must change."
          outputs: {gate: "'performance'", passed: passed, findings: findings}
        next: [{when: outputs.passed, to: approved}, *rework, {to: blocked}]
      rework:
        task:
          prompt:
            tool_level: minimal
            max_tokens: 16384
            template: |
              Mend what the {{ previous.gate }} gate has found in {{ parameters.subject }}. Change nothing else, and do not commit.

              <findings>
              {{ previous.findings }}
              </findings>
          outputs: {gate: "'rework'", mended: $}
        next: lint
      blocked:
        task:
          outputs:
            blocked: {type: error, when: "true", code: BLOCKED, category: permanent, message: "the {{ previous.gate }} gate has failed: {{ previous.findings }}\nAfter a fix, resume with `--from-task gates`."}
      approved:
    outputs: [{name: steps, aggregate: collect}]
outputs:
  gates: $.tasks.gates.outputs.steps
  reworks: $.tasks.gates.outputs.accumulator.reworked
