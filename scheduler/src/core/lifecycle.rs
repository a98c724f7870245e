//! The way of every task: created, considered, gated, started, ended, settled.

use wf_proto::{
    ErrorCode, NodeId, Outcome, Packed, Phase, Progress, RunStatus, TaskError, TaskStatus, Timestamp, codec,
    trace::{Span, SpanKind},
};
use wf_workflow::plan::{Body, Node, OnError};

use super::{
    Effect, Job, JobId, Move, Run, Work,
    task::{Idle, Inner, Task, TaskKey},
};

pub(super) fn count_ended(progress: &mut Progress, status: TaskStatus) {
    match status {
        TaskStatus::Completed => progress.completed += 1,
        TaskStatus::Failed => progress.failed += 1,
        _ if status.has_ended() => progress.not_run += 1,
        _ => {}
    }
}

impl Run {
    pub(super) fn node(&self, key: TaskKey) -> &Node {
        &self.plan.nodes[self.tasks[key].node]
    }

    /// `key`, then what holds it, up to the root.
    pub(super) fn lineage(&self, key: TaskKey) -> impl Iterator<Item = (TaskKey, &Task)> {
        std::iter::successors(Some(key), |&key| self.tasks[key].parent).map(|key| (key, &self.tasks[key]))
    }

    pub(super) fn create(
        &mut self,
        node: NodeId,
        path: String,
        parent: Option<TaskKey>,
        index: usize,
    ) -> TaskKey {
        let record = self.stored.remove(&path).unwrap_or_default();
        self.state.progress.remaining += usize::from(parent.is_some() && !record.status.has_ended());
        let unmet = self.plan.nodes[node].needs.len();
        self.tasks.insert(Task {
            node,
            path,
            parent,
            index,
            record,
            unmet,
            job: None,
            idle: None,
            inner: Inner::None,
        })
    }

    /// Carries on from the record of a task that was just created.
    pub(super) fn take_up(&mut self, key: TaskKey) {
        let Task { record, unmet, .. } = &self.tasks[key];
        let (status, unmet, is_delivered) = (record.status, *unmet, record.token.is_some());
        if status.has_ended() {
            return self.agenda.push_back(Move::Settle(key));
        }
        self.set_timer(key, record.wake_at);
        self.adopt_delivery(key);
        match status {
            TaskStatus::Running => self.open(key),
            _ if is_delivered => {}
            TaskStatus::Pending if unmet == 0 => self.agenda.push_back(Move::Consider(key)),
            TaskStatus::Ready => self.enqueue(key),
            TaskStatus::Waiting | TaskStatus::Retrying => self.set_idle(key, Some(Idle::Asleep)),
            _ => {}
        }
    }

    pub(super) fn consider(&mut self, key: TaskKey) {
        let record = &self.tasks[key].record;
        if record.status != TaskStatus::Pending || record.token.is_some() {
            return;
        }
        match self.blocked_by(key) {
            Some((status, reason)) => self.end_unrun(key, status, reason),
            None if self.node(key).when.is_some() => self.request(key, Phase::Gate),
            None => self.start(key),
        }
    }

    fn start(&mut self, key: TaskKey) {
        let (is_step, timeout) = (self.node(key).step().is_some(), self.node(key).timeout);
        self.tasks[key].record.span_start = self.traced.then_some(self.now);
        if is_step {
            return self.begin_attempt(key);
        }
        self.transition(key, TaskStatus::Running);
        let record = &mut self.tasks[key].record;
        record.attempts += 1;
        record.started_at.get_or_insert(self.now);
        self.set_timer(key, timeout.map(|timeout| self.now + timeout));
        self.save(key);
        self.open(key);
    }

    /// Goes inside a running task that holds others, once its inputs are known.
    fn open(&mut self, key: TaskKey) {
        let record = &self.tasks[key].record;
        if key == self.root {
            self.state.checked |= !self.plan.needs_check();
            if !self.state.checked && record.token.is_none() {
                self.enqueue(key);
            }
        } else if record.opened.is_none() {
            return if record.token.is_none() {
                self.request(key, Phase::Open)
            };
        }
        match self.node(key).body {
            Body::Graph(_) => self.enter_graph(key),
            Body::Map(_) => self.enter_map(key),
            Body::Step(_) => {}
        }
    }

