//! The contract of a store: tables, ordered indexes, logs and blobs, changed by guarded transactions.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};
use wf_proto::{Blob, Hash, Timestamp, codec};

use crate::Result;

/// The name of a table, index or log. See [`crate::layout`].
pub type Name = Arc<str>;

/// A position in a log. Later entries have greater cursors, and the default is before all.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, serde::Deserialize)]
pub struct Cursor(pub(crate) u64, pub(crate) u64);

#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    /// Which of the followed logs it is from.
    pub log: usize,
    pub cursor: Cursor,
    pub bytes: Bytes,
}

#[derive(Debug, Default)]
pub struct Page {
    pub rows: Vec<(String, Bytes)>,
    /// Where the next page starts, if there is one.
    pub next: Option<String>,
}

#[derive(Debug, Clone)]
pub enum Guard {
    Absent(Name, String),
    Present(Name, String),
    OneOf(Name, String, Vec<Bytes>),
}

impl Guard {
    /// The row is as it was read: `found`, or absent.
    pub fn unchanged(table: &Name, key: &str, found: Option<Bytes>) -> Self {
        match found {
            Some(bytes) => Self::OneOf(table.clone(), key.into(), vec![bytes]),
            None => Self::Absent(table.clone(), key.into()),
        }
    }
}

#[derive(Debug, Clone)]
pub enum Write {
    Put(Name, String, Bytes),
    Delete(Name, String),
    Index(Name, String),
    Unindex(Name, String),
    Append(Name, Bytes),
    /// Removes a log's entries up to and including the cursor.
    Trim(Name, Cursor),
    /// Removes all but a log's newest entries. A store may keep a few more.
    Keep(Name, usize),
    /// Removes a whole table, index or log.
    Clear(Name),
    /// Not by itself: see [`crate::blobs`].
    Blob(Blob),
    DeleteBlob(Hash),
}

impl Write {
    /// A store that is full still takes these.
    pub fn frees_room(&self) -> bool {
        matches!(self, Self::Delete(..) | Self::Unindex(..) | Self::Clear(_) | Self::DeleteBlob(_))
    }
}

/// How safe the state is in a store.
#[derive(Debug, Clone, PartialEq)]
pub struct Health {
    /// "Redis at 127.0.0.1:6379"
    pub service: String,
    pub version: String,
    /// The policy by which it may remove keys when it is full, if it has one.
    pub eviction: Option<String>,
    pub durability: Durability,
    pub is_full: bool,
    pub is_replica: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Durability {
    EveryCommit,
    /// A crash loses the last writes; or the store does not tell.
    Delayed,
    None,
}

/// All of its writes happen if all of its guards hold, and else none.
#[derive(Debug, Clone, Default)]
pub struct Txn {
    pub guards: Vec<Guard>,
    pub writes: Vec<Write>,
    /// It may be answered a few milliseconds before it is on disk, and then be lost with its process. The next commit that
    /// is not lazy takes it along. For writes that are worth nothing without their process, or that such a commit follows.
    pub lazy: bool,
}

impl Txn {
    pub fn guarded(guards: impl IntoIterator<Item = Guard>) -> Self {
        Self { guards: guards.into_iter().collect(), ..Self::default() }
    }

    /// Takes in the guards and writes of another.
    pub fn extend(&mut self, other: Self) {
        self.guards.extend(other.guards);
        self.writes.extend(other.writes);
    }

    pub fn put(&mut self, table: &Name, key: impl Into<String>, value: &impl Serialize) {
        self.writes.push(Write::Put(table.clone(), key.into(), codec::encode(value)));
    }

    pub fn delete(&mut self, table: &Name, key: impl Into<String>) {
        self.writes.push(Write::Delete(table.clone(), key.into()));
    }

    pub fn append(&mut self, log: &Name, value: &impl Serialize) {
        self.writes.push(Write::Append(log.clone(), codec::encode(value)));
    }
}

#[async_trait]
pub trait Store: Send + Sync {
    /// Applies the transactions in order, and says of each whether its guards held.
    /// Calls that are waiting at the same time share one write to the disk.
    async fn commit_all(&self, txns: Vec<Txn>) -> Result<Vec<bool>>;

    async fn get_all(&self, table: &Name, keys: Vec<String>) -> Result<Vec<Option<Bytes>>>;

    /// A table's rows, in no particular order. A row may come twice while the table changes.
    async fn scan_page(&self, table: &Name, from: Option<String>) -> Result<Page>;

    /// The greatest keys of an index that start with `prefix`, greatest first.
    async fn range(&self, index: &Name, prefix: &str, limit: usize) -> Result<Vec<String>>;

    /// Some entries after the cursors, in order within each log. If there are none, it waits up to `wait`.
    async fn follow(&self, logs: Vec<(Name, Cursor)>, wait: Duration) -> Result<Vec<Entry>>;

    /// The cursor of a log's newest entry.
    async fn end_of(&self, log: &Name) -> Result<Cursor>;

    async fn blob(&self, hash: &Hash) -> Result<Option<Bytes>>;

    async fn has_blobs(&self, hashes: Vec<Hash>) -> Result<Vec<bool>>;

    async fn health(&self) -> Result<Health>;

    /// Gives back the room of what has been removed.
    async fn compact(&self) -> Result<()>;

    /// The same store over a connection of its own, which lives on the calling runtime.
    async fn reconnect(&self) -> Result<Arc<dyn Store>>;

    /// The store's clock, which all deadlines are on.
    fn now(&self) -> Timestamp;
}

impl dyn Store {
    pub async fn commit(&self, txn: Txn) -> Result<bool> {
        Ok(self.commit_all(vec![txn]).await? == [true])
    }

    pub async fn get<T: DeserializeOwned>(&self, table: &Name, key: &str) -> Result<Option<T>> {
        let found = self.get_all(table, vec![key.to_owned()]).await?.pop().flatten();
        Ok(found.map(|bytes| codec::decode(&bytes)).transpose()?)
    }

    /// Calls `visit` for every row of a table.
    pub async fn scan(&self, table: &Name, mut visit: impl FnMut(String, Bytes) -> Result<()>) -> Result<()> {
        let mut from = None;
        loop {
            let page = self.scan_page(table, from).await?;
            page.rows.into_iter().try_for_each(|(key, value)| visit(key, value))?;
            from = page.next;
            if from.is_none() {
                return Ok(());
            }
        }
    }

    /// A log's entries after `cursor`, which moves to the last of them.
    pub async fn read_on<T: DeserializeOwned>(&self, log: &Name, cursor: &mut Cursor) -> Result<Vec<T>> {
        let (mut all, mut at) = (Vec::new(), *cursor);
        loop {
            let entries = self.follow(vec![(log.clone(), at)], Duration::ZERO).await?;
            let Some(last) = entries.last() else {
                *cursor = at;
                return Ok(all);
            };
            at = last.cursor;
            entries.iter().try_for_each(|entry| codec::decode(&entry.bytes).map(|entry| all.push(entry)))?;
        }
    }

    pub async fn table<T: DeserializeOwned>(
        &self,
        table: &Name,
    ) -> Result<std::collections::BTreeMap<String, T>> {
        let mut rows = std::collections::BTreeMap::new();
        self.scan(table, |key, value| {
            rows.insert(key, codec::decode(&value)?);
            Ok(())
        })
        .await?;
        Ok(rows)
    }
}
