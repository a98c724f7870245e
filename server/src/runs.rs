//! `/api/runs`

use std::{sync::Arc, time::Duration};

use axum::{
    body::Bytes,
    extract::{
        Path, Query, State,
        rejection::{BytesRejection, QueryRejection},
    },
    http::StatusCode,
    response::Response,
};
use serde::Deserialize;
use tokio::time::{Instant, timeout_at};
use wf_client::{Error, Listener, result_json};
use wf_proto::{Object, RunId, RunStatus, limits};

use crate::{Refusal, Server, refusal::json};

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
    State(server): State<Arc<Server>>,
    patience: Result<Query<Patience>, QueryRejection>,
    body: Result<Bytes, BytesRejection>,
) -> Result<Response, Refusal> {
    let deadline = deadline(patience)?;
    let body = body.map_err(|rejection| match rejection.status() {
        status @ StatusCode::PAYLOAD_TOO_LARGE => {
            Refusal::new(status, limits::REQUEST_BYTES.refusal().message)
        }
        status => Refusal::new(status, rejection.body_text()),
    })?;
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
    let Submit { workflow, params, run_id } = serde_json::from_slice(body).map_err(|error| {
        Refusal::bad_request(format!(r#"{error}; send {{"workflow": NAME, "params": {{…}}}}"#))
    })?;
    let served = server.workflows.get(&workflow).ok_or_else(|| {
        let known = server.workflows.keys().cloned().collect::<Vec<_>>().join("`, `");
        Refusal::new(
            StatusCode::NOT_FOUND,
            format!("this server has no workflow `{workflow}`; it has `{known}`"),
        )
    })?;
    let id = run_id
        .map_or_else(|| Ok(RunId::in_order(server.client.backend.store.now())), |id| RunId::for_new_run(&id))
        .map_err(Refusal::bad_request)?;
    let listener = server.endings.listen(&id);
    in_time(&id, deadline, async {
        let is_new = served.submit(&id, &params.unwrap_or_default()).await?;
        let (status, response) = server.answer(&id, listener, deadline, is_new).await?;
        if is_new && status == RunStatus::Completed {
            served.note_completed();
        }
        Ok(response)
    })
    .await
}

pub async fn result(
    State(server): State<Arc<Server>>,
    Path(id): Path<String>,
    patience: Result<Query<Patience>, QueryRejection>,
) -> Result<Response, Refusal> {
    let id: RunId = id.parse().map_err(Refusal::bad_request)?;
    let deadline = deadline(patience)?;
    Ok(in_time(&id, deadline, server.answer(&id, server.endings.listen(&id), deadline, false)).await?.1)
}

impl Server {
    /// With `is_new`, `listener` is older than the run, so the store need not be read.
    async fn answer(
        &self,
        id: &RunId,
        mut listener: Listener<'_>,
        deadline: Instant,
        is_new: bool,
    ) -> Result<(RunStatus, Response), Refusal> {
        let mut must_read = !is_new;
        let (status, body) = loop {
            let is_due = Instant::now() >= deadline || self.stopping.is_cancelled();
            if std::mem::replace(&mut must_read, true) {
                let run = self.client.run(id).await?;
                let run = run
                    .ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, format!("there is no run `{id}`")))?;
                if is_due || run.state.status.has_ended() {
                    break (run.state.status, self.client.result(&run).await?);
                }
            } else if is_due {
                break (RunStatus::Running, result_json(id, RunStatus::Running, Default::default(), None));
            }
            let ending = timeout_at(deadline.min(Instant::now() + LOOK_EVERY), listener.next());
            if let Some(Ok(Some(outputs))) = self.stopping.run_until_cancelled(ending).await {
                let outputs = self.client.backend.values.unpack(&outputs).await.map_err(Error::from)?;
                break (RunStatus::Completed, result_json(id, RunStatus::Completed, outputs, None));
            }
        };
        if !status.has_ended() {
            self.client.backend.flush().await.map_err(Error::from)?;
        }
        Ok((status, json(if status.has_ended() { StatusCode::OK } else { StatusCode::ACCEPTED }, &body)))
    }
}
