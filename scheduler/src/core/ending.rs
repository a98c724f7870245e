//! How a task ends, and how its parent hears of it.

use wf_proto::{Mishap, Packed, RunStatus, TaskError, TaskStatus, first_line, measure::Measure};
use wf_workflow::plan::paths_inside;

use super::{
    Effect, Move, Run,
    task::{Inner, Task, TaskKey},
};

impl Run {
    pub(super) fn complete(&mut self, key: TaskKey, outputs: Packed) {
        let record = &self.tasks[key].record;
        let has_failed = record.fell_back || record.attempts > record.earlier_attempts + 1;
        if !(has_failed && self.tells(key, Mishap::Recovery, Ok(&outputs))) {
            self.end_completed(key, outputs);
        }
    }

    pub(super) fn end_completed(&mut self, key: TaskKey, outputs: Packed) {
        let record = &mut self.tasks[key].record;
        (record.outputs, record.checkpoint) = (Some(outputs), None);
        if !record.fell_back {
            (record.error, record.reason) = (None, None);
        }
        self.end(key, TaskStatus::Completed);
    }

    /// A workflow first gives its `on_failure` hook a turn.
    pub(super) fn fail(&mut self, key: TaskKey, error: TaskError) {
        // What has halted a run is its error, even if its last task has ended meanwhile.
        let error = self.halt.clone().filter(|_| key == self.root).unwrap_or(error);
        match self.tasks[key].inner {
            Inner::Graph(_) => self.wind_down_graph(key, error),
            _ => self.fail_attempt(key, error),
        }
    }

    /// Stops whatever still runs inside the task, and then asks its policies: retry, fall back, go on or fail.
    pub(super) fn fail_attempt(&mut self, key: TaskKey, error: TaskError) {
        self.stop_inside(key, TaskStatus::Aborted, &self.failure_as_reason(key, &error));
        let goes_on = !self.is_final(key, &error)
            && (self.node(key).fallback().is_some() || self.retry_policy(key, &error).is_some());
        if !self.tells(key, if goes_on { Mishap::Retry } else { Mishap::Failure }, Err(&error)) {
            self.apply_policies(key, error);
        }
    }

    /// No policy helps against a lack of money, and a resume must find the work still to do.
    fn is_final(&self, key: TaskKey, error: &TaskError) -> bool {
        error.code.halts()
            || (self.halt.is_some() && self.node(key).step().is_none())
            || self.tasks[key].record.fell_back
    }

    pub(super) fn apply_policies(&mut self, key: TaskKey, error: TaskError) {
        let (node, is_final) = (self.node(key), self.is_final(key, &error));
        // An agent is told of a tool's failure, and goes on.
        let is_told = node.is_tool() && self.halt.is_none() && !error.code.halts();
        let falls_back = !is_final && node.fallback().is_some();
        let is_let_go =
            self.tasks[key].record.fell_back && !error.code.halts() && node.is(|section| section.is_optional);
        let handled = (!is_final && node.on_error.is_continue()) || (is_told && !falls_back) || is_let_go;
        if !is_final && self.retries_later(key, &error) {
            return;
        }
        let record = &mut self.tasks[key].record;
        (record.error, record.outputs, record.handled, record.reason) = (Some(error), None, handled, None);
        if falls_back { self.call_fallback(key) } else { self.end(key, TaskStatus::Failed) }
    }

    /// Why the tasks inside a failed one were stopped.
    pub(super) fn failure_as_reason(&self, key: TaskKey, error: &TaskError) -> String {
        match &self.tasks[key].path[..] {
            "" => format!("the run failed: {}", first_line(&error.message)),
            path => format!("`{path}` failed: {}", first_line(&error.message)),
        }
    }

    pub(super) fn cancel(&mut self) {
        self.stop(self.root, TaskStatus::Cancelled, "the run was cancelled");
    }

    /// Ends the task and all inside it, unless it has ended.
    pub(super) fn stop(&mut self, key: TaskKey, status: TaskStatus, reason: &str) {
        if !self.tasks[key].record.status.has_ended() {
            self.stop_inside(key, status, reason);
            self.tasks[key].record.outputs = None;
            self.end_unrun(key, status, reason.into());
        }
    }

    fn stop_inside(&mut self, key: TaskKey, status: TaskStatus, reason: &str) {
        self.tasks[key].inner.children().into_iter().for_each(|child| self.stop(child, status, reason));
    }

    pub(super) fn end_unrun(&mut self, key: TaskKey, status: TaskStatus, reason: String) {
        self.tasks[key].record.reason = Some(reason);
        self.end(key, status);
    }

