//! What the store holds about runs and tasks.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{
    Calls, Hash, Mishap, Packed, Pool, RunStatus, TaskError, TaskStatus, Timestamp, Token, Usage, is_default,
    trace::RunTrace,
};

/// The items and the values of a map are stored in pages of this many.
pub const PAGE_ITEMS: usize = 1024;

/// A large file is stored in pieces of this size.
pub const CHUNK_BYTES: usize = 4 << 20;

/// What was submitted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RunSpec {
    pub workflow: String,
    /// Where the submitter had the workflow, for `--reload`.
    pub file: PathBuf,
    /// The project's root, if that does not follow from the file.
    #[serde(default, skip_serializing_if = "is_default")]
    pub home: Option<PathBuf>,
    /// The project's root, if the run is kept in that project's own state folder, and so moves with it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kept_in: Option<PathBuf>,
    /// What `--model` said, for the same.
    pub model: Option<String>,
    pub plan: Hash,
    pub project: Project,
    pub parameters: Packed,
    /// The environment variables that the scheduler's expressions read.
    pub env: Packed,
    pub created_at: Timestamp,
    /// Tells this run from an earlier one with the same id.
    pub nonce: u64,
    pub trace: RunTrace,
    /// `wf server` submitted it. Such runs share one log of their ends and, embedded, one partition.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_served: bool,
    /// When a reload last read the files of a run that works in place. Code that was loaded before then is not to run it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reloaded_at: Timestamp,
    /// `wf prune` removes the run this long after its end, whatever age it is told.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retention: Option<Duration>,
    /// It has tasks that take signals.
    #[serde(default, skip_serializing_if = "is_default")]
    pub listens: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cause: Option<Box<Cause>>,
}

impl RunSpec {
    /// As it is in a project that has been moved or copied to `root`.
    #[must_use]
    pub fn moved_to(mut self, root: &Path) -> Self {
        let Some(old) = self.kept_in.take_if(|old| old != root) else { return self };
        let folder = if let Project::Folder(folder) = &mut self.project { Some(folder) } else { None };
        for path in [Some(&mut self.file), self.home.as_mut(), folder].into_iter().flatten() {
            if let Ok(inside) = path.strip_prefix(&old) {
                *path = root.iter().chain(inside).collect();
            }
        }
        Self { kept_in: Some(root.to_owned()), ..self }
    }

    /// What has started the run.
    pub fn trigger(&self) -> &str {
        self.cause.as_ref().map_or(if self.is_served { "api" } else { "manual" }, |cause| &cause.kind)
    }
}

/// The trigger that has started a run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    /// `cron`, `webhook`, `event` or `watch`
    pub kind: String,
    /// The name that its payload is kept under.
    pub signal: Option<String>,
    /// The workflows whose events have led to it, one after another.
    pub chain: Vec<String>,
}

/// The runs of one `--each`, whether or not they have been started.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    /// What all its runs share.
    pub spec: RunSpec,
    /// Blobs that each hold a list of run ids with their parameters, in row order.
    pub pages: Vec<Hash>,
}

/// Where a run's files are.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Project {
    Folder(PathBuf),
    /// A blob that holds a [`Snapshot`].
    Snapshot(Hash),
}

impl Project {
    pub fn is_in_place(&self) -> bool {
        matches!(self, Self::Folder(_))
    }
}

/// A project's files, by their paths from its root.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot(pub Vec<(PathBuf, SnapshotEntry)>);

impl Snapshot {
    pub fn into_chunks(self) -> impl Iterator<Item = Hash> {
        self.0.into_iter().flat_map(|(_, entry)| {
            if let SnapshotEntry::File { chunks, .. } = entry { chunks } else { Vec::new() }
        })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SnapshotEntry {
    Folder,
    File { chunks: Vec<Hash>, executable: bool },
    Link(PathBuf),
}

/// Where a run stands. Only its scheduler changes this.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunState {
    pub status: RunStatus,
    pub checked: bool,
    /// How often the run was resumed after it had ended.
    pub resumes: u32,
    pub progress: Progress,
    #[serde(skip_serializing_if = "is_default")]
    pub usage: Usage,
    #[serde(skip_serializing_if = "is_default")]
    pub ended_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub outputs: Option<Packed>,
    #[serde(skip_serializing_if = "is_default")]
    pub error: Option<TaskError>,
}

impl RunState {
    /// Whether there is no point in waiting for it with nobody to ask. A question that soon expires is waited out.
    pub fn rests(&self, now: Timestamp) -> bool {
        const SOON: Duration = Duration::from_secs(10);
        self.status.has_ended()
            || (self.status == RunStatus::Waiting
                && self.progress.deadline.is_none_or(|deadline| deadline > now + SOON))
    }
}

/// Enough to show a run's progress without reading its tasks.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub completed: usize,
    pub failed: usize,
    /// Skipped, aborted or cancelled.
    pub not_run: usize,
    /// The tasks known so far that have not ended. It grows when a map opens.
    pub remaining: usize,
    /// The tasks that wait for a person or a signal.
    #[serde(skip_serializing_if = "is_default")]
    pub asking: usize,
    /// When the first of those gives up, while the run is waiting.
    #[serde(skip_serializing_if = "is_default")]
    pub deadline: Option<Timestamp>,
    /// The pools that it has deliveries for.
    #[serde(skip_serializing_if = "is_default")]
    pub pools: Vec<Pool>,
    /// A few of the maps that are under way.
    #[serde(skip_serializing_if = "is_default")]
    pub maps: Vec<MapProgress>,
    /// A few of the tasks that wait for a timer, and why.
    #[serde(skip_serializing_if = "is_default")]
    pub delayed: Vec<(String, String)>,
}

