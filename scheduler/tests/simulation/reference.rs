//! What a workflow means, written as simply as possible: one task after another, with no state.
//!
//! Which branches of an `any` are stopped is a race. That alone is taken from the run, and checked to be allowed.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use wf_proto::TaskStatus::{self, Aborted, Cancelled, Completed, Failed, Skipped};

use crate::generate::{Body, Edge, Graph, OnError, Task, Workflow, result};

pub struct Reference<'a> {
    workflow: &'a Workflow,
    is_mended: bool,
    observed: &'a BTreeMap<String, TaskStatus>,
    pub statuses: BTreeMap<String, TaskStatus>,
    /// `None` if the run fails.
    pub outputs: Option<Value>,
}

#[derive(Clone)]
struct End {
    status: TaskStatus,
    is_handled: bool,
    was_stopped: bool,
    value: Value,
}

impl End {
    fn with(status: TaskStatus) -> Self {
        Self { status, is_handled: false, was_stopped: false, value: Value::Null }
    }

    fn of(value: Option<Value>) -> Self {
        value.map_or(Self::with(Failed), |value| Self { value, ..Self::with(Completed) })
    }

    fn fails_its_parent(&self) -> bool {
        self.status == Failed && !self.is_handled
    }
}

/// How the task ends without running, if it does.
fn blocked(task: &Task, earlier: &[End]) -> Option<TaskStatus> {
    let verdict = |&(other, edge): &(usize, Edge)| match (&earlier[other], edge) {
        (End { status: Completed, .. }, _) | (_, Edge::Optional | Edge::DependsIf(false)) => None,
        (_, Edge::SkipOn) => Some(Skipped),
        (end, _) if end.fails_its_parent() || end.status == Aborted => Some(Aborted),
        (end, Edge::DependsOn | Edge::DependsIf(true)) if !end.is_handled => Some(Skipped),
        (_, edge) => (edge == Edge::Data).then_some(Skipped),
    };
    let worst = |conditional: bool| {
        let edges = task.needs.iter().filter(|(_, edge)| matches!(edge, Edge::DependsIf(_)) == conditional);
        edges.filter_map(verdict).min_by_key(|status| *status != Aborted)
    };
    let is_target = task.needs.iter().any(|(_, edge)| matches!(edge, Edge::Target(_)));
    let is_chosen = task
        .needs
        .iter()
        .any(|&(other, edge)| edge == Edge::Target(true) && earlier[other].status == Completed);
    worst(false)
        .or((is_target && !is_chosen).then_some(Skipped))
        .or(worst(true))
        .or((task.when == Some(false)).then_some(Skipped))
}

impl<'a> Reference<'a> {
    pub fn of(workflow: &'a Workflow, is_mended: bool, observed: &'a BTreeMap<String, TaskStatus>) -> Self {
        let mut reference = Self { workflow, is_mended, observed, statuses: BTreeMap::new(), outputs: None };
        reference.outputs = reference.graph(&workflow.graph, "", &Value::Null);
        reference
    }

    fn graph(&mut self, graph: &Graph, prefix: &str, around: &Value) -> Option<Value> {
        let mut ends: Vec<End> = Vec::new();
        for (index, task) in graph.tasks.iter().enumerate() {
            let path = format!("{prefix}t{index}");
            let joins: Vec<&Task> =
                std::iter::successors(task.joined_by, |&join| graph.tasks[join].joined_by)
                    .map(|join| &graph.tasks[join])
                    .collect();
            let races = joins.iter().any(|join| matches!(join.body, Body::Join { enough: Some(_) }));
            let not_run = joins.iter().rev().chain([&task]).find_map(|task| blocked(task, &ends));
            let seen = self.observed.get(&path).copied().unwrap_or_default();
            let end = match (not_run, &task.body) {
                // A resume does not go back to the branches of a join that was met.
                _ if races && (matches!(seen, Cancelled | Aborted) || (self.is_mended && seen == Failed)) => {
                    End {
                        was_stopped: not_run.is_none()
                            && seen != Failed
                            && !matches!(task.body, Body::Join { .. }),
                        is_handled: seen == Failed && task.on_error == OnError::Continue,
                        ..End::with(seen)
                    }
                }
                (Some(status), _) => End::with(status),
                (None, Body::Join { enough }) => {
                    let branches: Vec<&End> = graph
                        .tasks
                        .iter()
                        .zip(&ends)
                        .filter(|(other, _)| other.joined_by == Some(index))
                        .map(|(_, end)| end)
                        .collect();
                    let end = join(&branches, *enough, seen);
                    self.apply_policy(task, &path, end)
                }
                _ => self.task(task, &path, &ends, around.clone()),
            };
            self.statuses.insert(path, end.status);
            ends.push(end);
        }
        let has_failed = graph
            .tasks
            .iter()
            .zip(&ends)
            .any(|(task, end)| task.joined_by.is_none() && end.fails_its_parent());
        let mut outputs = (!has_failed).then(|| {
            ends.into_iter().enumerate().map(|(index, end)| (format!("t{index}"), end.value)).collect()
        });
        for (hook, follows_success) in
            [("good_hook", true), ("bad_hook", false)].into_iter().filter(|_| graph.has_hooks)
        {
            let path = format!("{prefix}{hook}");
            let status = if outputs.is_some() == follows_success {
                End::of(self.step(&path, 1, &json!({}))).status
            } else {
                Skipped
            };
            outputs = outputs.filter(|_| status != Failed);
            self.statuses.insert(path, status);
        }
        outputs
    }

