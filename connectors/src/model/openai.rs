//! OpenAI's Chat Completions API, which most other servers speak too.

use reqwest::{Client, RequestBuilder};
use serde_json::json;
use wf_proto::{
    Value,
    model::{Answer, Extras, Message, Request, ToolCall},
};

use super::{Api, Ending, Endpoint, Flow, Reply, list_at, schema, set_given, text_at};

pub static API: Api = Api { request, take_event, take_whole };

fn request(
    client: &Client,
    endpoint: &Endpoint,
    request: &Request,
    schema: Option<&Value>,
) -> RequestBuilder {
    let system = request.system.iter().map(|system| json!({"role": "system", "content": system}));
    let mut turns: Vec<_> = system.chain(request.messages.iter().flat_map(messages)).collect();
    let Extras { top_p, stop, seed, attachments, history, .. } = &request.extras;
    if let Some(asked) =
        turns.get_mut(usize::from(request.system.is_some()) + history).filter(|_| !attachments.is_empty())
    {
        let attached = attachments.iter().map(|attachment| {
            let url = format!("data:{};base64,{}", attachment.media_type, attachment.base64);
            match attachment.is_image() {
                true => json!({"type": "image_url", "image_url": {"url": url}}),
                false => json!({"type": "file", "file": {"filename": "document.pdf", "file_data": url}}),
            }
        });
        asked["content"] = attached.chain([json!({"type": "text", "text": asked["content"]})]).collect();
    }
    let mut body = json!({"model": request.model.id, "messages": turns, "stream": true, "stream_options": {"include_usage": true}});
    // OpenAI's newer models refuse the old name, and other servers ignore the new one.
    let host = endpoint.base.host_str().unwrap_or_default();
    let is_openai = host.ends_with("api.openai.com")
        || ["gpt-5", "o1", "o3", "o4"].iter().any(|family| request.model.id.starts_with(family));
    body[if is_openai { "max_completion_tokens" } else { "max_tokens" }] = json!(request.max_tokens);
    let stop = Some(stop).filter(|stop| !stop.is_empty());
    set_given(
        &mut body,
        json!({"temperature": request.temperature, "top_p": top_p, "stop": stop, "seed": seed}),
    );
    if !request.tools.is_empty() {
        body["tools"] =
            request.tools.iter().map(|tool| json!({"type": "function", "function": tool})).collect();
    }
    if let Some(schema) = schema {
        let strict = schema::for_openai(schema);
        let format =
            json!({"name": "reply", "schema": strict.as_ref().unwrap_or(schema), "strict": strict.is_some()});
        body["response_format"] = json!({"type": "json_schema", "json_schema": format});
    }
    endpoint
        .key
        .iter()
        .fold(client.post(endpoint.url("chat/completions")), RequestBuilder::bearer_auth)
        .json(&body)
}

fn messages(message: &Message) -> Vec<serde_json::Value> {
    match message {
        Message::User(text) => vec![json!({"role": "user", "content": text})],
        Message::Model(Answer { text, calls, reasoning }) => {
            let mut turn = json!({"role": "assistant", "content": text});
            if !calls.is_empty() {
                let describe = |call: &ToolCall| {
                    // Some servers parse these again, and refuse the request if they cannot.
                    let arguments =
                        call.parsed_arguments().map_or_else(|_| "{}".into(), |parsed| parsed.to_json());
                    json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}})
                };
                turn["tool_calls"] = calls.iter().map(describe).collect();
            }
            if let Some(reasoning) = reasoning.as_list().filter(|_| !calls.is_empty()) {
                turn["reasoning_content"] =
                    reasoning.iter().filter_map(Value::as_str).collect::<String>().into();
            }
            vec![turn]
        }
        Message::Results(results) => results
            .iter()
            .map(|result| {
                let content = format!("{}{}", if result.is_error { "Error: " } else { "" }, result.text);
                json!({"role": "tool", "tool_call_id": result.call_id, "content": content})
            })
            .collect(),
    }
}

fn take_whole(reply: &mut Reply, body: &Value) -> Flow {
    match take(reply, body, "message") {
        Flow::GoesOn if list_at(body, "choices").iter().any(|choice| choice.get("message").is_some()) => {
            Flow::Ends
        }
        flow => flow,
    }
}

fn take_event(reply: &mut Reply, chunk: &Value) -> Flow {
    take(reply, chunk, "delta")
}

