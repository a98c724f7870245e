//! Answers. A request that is not carried out gets `{"error": {"code", "message"}}`.

use axum::{
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use wf_client::Error;
use wf_proto::Value;

pub struct Refusal(StatusCode, String);

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self(status, message.into())
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }
}

pub type Answered = Result<Response, Refusal>;

pub fn ok(body: impl Into<Value>) -> Answered {
    Ok(json(StatusCode::OK, &body.into()))
}

impl From<wf_backend::Error> for Refusal {
    fn from(error: wf_backend::Error) -> Self {
        Error::from(error).into()
    }
}

pub fn json(status: StatusCode, body: &Value) -> Response {
    (status, [(CONTENT_TYPE, "application/json")], body.to_json() + "\n").into_response()
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::Invalid(_) | Error::Usage(_) => StatusCode::BAD_REQUEST,
            Error::Pruned(_) => StatusCode::NOT_FOUND,
            Error::Conflict(_) => StatusCode::CONFLICT,
            Error::Backend(error) if error.is_transient() => StatusCode::SERVICE_UNAVAILABLE,
            Error::Backend(_) | Error::Output(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, error.to_string())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let code = self.0.canonical_reason().unwrap_or_default().to_lowercase().replace(' ', "_");
        json(
            self.0,
            &Value::object([("error", Value::object([("code", code.into()), ("message", self.1.into())]))]),
        )
    }
}
