//! A language model: its name, where it is, what it costs and how often it may be called.

mod chat;
mod usage;

use std::{
    fmt,
    num::{NonZeroU32, NonZeroU64},
};

use serde::{Deserialize, Serialize};

pub use self::{
    chat::{Answer, Attachment, Extras, Message, Request, ToolCall, ToolResult, ToolSpec},
    usage::{Budget, Dollars, Price, Usage},
};
use crate::Hash;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub enum Provider {
    Anthropic,
    /// Any server that speaks OpenAI's API.
    OpenAi,
    /// A program that reads the prompt and prints the reply.
    Command,
}

/// `provider/id`
#[derive(Debug, Clone, PartialEq)]
pub struct Model {
    pub provider: Provider,
    pub id: String,
    /// In place of the provider's usual server.
    pub base_url: Option<String>,
    /// The variable that holds the key, in place of the provider's usual one.
    pub key_variable: Option<String>,
    pub command: Vec<String>,
    pub price: Option<Price>,
    pub limits: RateLimits,
}

/// For all workers together.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RateLimits {
    pub requests_per_minute: Option<NonZeroU32>,
    pub tokens_per_minute: Option<NonZeroU64>,
    pub concurrency: Option<NonZeroU32>,
}

impl Provider {
    /// Those that a model's name may start with.
    pub const APIS: [Self; 2] = [Self::Anthropic, Self::OpenAi];

    /// The environment variable that holds its key.
    pub fn key_variable(self) -> Option<&'static str> {
        match self {
            Self::Anthropic => Some("ANTHROPIC_API_KEY"),
            Self::OpenAi => Some("OPENAI_API_KEY"),
            Self::Command => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Anthropic => "anthropic",
            Self::OpenAi => "openai",
            Self::Command => "command",
        }
    }
}

impl Model {
    pub fn new(provider: Provider, id: &str) -> Self {
        Self {
            provider,
            id: id.to_owned(),
            base_url: None,
            key_variable: None,
            command: Vec::new(),
            price: None,
            limits: RateLimits::default(),
        }
    }

    pub fn parse(name: &str) -> Option<Self> {
        let (provider, id) = name.split_once('/').filter(|(_, id)| !id.is_empty())?;
        Some(Self::new(Provider::APIS.into_iter().find(|known| known.name() == provider)?, id))
    }

    /// The same for all names that mean this model on this server, whatever its price and limits.
    pub fn identity(&self) -> String {
        if self.base_url.is_none() && self.command.is_empty() {
            return self.to_string();
        }
        format!("{self} {:x}", Hash::short(&crate::codec::encode(&(&self.base_url, &self.command))))
    }
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.provider.name(), self.id)
    }
}
