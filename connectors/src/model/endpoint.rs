//! A model's server and key, from its settings and the environment.

use reqwest::Url;
use wf_proto::{ErrorCode, Model, Provider, TaskError};

use crate::setting;

pub struct Endpoint {
    pub base: Url,
    pub key: Option<String>,
}

/// The variable that moves the API, and where it is otherwise.
fn usual_url(provider: Provider) -> (&'static str, &'static str) {
    match provider {
        Provider::Anthropic => ("ANTHROPIC_BASE_URL", "https://api.anthropic.com"),
        _ => ("OPENAI_BASE_URL", "https://api.openai.com/v1"),
    }
}

pub fn url_setting(model: &Model) -> &'static str {
    if model.base_url.is_some() { "`base_url` in wf.toml" } else { usual_url(model.provider).0 }
}

/// A server that a project names never gets the provider's usual key unasked.
pub fn key_variable(model: &Model) -> Option<&str> {
    model.key_variable.as_deref().or(model.provider.key_variable().filter(|_| model.base_url.is_none()))
}

pub fn key_in(variable: &str) -> Result<String, TaskError> {
    setting(variable).ok_or_else(|| {
        let advice = "set it where tasks run (to any text, if the server needs no key)";
        ErrorCode::Authentication.because(format!("{variable} is not set; {advice}"))
    })
}

/// Where the model's calls go, as it was written.
pub fn server_of(model: &Model) -> String {
    let (variable, usual) = usual_url(model.provider);
    model.base_url.clone().or_else(|| setting(variable)).unwrap_or_else(|| usual.to_owned())
}

impl Endpoint {
    pub fn of(model: &Model) -> Result<Self, TaskError> {
        let base = Url::parse(&server_of(model)).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let base = base.ok_or_else(|| {
            let (setting, usual) = (url_setting(model), usual_url(model.provider).1);
            ErrorCode::InvalidInput.because(format!("{setting} is not a URL; it looks like {usual}"))
        })?;
        Ok(Self { base, key: key_variable(model).map(key_in).transpose()? })
    }

    pub fn url(&self, path: &str) -> Url {
        let mut url = self.base.clone();
        url.set_path(&format!("{}/{path}", self.base.path().trim_end_matches('/')));
        url
    }
}
