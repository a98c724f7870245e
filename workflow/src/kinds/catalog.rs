//! Every kind with its traits, its required and its optional fields, and the fields of its value.
//!
//! `literal`, `parameter`, `task_output`, `expression`, `file` and `data` are the language's own, and have short forms.

use serde::{Deserialize, Serialize};

use super::{Field, Kind, Shape::*, traits::*};

macro_rules! fields {
    ({$($needed:ident: $needed_shape:expr),*} {$($optional:ident: $optional_shape:expr),*}) => {
        &[
            $(Field { name: stringify!($needed), shape: $needed_shape, is_required: true },)*
            $(Field { name: stringify!($optional), shape: $optional_shape, is_required: false },)*
        ]
    };
}

macro_rules! kinds {
    ($kinds:ident; $($kind:ident $name:literal ($traits:expr) $needed:tt $optional:tt $(-> [$($gives:ident)*])?;)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
        pub enum $kinds {
            $(#[serde(rename = $name)] $kind,)*
        }

        impl Kind for $kinds {
            const ALL: &'static [Self] = &[$(Self::$kind),*];

            fn name(self) -> &'static str {
                match self { $(Self::$kind => $name,)* }
            }

            fn traits(self) -> u16 {
                match self { $(Self::$kind => $traits,)* }
            }

            fn fields(self) -> &'static [Field] {
                match self { $(Self::$kind => const { fields!($needed $optional) },)* }
            }

            fn gives(self) -> &'static [&'static str] {
                match self { $(Self::$kind => &[$($(stringify!($gives)),*)?],)* }
            }
        }
    };
}

const METHODS: &[&str] = &["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD"];
const SCOPES: &[&str] = &["workflow", "task", "global"];
const CHANNELS: &[&str] = &["slack", "teams", "discord", "email", "sms", "webhook"];

const AUTH: &[Field] = fields! {
    {type: Choice(&["bearer", "basic", "api_key", "oauth2"]), secret_ref: Secret}
    {username: Text, header: Text, query: Text, token_url: Url, client_id: Text, scope: Text}
};
const GRAPHQL: &[Field] = fields! { {query: Fixed} {variables: Object, operation: Text} };
const REQUEST: &[Field] = fields! {
    {url: Url}
    {method: Choice(METHODS), headers: Object, body: Any, graphql: Record(GRAPHQL), auth: Record(AUTH), timeout: Duration}
};
const EXTRACTION: &[Field] = fields! { {} {path: Pointer, validate: Schema} };

/// One entry of `notify`. In an approval's, `on` is refused.
pub const NOTICE: &[Field] = fields! {
    {channel: Choice(CHANNELS)}
    {on: Choices(&["failure", "retry", "recovery"]), message: Text, secret_ref: Secret, recipients: Texts, subject: Text, from: Text}
};

const LIMITS: &[Field] = fields! { {} {min_length: Whole, max_length: Count, pattern: Pattern} };
const CHOICE: &[Field] = fields! { {value: Any} {label: Text, description: Text, default: Flag} };
const ACTIONS: &[Field] = fields! { {} {approve: Text, reject: Text, defer: Text} };

