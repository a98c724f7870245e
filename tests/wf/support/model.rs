//! A stand-in for both model APIs.

use super::{
    Sandbox, Value, json,
    server::{Response, Server},
};

pub const OPENAI_KEY: &str = "sk-test-openai-0123456789";
pub const ANTHROPIC_KEY: &str = "sk-test-anthropic-0123456789";

pub enum Reply {
    Text(String),
    Truncated(&'static str),
    Error(u16, Value),
    RetryAfter(&'static str),
}

pub fn text(text: impl ToString) -> Reply {
    Reply::Text(text.to_string())
}

/// Points the sandbox at a new model. `reply` gets the user's first message, and the number of calls before it.
pub fn serve(sandbox: &mut Sandbox, reply: impl Fn(&str, usize) -> Reply + Send + Sync + 'static) -> Server {
    let server = Server::start(move |request, before| {
        let body: Value = serde_json::from_slice(&request.body).unwrap();
        let asked =
            body["messages"].as_array().unwrap().iter().find(|message| message["role"] == "user").unwrap();
        let answer = |text: &str, is_whole: bool| match request.path.as_str() {
            "/v1/messages" => json!({
                "content": [{"type": "text", "text": text}],
                "stop_reason": if is_whole { "end_turn" } else { "max_tokens" },
                "usage": {"input_tokens": 7, "cache_read_input_tokens": 3, "output_tokens": 5},
            }),
            "/v1/chat/completions" => json!({
                "choices": [{"message": {"content": text}, "finish_reason": if is_whole { "stop" } else { "length" }}],
                "usage": {"prompt_tokens": 10, "completion_tokens": 5},
            }),
            other => panic!("no API is at {other}"),
        };
        let (status, headers, body) = match reply(asked["content"].as_str().unwrap(), before) {
            Reply::Text(text) => (200, vec![], answer(&text, true)),
            Reply::Truncated(text) => (200, vec![], answer(text, false)),
            Reply::Error(status, error) => (status, vec![], json!({"error": error})),
            Reply::RetryAfter(seconds) => {
                (429, vec![("retry-after", seconds)], json!({"error": {"message": "slow down"}}))
            }
        };
        Response { status, headers, body: body.to_string() }
    });
    sandbox.env("OPENAI_BASE_URL", &format!("{}/v1", server.url)).env("OPENAI_API_KEY", OPENAI_KEY);
    sandbox
        .env("ANTHROPIC_BASE_URL", &server.url)
        .env("ANTHROPIC_API_KEY", ANTHROPIC_KEY)
        .env("WF_MODEL", "openai/stand-in");
    server
}

pub fn bodies(server: &Server) -> Vec<Value> {
    server.requests().iter().map(|request| serde_json::from_slice(&request.body).unwrap()).collect()
}
