//! Submitting a run, and waiting for its result.

use std::time::Duration;

use axum::{
    Extension,
    extract::{Query, State, rejection::QueryRejection},
    http::StatusCode,
    response::Response,
};
use serde::Deserialize;
use tokio::time::{Instant, timeout_at};
use wf_client::{Listener, result_json};
use wf_proto::{Object, RunId, RunStatus, Value};

use crate::{
    Refusal, Server,
    access::Access,
    refusal::{Answered, json},
    request::{RawBody, Segments, Shared},
};

const LONGEST_WAIT: f64 = 24.0 * 60.0 * 60.0;
/// The end of a run that the server did not submit is not announced to it.
const LOOK_EVERY: Duration = Duration::from_secs(2);
/// How long after its `wait` a request may still be held up by the store.
const STORE_GRACE: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Submit {
    workflow: String,
    params: Option<Object>,
    run_id: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Patience {
    /// Seconds.
    #[serde(default)]
    wait: f64,
}

fn deadline(patience: Result<Query<Patience>, QueryRejection>) -> Result<Instant, Refusal> {
    let wait = patience.ok().map(|patience| patience.wait).filter(|wait| (0.0..=LONGEST_WAIT).contains(wait));
    let wait = wait.ok_or_else(|| {
        Refusal::bad_request(format!("the query may hold `wait=SECONDS`, up to {LONGEST_WAIT}"))
    })?;
    Ok(Instant::now() + Duration::from_secs_f64(wait))
}

async fn in_time<T>(
    id: &RunId,
    deadline: Instant,
    answering: impl Future<Output = Result<T, Refusal>>,
) -> Result<T, Refusal> {
    timeout_at(deadline + STORE_GRACE, answering).await.unwrap_or_else(|_| {
        let message = format!("the store does not answer; repeat the request, with the run_id `{id}`");
        Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, message))
    })
}

pub async fn submit(
    State(server): Shared,
    patience: Result<Query<Patience>, QueryRejection>,
    body: RawBody,
) -> Answered {
    let (deadline, Submit { workflow, params, run_id }) = (deadline(patience)?, body.json()?);
    let served = server.workflows.get(&workflow).ok_or_else(|| {
        let known = match server.workflows.keys().cloned().collect::<Vec<_>>().join("`, `") {
            none if none.is_empty() => "start it with the file, as in `wf server flow.yaml`".to_owned(),
            names => format!("it has `{names}`"),
        };
        Refusal::not_found(format!("this server has no workflow `{workflow}`; {known}"))
    })?;
    let id = run_id
        .map_or_else(|| Ok(RunId::in_order(server.client.backend.store.now())), |id| RunId::for_new_run(&id))
        .map_err(Refusal::bad_request)?;
    let listener = server.endings.listen(&id);
    in_time(&id, deadline, async {
        let is_new = served.submit(&id, &params.unwrap_or_default()).await?;
        let (status, result) = server.answer(&id, listener, deadline, is_new).await?;
        if is_new && status == RunStatus::Completed {
            served.note_completed();
        }
        Ok(respond(status, &result))
    })
    .await
}

pub async fn result(
    State(server): Shared,
    Extension(access): Extension<Access>,
    Segments(id): Segments<String>,
    patience: Result<Query<Patience>, QueryRejection>,
) -> Answered {
    let (id, deadline): (RunId, _) = (id.parse().map_err(Refusal::bad_request)?, deadline(patience)?);
    in_time(&id, deadline, async {
        let (status, mut result) = server.answer(&id, server.endings.listen(&id), deadline, false).await?;
        if access == Access::Read {
            result = server.client.backend.mask(&id).await?.value(result);
        }
        Ok(respond(status, &result))
    })
    .await
}

fn respond(status: RunStatus, result: &Value) -> Response {
    json(if status.has_ended() { StatusCode::OK } else { StatusCode::ACCEPTED }, result)
}

impl Server {
    /// With `is_new`, `listener` is older than the run, so the store need not be read.
    async fn answer(
        &self,
        id: &RunId,
        mut listener: Listener<'_>,
        deadline: Instant,
        is_new: bool,
    ) -> Result<(RunStatus, Value), Refusal> {
        let mut must_read = !is_new;
        let (status, body) = loop {
            let is_due = Instant::now() >= deadline || self.stopping.is_cancelled();
            if std::mem::replace(&mut must_read, true) {
                let run = self.find(id).await?;
                if is_due || run.state.status.has_ended() {
                    break (run.state.status, self.client.result(&run).await?);
                }
            } else if is_due {
                break (RunStatus::Running, result_json(id, RunStatus::Running, Default::default(), None));
            }
            let ending = timeout_at(deadline.min(Instant::now() + LOOK_EVERY), listener.next());
            if let Some(Ok(Some(outputs))) = self.stopping.run_until_cancelled(ending).await {
                let outputs = self.client.backend.values.unpack(&outputs).await?;
                break (RunStatus::Completed, result_json(id, RunStatus::Completed, outputs, None));
            }
        };
        if !status.has_ended() {
            self.client.backend.flush().await?;
        }
        Ok((status, body))
    }
}
