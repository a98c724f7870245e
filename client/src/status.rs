//! A run with each of its tasks, as users are shown it.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use wf_backend::{Claim, members::Roster};
use wf_proto::{
    Mask, NodeId, Object, Packed, RunId, RunStatus, Tally, TaskError, TaskRecord, TaskStatus, Usage, Value,
};
use wf_workflow::{
    Plan,
    plan::{
        Body, Called, ROOT, call_numbers, call_path, child_path, fallback_path, item_indexes, item_path,
        parent_path,
    },
};

use crate::{Client, Result, Run, question_json};

pub struct RunView {
    pub run: Run,
    pub plan: Arc<Plan>,
    /// For outputs. The rest is masked already.
    pub mask: Mask,
    /// In the order of the file, each followed by those inside it. Items that have not begun are left out.
    pub tasks: Vec<TaskView>,
    /// By the paths of maps. An outline may lack those of maps inside others.
    pub tallies: HashMap<String, Tally>,
}

pub struct TaskView {
    pub path: String,
    pub node: NodeId,
    /// With the status and reason that follow from claims and edges, which the store does not spell out,
    /// and with the usage of the tasks inside it.
    pub record: TaskRecord,
}

struct Walk<'a> {
    plan: &'a Plan,
    run: &'a Run,
    mask: &'a Mask,
    now: wf_proto::Timestamp,
    /// None when embedded.
    roster: Option<Roster>,
    records: BTreeMap<String, TaskRecord>,
    claims: BTreeMap<String, Option<Claim>>,
    tasks: Vec<TaskView>,
    /// By those.
    used: Usage,
}

impl Walk<'_> {
    fn inside(&mut self, path: &str, node: NodeId) {
        match &self.plan.nodes[node].body {
            Body::Graph(graph) => {
                let path_of = |task: NodeId| child_path(path, &self.plan.nodes[task].id);
                let status_of = |task: &NodeId| {
                    self.records.get(&path_of(*task)).map(|record| record.status).unwrap_or_default()
                };
                let statuses: Vec<TaskStatus> = graph.tasks.iter().map(status_of).collect();
                for &task in &graph.tasks {
                    let reason = self.what_holds_back(task, &statuses);
                    self.add(path_of(task), task, reason);
                }
            }
            Body::Map(_) | Body::Machine(_) => {
                for index in item_indexes(&self.records, path, TaskRecord::has_begun) {
                    let path = item_path(path, index);
                    let body = self.plan.nodes[node].inner_task(self.records[&path].state.as_deref());
                    body.into_iter().for_each(|body| self.add(path.clone(), body, None));
                }
            }
            _ if self.plan.nodes[node].calls.is_empty() => {}
            _ => {
                for (number, id) in call_numbers(&self.records, path) {
                    self.plan
                        .callee(node, &id)
                        .into_iter()
                        .for_each(|task| self.add(call_path(path, number, &id), task, None));
                }
            }
        }
    }

    /// `statuses` are those of the task's workflow, by position.
    fn what_holds_back(&self, task: NodeId, statuses: &[TaskStatus]) -> Option<String> {
        let node = &self.plan.nodes[task];
        let status = |other: NodeId| statuses[self.plan.nodes[other].position];
        let edges = node.needs.iter().chain(node.conditions.iter().map(|(edge, _)| edge));
        let unmet = edges.map(|edge| edge.task).filter(|&other| !status(other).has_ended());
        let unmet = unmet.chain(node.joined_by.filter(|&join| status(join) == TaskStatus::Pending));
        match (&node.called, &unmet.map(|other| &self.plan.nodes[other].id).collect::<Vec<_>>()[..]) {
            (Some(Called::Hook), _) => Some("it is a hook, and waits to be called".into()),
            (Some(called), _) => {
                Some(format!("it is a {}, and runs inside a task that calls it", called.role()))
            }
            (_, []) => None,
            (_, [only]) => Some(format!("it waits for `{only}`")),
            (_, [first, more @ ..]) => Some(format!("it waits for `{first}` and {} more", more.len())),
        }
    }

    fn add(&mut self, path: String, node: NodeId, held_back: Option<String>) {
        let mut record = self.records.remove(&path).unwrap_or_default();
        mask_record(self.mask, &mut record);
        let claim = record.token.as_ref().map(|token| self.claims.get(token.as_str()));
        // Its delay is over, and the store hears of that only when it gets a slot.
        if matches!(record.status, TaskStatus::Retrying | TaskStatus::Waiting)
            && record.wake_at.is_some_and(|at| at < self.now)
        {
            record.status = TaskStatus::Ready;
        }
        if record.pause.is_some() && record.status != TaskStatus::Ready {
            record.status = TaskStatus::Waiting;
        }
        let stored = record.status;
        let mut explain = |status, reason: String| (record.status, record.reason) = (status, Some(reason));
        match (stored, held_back, claim) {
            (TaskStatus::Pending, Some(reason), None) => explain(TaskStatus::Waiting, reason),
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
                let lack = self
                    .roster
                    .as_ref()
                    .and_then(|roster| crate::hindrance(roster, [&self.plan.nodes[node].pool]));
                let usual = if !self.run.state.checked {
                    "it waits for the run's keys and imports to be checked"
                } else {
                    "it waits for a free slot"
                };
                explain(TaskStatus::Ready, lack.unwrap_or_else(|| usual.into()));
            }
            _ => {}
        }
        // The entry that mirrors a fallback holds nothing, and has no fingerprint.
        let has_begun = record.fingerprint != Default::default()
            && !matches!(stored, TaskStatus::Skipped | TaskStatus::Pending);
        let fallback = self.plan.nodes[node].fallback().filter(|_| record.fell_back);
        let (own, used_before) = (self.tasks.len(), self.used);
        self.used += record.usage;
        self.tasks.push(TaskView { path: path.clone(), node, record });
        if has_begun {
            self.inside(&path, node);
        }
        if let Some(fallback) = fallback {
            self.add(fallback_path(&path, &self.plan.nodes[fallback].id), fallback, None);
        }
        self.tasks[own].record.usage = self.used.less(used_before);
    }
}

