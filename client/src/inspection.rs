//! A run as a page shows it: its tasks with maps folded, the items of one map, and one task in full.

use std::collections::{HashMap, HashSet};

use wf_backend::layout;
use wf_proto::{NodeId, TaskStatus, Transcript, Value, codec};
use wf_workflow::{
    Plan,
    plan::{ROOT, child_path, item_path, parent_path},
};

use crate::{Client, Result, Run, RunView, TaskView, describe, question_json};

/// One request for items reads no more records than this, however few of them match.
const ITEMS_SEARCHED: usize = 50_000;
const ITEMS_AT_ONCE: usize = 2000;
const LAST_ATTEMPTS: u32 = 20;

/// The chain of tasks that the end of the workflow at `path` has waited for: each is the last to end of those before the next.
fn critical_path<'a>(
    plan: &Plan,
    tasks: &HashMap<&str, &'a TaskView>,
    path: &str,
    node: NodeId,
) -> Vec<&'a str> {
    let last_of = |nodes: &mut dyn Iterator<Item = NodeId>| {
        let found = nodes.filter_map(|node| tasks.get(&*child_path(path, &plan.nodes[node].id)).copied());
        found
            .filter(|task| task.record.started_at.is_some())
            .max_by_key(|task| (task.record.ended_at.is_none(), task.record.ended_at))
    };
    let mut own = plan.nodes[node].graph().into_iter().flat_map(|graph| graph.tasks.iter().copied());
    let chain = std::iter::successors(last_of(&mut own), |task| last_of(&mut plan.waits_for(task.node)));
    let with_inner = |task: &'a TaskView| {
        critical_path(plan, tasks, &task.path, task.node).into_iter().chain([&*task.path])
    };
    chain.flat_map(with_inner).collect()
}

fn row(view: &RunView, TaskView { path, node, record }: &TaskView) -> Value {
    let items = view.tallies.get(path).map(|tally| {
        Value::object([
            ("total", record.opened.as_ref().map_or(0, |opened| opened.items).into()),
            ("completed", tally.completed.into()),
            ("failed", tally.failed.into()),
            ("some_failed", tally.some_failed.iter().map(|path| Value::from(path.as_str())).collect()),
        ])
    });
    let own = &view.plan.nodes[*node];
    let fields: [(&str, Value); 13] = [
        ("path", path.as_str().into()),
        ("node", (*node).into()),
        ("kind", own.kind().into()),
        (
            "name",
            record.label.as_deref().or(record.state.as_deref()).or(own.about.at("name").as_str()).into(),
        ),
        ("status", record.status.name().into()),
        ("attempts", record.attempts.into()),
        ("started_at", record.started_at.map(|at| at.to_string()).into()),
        ("ended_at", record.ended_at.map(|at| at.to_string()).into()),
        ("reason", record.reason.as_deref().into()),
        ("error", record.error.as_ref().map(|error| wf_proto::first_line(&error.message)).into()),
        ("tokens", Some(record.usage.tokens()).filter(|tokens| *tokens > 0).into()),
        (
            "cost_usd",
            record.usage.known_cost().filter(|_| record.usage.calls > 0).map(|cost| cost.as_f64()).into(),
        ),
        ("items", items.into()),
    ];
    Value::object(fields.into_iter().filter(|(_, value)| !value.is_null()))
}

impl RunView {
    /// The tasks that are in no map.
    pub fn folded_rows(&self) -> impl Iterator<Item = Value> {
        let is_in_map = |task: &TaskView| {
            std::iter::successors(parent_path(&task.path), |outer| parent_path(outer))
                .any(|outer| self.tallies.contains_key(outer))
        };
        self.tasks.iter().filter(move |task| !is_in_map(task)).map(|task| row(self, task))
    }
}

impl Client {
    pub async fn outline_json(&self, run: Run) -> Result<Value> {
        let view = self.outline(run).await?;
        let (run, by_path) = (&view.run, view.tasks.iter().map(|task| (&*task.path, task)).collect());
        let critical = critical_path(&view.plan, &by_path, "", ROOT);
        let questions =
            if run.state.progress.asking > 0 { self.shown_questions(run).await? } else { Vec::new() };
        let more = [
            ("plan", run.spec.plan.as_str().into()),
            ("is_traced", run.spec.trace.root.is_some().into()),
            ("has_changesets", view.plan.repository.is_some().into()),
            ("tasks", view.folded_rows().collect()),
            ("critical_path", critical.into_iter().rev().map(Value::from).collect()),
            ("questions", questions.iter().map(question_json).collect()),
        ];
        Ok(Value::object(run.summary().into_iter().chain(more)))
    }

