//! The executors.

use serde::{Deserialize, Serialize};

use wf_proto::TaskError;

use super::{Agency, Agent, Name, Route};
use crate::{Context, Mustache, Schema, Template, Templated};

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
    Markdown,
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
    pub text: PromptText,
    pub parser: Parser,
    /// Whether a reply that does not fit may be asked for again.
    pub repairs: bool,
    pub system_prompt: Option<Templated>,
    pub model: Option<Templated>,
    pub temperature: Option<Templated>,
    pub max_tokens: Option<Templated>,
    pub output_schema: Option<OutputSchema>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agency: Option<Box<Agency>>,
    /// Set for a node of a graph package, whose input `state` it carries on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub route: Option<Box<Route>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OutputSchema {
    Fixed(Schema),
    Computed(Templated),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PromptText {
    Jinja(Template),
    Mustache(Mustache),
    /// Sent as it is, followed by the task's inputs.
    Raw(Name),
}

impl PromptText {
    pub fn render(&self, context: &Context) -> Result<String, TaskError> {
        match self {
            Self::Jinja(template) => template.render(&context.root()),
            Self::Mustache(template) => template.render(&context.root()),
            Self::Raw(text) => {
                let inputs = context.inputs().iter().filter(|(_, value)| !value.is_null());
                let separator = |index| if index == 0 && text.ends_with('\n') { "\n" } else { "\n\n" };
                Ok(inputs.enumerate().fold(text.to_string(), |text, (index, (name, value))| {
                    format!("{text}{}<{name}>\n{value}\n</{name}>", separator(index))
                }))
            }
        }
    }
}

impl Prompt {
    pub const USUAL_MAX_TOKENS: u64 = 4096;

    pub fn agent(&self) -> Option<&Agent> {
        self.agency.as_ref()?.agent.as_deref()
    }

    pub fn is_session(&self) -> bool {
        self.agency.as_ref().is_some_and(|agency| agency.is_session)
    }
}
