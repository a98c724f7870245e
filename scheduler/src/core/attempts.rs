//! Deliveries, and what follows when an attempt fails, is suspended or loses its worker.

use std::{sync::LazyLock, time::Duration};

use wf_proto::{
    Delivery, ErrorCode, Lane, Outcome, Phase, Report, TaskError, TaskStatus, Timestamp, Token, Usage,
    first_line, format_duration, measure::Measure,
};
use wf_workflow::plan::{ErrorMatch, OnError, RetryPolicy};

use super::{
    Dispatch, Effect, Run,
    task::{Idle, TaskKey},
};

/// After this many lost workers a delivery runs alone, so that a further loss is its own doing.
const LOSSES_BEFORE_ALONE: u32 = 2;

/// For a model call with no policy of its own.
static MODEL_RETRIES: LazyLock<RetryPolicy> = LazyLock::new(|| {
    let retry_on = [ErrorCode::Transient, ErrorCode::Validation]
        .map(|code| ErrorMatch { code: Some(code), pattern: None });
    RetryPolicy { retry_on: retry_on.into(), ..RetryPolicy::default() }
});

impl Run {
    /// What a delivery of the task asks for. It follows from the record, so it survives a restart.
    fn phase(&self, key: TaskKey) -> Phase {
        if let Some(mishap) = self.tasks[key].record.notice {
            return Phase::Notify(mishap);
        }
        match self.tasks[key].record.status {
            TaskStatus::Pending => Phase::Gate,
            TaskStatus::Running if key == self.root => {
                let children = self.tasks[key].inner.children().into_iter().map(|child| &self.tasks[child]);
                Phase::Check {
                    finished: children
                        .filter(|child| child.record.status.has_ended())
                        .map(|child| child.node)
                        .collect(),
                }
            }
            TaskStatus::Running => Phase::Open,
            _ => Phase::Execute,
        }
    }

    fn lane(&self, key: TaskKey) -> Lane {
        let pool = if key == self.root { self.plan.pool_to_check() } else { None };
        Lane {
            pool: pool.unwrap_or(&self.node(key).pool).clone(),
            kind: self.node(key).slot_kind(&self.phase(key)),
        }
    }

    pub(super) fn begin_attempt(&mut self, key: TaskKey) {
        self.tasks[key].record.attempts += 1;
        if self.node(key).step().is_some() { self.continue_attempt(key) } else { self.begin_inside(key) }
    }

    /// Of a task that holds others, only what has not completed runs again.
    pub(super) fn retry(&mut self, key: TaskKey) {
        if self.node(key).step().is_none() {
            self.reopen_inside(key);
        }
        self.begin_attempt(key);
    }

    pub(super) fn continue_attempt(&mut self, key: TaskKey) {
        self.transition(key, TaskStatus::Ready);
        self.tasks[key].record.reason = None;
        self.enqueue(key);
    }

    pub(super) fn enqueue(&mut self, key: TaskKey) {
        self.set_idle(key, Some(Idle::Queued));
        self.tasks[key].wants_slot = true;
        let ready = &mut self.lanes.entry(self.lane(key)).or_default().ready;
        if key == self.root { ready.push_front(key) } else { ready.push_back(key) }
    }

    /// Whether [`Run::dispatch`] may have something to do.
    pub fn has_ready(&self, lane: &Lane) -> bool {
        let may_go = |key: &TaskKey| self.state.checked || *key == self.root;
        self.halt.is_none()
            && !self.has_ended()
            && self.lanes.get(lane).and_then(|queue| queue.ready.front()).is_some_and(may_go)
    }