fn mask_record(mask: &Mask, record: &mut TaskRecord) {
    record.error.iter_mut().for_each(|error| mask.error(error));
    record.reason.iter_mut().chain(&mut record.label).for_each(|text| *text = mask.text(text));
}

impl Client {
    pub async fn view(&self, run: Run) -> Result<RunView> {
        let records = self.backend.tasks(&run.id).await?;
        self.view_of(run, records).await
    }

    pub(crate) async fn view_of(&self, run: Run, records: BTreeMap<String, TaskRecord>) -> Result<RunView> {
        let (plan, claims) = (self.plans.get(&run.spec.plan).await?, self.backend.deliveries(&run.id).await?);
        let mask = self.backend.mask(&run.id).await?;
        let roster =
            if self.backend.is_embedded() { None } else { Some(Roster::read(&self.backend.store).await?) };
        let mut walk = Walk {
            plan: &plan,
            run: &run,
            mask: &mask,
            now: self.backend.store.now(),
            roster,
            records,
            claims,
            tasks: Vec::new(),
            used: Usage::default(),
        };
        walk.inside("", ROOT);
        let tasks = walk.tasks;
        let maps = tasks.iter().filter(|task| plan.nodes[task.node].map().is_some());
        let mut tallies: HashMap<_, _> = maps.map(|map| (map.path.clone(), Tally::default())).collect();
        for TaskView { path, record, .. } in tasks.iter().filter(|task| task.path.ends_with(']')) {
            if let Some(tally) = parent_path(path).and_then(|map| tallies.get_mut(map)) {
                tally.add(path, record.status);
            }
        }
        Ok(RunView { run, plan, mask, tasks, tallies })
    }

    /// One task, with its sensitive values masked, but for those in its outputs.
    pub async fn task(&self, run: &Run, path: &str) -> Result<Option<TaskView>> {
        let mut records = BTreeMap::new();
        for outer in std::iter::successors(Some(path), |inner| parent_path(inner)) {
            records.extend(self.backend.task(&run.id, outer).await?.map(|record| (outer.to_owned(), record)));
        }
        let located =
            self.plans.get(&run.spec.plan).await?.locate(path, &records).and_then(|mut chain| chain.pop());
        let Some(((_, node), mut record)) = located.zip(records.remove(path)) else { return Ok(None) };
        mask_record(&self.backend.mask(&run.id).await?, &mut record);
        Ok(Some(TaskView { path: path.to_owned(), node, record }))
    }

