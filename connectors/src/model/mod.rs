//! Language models, through Anthropic's Messages API and OpenAI's Chat Completions API.
//!
//! Every call asks for a stream. Each API has a function that folds one event into the [`Reply`] so far.

mod anthropic;
mod embeddings;
mod endpoint;
mod failure;
mod openai;
mod schema;

use std::{
    collections::HashSet,
    sync::{Mutex, MutexGuard, PoisonError},
};

use futures_util::StreamExt;
use reqwest::{RequestBuilder, Response, header::CONTENT_TYPE};
use sse_stream::SseStream;
use wf_proto::{
    ErrorCode, Hash, Model, Provider, TaskError, Usage, Value, limits,
    model::{Answer, Request},
};

use self::endpoint::Endpoint;
pub use self::{
    endpoint::{key_in, server_of},
    failure::Failure,
};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Reply {
    pub answer: Answer,
    /// None until the provider has said.
    pub ending: Option<Ending>,
    /// The provider's own word for the ending.
    pub finish_reason: String,
    /// As far as the provider has told.
    pub usage: Usage,
    pub model: Option<String>,
    pub id: Option<String>,
    /// For a request that embeds, in the order of its messages.
    pub vectors: Vec<Vec<f32>>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ending {
    Complete,
    Truncated,
    Refused,
}

/// What an event means for its stream.
enum Flow {
    GoesOn,
    Ends,
    Fails,
}

struct Api {
    request: fn(&reqwest::Client, &Endpoint, &Request, Option<&Value>) -> RequestBuilder,
    take_event: fn(&mut Reply, &Value) -> Flow,
    /// For a server that does not stream.
    take_whole: fn(&mut Reply, &Value) -> Flow,
}

#[derive(Default)]
pub struct Models {
    /// Digests of a model and a schema that its server has refused.
    refused_schemas: Mutex<HashSet<u64>>,
}

/// Whether the model's server and key are set. It calls nothing.
pub fn check(model: &Model) -> Result<(), TaskError> {
    Endpoint::of(model).map(drop)
}

/// The same, and does the slow setting up of a process's first call, so that the call then leaves on time.
pub fn prepare(model: &Model) -> Result<(), TaskError> {
    check(model).and(crate::http::client().map(drop))
}

impl Models {
    fn refused_schemas(&self) -> MutexGuard<'_, HashSet<u64>> {
        self.refused_schemas.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `reply` grows as the model writes, so it holds what has come even if this fails or is dropped.
    pub async fn call(
        &self,
        request: &Request,
        reply: &mut Reply,
        on_text: &(dyn Fn(&str) + Sync),
    ) -> Result<(), Failure> {
        if request.extras.embeds {
            return embeddings::call(request, reply).await;
        }
        // Servers that enforce a schema with a grammar would never let the model call a tool.
        if let Some(schema) = request.schema.as_ref().filter(|_| request.tools.is_empty()) {
            let digest = Hash::short(format!("{} {schema}", request.model.identity()).as_bytes());
            if !self.refused_schemas().contains(&digest) {
                match call_once(request, Some(schema), reply, on_text).await {
                    // Not every server takes every schema, and a refused request costs nothing.
                    Err(failure) if is_about_schema(&failure) => self.refused_schemas().insert(digest),
                    answer => return answer,
                };
            }
        }
        call_once(request, None, reply, on_text).await
    }
}

fn is_about_schema(Failure { error, may_be_billed, .. }: &Failure) -> bool {
    let message = error.message.to_lowercase();
    error.code == ErrorCode::InvalidInput
        && !may_be_billed
        && ["schema", "format", "grammar", "output_config"].iter().any(|word| message.contains(word))
}

async fn call_once(
    request: &Request,
    schema: Option<&Value>,
    reply: &mut Reply,
    on_text: &(dyn Fn(&str) + Sync),
) -> Result<(), Failure> {
    let (model, endpoint) = (&request.model, Endpoint::of(&request.model)?);
    let api = if model.provider == Provider::Anthropic { &anthropic::API } else { &openai::API };
    let unanswered = |error: reqwest::Error| failure::unanswered(model, &endpoint.base, &error);
    let response = (api.request)(crate::http::client()?, &endpoint, request, schema).send().await;
    let response = response.map_err(unanswered)?;
    let kind = response.headers().get(CONTENT_TYPE).map(|kind| kind.as_bytes());
    if response.status().is_success() && kind.is_some_and(|kind| kind.starts_with(b"text/event-stream")) {
        let read = read_stream(api, model, response, reply, on_text).await;
        return read.map_err(|failure| Failure { may_be_billed: *reply != Reply::default(), ..failure });
    }
    let (status, headers) = (response.status(), response.headers().clone());
    let bytes = response.bytes().await.map_err(unanswered)?;
    let body = Value::from_json(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).as_ref().into());
    match status.is_success().then(|| (api.take_whole)(reply, &body)) {
        Some(Flow::Ends) => {
            on_text(&reply.answer.text);
            reply.ending.get_or_insert(Ending::Complete);
            Ok(())
        }
        Some(Flow::Fails) => Err(failure::in_body(model, &body)),
        _ => Err(failure::classify(model, status, &headers, &body)),
    }
}

async fn read_stream(
    api: &Api,
    model: &Model,
    response: Response,
    reply: &mut Reply,
    on_text: &(dyn Fn(&str) + Sync),
) -> Result<(), Failure> {
    let (mut events, mut bytes) = (std::pin::pin!(SseStream::from_bytes_stream(response.bytes_stream())), 0);
    let mut cause = "the connection was closed".to_owned();
    while let Some(event) = events.next().await {
        let data = match event {
            Ok(event) => event.data.unwrap_or_default(),
            Err(error) => {
                cause = crate::http::root_cause(&error);
                break;
            }
        };
        bytes += data.len();
        limits::VALUE_BYTES.check(bytes).map_err(|error| error.within("the model's reply"))?;
        let (event, known) = (Value::from_json(data.as_bytes()).unwrap_or_default(), reply.answer.text.len());
        let flow = if data == "[DONE]" { Flow::Ends } else { (api.take_event)(reply, &event) };
        on_text(&reply.answer.text[known..]);
        match flow {
            Flow::GoesOn => {}
            Flow::Fails => return Err(failure::in_body(model, &event)),
            // Reading on to the stream's end lets its connection be used again.
            Flow::Ends => {
                reply.ending.get_or_insert(Ending::Complete);
                _ = tokio::time::timeout(std::time::Duration::from_millis(100), events.next()).await;
                break;
            }
        }
    }
    let broken = || ErrorCode::Transient.because(format!("{model} broke off its reply: {cause}")).into();
    reply.ending.map(drop).ok_or_else(broken)
}

/// Those that are null are left out: some models refuse any value.
fn set_given(body: &mut serde_json::Value, settings: serde_json::Value) {
    let given = settings.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    given.for_each(|(name, value)| body[name] = value.clone());
}

fn text_at<'a>(value: &'a Value, field: &str) -> Option<&'a str> {
    value.get(field)?.as_str()
}

fn list_at<'a>(value: &'a Value, field: &str) -> &'a [Value] {
    value.get(field).and_then(Value::as_list).unwrap_or_default()
}

impl Reply {
    fn note_names(&mut self, body: &Value) {
        for (name, field) in [(&mut self.model, "model"), (&mut self.id, "id")] {
            if name.is_none() {
                *name = text_at(body, field).map(str::to_owned);
            }
        }
    }
}
