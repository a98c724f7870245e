//! Every table, index and log that wf keeps. These names are part of the stored format.

use wf_proto::{Hash, RunId, Timestamp};

use crate::Name;

/// Keys of [`run`].
pub const SPEC: &str = "spec";
pub const STATE: &str = "state";
/// A number that each write of an agent's files draws anew, so that none goes unseen by the next.
pub const FILES_STAMP: &str = "files";
/// The number of entries in the run's [`git`] log.
pub const GIT_CHANGES: &str = "git";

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

/// Table: the `Archived` records that resumes have replaced, as `END PATH`.
pub fn earlier(run: &RunId) -> Name {
    format!("run/{run}/earlier").into()
}

/// Table: the `Transcript` of attempts, as `PATH ATTEMPT`.
pub fn transcripts(run: &RunId) -> Name {
    format!("run/{run}/transcripts").into()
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

/// Table: by idempotency key, what a task under way has fetched, made and delivered; and by token, its last `ChunkEnd`.
pub fn kept(run: &RunId) -> Name {
    format!("run/{run}/kept").into()
}

/// Table: what the run's tasks have asked people, with the answers, as `PATH NAME`.
pub fn questions(run: &RunId) -> Name {
    format!("run/{run}/questions").into()
}

/// Table: the payload of each signal that the run has got, as JSON.
pub fn signals(run: &RunId) -> Name {
    format!("run/{run}/signals").into()
}

/// Table: the chunks of the run's local artifacts, by path.
pub fn artifacts(run: &RunId) -> Name {
    format!("run/{run}/artifacts").into()
}

/// Log of the `GitChange`s that were made in copies of the project.
pub fn git(run: &RunId) -> Name {
    format!("run/{run}/git").into()
}

/// Table: the `Changeset` of each task that has a worktree, by its path.
pub fn changesets(run: &RunId) -> Name {
    format!("run/{run}/changesets").into()
}

/// Log of the `BranchMove`s that copies of the project follow.
pub fn branches(run: &RunId) -> Name {
    format!("run/{run}/branches").into()
}

/// Table: for each changeset, the commit that a client has last put in the submitter's repository.
pub fn brought_back(run: &RunId) -> Name {
    format!("run/{run}/brought-back").into()
}

/// Table: the names of the [`memory`] logs that go with the run.
pub fn memories(run: &RunId) -> Name {
    format!("run/{run}/memories").into()
}

/// Log: the changes of one key of a scratchpad, or the turns of one conversation. Without a run, it is global.
pub fn memory(run: Option<&RunId>, key: &str) -> Name {
    format!("memory/{}/{}", run.map_or("~", RunId::as_str), Hash::of(key.as_bytes())).into()
}

/// Table: a ledger for each budget of a run, or of an `--each`.
pub fn budgets(owner: &RunId) -> Name {
    format!("run/{owner}/budgets").into()
}

/// All that is kept of one run, but for its blobs and its entries in the indexes.
pub fn all_of(id: &RunId) -> impl Iterator<Item = Name> {
    [run, tasks, deliveries, sensitive, pages, files, written, journal, budgets, output, events]
        .into_iter()
        .chain([kept, questions, signals, artifacts, git, memories, earlier])
        .chain([changesets, branches, brought_back, transcripts])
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

/// Table: the `CacheEntry` of each key that workflows have cached a value under.
pub fn entries() -> Name {
    "entries".into()
}

/// Table: `AuditRecord`s, by their time.
pub fn audit() -> Name {
    "audit".into()
}

/// Log of the newest events that workflows have emitted, as JSON.
pub fn emitted() -> Name {
    "emitted".into()
}

/// Log of the newest signals that were sent to workflows by name, shaped like [`emitted`] events.
pub fn broadcasts() -> Name {
    "broadcasts".into()
}

/// Table: where each trigger of a served workflow stands, by a digest of both.
pub fn triggers() -> Name {
    "triggers".into()
}

/// Table: the workflow's name, for each run that takes signals.
pub fn listening() -> Name {
    "listening".into()
}

/// Table: the `VectorStore` of each name.
pub fn vector_stores() -> Name {
    "vector-stores".into()
}

/// For one vector store: a table of its sources' chunks, one of their digests, and a log of the sources that have changed.
pub fn vectors(store: u64) -> [Name; 3] {
    ["chunks", "digests", "changes"].map(|part| format!("vectors/{store:x}/{part}").into())
}

/// Table: the `MergeQueue` of each repository and branch, by a digest of those.
pub fn merge_queues() -> Name {
    "merge-queues".into()
}

/// Index of the `Seat`s in a merge queue, the first greatest.
pub fn merge_order(queue: &str) -> Name {
    format!("merges/{queue}/order").into()
}

/// Log that grows whenever something in a merge queue has changed.
pub fn merge_news(queue: &str) -> Name {
    format!("merges/{queue}/news").into()
}

/// Table: the `Pack` of each commit that has gone through the store.
pub fn commits() -> Name {
    "commits".into()
}

/// For a submitter's repository: a table of the `Line` of each branch, a log of workers' wishes to have one
/// brought up to date, and a log of the numbers of those that were met.
pub fn home(id: u64) -> [Name; 3] {
    ["lines", "wishes", "met"].map(|part| format!("homes/{id:x}/{part}").into())
}

/// Table: for each submitter's repository, until when a client is there to meet such wishes.
pub fn tended() -> Name {
    "tended".into()
}

/// Table: for each blob, the stamp of its last write.
pub fn blob_stamps() -> Name {
    "blob-stamps".into()
}

/// Table: a key `HASH OWNER` for each run or batch that has written a blob, with a time until which it counts anyway.
pub fn blob_owners() -> Name {
    "blob-owners".into()
}

/// Table: under [`BUCKET`], the URL that large blobs have gone to; under [`EPOCH`], a number that is drawn anew after each prune.
pub fn settings() -> Name {
    "settings".into()
}

pub const BUCKET: &str = "bucket";
pub const EPOCH: &str = "epoch";

/// Log of the runs that an index of sessions would not know to read: those resumed, or stored late. A prune clears it.
pub fn revisions() -> Name {
    "revisions".into()
}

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
