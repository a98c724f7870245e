//! The executors.

use serde::{Deserialize, Serialize};

use super::Name;
use crate::{Schema, Template, Templated};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    /// No executor: the result is the inputs.
    Inputs,
    Shell(Box<Shell>),
    Function(Box<Function>),
    Prompt(Box<Prompt>),
}

/// How text becomes a result.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Parser {
    #[default]
    Text,
    Json,
    Lines,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Shell {
    pub command: Template,
    pub parser: Parser,
    pub stdin: Option<Templated>,
    pub working_dir: Option<Templated>,
    pub env: Vec<(Name, Templated)>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Function {
    pub module: Name,
    pub name: Name,
    pub args: Vec<(Name, Templated)>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Prompt {
    pub template: Template,
    pub parser: Parser,
    pub system_prompt: Option<Templated>,
    pub model: Option<Templated>,
    pub temperature: Option<Templated>,
    pub max_tokens: Option<Templated>,
    pub output_schema: Option<OutputSchema>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OutputSchema {
    Fixed(Schema),
    Computed(Templated),
}
