$schema: http://json-schema.org/draft-07/schema#
title: A wf workflow
type: object
required: [tasks]
additionalProperties: false
patternProperties: &notes {"^x-": {description: A note that wf ignores.}}
properties:
  version: {enum: ["1.0", "1", "1.0.0", 1]}
  metadata:
    <<: &closed {type: object, additionalProperties: false, patternProperties: *notes}
    properties:
      name: &text {type: [string, number, boolean]}
      description: *text
      tags: &words {anyOf: [*text, {type: array, items: *text}]}
  parameters:
    description: What a run is given, with --param or --params.
    anyOf:
      - {type: array, items: {$ref: "#/definitions/parameter"}}
      - {type: object, additionalProperties: {anyOf: [{type: string}, {$ref: "#/definitions/parameter"}]}}
  schemas: {description: "Shared schemas, for `$ref: '#/schemas/NAME'`.", type: object, additionalProperties: &type {$ref: "#/definitions/type"}}
  defaults:
    <<: *closed
    description: For the tasks that have an executor.
    properties:
      retry: &retry {$ref: "#/definitions/retry"}
      timeout: &duration {$ref: "#/definitions/duration"}
      on_error: &on_error {$ref: "#/definitions/on_error"}
  budget:
    <<: *closed
    description: The most that model calls may use, with those of nested workflows, retries and resumes.
    properties: {usd: {type: [number, string], minimum: 0}, tokens: {type: integer, minimum: 1}}
  triggers:
    description: What starts a run while `wf server` serves this file.
    type: array
    items:
      <<: *closed
      properties:
        cron: {type: string, description: "Minute, hour, day, month and weekday, as in `30 6 * * MON-FRI`."}
        timezone: {type: string, description: "For `cron`, as in `Europe/Berlin`. The default is UTC."}
        webhook: {type: string, description: "The last part of its URL, and the event that `webhook` inputs get."}
        secret: {type: string, description: "For `webhook`, the environment variable that holds the key of its signatures."}
        event: {type: string, description: The type of an event or the name of a signal from another run.}
        watch: *words
        params: {type: object}
  hooks:
    <<: *closed
    description: Tasks, by id, that run before all others, after success, or after failure.
    properties: {on_start: &reference {$ref: "#/definitions/reference"}, on_complete: *reference, on_failure: *reference}
  tasks: {type: array, minItems: 1, items: {allOf: [&task {$ref: "#/definitions/task"}, {required: [id]}]}}
  outputs: &outputs {$ref: "#/definitions/outputs"}

