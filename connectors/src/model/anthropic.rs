//! Anthropic's Messages API.

use reqwest::{Client, RequestBuilder};
use serde_json::json;
use wf_proto::{Object, Usage, Value};

use super::{Ending, Endpoint, Reply, Request, joined_text, messages, text_at, tokens};

pub fn request(client: &Client, endpoint: &Endpoint, request: &Request) -> RequestBuilder {
    let turns: Vec<_> = messages(&request.turns).collect();
    let mut body = json!({"model": request.model.id, "max_tokens": request.max_tokens, "messages": turns});
    if let Some(system) = &request.system {
        body["system"] = json!(system);
    }
    if let Some(temperature) = request.temperature {
        body["temperature"] = json!(temperature);
    }
    if let Some(schema) = request.schema.as_ref().and_then(|schema| reduce(schema, schema, 0)) {
        body["output_config"] = json!({"format": {"type": "json_schema", "schema": schema}});
    }
    let has_version = endpoint.base.path().trim_end_matches('/').ends_with("/v1");
    client
        .post(endpoint.url(if has_version { "messages" } else { "v1/messages" }))
        .header("x-api-key", &endpoint.key)
        .header("anthropic-version", "2023-06-01")
        .json(&body)
}

pub fn reply(body: &Value) -> Option<Reply> {
    let finish_reason = text_at(body, "stop_reason").unwrap_or_default();
    let inputs = ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"];
    Some(Reply {
        text: joined_text(body.get("content")?.as_list()?),
        ending: match finish_reason.as_str() {
            "max_tokens" | "model_context_window_exceeded" | "pause_turn" => Ending::Truncated,
            "refusal" => Ending::Refused,
            _ => Ending::Complete,
        },
        finish_reason,
        usage: Usage {
            calls: 1,
            input_tokens: inputs.iter().fold(0, |sum: u64, field| sum.saturating_add(tokens(body, field))),
            output_tokens: tokens(body, "output_tokens"),
        },
        model: text_at(body, "model"),
        id: text_at(body, "id"),
    })
}

/// The part of a schema that the API can enforce: no bounds, no recursion, and only closed objects.
/// `None` if enforcing that part would rule out replies that the schema asks for.
fn reduce(schema: &Value, root: &Value, depth: usize) -> Option<Value> {
    const MOST_DEPTH: usize = 10;
    let fields = schema.as_object().filter(|_| depth < MOST_DEPTH)?;
    if let Some(target) = fields.get("$ref") {
        return reduce(root.get("$defs")?.get(target.as_str()?.strip_prefix("#/$defs/")?)?, root, depth + 1);
    }
    let mut reduced = Object::new();
    for (key, value) in fields {
        let kept = match &**key {
            "type" | "enum" | "const" | "required" | "description" | "title" => value.clone(),
            "items" => reduce(value, root, depth + 1)?,
            "anyOf" => value
                .as_list()?
                .iter()
                .map(|choice| reduce(choice, root, depth + 1))
                .collect::<Option<_>>()?,
            "properties" => {
                let each = value
                    .as_object()?
                    .iter()
                    .map(|(name, property)| Some((name.clone(), reduce(property, root, depth + 1)?)));
                each.collect::<Option<Object>>()?.into()
            }
            "additionalProperties" if *value != Value::Bool(false) => return None,
            "oneOf" | "allOf" | "patternProperties" | "prefixItems" | "if" => return None,
            _ => continue,
        };
        reduced.insert(key.clone(), kept);
    }
    let is = |name: &str| reduced.get("type").is_some_and(|kind| kind.to_json().contains(name));
    if is("object") || reduced.contains_key("properties") {
        let properties = reduced.get("properties")?;
        let mut required = reduced.get("required").and_then(Value::as_list).unwrap_or_default().iter();
        required.try_for_each(|name| properties.get(name.as_str()?).map(drop))?;
        reduced.entry("type".into()).or_insert("object".into());
        reduced.insert("additionalProperties".into(), false.into());
    } else if is("array") {
        reduced.get("items")?;
    }
    ["type", "enum", "const", "anyOf"].iter().any(|key| reduced.contains_key(*key)).then(|| reduced.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reduced(schema: serde_json::Value) -> Option<serde_json::Value> {
        let schema = Value::from(schema);
        reduce(&schema, &schema, 0).map(|reduced| reduced.to_serde())
    }

    #[test]
    fn bounds_are_dropped_and_objects_closed() {
        let schema = json!({"$ref": "#/$defs/Row", "$defs": {"Row": {"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}}}});
        let expected = json!({"type": "object", "properties": {"n": {"type": "integer"}}, "additionalProperties": false});
        assert_eq!(reduced(schema), Some(expected));
    }

    #[test]
    fn a_schema_that_closing_would_change_is_not_sent() {
        for schema in [
            json!({"type": "object"}),
            json!({"type": "object", "required": ["b"], "properties": {"a": {"type": "string"}}}),
            json!({"$ref": "#/$defs/Tree", "$defs": {"Tree": {"type": "array", "items": {"$ref": "#/$defs/Tree"}}}}),
        ] {
            assert_eq!(reduced(schema.clone()), None, "{schema}");
        }
    }

    #[test]
    fn cached_tokens_count_as_input() {
        let usage = json!({"input_tokens": 1, "cache_creation_input_tokens": 2, "cache_read_input_tokens": 4, "output_tokens": 8});
        let reply = reply(&json!({"content": [], "usage": usage}).into()).unwrap();
        assert_eq!(reply.usage, Usage { calls: 1, input_tokens: 7, output_tokens: 8 });
    }
}
