//! What is counted and timed, as plain data. The binary decides where it goes.

use std::{sync::Arc, time::Duration};

use crate::{Lane, RunStatus, TaskStatus, Usage};

#[derive(Debug, Clone, PartialEq)]
pub enum Measure {
    RunEnded {
        status: RunStatus,
        took: Duration,
    },
    /// `took` is none for a task that never started.
    TaskEnded {
        kind: &'static str,
        status: TaskStatus,
        took: Option<Duration>,
    },
    Retried,
    Used(Usage),
    WorkerLost,
    /// A delivery was claimed this long after it was offered.
    Claimed(Lane, Duration),
    /// A claimed delivery has left its slot.
    Released(Lane),
    /// By a `metrics` output.
    Custom {
        name: String,
        kind: MetricKind,
        value: f64,
        tags: Vec<(String, String)>,
    },
    /// How things stand in one scheduler.
    Standing {
        partitions: usize,
        runs: usize,
        lanes: Vec<LaneLoad>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum MetricKind {
    Counter,
    Gauge,
    Histogram,
}

#[derive(Debug, Clone, PartialEq)]
pub struct LaneLoad {
    pub lane: Lane,
    /// Of all workers.
    pub slots: usize,
    /// The scheduler's tasks that would start if there were slots.
    pub waiting: usize,
    pub running: usize,
    /// `None` if the broker did not say.
    pub queue_depth: Option<usize>,
}

/// The default drops what it is given.
#[derive(Clone, Default)]
pub struct Meter(Option<Arc<dyn Fn(Measure) + Send + Sync>>);

impl Meter {
    pub fn new(sink: impl Fn(Measure) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(sink)))
    }

    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    pub fn record(&self, measure: Measure) {
        if let Some(sink) = &self.0 {
            sink(measure);
        }
    }
}
