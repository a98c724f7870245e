//! How values enter and leave a task.

use serde::{Deserialize, Serialize};
use wf_proto::{Value, is_default};

use super::Name;
use crate::{
    Expression, Schema, Template, Templated,
    kinds::{InputKind, Kind, OutputKind, Use},
};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Parameter {
    pub name: Name,
    pub schema: Option<Schema>,
    pub required: bool,
    /// Null if there is none.
    pub default: Value,
    pub description: Option<String>,
    pub rules: Vec<Rule>,
    pub sensitive: bool,
}

/// One entry of `validate`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Rule {
    pub test: Test,
    pub message: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Test {
    Holds(Expression),
    Fits(Schema),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Input {
    pub name: Name,
    pub source: Source,
    /// Kept for an argument, since the model reads it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<Schema>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
    /// Stands in when the source has no value.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub default: Value,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<Rule>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sensitive: bool,
    /// The task's `when` reads it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gates: bool,
    /// A task inside this one reads it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shared: bool,
    /// For one of a kind: a template or expression of the task itself reads it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_read: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Literal(Templated),
    Parameter {
        name: Name,
        path: Option<Expression>,
    },
    TaskOutput {
        task: Name,
        output: Name,
        path: Option<Expression>,
    },
    Expression(Expression),
    File(Box<FileSource>),
    /// What a worker fetches.
    Kind(Box<Use<InputKind>>),
    /// What the model gives, when it calls the task as a tool.
    Argument,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileSource {
    pub path: Template,
    pub encoding: Encoding,
    /// SHA-256, in hex.
    pub checksum: Option<Templated>,
    pub max_size: Option<u64>,
    /// A package names it, so it must be one of the project's own. What cannot be read is a remark, and no error.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_confined: bool,
    /// The run writes it, so a change is no edit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_made: bool,
    /// A change starts a run, where something watches.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_watched: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Encoding {
    #[default]
    Text,
    Base64,
    /// Text, with no mark before the cells of a table that look like formulas.
    Verbatim,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Output {
    pub name: Name,
    pub source: Option<Expression>,
    pub aggregate: Option<Aggregate>,
    pub schema: Option<Schema>,
    pub optional: bool,
    pub sensitive: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<Box<FileOutput>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<Box<Use<OutputKind>>>,
    /// If it is false, a file or kind is not delivered, and is null.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub when: Option<Expression>,
}

/// With a `source`, wf writes the file. Without, the task does.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileOutput {
    pub path: Template,
    pub encoding: Encoding,
    pub overwrite: bool,
    pub create_dirs: bool,
    pub mode: Option<u32>,
    pub checksum: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Aggregate {
    Collect,
    Merge,
    First,
    Last,
}

impl Input {
    pub fn new(name: Name, source: Source) -> Self {
        Self {
            name,
            source,
            description: None,
            schema: None,
            optional: false,
            default: Value::Null,
            rules: Vec::new(),
            sensitive: false,
            gates: false,
            shared: false,
            is_read: false,
        }
    }

    pub fn kind(&self) -> Option<&Use<InputKind>> {
        if let Source::Kind(kind) = &self.source { Some(kind) } else { None }
    }

    pub fn of_kind(&self, wanted: InputKind) -> Option<&Use<InputKind>> {
        self.kind().filter(|used| used.kind == wanted)
    }

    /// It, and the fallback or source inside it, and so on.
    pub fn and_inner(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |input| {
            input.kind().and_then(|used| used.input("fallback").or(used.input("source")))
        })
    }

    /// Whether it or one inside it is of a kind with those `traits`.
    pub fn has(&self, traits: u16) -> bool {
        self.and_inner().filter_map(Self::kind).any(|used| used.kind.has(traits))
    }

    /// Whether it, or an input inside it, reads the project's files.
    pub fn reads_project(&self) -> bool {
        self.and_inner().any(|input| matches!(input.source, Source::File(_)))
            || self.has(crate::kinds::traits::FILES)
    }
}

impl Output {
    pub fn of_kind(&self, wanted: OutputKind) -> Option<&Use<OutputKind>> {
        self.kind.as_deref().filter(|used| used.kind == wanted)
    }

    pub fn has(&self, traits: u16) -> bool {
        self.kind.as_ref().is_some_and(|used| used.kind.has(traits))
    }

    /// Whether it is only a part of the result, which needs no worker.
    pub fn is_data(&self) -> bool {
        self.file.is_none() && self.kind.is_none()
    }
}

impl Source {
    pub fn nothing() -> Self {
        Self::Literal(Templated::Fixed(Value::Null))
    }
}

impl Rule {
    /// `$` is the value. So are `value` and its own `name`; `parameters` is `others`.
    pub fn check(&self, name: &str, value: &Value, others: &Value) -> Result<(), String> {
        let cause = match &self.test {
            Test::Fits(schema) => schema.check(value).err(),
            Test::Holds(condition) => {
                let is_field = |first: &String| value.get(first).is_some();
                let is_named = |first: &String| {
                    !is_field(first) && [name, "value", "parameters"].contains(&first.as_str())
                };
                let named = Value::object([
                    ("parameters", others.clone()),
                    ("value", value.clone()),
                    (name, value.clone()),
                ]);
                let root = if condition.reads().iter().filter_map(|path| path.first()).any(is_named) {
                    &named
                } else {
                    value
                };
                (!condition.holds(root).map_err(|error| error.message)?)
                    .then(|| format!("`{}` does not hold", condition.source()))
            }
        };
        cause.map_or(Ok(()), |cause| Err(self.message.clone().unwrap_or(cause)))
    }
}
