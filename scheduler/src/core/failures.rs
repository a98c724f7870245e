//! The error of a task in which others failed.

use wf_proto::{ErrorCode, TaskError, TaskRecord, Value};

const MOST_LISTED: usize = 10;

#[derive(Default)]
pub struct Failures {
    pub count: usize,
    /// The first one's path and message.
    first: String,
    /// The code of its innermost failure.
    cause: Value,
    /// Some of the innermost tasks that failed.
    paths: Vec<Value>,
}

impl Failures {
    /// The error for just one.
    pub fn of(path: &str, record: &TaskRecord) -> TaskError {
        let mut failures = Self::default();
        failures.add(path, record);
        failures.to_error("")
    }

    pub fn add(&mut self, path: &str, record: &TaskRecord) {
        self.count += 1;
        let Some(error) = record.error.as_ref().filter(|_| self.paths.len() < MOST_LISTED) else { return };
        if self.paths.is_empty() {
            self.first = format!("`{path}` failed: {error}");
            self.cause =
                error.details.get(TaskError::CAUSE).cloned().unwrap_or_else(|| error.code.name().into());
        }
        let before = self.paths.len();
        self.paths.extend(error.failed_tasks().take(MOST_LISTED - before).map(Value::from));
        if self.paths.len() == before {
            self.paths.push(path.into());
        }
    }

    /// `summary` stands before the first failure's own message.
    pub fn to_error(&self, summary: &str) -> TaskError {
        ErrorCode::TaskFailed
            .because(format!("{summary}{}", self.first))
            .with(TaskError::FAILED_TASKS, self.paths.clone())
            .with(TaskError::CAUSE, self.cause.clone())
    }
}
