//! What is said to a model and by it, in no provider's form.

use std::sync::Arc;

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
    pub extras: Extras,
}

/// What few requests have.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Extras {
    pub top_p: Option<f64>,
    pub stop: Vec<String>,
    pub seed: Option<u64>,
    /// They go with the user's message at the index `history`.
    pub attachments: Vec<Attachment>,
    /// How many messages are of earlier tasks.
    pub history: usize,
    /// It asks for a vector for each message, and for no reply.
    pub embeds: bool,
}

/// An image or a PDF.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Attachment {
    pub media_type: String,
    pub base64: Arc<str>,
}

impl Attachment {
    /// Providers scale images down, but charge for each page of a PDF.
    const MOST_TOKENS: (u64, u64) = (50_000, 1_000_000);

    pub fn is_image(&self) -> bool {
        self.media_type.starts_with("image/")
    }

    fn most_tokens(&self) -> u64 {
        let (of_image, of_document) = Self::MOST_TOKENS;
        if self.is_image() { of_image } else { (10 * self.base64.len() as u64).min(of_document) }
    }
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

    /// With one message of the user for each of `texts`.
    pub fn plain(model: Model, texts: impl IntoIterator<Item = String>, max_tokens: u64) -> Self {
        Self {
            model,
            system: None,
            messages: texts.into_iter().map(Message::User).collect(),
            tools: Vec::new(),
            temperature: None,
            max_tokens,
            schema: None,
            repeats: false,
            extras: Extras::default(),
        }
    }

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
        let attached: u64 = self.extras.attachments.iter().map(Attachment::most_tokens).sum();
        let frame = always + each * self.messages.len() as u64 + explanation * u64::from(explains) + attached;
        let (input_tokens, output_tokens) = match self.model.provider {
            Provider::Command => (0, 0),
            _ => (self.input_bytes() + frame, self.max_tokens),
        };
        Usage { calls: 1, input_tokens, output_tokens, ..Usage::default() }
            .priced_at_most(self.model.price.as_ref())
    }
}
