//! Anthropic's Messages API.

use std::sync::Arc;

use reqwest::{Client, RequestBuilder};
use serde_json::json;
use wf_proto::{
    Value,
    model::{Extras, Message, Request, ToolCall},
};

use super::{Api, Ending, Endpoint, Flow, Reply, list_at, schema, set_given, text_at};

pub static API: Api = Api { request, take_event, take_whole };

/// About the fewest tokens that any model caches.
const SHORTEST_CACHED_BYTES: usize = 4096;

fn request(
    client: &Client,
    endpoint: &Endpoint,
    request: &Request,
    schema: Option<&Value>,
) -> RequestBuilder {
    let cached = json!({"type": "ephemeral"});
    let mut turns: Vec<_> = request.messages.iter().map(message).collect();
    let Extras { top_p, stop, attachments, history, .. } = &request.extras;
    if let Some(asked) = turns.get_mut(*history).filter(|_| !attachments.is_empty()) {
        let attached = attachments.iter().map(|attachment| {
            let source =
                json!({"type": "base64", "media_type": attachment.media_type, "data": attachment.base64});
            json!({"type": if attachment.is_image() { "image" } else { "document" }, "source": source})
        });
        asked["content"] = attached.chain([json!({"type": "text", "text": asked["content"]})]).collect();
    }
    // Each turn of an agent starts with all that the last one sent.
    if let Some(last) = turns
        .last_mut()
        .filter(|_| !request.tools.is_empty())
        .and_then(|turn| turn["content"].as_array_mut()?.last_mut())
    {
        last["cache_control"] = cached.clone();
    }
    let mut body = json!({"model": request.model.id, "max_tokens": request.max_tokens, "messages": turns, "stream": true});
    if let Some(system) = &request.system {
        body["system"] =
            match (request.repeats || !request.tools.is_empty()) && system.len() >= SHORTEST_CACHED_BYTES {
                true => json!([{"type": "text", "text": system, "cache_control": cached}]),
                false => json!(system),
            };
    }
    let stop = Some(stop).filter(|stop| !stop.is_empty());
    set_given(&mut body, json!({"temperature": request.temperature, "top_p": top_p, "stop_sequences": stop}));
    if !request.tools.is_empty() {
        let tools = request.tools.iter();
        body["tools"] = tools
            .map(|tool| json!({"name": tool.name, "description": tool.description, "input_schema": tool.parameters}))
            .collect();
    }
    if let Some(schema) = schema.and_then(schema::for_anthropic) {
        body["output_config"] = json!({"format": {"type": "json_schema", "schema": schema}});
    }
    let has_version = endpoint.base.path().trim_end_matches('/').ends_with("/v1");
    let http = client.post(endpoint.url(if has_version { "messages" } else { "v1/messages" }));
    let http = endpoint.key.iter().fold(http, |http, key| http.header("x-api-key", key));
    http.header("anthropic-version", "2023-06-01").json(&body)
}

fn message(message: &Message) -> serde_json::Value {
    match message {
        Message::User(text) => json!({"role": "user", "content": text}),
        Message::Model(answer) if answer.calls.is_empty() => {
            json!({"role": "assistant", "content": answer.text})
        }
        Message::Model(answer) => {
            let thoughts = answer.reasoning.as_list().into_iter().flatten().map(Value::to_serde);
            let text = (!answer.text.trim().is_empty()).then(|| json!({"type": "text", "text": answer.text}));
            let calls = answer.calls.iter().map(|call| {
                let input = call.parsed_arguments().unwrap_or_else(|_| Value::object([]));
                json!({"type": "tool_use", "id": call.id, "name": call.name, "input": input})
            });
            json!({"role": "assistant", "content": thoughts.chain(text).chain(calls).collect::<Vec<_>>()})
        }
        Message::Results(results) => {
            let blocks = results.iter().map(|result| {
                json!({"type": "tool_result", "tool_use_id": result.call_id, "content": result.text, "is_error": result.is_error})
            });
            json!({"role": "user", "content": blocks.collect::<Vec<_>>()})
        }
    }
}

fn take_whole(reply: &mut Reply, body: &Value) -> Flow {
    match (body.get("error"), body.get("content")) {
        (Some(_), _) => Flow::Fails,
        (_, Some(Value::List(_))) => {
            take_message(reply, body);
            Flow::Ends
        }
        _ => Flow::GoesOn,
    }
}

fn take_event(reply: &mut Reply, event: &Value) -> Flow {
    let part = |field: &str| event.get(field).unwrap_or(&Value::Null);
    match text_at(event, "type") {
        Some("message_start") => take_message(reply, part("message")),
        Some("content_block_start") => start_block(reply, part("content_block")),
        Some("content_block_delta") => extend_block(reply, part("delta")),
        Some("message_delta") => {
            take_ending(reply, part("delta"));
            take_usage(reply, part("usage"));
        }
        Some("message_stop") => return Flow::Ends,
        _ if event.get("error").is_some() => return Flow::Fails,
        _ => {}
    }
    Flow::GoesOn
}

