//! What model names mean.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use wf_proto::{
    ErrorCode, Model, Provider, TaskError,
    model::{Price, RateLimits},
};

use super::{Agent, ToolLevel};

const FORMS: &str = "`anthropic/ID`, `openai/ID` (for any compatible server) or an alias from wf.toml";
const FAMILIES: [&str; 3] = ["opus", "sonnet", "haiku"];
/// Aliases may lead to aliases, and so in a circle.
const MOST_HOPS: usize = 8;

/// The submitter's settings, frozen so that every worker and every resume agrees on them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Models {
    pub default: Option<String>,
    /// For embeddings that name no model.
    #[serde(default)]
    pub embedding: Option<String>,
    /// By alias, or by `provider/id`.
    pub entries: BTreeMap<String, ModelEntry>,
}

/// A table under `[models]`. What it leaves out comes from the entry of its `model`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelEntry {
    pub model: Option<String>,
    pub base_url: Option<String>,
    pub api_key_env: Option<String>,
    pub command: Option<Vec<String>>,
    /// What the command can do by itself.
    pub tool_level: Option<ToolLevel>,
    pub price: Option<Price>,
    pub limits: Option<RateLimits>,
}

impl ModelEntry {
    pub fn alias(of: String) -> Self {
        Self { model: Some(of), ..Self::default() }
    }

    fn over(self, lower: Self) -> Self {
        // A key belongs to its server.
        let lower_key = lower.api_key_env.filter(|_| self.base_url.is_none());
        Self {
            model: lower.model,
            base_url: self.base_url.or(lower.base_url),
            api_key_env: self.api_key_env.or(lower_key),
            command: self.command.or(lower.command),
            tool_level: self.tool_level.or(lower.tool_level),
            price: self.price.or(lower.price),
            limits: self.limits.or(lower.limits),
        }
    }
}

impl Default for Models {
    fn default() -> Self {
        let alias = |size: &str| {
            (format!("claude-{size}"), ModelEntry::alias(format!("anthropic/claude-{size}-5-5")))
        };
        Self { default: None, embedding: None, entries: FAMILIES.map(alias).into() }
    }
}

impl Models {
    /// An entry that does not say which model it is adds to the one that is there.
    pub fn define(&mut self, name: String, entry: ModelEntry) {
        let lower = self.entries.remove(&name).filter(|_| entry.model.is_none() && entry.command.is_none());
        self.entries.insert(name, lower.into_iter().fold(entry, ModelEntry::over));
    }

    /// The name that `name` leads to, with all the settings on the way.
    fn follow<'a>(&'a self, mut name: &'a str) -> (&'a str, ModelEntry) {
        let mut all = ModelEntry::default();
        for _ in 0..MOST_HOPS {
            let Some(entry) = self.entries.get(name) else { break };
            all = all.over(entry.clone());
            let Some(next) = &entry.model else { break };
            name = next;
        }
        (name, all)
    }

    /// The model that a prompt names, or the default one.
    pub fn resolve(&self, name: Option<&str>) -> Result<Model, TaskError> {
        let invalid = |message| ErrorCode::InvalidInput.because(message);
        let name = name.or(self.default.as_deref()).ok_or_else(|| {
            invalid(format!("this prompt names no model; set `model`, --model or WF_MODEL to {FORMS}"))
        })?;
        let (name, entry) = self.follow(name);
        let model = match entry.command {
            Some(command) => Some(Model { command, ..Model::new(Provider::Command, name) }),
            None => Model::parse(name),
        };
        Ok(Model {
            base_url: entry.base_url,
            key_variable: entry.api_key_env,
            price: entry.price,
            limits: entry.limits.unwrap_or_default(),
            ..model.ok_or_else(|| invalid(format!("`{name}` is not a model; {}", self.advice(name))))?
        })
    }

    pub fn has_commands(&self) -> bool {
        self.entries.values().any(|entry| entry.command.is_some())
    }

    /// Unless its entry says otherwise, a command is taken to change files and run programs.
    pub(crate) fn level_of_command(&self, name: Option<&str>) -> ToolLevel {
        self.follow(name.or(self.default.as_deref()).unwrap_or_default())
            .1
            .tool_level
            .unwrap_or(ToolLevel::Minimal)
    }

    /// Agent files are written for other programs too, and name models as those do.
    pub fn name_for(&self, agent: &Agent) -> Option<String> {
        let written = agent.model.as_deref()?;
        let lower = written.to_lowercase();
        let is_id = |start: &str| lower.starts_with(start) && !lower.contains(' ');
        if self.resolve(Some(written)).is_ok() {
            Some(written.to_owned())
        } else if is_id("claude-") && lower.ends_with(|c: char| c.is_ascii_digit()) {
            Some(format!("anthropic/{lower}"))
        } else if is_id("gpt-") {
            Some(format!("openai/{lower}"))
        } else {
            FAMILIES.iter().find(|family| lower.contains(*family)).map(|family| format!("claude-{family}"))
        }
    }

    pub(crate) fn advice(&self, name: &str) -> String {
        match crate::closest(name, self.entries.keys().map(String::as_str).filter(|known| *known != name)) {
            Some(near) if near.len() + 2 >= name.len() => format!("did you mean `{near}`?"),
            _ => format!("write {FORMS}"),
        }
    }
}
