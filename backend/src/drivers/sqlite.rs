//! The store as one SQLite file, which several processes may share.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
    time::{Duration, Instant, SystemTime},
};

use async_trait::async_trait;
use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension};
use tokio::sync::oneshot;
use wf_proto::{Hash, Timestamp};

use super::{
    PAGE,
    sqlite_thread::{self, Follow, Reply, Request},
};
use crate::{Cursor, Durability, Entry, Error, Health, Name, Page, Result, Store, Txn};

#[derive(Clone)]
pub struct Sqlite {
    requests: mpsc::Sender<Request>,
    folder: PathBuf,
}

impl Sqlite {
    pub const FILE: &str = "state.db";

    pub async fn open(folder: &Path) -> Result<Self> {
        let (requests, received) = mpsc::channel();
        let (opened, result) = oneshot::channel();
        let owned = folder.to_owned();
        std::thread::Builder::new()
            .name("sqlite".into())
            .spawn(move || sqlite_thread::run(&owned, &received, opened))
            .map_err(|error| Error::local(folder, error))?;
        let store = Self { requests, folder: folder.to_owned() };
        store.answer(result).await?;
        Ok(store)
    }

    async fn answer<T>(&self, result: oneshot::Receiver<Result<T, String>>) -> Result<T> {
        let answer = result.await.unwrap_or_else(|_| Err("its thread has ended".into()));
        answer.map_err(|cause| Error::local(&self.folder, cause))
    }

    async fn ask<T>(&self, request: impl FnOnce(Reply<T>) -> Request) -> Result<T> {
        let (reply, result) = oneshot::channel();
        _ = self.requests.send(request(reply));
        self.answer(result).await
    }

    async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        self.ask(|reply| {
            Request::Read(Box::new(|db| drop(reply.send(query(db).map_err(|error| error.to_string())))))
        })
        .await
    }
}

#[async_trait]
impl Store for Sqlite {
    async fn commit_all(&self, txns: Vec<Txn>) -> Result<Vec<bool>> {
        self.ask(|reply| Request::Commit(txns, reply)).await
    }

    async fn get_all(&self, table: &Name, keys: Vec<String>) -> Result<Vec<Option<Bytes>>> {
        let table = table.clone();
        self.read(move |db| keys.iter().map(|key| sqlite_thread::get(db, &table, key)).collect()).await
    }

    async fn scan_page(&self, table: &Name, from: Option<String>) -> Result<Page> {
        let table = table.clone();
        self.read(move |db| {
            let mut rows: Vec<(String, Bytes)> = db
                .prepare_cached(
                    "SELECT key, value FROM rows WHERE name = ? AND key >= ? ORDER BY key LIMIT ?",
                )?
                .query_map((&*table, from.unwrap_or_default(), PAGE as i64 + 1), |row| {
                    Ok((row.get(0)?, row.get::<_, Vec<u8>>(1)?.into()))
                })?
                .collect::<Result<_, _>>()?;
            let next = if rows.len() > PAGE { rows.pop().map(|(key, _)| key) } else { None };
            Ok(Page { rows, next })
        })
        .await
    }

    async fn range(&self, index: &Name, prefix: &str, limit: usize) -> Result<Vec<String>> {
        let bounds = (
            index.to_string(),
            prefix.to_owned(),
            format!("{prefix}{}", char::MAX),
            i64::try_from(limit).unwrap_or(-1),
        );
        self.read(move |db| {
            db.prepare_cached(
                "SELECT key FROM rows WHERE name = ? AND key BETWEEN ? AND ? ORDER BY key DESC LIMIT ?",
            )?
            .query_map(bounds, |row| row.get(0))?
            .collect()
        })
        .await
    }

    async fn follow(&self, logs: Vec<(Name, Cursor)>, wait: Duration) -> Result<Vec<Entry>> {
        self.ask(|reply| Request::Follow(Follow { logs, until: Instant::now() + wait, reply })).await
    }

    async fn end_of(&self, log: &Name) -> Result<Cursor> {
        let log = log.clone();
        self.read(move |db| {
            let id: Option<i64> = db
                .prepare_cached("SELECT max(id) FROM entries WHERE name = ?")?
                .query_row([&*log], |row| row.get(0))?;
            Ok(Cursor(id.unwrap_or(0).unsigned_abs(), 0))
        })
        .await
    }

    async fn blob(&self, hash: &Hash) -> Result<Option<Bytes>> {
        let hash = hash.clone();
        self.read(move |db| {
            let mut select = db.prepare_cached("SELECT value FROM blobs WHERE hash = ?")?;
            select.query_row([hash.as_str()], |row| row.get::<_, Vec<u8>>(0).map(Bytes::from)).optional()
        })
        .await
    }

    async fn has_blobs(&self, hashes: Vec<Hash>) -> Result<Vec<bool>> {
        self.read(move |db| {
            let mut select = db.prepare_cached("SELECT 1 FROM blobs WHERE hash = ?")?;
            hashes.iter().map(|hash| select.exists([hash.as_str()])).collect()
        })
        .await
    }

    async fn health(&self) -> Result<Health> {
        let (service, version) =
            (format!("SQLite in {}", self.folder.display()), rusqlite::version().to_owned());
        Ok(Health {
            service,
            version,
            eviction: None,
            durability: Durability::EveryCommit,
            is_full: false,
            is_replica: false,
        })
    }

    /// Free pages are used again anyway, so the file is rewritten only when they are most of it, and if there is room to.
    async fn compact(&self) -> Result<()> {
        self.read(|db| {
            let pages = |pragma| db.pragma_query_value(None, pragma, |row| row.get::<_, i64>(0));
            if 2 * pages("freelist_count")? > pages("page_count")? {
                _ = db.execute_batch("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)");
            }
            Ok(())
        })
        .await
    }

    async fn reconnect(&self) -> Result<Arc<dyn Store>> {
        Ok(Arc::new(Self::open(&self.folder).await?))
    }

    fn now(&self) -> Timestamp {
        SystemTime::now().into()
    }
}
