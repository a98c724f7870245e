//! What clients, schedulers and workers tell each other.

use std::{path::PathBuf, sync::Arc};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    Hash, NodeId, Opened, Packed, Pause, Pool, Project, RunId, RunSpec, Skip, Slots, TaskError, Timestamp,
    Token, Usage, is_default,
};

/// The part of a task that is to be done.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// Before a run's first task: are the keys there, and do the functions import?
    Check { finished: Vec<NodeId> },
    /// Decide which of the task's conditional dependencies count.
    Conditions,
    /// Decide whether the task runs at all.
    Gate,
    /// Resolve the inputs of a task that holds other tasks.
    Open,
    /// Run a step.
    Execute,
    /// After a step of a loop, machine or accumulating map, which was in the state with this index: what next?
    Turn { state: usize },
    /// Compute the outputs of a task that holds other tasks.
    Close,
    /// Make a failed task's outputs from those of its fallback.
    StandIn,
    /// Send what `on_error.notify` lists for this.
    Notify(Mishap),
}

/// What `on_error.notify` tells of.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mishap {
    Failure,
    /// An attempt has failed, and another one or a fallback follows.
    Retry,
    Recovery,
}

impl Mishap {
    pub fn name(self) -> &'static str {
        match self {
            Self::Failure => "failure",
            Self::Retry => "retry",
            Self::Recovery => "recovery",
        }
    }
}

/// One hand-over of work. Its run and token travel beside it, in the message's headers.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub plan: Hash,
    pub project: Project,
    /// See [`RunSpec::reloaded_at`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub reloaded_at: Timestamp,
    pub node: NodeId,
    pub phase: Phase,
    pub attempt: u32,
    /// The idempotency key is made of this and the task's path.
    pub key_seed: u64,
    pub offered_at: Timestamp,
    /// The values that the phase reads, and no others.
    pub scope: Packed,
    /// What the previous attempt left for this one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub checkpoint: Option<Packed>,
    /// What stands in for the step's work, if its outputs can be made of it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub earlier_result: Option<Packed>,
    /// An earlier attempt has failed since the run was last resumed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_retry: bool,
    /// The task is suspected of killing workers, so nothing else may run beside it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub alone: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// A check or a gate lets the work go on.
    Passed,
    Skipped {
        reason: String,
    },
    Opened(Opened),
    /// For each conditional dependency, whether it counts.
    Conditions(Vec<bool>),
    /// A conditional has chosen these tasks.
    Chose {
        targets: Vec<Arc<str>>,
        outputs: Packed,
    },
    /// The next state, if there is one, and the accumulator's new value.
    Turned {
        next: Option<usize>,
        accumulator: Option<Packed>,
    },
    Completed {
        outputs: Packed,
    },
    Failed {
        error: TaskError,
        checkpoint: Option<Packed>,
    },
    /// Deliver the same attempt again then.
    Suspended {
        until: Timestamp,
        reason: String,
    },
    /// The same, but only once it is woken, or at its deadline.
    Asked {
        deadline: Option<Timestamp>,
        pause: Pause,
        reason: String,
    },
    /// Run these tasks inside this one, and then deliver the same attempt again. Its checkpoint is then
    /// `{conversation, ended}`, with `{number, value}` or `{number, error}` for each call.
    Called(Calls),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Calls {
    /// Calls are numbered within it. Those of another conversation are forgotten.
    pub conversation: u64,
    pub pending: Vec<Call>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub number: usize,
    /// The id of the task.
    pub task: Arc<str>,
    pub arguments: Packed,
}

impl Outcome {
    /// Whether the same attempt is delivered again.
    pub fn comes_again(&self) -> bool {
        matches!(self, Self::Suspended { .. } | Self::Asked { .. } | Self::Called(_))
    }
}

impl From<TaskError> for Outcome {
    fn from(error: TaskError) -> Self {
        Self::Failed { error, checkpoint: None }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub token: Token,
    pub outcome: Outcome,
    pub started_at: Timestamp,
    /// The task's templated id.
    #[serde(default, skip_serializing_if = "is_default")]
    pub label: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub usage: Usage,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_cached: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub skips: Vec<Skip>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub files_read: Vec<crate::FilesRead>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    Cancel,
    Resume(Box<Resume>),
    /// There is an answer for the task at this path.
    Answered(String),
    /// There is a new signal.
    Signalled,
}

/// Every resume runs what has not finished. This says what else it does.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Resume {
    /// Redo this task, and all downstream of it.
    pub from_task: Option<String>,
    /// Go on with the workflow as it is now.
    pub reload: Option<RunSpec>,
    /// Redo the finished tasks that have changed, and those whose inputs then change.
    pub changed: bool,
    /// With `changed`, those that no longer hold.
    #[serde(default, skip_serializing_if = "is_default")]
    pub edited_files: std::collections::BTreeSet<crate::FilesRead>,
    /// Redo the failures that were handled, and those tasks whose inputs then change.
    pub all_failed: bool,
    /// The sender has already run [`Phase::Check`].
    pub checked: bool,
}

impl Resume {
    /// Whether it may have something to do in a run that is under way or has completed.
    pub fn redoes_work(&self) -> bool {
        self.from_task.is_some() || self.reload.is_some() || self.all_failed
    }
}

/// An entry of a partition's inbox.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Inbound {
    Start {
        run: RunId,
        spec: Box<RunSpec>,
        checked: bool,
    },
    Command {
        run: RunId,
        id: String,
        command: Command,
    },
    Report {
        run: RunId,
        report: Box<Report>,
    },
    /// The task at this path may have its turn in a merge queue.
    Wake {
        run: RunId,
        task: String,
    },
    /// An agent has finished a turn, and goes on.
    Used {
        run: RunId,
        token: Token,
        usage: Usage,
    },
    /// A task that goes on has a chunk for its `on_chunk`.
    Chunk {
        run: RunId,
        token: Token,
        call: Call,
    },
}

/// How a call of `on_chunk` has ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ChunkEnd {
    pub number: usize,
    pub error: Option<TaskError>,
}

/// A piece of what a task printed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LogChunk {
    pub task: String,
    pub attempt: u32,
    pub bytes: Bytes,
}

/// A file that a task has declared as an output, for the workers and the client that do not share its disk.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OutputFile {
    pub task: String,
    /// From the project's root.
    pub path: PathBuf,
    pub chunks: Vec<Hash>,
    pub checksum: Hash,
    pub mode: u32,
    /// Whether it may replace a file that the run has not written.
    pub overwrites: bool,
    pub written_at: Timestamp,
}

impl OutputFile {
    /// The `checksum` of one that an agent has removed.
    pub fn removed() -> Hash {
        "removed".into()
    }

    pub fn is_removed(&self) -> bool {
        self.checksum == Self::removed()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileEvent {
    Written(OutputFile),
    /// A resume has taken this task's result back, so the files that it has written do not count.
    Withdrawn(String),
    /// That result stands after all.
    Reinstated(String),
}

/// A process's registration in a cluster.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub role: Role,
    pub host: String,
    pub pid: u32,
    pub version: String,
    pub started_at: Timestamp,
    /// It is finishing its tasks, and takes no more.
    pub is_draining: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Scheduler,
    Worker { slots: Slots, pools: Vec<Pool> },
}
