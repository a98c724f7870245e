//! One error taxonomy for every executor.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Object, Value};

/// The words that `retry_on` and `abort_on` match, and that `error.code` shows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    /// A command exited with a status other than 0, or a function raised.
    Execution,
    Timeout,
    Transient,
    RateLimit,
    /// A result or an output does not have the declared shape.
    Validation,
    Authentication,
    /// An input, template or expression cannot be evaluated, or a provider refused the request.
    InvalidInput,
    NotFound,
    /// The provider account has no credit left.
    Quota,
    /// The next model call would pass a budget.
    Budget,
    /// In a test, the task would reach outside.
    Unmocked,
    Truncated,
    Refused,
    /// The process that ran the task died.
    Crashed,
    Limit,
    /// Something that the run needs is missing, so no task was started.
    Setup,
    /// A changeset does not apply to its branch.
    Conflict,
    /// A changeset has failed its `check`.
    CheckFailed,
    /// A task inside this one failed.
    TaskFailed,
    Internal,
}

impl ErrorCode {
    pub const ALL: [Self; 20] = [
        Self::Execution,
        Self::Timeout,
        Self::Transient,
        Self::RateLimit,
        Self::Validation,
        Self::Authentication,
        Self::InvalidInput,
        Self::NotFound,
        Self::Quota,
        Self::Budget,
        Self::Unmocked,
        Self::Truncated,
        Self::Refused,
        Self::Crashed,
        Self::Limit,
        Self::Setup,
        Self::Conflict,
        Self::CheckFailed,
        Self::TaskFailed,
        Self::Internal,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Execution => "execution",
            Self::Timeout => "timeout",
            Self::Transient => "transient",
            Self::RateLimit => "rate_limit",
            Self::Validation => "validation",
            Self::Authentication => "authentication",
            Self::InvalidInput => "invalid_input",
            Self::NotFound => "not_found",
            Self::Quota => "quota",
            Self::Budget => "budget",
            Self::Unmocked => "unmocked",
            Self::Truncated => "truncated",
            Self::Refused => "refused",
            Self::Crashed => "crashed",
            Self::Limit => "limit",
            Self::Setup => "setup",
            Self::Conflict => "conflict",
            Self::CheckFailed => "check_failed",
            Self::TaskFailed => "task_failed",
            Self::Internal => "internal",
        }
    }

    /// Whether it stops the whole run, whatever the task's policies say.
    pub fn halts(self) -> bool {
        matches!(self, Self::Quota | Self::Budget | Self::Unmocked)
    }

    pub fn because(self, message: impl Into<String>) -> TaskError {
        TaskError { code: self, message: message.into(), details: Box::default() }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TaskError {
    pub code: ErrorCode,
    pub message: String,
    pub details: Box<Object>,
}

impl TaskError {
    /// The detail that lists the innermost failed tasks behind an error, by path.
    pub const FAILED_TASKS: &str = "failed_tasks";
    /// The detail that holds the code of the first of those.
    pub const CAUSE: &str = "cause";
    /// The detail that holds the last lines of the task's log.
    pub const LOG_TAIL: &str = "log_tail";
    /// The detail that holds a Python function's traceback.
    pub const TRACEBACK: &str = "traceback";
    /// The detail that holds what [`TaskError::withhold`] has taken out. Retry rules read it, and nothing shows it.
    pub const WITHHELD: &str = "withheld";

    /// The detail that names the input or output whose service has failed. Such a call has had its own retries.
    pub const AT: &str = "at";
    /// The detail that holds the task's `error` outputs.
    pub const OUTPUTS: &str = "outputs";
    /// The detail that, if false, rules out any retry.
    pub const RECOVERABLE: &str = "recoverable";

    pub fn timeout(limit: std::time::Duration) -> Self {
        ErrorCode::Timeout.because(format!("timed out after {}", crate::format_duration(limit)))
    }

    #[must_use]
    pub fn with(mut self, detail: &str, value: impl Into<Value>) -> Self {
        self.details.insert(detail.into(), value.into());
        self
    }

    /// Says where the error arose, as in "input `rows`: …".
    #[must_use]
    pub fn within(mut self, place: impl fmt::Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }

    /// For a task whose output would have been sensitive: what the error quotes of the task may hold that value.
    pub fn withhold(&mut self, log_tail: Option<String>) {
        let whole = format!("{}\n{}", self.message, log_tail.unwrap_or_default());
        let quotes =
            matches!(self.code, ErrorCode::Execution | ErrorCode::Validation | ErrorCode::InvalidInput);
        if let Some((cause, _)) = self.message.split_once(": ").filter(|_| quotes) {
            self.message = format!("{cause}; the rest may be sensitive, and `wf logs --reveal` shows it");
        }
        self.details.retain(|name, _| ![Self::LOG_TAIL, Self::TRACEBACK].contains(&&**name));
        self.details.insert(Self::WITHHELD.into(), whole.into());
    }

    pub fn failed_tasks(&self) -> impl Iterator<Item = &str> {
        let paths = self.details.get(Self::FAILED_TASKS).and_then(Value::as_list);
        paths.into_iter().flatten().filter_map(Value::as_str)
    }

    pub fn to_value(&self) -> Value {
        let details = self.details.iter().filter(|(name, _)| &***name != Self::WITHHELD);
        Value::object([
            ("code", self.code.name().into()),
            ("message", self.message.as_str().into()),
            ("details", Value::object(details.map(|(name, detail)| (&**name, detail.clone())))),
        ])
    }
}

impl fmt::Display for TaskError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for TaskError {}
