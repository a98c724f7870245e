//! What tasks make in their worktrees, on its way onto a branch.
//!
//! Each such task has one [`Changeset`] row, which only the holder of its delivery writes. `queue` keeps the rows in order,
//! and `turns` says what each may do next. `packs` carries commits between disks, and `home` the submitter's branches.

mod home;
mod packs;
mod queue;
mod turns;

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use wf_proto::{Hash, Packed, RunId, Skip, TaskError, Timestamp, Value, codec};

pub use self::{
    home::Line,
    packs::Objects,
    queue::{Entry, MergeQueue, Seat},
    turns::{Turn, turns},
};
pub use crate::git::name_files;
use crate::{Backend, Guard, Result, Txn, layout};

/// The trailers by which git alone tells whose a landed commit is.
pub const RUN_TRAILER: &str = "Wf-Run";
pub const TASK_TRAILER: &str = "Wf-Task";

/// `wf/RUN/WHAT-MARK`, where the start of `mark` tells it from others of that name.
pub fn branch_of(run: &RunId, what: &str, mark: &str) -> String {
    let slug = |text: &str| {
        let words = text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
        let slug = words.collect::<Vec<_>>().join("-");
        slug[..slug.floor_char_boundary(100)].to_owned()
    };
    format!("wf/{}/{}-{}", slug(run.as_str()), slug(what), &mark[..6])
}

/// All that a worktree holds.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Work {
    /// The change is what differs from this commit.
    pub base: String,
    /// The task's own last commit.
    pub committed: String,
    /// That, or one on top of it with what the task has not committed.
    pub head: String,
    pub tree: String,
    /// Of a pack of `head`, unless the run works in place.
    pub pack: Vec<Hash>,
    /// The commit that this pack adds to.
    pub needs: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Changeset {
    /// Tells each write from the one before.
    pub serial: u64,
    /// The task's idempotency key. With another, the task starts over.
    pub key: String,
    pub task: String,
    pub title: String,
    pub branch: String,
    pub into: Option<String>,
    /// Without its login.
    pub remote: Option<String>,
    /// The queue's id, if it is to land.
    pub queue: Option<String>,
    /// What the next delivery of the task, or of one that it calls, goes on from.
    pub work: Work,
    /// What its branch holds.
    pub change: Work,
    pub files: Vec<String>,
    pub made: Option<Made>,
    pub state: State,
    /// The commits that may have landed, though nobody has heard of it.
    pub offered: Vec<String>,
    /// The files that have had conflicts, each with how many lines of its own look like the middle of one.
    pub conflicted: BTreeMap<String, usize>,
    pub checks: u32,
    pub queued_at: Option<Timestamp>,
    pub landed_at: Option<Timestamp>,
}

/// What the task has ended with, and need not pay for again.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Made {
    /// A digest of its definition and of what it was given.
    pub basis: u64,
    pub outputs: Packed,
    pub skips: Vec<Skip>,
    pub message: String,
    /// How often its `on_conflict` has run since it was last refused.
    pub mendings: usize,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    #[default]
    Working,
    /// It is on its branch, and in no queue.
    Kept,
    /// It changes nothing.
    Empty,
    Queued(Queued),
    /// It has left the queue, and its `on_conflict` is the call with this number.
    Mending {
        call: usize,
        conflict: Conflict,
    },
    Refused(String),
    Landed(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Queued {
    pub seat: Seat,
    pub trial: Option<Trial>,
}

/// The changeset, rebased.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub onto: String,
    /// With a conflict, it holds the markers.
    pub commit: String,
    /// A digest of the command that the verdict is of.
    pub check: u64,
    pub verdict: Verdict,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Open,
    Passed,
    /// All of it is there already.
    Empty,
    Conflict(Conflict),
    Failed(TaskError),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Conflict {
    /// The tree with the markers.
    pub tree: String,
    pub files: Vec<String>,
    /// Their versions, as `git update-index --index-info` reads them.
    pub stages: Vec<String>,
}

/// A branch that a task has made, or landed on.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct BranchMove {
    pub branch: String,
    pub to: Work,
    /// The remote and its branch, where the history may be.
    pub source: Option<(String, String)>,
}

