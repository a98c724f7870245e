//! OpenAI's Embeddings API, which most other servers speak too.

use reqwest::RequestBuilder;
use serde::Deserialize;
use serde_json::json;
use wf_proto::{
    ErrorCode, Value,
    model::{Message, Request},
};

use super::{Ending, Endpoint, Failure, Reply, failure};

#[derive(Deserialize)]
struct Embedded {
    data: Vec<Embedding>,
    #[serde(default)]
    usage: Value,
}

#[derive(Deserialize)]
struct Embedding {
    #[serde(default)]
    index: usize,
    embedding: Vec<f32>,
}

pub async fn call(request: &Request, reply: &mut Reply) -> Result<(), Failure> {
    let (model, endpoint) = (&request.model, Endpoint::of(&request.model)?);
    let texts = request
        .messages
        .iter()
        .filter_map(|message| if let Message::User(text) = message { Some(text) } else { None });
    let body = json!({"model": model.id, "input": texts.collect::<Vec<_>>(), "encoding_format": "float"});
    let asking = endpoint
        .key
        .iter()
        .fold(crate::http::client()?.post(endpoint.url("embeddings")), RequestBuilder::bearer_auth);
    let unanswered = |error: reqwest::Error| failure::unanswered(model, &endpoint.base, &error);
    let response = asking.json(&body).send().await.map_err(unanswered)?;
    let (status, headers) = (response.status(), response.headers().clone());
    let bytes = response.bytes().await.map_err(unanswered)?;
    let Some(Embedded { mut data, usage }) =
        serde_json::from_slice(&bytes).ok().filter(|_| status.is_success())
    else {
        let body =
            Value::from_json(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).as_ref().into());
        return Err(failure::classify(model, status, &headers, &body));
    };
    data.sort_by_key(|item| item.index);
    reply.usage.input_tokens = usage.at("prompt_tokens").as_u64().unwrap_or_default();
    (reply.vectors, reply.ending) =
        (data.into_iter().map(|item| item.embedding).collect(), Some(Ending::Complete));
    let is_whole = reply.vectors.len() == request.messages.len()
        && reply.vectors.iter().all(|vector| !vector.is_empty() && vector.len() == reply.vectors[0].len());
    let broken =
        || ErrorCode::Transient.because(format!("{model} gave no vector of one length for each text")).into();
    is_whole.then_some(()).ok_or_else(|| Failure { may_be_billed: true, ..broken() })
}