kinds! { InputKind;
    Artifact "artifact" (FILES | UNSTORED) {uri: Url}
        {media_type: Text, extract: Choice(&["text", "vision", "raw"]), cache_key: Text};
    Schema "schema" (NONE) {} {inline: Schema, ref: Fixed, file: Fixed, purpose: FixedChoice(&["input", "output", "both"])};
    Config "config" (NONE) {namespace: Text} {keys: Texts, defaults: Object};
    Environment "environment" (UNSTORED) {} {var: Text, vars: Texts, prefix: Text};

    UserPrompt "user_prompt" (OUTSIDE | ACTS) {message: Text}
        {placeholder: Text, multiline: Flag, validation: Record(LIMITS), timeout: Duration};
    UserChoice "user_choice" (OUTSIDE | ACTS) {message: Text, choices: Records(CHOICE)} {multi_select: Flag, timeout: Duration};
    UserApproval "user_approval" (OUTSIDE | ACTS) {message: Text}
        {context: Any, actions: Record(ACTIONS), timeout: Duration, notify: Records(NOTICE), approvers: Texts}
        -> [approved approver timestamp comment];
    UserFile "user_file" (OUTSIDE | ACTS | FILES) {message: Text} {accept: Texts, max_size: Size, multiple: Flag, timeout: Duration};

    ApiCall "api_call" (OUTSIDE | ACTS) {url: Url}
        {method: Choice(METHODS), headers: Object, body: Any, graphql: Record(GRAPHQL), auth: Record(AUTH), timeout: Duration,
         response: Record(EXTRACTION), retry: Retry, cache: Duration};
    Database "database" (OUTSIDE | FILES) {connection: Connection, query: Sql} {params: Any, timeout: Duration, max_rows: Count};
    Webhook "webhook" (OUTSIDE | ACTS) {} {event_type: Text, payload_path: Pointer, timeout: Duration};
    McpResource "mcp_resource" (OUTSIDE | FILES) {server: Server, uri: Url} {};

    GitState "git_state" (GIT) {} {include: Choices(&["branch", "commit", "dirty", "diff", "remote"]), base: Text, path: SourcePath};
    FileTree "file_tree" (FILES) {}
        {path: SourcePath, pattern: Globs, exclude: Globs, include_content: Flag, max_files: Count, max_depth: Count};
    CodeSearch "code_search" (FILES) {query: Text}
        {mode: Choice(&["text", "regex", "semantic"]), path: SourcePath, include: Globs, exclude: Globs, limit: Count,
         context_lines: Whole, embedding_model: Model};
    AstQuery "ast_query" (FILES) {query: Text}
        {tool: Choice(&["treesitter", "flowspace"]), language: Choice(&["rust", "python", "javascript", "typescript", "tsx", "go"]),
         include: Choices(&["node_id", "source", "location", "relationships"]), path: SourcePath};
    GitHistory "git_history" (GIT) {} {range: Text, path: SourcePath, author: Text, include: Choices(&["commits", "diffs", "blame"])};

    Conversation "conversation" (ACTS) {}
        {include: Choice(&["all", "recent", "summary"]), max_turns: Count, max_tokens: Count,
         roles: Choices(&["user", "assistant", "system"]), summarize_after: Count, key: Text, model: Model};
    Scratchpad "scratchpad" (NONE) {key: Text} {scope: Choice(SCOPES)};
    Cache "cache" (NONE) {key: Text} {ttl: Duration, stale_while_revalidate: Flag, fallback: Input, tags: Texts};
    VectorStore "vector_store" (OUTSIDE) {store: Text, query: Text}
        {embedding_model: Model, top_k: Count, threshold: Number, filter: Object,
         include: Choices(&["content", "metadata", "score", "source"])};

    Secret "secret" (ACTS | UNSTORED) {ref: Text}
        {provider: Choice(&["env", "vault", "aws_sm", "azure_kv"]), mask_in_logs: Flag, rotate_after: Duration};
    Pii "pii" (NONE) {source: Input}
        {categories: Choices(&["email", "phone", "ssn", "name", "address"]), retention: Retention, anonymize: Flag};

    Prompt "prompt" (NONE) {} {template: Prompt, template_file: Prompt, format: Prompt, partials: Prompt};
    ModelConfig "model_config" (ACTS) {}
        {model: Model, temperature: Range(0.0, 2.0), max_tokens: Count, top_p: Range(0.0, 1.0), stop_sequences: Texts,
         response_format: FixedChoice(&["text", "json"])};
    Seed "seed" (ACTS) {} {value: Whole, source: Choice(&["run_id", "timestamp", "random"])};
    Requirements "requirements" (NONE) {text: Text} {};
    RunReport "run_report" (GIT) {} {run: Text} -> [run_id outputs tasks changesets interference problems];
    RunContext "run_context" (NONE) {}
        {include: Choices(&["run_id", "workflow_name", "task_id", "attempt", "started_at", "parent_run", "trigger"])};
}

const CHUNKS: &[Field] = fields! { {} {source: Text, metadata: Texts, id: Text, size: Count} };
const COMMIT: &[Field] = fields! { {message: Text} {files: Texts, author: Text} };
const BRANCH: &[Field] = fields! { {name: Text} {from: Text, checkout: Flag} };
const TAG: &[Field] = fields! { {name: Text} {message: Text} };
const PUSH: &[Field] = fields! { {} {remote: Text, force: Flag, ref: Text} };
const LOG_ENTRY: &[Field] = fields! {
    {message: Text} {level: Choice(&["debug", "info", "warn", "error"]), timestamp: Time, context: Any}
};
const MEASUREMENT: &[Field] = fields! {
    {name: Text, value: Number} {type: Choice(&["counter", "gauge", "histogram"]), tags: Object, timestamp: Time}
};
const SPAN_EVENT: &[Field] = fields! { {name: Text} {timestamp: Time, attributes: Object} };
const TARGET: &[Field] = fields! { {} {workflow: Text, run_id: Text} };

