//! Any store, waiting out its outages. For commands, whose writes are all safe to repeat.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use async_trait::async_trait;
use bytes::Bytes;
use wf_proto::{Hash, Timestamp, format_duration};

use crate::{Cursor, Entry, Error, Health, Name, Page, Result, Store, Txn};

/// Longer than a failover takes, or a restart that loads a large file.
const LONGEST_OUTAGE: Duration = Duration::from_secs(5 * 60);
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
const TELL_AFTER: Duration = Duration::from_secs(1);

pub struct Patient {
    inner: Arc<dyn Store>,
    has_told: AtomicBool,
}

impl Patient {
    pub fn new(inner: Arc<dyn Store>) -> Self {
        Self { inner, has_told: AtomicBool::new(false) }
    }

    async fn repeat<T, F: Future<Output = Result<T>>>(&self, operation: impl Fn() -> F) -> Result<T> {
        let mut first_failure = None;
        loop {
            let error = match operation().await {
                Err(error @ Error::Unreachable { .. }) => error,
                answer => {
                    self.has_told.store(false, Ordering::Relaxed);
                    return answer;
                }
            };
            let outage = first_failure.get_or_insert_with(Instant::now).elapsed();
            if outage > LONGEST_OUTAGE {
                return Err(error);
            } else if outage > TELL_AFTER && !self.has_told.swap(true, Ordering::Relaxed) {
                tracing::warn!("{error}; waiting up to {} for it", format_duration(LONGEST_OUTAGE));
            }
            tokio::time::sleep(outage.clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        }
    }
}

#[async_trait]
impl Store for Patient {
    async fn commit_all(&self, txns: Vec<Txn>) -> Result<Vec<bool>> {
        self.repeat(|| self.inner.commit_all(txns.clone())).await
    }

    async fn get_all(&self, table: &Name, keys: Vec<String>) -> Result<Vec<Option<Bytes>>> {
        self.repeat(|| self.inner.get_all(table, keys.clone())).await
    }

    async fn scan_page(&self, table: &Name, from: Option<String>) -> Result<Page> {
        self.repeat(|| self.inner.scan_page(table, from.clone())).await
    }

    async fn range(&self, index: &Name, prefix: &str, limit: usize) -> Result<Vec<String>> {
        self.repeat(|| self.inner.range(index, prefix, limit)).await
    }

    async fn follow(&self, logs: Vec<(Name, Cursor)>, wait: Duration) -> Result<Vec<Entry>> {
        self.repeat(|| self.inner.follow(logs.clone(), wait)).await
    }

    async fn end_of(&self, log: &Name) -> Result<Cursor> {
        self.repeat(|| self.inner.end_of(log)).await
    }

    async fn blob(&self, hash: &Hash) -> Result<Option<Bytes>> {
        self.repeat(|| self.inner.blob(hash)).await
    }

    async fn has_blobs(&self, hashes: Vec<Hash>) -> Result<Vec<bool>> {
        self.repeat(|| self.inner.has_blobs(hashes.clone())).await
    }

    async fn health(&self) -> Result<Health> {
        self.repeat(|| self.inner.health()).await
    }

    async fn compact(&self) -> Result<()> {
        self.inner.compact().await
    }

    async fn reconnect(&self) -> Result<Arc<dyn Store>> {
        Ok(Arc::new(Self::new(self.inner.reconnect().await?)))
    }

    fn now(&self) -> Timestamp {
        self.inner.now()
    }
}
