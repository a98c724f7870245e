//! The spans of runs and tasks.

use std::time::Duration;

use wf_proto::{
    NodeId, TaskRecord, TaskStatus,
    trace::{Span, SpanKind},
};
use wf_workflow::plan::parent_path;

use super::{Effect, Run};

/// A scheduler sends its spans within this time.
const UNSENT_FOR: Duration = Duration::from_secs(2);

impl Run {
    /// A span that comes twice has the same id, and is merged.
    pub(super) fn repeat_last_spans(&mut self) {
        let Some(last) = self.stored.values().filter_map(|record| record.ended_at).max() else { return };
        let recent = self
            .stored
            .iter()
            .filter(|(_, record)| record.ended_at.is_some_and(|end| last.since(end) < UNSENT_FOR));
        let spans: Vec<Span> = recent
            .filter_map(|(path, record)| {
                self.span(path, self.plan.locate(path, &self.stored)?.pop()?.1, record)
            })
            .collect();
        self.effects.extend(spans.into_iter().map(Effect::Span));
    }

    /// For a task that has ended, if it was traced.
    pub(super) fn span(&self, path: &str, node: NodeId, record: &TaskRecord) -> Option<Span> {
        let (start, end) = record.span_start.zip(record.ended_at)?;
        let span_of = |path: &str| self.spec.trace.task(path, self.state.resumes);
        let mut attributes =
            vec![("wf.run.id", self.id.as_str().into()), ("wf.status", record.status.name().into())];
        let name = if path.is_empty() {
            attributes.extend([
                ("wf.workflow", self.spec.workflow.as_str().into()),
                ("wf.run.resumes", self.state.resumes.into()),
            ]);
            format!("run {}", self.spec.workflow)
        } else {
            let kind = self.plan.nodes[node].kind();
            attributes.extend([
                ("wf.task", path.into()),
                ("wf.task.type", kind.into()),
                ("wf.task.attempts", record.attempts.into()),
            ]);
            format!("task {path}")
        };
        let usage = if path.is_empty() { self.state.usage } else { record.usage };
        if usage.calls > 0 {
            attributes.extend([
                ("wf.usage.calls", usage.calls.into()),
                ("wf.usage.tokens", usage.tokens().into()),
                ("wf.usage.cost_usd", usage.known_cost().map(|cost| cost.as_f64()).into()),
            ]);
        }
        attributes.extend(record.is_cached.then(|| ("wf.task.cached", true.into())));
        Some(Span {
            id: span_of(path),
            parent: parent_path(path).map_or(self.spec.trace.root, |parent| Some(span_of(parent).span)),
            name,
            kind: SpanKind::Internal,
            start: if path.is_empty() && self.state.resumes == 0 { self.spec.created_at } else { start },
            end,
            attributes,
            custom: None,
            error: record
                .error
                .as_ref()
                .filter(|_| record.status == TaskStatus::Failed)
                .map(|error| error.code.name()),
        })
    }
}
