//! What a task asks a person, and which answers it takes. This is a stored format.

use serde::{Deserialize, Serialize};
use wf_proto::{Timestamp, Value};

use super::{Given, InputKind};
use crate::plan::{Pattern, path_matches};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Inquiry {
    pub task: String,
    /// Of the input or output that asks.
    pub name: String,
    pub kind: InputKind,
    /// Tells it from what the same task has asked in an earlier life. None for an answer that has come before its question.
    pub serial: Option<u64>,
    pub given: Given,
    /// Whether no answer at all will do.
    pub is_optional: bool,
    /// The answer is not to show while it is typed.
    #[serde(default)]
    pub is_sensitive: bool,
    pub default: Value,
    pub asked_at: Timestamp,
    pub deadline: Option<Timestamp>,
    pub reply: Option<Reply>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    /// A boolean for an approval. For files, a list of `{name, media_type, size, chunks}`.
    pub value: Value,
    /// None if the time has run out.
    pub by: Option<String>,
    pub at: Timestamp,
    pub comment: Option<String>,
}

impl Inquiry {
    pub fn key(task: &str, name: &str) -> String {
        format!("{task} {name}")
    }

    pub fn message(&self) -> &str {
        self.given.text("message")
    }

    /// Each choice's value, and the words for it.
    pub fn choices(&self) -> Vec<(Value, String)> {
        let label = |choice: &Given| choice.value("label").unwrap_or(choice.at("value")).to_string();
        self.given
            .records("choices")
            .iter()
            .map(|choice| (choice.at("value").clone(), label(choice)))
            .collect()
    }

    /// What stands for an empty answer, or for none in time. Null if there is nothing.
    pub fn usual_answer(&self) -> Value {
        let marked = self.given.records("choices").into_iter().filter(|choice| choice.flag("default", false));
        let marked: Vec<Value> = marked.map(|choice| choice.at("value").clone()).collect();
        match &marked[..] {
            [] => self.default.clone(),
            _ if self.given.flag("multi_select", false) => marked.into(),
            [first, ..] => first.clone(),
        }
    }

    /// The value that an answer means. Words are given as a list. The error tells the person what to change.
    pub fn accept(&self, answer: &Value, by: &str) -> Result<Value, String> {
        let words: Vec<String> = answer.items().iter().map(Value::to_string).collect();
        let (is_empty, usual) = (words.iter().all(|word| word.trim().is_empty()), self.usual_answer());
        match self.kind {
            InputKind::UserApproval => match (answer, self.given.texts("approvers")) {
                (Value::Bool(_), allowed) if allowed.is_empty() || allowed.contains(&by) => {
                    Ok(answer.clone())
                }
                (Value::Bool(_), allowed) => {
                    Err(format!("only {} may decide this, not {by}", allowed.join(", ")))
                }
                _ => Err("it asks for an approval; use `wf approve` or `wf reject`".into()),
            },
            _ if matches!(answer, Value::Bool(_)) => Err("it asks for no approval; use `wf answer`".into()),
            _ if is_empty && (self.is_optional || !usual.is_null()) => Ok(usual),
            _ if is_empty => Err("it needs an answer".into()),
            InputKind::UserChoice => self.chosen(&words),
            InputKind::UserFile => self.check_files(answer.items()).map(|()| answer.clone()),
            _ => self.check_text(&words.join(" ")),
        }
    }

    fn check_text(&self, text: &str) -> Result<Value, String> {
        let (length, pattern) = (text.chars().count(), self.given.maybe("validation.pattern"));
        let misses = |pattern: &&str| Pattern::new(pattern).is_ok_and(|pattern| !pattern.is_match(text));
        if text.contains('\n') && !self.given.flag("multiline", false) {
            Err("the answer must be one line".into())
        } else if let Some(least) = self.given.count("validation.min_length").filter(|least| length < *least)
        {
            Err(format!("the answer has {length} characters, and needs at least {least}"))
        } else if let Some(most) = self.given.count("validation.max_length").filter(|most| length > *most) {
            Err(format!("the answer has {length} characters, and may have at most {most}"))
        } else if let Some(pattern) = pattern.filter(misses) {
            Err(format!("the answer must match {pattern}"))
        } else {
            Ok(text.into())
        }
    }

    fn chosen(&self, words: &[String]) -> Result<Value, String> {
        let choices = self.choices();
        let find = |word: &str| {
            let word = word.trim();
            let by_value = choices.iter().find(|(value, _)| value.to_string() == word);
            let by_label = || {
                choices.iter().find(|(value, label)| {
                    [label, &value.to_string()].iter().any(|known| known.eq_ignore_ascii_case(word))
                })
            };
            by_value.or_else(by_label).map(|(value, _)| value.clone()).ok_or_else(|| {
                let known: Vec<String> = choices.iter().map(|(value, _)| value.to_string()).collect();
                format!("`{word}` is not one of {}", known.join(", "))
            })
        };
        if !self.given.flag("multi_select", false) {
            return find(&words.join(" "));
        }
        let split = |word: &String| match Value::from_json(word.as_bytes()) {
            _ if find(word).is_ok() => vec![word.clone()],
            Ok(Value::List(items)) => items.iter().map(Value::to_string).collect(),
            _ => word.split(',').filter(|part| !part.trim().is_empty()).map(str::to_owned).collect(),
        };
        let picked = words.iter().flat_map(split).map(|word| find(&word)).collect::<Result<Vec<_>, _>>()?;
        match choices
            .iter()
            .map(|(value, _)| value)
            .filter(|value| picked.contains(value))
            .cloned()
            .collect::<Vec<_>>()
        {
            none if none.is_empty() && !self.is_optional => Err("it needs at least one choice".into()),
            values => Ok(values.into()),
        }
    }

    fn check_files(&self, files: &[Value]) -> Result<(), String> {
        if files.len() > 1 && !self.given.flag("multiple", false) {
            return Err("it takes one file".into());
        }
        for file in files {
            let (name, media_type) = (file.at("name").to_string(), file.at("media_type").to_string());
            let (accepted, size) = (self.given.texts("accept"), file.at("size").as_u64().unwrap_or_default());
            let fits = |wanted: &&str| {
                let wanted = wanted.to_lowercase();
                path_matches(&wanted, &media_type)
                    || (wanted.starts_with('.') && name.to_lowercase().ends_with(&wanted))
            };
            if !accepted.is_empty() && !accepted.iter().any(fits) {
                return Err(format!("{name} is {media_type}, and it takes {}", accepted.join(", ")));
            } else if let Some(most) = self.given.at("max_size").as_u64().filter(|most| size > *most) {
                return Err(format!("{name} has {size} bytes, and it takes at most {most}"));
            }
        }
        Ok(())
    }
}
