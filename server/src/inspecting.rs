//! Reading one run.

use std::collections::VecDeque;

use axum::extract::State;
use serde::Deserialize;
use wf_client::{Diagram, Line, LogReader};
use wf_proto::Value;

use crate::{
    Refusal,
    refusal::{Answered, ok},
    request::{self, Named, Params, Shared},
};

/// Nobody can read a larger picture, and laying it out would hold up the server.
const MOST_DRAWN: usize = 10_000;

pub async fn status(State(server): Shared, Named(run): Named) -> Answered {
    ok(server.client.status_json(run).await?)
}

pub async fn outline(State(server): Shared, Named(run): Named) -> Answered {
    ok(server.client.outline_json(run).await?)
}

pub async fn values(State(server): Shared, Named(run): Named) -> Answered {
    ok(server.client.values_json(&run).await?)
}

pub async fn graph(State(server): Shared, Named(run): Named) -> Answered {
    let plan = server.client.plans.get(&run.spec.plan).await?;
    if plan.nodes.len() > MOST_DRAWN {
        return Err(Refusal::bad_request(format!(
            "a workflow of over {MOST_DRAWN} tasks is not drawn here; `wf visualize` draws it"
        )));
    }
    ok(Diagram::of(&plan, &[]).into_json())
}

pub async fn changesets(State(server): Shared, Named(run): Named) -> Answered {
    ok(Value::from_iter(server.client.changesets(&run).await?.into_iter().map(|(_, shown)| shown)))
}

fn no_task(path: &str) -> Refusal {
    Refusal::not_found(format!("the run has no task `{path}`, or it has not begun"))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TaskQuery {
    path: String,
}

pub async fn task(
    State(server): Shared,
    Named(run): Named,
    Params(TaskQuery { path }): Params<TaskQuery>,
) -> Answered {
    ok(server.client.task_details(run, &path).await?.ok_or_else(|| no_task(&path))?)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ItemQuery {
    path: String,
    #[serde(default)]
    from: usize,
    limit: Option<usize>,
    #[serde(default)]
    failed: bool,
}

pub async fn items(State(server): Shared, Named(run): Named, Params(query): Params<ItemQuery>) -> Answered {
    let page = (query.from, request::limit(query.limit, 50, 1000)?);
    ok(server
        .client
        .items_json(run, &query.path, page, query.failed)
        .await?
        .ok_or_else(|| no_task(&query.path))?)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LogQuery {
    task: Option<String>,
    /// Without it, the last lines.
    from: Option<usize>,
    limit: Option<usize>,
}

pub async fn logs(State(server): Shared, Named(run): Named, Params(query): Params<LogQuery>) -> Answered {
    let limit = request::limit(query.limit, 1000, 100_000)?;
    let mut reader = LogReader::open(&server.client, &run, query.task.as_deref()).await?;
    let (mut kept, mut total) = (VecDeque::new(), 0);
    let mut take = |line: Line| {
        if query.from.is_none_or(|from| total >= from && kept.len() < limit) {
            kept.drain(..usize::from(kept.len() == limit));
            kept.push_back(line);
        }
        total += 1;
    };
    while let Some(lines) = reader.next(false).await? {
        lines.into_iter().for_each(&mut take);
    }
    reader.rest(!run.state.status.has_ended()).into_iter().for_each(take);
    ok(Value::object([("lines", kept.iter().map(Line::to_json).collect()), ("total", total.into())]))
}