kinds! { OutputKind;
    Stream "stream" (NONE) {} {chunk_schema: Schema, on_chunk: Task, buffer_size: Count, complete_schema: Schema};
    Reference "reference" (FILES | TAKES) {target: Choice(&["file", "artifact", "cache", "database", "s3"])}
        {uri_pattern: Url, dereference: Flag};

    Files "files" (WRITES) {} {base_path: Path, pattern: Globs, manifest: Flag, overwrite: Flag} -> [base_path count files];
    Directory "directory" (WRITES) {path: Path} {recursive: Flag, include_contents: Flag} -> [path files];
    Artifact "artifact" (WRITES | TAKES | ONCE) {path: Path}
        {media_type: Text, storage: Choice(&["local", "s3", "gcs", "azure"]), max_size: Size, compress: Flag, from: Path,
         encoding: Choice(&["utf-8", "base64", "binary"]), overwrite: Flag}
        -> [uri path media_type size checksum compressed];

    CacheEntry "cache_entry" (TAKES | ONCE) {key: Text} {ttl: Duration, tags: Texts} -> [key expires_at tags];
    ScratchpadEntry "scratchpad_entry" (TAKES | ONCE) {key: Text}
        {scope: Choice(SCOPES), merge_strategy: Choice(&["replace", "merge", "append"])} -> [key scope value];
    VectorEmbedding "vector_embedding" (OUTSIDE | TAKES | ONCE) {store: Text} {chunks: Record(CHUNKS), embedding_model: Model}
        -> [store sources chunks embedded];
    DatabaseRows "database_rows" (OUTSIDE | WRITES | TAKES | ONCE) {connection: Connection, table: Text}
        {operation: Choice(&["insert", "upsert", "update"]), on_conflict: Choice(&["error", "ignore", "update"]), returning: Texts, key: Texts}
        -> [table count rows];
    GitChange "git_change" (GIT | ONCE) {operation: FixedChoice(&["commit", "branch", "tag", "push"])}
        {commit: Record(COMMIT), branch: Record(BRANCH), tag: Record(TAG), push: Record(PUSH)}
        -> [operation commit branch tag remote files changed];

    ApiResponse "api_response" (OUTSIDE | ONCE) {request: Record(REQUEST)} {retry: Retry} -> [request response];
    WebhookSent "webhook_sent" (OUTSIDE | TAKES | ONCE) {url: Url}
        {payload: Any, payload_schema: Schema, secret_ref: Secret, headers: Object, retry: Retry} -> [url id delivery];
    Notification "notification" (OUTSIDE | TAKES | ONCE) {channel: Choice(CHANNELS)}
        {message: Text, secret_ref: Secret, recipients: Texts, subject: Text, from: Text, message_id: Text}
        -> [channel recipients message_id delivery_status];
    ApprovalRequest "approval_request" (OUTSIDE | ONCE) {}
        {message: Text, context: Any, request_id: Text, approvers: Texts, deadline: Time, timeout: Duration, notify: Records(NOTICE)}
        -> [request_id approvers deadline status response];

    LogEntries "log_entries" (WRITES | TAKES | ONCE) {}
        {entries: Records(LOG_ENTRY), destination: Choice(&["stdout", "file", "service"]), path: Path, url: Url, secret_ref: Secret}
        -> [entries destination];
    Metrics "metrics" (TAKES | ONCE) {} {measurements: Records(MEASUREMENT)} -> [measurements];
    TraceSpan "trace_span" (ONCE) {}
        {operation: Text, trace_id: Text, span_id: Text, parent_span_id: Text, start_time: Time, end_time: Time,
         attributes: Object, events: Records(SPAN_EVENT), status: Choice(&["ok", "error"])}
        -> [trace_id span_id parent_span_id operation start_time end_time attributes events status];
    AuditRecord "audit_record" (ONCE) {action: Text}
        {actor: Text, resource: Text, before: Any, after: Any, justification: Text, retention: Duration}
        -> [action actor resource before after justification timestamp];

    Signal "signal" (TAKES | ONCE) {signal_name: Text} {target: Record(TARGET), payload: Any} -> [signal_name payload runs];
    Event "event" (TAKES | ONCE) {event_type: Text} {payload: Any, routing_key: Text}
        -> [id event_type payload routing_key run_id task timestamp];
    Error "error" (NONE) {}
        {code: Text, message: Text, category: Choice(&["transient", "permanent", "validation", "timeout"]), details: Any,
         recoverable: Flag, suggested_action: Text}
        -> [code message category details recoverable suggested_action];
    Skip "skip" (NONE) {} {reason: Text, skip_tasks: Tasks} -> [skipped reason skip_tasks];
    BranchDecision "branch_decision" (NONE) {} {} -> [condition_evaluated branch_taken alternatives];

    Response "response" (OF_PROMPT) {} {} -> [text model finish_reason];
    Structured "structured" (TAKES) {} {schema: Schema} -> [data validation raw_response];
    Reasoning "reasoning" (OF_PROMPT) {} {include_in_context: Flag} -> [thinking steps confidence];
    ToolCalls "tool_calls" (OF_PROMPT) {} {} -> [calls pending];
    Citations "citations" (OF_PROMPT) {} {} -> [sources];
    Usage "usage" (OF_PROMPT) {} {} -> [tokens cost latency model];

    SchemaResult "schema_result" (TAKES) {} {schema: Schema, schema_ref: Fixed} -> [valid schema_ref errors];
    TestResult "test_result" (FILES | TAKES) {} {path: Path} -> [passed tests summary];
    Diff "diff" (TAKES) {before: Any} {after: Any, format: Choice(&["unified", "json", "semantic"])}
        -> [format before after changes diff];
}
