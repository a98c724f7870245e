//! Reading what is not of one run.

use std::sync::LazyLock;

use axum::{Extension, extract::State};
use futures_util::future::try_join_all;
use serde::Deserialize;
use wf_backend::sessions::{Filter, Query, parse_time};
use wf_client::{Armed, Error, MemberView, Run, RunFilter, question_json};
use wf_proto::{RunStatus, Timestamp, Value};
use wf_workflow::plan::ROOT;

use crate::{
    Refusal,
    access::Access,
    refusal::{Answered, ok},
    request::{self, Params, Shared},
};

pub async fn openapi() -> Answered {
    static DOCUMENT: LazyLock<Value> = LazyLock::new(|| {
        serde_saphyr::from_str::<serde_json::Value>(include_str!("openapi.yaml"))
            .expect("a test reads it")
            .into()
    });
    ok(DOCUMENT.clone())
}

pub async fn server(State(server): Shared, Extension(access): Extension<Access>) -> Answered {
    ok(Value::object([
        ("version", env!("CARGO_PKG_VERSION").into()),
        ("mode", if server.client.backend.is_embedded() { "embedded" } else { "cluster" }.into()),
        ("is_read_only", (access == Access::Read).into()),
        ("trace_url", server.setup.trace_url.as_str().into()),
        (
            "slots",
            Value::object(
                wf_proto::SlotKind::ALL.map(|kind| (kind.name(), server.setup.settings.slots[kind].into())),
            ),
        ),
    ]))
}

pub async fn workflows(State(server): Shared) -> Answered {
    ok(Value::from_iter(server.workflows.values().map(|served| {
        Value::object([
            ("name", served.plan.name().into()),
            ("description", served.plan.nodes[ROOT].about.at("description").clone()),
            ("parameters", served.plan.root().parameter_schema()),
        ])
    })))
}

pub async fn triggers(State(server): Shared) -> Answered {
    ok(try_join_all(server.triggers.iter().map(Armed::to_json)).await?)
}

pub async fn workers(State(server): Shared) -> Answered {
    let members =
        if server.client.backend.is_embedded() { Vec::new() } else { server.client.members().await? };
    ok(Value::from_iter(members.iter().map(MemberView::to_json)))
}

pub async fn queue(State(server): Shared) -> Answered {
    let changesets = server.client.merge_queues().await?.into_iter().flat_map(|(_, changesets)| changesets);
    ok(Value::from_iter(changesets.map(|(_, shown)| shown)))
}

fn time(text: Option<&str>) -> Result<Option<Timestamp>, Refusal> {
    let refuse = |text| {
        Refusal::bad_request(format!(
            "`{text}` is no time; give one such as 2030-01-31 or 2030-01-31T17:00:00Z"
        ))
    };
    text.map(|text| parse_time(text).ok_or_else(|| refuse(text))).transpose()
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RunQuery {
    workflow: Option<String>,
    status: Option<RunStatus>,
    since: Option<String>,
    cursor: Option<String>,
    limit: Option<usize>,
}

pub async fn runs(State(server): Shared, Params(query): Params<RunQuery>) -> Answered {
    let RunQuery { workflow, status, since, cursor, limit } = query;
    let (limit, since) = (request::limit(limit, 50, 1000)?, time(since.as_deref())?);
    let before = cursor.map(|cursor| {
        let parts =
            cursor.split_once('_').and_then(|(at, id)| Some((Timestamp(at.parse().ok()?), id.parse().ok()?)));
        parts.ok_or_else(|| Refusal::bad_request("`cursor` is the `next` of the page before"))
    });
    let ids = match (RunFilter { workflow, status, since, before: before.transpose()? }) {
        RunFilter { workflow: None, status: None, since: None, before: None } => {
            server.client.backend.newest_runs(limit + 1).await?
        }
        filter => server.catalog().await?.find(&filter, limit + 1),
    };
    let page = try_join_all(ids.iter().take(limit).map(|id| server.client.run(id))).await?;
    let page: Vec<Run> = page.into_iter().flatten().collect();
    let next =
        page.last().filter(|_| ids.len() > limit).map(|run| format!("{}_{}", run.spec.created_at.0, run.id));
    ok(Value::object([
        ("runs", page.iter().map(|run| Value::object(run.summary())).collect()),
        ("next", next.into()),
    ]))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Period {
    since: Option<String>,
}

pub async fn statistics(State(server): Shared, Params(period): Params<Period>) -> Answered {
    let filter = RunFilter { since: time(period.since.as_deref())?, ..RunFilter::default() };
    ok(server.catalog().await?.statistics(&filter))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limit {
    limit: Option<usize>,
}

pub async fn questions(State(server): Shared, Params(query): Params<Limit>) -> Answered {
    let (limit, mut found) = (request::limit(query.limit, 100, 1000)?, Vec::new());
    let asking = server.catalog().await?.asking();
    for id in asking {
        let Some(run) = server.client.run(&id).await? else { continue };
        for inquiry in server.client.shown_questions(&run).await?.iter().take(limit - found.len()) {
            let (own, place) = (
                question_json(inquiry),
                [("run_id", id.as_str().into()), ("workflow", run.spec.workflow.as_str().into())],
            );
            found
                .push(Value::object(own.fields().map(|(name, value)| (&**name, value.clone())).chain(place)));
        }
        if found.len() == limit {
            break;
        }
    }
    ok(found)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SessionQuery {
    workflow: Option<String>,
    agent: Option<String>,
    phase: Option<String>,
    channel: Option<String>,
    status: Option<String>,
    since: Option<String>,
    until: Option<String>,
    #[serde(default)]
    from: u32,
    limit: Option<usize>,
}

pub async fn sessions(State(server): Shared, Params(asked): Params<SessionQuery>) -> Answered {
    let SessionQuery { workflow, agent, phase, channel, status, since, until, from, limit } = asked;
    let stated = [
        ("workflow", workflow),
        ("agent", agent),
        ("phase", phase),
        ("channel", channel),
        ("status", status),
    ];
    let query = Query {
        filters: stated
            .into_iter()
            .filter_map(|(field, value)| Some(Filter::equal(field, &value?)))
            .collect(),
        since: time(since.as_deref())?,
        until: time(until.as_deref())?,
    };
    let (limit, runtime) = (request::limit(limit, 50, 1000)?, tokio::runtime::Handle::current());
    // The index is written and read by blocking calls.
    let finding = tokio::task::spawn_blocking(move || {
        let project = (&server.setup.settings, &*server.setup.root);
        let index = runtime.block_on(wf_client::session_index(Some(&server.client), project, &[], drop))?;
        Ok::<_, Error>(index.find(&query, from as usize, limit)?)
    });
    let records = finding.await.map_err(|error| Error::Output(error.into()))??;
    ok(Value::from_iter(records.into_iter().map(Value::from)))
}
