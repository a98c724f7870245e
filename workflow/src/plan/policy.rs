//! What happens when a task, or one that it needs, does not complete.

use std::{sync::OnceLock, time::Duration};

use regex::Regex;
use serde::{Deserialize, Serialize};
use wf_proto::{ErrorCode, NodeId, TaskError, is_default};

use crate::{Template, Templated};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Edge {
    pub task: NodeId,
    pub kind: EdgeKind,
    /// From `skip_on`: this task is skipped unless the other completes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skips: bool,
    /// The other is a conditional that has this task as a target.
    #[serde(default, skip_serializing_if = "is_default")]
    pub chooses: bool,
}

impl Edge {
    pub fn new(task: NodeId, kind: EdgeKind) -> Self {
        Self { task, kind, skips: false, chooses: false }
    }
}

/// From the most tolerant to the strictest. Each waits for the other task to end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EdgeKind {
    /// However it ends.
    Optional,
    /// Its failure aborts this task.
    Lenient,
    /// Also, its skip skips this task.
    Order,
    /// Also, a failure that it tolerates skips this task.
    Data,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnError {
    #[default]
    Fail,
    Continue,
    Fallback(NodeId),
    Modify(Box<Modification>),
}

/// How a prompt's attempts after the first differ from it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Modification {
    /// Follows the prompt.
    pub adjust_prompt: Option<Template>,
    pub reduce_complexity: bool,
    pub model: Option<Templated>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default)]
pub struct RetryPolicy {
    pub max_attempts: u32,
    pub initial_delay: Duration,
    pub max_delay: Duration,
    pub backoff_multiplier: f64,
    pub jitter: bool,
    /// Empty means every error.
    pub retry_on: Vec<ErrorMatch>,
    pub abort_on: Vec<ErrorMatch>,
}

/// Matches an error that has both the code and the pattern, as far as they are given.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ErrorMatch {
    pub code: Option<ErrorCode>,
    pub pattern: Option<Pattern>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Pattern {
    source: String,
    #[serde(skip)]
    compiled: OnceLock<Option<Regex>>,
}

impl OnError {
    pub fn is_fail(&self) -> bool {
        matches!(self, Self::Fail)
    }

    pub fn is_continue(&self) -> bool {
        matches!(self, Self::Continue)
    }
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self {
            max_attempts: 3,
            initial_delay: Duration::from_secs(1),
            max_delay: Duration::from_secs(60),
            backoff_multiplier: 2.0,
            jitter: true,
            retry_on: Vec::new(),
            abort_on: Vec::new(),
        }
    }
}

impl RetryPolicy {
    pub fn retries(&self, error: &TaskError) -> bool {
        (self.retry_on.is_empty() || self.retry_on.iter().any(|listed| listed.matches(error)))
            && !self.aborts(error)
    }

    pub fn aborts(&self, error: &TaskError) -> bool {
        self.abort_on.iter().any(|listed| listed.matches(error))
    }

    /// The delay after the `failures`-th failure. `chance` is between 0 and 1; jitter adds up to a
    /// quarter, so that a delay is never shorter than the one asked for.
    pub fn delay(&self, failures: u32, chance: f64) -> Duration {
        let growth = self.backoff_multiplier.powf(f64::from(failures.saturating_sub(1))).min(f64::MAX / 2.0);
        let jitter = if self.jitter { 1.0 + chance / 4.0 } else { 1.0 };
        let seconds = self.initial_delay.as_secs_f64() * growth * jitter;
        Duration::try_from_secs_f64(seconds).map_or(self.max_delay, |delay| delay.min(self.max_delay))
    }
}

impl ErrorMatch {
    fn matches(&self, error: &TaskError) -> bool {
        let log = error.details.get(TaskError::LOG_TAIL).or(error.details.get(TaskError::WITHHELD));
        let log = log.and_then(|tail| tail.as_str());
        let found = |pattern: &Pattern| {
            pattern.is_match(&error.message) || log.is_some_and(|log| pattern.is_match(log))
        };
        let cause = error.details.get(TaskError::CAUSE).and_then(|cause| cause.as_str());
        self.code.is_none_or(|code| code == error.code || Some(code.name()) == cause)
            && self.pattern.as_ref().is_none_or(found)
    }
}

impl Pattern {
    pub fn new(source: &str) -> Result<Self, regex::Error> {
        Ok(Self { source: source.to_owned(), compiled: Some(Regex::new(source)?).into() })
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.compiled
            .get_or_init(|| Regex::new(&self.source).ok())
            .as_ref()
            .is_some_and(|regex| regex.is_match(text))
    }
}
