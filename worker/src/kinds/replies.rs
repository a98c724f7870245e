//! `response`, `structured`, `reasoning`, `tool_calls`, `citations` and `usage`: what there is to say of a model's reply.

use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};
use wf_proto::{Usage, Value, model::ToolCall};
use wf_workflow::kinds::OutputKind;

use super::{Done, outputs::Parcel, unfit};
use crate::{attempt::Attempt, pattern};

/// Of the task's own conversation. A result from the cache has only `text` and `thinking`, and a mocked one nothing.
#[derive(Default, Serialize, Deserialize)]
pub struct Said {
    pub text: Option<String>,
    pub model: Option<String>,
    pub finish_reason: String,
    pub thinking: String,
    pub calls: Vec<ToolCall>,
    pub usage: Usage,
    pub total_ms: u64,
    pub first_text_ms: Option<u64>,
}

impl Said {
    pub fn to_value(&self) -> Value {
        serde_json::to_value(self).unwrap_or_default().into()
    }

    pub fn from_value(value: &Value) -> Self {
        serde_json::from_value(value.to_serde()).unwrap_or_default()
    }

    /// What is in its `<thinking>` tags, and the rest.
    pub fn split_thinking(text: &str) -> (&str, &str) {
        let inside =
            |tag: &str| text.trim_start().strip_prefix(&format!("<{tag}>"))?.split_once(&format!("</{tag}>"));
        inside("thinking")
            .or_else(|| inside("think"))
            .map_or(("", text), |(thinking, rest)| (thinking.trim(), rest.trim_start()))
    }
}

fn reasoning(thinking: &str, result: &Value) -> Value {
    static CONFIDENCE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?im)^\W*confidence\W*?(\d*\.?\d+) *(%?).*$"));
    static BULLET: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\s*(?:(?:Step )?\d+[.):]|[-*•])\s+"));
    let stated = CONFIDENCE.captures(thinking).and_then(|found| {
        Some(found[1].parse::<f64>().ok()? / if found[2].is_empty() { 1.0 } else { 100.0 })
    });
    let rest = CONFIDENCE.replace(thinking, "");
    let steps =
        rest.lines().map(|line| BULLET.replace(line, "").trim().to_owned()).filter(|step| !step.is_empty());
    let confidence =
        stated.or(result.at("confidence").as_f64()).filter(|confidence| (0.0..=1.0).contains(confidence));
    Value::object([
        ("thinking", thinking.into()),
        ("steps", super::texts(steps)),
        ("confidence", confidence.into()),
    ])
}

