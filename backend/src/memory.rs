//! What workflows remember beyond a task: scratchpads, conversations, cached values, the audit trail and events.
//!
//! A scratchpad's key is a log of changes, which its reader folds. So writers never conflict, however many there are.

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use wf_proto::{Object, RunId, Timestamp, Value, codec};

use crate::{Backend, Cursor, Guard, Name, Result, Txn, Write, layout};

const EVENTS_KEPT: usize = 10_000;
const REMOVED_AT_ONCE: usize = 256;

/// One value that changes. It goes with its run, if it has one.
pub struct Memory<'a> {
    run: Option<&'a RunId>,
    log: Name,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Replace(Value),
    Merge(Value),
    Append(Value),
}

#[derive(Serialize, Deserialize)]
pub struct CacheEntry {
    pub value: Value,
    pub at: Timestamp,
    pub expires_at: Option<Timestamp>,
    pub tags: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct AuditRecord {
    pub at: Timestamp,
    pub expires_at: Option<Timestamp>,
    pub run: RunId,
    pub task: String,
    /// `action`, `actor`, `resource`, and what else there is to say.
    pub fields: Value,
}

impl<'a> Memory<'a> {
    pub fn scratchpad(run: Option<&'a RunId>, owner: &str, key: &str) -> Self {
        Self { run, log: layout::memory(run, &format!("scratchpad {owner} {key}")) }
    }

    pub fn conversation(run: Option<&'a RunId>, key: &str) -> Self {
        Self { run, log: layout::memory(run, &format!("conversation {key}")) }
    }

    /// `None` if nothing was written.
    pub async fn read(&self, backend: &Backend) -> Result<Option<Value>> {
        let changes: Vec<Change> = backend.store.read_on(&self.log, &mut Cursor::default()).await?;
        Ok(changes.into_iter().fold(None, |value, change| {
            Some(match (value, change) {
                (Some(mut value), Change::Merge(more)) => {
                    merge(&mut value, more);
                    value
                }
                (Some(Value::List(mut items)), Change::Append(item)) => {
                    std::sync::Arc::make_mut(&mut items).push(item);
                    Value::List(items)
                }
                (first, Change::Append(item)) => first.into_iter().chain([item]).collect(),
                (_, Change::Replace(value) | Change::Merge(value)) => value,
            })
        }))
    }
}

fn merge(into: &mut Value, more: Value) {
    match (into, more) {
        (Value::Object(fields), Value::Object(more)) => {
            let fields: &mut Object = std::sync::Arc::make_mut(fields);
            more.iter()
                .for_each(|(name, value)| merge(fields.entry(name.clone()).or_default(), value.clone()));
        }
        (into, more) => *into = more,
    }
}

impl Txn {
    pub fn remember(&mut self, memory: &Memory<'_>, change: &Change) {
        if let Change::Replace(_) = change {
            self.forget(memory);
        }
        self.append(&memory.log, change);
        memory.run.iter().for_each(|run| self.put(&layout::memories(run), &*memory.log, &()));
    }

    pub fn forget(&mut self, memory: &Memory<'_>) {
        self.writes.push(Write::Clear(memory.log.clone()));
    }

    pub fn audit(&mut self, record: &AuditRecord) {
        self.put(&layout::audit(), format!("{:020} {:016x}", record.at.0, fastrand::u64(..)), record);
    }

    pub fn emit(&mut self, log: crate::Name, event: &Value) {
        self.append(&log, event);
        self.writes.push(Write::Keep(log, EVENTS_KEPT));
    }
}

impl Backend {
    /// Oldest first, and without those whose retention is over.
    pub async fn audit_trail(&self) -> Result<Vec<AuditRecord>> {
        let all = self.store.table::<AuditRecord>(&layout::audit()).await?.into_values();
        Ok(all.filter(|record| !self.is_past(record.expires_at)).collect())
    }

    pub fn is_past(&self, time: Option<Timestamp>) -> bool {
        time.is_some_and(|time| time <= self.store.now())
    }

    /// Removes the cached values for which `goes` holds, and returns their number.
    pub async fn forget_entries(&self, goes: impl Fn(&str, &CacheEntry) -> bool) -> Result<usize> {
        self.remove_rows(&layout::entries(), goes).await
    }

    pub(crate) async fn prune_expired(&self) -> Result<()> {
        self.forget_entries(|_, entry| self.is_past(entry.expires_at)).await?;
        self.remove_rows(&layout::audit(), |_, record: &AuditRecord| self.is_past(record.expires_at)).await?;
        Ok(())
    }

    async fn remove_rows<T: DeserializeOwned>(
        &self,
        table: &Name,
        goes: impl Fn(&str, &T) -> bool,
    ) -> Result<usize> {
        let (mut removals, mut removed) = (Vec::new(), 0);
        let consider = |key: String, bytes: bytes::Bytes| {
            if goes(&key, &codec::decode(&bytes)?) {
                removals
                    .push_mut(Txn::guarded([Guard::unchanged(table, &key, Some(bytes))]))
                    .delete(table, key);
            }
            Ok(())
        };
        self.store.scan(table, consider).await?;
        for some in removals.chunks(REMOVED_AT_ONCE) {
            removed += self.store.commit_all(some.to_vec()).await?.into_iter().filter(|held| *held).count();
        }
        Ok(removed)
    }
}