    /// Hands out one delivery for `lane`, if there is one. The caller decides how many may be under way.
    pub fn dispatch(&mut self, lane: &Lane, now: Timestamp) -> bool {
        self.now = now;
        while self.has_ready(lane)
            && let Some(key) = self.lanes.get_mut(lane).and_then(|queue| queue.ready.pop_front())
        {
            // A task that was stopped while it queued is left in the queue.
            if self.tasks.get_mut(key).is_some_and(|task| std::mem::take(&mut task.wants_slot)) {
                let token = Token::new(&self.tasks[key].path, self.random.u64(..));
                self.tasks[key].record.token = Some(token.clone());
                self.set_idle(key, None);
                self.adopt_delivery(key);
                self.save(key);
                let dispatch = self.describe(&token);
                self.effects.extend(dispatch.map(Effect::Deliver));
                self.work_through_agenda();
                return true;
            }
        }
        false
    }

    /// The message of a delivery that is under way, also for publishing it again.
    pub fn describe(&mut self, token: &Token) -> Option<Dispatch> {
        let (key, lane) = self.deliveries.get(token)?.clone();
        let phase = self.phase(key);
        let scope = self.scope(key, &phase);
        let task = &self.tasks[key];
        let is_retry = task.record.attempts > task.record.earlier_attempts + 1;
        let delivery = Delivery {
            plan: self.spec.plan.clone(),
            project: self.spec.project.clone(),
            reloaded_at: self.spec.reloaded_at,
            node: task.node,
            phase,
            attempt: task.record.attempts.max(1),
            key_seed: self.key_seed(key),
            offered_at: self.now,
            scope: self.packer.fit_message(scope),
            checkpoint: task.record.checkpoint.clone(),
            earlier_result: task.record.earlier_result.clone().filter(|_| !is_retry),
            is_retry,
            alone: task.record.losses >= LOSSES_BEFORE_ALONE,
        };
        let span = self.traced.then(|| self.spec.trace.task(&task.path, self.state.resumes));
        Some(Dispatch { token: token.clone(), lane, delivery, span })
    }

    pub(super) fn key_seed(&self, key: TaskKey) -> u64 {
        self.lineage(key)
            .fold(self.spec.nonce, |seed, (_, task)| seed.wrapping_add(task.record.generation.into()))
    }

    pub(super) fn adopt_delivery(&mut self, key: TaskKey) {
        if let Some(token) = self.tasks[key].record.token.clone() {
            let lane = self.lane(key);
            self.lanes.entry(lane.clone()).or_default().outstanding += 1;
            self.deliveries.insert(token, (key, lane));
        }
    }

    /// From here on, a result under the task's token does not count.
    pub(super) fn withdraw_delivery(&mut self, key: TaskKey) -> Option<Token> {
        let token = self.tasks[key].record.token.take()?;
        let (_, lane) = self.deliveries.remove(&token)?;
        self.lanes.entry(lane).or_default().outstanding -= 1;
        Some(token)
    }

    /// Counts `usage` for the run and the delivery's task, and returns that task.
    fn count_usage(&mut self, token: &Token, usage: Usage) -> Option<TaskKey> {
        self.state.usage += usage;
        self.effects.extend((usage.calls > 0).then_some(Effect::Measure(Measure::Used(usage))));
        // A late report is normal: its task was cancelled, timed out or redone meanwhile.
        let &(key, _) = self.deliveries.get(token)?;
        self.tasks[key].record.usage += usage;
        Some(key)
    }

    pub(super) fn on_turn_ended(&mut self, token: &Token, usage: Usage) {
        let Some(key) = self.count_usage(token, usage) else { return };
        // A long agent meets many passing faults. Unless it has a policy, only those in a row count.
        let has_policy =
            self.node(key).retry.is_some() || matches!(self.node(key).on_error, OnError::Modify(_));
        let record = &mut self.tasks[key].record;
        if !has_policy && record.error.as_ref().is_some_and(|error| error.code == ErrorCode::Transient) {
            record.earlier_attempts = record.attempts - 1;
        }
        self.save(key);
    }

