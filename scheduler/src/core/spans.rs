//! The spans of runs and tasks.

use wf_proto::{
    TaskStatus, Timestamp,
    trace::{Span, SpanKind},
};

use super::{
    Effect, Run,
    task::{Task, TaskKey},
};

impl Run {
    pub(super) fn record_span(&mut self, key: TaskKey, start: Timestamp) {
        let Task { path, record, parent, .. } = &self.tasks[key];
        let span_of = |path: &str| self.spec.trace.task(path, self.state.resumes);
        let mut attributes =
            vec![("wf.run.id", self.id.as_str().into()), ("wf.status", record.status.name().into())];
        let name = if key == self.root {
            attributes.extend([
                ("wf.workflow", self.spec.workflow.as_str().into()),
                ("wf.run.resumes", self.state.resumes.into()),
            ]);
            format!("run {}", self.spec.workflow)
        } else {
            let kind = self.node(key).kind();
            attributes.extend([
                ("wf.task", path.as_str().into()),
                ("wf.task.type", kind.into()),
                ("wf.task.attempts", record.attempts.into()),
            ]);
            format!("task {path}")
        };
        self.effects.push(Effect::Span(Span {
            id: span_of(path),
            parent: parent
                .map_or(self.spec.trace.root, |parent| Some(span_of(&self.tasks[parent].path).span)),
            name,
            kind: SpanKind::Internal,
            start: if key == self.root && self.state.resumes == 0 { self.spec.created_at } else { start },
            end: self.now,
            attributes,
            error: record
                .error
                .as_ref()
                .filter(|_| record.status == TaskStatus::Failed)
                .map(|error| error.code.name()),
        }));
    }
}
