//! A run with each of its tasks, as users are shown it.

use std::{collections::BTreeMap, sync::Arc};

use wf_backend::Claim;
use wf_proto::{NodeId, Packed, RunStatus, TaskRecord, TaskStatus, Usage, Value};
use wf_workflow::{
    Plan,
    plan::{Body, ROOT, child_path},
};

use crate::{Client, Result, Run};

pub struct RunView {
    pub run: Run,
    pub plan: Arc<Plan>,
    /// In the order of the file, each followed by those inside it. Items that have not begun are left out.
    pub tasks: Vec<TaskView>,
}

pub struct TaskView {
    pub path: String,
    pub node: NodeId,
    /// With the status and reason that follow from claims and edges, which the store does not spell out.
    pub record: TaskRecord,
}

struct Walk<'a> {
    plan: &'a Plan,
    run: &'a Run,
    records: BTreeMap<String, TaskRecord>,
    claims: BTreeMap<String, Option<Claim>>,
    tasks: Vec<TaskView>,
}

impl Walk<'_> {
    fn inside(&mut self, path: &str, node: NodeId) {
        match &self.plan.nodes[node].body {
            Body::Step(_) => {}
            Body::Graph(graph) => {
                let path_of = |task: NodeId| child_path(path, &self.plan.nodes[task].id);
                let has_ended = |task: &NodeId| {
                    self.records.get(&path_of(*task)).is_some_and(|record| record.status.has_ended())
                };
                let ended: Vec<bool> = graph.tasks.iter().map(has_ended).collect();
                for &task in &graph.tasks {
                    let needs = self.plan.nodes[task].needs.iter().map(|edge| &self.plan.nodes[edge.task]);
                    let unmet: Vec<&str> =
                        needs.filter(|needed| !ended[needed.position]).map(|needed| &*needed.id).collect();
                    self.add(child_path(path, &self.plan.nodes[task].id), task, &unmet);
                }
            }
            Body::Map(map) => {
                let prefix = format!("{path}[");
                let inside = self
                    .records
                    .range(prefix.clone()..)
                    .map(|(path, _)| path)
                    .take_while(|path| path.starts_with(&prefix));
                let mut indexes: Vec<usize> =
                    inside.filter_map(|path| path[prefix.len()..].strip_suffix(']')?.parse().ok()).collect();
                indexes.sort_unstable();
                indexes.into_iter().for_each(|index| self.add(format!("{prefix}{index}]"), map.task, &[]));
            }
        }
    }

    fn add(&mut self, path: String, node: NodeId, unmet: &[&str]) {
        let mut record = self.records.remove(&path).unwrap_or_default();
        let claim = record.token.as_ref().map(|token| self.claims.get(token.as_str()));
        let stored = record.status;
        let mut explain = |status, reason: String| (record.status, record.reason) = (status, Some(reason));
        match (stored, unmet, claim) {
            (TaskStatus::Pending, [only], _) => {
                explain(TaskStatus::Waiting, format!("it waits for `{only}`"))
            }
            (TaskStatus::Pending, [first, more @ ..], _) => {
                explain(TaskStatus::Waiting, format!("it waits for `{first}` and {} more", more.len()))
            }
            (TaskStatus::Pending | TaskStatus::Ready | TaskStatus::Running, ..)
                if self.run.state.status == RunStatus::Interrupted =>
            {
                explain(TaskStatus::Ready, "it waits for the run to be resumed".into());
            }
            (TaskStatus::Pending | TaskStatus::Ready, _, Some(Some(Some(claim)))) => {
                (record.status, record.started_at) =
                    (TaskStatus::Running, record.started_at.or(Some(claim.at)));
            }
            // Its result is in the inbox.
            (TaskStatus::Ready, _, Some(None)) => record.status = TaskStatus::Running,
            (TaskStatus::Pending | TaskStatus::Ready, ..) if !self.run.state.status.has_ended() => {
                explain(TaskStatus::Ready, "it waits for a free slot".into());
            }
            _ => {}
        }
        let has_begun = record.attempts > 0;
        self.tasks.push(TaskView { path: path.clone(), node, record });
        if has_begun {
            self.inside(&path, node);
        }
    }
}

impl Client {
    pub async fn view(&self, run: Run) -> Result<RunView> {
        let plan = self.plans.get(&run.spec.plan).await?;
        let (records, claims) = (self.backend.tasks(&run.id).await?, self.backend.deliveries(&run.id).await?);
        let mut walk = Walk { plan: &plan, run: &run, records, claims, tasks: Vec::new() };
        walk.inside("", ROOT);
        let tasks = walk.tasks;
        Ok(RunView { run, plan, tasks })
    }

    async fn unpack(&self, packed: Option<&Packed>) -> Result<Value> {
        match packed {
            Some(packed) => Ok(self.backend.values.unpack(packed).await?),
            None => Ok(Value::Null),
        }
    }

    /// Null unless the run has completed.
    pub async fn outputs(&self, run: &Run) -> Result<Value> {
        self.unpack(run.state.outputs.as_ref()).await
    }

    /// One entry of `tasks` in `wf status --json`.
    pub async fn task_json(&self, plan: &Plan, TaskView { node, record, .. }: &TaskView) -> Result<Value> {
        let about = plan.nodes[*node]
            .about
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, value)| (&**key, value.clone()));
        let fields = [
            ("status", record.status.name().into()),
            ("attempts", record.attempts.into()),
            ("outputs", self.unpack(record.outputs.as_ref()).await?),
            ("error", record.error.as_ref().map(|error| error.to_value()).into()),
            ("reason", record.reason.as_deref().into()),
            ("started_at", record.started_at.map(|at| at.to_string()).into()),
            ("ended_at", record.ended_at.map(|at| at.to_string()).into()),
        ];
        let usage = (record.usage.calls > 0).then(|| ("usage", usage_json(record.usage)));
        Ok(Value::object(fields.into_iter().chain(usage).chain(about)))
    }
}

fn usage_json(usage: Usage) -> Value {
    Value::object([
        ("calls", usage.calls.into()),
        ("input_tokens", usage.input_tokens.into()),
        ("output_tokens", usage.output_tokens.into()),
        ("total_tokens", usage.input_tokens.saturating_add(usage.output_tokens).into()),
    ])
}

impl Run {
    /// What `wf list --json` and `wf status --json` both say.
    pub fn summary(&self) -> Vec<(&'static str, Value)> {
        let Self { id, spec, state } = self;
        let progress = &state.progress;
        let counts = [
            ("completed", progress.completed),
            ("failed", progress.failed),
            ("not_run", progress.not_run),
            ("remaining", progress.remaining),
        ];
        vec![
            ("run_id", id.as_str().into()),
            ("workflow", spec.workflow.as_str().into()),
            ("status", state.status.name().into()),
            ("started_at", spec.created_at.to_string().into()),
            ("ended_at", state.ended_at.map(|at| at.to_string()).into()),
            ("trace_id", spec.trace.id.to_string().into()),
            ("progress", Value::object(counts.map(|(name, count)| (name, count.into())))),
            ("usage", usage_json(state.usage)),
            ("error", state.error.as_ref().map(|error| error.to_value()).into()),
        ]
    }
}
