//! What each phase of a node reads. The scheduler sends these values, and no others.
//!
//! They travel as one object, the scope, with the fields `parameters`, `tasks`, `locals`, `env` and
//! `workflow`.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use wf_proto::{NodeId, is_default};

use super::Name;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PhaseReads {
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Reads,
    #[serde(skip_serializing_if = "is_default")]
    pub gate: Reads,
    #[serde(skip_serializing_if = "is_default")]
    pub start: Reads,
    /// A workflow's outputs, or what a sequence evaluates between its steps.
    #[serde(skip_serializing_if = "is_default")]
    pub later: Reads,
    /// Of `on_error.notify`.
    #[serde(skip_serializing_if = "is_default")]
    pub notice: Reads,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reads {
    #[serde(skip_serializing_if = "is_default")]
    pub parameters: BTreeSet<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub tasks: BTreeMap<NodeId, TaskRead>,
    #[serde(skip_serializing_if = "is_default")]
    pub locals: BTreeMap<Name, Local>,
    /// Variables of the worker's environment.
    #[serde(skip_serializing_if = "is_default")]
    pub env: BTreeSet<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub captured_env: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub workflow: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub current: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskRead {
    #[serde(skip_serializing_if = "is_default")]
    pub times: bool,
    /// Its status or error.
    #[serde(skip_serializing_if = "is_default")]
    pub state: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub all_outputs: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub outputs: BTreeSet<Name>,
}

/// A name that an enclosing task provides.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Local {
    Item(NodeId),
    Index(NodeId),
    Input(NodeId),
    Previous(NodeId),
    /// The accumulator by its own name, and as a field of `accumulator`.
    Accumulator(NodeId),
    Accumulators(NodeId),
    /// The error that this fallback or hook was called for.
    Cause(NodeId),
    /// The chunk, its index or the conflict that this task was called for.
    Argument(NodeId),
    /// Known only to the worker that delivers the task's outputs.
    Late,
    /// These three are of the step that has just ended, or of the task's own last attempt.
    Result,
    Outputs,
    Error,
}
