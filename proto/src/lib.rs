//! What every part of wf agrees on: ids, states, errors, values and the stored and wire formats.
//!
//! Nothing here does I/O.

pub mod codec;
pub mod environment;
mod error;
mod ids;
mod lane;
pub mod limits;
mod mask;
pub mod measure;
mod message;
pub mod model;
mod packed;
mod query;
mod record;
mod status;
mod time;
pub mod trace;
mod transcript;
mod value;

pub use error::{ErrorCode, TaskError};
pub use ids::{Hash, NodeId, RunId, Token};
pub use lane::{Lane, Pool, SlotKind, Slots, check_name};
pub use mask::{Mask, first_line, shorten};
pub use message::{
    Call, Calls, ChunkEnd, Command, Delivery, FileEvent, Inbound, LogChunk, Member, Mishap, Outcome,
    OutputFile, Phase, Report, Resume, Role,
};
pub use model::{Budget, Dollars, Model, Provider, Usage};
pub use packed::{Blob, MOST_DEPTH, Packed, Packer};
pub use query::Query;
pub use record::{
    Archived, Batch, CHUNK_BYTES, Cause, FilesRead, Fingerprint, MapProgress, Opened, PAGE_ITEMS, Pause,
    Progress, Project, RunSpec, RunState, SealedPage, Skip, Snapshot, SnapshotEntry, Tally, TaskRecord,
};
pub use status::{RunStatus, TaskStatus};
pub use time::{Timestamp, format_duration};
pub use transcript::Transcript;
pub use value::{Object, Value};

/// For `skip_serializing_if`: fields at their default take no room in the store.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// As one part of a URL's path or query.
pub fn percent_encode(text: &str) -> String {
    use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}