    pub(crate) async fn unpack(&self, packed: Option<&Packed>) -> Result<Value> {
        match packed {
            Some(packed) => Ok(self.backend.values.unpack(packed).await?),
            None => Ok(Value::Null),
        }
    }

    /// Null unless the run has completed.
    pub async fn outputs(&self, run: &Run) -> Result<Value> {
        self.unpack(run.state.outputs.as_ref()).await
    }

    /// A line of `--each`, or an answer of the server.
    pub async fn result(&self, run: &Run) -> Result<Value> {
        Ok(result_json(&run.id, run.state.status, self.outputs(run).await?, run.state.error.as_ref()))
    }

    /// What `wf status --json` prints.
    pub async fn status_json(&self, run: Run) -> Result<Value> {
        let view = self.view(run).await?;
        let mut tasks = Object::with_capacity(view.tasks.len());
        for task in &view.tasks {
            tasks.insert(task.path.as_str().into(), self.task_json(&view, task).await?);
        }
        let about = view.plan.nodes[ROOT]
            .about
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, value)| (&**key, value.clone()));
        let more = [("outputs", view.mask.value(self.outputs(&view.run).await?)), ("tasks", tasks.into())];
        let open = if view.run.state.progress.asking > 0 {
            self.shown_questions(&view.run).await?
        } else {
            Vec::new()
        };
        let questions = (!open.is_empty()).then(|| ("questions", open.iter().map(question_json).collect()));
        Ok(Value::object(view.run.summary().into_iter().chain(about).chain(more).chain(questions)))
    }

    pub(crate) async fn task_json(
        &self,
        RunView { plan, mask, .. }: &RunView,
        TaskView { node, record, .. }: &TaskView,
    ) -> Result<Value> {
        let about = plan.nodes[*node]
            .about
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, value)| (&**key, value.clone()));
        let fields = [
            ("status", record.status.name().into()),
            ("attempts", record.attempts.into()),
            ("outputs", mask.value(self.unpack(record.outputs.as_ref()).await?)),
            ("error", record.error.as_ref().map(|error| error.to_value()).into()),
            ("reason", record.reason.as_deref().into()),
            ("started_at", record.started_at.map(|at| at.to_string()).into()),
            ("ended_at", record.ended_at.map(|at| at.to_string()).into()),
        ];
        let usage = (record.usage.calls > 0).then(|| ("usage", usage_json(record.usage)));
        let cached = record.is_cached.then(|| ("cached", true.into()));
        let names = [("id", record.label.as_deref()), ("state", record.state.as_deref())];
        let names = names.into_iter().filter_map(|(key, name)| Some((key, name?.into())));
        Ok(Value::object(fields.into_iter().chain(usage).chain(cached).chain(names).chain(about)))
    }
}

pub fn result_json(id: &RunId, status: RunStatus, outputs: Value, error: Option<&TaskError>) -> Value {
    let error = error.map(TaskError::to_value).into();
    Value::object([
        ("run_id", id.as_str().into()),
        ("status", status.name().into()),
        ("outputs", outputs),
        ("error", error),
    ])
}

pub fn usage_json(usage: Usage) -> Value {
    Value::object([
        ("calls", usage.calls.into()),
        ("input_tokens", usage.input_tokens.into()),
        ("output_tokens", usage.output_tokens.into()),
        ("total_tokens", usage.tokens().into()),
        ("cache_read_tokens", usage.cache_read_tokens.into()),
        ("cache_write_tokens", usage.cache_write_tokens.into()),
        ("cost_usd", usage.known_cost().map(|cost| cost.as_f64()).into()),
        ("unpriced_calls", usage.calls.saturating_sub(usage.priced_calls).into()),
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
            ("trigger", spec.trigger().into()),
            ("trace_id", spec.trace.id.to_string().into()),
            ("progress", Value::object(counts.map(|(name, count)| (name, count.into())))),
            ("usage", usage_json(state.usage)),
            ("error", state.error.as_ref().map(|error| error.to_value()).into()),
        ]
    }
}
