//! Keeps provider keys out of whatever a task emits.

use std::sync::Arc;

use wf_proto::{Object, TaskError, Value};

const MASK: &str = "***";

pub struct Mask {
    secrets: Vec<String>,
}

/// Local servers take any key, and masking one like `anything` would damage results that use the word.
fn could_be_secret(key: &str) -> bool {
    key.len() >= 16
        || (key.len() >= 8 && (key.starts_with("sk-") || key.contains(|c: char| c.is_ascii_digit())))
}

impl Mask {
    pub fn new(keys: impl Iterator<Item = String>) -> Self {
        let mut secrets: Vec<String> = keys.filter(|key| could_be_secret(key)).collect();
        // The longer first, in case it contains the other.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self { secrets }
    }

    fn finds(&self, text: &str) -> bool {
        self.secrets.iter().any(|secret| text.contains(secret))
    }

    pub fn text(&self, text: &str) -> String {
        self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, MASK))
    }

    pub fn bytes(&self, bytes: &mut Vec<u8>) {
        for secret in &self.secrets {
            let mut masked = Vec::new();
            let mut copied = 0;
            for at in memchr::memmem::find_iter(bytes, secret) {
                masked.extend_from_slice(&bytes[copied..at]);
                masked.extend_from_slice(MASK.as_bytes());
                copied = at + secret.len();
            }
            bytes.splice(..copied, masked);
        }
    }

    /// How many bytes at the end could be the start of a secret, and must wait for what follows.
    pub fn undecided(&self, bytes: &[u8]) -> usize {
        let starts = self
            .secrets
            .iter()
            .flat_map(|secret| (1..secret.len()).map(|length| &secret.as_bytes()[..length]));
        starts.filter(|start| bytes.ends_with(start)).map(<[u8]>::len).max().unwrap_or(0)
    }

    fn is_in(&self, value: &Value) -> bool {
        match value {
            Value::Text(text) => self.finds(text),
            Value::List(items) => items.iter().any(|item| self.is_in(item)),
            Value::Object(fields) => fields.iter().any(|(name, field)| self.finds(name) || self.is_in(field)),
            _ => false,
        }
    }

    pub fn value(&self, value: Value) -> Value {
        match &value {
            _ if self.secrets.is_empty() || !self.is_in(&value) => value,
            Value::Text(text) => self.text(text).into(),
            Value::List(items) => items.iter().map(|item| self.value(item.clone())).collect(),
            Value::Object(fields) => self.fields(fields).into(),
            _ => value,
        }
    }

    fn fields(&self, fields: &Object) -> Object {
        fields.iter().map(|(name, field)| (Arc::from(self.text(name)), self.value(field.clone()))).collect()
    }

    pub fn error(&self, error: &mut TaskError) {
        error.message = self.text(&error.message);
        *error.details = self.fields(&error.details);
    }
}
