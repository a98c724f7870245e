//! Sessions: one record for each execution of a step, from runs and from the markers in documents.

mod document;
mod indexing;
mod of_run;
mod scribe;

use wf_proto::{Hash, Object, Value, codec};

pub use self::{
    indexing::{file_name, session_index},
    scribe::Scribe,
};

/// What a session is known by, if it names its run.
fn execution_of(fields: &Object) -> Option<u64> {
    let [run, task, time] =
        ["run_id", "task", "timestamp"].map(|name| fields.get(name).and_then(Value::as_str));
    Some(Hash::short(&codec::encode(&(run?, task?, time?))))
}
