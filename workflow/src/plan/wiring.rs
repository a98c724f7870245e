//! How values enter and leave a task.

use serde::{Deserialize, Serialize};
use wf_proto::{Value, is_default};

use super::Name;
use crate::{Expression, Schema, Template, Templated};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Parameter {
    pub name: Name,
    pub schema: Option<Schema>,
    pub required: bool,
    /// Null if there is none.
    pub default: Value,
    pub description: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Input {
    pub name: Name,
    pub source: Source,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<Schema>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
    /// Stands in when the source has no value.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub default: Value,
    /// The task's `when` reads it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gates: bool,
    /// A task inside this one reads it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shared: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Literal(Templated),
    Parameter { name: Name, path: Option<Expression> },
    TaskOutput { task: Name, output: Name, path: Option<Expression> },
    Expression(Expression),
    File(Box<FileSource>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileSource {
    pub path: Template,
    pub encoding: Encoding,
    /// SHA-256, in hex.
    pub checksum: Option<Templated>,
    pub max_size: Option<u64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Encoding {
    #[default]
    Text,
    Base64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Output {
    pub name: Name,
    pub source: Option<Expression>,
    pub aggregate: Option<Aggregate>,
    pub schema: Option<Schema>,
    pub optional: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Aggregate {
    Collect,
    Merge,
    First,
    Last,
}
