//! What one attempt was given, and what it and its model said. It is only ever shown, so it is kept short.

use serde::{Deserialize, Serialize};

use crate::{
    Mask, Timestamp, Value, is_default,
    model::{Answer, Message, Request},
    shorten,
};

const INPUT_BYTES: usize = 8 << 10;
const PROMPT_BYTES: usize = 64 << 10;
/// Counted for each value, so that a list of empty ones ends too.
const BYTES_PER_VALUE: usize = 8;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Transcript {
    pub started_at: Timestamp,
    pub ended_at: Timestamp,
    #[serde(skip_serializing_if = "is_default")]
    pub inputs: Value,
    /// Each is `{role, text}`, and may have `calls` or `is_error`.
    #[serde(skip_serializing_if = "is_default")]
    pub turns: Vec<Value>,
    #[serde(skip_serializing_if = "is_default")]
    pub error: Option<String>,
    /// The task reads what is never stored, so its inputs and turns are not.
    #[serde(skip_serializing_if = "is_default")]
    pub is_withheld: bool,
}

fn abridged(value: &Value, room: &mut usize, mask: &Mask) -> Value {
    *room = room.saturating_sub(BYTES_PER_VALUE);
    let more = |left_out: usize| (left_out > 0).then(|| Value::from(format!("{left_out} more")));
    match value {
        Value::Text(text) => {
            // Masked before the cut, of which only the part that may be kept is looked at.
            let start = &text[..text.floor_char_boundary(PROMPT_BYTES)];
            let kept = shorten(&mask.text(start), usize::MAX);
            *room = room.saturating_sub(kept.len());
            kept.into()
        }
        Value::List(items) => {
            let mut kept: Vec<Value> =
                items.iter().map_while(|item| (*room > 0).then(|| abridged(item, room, mask))).collect();
            kept.extend(more(items.len() - kept.len()).map(|more| format!("… {more}").into()));
            kept.into()
        }
        Value::Object(fields) => {
            let each = fields
                .iter()
                .map_while(|(name, field)| (*room > 0).then(|| (&**name, abridged(field, room, mask))));
            let mut kept: Vec<(&str, Value)> = each.collect();
            kept.extend(more(fields.len() - kept.len()).map(|more| ("…", more)));
            mask.value(Value::object(kept))
        }
        _ => mask.value(value.clone()),
    }
}

fn turn(role: &str, text: &str, more: Option<(&str, Value)>) -> Value {
    Value::object([("role", role.into()), ("text", text.into())].into_iter().chain(more))
}

impl Transcript {
    pub fn key(path: &str, attempt: u32) -> String {
        format!("{path} {attempt}")
    }

    pub fn set_inputs<'a>(&mut self, inputs: impl Iterator<Item = (&'a str, &'a Value)>, mask: &Mask) {
        let mut shown =
            inputs.map(|(name, value)| (name, abridged(value, &mut { INPUT_BYTES }, mask))).peekable();
        self.inputs = if shown.peek().is_some() { Value::object(shown) } else { Value::Null };
    }

    /// A request holds the whole conversation so far.
    pub fn set_request(&mut self, request: &Request, mask: &Mask) {
        self.turns = request.system.iter().map(|system| turn("system", &mask.text(system), None)).collect();
        for message in &request.messages {
            match message {
                Message::User(text) => self.turns.push(turn("user", &mask.text(text), None)),
                Message::Model(answer) => self.add_answer(answer, mask),
                Message::Results(results) => self.turns.extend(results.iter().map(|result| {
                    let failed = result.is_error.then(|| ("is_error", true.into()));
                    turn("tool", &shorten(&mask.text(&result.text), usize::MAX), failed)
                })),
            }
        }
    }

    /// Not for a workflow with sensitive values: no mask would know a long part of one.
    pub fn shorten_turns(&mut self) {
        for turn in &mut self.turns {
            if let Some(text) = turn.at("text").as_str().filter(|text| text.len() > PROMPT_BYTES) {
                let short = format!("{}…", &text[..text.floor_char_boundary(PROMPT_BYTES)]).into();
                *turn = Value::object(
                    turn.fields().map(|(name, value)| (&**name, value.clone())).chain([("text", short)]),
                );
            }
        }
    }

    pub fn add_answer(&mut self, answer: &Answer, mask: &Mask) {
        let calls = answer.calls.iter().map(|call| {
            let arguments = shorten(&mask.text(&call.arguments), usize::MAX);
            Value::object([("name", call.name.as_str().into()), ("arguments", arguments.into())])
        });
        let calls = (!answer.calls.is_empty()).then(|| ("calls", calls.collect()));
        self.turns.push(turn("model", &mask.text(&answer.text), calls));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_inputs_are_abridged_and_say_so() {
        let (rows, text): (Value, Value) =
            ((0..1_000_000u64).map(Value::from).collect(), "é".repeat(99_999).into());
        let mut transcript = Transcript::default();
        transcript.set_inputs([("rows", &rows), ("text", &text)].into_iter(), &Mask::default());
        assert!(transcript.inputs.to_json().len() < 2 * INPUT_BYTES);
        assert_eq!(transcript.inputs.at("rows").items().last(), Some(&"… 998977 more".into()));
        assert!(transcript.inputs.at("text").to_string().ends_with("é…"));
    }
}
