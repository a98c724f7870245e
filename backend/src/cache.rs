//! Results that any run may use again. An entry is a blob of the run that made it, and goes when that run is pruned.
//!
//! While a task makes an entry, the row names that task, and identical ones wait. The row needs no lease: the task's
//! own record tells whether it is still at work.

use std::time::Duration;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use wf_proto::{Blob, Hash, RunId, TaskStatus, Timestamp, codec};

use crate::{Backend, Error, Guard, Result, Txn, layout};

const REMOVED_AT_ONCE: usize = 256;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Row {
    Making { run: RunId, task: String, since: Timestamp },
    Made { blob: Hash, at: Timestamp },
}

pub enum Lookup<T> {
    Hit(T),
    /// It is now the asking task's to make.
    Miss,
    Making {
        run: RunId,
        task: String,
        since: Timestamp,
    },
}

impl Txn {
    pub fn cache(&mut self, key: &Hash, entry: &impl Serialize, run: &RunId, at: Timestamp) {
        let blob = Blob::new(codec::encode(entry));
        self.put(&layout::cache(), key.as_str(), &Row::Made { blob: blob.hash.clone(), at });
        self.add_blobs(run, [blob]);
    }
}

impl Backend {
    /// An entry older than `age` does not count.
    pub async fn look_up<T: DeserializeOwned>(
        &self,
        key: &Hash,
        age: Duration,
        own: (&RunId, &str),
    ) -> Result<Lookup<T>> {
        let (table, key) = (layout::cache(), key.to_string());
        loop {
            let bytes = self.store.get_all(&table, vec![key.clone()]).await?.pop().flatten();
            match bytes.as_deref().and_then(|bytes| codec::decode(bytes).ok()) {
                Some(Row::Made { blob, at }) if self.store.now().since(at) <= age => {
                    match self.values.decode(&blob).await {
                        Err(Error::Unreadable(_)) => {}
                        entry => return entry.map(Lookup::Hit),
                    }
                }
                Some(Row::Making { run, task, .. }) if (&run, task.as_str()) == own => {
                    return Ok(Lookup::Miss);
                }
                Some(Row::Making { run, task, since }) if self.is_at_work(&run, &task).await? => {
                    return Ok(Lookup::Making { run, task, since });
                }
                _ => {}
            }
            let unchanged = Guard::unchanged(&table, &key, bytes);
            let mut txn = Txn { lazy: true, ..Txn::guarded([unchanged]) };
            txn.put(
                &table,
                &key,
                &Row::Making { run: own.0.clone(), task: own.1.into(), since: self.store.now() },
            );
            if self.store.commit(txn).await? {
                return Ok(Lookup::Miss);
            }
        }
    }

    /// Whether the step has begun, and its run goes on with it.
    pub async fn is_at_work(&self, run: &RunId, task: &str) -> Result<bool> {
        let Some((spec, state)) = self.run(run).await? else { return Ok(false) };
        let status = self.task(run, task).await?.map(|record| record.status);
        Ok(matches!(status, Some(TaskStatus::Ready | TaskStatus::Waiting))
            && !state.status.has_ended()
            && !self.for_served(spec.is_served).is_ownerless(run))
    }

    /// Removes the rows whose blob or run has gone.
    pub(crate) async fn prune_cache(&self) -> Result<()> {
        let (table, mut rows) = (layout::cache(), Vec::new());
        self.store
            .scan(&table, |key, bytes| {
                Ok(codec::decode::<Row>(&bytes).map(|row| rows.push((row, key, bytes)))?)
            })
            .await?;
        for some in rows.chunks(REMOVED_AT_ONCE) {
            let removals = some.iter().map(|(row, key, bytes)| {
                let is_gone = match row {
                    Row::Made { blob, .. } => Guard::Absent(layout::blob_stamps(), blob.to_string()),
                    Row::Making { run, .. } => Guard::Absent(layout::run(run), layout::SPEC.into()),
                };
                let mut txn =
                    Txn::guarded([is_gone, Guard::OneOf(table.clone(), key.clone(), vec![bytes.clone()])]);
                txn.delete(&table, key);
                txn
            });
            self.store.commit_all(removals.collect()).await?;
        }
        Ok(())
    }
}
