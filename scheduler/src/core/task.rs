//! A task in memory.

use wf_proto::{NodeId, Packed, Tally, TaskRecord};
use wf_workflow::plan::Edge;

use super::{graph::GraphRun, join::JoinRun, map::MapRun, sequence::SequenceRun};

slotmap::new_key_type! {
    /// Stays invalid once its task is gone.
    pub struct TaskKey;
}

#[derive(Default)]
pub struct Task {
    pub node: NodeId,
    pub path: String,
    pub parent: Option<TaskKey>,
    /// Its index, in a map or sequence, or its number among an agent's calls.
    pub index: usize,
    pub record: TaskRecord,
    /// The tasks that it needs and that have not ended. A branch or hook has one more until it is let go.
    pub unmet: usize,
    /// Those of its conditional dependencies that count, once that is known.
    pub conditional_needs: Option<Vec<Edge>>,
    /// The serial of the job that it waits for.
    pub job: Option<u64>,
    /// That job makes its outputs anew from the result that it has kept.
    pub renews_outputs: bool,
    /// It has a place in a queue for a slot.
    pub wants_slot: bool,
    pub idle: Option<Idle>,
    /// How many tasks inside it wait for a person or a signal. Counted only if it has a timeout.
    pub asking_inside: usize,
    /// Its parent has heard that it ended.
    pub is_settled: bool,
    /// A task around it may be retried, and then needs its record again.
    pub is_retained: bool,
    /// A digest of what it, and those around it, only wait for. It is part of the basis of all inside it.
    pub preceded_by: u64,
    /// The page of items that a map is in, with its number.
    pub page: Option<(usize, Vec<Packed>)>,
    pub inner: Inner,
}

/// Why a task that has begun is not with a worker. The maps around it expand less for each such task.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Idle {
    /// For a slot, or for a job.
    Queued,
    /// For a timer, a person or a signal.
    Asleep,
}

/// What goes on inside a task, while it runs.
#[derive(Default)]
pub enum Inner {
    #[default]
    None,
    Graph(Box<GraphRun>),
    Map(Box<MapRun>),
    Sequence(Box<SequenceRun>),
    /// Its branches are beside it, not inside.
    Join(JoinRun),
    Fallback(TaskKey),
    /// Of an agent, or of a task that streams.
    Calls(Vec<TaskKey>),
}

impl Inner {
    pub fn children(&self) -> Vec<TaskKey> {
        match self {
            Self::None | Self::Join(_) => Vec::new(),
            Self::Graph(graph) => graph.children.clone(),
            Self::Map(map) => map.live.iter().copied().collect(),
            Self::Sequence(sequence) => sequence.step.into_iter().collect(),
            Self::Fallback(call) => vec![*call],
            Self::Calls(calls) => calls.clone(),
        }
    }

    pub fn tally(&self) -> Tally {
        match self {
            Self::Map(map) => map.tally.clone(),
            Self::Sequence(sequence) => sequence.tally.clone(),
            _ => Tally::default(),
        }
    }

    /// A map's items that have ended, and those that are no tasks yet.
    pub fn items(&self) -> (usize, usize) {
        match self {
            Self::Map(map) => (map.ended, map.unexpanded),
            Self::Sequence(sequence) => (sequence.ended, sequence.unexpanded),
            _ => (0, 0),
        }
    }
}
