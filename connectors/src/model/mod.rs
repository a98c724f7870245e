//! Language models, through Anthropic's Messages API and OpenAI's Chat Completions API.

mod anthropic;
mod failure;
mod openai;

use std::{sync::OnceLock, time::Duration};

use reqwest::{Client, RequestBuilder, Url, redirect::Policy};
use wf_proto::{ErrorCode, Model, Provider, TaskError, Usage, Value};

pub use self::failure::Failure;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// Replies are not streamed, so a server is silent for as long as its model writes.
const READ_TIMEOUT: Duration = Duration::from_secs(30 * 60);

#[derive(Debug, Clone)]
pub struct Request {
    pub model: Model,
    pub system: Option<String>,
    /// The user's and the model's in turn, starting and ending with the user's.
    pub turns: Vec<String>,
    /// Left out unless set: some models refuse any value.
    pub temperature: Option<f64>,
    pub max_tokens: u64,
    /// A JSON Schema for the provider to enforce as far as it can. The caller still checks the reply.
    pub schema: Option<Value>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Reply {
    pub text: String,
    pub ending: Ending,
    /// The provider's own word for the ending.
    pub finish_reason: String,
    pub usage: Usage,
    pub model: Option<String>,
    pub id: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ending {
    Complete,
    Truncated,
    Refused,
}

/// The variable that moves the API, and where it is otherwise.
fn base_url(provider: Provider) -> (&'static str, &'static str) {
    match provider {
        Provider::Anthropic => ("ANTHROPIC_BASE_URL", "https://api.anthropic.com"),
        Provider::OpenAi => ("OPENAI_BASE_URL", "https://api.openai.com/v1"),
    }
}

struct Endpoint {
    base: Url,
    key: String,
}

impl Endpoint {
    fn url(&self, path: &str) -> Url {
        let mut url = self.base.clone();
        url.set_path(&format!("{}/{path}", self.base.path().trim_end_matches('/')));
        url
    }
}

pub struct Models {
    env: fn(&str) -> Option<String>,
    /// Built at the first call: loading the system's certificates would slow every run.
    client: OnceLock<Result<Client, String>>,
}

impl Models {
    /// Keys and base URLs come from `env`.
    pub fn new(env: fn(&str) -> Option<String>) -> Self {
        Self { env, client: OnceLock::new() }
    }

    fn setting(&self, variable: &str) -> Option<String> {
        (self.env)(variable).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    pub fn keys(&self) -> impl Iterator<Item = String> {
        Provider::ALL.into_iter().filter_map(|provider| self.setting(provider.key_variable()))
    }

    /// Whether the provider's settings are there. It calls nothing.
    pub fn check(&self, provider: Provider) -> Result<(), TaskError> {
        self.endpoint(provider).map(drop)
    }

    fn endpoint(&self, provider: Provider) -> Result<Endpoint, TaskError> {
        let (variable, usual) = base_url(provider);
        let base = Url::parse(self.setting(variable).as_deref().unwrap_or(usual)).ok();
        let base = base.filter(|url| matches!(url.scheme(), "http" | "https"));
        let base = base.ok_or_else(|| {
            ErrorCode::InvalidInput.because(format!("{variable} is not a URL; it looks like {usual}"))
        })?;
        let key = self.setting(provider.key_variable()).ok_or_else(|| {
            let variable = provider.key_variable();
            ErrorCode::Authentication.because(format!(
                "{variable} is not set; set it where tasks run (to any text, if the server needs no key)"
            ))
        })?;
        Ok(Endpoint { base, key })
    }

    pub async fn call(&self, request: &Request) -> Result<Reply, Failure> {
        match self.call_once(request).await {
            // Not every server takes every schema, and a refused request costs nothing.
            Err(Failure::Error(error))
                if error.code == ErrorCode::InvalidInput
                    && request.schema.is_some()
                    && is_about_schema(&error) =>
            {
                self.call_once(&Request { schema: None, ..request.clone() }).await
            }
            answer => answer,
        }
    }

    async fn call_once(&self, request: &Request) -> Result<Reply, Failure> {
        let (model, endpoint) = (&request.model, self.endpoint(request.model.provider)?);
        let build = || {
            // A redirect would carry the key to another host.
            let builder = Client::builder()
                .redirect(Policy::none())
                .connect_timeout(CONNECT_TIMEOUT)
                .read_timeout(READ_TIMEOUT);
            builder
                .user_agent(concat!("wf/", env!("CARGO_PKG_VERSION")))
                .build()
                .map_err(|error| failure::root_cause(&error))
        };
        let client = self
            .client
            .get_or_init(build)
            .as_ref()
            .map_err(|cause| ErrorCode::Internal.because(format!("cannot set up HTTP: {cause}")))?;
        let (http, read): (RequestBuilder, fn(&Value) -> Option<Reply>) = match model.provider {
            Provider::Anthropic => (anthropic::request(client, &endpoint, request), anthropic::reply),
            Provider::OpenAi => (openai::request(client, &endpoint, request), openai::reply),
        };
        let unanswered = |error: reqwest::Error| failure::unanswered(model, &endpoint.base, &error);
        let response = http.send().await.map_err(unanswered)?;
        let (status, headers) = (response.status(), response.headers().clone());
        let bytes = response.bytes().await.map_err(unanswered)?;
        let body =
            Value::from_json(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).as_ref().into());
        read(&body)
            .filter(|_| status.is_success())
            .ok_or_else(|| failure::classify(model, status, &headers, &body))
    }
}

fn is_about_schema(error: &TaskError) -> bool {
    let message = error.message.to_lowercase();
    ["schema", "format", "grammar", "output_config"].iter().any(|word| message.contains(word))
}

fn messages(turns: &[String]) -> impl Iterator<Item = serde_json::Value> {
    let roles = ["user", "assistant"].into_iter().cycle();
    roles.zip(turns).map(|(role, content)| serde_json::json!({"role": role, "content": content}))
}

fn text_at(body: &Value, field: &str) -> Option<String> {
    body.get(field)?.as_str().map(str::to_owned)
}

fn tokens(body: &Value, field: &str) -> u64 {
    body.get("usage").and_then(|usage| usage.get(field)?.as_u64()).unwrap_or(0)
}

/// The text of a list of content blocks.
fn joined_text(blocks: &[Value]) -> String {
    let is_text = |block: &&Value| block.get("type").and_then(Value::as_str) == Some("text");
    blocks.iter().filter(is_text).filter_map(|block| block.get("text")?.as_str()).collect()
}
