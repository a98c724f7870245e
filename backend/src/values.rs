//! Reading what travels by hash. Content never changes under its hash, so all of it can be cached.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, future::BoxFuture};
use quick_cache::{OptionsBuilder, Weighter, sync::Cache};
use serde::de::DeserializeOwned;
use wf_proto::{Hash, Packed, Value, codec, codec::DecodeError};

use crate::{Error, Result, Store};

const CACHED_BYTES: u64 = 192 << 20;
const CACHED_PLANS: usize = 64;
const READS_AT_ONCE: usize = 64;

#[derive(Clone)]
struct ByFootprint;

impl Weighter<Hash, (Value, usize)> for ByFootprint {
    fn weight(&self, _: &Hash, (_, footprint): &(Value, usize)) -> u64 {
        // Even the largest value is kept: it is the one that a map would otherwise load for every item.
        (*footprint as u64).min(CACHED_BYTES / 2)
    }
}

#[derive(Clone)]
pub struct Values {
    store: Arc<dyn Store>,
    cache: Arc<Cache<Hash, (Value, usize), ByFootprint>>,
}

impl Values {
    pub(crate) fn new(store: Arc<dyn Store>) -> Self {
        let options = OptionsBuilder::new()
            .shards(1)
            .estimated_items_capacity(256)
            .weight_capacity(CACHED_BYTES)
            .build();
        let options = options.expect("the options are constants");
        Self {
            store,
            cache: Arc::new(Cache::with_options(
                options,
                ByFootprint,
                Default::default(),
                Default::default(),
            )),
        }
    }

    pub async fn bytes(&self, hash: &Hash) -> Result<Bytes> {
        match self.store.blob(hash).await? {
            Some(bytes) if crate::drivers::pointed_to(hash, &bytes).is_some() => {
                Err(DecodeError::Elsewhere.into())
            }
            Some(bytes) => Ok(bytes),
            None => Err(DecodeError::Damaged(format!("the blob {hash} is missing")).into()),
        }
    }

    /// A file's content, from its pieces.
    pub async fn joined(&self, chunks: &[Hash]) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for chunk in chunks {
            bytes.extend_from_slice(&crate::persist(|| self.bytes(chunk)).await?);
        }
        Ok(bytes)
    }

    pub async fn decode<T: DeserializeOwned>(&self, hash: &Hash) -> Result<T> {
        Ok(codec::decode(&self.bytes(hash).await?)?)
    }

    pub async fn unpack(&self, packed: &Packed) -> Result<Value> {
        let hashes = packed.blobs();
        if hashes.is_empty() {
            return Ok(packed.unpack(&mut std::iter::empty())?);
        }
        let loads = futures_util::stream::iter(hashes).map(|hash| self.load(hash));
        let loaded: Vec<Value> = loads.buffered(READS_AT_ONCE).try_collect().await?;
        Ok(packed.unpack(&mut loaded.into_iter())?)
    }

    fn load(&self, hash: Hash) -> BoxFuture<'_, Result<Value>> {
        Box::pin(async move {
            let read = async {
                let value = self.unpack(&self.decode(&hash).await?).await?;
                let footprint = value.footprint();
                Ok::<_, Error>((value, footprint))
            };
            Ok(self.cache.get_or_insert_async(&hash, read).await?.0)
        })
    }
}

/// Blobs of one type, such as plans, decoded once.
pub struct Decoded<T> {
    values: Values,
    cache: Cache<Hash, Arc<T>>,
}

impl<T: DeserializeOwned> Decoded<T> {
    pub fn new(values: &Values) -> Self {
        Self { values: values.clone(), cache: Cache::new(CACHED_PLANS) }
    }

    pub async fn get(&self, hash: &Hash) -> Result<Arc<T>> {
        self.cache.get_or_insert_async(hash, async { self.values.decode(hash).await.map(Arc::new) }).await
    }

    /// For a process that made the value itself.
    pub fn insert(&self, hash: Hash, value: Arc<T>) {
        self.cache.insert(hash, value);
    }
}
