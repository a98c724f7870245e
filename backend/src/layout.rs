//! Every table, index and log that wf keeps. These names are part of the stored format.

use wf_proto::{RunId, Timestamp};

use crate::Name;

/// Keys of [`run`].
pub const SPEC: &str = "spec";
pub const STATE: &str = "state";
/// A number that each write of an agent's files draws anew, so that none goes unseen by the next.
pub const FILES_STAMP: &str = "files";

/// Table: a run's `RunSpec`, its `RunState`, and for each command sent, whether it was applied.
pub fn run(run: &RunId) -> Name {
    format!("run/{run}").into()
}

pub fn command_key(id: &str) -> String {
    format!("command/{id}")
}

/// Table: `TaskRecord`s by path.
pub fn tasks(run: &RunId) -> Name {
    format!("run/{run}/tasks").into()
}

/// Table: the deliveries under way, by token, each with its `Claim` or none.
pub fn deliveries(run: &RunId) -> Name {
    format!("run/{run}/deliveries").into()
}

/// Table: the `sensitive` values that the run has met, by their hashes.
pub fn sensitive(run: &RunId) -> Name {
    format!("run/{run}/sensitive").into()
}

/// Table: the `SealedPage`s of the run's large maps, as `NUMBER PATH`. Only a shortcut: a resume clears it.
pub fn pages(run: &RunId) -> Name {
    format!("run/{run}/pages").into()
}

/// Log of `FileEvent`s.
pub fn files(run: &RunId) -> Name {
    format!("run/{run}/files").into()
}

/// Table: the paths that the run has written, or set out to.
pub fn written(run: &RunId) -> Name {
    format!("run/{run}/written").into()
}

/// Table: the turns and tool results of the run's agents, as `CONVERSATION NUMBER`.
pub fn journal(run: &RunId) -> Name {
    format!("run/{run}/journal").into()
}

/// Table: a ledger for each budget of a run, or of an `--each`.
pub fn budgets(owner: &RunId) -> Name {
    format!("run/{owner}/budgets").into()
}

/// All that is kept of one run, but for its blobs and its entries in the indexes.
pub fn all_of(id: &RunId) -> impl Iterator<Item = Name> {
    [run, tasks, deliveries, sensitive, pages, files, written, journal, budgets, output, events]
        .into_iter()
        .map(|name| name(id))
}

/// Log of `LogChunk`s.
pub fn output(run: &RunId) -> Name {
    format!("run/{run}/output").into()
}

/// Log of `RunStatus`es, added when the run ends or a command is applied. It wakes those who wait.
pub fn events(run: &RunId) -> Name {
    format!("run/{run}/events").into()
}

/// Log of `(RunId, outputs)`, which takes the place of [`events`] when a served run ends. Servers trim it.
pub fn served_ends() -> Name {
    "served-ends".into()
}

/// Table: the `Batch` of each `--each`, by its id.
pub fn batches() -> Name {
    "batches".into()
}

/// Log of the ids of a batch's runs, added whenever their [`events`] are. Its own id cancels it.
pub fn batch_events(batch: &RunId) -> Name {
    format!("batch/{batch}/events").into()
}

/// Table: a ledger for each model that has limits, or has been paused.
pub fn model_limits() -> Name {
    "model-limits".into()
}

/// Table: by a digest of what a step does, its result, or the task that is making it.
pub fn cache() -> Name {
    "cache".into()
}

/// Table: for each blob, the stamp of its last write.
pub fn blob_stamps() -> Name {
    "blob-stamps".into()
}

/// Table: a key `HASH OWNER` for each run or batch that has written a blob, with a time until which it counts anyway.
pub fn blob_owners() -> Name {
    "blob-owners".into()
}

/// Table: under [`BUCKET`], the URL that large blobs have gone to.
pub fn settings() -> Name {
    "settings".into()
}

pub const BUCKET: &str = "bucket";

/// Table: for each `--each` that a command attends, until when `wf prune` spares it.
pub fn attended() -> Name {
    "attended".into()
}

/// Index of run ids.
pub fn run_ids() -> Name {
    "run-ids".into()
}

/// Index of [`run_time_key`]s.
pub fn run_times() -> Name {
    "run-times".into()
}

pub fn run_time_key(created_at: Timestamp, run: &RunId) -> String {
    format!("{:020} {run}", created_at.0)
}

/// Log of `Inbound`s that the partition's scheduler has yet to apply.
pub fn inbox(partition: &str) -> Name {
    format!("inbox/{partition}").into()
}

/// Table: the partition's runs that have started and not ended.
pub fn live_runs(partition: &str) -> Name {
    format!("live/{partition}").into()
}

/// Log of lists of tokens whose tasks must be killed.
pub fn revoked() -> Name {
    "revoked".into()
}

/// Table: `Member`s by id.
pub fn members() -> Name {
    "members".into()
}

/// Table: each member's heartbeat counter.
pub fn beats() -> Name {
    "beats".into()
}

/// Table: for each partition, the member that owns it.
pub fn leases() -> Name {
    "leases".into()
}