fn take_message(reply: &mut Reply, message: &Value) {
    reply.note_names(message);
    list_at(message, "content").iter().for_each(|block| start_block(reply, block));
    take_ending(reply, message);
    take_usage(reply, message.get("usage").unwrap_or(&Value::Null));
}

fn start_block(Reply { answer, .. }: &mut Reply, block: &Value) {
    let text = |field: &str| text_at(block, field).unwrap_or_default();
    match text("type") {
        "text" => answer.text += text("text"),
        "tool_use" => {
            let input =
                block.get("input").filter(|input| input.as_object().is_some_and(|fields| !fields.is_empty()));
            let arguments = input.map(Value::to_json).unwrap_or_default();
            answer.calls.push(ToolCall { id: text("id").into(), name: text("name").into(), arguments });
        }
        "thinking" | "redacted_thinking" => {
            answer.reasoning =
                answer.reasoning.as_list().into_iter().flatten().chain([block]).cloned().collect();
        }
        _ => {}
    }
}

/// Blocks come one after another, so a delta is for the last of its kind.
fn extend_block(Reply { answer, .. }: &mut Reply, delta: &Value) {
    answer.text += text_at(delta, "text").unwrap_or_default();
    if let Some((call, piece)) = answer.calls.last_mut().zip(text_at(delta, "partial_json")) {
        call.arguments += piece;
    }
    for (field, piece) in
        ["thinking", "signature"].into_iter().filter_map(|field| Some((field, text_at(delta, field)?)))
    {
        if let Value::List(blocks) = &mut answer.reasoning
            && let Some(Value::Object(block)) = Arc::make_mut(blocks).last_mut()
        {
            let whole = format!("{}{piece}", block.get(field).and_then(Value::as_str).unwrap_or_default());
            Arc::make_mut(block).insert(field.into(), whole.into());
        }
    }
}

fn take_ending(reply: &mut Reply, holder: &Value) {
    let Some(reason) = text_at(holder, "stop_reason") else { return };
    reply.finish_reason = reason.to_owned();
    reply.ending = Some(match reason {
        "max_tokens" | "model_context_window_exceeded" | "pause_turn" => Ending::Truncated,
        "refusal" => Ending::Refused,
        _ => Ending::Complete,
    });
}

/// The counts are cumulative, and `input_tokens` leaves out the cached ones.
fn take_usage(Reply { usage, .. }: &mut Reply, told: &Value) {
    let count = |field: &str, known: u64| told.get(field).and_then(Value::as_u64).unwrap_or(0).max(known);
    let cached = usage.cache_read_tokens.saturating_add(usage.cache_write_tokens);
    let fresh = count("input_tokens", usage.input_tokens.saturating_sub(cached));
    usage.cache_read_tokens = count("cache_read_input_tokens", usage.cache_read_tokens);
    usage.cache_write_tokens = count("cache_creation_input_tokens", usage.cache_write_tokens);
    usage.input_tokens =
        fresh.saturating_add(usage.cache_read_tokens).saturating_add(usage.cache_write_tokens);
    usage.output_tokens = count("output_tokens", usage.output_tokens);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn streamed(events: &[serde_json::Value]) -> Reply {
        let mut reply = Reply::default();
        events.iter().for_each(|event| _ = take_event(&mut reply, &event.clone().into()));
        reply
    }

    #[test]
    fn cached_tokens_count_as_input_and_later_counts_replace_earlier_ones() {
        let usage = json!({"input_tokens": 1, "cache_creation_input_tokens": 2, "cache_read_input_tokens": 4, "output_tokens": 1});
        let usage = streamed(&[
            json!({"type": "message_start", "message": {"usage": usage}}),
            json!({"type": "message_delta", "usage": {"input_tokens": 1, "output_tokens": 8}}),
        ])
        .usage;
        let counts =
            [usage.input_tokens, usage.cache_write_tokens, usage.cache_read_tokens, usage.output_tokens];
        assert_eq!(counts, [7, 2, 4, 8]);
    }

    #[test]
    fn thinking_goes_back_with_its_signature_before_the_call() {
        let delta = |delta| json!({"type": "content_block_delta", "delta": delta});
        let start = |block| json!({"type": "content_block_start", "content_block": block});
        let reply = streamed(&[
            start(json!({"type": "thinking", "thinking": ""})),
            delta(json!({"thinking": "Let me "})),
            delta(json!({"thinking": "look."})),
            delta(json!({"signature": "abc"})),
            start(json!({"type": "tool_use", "id": "t1", "name": "read", "input": {}})),
            delta(json!({"partial_json": "{\"path\""})),
            delta(json!({"partial_json": ": \"a\"}"})),
        ]);
        assert_eq!(reply.answer.text, "");
        let expected = json!([
            {"type": "thinking", "thinking": "Let me look.", "signature": "abc"},
            {"type": "tool_use", "id": "t1", "name": "read", "input": {"path": "a"}},
        ]);
        assert_eq!(message(&Message::Model(reply.answer))["content"], expected);
    }
}
