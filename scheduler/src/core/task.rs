//! A task in memory.

use wf_proto::{NodeId, TaskRecord};

use super::{graph::GraphRun, map::MapRun};

slotmap::new_key_type! {
    /// Stays invalid once its task is gone.
    pub struct TaskKey;
}

pub struct Task {
    pub node: NodeId,
    pub path: String,
    pub parent: Option<TaskKey>,
    /// Its item's index, in a map.
    pub index: usize,
    pub record: TaskRecord,
    /// The tasks that it needs and that have not ended.
    pub unmet: usize,
    /// The serial of the job that it waits for.
    pub job: Option<u64>,
    pub idle: Option<Idle>,
    pub inner: Inner,
}

/// Why a task that has begun is not with a worker. The maps around it expand less for each such task.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Idle {
    /// For a slot, or for a job.
    Queued,
    /// For a timer.
    Asleep,
}

/// The tasks inside a task, while it runs.
#[derive(Default)]
pub enum Inner {
    #[default]
    None,
    Graph(Box<GraphRun>),
    Map(Box<MapRun>),
}

impl Inner {
    pub fn children(&self) -> Vec<TaskKey> {
        match self {
            Self::None => Vec::new(),
            Self::Graph(graph) => graph.children.clone(),
            Self::Map(map) => map.live.iter().copied().collect(),
        }
    }
}
