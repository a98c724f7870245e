//! Named data, and the forms that its types ask for.

use std::path::Path;

use serde_json::{Value as Json, json};

/// Names that mean something else in a task, a template or an expression.
const RESERVED: [&str; 27] = [
    "inputs",
    "parameters",
    "tasks",
    "workflow",
    "run",
    "current",
    "env",
    "error",
    "result",
    "outputs",
    "previous",
    "iteration",
    "accumulator",
    "true",
    "false",
    "null",
    "none",
    "and",
    "or",
    "not",
    "in",
    "is",
    "if",
    "else",
    "function",
    "self",
    "loop",
];

#[derive(Debug, Clone, Default)]
pub struct Datum<'t> {
    pub name: String,
    /// Its name in tasks, which is the same for all ways to type it.
    pub key: String,
    pub kind: Option<&'t str>,
    pub place: &'t str,
    /// An input that may be skipped, or an output that may be left out.
    pub is_optional: bool,
    /// An output that stands in a line of nothing but names, and so may mean a file to write.
    pub is_stated: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Form {
    Text,
    Boolean,
    Integer,
    Number,
    Json,
    List,
}

pub fn key_of(name: &str) -> String {
    let word = |c: char| if c.is_alphanumeric() { c } else { '_' };
    let key: String = name.trim_start_matches("./").to_lowercase().chars().map(word).collect();
    match key.starts_with(|c: char| c.is_numeric()) {
        true => format!("_{key}"),
        false if RESERVED.contains(&&*key) => key + "_",
        false => key,
    }
}

impl<'t> Datum<'t> {
    pub fn new(name: &str, place: &'t str) -> Self {
        Self { name: name.to_owned(), key: key_of(name), place, ..Self::default() }
    }

    pub fn looks_like_file(&self) -> bool {
        let path = Path::new(&self.name);
        let is_nested = self.name.contains('/') && path.extension().is_some();
        let is_host = path.extension().is_some_and(|end| end == "com" || end == "org");
        is_nested || (!is_host && mime_guess::from_path(path).first().is_some())
    }

    pub fn is_written(&self) -> bool {
        self.is_stated && self.looks_like_file()
    }

    /// A model is sent these as they are, or their text.
    pub fn is_image_or_pdf(&self) -> bool {
        let kinds = ["image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"];
        mime_guess::from_path(&self.name).first_raw().is_some_and(|kind| kinds.contains(&kind))
    }
}

impl Form {
    /// Any other type is a hint for the model, which answers in text.
    pub fn of(kind: &str) -> Self {
        match &*kind.to_lowercase() {
            "boolean" | "bool" => Self::Boolean,
            "integer" | "int" => Self::Integer,
            "number" | "float" => Self::Number,
            "json" | "object" => Self::Json,
            "array" | "list" => Self::List,
            other if other.ends_with("[]") => Self::List,
            _ => Self::Text,
        }
    }

    /// The JSON type, if a value must have just that.
    pub fn scalar(self) -> Option<&'static str> {
        match self {
            Self::Boolean => Some("boolean"),
            Self::Integer => Some("integer"),
            Self::Number => Some("number"),
            _ => None,
        }
    }

    pub fn schema(self, kind: Option<&str>) -> Json {
        let item = kind.and_then(|kind| kind.strip_suffix("[]")).and_then(|item| Self::of(item).scalar());
        match self {
            Self::Json => json!({"type": ["object", "array"]}),
            Self::List => {
                json!({"type": "array", "items": {"type": item.map_or(json!(["string", "object", "number", "array"]), Json::from)}})
            }
            _ => json!({"type": self.scalar().unwrap_or("string")}),
        }
    }
}
