//! A `parallel`: it lets its branches go, and ends when enough of them have.

use wf_proto::{ErrorCode, Packed, TaskStatus};

use super::{
    Move, Run,
    failures::Failures,
    task::{Inner, TaskKey},
};

#[derive(Default)]
pub struct JoinRun {
    ended: usize,
    succeeded: usize,
}

impl Run {
    fn branches(&self, key: TaskKey) -> Vec<TaskKey> {
        let Some(join) = self.node(key).join() else { return Vec::new() };
        let graph = self.graph_around(key);
        join.branches.iter().filter_map(|&branch| self.sibling_key(graph, branch)).collect()
    }

    pub(super) fn enter_join(&mut self, key: TaskKey) {
        self.tasks[key].inner = Inner::Join(JoinRun::default());
        // Before any branch is considered, in case a resume has left it enough.
        self.agenda.push_back(Move::Advance(key));
        for branch in self.branches(key) {
            if self.tasks[branch].is_settled {
                self.on_branch_ended(key, branch);
            }
            self.let_go(self.graph_around(key), self.tasks[branch].node);
        }
    }

    pub(super) fn on_branch_ended(&mut self, key: TaskKey, branch: TaskKey) {
        let has_succeeded = self.tasks[branch].record.status == TaskStatus::Completed;
        if let Inner::Join(join) = &mut self.tasks[key].inner {
            (join.ended, join.succeeded) = (join.ended + 1, join.succeeded + usize::from(has_succeeded));
            self.agenda.push_back(Move::Advance(key));
        }
    }

    /// For a join that is decided. Those that it never let go share its fate.
    pub(super) fn stop_branches(&mut self, key: TaskKey) {
        for branch in self.branches(key) {
            let (join, path) = (&self.tasks[key].record, &self.tasks[key].path);
            let (status, reason) = match join.status {
                TaskStatus::Skipped => {
                    (TaskStatus::Skipped, format!("it is a branch of `{path}`, which was skipped"))
                }
                _ if join.error.is_some() => {
                    (TaskStatus::Aborted, format!("it is a branch of `{path}`, which failed"))
                }
                TaskStatus::Aborted => {
                    (TaskStatus::Aborted, format!("it is a branch of `{path}`, which was aborted"))
                }
                _ => (TaskStatus::Cancelled, format!("`{path}` no longer needs it")),
            };
            self.stop(branch, status, &reason);
        }
    }

    pub(super) fn advance_join(&mut self, key: TaskKey) {
        let (Inner::Join(run), Some(join)) = (&self.tasks[key].inner, self.node(key).join()) else { return };
        let (total, open, enough) = (join.branches.len(), join.branches.len() - run.ended, join.enough);
        if enough.map_or(open > 0, |enough| run.succeeded < enough && run.succeeded + open >= enough) {
            return;
        }
        let branches: Vec<_> = self.branches(key).into_iter().map(|branch| &self.tasks[branch]).collect();
        let mut failures = Failures::default();
        let counts = |record: &wf_proto::TaskRecord| {
            record.status == TaskStatus::Failed && (enough.is_some() || !record.handled)
        };
        branches
            .iter()
            .filter(|branch| counts(&branch.record))
            .for_each(|branch| failures.add(&branch.path, &branch.record));
        let aborted = branches.iter().find(|branch| branch.record.status == TaskStatus::Aborted);
        let summary = match enough {
            Some(enough) if run.succeeded < enough => {
                format!("{enough} of its {total} branches had to succeed, and no longer can")
            }
            None if failures.count > 0 || aborted.is_some() => {
                format!("{} of its {total} branches failed", failures.count)
            }
            _ => {
                let values = branches
                    .iter()
                    .map(|branch| self.plan.nodes[branch.node].value_of(&branch.record))
                    .collect();
                let result = self.packer.shrink(Packed::List(values));
                self.stop_branches(key);
                return self.close(key, vec![("result", result)]);
            }
        };
        match aborted {
            _ if failures.count > 0 => self.fail(key, failures.to_error(&format!("{summary}; "))),
            Some(branch) => {
                self.end_unrun(key, TaskStatus::Aborted, format!("its branch `{}` was aborted", branch.path))
            }
            None => {
                self.fail(key, ErrorCode::TaskFailed.because(format!("{summary}: too many were skipped")))
            }
        }
    }
}
