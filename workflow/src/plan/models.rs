//! What model names mean.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use wf_proto::{ErrorCode, Model, TaskError};

const FORMS: &str = "`anthropic/ID`, `openai/ID` (for any compatible server) or an alias from wf.toml";

/// The submitter's settings, frozen so that every worker and every resume agrees on them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Models {
    pub default: Option<String>,
    pub aliases: BTreeMap<String, String>,
}

impl Default for Models {
    fn default() -> Self {
        let alias = |size: &str| (format!("claude-{size}"), format!("anthropic/claude-{size}-5-5"));
        Self { default: None, aliases: ["opus", "sonnet", "haiku"].map(alias).into() }
    }
}

impl Models {
    /// The model that a prompt names, or the default one.
    pub fn resolve(&self, name: Option<&str>) -> Result<Model, TaskError> {
        let invalid = |message| ErrorCode::InvalidInput.because(message);
        let name = name.or(self.default.as_deref());
        let name = name.ok_or_else(|| {
            invalid(format!("this prompt names no model; set `model`, --model or WF_MODEL to {FORMS}"))
        })?;
        let name = self.aliases.get(name).map_or(name, String::as_str);
        Model::parse(name).ok_or_else(|| invalid(format!("`{name}` is not a model; {}", self.advice(name))))
    }

    pub(crate) fn advice(&self, name: &str) -> String {
        match crate::closest(name, self.aliases.keys().map(String::as_str)) {
            Some(near) if near.len() + 2 >= name.len() => format!("did you mean `{near}`?"),
            _ => format!("write {FORMS}"),
        }
    }
}
