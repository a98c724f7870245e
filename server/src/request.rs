//! The parts of a request. One that cannot be read is refused in the API's own form.

use std::sync::Arc;

use axum::{
    body::Bytes,
    extract::{FromRequest, FromRequestParts, Path, Query, Request, State},
    http::{StatusCode, request::Parts},
};
use serde::de::DeserializeOwned;
use wf_client::Run;
use wf_proto::{RunId, limits};

use crate::{Refusal, Server};

pub type Shared = State<Arc<Server>>;

pub struct Params<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Params<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        // A form sends the fields that were left empty, too.
        let pairs = parts.uri.query().unwrap_or_default().split('&');
        let filled: Vec<&str> = pairs.filter(|pair| !matches!(pair.split_once('='), Some((_, "")))).collect();
        let uri = format!("/?{}", filled.join("&")).parse().unwrap_or_else(|_| parts.uri.clone());
        let query = Query::try_from_uri(&uri).map_err(|error| Refusal::bad_request(error.body_text()))?;
        Ok(Self(query.0))
    }
}

pub struct Segments<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Segments<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refusal> {
        let path = Path::from_request_parts(parts, state).await;
        Ok(Self(path.map_err(|error| Refusal::bad_request(error.body_text()))?.0))
    }
}

/// The run that the path names.
pub struct Named(pub Run);

impl FromRequestParts<Arc<Server>> for Named {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, server: &Arc<Server>) -> Result<Self, Refusal> {
        let Segments::<String>(id) = Segments::from_request_parts(parts, server).await?;
        server.find(&id.parse().map_err(Refusal::bad_request)?).await.map(Self)
    }
}

impl Server {
    pub(crate) async fn find(&self, id: &RunId) -> Result<Run, Refusal> {
        if let Some(run) = self.client.run(id).await? {
            return Ok(run);
        }
        Err(Refusal::not_found(
            match self.client.backend.runs_starting_with(id.row("").as_str(), 1).await?.first() {
                Some(row) => format!(
                    "`{id}` is a whole `--each`, which only the command line takes; name one of its runs, such as {row}"
                ),
                None => format!("there is no run `{id}`"),
            },
        ))
    }
}

pub struct RawBody(pub Bytes);

impl<S: Send + Sync> FromRequest<S> for RawBody {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        Bytes::from_request(request, state).await.map(Self).map_err(|rejection| match rejection.status() {
            status @ StatusCode::PAYLOAD_TOO_LARGE => {
                Refusal::new(status, limits::REQUEST_BYTES.refusal().message)
            }
            status => Refusal::new(status, rejection.body_text()),
        })
    }
}

impl RawBody {
    /// No body is an empty object.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        let body = self.0.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.0);
        serde_json::from_slice(if body.is_empty() { b"{}" } else { body }).map_err(|error| {
            Refusal::bad_request(format!("the body is not the JSON that this request takes: {error}"))
        })
    }
}

/// `limit`, which is `usual` unless it is given.
pub fn limit(given: Option<usize>, usual: usize, most: usize) -> Result<usize, Refusal> {
    let limit = Some(given.unwrap_or(usual)).filter(|limit| (1..=most).contains(limit));
    limit.ok_or_else(|| Refusal::bad_request(format!("`limit` is from 1 to {most}")))
}