    /// Lets go of all that the task's attempt holds. The tasks inside it have ended.
    pub(super) fn leave_attempt(&mut self, key: TaskKey) {
        if let Some(token) = self.withdraw_delivery(key) {
            self.effects.push(Effect::Revoke(token));
        }
        self.leave_pause(key);
        self.set_timer(key, None);
        self.set_idle(key, None);
        let task = &mut self.tasks[key];
        (task.job, task.wants_slot, task.page) = (None, false, None);
        (task.record.is_woken, task.record.time_left) = (false, None);
        // It has left its attempt before it told of it.
        if task.record.notice.take().is_some() {
            return;
        }
        let inner = std::mem::take(&mut task.inner);
        self.tasks[key].record.tally = self.maps.remove(&key).then(|| {
            let mut tally = inner.tally();
            // An item may have ended in the very move that stops its map.
            let unheard =
                inner.children().into_iter().map(|item| &self.tasks[item]).filter(|item| !item.is_settled);
            unheard.for_each(|item| tally.add(&item.path, item.record.status));
            tally.into()
        });
        inner.children().into_iter().for_each(|child| self.release(child));
        self.state.progress.remaining -= inner.items().1;
    }

    pub(super) fn retains_inside(&self, key: TaskKey) -> bool {
        self.tasks[key].is_retained
            || self.node(key).retry.is_some()
            || self.tasks[key].record.calls.is_some()
    }

    /// Takes a task that has ended out of memory.
    pub(super) fn release(&mut self, key: TaskKey) {
        if let Some(Task { path, record, is_retained: true, .. }) = self.tasks.remove(key) {
            self.stored.insert(path, record);
        }
    }

    pub(super) fn end(&mut self, key: TaskKey, status: TaskStatus) {
        let held_others =
            !matches!(self.tasks[key].inner, Inner::None) || self.tasks[key].record.calls.is_some();
        self.leave_attempt(key);
        self.transition(key, status);
        let Task { record, path, is_retained, .. } = &mut self.tasks[key];
        if held_others && !*is_retained && !self.stored.is_empty() {
            paths_inside(&self.stored, path).iter().for_each(|inner| drop(self.stored.remove(inner)));
        }
        // A sequence reads its last step's item again after a restart.
        record.item = record.item.take().filter(|_| record.carry.is_some());
        record.ended_at.get_or_insert(self.now);
        let Task { record, path, node, .. } = &self.tasks[key];
        self.effects.extend(self.span(path, *node, record).map(Effect::Span));
        if key == self.root {
            self.end_run();
        } else {
            let (kind, took) = (
                self.plan.nodes[*node].kind(),
                record.started_at.zip(record.ended_at).map(|(start, end)| end.since(start)),
            );
            self.effects.push(Effect::Measure(Measure::TaskEnded { kind, status, took }));
            self.state.progress.remaining -= 1;
            self.state.progress.count(status, 1);
            self.agenda.push_back(Move::Settle(key));
        }
        self.save(key);
    }

    fn end_run(&mut self) {
        let record = &mut self.tasks[self.root].record;
        self.state.status = match record.status {
            TaskStatus::Completed => RunStatus::Completed,
            TaskStatus::Cancelled => RunStatus::Cancelled,
            _ => RunStatus::Failed,
        };
        (self.state.outputs, self.state.error) = (record.outputs.take(), record.error.take());
        self.state.ended_at = Some(self.now);
        self.effects.push(Effect::Measure(Measure::RunEnded {
            status: self.state.status,
            took: self.now.since(self.spec.created_at),
        }));
    }

    pub(super) fn settle(&mut self, key: TaskKey) {
        self.tasks[key].is_settled = true;
        let Task { record, path, parent: Some(parent), .. } = &self.tasks[key] else { return };
        let is_critical = record.is_unhandled_failure() && self.node(key).is(|section| section.is_critical);
        if let Some(error) = record.error.as_ref().filter(|error| error.code.halts() || is_critical) {
            let error = error
                .code
                .because(format!("`{path}`: {error}"))
                .with(TaskError::FAILED_TASKS, vec![path.as_str().into()]);
            self.halt.get_or_insert(error);
        }
        match self.tasks[*parent].inner {
            Inner::Graph(_) => self.on_task_ended(*parent, key),
            Inner::Map(_) => self.on_item_ended(*parent, key),
            Inner::Sequence(_) => self.on_step_ended(*parent, key),
            Inner::Fallback(_) => self.on_fallback_ended(*parent, key),
            Inner::Calls(_) => self.advance(*parent),
            Inner::None | Inner::Join(_) => {}
        }
    }
}
