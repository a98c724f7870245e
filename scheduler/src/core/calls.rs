//! The tasks that an agent calls run inside it. It waits for them without a slot, and is then delivered again.

use wf_proto::{Calls, Packed, TaskRecord, TaskStatus, Value};
use wf_workflow::plan::{call_numbers, call_path};

use super::{
    Move, Run,
    task::{Inner, TaskKey},
};

impl Run {
    pub(super) fn on_called(&mut self, key: TaskKey, calls: Calls) {
        let task = &self.tasks[key];
        if task.record.calls.as_ref().is_some_and(|earlier| earlier.conversation != calls.conversation) {
            let path = task.path.clone();
            call_numbers(&self.stored, &path)
                .into_iter()
                .for_each(|(number, id)| self.erase(&call_path(&path, number, &id)));
        }
        self.transition(key, TaskStatus::Waiting);
        let reason = match &calls.pending[..] {
            [only] => format!("it waits for its call of `{}`", only.task),
            several => format!("it waits for {} calls", several.len()),
        };
        let record = &mut self.tasks[key].record;
        (record.reason, record.calls) = (Some(reason), Some(calls.into()));
        self.save(key);
        self.enter_calls(key);
    }

    pub(super) fn enter_calls(&mut self, key: TaskKey) {
        let Some(calls) = self.tasks[key].record.calls.clone() else { return };
        let mut children = Vec::new();
        for call in calls.pending {
            let Some(node) = self.plan.callee(self.tasks[key].node, &call.task) else { continue };
            let child = self.create(
                node,
                call_path(&self.tasks[key].path, call.number, &call.task),
                Some(key),
                call.number,
            );
            // The call of that number in another conversation has another idempotency key.
            let record = &mut self.tasks[child].record;
            (record.item, record.generation) = (Some(call.arguments), calls.conversation as u32);
            children.push(child);
        }
        self.tasks[key].inner = Inner::Calls(children.clone());
        children.into_iter().for_each(|child| self.take_up(child));
        self.agenda.push_back(Move::Advance(key));
    }

    /// A call that has halted the run is to be made again by a resume, so the agent does not hear of it.
    pub(super) fn advance_calls(&mut self, key: TaskKey) {
        if self.node(key).streams() {
            return self.advance_chunk(key);
        }
        let children = self.tasks[key].inner.children();
        if self.halt.is_some() || children.iter().any(|&child| !self.tasks[child].is_settled) {
            return;
        }
        let ended = children.iter().map(|&child| {
            let task = &self.tasks[child];
            let ending = match task.record.status {
                TaskStatus::Completed => ("value", self.node(child).value_of(&task.record)),
                _ => ("error", Packed::inline(&why_not(&task.record))),
            };
            Packed::object([("number", Packed::inline(&task.index.into())), ending])
        });
        let ended = Packed::List(ended.collect());
        let ended = self.packer.shrink(ended);
        self.leave_attempt(key);
        let record = &mut self.tasks[key].record;
        let Some(calls) = &mut record.calls else { return };
        calls.pending.clear();
        record.checkpoint = Some(Packed::object([
            ("conversation", Packed::inline(&calls.conversation.into())),
            ("ended", ended),
        ]));
        self.continue_attempt(key);
        self.save(key);
    }
}

pub(super) fn why_not(record: &TaskRecord) -> Value {
    match (&record.error, &record.reason) {
        (Some(error), _) => error.message.as_str().into(),
        (_, reason) => format!("it was {}: {}", record.status, reason.as_deref().unwrap_or_default()).into(),
    }
}