impl Progress {
    /// Counts `change` more tasks that have ended with `status`.
    pub fn count(&mut self, status: TaskStatus, change: isize) {
        let count = match status {
            TaskStatus::Completed => &mut self.completed,
            TaskStatus::Failed => &mut self.failed,
            _ if status.has_ended() => &mut self.not_run,
            _ => return,
        };
        *count = count.saturating_add_signed(change);
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MapProgress {
    pub task: String,
    pub ended: usize,
    pub total: usize,
    pub tally: Tally,
}

/// How a map's items have ended, so that showing it need not read them all.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    pub completed: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub failed: usize,
    /// The paths of a few of those.
    #[serde(skip_serializing_if = "is_default")]
    pub some_failed: Vec<String>,
}

impl Tally {
    pub const MOST_NAMED: usize = 10;

    pub fn add(&mut self, path: &str, status: TaskStatus) {
        self.completed += usize::from(status == TaskStatus::Completed);
        if status == TaskStatus::Failed {
            self.failed += 1;
            self.some_failed.extend((self.failed <= Self::MOST_NAMED).then(|| path.to_owned()));
        }
    }
}

/// A task that has not started has no record.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskRecord {
    pub status: TaskStatus,
    pub attempts: u32,
    /// Attempts made before the last resume, which the retry policy does not count.
    #[serde(skip_serializing_if = "is_default")]
    pub earlier_attempts: u32,
    /// Drawn anew when the task is redone from scratch, to change its idempotency key.
    #[serde(skip_serializing_if = "is_default")]
    pub generation: u32,
    /// Workers lost while they held this attempt.
    #[serde(skip_serializing_if = "is_default")]
    pub losses: u32,
    /// The one delivery whose result counts.
    #[serde(skip_serializing_if = "is_default")]
    pub token: Option<Token>,
    /// When a delay ends, or when a task that holds others times out.
    #[serde(skip_serializing_if = "is_default")]
    pub wake_at: Option<Timestamp>,
    /// Its delivery was suspended, and is made again when this has come.
    #[serde(skip_serializing_if = "is_default")]
    pub pause: Option<Pause>,
    /// An answer or signal has come that its delivery may not have seen.
    #[serde(skip_serializing_if = "is_default")]
    pub is_woken: bool,
    /// Of its timeout, whose clock stands while a task inside it asks.
    #[serde(skip_serializing_if = "is_default")]
    pub time_left: Option<Duration>,
    /// It goes on to its `outputs` or its `error` once a worker has told of this.
    #[serde(skip_serializing_if = "is_default")]
    pub notice: Option<Mishap>,
    #[serde(skip_serializing_if = "is_default")]
    pub skips: Vec<Skip>,
    #[serde(skip_serializing_if = "is_default")]
    pub started_at: Option<Timestamp>,
    /// When the task could first have started. Kept only for its span, which a takeover may have to send again.
    #[serde(skip_serializing_if = "is_default")]
    pub span_start: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub ended_at: Option<Timestamp>,
    /// The task's templated id.
    #[serde(skip_serializing_if = "is_default")]
    pub label: Option<String>,
    /// For a step of a machine, its state.
    #[serde(skip_serializing_if = "is_default")]
    pub state: Option<Arc<str>>,
    /// For a step of a sequence, the `previous` value and the `accumulator` that it began with.
    #[serde(skip_serializing_if = "is_default")]
    pub carry: Option<Packed>,
    /// The tasks that a conditional chose.
    #[serde(skip_serializing_if = "is_default")]
    pub chosen: Vec<Arc<str>>,
    /// The task itself has failed with `error`, and its fallback was called.
    #[serde(skip_serializing_if = "is_default")]
    pub fell_back: bool,
    /// Of the task's definition when it started.
    #[serde(skip_serializing_if = "is_default")]
    pub fingerprint: Fingerprint,
    /// A digest of all the values that the task started with.
    #[serde(skip_serializing_if = "is_default")]
    pub basis: u64,
    /// How the task had ended before a resume put it in doubt. If its basis turns out the same, that stands.
    #[serde(skip_serializing_if = "is_default")]
    pub kept: Option<Box<TaskRecord>>,
    #[serde(skip_serializing_if = "is_default")]
    pub files_read: Vec<FilesRead>,
    /// Only its outputs were edited, and a worker is to deliver them from this.
    #[serde(skip_serializing_if = "is_default")]
    pub earlier_result: Option<Packed>,
    /// A map's item or a call's arguments, kept while its task is under way so that a restart need not load its page.
    #[serde(skip_serializing_if = "is_default")]
    pub item: Option<Packed>,
    #[serde(skip_serializing_if = "is_default")]
    pub opened: Option<Box<Opened>>,
    /// For a map, as its last attempt left it.
    #[serde(skip_serializing_if = "is_default")]
    pub tally: Option<Box<Tally>>,
    #[serde(skip_serializing_if = "is_default")]
    pub checkpoint: Option<Packed>,
    /// For an agent that has called tasks, those that it still waits for.
    #[serde(skip_serializing_if = "is_default")]
    pub calls: Option<Box<Calls>>,
    /// Its result is that of an identical, earlier task.
    #[serde(skip_serializing_if = "is_default")]
    pub is_cached: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub outputs: Option<Packed>,
    #[serde(skip_serializing_if = "is_default")]
    pub error: Option<TaskError>,
    /// The task failed, and its error policy lets the run go on.
    #[serde(skip_serializing_if = "is_default")]
    pub handled: bool,
    /// Why the task waits, or did not run.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub usage: Usage,
}