/// A whole reply has the shape of a chunk, but for the name of the `field` that holds what is said.
fn take(reply: &mut Reply, body: &Value, field: &str) -> Flow {
    if body.get("error").is_some_and(|error| !error.is_null()) {
        return Flow::Fails;
    }
    reply.note_names(body);
    if let Some(told) = body.get("usage").filter(|usage| !usage.is_null()) {
        take_usage(reply, told);
    }
    let Some(choice) = list_at(body, "choices").first() else { return Flow::GoesOn };
    choice.get(field).into_iter().for_each(|said| take_said(reply, said));
    if let Some(reason) = text_at(choice, "finish_reason").filter(|reason| !reason.is_empty()) {
        reply.finish_reason = reason.to_owned();
        reply.ending = match reason {
            // Routers report an upstream fault this way, under status 200.
            "error" => return Flow::Fails,
            "length" => Some(Ending::Truncated),
            "content_filter" => Some(Ending::Refused),
            _ => reply.ending.or(Some(Ending::Complete)),
        };
    }
    Flow::GoesOn
}

fn take_said(Reply { answer, ending, .. }: &mut Reply, said: &Value) {
    answer.text += text_at(said, "content").unwrap_or_default();
    let parts = list_at(said, "content").iter().filter(|part| text_at(part, "type") == Some("text"));
    answer.text.extend(parts.filter_map(|part| text_at(part, "text")));
    if let Some(refusal) = text_at(said, "refusal").filter(|refusal| !refusal.is_empty()) {
        answer.text += refusal;
        *ending = Some(Ending::Refused);
    }
    match (said.get("reasoning_content").filter(|piece| piece.as_str().is_some()), &mut answer.reasoning) {
        (Some(piece), Value::List(pieces)) => std::sync::Arc::make_mut(pieces).push(piece.clone()),
        (Some(piece), none) => *none = vec![piece.clone()].into(),
        _ => {}
    }
    list_at(said, "tool_calls").iter().for_each(|piece| take_call(&mut answer.calls, piece));
}

/// A call is known by its id where a piece has one, since some servers give every call the index 0.
fn take_call(calls: &mut Vec<ToolCall>, piece: &Value) {
    let (id, function) =
        (text_at(piece, "id").unwrap_or_default(), piece.get("function").unwrap_or(&Value::Null));
    let name = text_at(function, "name").unwrap_or_default();
    let known = match piece.get("index").and_then(Value::as_u64).map(|index| index as usize) {
        _ if !id.is_empty() => calls.iter().position(|call| call.id == id),
        Some(index) if index < calls.len() => Some(index),
        _ => calls.len().checked_sub(1).filter(|_| name.is_empty()),
    };
    let call = match known {
        Some(index) => &mut calls[index],
        None if id.is_empty() => {
            calls.push_mut(ToolCall { id: format!("call_{}", calls.len()), ..ToolCall::default() })
        }
        None => calls.push_mut(ToolCall { id: id.into(), ..ToolCall::default() }),
    };
    if !name.is_empty() {
        call.name = name.into();
    }
    call.arguments.extend(function.get("arguments").filter(|piece| !piece.is_null()).map(Value::to_string));
}

/// `prompt_tokens` includes the cached ones.
fn take_usage(Reply { usage, .. }: &mut Reply, told: &Value) {
    let count = |holder: Option<&Value>, field: &str| {
        holder.and_then(|holder| holder.get(field)?.as_u64()).unwrap_or(0)
    };
    let details = told.get("prompt_tokens_details");
    usage.input_tokens = count(Some(told), "prompt_tokens");
    usage.output_tokens = count(Some(told), "completion_tokens");
    usage.cache_read_tokens = count(details, "cached_tokens");
    usage.cache_write_tokens = count(details, "cache_write_tokens");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_are_put_together_however_their_pieces_are_marked() {
        let piece = |index: Option<u32>, id: Option<&str>, name: Option<&str>, arguments: &str| json!({"index": index, "id": id, "function": {"name": name, "arguments": arguments}});
        for pieces in [
            [
                piece(Some(0), Some("x"), Some("a"), "{"),
                piece(Some(1), Some("y"), Some("b"), "{}"),
                piece(Some(0), None, None, "}"),
            ],
            [
                piece(Some(0), Some("x"), Some("a"), "{"),
                piece(Some(0), Some("x"), None, "}"),
                piece(Some(0), Some("y"), Some("b"), "{}"),
            ],
            [
                piece(None, None, Some("a"), "{"),
                piece(None, None, None, "}"),
                piece(None, None, Some("b"), "{}"),
            ],
        ] {
            let mut calls = Vec::new();
            pieces.iter().for_each(|piece| take_call(&mut calls, &piece.clone().into()));
            let found: Vec<_> = calls.iter().map(|call| (&*call.name, &*call.arguments)).collect();
            assert_eq!(found, [("a", "{}"), ("b", "{}")], "{pieces:?}");
            assert_ne!(calls[0].id, calls[1].id);
        }
    }
}
