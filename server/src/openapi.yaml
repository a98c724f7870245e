openapi: 3.1.0
info:
  title: wf
  version: "1"
  description: Submits, watches and steers the runs of one project or cluster. The read-only token may make GET requests.
security: [{token: []}]

components:
  securitySchemes:
    token: {type: http, scheme: bearer}
  parameters:
    id: {name: id, in: path, required: true, description: A run's whole id., schema: {type: string, pattern: "^[A-Za-z0-9][A-Za-z0-9._:+@=~-]{0,160}$"}}
    wait: {name: wait, in: query, description: How many seconds to wait for the run's end., schema: {type: number, minimum: 0, maximum: 86400, default: 0}}
    path: {name: path, in: query, required: true, description: "A task's path, such as `each[3]/fetch`.", schema: {type: string}}
    limit: {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000}}
    since: {name: since, in: query, description: &moment A day or a time. It is in UTC unless it has an offset., schema: {type: string, examples: ["2030-01-31"]}}
  responses:
    Refused:
      description: The request was not carried out. The message says why, and what to do.
      content: {application/json: {schema: {$ref: "#/components/schemas/Refusal"}}}
    Result:
      description: With 200 the run has ended, and with 202 it has not.
      content: {application/json: {schema: {$ref: "#/components/schemas/Result"}}}
    Steered:
      description: How the run stands after the command. With 202 the command is stored, and no scheduler has read it yet.
      content: {application/json: {schema: {$ref: "#/components/schemas/Run"}}}
    Fired:
      description: With 202 a run has started, and with 200 this delivery had one already.
      content:
        application/json:
          schema: {type: object, required: [run_id, is_duplicate], properties: {run_id: &text {type: string}, is_duplicate: &flag {type: boolean}}}
  schemas:
    Refusal:
      type: object
      required: [error]
      properties:
        error: {type: object, required: [code, message], properties: {code: *text, message: *text}}
    Error:
      type: [object, "null"]
      required: [code, message]
      properties: {code: *text, message: *text, details: {}}
    RunStatus: {enum: [running, waiting, interrupted, completed, failed, cancelled]}
    Usage:
      type: object
      properties:
        calls: &count {type: integer, minimum: 0}
        input_tokens: *count
        output_tokens: *count
        total_tokens: *count
        cache_read_tokens: *count
        cache_write_tokens: *count
        cost_usd: &maybe_number {type: [number, "null"]}
        unpriced_calls: *count
    Result:
      type: object
      required: [run_id, status, outputs, error]
      properties:
        run_id: *text
        status: &run_status {$ref: "#/components/schemas/RunStatus"}
        outputs: &maybe_object {type: [object, "null"]}
        error: &error {$ref: "#/components/schemas/Error"}
    Run:
      type: object
      required: [run_id, workflow, status, started_at, progress, usage]
      properties:
        run_id: *text
        workflow: *text
        status: *run_status
        started_at: &time {type: string, format: date-time}
        ended_at: &maybe_time {type: [string, "null"], format: date-time}
        trigger: {enum: [manual, api, cron, webhook, event, watch]}
        trace_id: *text
        progress: {type: object, properties: {completed: *count, failed: *count, not_run: *count, remaining: *count}}
        usage: &usage {$ref: "#/components/schemas/Usage"}
        error: *error
    Task:
      type: object
      required: [status, attempts, outputs, error, reason]
      properties:
        status: *text
        attempts: *count
        outputs: *maybe_object
        error: *error
        reason: &maybe_text {type: [string, "null"]}
        started_at: *maybe_time
        ended_at: *maybe_time
        usage: *usage
    Items:
      type: [object, "null"]
      properties: {total: *count, completed: *count, failed: *count, some_failed: &texts {type: array, items: *text}}
    TaskRow:
      description: A task without its values. What it does not have is left out.
      type: object
      required: [path, node, kind, status]
      properties:
        path: *text
        node: {type: integer, description: Its box in the graph.}
        kind: *text
        name: *text
        status: *text
        attempts: *count
        started_at: *time
        ended_at: *time
        reason: *text
        error: *text
        tokens: *count
        cost_usd: {type: number}
        items: &items {$ref: "#/components/schemas/Items"}
    Question:
      description: It also has the other fields of the input that asks, such as `choices`.
      type: object
      required: [task, name, type, message]
      properties:
        run_id: *text
        workflow: *text
        task: *text
        name: *text
        type: {enum: [user_approval, user_prompt, user_choice, user_file]}
        message: *text
        is_sensitive: {type: boolean, description: The answer is not to show while it is typed.}
        asked_at: *time
        deadline: *maybe_time
    Changeset:
      type: object
      required: [run_id, task, status, files]
      properties:
        repository: *text
        position: *count
        run_id: *text
        task: *text
        status: *text
        reason: *maybe_text
        into: *maybe_text
        branch: *maybe_text
        commit: *text
        files: *texts
        checks: *count

paths:
  /api/runs:
    post:
      operationId: submit
      summary: Starts a run. With a `run_id`, it is safe to repeat.
      parameters: [&wait {$ref: "#/components/parameters/wait"}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [workflow]
              additionalProperties: false
              properties: {workflow: *text, params: *maybe_object, run_id: *maybe_text}
      responses: &result
        "200": {$ref: "#/components/responses/Result"}
        "202": {$ref: "#/components/responses/Result"}
        default: &refused {$ref: "#/components/responses/Refused"}
    get:
      operationId: listRuns
      summary: Runs, newest first, 50 unless `limit` says otherwise.
      parameters:
        - {name: workflow, in: query, schema: *text}
        - {name: status, in: query, schema: *run_status}
        - &since {$ref: "#/components/parameters/since"}
        - {name: cursor, in: query, description: The `next` of the page before., schema: *text}
        - &limit {$ref: "#/components/parameters/limit"}
      responses:
        "200":
          description: A page.
          content:
            application/json:
              schema: {type: object, required: [runs, next], properties: {runs: {type: array, items: &run {$ref: "#/components/schemas/Run"}}, next: *maybe_text}}
        default: *refused
  /api/runs/{id}:
    get:
      operationId: result
      summary: A run's result. Sensitive values in its outputs are masked only for the read-only token.
      parameters: [&id {$ref: "#/components/parameters/id"}, *wait]
      responses: *result
  /api/runs/{id}/status:
    get:
      operationId: status
      summary: Every task with its outputs, as `wf status --json` prints it.
      parameters: [*id]
      responses:
        "200":
          description: The run.
          content:
            application/json:
              schema:
                allOf: [*run]
                required: [tasks, outputs]
                properties:
                  outputs: *maybe_object
                  tasks: {type: object, additionalProperties: &task {$ref: "#/components/schemas/Task"}}
                  questions: &questions {type: array, items: {$ref: "#/components/schemas/Question"}}
        default: *refused
  /api/runs/{id}/outline:
    get:
      operationId: outline
      summary: The tasks that are in no map, without their values, and the critical path. It does not read a large map's items.
      parameters: [*id]
      responses:
        "200":
          description: The run.
          content:
            application/json:
              schema:
                allOf: [*run]
                required: [tasks, critical_path, questions]
                properties:
                  plan: {type: string, description: It changes when the graph may have.}
                  is_traced: *flag
                  has_changesets: *flag
                  tasks: &rows {type: array, items: {$ref: "#/components/schemas/TaskRow"}}
                  critical_path: *texts
                  questions: *questions
        default: *refused
  /api/runs/{id}/values:
    get:
      operationId: values
      summary: A run's parameters and outputs, with sensitive values masked.
      parameters: [*id]
      responses:
        "200": {description: Both., content: {application/json: {schema: {type: object, properties: {params: *maybe_object, outputs: *maybe_object}}}}}
        default: *refused
  /api/runs/{id}/graph:
    get:
      operationId: graph
      summary: The run's workflow, laid out as boxes and arrows.
      parameters: [*id]
      responses:
        "200":
          description: Places are in pixels, and an arrow's `path` is as SVG writes it.
          content:
            application/json:
              schema: {type: object, properties: {width: *count, height: *count, boxes: &objects {type: array, items: {type: object}}, arrows: *objects}}
        default: *refused
  /api/runs/{id}/task:
    get:
      operationId: task
      summary: One task, with the inputs, prompts, replies and tool calls of its last 20 attempts.
      parameters: [*id, &path {$ref: "#/components/parameters/path"}]
      responses:
        "200":
          description: The task.
          content:
            application/json:
              schema:
                allOf: [*task]
                properties:
                  path: *text
                  kind: *text
                  does: *text
                  items: *items
                  inside: *rows
                  history:
                    type: array
                    items:
                      type: object
                      properties:
                        attempt: *count
                        started_at: *time
                        ended_at: *time
                        inputs: *maybe_object
                        turns: {type: array, items: {type: object, properties: {role: {enum: [system, user, model, tool]}, text: *text, calls: *objects, is_error: *flag}}}
                        error: *maybe_text
                        is_withheld: *flag
        default: *refused
  /api/runs/{id}/items:
    get:
      operationId: items
      summary: The items of a map that have begun. A page may be short, or empty, and still have a `next`.
      parameters:
        - *id
        - *path
        - {name: from, in: query, description: The index to start at., schema: *count}
        - {name: failed, in: query, description: Only those that have failed., schema: *flag}
        - *limit
      responses:
        "200": {description: A page., content: {application/json: {schema: {type: object, properties: {items: *rows, next: {type: [integer, "null"]}}}}}}
        default: *refused
  /api/runs/{id}/logs:
    get:
      operationId: logs
      summary: What tasks have printed. By default the last 1,000 lines.
      parameters:
        - *id
        - {name: task, in: query, description: Only this task and those inside it., schema: *text}
        - {name: from, in: query, description: "The first line, counted from 0.", schema: *count}
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 100000}}
      responses:
        "200":
          description: "Lines, and how many there are in all."
          content:
            application/json:
              schema:
                type: object
                required: [lines, total]
                properties: {lines: {type: array, items: {type: object, properties: {task: *text, attempt: *count, text: *text}}}, total: *count}
        default: *refused
  /api/runs/{id}/changesets:
    get:
      operationId: changesets
      summary: What the run's tasks have changed in their worktrees.
      parameters: [*id]
      responses: &changesets
        "200": {description: As `wf queue --json` prints them., content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Changeset"}}}}}
        default: *refused
  /api/runs/{id}/events:
    get:
      operationId: followRun
      summary: Server-sent events, which begin with how the run stands and stop when it has ended.
      parameters: [*id, {name: logs, in: query, schema: {type: boolean, default: true}}]
      responses:
        "200":
          description: "`run` and `end` hold a Run, `task` a TaskRow, `log` a line, and `error` a `message`."
          content: &stream {text/event-stream: {schema: {}}}
        default: *refused
  /api/runs/{id}/cancel:
    post:
      operationId: cancel
      summary: Stops a run and all its processes. One that has ended stays as it is.
      parameters: [*id]
      responses: &steered
        "200": {$ref: "#/components/responses/Steered"}
        "202": {$ref: "#/components/responses/Steered"}
        default: *refused
  /api/runs/{id}/resume:
    post:
      operationId: resume
      summary: Runs what has not finished. The fields are the flags of `wf resume`.
      parameters: [*id]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties: {from_task: *maybe_text, reload: *flag, changed: *flag, all_failed: *flag, budget: *maybe_number}
      responses: *steered
  /api/runs/{id}/answer:
    post:
      operationId: answer
      summary: Answers a task's question, with one of `approve`, `value` and `files`.
      parameters: [*id]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                task: {type: [string, "null"], description: It may be left out if only one task asks.}
                approve: {type: [boolean, "null"]}
                value: {description: "Text, a choice, or a list of choices."}
                files:
                  type: array
                  items: {type: object, required: [name, data], additionalProperties: false, properties: {name: *text, data: {type: string, contentEncoding: base64}}}
                by: {type: [string, "null"], description: The name that the answer is recorded under. It is taken on trust.}
                comment: *maybe_text
      responses: *steered
  /api/runs/{id}/signal:
    post:
      operationId: signal
      summary: Gives the run's `webhook` inputs their event.
      parameters: [*id]
      requestBody:
        required: true
        content: {application/json: {schema: {type: object, required: [name], additionalProperties: false, properties: {name: *text, payload: {}}}}}
      responses: *steered
  /api/events:
    get:
      operationId: followAll
      summary: Server-sent events of all runs.
      responses:
        "200": {description: "`ready` comes first. Then `run` holds a Run that is new or has changed.", content: *stream}
        default: *refused
  /api/webhooks/{workflow}/{name}:
    post:
      operationId: webhook
      summary: Fires a `webhook` trigger. One with a `secret` needs the signature, and any other the token.
      security: [{token: []}, {}]
      parameters:
        - {name: workflow, in: path, required: true, schema: *text}
        - {name: name, in: path, required: true, schema: *text}
        - {name: X-Hub-Signature-256, in: header, description: "`sha256=` and the HMAC-SHA256 of the body, in hex.", schema: *text}
        - {name: Idempotency-Key, in: header, description: "Tells deliveries apart. Else `X-GitHub-Delivery` or `Webhook-Id` does, or else the body.", schema: *text}
      requestBody: {content: {application/json: {schema: {}}}}
      responses:
        "200": {$ref: "#/components/responses/Fired"}
        "202": {$ref: "#/components/responses/Fired"}
        default: *refused
  /api/workflows:
    get:
      operationId: workflows
      summary: The workflows that may be submitted.
      responses:
        "200":
          description: Each with the JSON Schema of its parameters.
          content: {application/json: {schema: {type: array, items: {type: object, properties: {name: *text, description: *maybe_text, parameters: {type: object}}}}}}
        default: *refused
  /api/triggers:
    get:
      operationId: triggers
      summary: Their triggers.
      responses:
        "200":
          description: Each with its last 50 firings, newest first.
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
                  properties:
                    workflow: *text
                    kind: {enum: [cron, webhook, event, watch]}
                    "on": *text
                    next_at: *maybe_time
                    firings: {type: array, items: {type: object, properties: {at: *time, outcome: {enum: [started, skipped]}, run_id: *maybe_text, note: *maybe_text}}}
        default: *refused
  /api/questions:
    get:
      operationId: questions
      summary: What all runs ask of people, the oldest run first; 100 unless `limit` says otherwise.
      parameters: [*limit]
      responses:
        "200": {description: The questions., content: {application/json: {schema: *questions}}}
        default: *refused
  /api/workers:
    get:
      operationId: workers
      summary: A cluster's schedulers and workers. Without a cluster, none.
      responses:
        "200": {description: As `wf workers --json` prints them., content: {application/json: {schema: *objects}}}
        default: *refused
  /api/queue:
    get:
      operationId: queue
      summary: The changesets that wait to land, in order.
      responses: *changesets
  /api/sessions:
    get:
      operationId: sessions
      summary: Session records, newest first, 50 unless `limit` says otherwise.
      parameters:
        - {name: workflow, in: query, schema: *text}
        - {name: agent, in: query, schema: *text}
        - {name: phase, in: query, schema: *text}
        - {name: channel, in: query, schema: *text}
        - {name: status, in: query, schema: *text}
        - *since
        - {name: until, in: query, description: *moment, schema: *text}
        - {name: from, in: query, description: How many to pass over., schema: *count}
        - *limit
      responses:
        "200": {description: As `wf sessions --json` prints them., content: {application/json: {schema: *objects}}}
        default: *refused
  /api/statistics:
    get:
      operationId: statistics
      summary: Durations, failure rates and cost for each workflow.
      parameters: [*since]
      responses:
        "200":
          description: Durations are those of completed runs. The failure rate is of those that have completed or failed.
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
                  properties:
                    workflow: *text
                    runs: *count
                    completed: *count
                    failed: *count
                    cancelled: *count
                    failure_rate: *maybe_number
                    median_ms: *maybe_number
                    p95_ms: *maybe_number
                    usage: *usage
        default: *refused
  /api/server:
    get:
      operationId: server
      summary: The server, and what the token may do.
      responses:
        "200":
          description: "`slots` are those of a server without a cluster."
          content:
            application/json:
              schema: {type: object, properties: {version: *text, mode: {enum: [embedded, cluster]}, is_read_only: *flag, trace_url: *text, slots: {type: object}}}
        default: *refused
  /api/openapi.json:
    get:
      operationId: openapi
      summary: This document.
      responses:
        "200": {description: This document., content: {application/json: {schema: {type: object}}}}
        default: *refused
