//! Requests that fire a `webhook` trigger: signed with its key, or, if it has none, sent with the server's token.

use std::sync::Arc;

use aws_lc_rs::hmac;
use axum::{
    Extension,
    extract::State,
    http::{HeaderMap, StatusCode},
};
use wf_client::{Armed, Error, Fired, Result};
use wf_proto::Value;
use wf_workflow::plan::Occasion;

use crate::{
    Gate, Refusal,
    access::Access,
    refusal::{Answered, json},
    request::{RawBody, Segments, Shared},
};

const SIGNATURE: &str = "X-Hub-Signature-256";
/// A sender that repeats a delivery gives it the same value again.
const DELIVERY_IDS: [&str; 3] = ["Idempotency-Key", "X-GitHub-Delivery", "Webhook-Id"];

/// `None` for a trigger that has no `secret`.
fn key(armed: &Armed) -> Result<Option<hmac::Key>> {
    let Occasion::Webhook { name, secret: Some(variable) } = &armed.trigger.on else { return Ok(None) };
    let secret = std::env::var(variable).ok().filter(|secret| !secret.is_empty()).ok_or_else(|| {
        Error::Usage(format!(
            "the webhook `{name}` of {} needs its key; set {variable}",
            armed.served.plan.name()
        ))
    })?;
    Ok(Some(hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes())))
}

pub fn check_key(armed: &Armed) -> Result<()> {
    key(armed).map(drop)
}

pub async fn deliver(
    State(server): Shared,
    Extension(gate): Extension<Arc<Gate>>,
    Segments((workflow, name)): Segments<(String, String)>,
    headers: HeaderMap,
    body: RawBody,
) -> Answered {
    let armed = server.triggers.iter().find(|armed| {
        armed.served.plan.name() == workflow
            && matches!(&armed.trigger.on, Occasion::Webhook { name: own, .. } if *own == name)
    });
    let header = |name: &str| {
        headers.get(name).and_then(|value| value.to_str().ok()).filter(|value| !value.is_empty())
    };
    // A stranger does not learn which webhooks there are.
    let is_proven = match armed.map(key).transpose()?.flatten() {
        Some(key) => header(SIGNATURE)
            .and_then(|signature| hex::decode(signature.strip_prefix("sha256=")?).ok())
            .is_some_and(|tag| hmac::verify(&key, &body.0, &tag).is_ok()),
        None => gate.admit(&headers, Access::Full).is_ok(),
    };
    if !is_proven {
        let message = format!(
            "a webhook with a `secret` needs `{SIGNATURE}: sha256=HEX`, the HMAC of the body; any other needs the server's token"
        );
        return Err(Refusal::new(StatusCode::UNAUTHORIZED, message));
    }
    let armed = armed.ok_or_else(|| {
        Refusal::not_found(format!("no workflow `{workflow}` with the webhook `{name}` is served"))
    })?;
    let Fired { run, is_duplicate } =
        armed.deliver(DELIVERY_IDS.into_iter().find_map(header), &body.json()?).await?;
    let answer = Value::object([("run_id", run.as_str().into()), ("is_duplicate", is_duplicate.into())]);
    Ok(json(if is_duplicate { StatusCode::OK } else { StatusCode::ACCEPTED }, &answer))
}
