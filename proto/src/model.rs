//! The name of a language model.

use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Provider {
    Anthropic,
    /// Any server that speaks OpenAI's API.
    OpenAi,
}

/// `provider/id`
#[derive(Debug, Clone, PartialEq)]
pub struct Model {
    pub provider: Provider,
    pub id: String,
}

impl Provider {
    pub const ALL: [Self; 2] = [Self::Anthropic, Self::OpenAi];

    /// The environment variable that holds its key.
    pub fn key_variable(self) -> &'static str {
        match self {
            Self::Anthropic => "ANTHROPIC_API_KEY",
            Self::OpenAi => "OPENAI_API_KEY",
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Anthropic => "anthropic",
            Self::OpenAi => "openai",
        }
    }
}

impl Model {
    pub fn parse(name: &str) -> Option<Self> {
        let (provider, id) = name.split_once('/').filter(|(_, id)| !id.is_empty())?;
        Some(Self {
            provider: Provider::ALL.into_iter().find(|known| known.name() == provider)?,
            id: id.to_owned(),
        })
    }
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.provider.name(), self.id)
    }
}
