//! Cancelling, resuming, answering and signalling.

use std::time::Duration;

use axum::{extract::State, http::StatusCode};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Deserialize;
use tokio::sync::oneshot;
use wf_client::{Answer, Result, Run};
use wf_proto::{Command, Dollars, Packer, Resume, RunStatus, Value};
use wf_workflow::kinds::InputKind;

use crate::{
    Refusal, Server,
    refusal::{Answered, json},
    request::{Named, RawBody, Shared},
};

/// How long a request waits for a scheduler to apply its command.
const PATIENCE: Duration = Duration::from_secs(5);

/// An embedded run that has no process, and a command in its inbox.
pub struct Orphan {
    pub run: Run,
    pub command: String,
    /// Whether its tasks are to go on, or only the command is to be applied.
    pub goes_on: bool,
    /// Told when a process has the run.
    pub adopted: oneshot::Sender<Result<()>>,
}

impl Server {
    /// Answers with how the run stands after `command`: 202 if no scheduler has applied that yet.
    async fn conclude(&self, run: Run, command: Option<String>, goes_on: Option<bool>) -> Answered {
        let (id, client) = (run.id.clone(), self.client.for_served(run.spec.is_served));
        if let Some((command, goes_on)) =
            command.clone().zip(goes_on).filter(|_| client.backend.is_ownerless(&id))
        {
            let (adopted, adoption) = oneshot::channel();
            _ = self.setup.orphans.send(Orphan { run, command, goes_on, adopted });
            adoption.await.unwrap_or(Ok(()))?;
        }
        let (status, run) =
            match tokio::time::timeout(PATIENCE, client.wait(&id, command.as_deref(), |_| true)).await {
                Ok(applied) => (StatusCode::OK, applied?),
                Err(_) => (StatusCode::ACCEPTED, self.find(&id).await?),
            };
        Ok(json(status, &Value::object(run.summary())))
    }

    /// After an answer or signal, a run that only waited goes on. One that was interrupted or has ended waits for a resume.
    async fn wake(&self, run: Run, command: String) -> Answered {
        let goes_on = (run.state.status == RunStatus::Waiting).then_some(true);
        self.conclude(run, Some(command), goes_on).await
    }
}

pub async fn cancel(State(server): Shared, Named(run): Named) -> Answered {
    let command = match run.state.status.has_ended() {
        true => None,
        false => Some(server.client.send(&run, Command::Cancel, Packer::default()).await?),
    };
    server.conclude(run, command, Some(false)).await
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Resuming {
    from_task: Option<String>,
    reload: bool,
    changed: bool,
    all_failed: bool,
    budget: Option<f64>,
}

pub async fn resume(State(server): Shared, Named(run): Named, body: RawBody) -> Answered {
    let Resuming { from_task, reload, changed, all_failed, budget } = body.json()?;
    let budget = budget.map(|usd| usd.to_string().parse::<Dollars>()).transpose();
    let budget = budget.map_err(|cause| Refusal::bad_request(format!("`budget`: {cause}")))?;
    let (client, mut edited) = (&server.client, None);
    if reload || changed {
        let mut overrides = wf_client::Overrides {
            model: None,
            choices: Default::default(),
            ..server.setup.overrides.clone()
        };
        overrides.flags.budget = budget;
        edited = Some(client.reload_run(&run, &Default::default(), &overrides).await?);
    }
    let request = Resume { from_task, changed, all_failed, ..Resume::default() };
    let (request, packer) = client.stage_resume(&run, request, edited.as_ref(), budget).await?;
    let command = match run.is_moved_by(&request) {
        true => Some(client.send(&run, Command::Resume(Box::new(request)), packer).await?),
        false => None,
    };
    server.conclude(run, command, Some(true)).await
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Answering {
    task: Option<String>,
    approve: Option<bool>,
    value: Value,
    files: Vec<Upload>,
    by: Option<String>,
    comment: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Upload {
    name: String,
    /// Base64.
    data: String,
}

pub async fn answer(State(server): Shared, Named(run): Named, body: RawBody) -> Answered {
    let Answering { task, approve, value, files, by, comment } = body.json()?;
    let inquiry = server.client.question_of(&run, task.as_deref(), approve.is_some()).await?;
    let given = [("approve", approve.is_some()), ("value", !value.is_null()), ("files", !files.is_empty())];
    let wanted = match inquiry.kind {
        InputKind::UserApproval => "approve",
        InputKind::UserFile => "files",
        _ => "value",
    };
    if given.iter().any(|(field, is_given)| *is_given && *field != wanted)
        || (wanted == "approve" && approve.is_none())
    {
        return Err(Refusal::bad_request(format!("`{}` is answered with `{wanted}` alone", inquiry.task)));
    }
    let decode = |Upload { name, data }| match STANDARD.decode(data) {
        Ok(bytes) => Ok((name, bytes)),
        Err(error) => Err(Refusal::bad_request(format!("the `data` of `{name}` is not Base64: {error}"))),
    };
    let answer = Answer {
        value: approve.map_or_else(|| value.items().iter().cloned().collect(), Value::from),
        by: by.filter(|name| !name.trim().is_empty()).unwrap_or_else(|| "api".into()),
        comment,
        files: Some(files.into_iter().map(decode).collect::<Result<_, _>>()?),
    };
    let command = server.client.answer(&run, &inquiry, answer).await?;
    server.wake(run, command).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Signalling {
    name: String,
    payload: Option<Value>,
}

pub async fn signal(State(server): Shared, Named(run): Named, body: RawBody) -> Answered {
    let Signalling { name, payload } = body.json()?;
    let command = server.client.signal(&run, &name, &payload.unwrap_or_else(|| Value::object([]))).await?;
    server.wake(run, command).await
}