definitions:
  scalar: *text
  duration: {description: "`500ms`, `5m`, `1h30m`, or seconds.", type: [string, number]}
  expression: {description: "JSONata, as in `$.tasks.fetch.outputs.result`.", type: [string, boolean, number]}
  type:
    description: A JSON type as a word, or a JSON Schema.
    anyOf: [{enum: [string, number, integer, boolean, array, object, "null"]}, {type: [string, object, boolean]}]
  reference:
    anyOf: [*text, {<<: *closed, required: [task_ref], properties: {task_ref: *text}}]
  rules:
    description: Expressions over `$`, or schema keywords; either may have a `message`.
    type: [string, object, array]

  parameter:
    <<: *closed
    properties: &declared
      name: *text
      description: *text
      type: *type
      required: &flag {type: boolean}
      default: {}
      validate: {$ref: "#/definitions/rules"}
      sensitive: {description: "Masked in status, logs and traces.", type: boolean}

  input:
    anyOf:
      - {description: A value as it is; text is a template., type: [string, number, boolean, array, "null"]}
      - {$ref: "#/definitions/input_kind"}
      - <<: *closed
        properties:
          <<: *declared
          source: &input {$ref: "#/definitions/input"}
          input: *input
          value: {description: A value as it is; text is a template.}
          parameter: *text
          task: *text
          output: {description: "`result` if left out.", type: string}
          path: {description: "An expression over the value; with `type: file`, the file.", type: string}
          expression: &expression {$ref: "#/definitions/expression"}
          expr: *expression
          context: *words
          file: {description: "A path or glob, from the workflow's folder.", type: string}
          encoding: {enum: [utf-8, base64, binary]}
          checksum: {description: SHA-256 in hex., type: string}
          max_size: {type: [string, integer]}
          watch: *flag
  # The kinds' own fields are added to these, and `notify`, from their catalog.
  input_kind: {properties: *declared}
  output_kind:
    properties: {name: *text, description: *text, source: *expression, when: *expression, optional: *flag, required: *flag, sensitive: *flag}

  output: {anyOf: [{$ref: "#/definitions/output_kind"}, {$ref: "#/definitions/data"}]}
  data:
    <<: *closed
    properties:
      ttl: *duration
      when: *expression
      name: *text
      description: *text
      type: *type
      schema: *type
      source: *expression
      path: {description: "With `type: file`, a template.", type: string}
      encoding: {enum: [utf-8, base64, binary]}
      overwrite: *flag
      create_dirs: *flag
      escape_formulas: *flag
      mode: {type: [string, integer]}
      checksum: *flag
      aggregate: {enum: [collect, merge, first, last]}
      optional: *flag
      required: *flag
      sensitive: *flag
  outputs:
    anyOf:
      - {type: array, items: &output {$ref: "#/definitions/output"}}
      - {type: object, additionalProperties: {anyOf: [*expression, *output]}}

  error_code:
    enum: [execution, timeout, transient, rate_limit, validation, authentication, invalid_input, not_found, quota,
           budget, unmocked, truncated, refused, crashed, limit, setup, conflict, check_failed, task_failed, internal]
  error_match:
    anyOf:
      - &error_code {$ref: "#/definitions/error_code"}
      - {<<: *closed, properties: {error_type: *error_code, error_pattern: {description: A regular expression., type: string}}}
  retry:
    <<: *closed
    properties:
      max_attempts: &count {type: integer, minimum: 1}
      initial_delay: *duration
      max_delay: *duration
      backoff_multiplier: {type: number, minimum: 1}
      jitter: *flag
      retry_on: &matches {anyOf: [&match {$ref: "#/definitions/error_match"}, {type: array, items: *match}]}
      abort_on: *matches
  on_error:
    anyOf:
      - {enum: [fail, continue]}
      - <<: *closed
        properties:
          notify: {$ref: "#/definitions/notify"}
          strategy: {enum: [fail, continue, fallback, retry_with_modification]}
          fallback_task: *reference
          modification:
            <<: *closed
            properties:
              adjust_prompt: {description: A template that follows the prompt. It sees `error`., type: string}
              reduce_complexity: *flag
              use_different_model: &model {description: "`anthropic/ID`, `openai/ID` or an alias.", type: string, examples: [claude-opus, claude-sonnet, claude-haiku]}

  shell:
    anyOf:
      - *text
      - <<: *closed
        required: [command]
        properties:
          command: *text
          parser: &parser {enum: [text, json, structured, lines, markdown]}
          stdin: {}
          working_dir: *text
          env: {type: object}
  function:
    anyOf:
      - {description: "`module:name`", type: string}
      - {<<: *closed, required: [module, name], properties: {module: *text, name: *text, args: {type: object}}}
  prompt:
    anyOf:
      - *text
      - <<: *closed
        properties:
          template: *text
          template_file: {type: string}
          contract: {description: The file of a prompt contract., type: string}
          format: {enum: [jinja2, mustache, f-string, raw]}
          partials: {type: object, additionalProperties: {anyOf: [*text, {<<: *closed, properties: {file: {type: string}}}]}}
          model: *model
          system_prompt: *text
          temperature: {type: [number, string], minimum: 0, maximum: 2}
          max_tokens: {type: [integer, string], minimum: 1}
          output_schema: *type
          agent: {description: A name from `wf agents list`., type: string}
          tool_level: {enum: [readonly, researcher, planner, minimal, orchestrator]}
          tools:
            description: Built-in tools, ids of tasks, and `SERVER/TOOL` or `SERVER/*` of MCP servers.
            anyOf: [*reference, {type: array, items: *reference}]
          max_turns: *count
          parser: *parser
  workflow:
    anyOf:
      - {description: Its file., type: string}
      - {<<: *closed, properties: {file: {type: string}, ref: {description: A name in .wf/workflows or of a template., type: string}}}

  accumulator:
    <<: *closed
    required: [name, update]
    properties: {name: *text, initial: {}, update: *expression}
  dependency:
    anyOf:
      - *text
      - {<<: *closed, required: [task], properties: {task: *text, type: {enum: [data, execution, optional]}, condition: *expression, outputs: *words}}
  branch:
    anyOf:
      - *text
      - {<<: *closed, properties: {task_ref: *text, when: *expression, default: *flag, then: *words}}
  transition:
    anyOf: [*text, {<<: *closed, required: [to], properties: {when: *expression, default: *flag, to: *text}}]

  task:
    <<: *closed
    properties:
      id: *text
      name: *text
      description: *text
      tags: *words
      metadata: {}
      type: {enum: [shell, function, prompt, workflow, conditional, parallel, map, loop, machine]}
      <<: &executors
        shell: {$ref: "#/definitions/shell"}
        function: {$ref: "#/definitions/function"}
        prompt: {$ref: "#/definitions/prompt"}
        workflow: {$ref: "#/definitions/workflow"}
      executor: {<<: *closed, properties: *executors}
      inputs: {anyOf: [{type: array, items: *input}, {type: object, additionalProperties: *input}]}
      outputs: *outputs
      depends_on: {anyOf: [&dependency {$ref: "#/definitions/dependency"}, {type: array, items: *dependency}]}
      pool: {description: Run on the workers that were started with this --pool., type: string}
      worktree: {description: Work on a branch of its own; wf commits the changes., type: boolean}
      merge:
        anyOf:
          - *flag
          - <<: *closed
            description: Work on a branch of its own, and land the changes through the merge queue.
            properties:
              into: {description: The branch; the one that is checked out if left out., <<: *text}
              check: {description: A command that must pass on the commit that lands., <<: *text}
              on_conflict: {description: "`fail`, or a task to run in the conflicted tree.", anyOf: [*reference]}
              remote: {description: The name or URL of the remote that has the branch., <<: *text}
              checks_at_once: {type: integer, minimum: 1, maximum: 64}
      cache: {description: "Reuse the result of an identical task: `true`, or how old it may be.", type: [boolean, string, number]}
      when: *expression
      skip_on: *words
      retry: *retry
      timeout: *duration
      on_error: *on_error
      branches: {description: Of a conditional or a parallel., type: array, items: {$ref: "#/definitions/branch"}}
      join: {<<: *closed, properties: {strategy: {enum: [all, any, n_of_m]}, n: *count, timeout: *duration}}
      task: *task
      iterator:
        <<: *closed
        properties: {over: *expression, item_var: *text, index_var: *text, accumulator: &accumulator {$ref: "#/definitions/accumulator"}}
      accumulator: *accumulator
      concurrency: *count
      fail_fast: *flag
      until: *expression
      max_iterations: *count
      initial: *text
      max_steps: *count
      states:
        type: object
        additionalProperties:
          <<: *closed
          type: [object, "null"]
          properties: {task: *task, next: {anyOf: [&transition {$ref: "#/definitions/transition"}, {type: array, items: *transition}]}}
