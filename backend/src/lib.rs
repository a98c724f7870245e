//! Where state is kept and how work travels.
//!
//! [`Store`] and [`Queue`] are the two contracts; `drivers` holds SQLite and channels for one machine,
//! and Redis and RabbitMQ for a cluster. Everything else here is built once, on the contracts.
//! Nothing here knows what a task means.

mod blobs;
mod cache;
mod claims;
pub mod drivers;
mod error;
pub mod files;
pub mod git;
mod journal;
pub mod layout;
mod ledgers;
mod lock;
pub mod members;
pub mod memory;
pub mod merges;
mod prune;
mod queue;
mod runs;
pub mod sessions;
mod store;
mod values;
pub mod vectors;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

pub use blobs::HELD_FOR;
pub use cache::Lookup;
pub use claims::Claim;
pub use error::{Error, Result, persist};
pub use ledgers::{Hold, Ledgers, Refusal};
pub use lock::RunLock;
pub use prune::Pruned;
pub use queue::{Announcement, Message, Queue, Subscription};
pub use runs::LATE_SUBMIT;
pub use store::{Cursor, Durability, Entry, Guard, Health, Name, Page, Store, Txn, Write};
pub use values::{Decoded, Values};
use wf_proto::{Hash, RunId};

/// Where a project keeps its embedded runs, unless a setting moves them.
pub const STATE_DIR: &str = ".wf/state";
/// Part of the stored format: a run's partition must never change.
const PARTITIONS: u64 = 16;
/// No run has such an id.
const SERVED_PARTITION: &str = "~served";

#[derive(Clone)]
pub struct Backend {
    pub store: Arc<dyn Store>,
    pub values: Values,
    /// Set when embedded: each run, or each `--each`, is then a partition, owned through a lock file in this folder.
    locks: Option<Arc<PathBuf>>,
    /// See [`Backend::for_served`].
    is_for_served: bool,
}

impl Backend {
    pub async fn embedded(state_folder: &Path) -> Result<Self> {
        let store = Arc::new(drivers::Sqlite::open(state_folder).await?);
        let real = state_folder.canonicalize().map_err(|error| Error::local(state_folder, error))?;
        Ok(Self::on(store, Some(Arc::new(real.join("locks")))))
    }

    pub async fn cluster(redis_url: &str, namespace: &str) -> Result<Self> {
        Ok(Self::on(Arc::new(drivers::Redis::connect(redis_url, namespace).await?), None))
    }

    /// Not for a scheduler, which must know when a commit is in doubt.
    pub fn patient(self) -> Self {
        Self::on(Arc::new(drivers::Patient::new(self.store)), self.locks)
    }

    /// Keeps large blobs under `url`, as in `s3://bucket/prefix`.
    pub fn with_objects(self, url: &str, namespace: &str) -> Result<Self> {
        Ok(Self::on(Arc::new(drivers::Objects::new(self.store, url, namespace)?), self.locks))
    }

    fn on(store: Arc<dyn Store>, locks: Option<Arc<PathBuf>>) -> Self {
        Self { values: Values::new(store.clone()), store, locks, is_for_served: false }
    }

    /// For dealing with runs whose spec has that `is_served`.
    pub fn for_served(&self, is_served: bool) -> Self {
        Self { is_for_served: is_served, ..self.clone() }
    }

    pub fn is_embedded(&self) -> bool {
        self.locks.is_some()
    }

    /// The project in whose own state folder this store is.
    pub fn project(&self) -> Option<&Path> {
        let folder = self.locks.as_ref()?.parent().filter(|folder| folder.ends_with(STATE_DIR))?;
        folder.parent()?.parent()
    }

    pub fn partition(&self, run: &RunId) -> String {
        match self.locks {
            Some(_) if self.is_for_served => SERVED_PARTITION.into(),
            Some(_) => run.batch().as_ref().unwrap_or(run).to_string(),
            None => (Hash::short(run.as_str().as_bytes()) % PARTITIONS).to_string(),
        }
    }

    pub fn is_for_served(&self) -> bool {
        self.is_for_served
    }

    /// Whether an embedded run shares its partition, and so its process, with other runs.
    pub fn has_company(&self, run: &RunId) -> bool {
        self.is_for_served || run.batch().is_some()
    }

    /// The partitions that a cluster's schedulers lease.
    pub fn leased_partitions() -> impl Iterator<Item = String> {
        (0..PARTITIONS).map(|partition| partition.to_string())
    }

    /// Makes this process the owner of an embedded run, unless another one is.
    pub fn lock(&self, run: &RunId) -> Result<Option<RunLock>> {
        self.locks.as_ref().map_or(Ok(None), |folder| RunLock::take(&folder.join(self.partition(run))))
    }

    /// For a process that was started with the run's lock as its standard input.
    pub fn inherit_lock(&self, run: &RunId) -> Result<Option<RunLock>> {
        self.locks.as_ref().map(|folder| RunLock::from_stdin(&folder.join(self.partition(run)))).transpose()
    }

    /// Whether an embedded run has no process.
    pub fn is_ownerless(&self, run: &RunId) -> bool {
        self.locks.as_ref().is_some_and(|folder| RunLock::is_free(&folder.join(self.partition(run))))
    }
}
