//! The way of every task to its start: created, considered, gated, opened. `ending` has the rest.

use wf_proto::{ErrorCode, NodeId, Outcome, Packed, Pause, Phase, TaskError, TaskStatus, Timestamp, codec};
use wf_workflow::plan::{Body, Node};

use super::{
    Effect, Job, JobId, Move, Run, Work,
    task::{Idle, Inner, Task, TaskKey},
};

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
        let is_retained = parent.is_some_and(|parent| self.retains_inside(parent));
        self.tasks.insert(Task { node, path, parent, index, record, is_retained, ..Task::default() })
    }

    /// Carries on from the record of a task that was just created.
    pub(super) fn take_up(&mut self, key: TaskKey) {
        let record = &self.tasks[key].record;
        let (status, is_delivered, fell_back) = (record.status, record.token.is_some(), record.fell_back);
        if status.has_ended() {
            return self.agenda.push_back(Move::Settle(key));
        }
        self.set_timer(key, record.wake_at);
        self.adopt_delivery(key);
        self.tasks[key].preceded_by = self.preceded_by(key);
        let record = &self.tasks[key].record;
        let (is_paused, tells) = (record.pause.is_some(), record.notice.is_some());
        if status == TaskStatus::Ready
            && record.calls.as_ref().is_some_and(|calls| !calls.pending.is_empty())
            && self.node(key).streams()
        {
            self.enter_calls(key);
        }
        match status {
            _ if is_paused => self.enter_pause(key),
            _ if tells && is_delivered => {}
            _ if tells => self.enqueue(key),
            TaskStatus::Running if fell_back => self.enter_fallback(key),
            TaskStatus::Running => self.open(key),
            _ if is_delivered => {}
            TaskStatus::Pending => self.agenda.push_back(Move::Consider(key)),
            TaskStatus::Ready => self.enqueue(key),
            TaskStatus::Waiting => self.enter_calls(key),
            _ => self.set_idle(key, Some(Idle::Asleep)),
        }
    }

    /// Starts or skips the task, if it waits for nothing more.
    pub(super) fn consider(&mut self, key: TaskKey) {
        let task = &self.tasks[key];
        if task.unmet > 0 || task.record.has_begun() || task.job.is_some() || task.wants_slot {
            return;
        }
        if self.is_mirror(key) {
            return self.end_mirror(key);
        }
        if let Some((status, reason)) = self.blocked_by(key, self.needs(key)) {
            let for_all = self.skip_for(key, self.needs(key)).filter(|(_, skip)| skip.tasks.is_empty());
            self.tasks[key].record.skips = for_all.map(|(_, skip)| skip.clone()).into_iter().collect();
            return self.end_unrun(key, status, reason);
        }
        if !self.node(key).conditions.is_empty() {
            match &task.conditional_needs {
                None => return self.request(key, Phase::Conditions),
                Some(edges) if !self.have_settled(key, edges) => return,
                Some(edges) => {
                    if let Some((status, reason)) = self.blocked_by(key, edges) {
                        return self.end_unrun(key, status, reason);
                    }
                }
            }
        }
        if self.node(key).when.is_some() { self.request(key, Phase::Gate) } else { self.start(key) }
    }

    pub(super) fn start(&mut self, key: TaskKey) {
        if self.stands_as_kept(key) {
            return;
        }
        self.tasks[key].record.span_start = self.traced.then_some(self.now);
        self.begin_attempt(key);
    }

    /// For a task that holds others.
    pub(super) fn begin_inside(&mut self, key: TaskKey) {
        self.transition(key, TaskStatus::Running);
        self.set_idle(key, None);
        let record = &mut self.tasks[key].record;
        (record.error, record.outputs, record.reason) = (None, None, None);
        record.started_at.get_or_insert(self.now);
        self.set_timer(key, self.node(key).timeout.map(|timeout| self.now + timeout));
        self.save(key);
        self.open(key);
    }

    /// Goes inside a running task that holds others, once its inputs are known.
    fn open(&mut self, key: TaskKey) {
        let record = &self.tasks[key].record;
        if key == self.root {
            self.state.checked |= self.plan.pool_to_check().is_none();
            if !self.state.checked && record.token.is_none() {
                self.enqueue(key);
            }
        } else if record.opened.is_none() {
            return if record.token.is_none() {
                self.request(key, Phase::Open)
            };
        }
        match self.node(key).body {
            _ if self.node(key).is_sequence() => self.enter_sequence(key),
            Body::Graph(_) => self.enter_graph(key),
            Body::Map(_) => self.enter_map(key),
            Body::Join(_) => self.enter_join(key),
            Body::Step(_) | Body::Machine(_) | Body::Choice(_) => {}
        }
    }

    pub(super) fn advance(&mut self, key: TaskKey) {
        match self.tasks[key].inner {
            _ if self.tasks[key].job.is_some() => {}
            Inner::Graph(_) => self.advance_graph(key),
            Inner::Map(_) => self.advance_map(key),
            Inner::Sequence(_) => self.advance_sequence(key),
            Inner::Join(_) => self.advance_join(key),
            Inner::Calls(_) => self.advance_calls(key),
            Inner::None | Inner::Fallback(_) => {}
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
        let task = &mut self.tasks[key];
        if std::mem::take(&mut task.renews_outputs) {
            return self.on_renewed_outputs(key, outcome);
        }
        match (task.record.status, outcome) {
            _ if task.record.notice.is_some() => self.on_told(key),
            (TaskStatus::Pending, Outcome::Conditions(count)) => {
                let edges = self.plan.nodes[task.node].conditions.iter().zip(count);
                task.conditional_needs =
                    Some(edges.filter_map(|((edge, _), counts)| counts.then_some(*edge)).collect());
                self.consider(key);
            }
            (TaskStatus::Pending, Outcome::Passed) => self.start(key),
            (_, Outcome::Skipped { reason }) => self.stop(key, TaskStatus::Skipped, &reason),
            (TaskStatus::Running, Outcome::Passed) if key == self.root => {
                self.state.checked = true;
                self.save(key);
            }
            (TaskStatus::Running, Outcome::Opened(mut opened)) => {
                (task.record.label, task.record.opened) = (opened.label.take(), Some(Box::new(opened)));
                self.save(key);
                self.open(key);
            }
            (TaskStatus::Running, Outcome::Chose { targets, outputs }) => {
                task.record.chosen = targets;
                self.complete(key, outputs);
            }
            (TaskStatus::Running, Outcome::Turned { next, accumulator }) => {
                self.on_turn(key, next, accumulator)
            }
            (TaskStatus::Running, Outcome::Completed { outputs })
                if matches!(task.inner, Inner::Graph(_)) =>
            {
                self.on_graph_outputs(key, outputs)
            }
            (TaskStatus::Ready | TaskStatus::Running, Outcome::Completed { outputs }) => {
                self.complete(key, outputs)
            }
            (_, Outcome::Suspended { until, reason }) => self.pause(key, Pause::Timer, Some(until), reason),
            (_, Outcome::Asked { deadline, pause, reason }) => self.pause(key, pause, deadline, reason),
            (TaskStatus::Ready, Outcome::Called(calls)) => self.on_called(key, calls),
            (_, Outcome::Failed { error, checkpoint }) => {
                task.record.checkpoint = checkpoint.or(task.record.checkpoint.take());
                self.fail(key, error);
            }
            (status, other) => {
                self.fail(key, ErrorCode::Internal.because(format!("a {status} task cannot take {other:?}")))
            }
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
                _ if self.tasks[key].record.pause.is_some() => self.wake(key),
                TaskStatus::Retrying => self.retry(key),
                _ => self.fail(key, TaskError::timeout(self.node(key).timeout.unwrap_or_default())),
            }
            self.work_through_agenda();
        }
    }
}