/// A changeset, with how the store had it.
#[derive(Clone, Default)]
pub struct Held {
    pub row: Changeset,
    pub stored: Option<Bytes>,
}

impl Work {
    pub fn is_empty(&self) -> bool {
        self.head == self.base
    }
}

impl Changeset {
    pub fn queued(&self) -> Option<&Queued> {
        if let State::Queued(queued) = &self.state { Some(queued) } else { None }
    }

    pub fn trial(&self) -> Option<&Trial> {
        self.queued()?.trial.as_ref()
    }

    pub fn landed(&self) -> Option<&String> {
        if let State::Landed(commit) = &self.state { Some(commit) } else { None }
    }

    pub fn has_branch(&self) -> bool {
        !matches!(self.state, State::Landed(_) | State::Empty) && !self.change.is_empty()
    }

    pub fn source(&self) -> Option<(String, String)> {
        self.remote.clone().zip(self.into.clone())
    }

    pub fn status(&self) -> &'static str {
        match (&self.state, self.trial().map(|trial| &trial.verdict)) {
            (State::Working, _) => "unfinished",
            (State::Kept, _) => "kept",
            (State::Empty, _) => "empty",
            (State::Mending { .. }, _) => "mending",
            (State::Refused(_), _) => "refused",
            (State::Landed(_), _) => "landed",
            (_, None) => "waiting",
            (_, Some(Verdict::Open)) => "checking",
            (_, Some(Verdict::Passed | Verdict::Empty)) => "passed",
            (_, Some(Verdict::Conflict(_))) => "conflicting",
            (_, Some(Verdict::Failed(_))) => "failing",
        }
    }

    /// As commands and tasks are shown it.
    pub fn to_value(&self, run: &RunId) -> Value {
        let time = |at: Option<Timestamp>| at.map(|at| at.to_string()).into();
        let reason = if let State::Refused(reason) = &self.state { Some(reason.as_str()) } else { None };
        Value::object([
            ("run_id", run.as_str().into()),
            ("task", self.task.as_str().into()),
            ("title", self.title.as_str().into()),
            ("status", self.status().into()),
            ("reason", reason.into()),
            ("into", self.into.as_deref().into()),
            ("branch", self.has_branch().then_some(self.branch.as_str()).into()),
            ("base", self.change.base.as_str().into()),
            ("commit", self.landed().unwrap_or(&self.change.head).as_str().into()),
            ("files", self.files.iter().map(|file| Value::from(file.as_str())).collect()),
            ("checks", self.checks.into()),
            ("queued_at", time(self.queued_at)),
            ("landed_at", time(self.landed_at)),
        ])
    }
}

impl Held {
    /// The write of the row as it is now, which holds if the store's is unchanged; and what is then held.
    pub fn writing(&self, run: &RunId) -> (Txn, Self) {
        let (table, row) =
            (layout::changesets(run), Changeset { serial: fastrand::u64(..), ..self.row.clone() });
        let mut txn = Txn::guarded([Guard::unchanged(&table, &row.task, self.stored.clone())]);
        txn.put(&table, &row.task, &row);
        (txn, Self { stored: Some(codec::encode(&row)), row })
    }
}

impl Backend {
    /// That of the first of `tasks` that has one.
    pub async fn changeset(&self, run: &RunId, tasks: Vec<String>) -> Result<Option<Held>> {
        let found = self.store.get_all(&layout::changesets(run), tasks).await?.into_iter().flatten().next();
        found.map(|bytes| Ok(Held { row: codec::decode(&bytes)?, stored: Some(bytes) })).transpose()
    }

    /// In the order in which they landed, and then the others.
    pub async fn changesets(&self, run: &RunId) -> Result<Vec<Changeset>> {
        let mut all: Vec<Changeset> =
            self.store.table(&layout::changesets(run)).await?.into_values().collect();
        all.sort_by_key(|row| (row.landed_at.is_none(), row.landed_at, row.queued_at));
        Ok(all)
    }
}
