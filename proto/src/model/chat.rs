//! What is said to a model and by it, in no provider's form.

use serde::{Deserialize, Serialize};

use super::{Model, Provider, Usage};
use crate::{Value, is_default};

#[derive(Debug, Clone)]
pub struct Request {
    pub model: Model,
    pub system: Option<String>,
    /// It starts with the user's, and does not end with the model's.
    pub messages: Vec<Message>,
    pub tools: Vec<ToolSpec>,
    /// Left out unless set: some models refuse any value.
    pub temperature: Option<f64>,
    pub max_tokens: u64,
    /// A JSON Schema for the provider to enforce as far as it can. The caller still checks the reply.
    pub schema: Option<Value>,
    /// Other calls will have the same system prompt, so the provider's cache is worth paying for.
    pub repeats: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub enum Message {
    User(String),
    Model(Answer),
    /// For the calls of the answer before it, in their order.
    Results(Vec<ToolResult>),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Answer {
    pub text: String,
    pub calls: Vec<ToolCall>,
    /// In the provider's own form. It refuses to go on after a tool call without getting this back.
    #[serde(skip_serializing_if = "is_default")]
    pub reasoning: Value,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// JSON, if the model has done well.
    pub arguments: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolResult {
    pub call_id: String,
    pub text: String,
    pub is_error: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    /// The JSON Schema of its arguments.
    pub parameters: Value,
}

impl ToolCall {
    pub fn parsed_arguments(&self) -> Result<Value, String> {
        if self.arguments.trim().is_empty() {
            return Ok(Value::object([]));
        }
        match Value::from_json(self.arguments.as_bytes()) {
            Ok(arguments @ Value::Object(_)) => Ok(arguments),
            Ok(other) => Err(format!("the arguments must be an object, not {}", other.kind())),
            Err(error) => Err(format!("the arguments are not JSON: {error}")),
        }
    }
}

impl Request {
    /// The tokens that a server may add to any request, to each message, and to explain tools or a schema.
    const FRAME_TOKENS: (u64, u64, u64) = (64, 8, 600);
    const USUAL_BYTES_PER_TOKEN: u64 = 4;

    fn input_bytes(&self) -> u64 {
        let of_message = |message: &Message| match message {
            Message::User(text) => text.len(),
            other => serde_json::to_vec(other).map_or(0, |json| json.len()),
        };
        let described = serde_json::to_vec(&(&self.tools, &self.schema)).map_or(0, |json| json.len());
        (self.system.as_ref().map_or(0, String::len)
            + self.messages.iter().map(of_message).sum::<usize>()
            + described) as u64
    }

    pub fn likely_input_tokens(&self) -> u64 {
        self.input_bytes().div_ceil(Self::USUAL_BYTES_PER_TOKEN)
    }

    /// The most that this call can use. No token is shorter than a byte.
    pub fn largest_usage(&self) -> Usage {
        let (always, each, explanation) = Self::FRAME_TOKENS;
        let explains =
            !self.tools.is_empty() || (self.schema.is_some() && self.model.provider == Provider::Anthropic);
        let frame = always + each * self.messages.len() as u64 + explanation * u64::from(explains);
        let (input_tokens, output_tokens) = match self.model.provider {
            Provider::Command => (0, 0),
            _ => (self.input_bytes() + frame, self.max_tokens),
        };
        Usage { calls: 1, input_tokens, output_tokens, ..Usage::default() }
            .priced_at_most(self.model.price.as_ref())
    }
}
