//! A document as a tree in which every part knows its place. Front ends make these.

use std::sync::Arc;

use wf_proto::{Object, Value};

use crate::source::Span;

#[derive(Debug, Clone)]
pub struct Tree {
    pub span: Span,
    pub shape: Shape,
}

#[derive(Debug, Clone)]
pub enum Shape {
    Scalar(Value),
    List(Vec<Tree>),
    Mapping(Vec<Entry>),
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub key: Arc<str>,
    pub key_span: Span,
    pub value: Tree,
}

impl Tree {
    /// For what a front end makes up: all its parts stand at `span`.
    pub fn at(span: Span, json: serde_json::Value) -> Self {
        let shape = match json {
            serde_json::Value::Array(items) => {
                Shape::List(items.into_iter().map(|item| Self::at(span, item)).collect())
            }
            serde_json::Value::Object(fields) => {
                let entry = |(key, value): (String, _)| Entry {
                    key: key.into(),
                    key_span: span,
                    value: Self::at(span, value),
                };
                Shape::Mapping(fields.into_iter().map(entry).collect())
            }
            scalar => Shape::Scalar(scalar.into()),
        };
        Self { span, shape }
    }

    pub fn list(span: Span, items: Vec<Self>) -> Self {
        Self { span, shape: Shape::List(items) }
    }

    /// Adds a key to a mapping.
    #[must_use]
    pub fn with(mut self, key: &str, value: Self) -> Self {
        if let Shape::Mapping(entries) = &mut self.shape {
            entries.push(Entry { key: key.into(), key_span: value.span, value });
        }
        self
    }

    /// None unless it is a list.
    pub fn items(&self) -> &[Self] {
        if let Shape::List(items) = &self.shape { items } else { &[] }
    }

    /// The text under `key`, unless that is empty.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_str().filter(|text| !text.trim().is_empty())
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Shape::Scalar(value) = &self.shape { value.as_str() } else { None }
    }

    pub fn entries(&self) -> Option<&[Entry]> {
        if let Shape::Mapping(entries) = &self.shape { Some(entries) } else { None }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entries()?.iter().find(|entry| &*entry.key == key).map(|entry| &entry.value)
    }

    pub fn is_null(&self) -> bool {
        matches!(self.shape, Shape::Scalar(Value::Null))
    }

    pub fn kind(&self) -> &'static str {
        match &self.shape {
            Shape::Scalar(Value::Null) => "nothing",
            Shape::Scalar(value) => value.kind(),
            Shape::List(_) => "a list",
            Shape::Mapping(_) => "a mapping",
        }
    }

    pub fn to_value(&self) -> Value {
        match &self.shape {
            Shape::Scalar(value) => value.clone(),
            Shape::List(items) => items.iter().map(Self::to_value).collect(),
            Shape::Mapping(entries) => entries
                .iter()
                .map(|entry| (entry.key.clone(), entry.value.to_value()))
                .collect::<Object>()
                .into(),
        }
    }
}
