//! OpenAI's Chat Completions API, which most other servers speak too.

use reqwest::{Client, RequestBuilder};
use serde_json::json;
use wf_proto::{Usage, Value};

use super::{Ending, Endpoint, Reply, Request, joined_text, messages, text_at, tokens};

pub fn request(client: &Client, endpoint: &Endpoint, request: &Request) -> RequestBuilder {
    let system = request.system.iter().map(|system| json!({"role": "system", "content": system}));
    let turns: Vec<_> = system.chain(messages(&request.turns)).collect();
    let mut body = json!({"model": request.model.id, "messages": turns});
    // OpenAI's newer models refuse the old name, and other servers ignore the new one.
    let host = endpoint.base.host_str().unwrap_or_default();
    let is_openai = host.ends_with("api.openai.com")
        || ["gpt-5", "o1", "o3", "o4"].iter().any(|family| request.model.id.starts_with(family));
    body[if is_openai { "max_completion_tokens" } else { "max_tokens" }] = json!(request.max_tokens);
    if let Some(temperature) = request.temperature {
        body["temperature"] = json!(temperature);
    }
    if let Some(schema) = &request.schema {
        // Not strict, as that would make every optional property required.
        body["response_format"] = json!({"type": "json_schema", "json_schema": {"name": "reply", "schema": schema, "strict": false}});
    }
    client.post(endpoint.url("chat/completions")).bearer_auth(&endpoint.key).json(&body)
}

pub fn reply(body: &Value) -> Option<Reply> {
    let choice = body.get("choices")?.as_list()?.first()?;
    let message = choice.get("message")?;
    let finish_reason = text_at(choice, "finish_reason").unwrap_or_default();
    let refusal = text_at(message, "refusal").filter(|refusal| !refusal.is_empty());
    let content = text_at(message, "content").or_else(|| message.get("content")?.as_list().map(joined_text));
    Some(Reply {
        ending: match finish_reason.as_str() {
            // Routers report an upstream fault this way, under status 200.
            "error" => return None,
            "length" => Ending::Truncated,
            "content_filter" => Ending::Refused,
            _ if refusal.is_some() => Ending::Refused,
            _ => Ending::Complete,
        },
        text: refusal.or(content).unwrap_or_default(),
        finish_reason,
        usage: Usage {
            calls: 1,
            input_tokens: tokens(body, "prompt_tokens"),
            output_tokens: tokens(body, "completion_tokens"),
        },
        model: text_at(body, "model"),
        id: text_at(body, "id"),
    })
}
