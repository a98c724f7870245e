//! What the kinds of input and output do. `inputs` and `outputs` go through a task's in order, `kept` makes sure that
//! nothing happens twice, and each other file has a few kinds that belong together.

mod artifacts;
mod checks;
mod code;
mod control;
mod conversation;
mod database;
mod folders;
mod git;
mod git_change;
mod inputs;
mod kept;
mod left_files;
mod memory;
mod notify;
mod outputs;
mod people;
mod pii;
mod replies;
mod secrets;
mod settings;
mod stream;
mod telemetry;
mod vectors;
mod verification;
mod web;

use std::{collections::HashMap, sync::Arc};

use serde::Serialize;
use wf_connectors::{sql::Databases, web::Fault};
use wf_proto::{ErrorCode, Hash, Outcome, TaskError, Timestamp, Value, codec};

pub use self::{code::check_query, kept::Kept, replies::Said, stream::Chunks};

/// Why an input or output has no value yet.
pub enum Halt {
    Failed(TaskError),
    /// The delivery ends like this, and is not failed.
    Ends(Box<Outcome>),
}

pub type Done<T = Value> = Result<T, Halt>;

/// What the tasks of one worker share.
#[derive(Default)]
pub struct Shared {
    databases: Databases,
    /// By the names of their stores.
    indexes: std::sync::Mutex<HashMap<String, Arc<tokio::sync::RwLock<wf_backend::vectors::Index>>>>,
    /// OAuth tokens with their ends, by a digest of how they were asked for.
    tokens: tokio::sync::Mutex<HashMap<Hash, (String, Timestamp)>>,
}

impl From<TaskError> for Halt {
    fn from(error: TaskError) -> Self {
        Self::Failed(error)
    }
}

impl From<wf_backend::Error> for Halt {
    fn from(error: wf_backend::Error) -> Self {
        Self::Failed(error.into())
    }
}

impl From<Fault> for Halt {
    fn from(fault: Fault) -> Self {
        Self::Failed(fault.error)
    }
}

impl From<Outcome> for Halt {
    fn from(outcome: Outcome) -> Self {
        Self::Ends(Box::new(outcome))
    }
}

impl Halt {
    pub fn outcome_of(done: Done<Outcome>) -> Outcome {
        match done {
            Ok(outcome) => outcome,
            Err(Self::Ends(outcome)) => *outcome,
            Err(Self::Failed(error)) => error.into(),
        }
    }

    fn map(self, change: impl FnOnce(TaskError) -> TaskError) -> Self {
        if let Self::Failed(error) = self { Self::Failed(change(error)) } else { self }
    }
}

fn invalid<T>(cause: impl Into<String>) -> Done<T> {
    Err(ErrorCode::InvalidInput.because(cause).into())
}

fn missing<T>(cause: String) -> Done<T> {
    Err(ErrorCode::NotFound.because(cause).into())
}

/// Refuses bytes that are UTF-8 only by chance.
fn as_text(bytes: &[u8]) -> Result<String, String> {
    let text = wf_workflow::decode_text(bytes)?;
    if text.contains('\0') { Err("it is not text".into()) } else { Ok(text) }
}

fn unfit<T>(cause: impl Into<String>) -> Done<T> {
    Err(ErrorCode::Validation.because(cause).into())
}

fn digest(parts: &impl Serialize) -> Hash {
    Hash::of(&codec::encode(parts))
}

fn texts<T: Into<Value>>(all: impl IntoIterator<Item = T>) -> Value {
    all.into_iter().map(Into::into).collect()
}

/// Of `fields`, those that are named.
fn only<'a>(wanted: &[&str], fields: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    Value::object(fields.into_iter().filter(|(name, _)| wanted.contains(name)))
}

/// For what would hold up the runtime's one thread.
async fn aside<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, TaskError> + Send + 'static,
) -> Result<T, TaskError> {
    let broken =
        |_| Err(ErrorCode::Execution.because("its content is damaged, or of a form that wf cannot read"));
    tokio::task::spawn_blocking(work).await.unwrap_or_else(broken)
}
