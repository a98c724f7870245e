//! Any store, with its large blobs in an S3-compatible bucket.
//!
//! In the blob's place the store holds a pointer. Each upload gets a name of its own, so removing an object
//! can never hit one that a later upload of the same content relies on.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{
    StreamExt, TryStreamExt,
    future::{join_all, try_join_all},
    stream,
};
use object_store::{ObjectStore, ObjectStoreExt, RetryConfig, aws::AmazonS3Builder, path::Path};
use wf_proto::{Blob, Hash, Timestamp, codec::DecodeError};

use crate::{Cursor, Entry, Error, Guard, Health, Name, Page, Result, Store, Txn, Write, layout};

const SMALLEST_OFFLOADED: usize = 64 << 10;
const TRANSFERS_AT_ONCE: usize = 8;
/// An object that no pointer names may belong to a commit that is still on its way.
const ORPHAN_AGE: Duration = Duration::from_secs(24 * 60 * 60);
const POINTER: &str = "object ";

#[derive(Clone)]
pub struct Objects {
    inner: Arc<dyn Store>,
    bucket: Arc<dyn ObjectStore>,
    folder: Path,
    url: String,
    claimed: tokio::sync::OnceCell<()>,
}

/// The object's name, if `bytes` only point to it. No content can pass for that, as it would hold its own hash.
pub fn pointed_to<'b>(hash: &Hash, bytes: &'b [u8]) -> Option<&'b str> {
    let name =
        bytes.strip_prefix(POINTER.as_bytes()).filter(|name| name.starts_with(hash.as_str().as_bytes()))?;
    str::from_utf8(name).ok()
}

impl Objects {
    /// The endpoint, region and credentials come from the `AWS_*` variables.
    pub fn new(inner: Arc<dyn Store>, url: &str, namespace: &str) -> Result<Self> {
        let bad = || Error::BadUrl("WF_BLOB_URL", "s3://BUCKET[/PREFIX]");
        let place = url.strip_prefix("s3://").ok_or_else(bad)?;
        let (name, prefix) = place.split_once('/').unwrap_or((place, ""));
        // Briefly: schedulers and workers repeat on their own, and a person is better told.
        let retry =
            RetryConfig { max_retries: 4, retry_timeout: Duration::from_secs(3), ..RetryConfig::default() };
        let bucket = AmazonS3Builder::from_env()
            .with_bucket_name(name)
            .with_retry(retry)
            .build()
            .map_err(|_| bad())?;
        Ok(Self {
            inner,
            bucket: Arc::new(bucket),
            folder: Path::from(format!("{prefix}/{namespace}")),
            url: url.to_owned(),
            claimed: Default::default(),
        })
    }

    fn path(&self, name: &str) -> Path {
        Path::from(format!("{}/{name}", self.folder))
    }

    fn unreachable(&self, error: &object_store::Error) -> Error {
        Error::Unreachable {
            service: format!("the bucket {}", self.url),
            cause: wf_proto::shorten(&error.to_string(), 400),
        }
    }

    /// Before the first upload, so that all who use the store use one bucket.
    async fn claim_store(&self) -> Result<()> {
        let mut txn = Txn::guarded([Guard::Absent(layout::settings(), layout::BUCKET.into())]);
        txn.put(&layout::settings(), layout::BUCKET, &self.url);
        self.inner.commit(txn).await?;
        let used: Option<String> = self.inner.get(&layout::settings(), layout::BUCKET).await?;
        used.filter(|used| *used != self.url).map_or(Ok(()), |used| Err(Error::OtherBucket(used)))
    }

    /// Uploads the blobs, which become pointers, and returns their objects.
    async fn offload(&self, mut blobs: Vec<&mut Blob>) -> Result<Vec<(Hash, String)>> {
        let mut objects = Vec::new();
        for some in blobs.chunks_mut(TRANSFERS_AT_ONCE) {
            let uploads = some.iter_mut().map(|blob| {
                let name = format!("{}.{:016x}", blob.hash, fastrand::u64(..));
                let bytes = std::mem::replace(&mut blob.bytes, format!("{POINTER}{name}").into());
                objects.push((blob.hash.clone(), name.clone()));
                async move { self.bucket.put(&self.path(&name), bytes.into()).await }
            });
            // All are awaited and then removed, since the next try draws new names.
            if let Some(error) = join_all(uploads).await.into_iter().find_map(Result::err) {
                self.discard(objects).await;
                return Err(self.unreachable(&error));
            }
        }
        Ok(objects)
    }

