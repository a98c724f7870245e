//! Sorts what a provider answered, or did not, into wf's error codes.

use std::{error::Error, time::Duration};

use reqwest::{StatusCode, Url, header::HeaderMap};
use wf_proto::{ErrorCode, Model, TaskError, Value};

use super::endpoint::{key_variable, url_setting};
use crate::http::{retry_after, root_cause};

/// Words in an error's type, code or message that mean that waiting will not help: the money is gone.
const OUT_OF_CREDIT: [&str; 7] = [
    "insufficient_quota",
    "credit_balance_exhausted",
    "spend_limit",
    "organization_usage_limit_exceeded",
    "billing_error",
    "credit balance is too low",
    "specified api usage limits",
];
const MOST_QUOTED: usize = 500;

#[derive(Debug, Clone, PartialEq)]
pub struct Failure {
    pub error: TaskError,
    /// With the code `rate_limit`, if the provider said.
    pub retry_after: Option<Duration>,
    /// The provider may have begun to answer, and charge for that.
    pub may_be_billed: bool,
}

impl From<TaskError> for Failure {
    fn from(error: TaskError) -> Self {
        Self { error, retry_after: None, may_be_billed: false }
    }
}

pub fn unanswered(model: &Model, base: &Url, error: &(dyn Error + 'static)) -> Failure {
    // The origin alone, since the rest of a URL may hold a password.
    let (origin, cause) = (base.origin().ascii_serialization(), root_cause(error));
    let is = |test: fn(&reqwest::Error) -> bool| error.downcast_ref().is_some_and(test);
    let code = if is(reqwest::Error::is_builder) { ErrorCode::InvalidInput } else { ErrorCode::Transient };
    Failure {
        may_be_billed: !is(reqwest::Error::is_builder) && !is(reqwest::Error::is_connect),
        ..code.because(format!("no answer from {model} at {origin}: {cause}")).into()
    }
}

/// An error that comes after status 200, inside a stream or in place of a reply.
pub fn in_body(model: &Model, body: &Value) -> Failure {
    let error = body.get("error").unwrap_or(body);
    let words = ["type", "code"].map(|field| error.get(field).map(Value::to_string).unwrap_or_default());
    let is = |any: &[&str]| words.iter().any(|word| any.iter().any(|start| word.starts_with(start)));
    let status = match error.get("code").and_then(Value::as_u64) {
        Some(status @ 400..600) => status as u16,
        _ if is(&["rate_limit", "slow_down", "insufficient_quota"]) => 429,
        _ if is(&["invalid_request"]) => 400,
        _ => 500,
    };
    let cause = code_of(status, error).because(format!("{model} broke off its reply: {}", said(error)));
    cause.into()
}

fn said(error: &Value) -> String {
    wf_proto::shorten(error.get("message").unwrap_or(error).to_string().trim(), MOST_QUOTED)
}

fn code_of(status: u16, error: &Value) -> ErrorCode {
    let whole = error.to_json().to_lowercase();
    match status {
        402 => ErrorCode::Quota,
        400 | 403 | 429 if OUT_OF_CREDIT.iter().any(|word| whole.contains(word)) => ErrorCode::Quota,
        // One request that is larger than a whole minute's allowance never gets through.
        429 if whole.contains("request too large") => ErrorCode::InvalidInput,
        429 => ErrorCode::RateLimit,
        401 | 403 => ErrorCode::Authentication,
        404 => ErrorCode::NotFound,
        200..300 | 408 | 409 | 500.. => ErrorCode::Transient,
        _ => ErrorCode::InvalidInput,
    }
}

pub fn classify(model: &Model, status: StatusCode, headers: &HeaderMap, body: &Value) -> Failure {
    let error = body.get("error").unwrap_or(body);
    let (code, said) = (code_of(status.as_u16(), error), said(error));
    let hint = match code {
        ErrorCode::Authentication => {
            format!(" (check {})", key_variable(model).unwrap_or("`api_key_env` in wf.toml"))
        }
        ErrorCode::NotFound => format!(" (check the model's id and {})", url_setting(model)),
        _ if status.is_success() => " (this is not a model's reply)".to_owned(),
        _ => String::new(),
    };
    let status = status.as_u16();
    let cause =
        code.because(format!("{model} answered {status}: {said}{hint}")).with("status", u32::from(status));
    Failure { retry_after: retry_after(headers), ..cause.into() }
}