    /// With sensitive values masked.
    pub async fn values_json(&self, run: &Run) -> Result<Value> {
        let (params, outputs) = (self.unpack(Some(&run.spec.parameters)).await?, self.outputs(run).await?);
        let mask = self.backend.mask(&run.id).await?;
        Ok(Value::object([("params", mask.value(params)), ("outputs", mask.value(outputs))]))
    }

    /// Up to `limit` of the items of a map that have begun, from the index `from` on, and the index to go on from.
    pub async fn items_json(
        &self,
        run: Run,
        path: &str,
        (from, limit): (usize, usize),
        only_failed: bool,
    ) -> Result<Option<Value>> {
        let Some(map) = self.backend.task(&run.id, path).await? else { return Ok(None) };
        let total = map.opened.map_or(0, |opened| opened.items);
        let (end, mut next, mut found) = (total.min(from.saturating_add(ITEMS_SEARCHED)), from, Vec::new());
        while next < end && found.len() < limit {
            let count = if only_failed { ITEMS_AT_ONCE } else { limit };
            let paths: Vec<String> = (next..end).take(count).map(|index| item_path(path, index)).collect();
            let records = self.backend.some_tasks(&run.id, paths.clone()).await?;
            for path in paths {
                if found.len() < limit {
                    let record = records.get(&path);
                    let is_wanted = record.is_some_and(|it| !only_failed || it.status == TaskStatus::Failed);
                    found.extend(is_wanted.then_some(path));
                    next += 1;
                }
            }
        }
        let view = self.outline_with(run, found.clone()).await?;
        let found: HashSet<String> = found.into_iter().collect();
        let items = view.tasks.iter().filter(|task| found.contains(&task.path)).map(|task| row(&view, task));
        Ok(Some(Value::object([("items", items.collect()), ("next", (next < total).then_some(next).into())])))
    }

    /// What `wf status --json` says of the task, and what its attempts were given and have said.
    pub async fn task_details(&self, run: Run, path: &str) -> Result<Option<Value>> {
        let view = self.outline_with(run, vec![path.to_owned()]).await?;
        let Some(task) = view.tasks.iter().find(|task| task.path == path) else { return Ok(None) };
        let last = task.record.attempts.max(1);
        let numbers = last.saturating_sub(LAST_ATTEMPTS) + 1..=last;
        let keys = numbers.clone().map(|attempt| Transcript::key(path, attempt)).collect();
        let stored = self.backend.store.get_all(&layout::transcripts(&view.run.id), keys).await?;
        let (mask, mut history) = (self.backend.mask(&view.run.id).await?, Vec::new());
        for (attempt, bytes) in numbers.zip(stored).filter_map(|(attempt, bytes)| Some((attempt, bytes?))) {
            let kept: Transcript = codec::decode(&bytes).map_err(wf_backend::Error::from)?;
            // A task that is redone counts its attempts anew, and its earlier life has left these.
            if attempt == last && task.record.started_at.is_none_or(|started| kept.ended_at < started) {
                continue;
            }
            history.push(Value::object([
                ("attempt", attempt.into()),
                ("started_at", kept.started_at.to_string().into()),
                ("ended_at", kept.ended_at.to_string().into()),
                ("inputs", mask.value(kept.inputs)),
                ("turns", mask.value(kept.turns.into())),
                ("error", mask.value(kept.error.into())),
                ("is_withheld", kept.is_withheld.into()),
            ]));
        }
        let is_map = view.plan.nodes[task.node].map().is_some();
        let inside = view.tasks.iter().filter(|inner| !is_map && parent_path(&inner.path) == Some(path));
        let more = [
            ("path", path.into()),
            ("kind", view.plan.nodes[task.node].kind().into()),
            ("does", describe(&view.plan, task.node).into()),
            ("items", row(&view, task).at("items").clone()),
            ("inside", inside.map(|inner| row(&view, inner)).collect()),
            ("history", history.into()),
        ];
        let status = self.task_json(&view, task).await?;
        Ok(Some(Value::object(status.fields().map(|(name, value)| (&**name, value.clone())).chain(more))))
    }
}
