//! A stand-in for both model APIs. Each reply uses 10 tokens in, of which 3 are cached, and 5 out.

use super::{
    Sandbox, Value, json,
    server::{Response, Server},
};

pub const OPENAI_KEY: &str = "sk-test-openai-0123456789";
pub const ANTHROPIC_KEY: &str = "sk-test-anthropic-0123456789";

pub enum Reply {
    Text(String),
    Truncated(&'static str),
    /// Tools' names and arguments.
    Calls(Vec<(&'static str, Value)>),
    /// A stream of just these.
    Events(Vec<Value>),
    /// A body that is no stream.
    Whole(Value),
    Error(u16, Value),
    RetryAfter(&'static str),
}

/// A request, as a script needs it.
pub struct Asked<'a> {
    /// The user's first message.
    pub text: &'a str,
    /// What tools have said so far. A failure starts with `Error: `.
    pub results: Vec<String>,
    /// The number of requests before it.
    pub before: usize,
    /// What the reply is to fit, or null.
    pub schema: Value,
}

pub fn text(text: impl ToString) -> Reply {
    Reply::Text(text.to_string())
}

pub fn call(tool: &'static str, arguments: Value) -> Reply {
    Reply::Calls(vec![(tool, arguments)])
}

fn halves(text: &str) -> [&str; 2] {
    text.split_at(text.floor_char_boundary(text.len() / 2)).into()
}

fn openai_events(text: &str, calls: &[(&str, Value)], is_whole: bool) -> Vec<Value> {
    let mut deltas: Vec<Value> = halves(text).map(|piece| json!({"content": piece})).into();
    for (index, (name, arguments)) in calls.iter().enumerate() {
        deltas.push(
            json!({"tool_calls": [{"index": index, "id": format!("c{index}"), "function": {"name": name}}]}),
        );
        deltas.extend(
            halves(&arguments.to_string())
                .map(|piece| json!({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})),
        );
    }
    let usage =
        json!({"prompt_tokens": 10, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 3}});
    let end = [
        json!({"choices": [{"delta": {}, "finish_reason": if is_whole { "stop" } else { "length" }}]}),
        json!({"choices": [], "usage": usage}),
        json!("[DONE]"),
    ];
    deltas.into_iter().map(|delta| json!({"choices": [{"delta": delta}]})).chain(end).collect()
}

fn anthropic_events(text: &str, calls: &[(&str, Value)], is_whole: bool) -> Vec<Value> {
    let usage = json!({"input_tokens": 7, "cache_read_input_tokens": 3, "output_tokens": 1});
    let start = |block: Value| json!({"type": "content_block_start", "content_block": block});
    let delta = |field: &str, piece: &str| json!({"type": "content_block_delta", "delta": {field: piece}});
    let mut events = vec![
        json!({"type": "message_start", "message": {"usage": usage}}),
        start(json!({"type": "text", "text": ""})),
    ];
    events.extend(halves(text).map(|piece| delta("text", piece)));
    for (index, (name, arguments)) in calls.iter().enumerate() {
        events.push(start(json!({"type": "tool_use", "id": format!("c{index}"), "name": name, "input": {}})));
        events.extend(halves(&arguments.to_string()).map(|piece| delta("partial_json", piece)));
    }
    let stop = json!({"stop_reason": if is_whole { "end_turn" } else { "max_tokens" }});
    events.extend([
        json!({"type": "message_delta", "delta": stop, "usage": {"output_tokens": 5}}),
        json!({"type": "message_stop"}),
    ]);
    events
}

pub fn stream_of(events: &[Value]) -> String {
    events
        .iter()
        .map(|event| format!("data: {}\n\n", event.as_str().map_or_else(|| event.to_string(), str::to_owned)))
        .collect()
}

/// What tools have said, in either API's form.
pub fn results_in(body: &Value) -> Vec<String> {
    let of_message = |message: &Value| match message["content"].as_array() {
        _ if message["role"] == "tool" => vec![message["content"].as_str().unwrap().to_owned()],
        blocks => (blocks.into_iter().flatten().filter(|block| block["type"] == "tool_result"))
            .map(|block| {
                format!(
                    "{}{}",
                    if block["is_error"] == true { "Error: " } else { "" },
                    block["content"].as_str().unwrap()
                )
            })
            .collect(),
    };
    body["messages"].as_array().unwrap().iter().flat_map(of_message).collect()
}

/// The names of the tools that a request offers.
pub fn tools_in(body: &Value) -> String {
    let tools = body["tools"].as_array().into_iter().flatten();
    tools
        .map(|tool| tool["name"].as_str().or(tool["function"]["name"].as_str()).unwrap())
        .collect::<Vec<_>>()
        .join(" ")
}

/// Texts are near each other if they share words.
fn embeddings(body: &Value) -> Value {
    let vector = |text: &Value| {
        let mut counts = [0; 101];
        let text = text.as_str().unwrap().to_lowercase();
        let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        words.for_each(|word| counts[wf_proto::Hash::short(word.as_bytes()) as usize % 101] += 1);
        counts.to_vec()
    };
    let data = body["input"]
        .as_array()
        .unwrap()
        .iter()
        .enumerate()
        .rev()
        .map(|(index, text)| json!({"index": index, "embedding": vector(text)}));
    json!({"data": data.collect::<Vec<_>>(), "usage": {"prompt_tokens": 10}})
}

fn schema_in(body: &Value) -> Value {
    let system = body["messages"][0]["content"].as_str().unwrap_or_default();
    system
        .split_once("fits this JSON Schema:\n")
        .and_then(|(_, schema)| serde_json::from_str(schema).ok())
        .unwrap_or_default()
}

/// The first value that `schema` allows.
pub fn fitting(schema: &Value) -> Value {
    match schema["type"].as_str().or(schema["type"][0].as_str()) {
        _ if schema["enum"].is_array() => schema["enum"][0].clone(),
        Some("object") => {
            let fields = schema["properties"].as_object().into_iter().flatten();
            Value::Object(fields.map(|(name, field)| (name.clone(), fitting(field))).collect())
        }
        Some("array") => json!([]),
        Some("boolean") => json!(true),
        Some("integer" | "number") => json!(1),
        _ => json!("text"),
    }
}

/// A model that gives whatever it is asked for.
pub fn obliging(sandbox: &mut Sandbox) -> Server {
    script(sandbox, |asked| {
        text(if asked.schema.is_null() { "text".into() } else { fitting(&asked.schema).to_string() })
    })
}

/// Points the sandbox at a new model.
pub fn script(sandbox: &mut Sandbox, reply: impl Fn(Asked<'_>) -> Reply + Send + Sync + 'static) -> Server {
    let server = Server::start(move |request, before| {
        let body: Value = serde_json::from_slice(&request.body).unwrap();
        if request.path == "/v1/embeddings" {
            return Response { status: 200, headers: vec![], body: embeddings(&body).to_string() };
        }
        let first =
            body["messages"].as_array().unwrap().iter().find(|message| message["role"] == "user").unwrap();
        let events = match request.path.as_str() {
            "/v1/messages" => anthropic_events,
            "/v1/chat/completions" => openai_events,
            other => panic!("no API is at {other}"),
        };
        let stream =
            |events: Vec<Value>| (200, vec![("content-type", "text/event-stream")], stream_of(&events));
        let (status, headers, body) = match reply(Asked {
            text: first["content"]
                .as_str()
                .or_else(|| first["content"].as_array()?.last()?["text"].as_str())
                .unwrap(),
            results: results_in(&body),
            before,
            schema: schema_in(&body),
        }) {
            Reply::Text(text) => stream(events(&text, &[], true)),
            Reply::Truncated(text) => stream(events(text, &[], false)),
            Reply::Calls(calls) => stream(events("", &calls, true)),
            Reply::Events(events) => stream(events),
            Reply::Whole(body) => (200, vec![], body.to_string()),
            Reply::Error(status, error) => (status, vec![], json!({"error": error}).to_string()),
            Reply::RetryAfter(seconds) => {
                (429, vec![("retry-after", seconds)], json!({"error": {"message": "slow down"}}).to_string())
            }
        };
        Response { status, headers, body }
    });
    sandbox.env("OPENAI_BASE_URL", &format!("{}/v1", server.url)).env("OPENAI_API_KEY", OPENAI_KEY);
    sandbox
        .env("ANTHROPIC_BASE_URL", &server.url)
        .env("ANTHROPIC_API_KEY", ANTHROPIC_KEY)
        .env("WF_MODEL", "openai/stand-in");
    server
}

/// The same, where `reply` needs only the user's first message and the number of calls before it.
pub fn serve(sandbox: &mut Sandbox, reply: impl Fn(&str, usize) -> Reply + Send + Sync + 'static) -> Server {
    script(sandbox, move |asked| reply(asked.text, asked.before))
}

/// A model that makes `calls`, one a turn, and then answers with the JSON list of what they have said.
pub fn in_turns(sandbox: &mut Sandbox, calls: Vec<(&'static str, Value)>) -> Server {
    script(sandbox, move |asked| match calls.get(asked.results.len()) {
        Some((tool, arguments)) => call(tool, arguments.clone()),
        None => text(json!(asked.results)),
    })
}

pub fn bodies(server: &Server) -> Vec<Value> {
    server.requests().iter().map(|request| serde_json::from_slice(&request.body).unwrap()).collect()
}
