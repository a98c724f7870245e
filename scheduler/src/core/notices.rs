//! `on_error.notify`: a task that fails or recovers first has a worker tell of that, and then goes on as it would have.

use wf_proto::{Mishap, Packed, TaskError};

use super::{Run, task::TaskKey};

impl Run {
    /// True if the task has something to tell, and now waits for that.
    pub(super) fn tells(
        &mut self,
        key: TaskKey,
        mishap: Mishap,
        ending: Result<&Packed, &TaskError>,
    ) -> bool {
        if !self.node(key).tells_of(mishap) || self.halt.is_some() {
            return false;
        }
        self.leave_attempt(key);
        let record = &mut self.tasks[key].record;
        record.notice = Some(mishap);
        match ending {
            Ok(outputs) => record.outputs = Some(outputs.clone()),
            Err(error) => record.error = Some(error.clone()),
        }
        self.save(key);
        self.enqueue(key);
        true
    }

    /// However the telling has ended.
    pub(super) fn on_told(&mut self, key: TaskKey) {
        let record = &mut self.tasks[key].record;
        match (record.notice, record.error.clone()) {
            (Some(Mishap::Failure | Mishap::Retry), Some(error)) => self.apply_policies(key, error),
            _ => {
                let outputs = record.outputs.take().unwrap_or_default();
                self.end_completed(key, outputs);
            }
        }
    }
}
