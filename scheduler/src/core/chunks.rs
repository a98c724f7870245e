//! `on_chunk` runs inside the task that streams, one chunk at a time, while that task's delivery goes on.

use wf_proto::{Call, Calls, ChunkEnd, ErrorCode, Hash, TaskError, TaskStatus, Token, codec};
use wf_workflow::plan::call_path;

use super::{
    Effect, Run,
    task::{Inner, TaskKey},
};

impl Run {
    pub(super) fn on_chunk(&mut self, token: &Token, call: Call) {
        let Some(&(key, _)) = self.deliveries.get(token) else { return };
        let (path, digest) =
            (call_path(&self.tasks[key].path, call.number, &call.task), Hash::short(&codec::encode(&call)));
        // One that a lost worker has sent may still be under way.
        for earlier in std::mem::take(&mut self.tasks[key].inner).children() {
            self.stop(earlier, TaskStatus::Aborted, "its stream has started again");
            self.release(earlier);
        }
        // What an earlier attempt has done with the same chunk stands.
        let is_void = self.stored.get(&path).is_some_and(|record| {
            record.status != TaskStatus::Completed || record.generation != digest as u32
        });
        if is_void {
            self.erase(&path);
        }
        self.tasks[key].record.calls = Some(Calls { conversation: digest, pending: vec![call] }.into());
        self.save(key);
        self.enter_calls(key);
    }

    /// Tells the delivery that waits for it how the call has ended.
    pub(super) fn advance_chunk(&mut self, key: TaskKey) {
        let Some(&child) = self.tasks[key].inner.children().first() else { return };
        let (task, is_tolerated) = (&self.tasks[child], self.node(child).on_error.is_continue());
        if !task.is_settled {
            return;
        }
        let error = match task.record.status {
            TaskStatus::Completed | TaskStatus::Skipped => None,
            TaskStatus::Failed if is_tolerated && self.halt.is_none() => None,
            _ => Some(
                ErrorCode::TaskFailed
                    .because(format!("`{}` failed: {}", task.path, super::calls::why_not(&task.record)))
                    .with(TaskError::FAILED_TASKS, vec![task.path.as_str().into()]),
            ),
        };
        let end = ChunkEnd { number: task.index, error };
        self.release(child);
        let task = &mut self.tasks[key];
        task.inner = Inner::None;
        task.record.calls.iter_mut().for_each(|calls| calls.pending.clear());
        self.effects.extend(task.record.token.clone().map(|token| Effect::ChunkEnded(token, end)));
        self.save(key);
    }
}