impl TaskRecord {
    /// A pending task may have a record too: what a resume has left it.
    pub fn has_begun(&self) -> bool {
        self.status != TaskStatus::Pending
            || self.token.is_some()
            || self.pause.is_some()
            || self.notice.is_some()
    }

    /// The outputs that a session shows, if its step says so.
    pub const NOTES: [&str; 3] = ["decision", "reason", "approver"];

    /// How it has ended, without its other values.
    #[must_use]
    pub fn ending(&self) -> Self {
        let Self { status, attempts, started_at, ended_at, fingerprint, handled, usage, .. } = *self;
        let (state, error, reason) = (self.state.clone(), self.error.clone(), self.reason.clone());
        let note = |name: &'static str| Some((name, self.outputs.as_ref()?.field(name)?.clone()));
        let outputs = Some(Packed::object(Self::NOTES.into_iter().filter_map(note)));
        Self {
            status,
            attempts,
            started_at,
            ended_at,
            fingerprint,
            handled,
            usage,
            state,
            error,
            reason,
            outputs,
            ..Self::default()
        }
    }

    /// Whether it has failed, and fails what holds it.
    pub fn is_unhandled_failure(&self) -> bool {
        self.status == TaskStatus::Failed && !self.handled
    }
}

/// How a task had ended before it was to run again.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Archived {
    pub record: TaskRecord,
    pub plan: Hash,
    /// The task's next record counts on from this one's attempts and usage.
    pub is_counted_on: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pause {
    Timer,
    Person,
    Signal,
    /// In a merge queue. It is woken as by an answer, but its run is not `waiting`.
    Turn,
}

/// What a `skip` output has said.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Skip {
    /// With none, all that follow.
    pub tasks: Vec<Arc<str>>,
    pub reason: String,
}

/// What a task that holds others worked out when it began. It stays the same through resumes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Opened {
    /// The inputs that tasks inside read; for a workflow, its parameters.
    pub inputs: Packed,
    /// A map's items: each page is a list, or a blob that holds one.
    pub pages: Vec<Packed>,
    pub items: usize,
    /// The accumulator's first value.
    #[serde(default, skip_serializing_if = "is_default")]
    pub accumulator: Option<Packed>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub label: Option<String>,
}

/// A page of a large map in which every item has ended. With it, a takeover need not hold those items' records.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SealedPage {
    pub values: Packed,
    pub succeeded: usize,
}

/// Digests of a task's definition, of the files that it names if they were there at submit, and of its declared outputs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint(pub u64, pub Option<u64>, pub u64);

/// What a `file` input has read whose path is known only once its task runs, and so is in no [`Fingerprint`]: that path
/// or glob from the project's root, and a digest of the files.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FilesRead(pub String, pub u64);

impl Fingerprint {
    /// False for a task that has never started, which has none.
    pub fn differs_from(self, other: Self) -> bool {
        self.gives_other_result(other) || self.gives_other_outputs(other)
    }

    pub fn gives_other_result(self, other: Self) -> bool {
        self != Self::default()
            && (self.0 != other.0 || self.1.zip(other.1).is_some_and(|(own, other)| own != other))
    }

    pub fn gives_other_outputs(self, other: Self) -> bool {
        self != Self::default() && self.2 != other.2
    }
}