    /// Removes those that no pointer names. What is left over goes at a later `compact`.
    async fn discard(&self, objects: Vec<(Hash, String)>) {
        stream::iter(objects)
            .for_each_concurrent(TRANSFERS_AT_ONCE, |(hash, name)| async move {
                _ = self.delete_unless_named(&hash, &name).await
            })
            .await;
    }

    async fn object_of(&self, hash: &Hash) -> Result<Option<String>> {
        Ok(self.inner.blob(hash).await?.and_then(|bytes| pointed_to(hash, &bytes).map(str::to_owned)))
    }

    async fn delete_unless_named(&self, hash: &Hash, name: &str) -> Result<()> {
        if self.object_of(hash).await?.as_deref() == Some(name) {
            return Ok(());
        }
        match self.bucket.delete(&self.path(name)).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(self.unreachable(&error)),
        }
    }
}

#[async_trait]
impl Store for Objects {
    async fn commit_all(&self, mut txns: Vec<Txn>) -> Result<Vec<bool>> {
        let (mut large, mut deleted) = (Vec::new(), Vec::new());
        for write in txns.iter_mut().flat_map(|txn| &mut txn.writes) {
            match write {
                Write::Blob(blob) if blob.bytes.len() >= SMALLEST_OFFLOADED => large.push(blob),
                Write::DeleteBlob(hash) => deleted.push(hash.clone()),
                _ => {}
            }
        }
        if !large.is_empty() {
            self.claimed.get_or_try_init(|| self.claim_store()).await?;
        }
        // Each object that this commit may leave without a pointer, with its blob.
        let mut at_stake = self.offload(large).await?;
        let objects = try_join_all(deleted.iter().map(|hash| self.object_of(hash))).await?;
        at_stake.extend(deleted.into_iter().zip(objects).filter_map(|(hash, name)| Some((hash, name?))));

        let held = self.inner.commit_all(txns).await?;
        self.discard(at_stake).await;
        Ok(held)
    }

    async fn blob(&self, hash: &Hash) -> Result<Option<Bytes>> {
        let stored = self.inner.blob(hash).await?;
        let Some(name) = stored.as_ref().and_then(|bytes| pointed_to(hash, bytes)) else { return Ok(stored) };
        match async { self.bucket.get(&self.path(name)).await?.bytes().await }.await {
            Ok(bytes) => Ok(Some(bytes)),
            Err(object_store::Error::NotFound { .. }) => {
                Err(DecodeError::Damaged(format!("{} lacks {}", self.url, self.path(name))).into())
            }
            Err(error) => Err(self.unreachable(&error)),
        }
    }

    async fn health(&self) -> Result<Health> {
        let nothing = self.path("health");
        self.bucket.list(Some(&nothing)).try_next().await.map_err(|error| self.unreachable(&error))?;
        self.inner.health().await
    }

    async fn compact(&self) -> Result<()> {
        let mut objects = self.bucket.list(Some(&self.folder));
        while let Some(object) = objects.try_next().await.map_err(|error| self.unreachable(&error))? {
            let name = object.location.filename().unwrap_or_default();
            let is_old = self.now().since(Timestamp(object.last_modified.timestamp_micros())) > ORPHAN_AGE;
            if let Some((hash, _)) = name.split_once('.').filter(|(hash, serial)| {
                is_old && (hash.len(), serial.len()) == (64, 16) && object.location == self.path(name)
            }) {
                self.delete_unless_named(&hash.into(), name).await?;
            }
        }
        self.inner.compact().await
    }

    async fn reconnect(&self) -> Result<Arc<dyn Store>> {
        Ok(Arc::new(Self { inner: self.inner.reconnect().await?, ..self.clone() }))
    }

    async fn get_all(&self, table: &Name, keys: Vec<String>) -> Result<Vec<Option<Bytes>>> {
        self.inner.get_all(table, keys).await
    }

    async fn scan_page(&self, table: &Name, from: Option<String>) -> Result<Page> {
        self.inner.scan_page(table, from).await
    }

    async fn range(&self, index: &Name, prefix: &str, limit: usize) -> Result<Vec<String>> {
        self.inner.range(index, prefix, limit).await
    }

    async fn follow(&self, logs: Vec<(Name, Cursor)>, wait: Duration) -> Result<Vec<Entry>> {
        self.inner.follow(logs, wait).await
    }

    async fn end_of(&self, log: &Name) -> Result<Cursor> {
        self.inner.end_of(log).await
    }

    async fn has_blobs(&self, hashes: Vec<Hash>) -> Result<Vec<bool>> {
        self.inner.has_blobs(hashes).await
    }

    fn now(&self) -> Timestamp {
        self.inner.now()
    }
}