    fn step(&self, path: &str, max_attempts: u32, inputs: &Value) -> Option<Value> {
        (self.is_mended || self.workflow.failures(path) < max_attempts).then(|| result(path, inputs))
    }

    fn apply_policy(&mut self, task: &Task, path: &str, end: End) -> End {
        match task.on_error {
            OnError::Continue if end.status == Failed => End { is_handled: true, ..end },
            OnError::Fallback(number) if end.status == Failed => {
                let path = format!("{path}/fallback:f{number}");
                let end = End::of(self.step(&path, 1, &json!({})));
                self.statuses.insert(path, end.status);
                end
            }
            _ => end,
        }
    }

    fn inner(&mut self, task: &Task, path: String, given: Value) -> End {
        let end = blocked(task, &[]).map_or_else(|| self.task(task, &path, &[], given), End::with);
        self.statuses.insert(path, end.status);
        end
    }

    fn task(&mut self, task: &Task, path: &str, earlier: &[End], given: Value) -> End {
        let mut inputs = json!({"given": given, "salt": task.salt});
        for (other, _) in task
            .needs
            .iter()
            .filter(|(_, edge)| matches!(edge, Edge::Data | Edge::Expression | Edge::Optional))
        {
            inputs[format!("t{other}")] = earlier[*other].value.clone();
        }
        let value = self.body(task, path, &inputs);
        self.apply_policy(task, path, End::of(value))
    }

    fn body(&mut self, outer: &Task, path: &str, inputs: &Value) -> Option<Value> {
        let around: Value = inputs.as_object()?.values().cloned().collect();
        match &outer.body {
            Body::Step => self.step(path, outer.max_attempts, inputs),
            Body::Nested(graph) => self.graph(graph, &format!("{path}/"), &around),
            Body::Map { items, accumulates, task, .. } => {
                let (mut sum, mut ends) = (0, Vec::new());
                for item in 1..=*items {
                    let end = self.inner(task, format!("{path}[{}]", item - 1), json!([item, sum, around]));
                    if *accumulates && end.fails_its_parent() {
                        return None;
                    }
                    sum += if *accumulates && end.status == Completed { item } else { 0 };
                    ends.push(end);
                }
                (!ends.iter().any(End::fails_its_parent))
                    .then(|| ends.into_iter().map(|end| end.value).collect())
            }
            Body::Loop { steps, most, tasks } => {
                let mut previous = Value::Null;
                for index in 0..*steps.min(most) {
                    let end = self.inner(
                        &tasks[index % tasks.len()],
                        format!("{path}[{index}]"),
                        json!([index, previous, around]),
                    );
                    previous = (!end.fails_its_parent()).then_some(end.value)?;
                }
                (steps <= most || (tasks.len() == 1 && outer.on_error == OnError::Continue))
                    .then_some(previous)
            }
            Body::Choice | Body::Join { .. } => Some(Value::Null),
        }
    }
}

fn join(branches: &[&End], enough: Option<usize>, seen: TaskStatus) -> End {
    let count = |is_counted: fn(&End) -> bool| branches.iter().filter(|branch| is_counted(branch)).count();
    let (succeeded, stopped, aborted) = (
        count(|end| end.status == Completed),
        count(|end| end.was_stopped),
        count(|end| end.status == Aborted),
    );
    match enough {
        Some(enough) if succeeded < enough => {
            assert!(succeeded + stopped < enough, "a join gave up while it could still be met");
            End::with(if aborted > 0 && seen == Aborted { Aborted } else { Failed })
        }
        None if count(End::fails_its_parent) > 0 => End::with(Failed),
        None if aborted > 0 => End::with(Aborted),
        _ => End::of(Some(branches.iter().map(|branch| branch.value.clone()).collect())),
    }
}
