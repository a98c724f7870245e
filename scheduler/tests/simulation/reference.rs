//! What a workflow means, written as simply as possible: one task after another, with no state.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use wf_proto::TaskStatus::{self, Aborted, Completed, Failed, Skipped};

use crate::generate::{Body, Edge, Task, Workflow, result};

pub struct Reference<'a> {
    workflow: &'a Workflow,
    is_mended: bool,
    pub statuses: BTreeMap<String, TaskStatus>,
    /// `None` if the run fails.
    pub outputs: Option<Value>,
}

#[derive(Clone)]
struct End {
    status: TaskStatus,
    is_handled: bool,
    value: Value,
}

impl End {
    fn fails_its_parent(&self) -> bool {
        self.status == Failed && !self.is_handled
    }
}

impl<'a> Reference<'a> {
    pub fn of(workflow: &'a Workflow, is_mended: bool) -> Self {
        let mut reference = Self { workflow, is_mended, statuses: BTreeMap::new(), outputs: None };
        let mut ends: Vec<End> = Vec::new();
        for (index, task) in workflow.tasks.iter().enumerate() {
            ends.push(reference.task(task, format!("t{index}"), &ends, json!({})));
        }
        let outputs = ends.iter().enumerate().map(|(index, end)| (format!("t{index}"), end.value.clone()));
        reference.outputs = (!ends.iter().any(End::fails_its_parent)).then(|| outputs.collect());
        reference
    }

    fn task(&mut self, task: &Task, path: String, earlier: &[End], mut inputs: Value) -> End {
        let (mut is_aborted, mut is_skipped) = (false, task.when == Some(false));
        for &(other, edge) in &task.needs {
            let other_end = &earlier[other];
            is_aborted |=
                edge != Edge::Optional && (other_end.fails_its_parent() || other_end.status == Aborted);
            is_skipped |= matches!(edge, Edge::Data | Edge::DependsOn) && other_end.status == Skipped;
            is_skipped |= edge == Edge::Data && other_end.is_handled;
            inputs[format!("t{other}")] =
                if edge == Edge::DependsOn { json!(0) } else { other_end.value.clone() };
        }
        let (status, value) = match (is_aborted, is_skipped) {
            (true, _) => (Aborted, Value::Null),
            (_, true) => (Skipped, Value::Null),
            _ => self
                .body(&task.body, &path, &inputs)
                .map_or((Failed, Value::Null), |value| (Completed, value)),
        };
        self.statuses.insert(path, status);
        End { status, is_handled: status == Failed && task.tolerates, value }
    }

    fn body(&mut self, body: &Body, path: &str, inputs: &Value) -> Option<Value> {
        match body {
            Body::Step { max_attempts } => {
                (self.is_mended || self.workflow.failures(path) < *max_attempts).then(|| result(path, inputs))
            }
            Body::Map { items, task, .. } => {
                let around: Vec<&Value> = inputs.as_object()?.values().collect();
                let item = |index: usize| {
                    self.task(task, format!("{path}[{index}]"), &[], json!({"given": [index + 1, around]}))
                };
                let ends: Vec<End> = (0..*items).map(item).collect();
                (!ends.iter().any(End::fails_its_parent))
                    .then(|| ends.into_iter().map(|end| end.value).collect())
            }
        }
    }
}