impl Attempt<'_> {
    pub(super) fn of_reply(&self, parcel @ Parcel { output, used, result, value, .. }: &Parcel<'_>) -> Done {
        let said = self.said();
        let text = said.text.clone().unwrap_or_else(|| self.usual_value(result).to_string());
        Ok(match used.kind {
            OutputKind::Response => {
                let finish_reason = match &*said.finish_reason {
                    "length" | "max_tokens" => "length",
                    "tool_calls" | "tool_use" => "tool_call",
                    "content_filter" | "refusal" => "content_filter",
                    _ => "stop",
                };
                let text = if self.node.has_output(OutputKind::Reasoning) {
                    Said::split_thinking(&text).1
                } else {
                    &text
                };
                Value::object([
                    ("text", text.into()),
                    ("model", said.model.clone().into()),
                    ("finish_reason", finish_reason.into()),
                ])
            }
            OutputKind::Structured => {
                let errors = used
                    .schema("schema")
                    .map_or(Ok(Vec::new()), |schema| schema.violations(value))
                    .or_else(unfit)?;
                let errors: Vec<String> = errors
                    .iter()
                    .map(|error| format!("{}: {}", error.at("path"), error.at("message")))
                    .collect();
                if !errors.is_empty() && !output.optional {
                    return unfit(errors.join("; "));
                }
                let validation =
                    Value::object([("valid", errors.is_empty().into()), ("errors", super::texts(errors))]);
                Value::object([
                    ("data", value.clone()),
                    ("validation", validation),
                    ("raw_response", text.into()),
                ])
            }
            OutputKind::Reasoning if output.source.is_some() => {
                reasoning(&value.items().iter().map(Value::to_string).collect::<Vec<_>>().join("\n"), result)
            }
            OutputKind::Reasoning => {
                reasoning(format!("{}\n{}", said.thinking, Said::split_thinking(&text).0).trim(), result)
            }
            OutputKind::ToolCalls => {
                let describe = |call: &ToolCall| {
                    let arguments =
                        call.parsed_arguments().unwrap_or_else(|_| call.arguments.as_str().into());
                    Value::object([
                        ("tool", call.name.as_str().into()),
                        ("arguments", arguments),
                        ("id", call.id.as_str().into()),
                    ])
                };
                Value::object([
                    ("calls", said.calls.iter().map(describe).collect()),
                    ("pending", false.into()),
                ])
            }
            OutputKind::Citations => Value::object([("sources", self.cited(parcel))]),
            _ => {
                let usage = said.usage;
                let tokens = [
                    ("input", usage.input_tokens),
                    ("output", usage.output_tokens),
                    ("total", usage.tokens()),
                    ("cache_read", usage.cache_read_tokens),
                    ("cache_write", usage.cache_write_tokens),
                ];
                let amount =
                    if usage.calls == 0 { Some(0.0) } else { usage.known_cost().map(|cost| cost.as_f64()) };
                Value::object([
                    ("tokens", Value::object(tokens.map(|(name, count)| (name, count.into())))),
                    ("cost", Value::object([("amount", amount.into()), ("currency", "USD".into())])),
                    (
                        "latency",
                        Value::object([
                            ("total_ms", said.total_ms.into()),
                            ("time_to_first_token_ms", said.first_text_ms.into()),
                        ]),
                    ),
                    ("model", said.model.clone().into()),
                ])
            }
        })
    }

    /// The documents among the task's inputs that the reply names, in square brackets or in a list. One that the
    /// task was not given is no citation.
    fn cited(&self, Parcel { value, .. }: &Parcel<'_>) -> Value {
        static MARK: LazyLock<Regex> = LazyLock::new(|| pattern(r"\[([^\[\]\n]{1,300})\]"));
        let name_of = |item: &Value| {
            ["source", "path", "id"].iter().find_map(|field| item.get(field)).map(Value::to_string)
        };
        let text_of = |item: &Value| item.get("content").or(item.get("text")).cloned();
        let documents: Vec<&Value> = self
            .context
            .inputs()
            .values()
            .flat_map(Value::items)
            .filter(|item| name_of(item).and(text_of(item)).is_some())
            .collect();
        let listed = value.get("citations").or(value.get("sources")).unwrap_or(value).as_list();
        let marks: Vec<(String, Option<&Value>)> = match listed {
            Some(items) => items
                .iter()
                .map(|item| (name_of(item).unwrap_or_else(|| item.to_string()), Some(item)))
                .collect(),
            None => MARK
                .captures_iter(&value.to_string())
                .flat_map(|found| {
                    found[1].split([',', ';']).map(|mark| (mark.trim().to_owned(), None)).collect::<Vec<_>>()
                })
                .collect(),
        };
        let mut sources: Vec<Value> = Vec::new();
        for (mark, own) in marks {
            let is_named = |document: &&&Value| {
                name_of(document).is_some_and(|name| name == mark || name.ends_with(&format!("/{mark}")))
            };
            let by_number =
                || documents.get(mark.trim_start_matches('^').parse::<usize>().ok()?.checked_sub(1)?);
            let Some(document) = documents.iter().find(is_named).or_else(by_number) else { continue };
            let told = |field| own.and_then(|own| own.get(field)).cloned();
            let location = [document.at("metadata.lines"), document.at("line")]
                .into_iter()
                .find(|place| !place.is_null())
                .map(|place| place.to_string().into());
            let source = Value::object([
                ("text", told("text").or(text_of(document)).into()),
                ("source", name_of(document).into()),
                ("location", told("location").or(location).into()),
                ("confidence", told("confidence").or(document.get("score").cloned()).into()),
            ]);
            sources.extend((!sources.contains(&source)).then_some(source));
        }
        sources.into()
    }
}
