//! A fallback runs inside the task that it stands in for. Its own entry in the workflow mirrors its latest call.

use wf_proto::{Phase, TaskError, TaskStatus, first_line};
use wf_workflow::plan::{Called, fallback_path};

use super::{
    Run,
    task::{Inner, Task, TaskKey},
};

impl Run {
    /// The task's record holds its error.
    pub(super) fn call_fallback(&mut self, key: TaskKey) {
        let Some(fallback) = self.node(key).fallback() else { return };
        self.leave_attempt(key);
        if self.tasks[key].record.status != TaskStatus::Running {
            self.transition(key, TaskStatus::Running);
        }
        let record = &mut self.tasks[key].record;
        let cause = record.error.as_ref().map(|error| first_line(&error.message)).unwrap_or_default();
        (record.reason, record.fell_back) =
            (Some(format!("`{}` stands in for it: {cause}", self.plan.nodes[fallback].id)), true);
        self.save(key);
        self.enter_fallback(key);
    }

    pub(super) fn enter_fallback(&mut self, key: TaskKey) {
        let Some(fallback) = self.node(key).fallback() else { return };
        self.stop_branches(key);
        let call = self.create(
            fallback,
            fallback_path(&self.tasks[key].path, &self.plan.nodes[fallback].id),
            Some(key),
            0,
        );
        self.tasks[key].inner = Inner::Fallback(call);
        self.take_up(call);
    }

    pub(super) fn on_fallback_ended(&mut self, key: TaskKey, call: TaskKey) {
        let Task { record, node, path, .. } = &self.tasks[call];
        let (id, path, outputs) = (self.plan.nodes[*node].id.clone(), path.clone(), record.outputs.clone());
        let (error, reason) =
            (record.error.clone().filter(|_| record.status == TaskStatus::Failed), record.reason.clone());
        let mirror = self
            .sibling_key(self.graph_around(key), *node)
            .filter(|&mirror| !self.tasks[mirror].record.has_begun());
        if let Some(mirror) = mirror.filter(|_| outputs.is_some() || error.is_some()) {
            let record = &mut self.tasks[mirror].record;
            (record.outputs, record.error, record.reason) =
                (outputs.clone(), error.clone(), Some(format!("it ran as `{path}`")));
            record.attempts += 1;
            self.save(mirror);
        }
        match (outputs, self.tasks[key].record.error.clone()) {
            (Some(_), Some(own)) if self.node(key).is(|section| section.keeps_failure) => self.fail(key, own),
            (Some(outputs), _) if self.node(key).outputs.is_empty() => self.complete(key, outputs),
            (Some(outputs), _) => self.request_with(key, Phase::StandIn, outputs),
            (None, own) => {
                let mut own = own.unwrap_or_else(|| wf_proto::ErrorCode::Internal.because("it failed"));
                let failed =
                    [self.tasks[key].path.as_str()].into_iter().chain(error.as_ref().map(|_| &*path));
                let failed: Vec<_> = own.failed_tasks().chain(failed).map(Into::into).collect();
                own.message += &match error {
                    Some(error) => {
                        format!("; its fallback `{id}` failed too: {}", first_line(&error.message))
                    }
                    None => format!("; its fallback `{id}` did not run: {}", reason.unwrap_or_default()),
                };
                self.fail(key, own.with(TaskError::FAILED_TASKS, failed));
            }
        }
    }

    pub(super) fn is_mirror(&self, key: TaskKey) -> bool {
        let is_in_graph =
            self.tasks[key].parent.is_some_and(|parent| matches!(self.tasks[parent].inner, Inner::Graph(_)));
        is_in_graph && matches!(self.node(key).called, Some(Called::Fallback { .. } | Called::Tool { .. }))
    }

    /// All its callers have ended.
    pub(super) fn end_mirror(&mut self, key: TaskKey) {
        let record = &self.tasks[key].record;
        match (&record.outputs, &record.error) {
            _ if self.node(key).is_tool() => {
                self.end_unrun(key, TaskStatus::Skipped, "it runs only inside the tasks that call it".into())
            }
            (Some(_), _) => self.end(key, TaskStatus::Completed),
            (_, Some(_)) => self.end(key, TaskStatus::Failed),
            _ => self.end_unrun(key, TaskStatus::Skipped, "no task called it as its fallback".into()),
        }
    }
}