    /// Has `phase` done by a worker if it must be, and else by the driver.
    pub(super) fn request(&mut self, key: TaskKey, phase: Phase) {
        if self.node(key).needs_worker(&phase) {
            return self.enqueue(key);
        }
        let scope = self.scope(key, &phase);
        self.request_with(key, phase, scope);
    }

    pub(super) fn request_with(&mut self, key: TaskKey, phase: Phase, scope: Packed) {
        let Task { node, path, .. } = &self.tasks[key];
        self.start_job(
            key,
            Work::Evaluate { node: *node, phase, scope, path: path.clone(), key_seed: self.key_seed(key) },
        );
    }

    pub(super) fn start_job(&mut self, key: TaskKey, work: Work) {
        let serial = self.random.u64(..);
        self.tasks[key].job = Some(serial);
        self.set_idle(key, Some(Idle::Queued));
        self.effects.push(Effect::Evaluate(Job { id: JobId(key, serial), work }));
    }

    /// False if nobody waits for the job any more.
    pub(super) fn finish_job(&mut self, JobId(key, serial): JobId) -> bool {
        let is_awaited =
            self.tasks.get_mut(key).and_then(|task| task.job.take_if(|job| *job == serial)).is_some();
        if is_awaited {
            self.set_idle(key, None);
        }
        is_awaited
    }

    pub(super) fn on_outcome(&mut self, key: TaskKey, outcome: Outcome) {
        let status = self.tasks[key].record.status;
        match (status, outcome) {
            (TaskStatus::Pending, Outcome::Passed) => self.start(key),
            (TaskStatus::Pending, Outcome::Skipped { reason }) => {
                self.end_unrun(key, TaskStatus::Skipped, reason)
            }
            (TaskStatus::Running, Outcome::Passed) if key == self.root => {
                self.state.checked = true;
                self.save(key);
            }
            (TaskStatus::Running, Outcome::Opened(opened)) => {
                self.tasks[key].record.opened = Some(Box::new(opened));
                self.save(key);
                self.open(key);
            }
            (TaskStatus::Ready | TaskStatus::Running, Outcome::Completed { outputs }) => {
                self.complete(key, outputs)
            }
            (TaskStatus::Ready, Outcome::Failed { error, checkpoint }) => {
                self.on_failed_attempt(key, error, checkpoint)
            }
            (TaskStatus::Ready, Outcome::Suspended { until, cause }) => self.suspend(key, until, &cause),
            (_, Outcome::Failed { error, .. }) => self.fail(key, error),
            (_, other) => {
                self.fail(key, ErrorCode::Internal.because(format!("a {status} task cannot take {other:?}")))
            }
        }
    }

    pub(super) fn complete(&mut self, key: TaskKey, mut outputs: Packed) {
        if let Inner::Map(map) = &mut self.tasks[key].inner {
            outputs = map.with_own_outputs(outputs);
        }
        let record = &mut self.tasks[key].record;
        (record.outputs, record.error, record.reason) = (Some(outputs), None, None);
        self.end(key, TaskStatus::Completed);
    }

    /// Fails the task for good, and stops whatever still runs inside it.
    pub(super) fn fail(&mut self, key: TaskKey, error: TaskError) {
        let reason = match &self.tasks[key].path[..] {
            "" => format!("the run failed: {}", first_line(&error.message)),
            path => format!("`{path}` failed: {}", first_line(&error.message)),
        };
        self.stop_inside(key, TaskStatus::Aborted, &reason);
        let handled = self.node(key).on_error == OnError::Continue && error.code != ErrorCode::Quota;
        let record = &mut self.tasks[key].record;
        (record.error, record.handled, record.reason) = (Some(error), handled, None);
        self.end(key, TaskStatus::Failed);
    }

