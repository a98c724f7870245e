//! Sorts what a provider answered, or did not, into wf's error codes.

use std::{
    error::Error,
    time::{Duration, SystemTime},
};

use reqwest::{StatusCode, Url, header::HeaderMap};
use wf_proto::{ErrorCode, Model, TaskError, Value};

use super::base_url;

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
pub enum Failure {
    Error(TaskError),
    RateLimited { retry_after: Option<Duration>, cause: TaskError },
}

impl From<TaskError> for Failure {
    fn from(error: TaskError) -> Self {
        Self::Error(error)
    }
}

pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source())
        .last()
        .map(ToString::to_string)
        .unwrap_or_default()
}

pub fn unanswered(model: &Model, base: &Url, error: &reqwest::Error) -> Failure {
    // The origin alone, since the rest of a URL may hold a password.
    let (origin, cause) = (base.origin().ascii_serialization(), root_cause(error));
    let code = if error.is_builder() { ErrorCode::InvalidInput } else { ErrorCode::Transient };
    code.because(format!("no answer from {model} at {origin}: {cause}")).into()
}

pub fn classify(model: &Model, status: StatusCode, headers: &HeaderMap, body: &Value) -> Failure {
    let error = body.get("error").unwrap_or(body);
    let said = error.get("message").unwrap_or(error).to_string();
    let said = wf_proto::shorten(said.trim(), MOST_QUOTED);
    let whole = error.to_json().to_lowercase();
    let code = match status.as_u16() {
        402 => ErrorCode::Quota,
        400 | 403 | 429 if OUT_OF_CREDIT.iter().any(|word| whole.contains(word)) => ErrorCode::Quota,
        // One request that is larger than a whole minute's allowance never gets through.
        429 if whole.contains("request too large") => ErrorCode::InvalidInput,
        429 => ErrorCode::RateLimit,
        401 | 403 => ErrorCode::Authentication,
        404 => ErrorCode::NotFound,
        200..300 | 408 | 409 | 500.. => ErrorCode::Transient,
        _ => ErrorCode::InvalidInput,
    };
    let hint = match code {
        ErrorCode::Authentication => format!(" (check {})", model.provider.key_variable()),
        ErrorCode::NotFound => format!(" (check the model's id and {})", base_url(model.provider).0),
        _ if status.is_success() => " (this is not a model's reply)".to_owned(),
        _ => String::new(),
    };
    let status = status.as_u16();
    let cause =
        code.because(format!("{model} answered {status}: {said}{hint}")).with("status", u32::from(status));
    match code {
        ErrorCode::RateLimit => Failure::RateLimited { retry_after: retry_after(headers), cause },
        _ => cause.into(),
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name: &str| headers.get(name)?.to_str().ok();
    let seconds = |name: &str, scale: f64| {
        Duration::try_from_secs_f64(header(name)?.trim().parse::<f64>().ok()? * scale).ok()
    };
    seconds("retry-after-ms", 0.001).or_else(|| seconds("retry-after", 1.0)).or_else(|| {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(header("retry-after")?).ok()?;
        SystemTime::from(date).duration_since(SystemTime::now()).ok()
    })
}
