//! What a resume makes of one task.

use wf_proto::{Fingerprint, NodeId, TaskRecord, TaskStatus};
use wf_workflow::plan::{Body, CALL, Node, call_path, fallback_path, item_indexes, item_path};

use super::{Retries, Touch, Walk};
use crate::core::map::GAVE_UP;

/// What a task takes along when it starts again.
pub fn pending(record: &TaskRecord) -> TaskRecord {
    TaskRecord {
        attempts: record.attempts,
        earlier_attempts: record.attempts,
        generation: record.generation,
        opened: record.opened.clone(),
        usage: record.usage,
        state: record.state.clone(),
        label: record.label.clone(),
        kept: record.kept.clone(),
        earlier_result: record.earlier_result.clone(),
        checkpoint: record.checkpoint.clone(),
        calls: record.calls.clone(),
        fingerprint: record.fingerprint,
        basis: record.basis,
        ..TaskRecord::default()
    }
}

/// Were its tolerated failures kept, such a map would give up again at once.
pub fn gave_up(record: &TaskRecord) -> bool {
    record.error.as_ref().is_some_and(|error| error.details.contains_key(GAVE_UP))
}

fn is_falling_back(record: &TaskRecord) -> bool {
    record.fell_back && record.status == TaskStatus::Running
}

/// Whether nothing that failed in the task has failed the run.
pub fn is_handled(record: &TaskRecord) -> bool {
    record.handled || record.status == TaskStatus::Completed || is_falling_back(record)
}

/// Whether the task gets another try, whatever has changed around it.
fn is_redone(record: &TaskRecord, node: &Node, retries: Retries) -> bool {
    match record.status {
        TaskStatus::Failed => retries > Retries::None,
        TaskStatus::Completed | TaskStatus::Running => record.fell_back && retries == Retries::All,
        TaskStatus::Retrying => node.step().is_none(),
        status => status.has_ended(),
    }
}

impl Walk<'_> {
    pub(super) fn visit(&mut self, path: &str, id: NodeId, upstream: Touch, retries: Retries) -> Touch {
        // What an agent said after a call rests on that call.
        let is_call_redone = || {
            self.request
                .from_task
                .as_ref()
                .and_then(|target| target.strip_prefix(path))
                .is_some_and(|rest| rest.starts_with(CALL))
        };
        if upstream == Touch::Wipe || self.is_target(path) || is_call_redone() {
            return self.wipe(path);
        }
        let Some(record) = self.records.get(path) else { return Touch::None };
        let retries = if is_handled(record) && retries < Retries::All { Retries::None } else { retries };
        let is_undisturbed = upstream == Touch::None && !self.holds_target(path);
        let stands = match record.status {
            // Its condition may have been edited.
            TaskStatus::Skipped => self.request.reload.is_none(),
            status => status.has_ended() && is_handled(record) && retries == Retries::None,
        };
        if stands && is_undisturbed {
            return Touch::None;
        }

        let (record, node) = (record.clone(), &self.plan.nodes[id]);
        let is_redone = is_redone(&record, node, retries);
        let is_edited = self.is_edited(&record, node, is_redone);
        let doubt = if is_edited { Touch::Doubt } else { upstream };
        let inside = match is_falling_back(&record) && is_undisturbed && !is_redone && !is_edited {
            true => Touch::None,
            false => self.inside(
                path,
                id,
                doubt,
                if is_redone && gave_up(&record) { Retries::All } else { retries },
            ),
        };
        let restarts = is_redone
            || doubt > Touch::None
            || (inside > Touch::None && (record.fell_back || record.status.has_ended()));
        let call = node.fallback().map_or(Touch::None, |fallback| {
            let call_path = fallback_path(path, &self.plan.nodes[fallback].id);
            self.visit(&call_path, fallback, if restarts { Touch::Doubt } else { Touch::None }, retries)
        });

        if restarts || (call > Touch::None && record.status.has_ended()) {
            let next = self.restarted(record, node, doubt, is_redone, is_edited);
            self.reset_hooks(path, id);
            self.replace(path.into(), next);
            return inside.max(call).max(Touch::Doubt);
        }
        if inside > Touch::None {
            self.void_verdict(path, id, record);
        }
        inside.max(call)
    }

    /// Whether the task's definition has changed, and that counts. A step's result stands until `--changed`.
    fn is_edited(&self, record: &TaskRecord, node: &Node, is_redone: bool) -> bool {
        let has_result =
            node.step().is_some() && ((record.status.has_ended() && !is_redone) || record.kept.is_some());
        let earlier =
            record.kept.as_ref().filter(|_| has_result).map_or(record.fingerprint, |kept| kept.fingerprint);
        let counts = if has_result {
            let mut read = record.kept.as_deref().unwrap_or(record).files_read.iter();
            self.request.changed
                && (earlier.gives_other_result(node.fingerprint)
                    || read.any(|it| self.request.edited_files.contains(it)))
        } else {
            earlier.differs_from(node.fingerprint)
        };
        counts || (record.fell_back && node.fallback().is_none())
    }

    fn restarted(
        &self,
        record: TaskRecord,
        node: &Node,
        doubt: Touch,
        is_redone: bool,
        is_edited: bool,
    ) -> TaskRecord {
        let (mut next, is_step) = (pending(&record), node.step().is_some());
        if is_edited {
            let had_effect = is_step && (record.status == TaskStatus::Completed || record.kept.is_some());
            next.generation = if had_effect { self.generation } else { next.generation };
            (next.kept, next.opened, next.fingerprint) = (None, None, Fingerprint::default());
            if record.fingerprint.gives_other_result(node.fingerprint) {
                next.earlier_result = None;
            }
        } else if is_step && !is_redone && record.status.has_ended() {
            next.kept = Some(Box::new(record));
        } else if doubt > Touch::None && next.opened.is_some() {
            next.kept = Some(Box::new(TaskRecord {
                opened: next.opened.take(),
                label: record.label,
                basis: record.basis,
                ..TaskRecord::default()
            }));
        }
        next
    }

    pub(super) fn inside(&mut self, path: &str, id: NodeId, mut upstream: Touch, retries: Retries) -> Touch {
        let (node, mut touch) = (&self.plan.nodes[id], Touch::None);
        match &node.body {
            Body::Graph(graph) => return self.graph(path, id, graph, upstream, retries),
            Body::Map(_) | Body::Machine(_) => {}
            // An agent has heard of all its calls but those that it still waits for.
            _ => {
                let calls = self.records.get(path).and_then(|record| record.calls.clone());
                for call in calls.into_iter().flat_map(|calls| calls.pending) {
                    if let Some(task) = self.plan.callee(id, &call.task) {
                        self.visit(&call_path(path, call.number, &call.task), task, upstream, retries);
                    }
                }
                return touch;
            }
        }
        for (position, index) in item_indexes(self.records, path, |_| true).into_iter().enumerate() {
            let path = item_path(path, index);
            if node.is_sequence() {
                // A step is missing where a reload has taken its state away.
                upstream =
                    upstream.max(touch).max(if position == index { Touch::None } else { Touch::Doubt });
            }
            let body = node.inner_task(self.records[&path].state.as_deref());
            touch = touch.max(body.map_or(Touch::None, |body| self.visit(&path, body, upstream, retries)));
        }
        touch
    }
}