    pub(super) fn cancel(&mut self) {
        let reason = "the run was cancelled";
        self.stop_inside(self.root, TaskStatus::Cancelled, reason);
        self.end_unrun(self.root, TaskStatus::Cancelled, reason.into());
    }

    fn stop_inside(&mut self, key: TaskKey, status: TaskStatus, reason: &str) {
        for child in self.tasks[key].inner.children() {
            if !self.tasks[child].record.status.has_ended() {
                self.stop_inside(child, status, reason);
                self.end_unrun(child, status, reason.into());
            }
        }
    }

    fn end_unrun(&mut self, key: TaskKey, status: TaskStatus, reason: String) {
        self.tasks[key].record.reason = Some(reason);
        self.end(key, status);
    }

    fn end(&mut self, key: TaskKey, status: TaskStatus) {
        if let Some(token) = self.withdraw_delivery(key) {
            self.effects.push(Effect::Revoke(token));
        }
        self.set_timer(key, None);
        self.set_idle(key, None);
        let inner = std::mem::take(&mut self.tasks[key].inner);
        inner.children().into_iter().for_each(|child| drop(self.tasks.remove(child)));
        if let Inner::Map(map) = inner {
            self.state.progress.remaining -= map.unexpanded;
            self.maps.remove(&key);
        }

        self.transition(key, status);
        let task = &mut self.tasks[key];
        (task.job, task.record.item, task.record.checkpoint) = (None, None, None);
        task.record.ended_at = Some(self.now);
        if let Some(start) = task.record.span_start.take() {
            self.record_span(key, start);
        }
        if key == self.root {
            self.end_run();
        } else {
            self.state.progress.remaining -= 1;
            count_ended(&mut self.state.progress, status);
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
    }

    pub(super) fn settle(&mut self, key: TaskKey) {
        let Task { record, path, parent: Some(parent), .. } = &self.tasks[key] else { return };
        if let Some(error) = record.error.as_ref().filter(|error| error.code == ErrorCode::Quota) {
            let error = ErrorCode::Quota
                .because(format!("`{path}`: {error}"))
                .with(TaskError::FAILED_TASKS, vec![path.as_str().into()]);
            self.halt.get_or_insert(error);
        }
        match self.tasks[*parent].inner {
            Inner::Graph(_) => self.on_task_ended(*parent, key),
            Inner::Map(_) => self.on_item_ended(*parent, key),
            Inner::None => {}
        }
    }

    pub(super) fn transition(&mut self, key: TaskKey, next: TaskStatus) {
        let Task { record, path, .. } = &mut self.tasks[key];
        debug_assert!(record.status.may_become(next), "`{path}` cannot go from {} to {next}", record.status);
        record.status = next;
    }

    pub(super) fn save(&mut self, key: TaskKey) {
        let Task { path, record, .. } = &self.tasks[key];
        self.effects.push(Effect::Save(path.clone(), Some(codec::encode(record))));
    }

    pub(super) fn set_timer(&mut self, key: TaskKey, at: Option<Timestamp>) {
        if let Some(earlier) = std::mem::replace(&mut self.tasks[key].record.wake_at, at) {
            self.timers.remove(&(earlier, key));
        }
        self.timers.extend(at.map(|at| (at, key)));
    }

    pub(super) fn on_tick(&mut self) {
        while let Some(&(_, key)) = self.timers.first().filter(|(at, _)| *at <= self.now) {
            self.set_timer(key, None);
            match self.tasks[key].record.status {
                TaskStatus::Retrying => self.begin_attempt(key),
                TaskStatus::Waiting => self.continue_attempt(key),
                _ => self.fail(key, TaskError::timeout(self.node(key).timeout.unwrap_or_default())),
            }
        }
    }

    fn record_span(&mut self, key: TaskKey, start: Timestamp) {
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

pub(super) fn first_line(text: &str) -> &str {
    let line = text.lines().next().unwrap_or_default();
    &line[..line.floor_char_boundary(200)]
}