    pub(super) fn on_report(
        &mut self,
        Report { token, outcome, started_at, label, usage, is_cached, skips, files_read }: Report,
    ) {
        let Some(key) = self.count_usage(&token, usage) else { return };
        self.withdraw_delivery(key);
        let record = &mut self.tasks[key].record;
        if record.status == TaskStatus::Ready && record.notice.is_none() {
            record.started_at.get_or_insert(started_at);
            (record.label, record.skips, record.files_read) = (label, skips, files_read);
            record.is_cached = is_cached && record.usage.calls == 0;
            record.earlier_result.take_if(|_| matches!(outcome, Outcome::Completed { .. }));
        }
        self.on_delivery_ended(key, outcome);
    }

    fn on_delivery_ended(&mut self, key: TaskKey, outcome: Outcome) {
        match outcome {
            // The run's check has failed, so not even a hook may start.
            Outcome::Failed { error, .. } if key == self.root => self.fail_attempt(key, error),
            outcome => self.on_outcome(key, outcome),
        }
    }

    pub(super) fn on_loss(&mut self, token: &Token, counts: bool) {
        let Some(&(key, _)) = self.deliveries.get(token) else { return };
        self.withdraw_delivery(key);
        self.effects.push(Effect::Revoke(token.clone()));
        let record = &mut self.tasks[key].record;
        record.losses += u32::from(counts);
        if counts && record.losses > LOSSES_BEFORE_ALONE {
            let message = format!(
                "{} workers were lost while they ran this task, the last with nothing else running",
                record.losses
            );
            return self.on_delivery_ended(key, ErrorCode::Crashed.because(message).into());
        }
        self.save(key);
        self.enqueue(key);
    }

    /// The policy by which the task gets another attempt, if it does.
    pub(super) fn retry_policy(&self, key: TaskKey, error: &TaskError) -> Option<&RetryPolicy> {
        let (node, record) = (self.node(key), &self.tasks[key].record);
        let prompt = node.prompt().filter(|_| !error.details.contains_key(TaskError::AT));
        let is_recoverable = error.details.get(TaskError::RECOVERABLE) != Some(&false.into());
        let policy = node.retry.as_ref().or(prompt.map(|_| &*MODEL_RETRIES));
        let policy = policy.filter(|_| record.status != TaskStatus::Pending && is_recoverable)?;
        let failures = record.attempts - record.earlier_attempts;
        let is_unrepairable =
            error.code == ErrorCode::Validation && prompt.is_some_and(|prompt| !prompt.repairs);
        // A modification gets one try even where a plain repeat would be pointless.
        let modifies = matches!(node.on_error, OnError::Modify(_)) && failures == 1 && !policy.aborts(error);
        (modifies || (failures < policy.max_attempts && policy.retries(error) && !is_unrepairable))
            .then_some(policy)
    }

    /// Sets the timer for another attempt, if the task's policy gives it one.
    pub(super) fn retries_later(&mut self, key: TaskKey, error: &TaskError) -> bool {
        let chance = self.random.f64();
        let Some(policy) = self.retry_policy(key, error) else { return false };
        let (node, record) = (self.node(key), &self.tasks[key].record);
        let failures = record.attempts - record.earlier_attempts;
        // Waiting does not improve a reply, so an unfit one goes straight back unless the task says otherwise.
        let at_once = node.retry.is_none() && error.code == ErrorCode::Validation;
        let delay = if at_once { Duration::ZERO } else { policy.delay(failures, chance) };
        let (most, cause) = (policy.max_attempts.max(failures + 1), first_line(&error.message));
        let reason = format!(
            "attempt {failures} of {most} failed ({cause}); the next follows after {}",
            format_duration(delay)
        );
        self.effects.push(Effect::Measure(Measure::Retried));
        self.leave_attempt(key);
        let record = &mut self.tasks[key].record;
        (record.error, record.outputs) = (Some(error.clone()), None);
        record.reason = Some(reason);
        self.transition(key, TaskStatus::Retrying);
        self.set_timer(key, Some(self.now + delay));
        self.set_idle(key, Some(Idle::Asleep));
        self.save(key);
        true
    }
}
