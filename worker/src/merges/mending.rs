//! A conflict: the changeset leaves the queue, its `on_conflict` works in the conflicted tree, and what that makes queues anew.

use wf_backend::{
    Txn,
    merges::{Changeset, Conflict, State, Work, name_files},
};
use wf_proto::{Call, Calls, ErrorCode, Outcome, Packed, TaskError, Value};
use wf_workflow::plan::Worktree;

use super::{
    landing::Landing,
    rebase::{marked_files, own_middles},
};
use crate::kinds::Done;

/// Each further conflict means that another changeset has landed meanwhile, but each also costs a call.
const MOST_MENDINGS: usize = 25;

pub fn listed(files: &[String]) -> Value {
    files.iter().map(|file| Value::from(file.as_str())).collect()
}

pub fn markers_in(files: &[String]) -> TaskError {
    let message = format!("conflict markers are left in {}", name_files(files));
    ErrorCode::Conflict.because(message).with("files", listed(files))
}

impl Landing<'_> {
    fn conflict_error(&self, files: &[String], more: &str) -> TaskError {
        let message =
            format!("the changes conflict with {} in {}{more}", self.target.name(), name_files(files));
        ErrorCode::Conflict.because(message).with("files", listed(files))
    }

    /// `commit` has the markers, on top of `onto`.
    pub(super) async fn on_conflict(
        &mut self,
        onto: String,
        commit: String,
        conflict: Conflict,
        checkpoint: &Value,
    ) -> Done<()> {
        let work = Work {
            base: onto.clone(),
            committed: onto,
            head: commit,
            tree: conflict.tree.clone(),
            ..Work::default()
        };
        self.target.obtain_work(&work).await?;
        let counted = conflict.clone();
        self.held
            .row
            .conflicted
            .extend(self.target.git().aside(move |git| Ok(own_middles(git, &counted))).await?);
        let Some(made) = self.held.row.made.as_mut().filter(|_| self.merge.on_conflict.is_some()) else {
            return Err(self.conflict_error(&conflict.files, "").into());
        };
        made.mendings += 1;
        if made.mendings > MOST_MENDINGS {
            return Err(self
                .conflict_error(&conflict.files, &format!(", after {MOST_MENDINGS} conflicts were mended"))
                .into());
        }
        // It counts on from an agent's own calls.
        let numbers = checkpoint.at("ended").items().iter().filter_map(|ended| ended.at("number").as_u64());
        let call = numbers.max().map_or(0, |last| last as usize + 1);
        self.attempt.log.note(&self.conflict_error(&conflict.files, "").message);
        self.held.row.work = work;
        self.leave(State::Mending { call, conflict }, Txn::default()).await?;
        self.take_mended(checkpoint).await
    }

    /// Calls the `on_conflict`, or takes what that has made.
    pub(super) async fn take_mended(&mut self, checkpoint: &Value) -> Done<()> {
        let State::Mending { call, conflict } = self.held.row.state.clone() else { return Ok(()) };
        let Some(handler) = self.merge.on_conflict else {
            return Err(self.conflict_error(&conflict.files, "").into());
        };
        let (id, row) = (&self.attempt.plan.nodes[handler].id, &self.held.row);
        let is_its = |ended: &&Value| ended.at("number").as_u64() == Some(call as u64);
        let Some(ended) = checkpoint.at("ended").items().iter().find(is_its) else {
            let values = [
                listed(&conflict.files),
                self.target.name().into(),
                row.task.as_str().into(),
                row.title.as_str().into(),
            ];
            let about = Value::object(Worktree::CONFLICT_FIELDS.into_iter().zip(values));
            let arguments = Packed::object([(Worktree::CONFLICT, Packed::inline(&about))]);
            let conversation = checkpoint.at("conversation").as_u64().unwrap_or_default();
            return Err(Outcome::Called(Calls {
                conversation,
                pending: vec![Call { number: call, task: id.clone(), arguments }],
            })
            .into());
        };
        if let Some(cause) = ended.get("error") {
            return Err(self
                .conflict_error(&conflict.files, &format!(", and `{id}` failed: {cause}"))
                .into());
        }
        let (work, conflicted) = (row.work.clone(), row.conflicted.clone());
        self.target.obtain_work(&work).await?;
        let left = self
            .target
            .git()
            .aside(move |git| marked_files(git, &work.base, &work.tree, &conflicted))
            .await?;
        if !left.is_empty() {
            return Err(self
                .conflict_error(&conflict.files, &format!(", and after `{id}`, {}", markers_in(&left)))
                .into());
        }
        let mut row = Changeset { change: self.held.row.work.clone(), ..self.held.row.clone() };
        let txn = self.attempt.describe_change(self.target, &mut row).await?;
        if row.files.is_empty() && self.held.row.files.iter().any(|file| !conflict.files.contains(file)) {
            let undone = format!(", and `{id}` has undone all of them, also where nothing conflicts");
            return Err(self.conflict_error(&conflict.files, &undone).into());
        }
        self.attempt.leave_persons_branch(self.target, &mut self.held.row).await?;
        row.branch.clone_from(&self.held.row.branch);
        row.state = if row.files.is_empty() { State::Empty } else { State::Kept };
        // One that has nothing left is removed where it stands.
        self.target
            .show(&Changeset {
                state: row.state.clone(),
                ..if row.has_branch() { &row } else { &self.held.row }.clone()
            })
            .await?;
        self.held.row = row;
        Ok(self.attempt.write_row(self.held, txn).await?)
    }
}
