//! The states of runs and tasks, and the one table of a task's transitions.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskStatus {
    #[default]
    Pending,
    /// For other tasks, a time or a person.
    Waiting,
    /// For a slot. A step stays `Ready` in the store while it runs; its claim tells the two apart.
    Ready,
    Running,
    Retrying,
    Completed,
    Failed,
    Skipped,
    Aborted,
    Cancelled,
}

impl TaskStatus {
    pub fn may_become(self, next: Self) -> bool {
        use TaskStatus::*;
        match self {
            // Straight to its end if it is found unchanged, or mirrors a call of itself.
            Pending => matches!(next, Ready | Running) || next.has_ended(),
            Ready => matches!(next, Running | Waiting | Retrying) || next.has_ended(),
            Running => next == Retrying || next.has_ended(),
            Waiting | Retrying => matches!(next, Ready | Running | Aborted | Cancelled),
            // Only a resume leads out of these, and it starts the task anew.
            Completed | Failed | Skipped | Aborted | Cancelled => false,
        }
    }

    pub fn has_ended(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Skipped | Self::Aborted | Self::Cancelled)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Waiting => "waiting",
            Self::Ready => "ready",
            Self::Running => "running",
            Self::Retrying => "retrying",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
            Self::Aborted => "aborted",
            Self::Cancelled => "cancelled",
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunStatus {
    #[default]
    Running,
    /// Nothing of it moves until a person answers or a signal comes.
    Waiting,
    /// Never stored: an embedded run that is `Running`, but that no process owns.
    Interrupted,
    Completed,
    Failed,
    Cancelled,
}

impl RunStatus {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Cancelled)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Interrupted => "interrupted",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

impl fmt::Display for TaskStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Display for RunStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
