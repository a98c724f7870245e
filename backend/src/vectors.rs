//! Vector stores. The store holds each source's chunks; a process that searches keeps a copy, and reads only what has changed.

use std::collections::{BTreeSet, HashMap};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use wf_proto::{Value, codec};

use crate::{Backend, Cursor, Guard, Result, Txn, Write, layout};

const READ_AT_ONCE: usize = 512;
/// Sums of this many products side by side, which the compiler turns into vector instructions.
const LANES: usize = 16;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct VectorStore {
    /// Drawn anew when a store of the same name is made again.
    pub id: u64,
    /// As `provider/id`.
    pub model: String,
    /// The name that the model was found by.
    pub model_name: String,
    pub dimensions: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Chunk {
    pub content: Value,
    pub metadata: Value,
    /// Little-endian 32-bit floats, of length 1.
    vector: Bytes,
}

/// A process's copy of a store.
#[derive(Default)]
pub struct Index {
    id: u64,
    cursor: Cursor,
    sources: HashMap<String, Vec<Chunk>>,
}

/// The bytes of a vector in the same direction, of length 1.
fn unit(vector: &[f32]) -> Vec<u8> {
    let length = vector.iter().map(|part| part * part).sum::<f32>().sqrt().max(f32::MIN_POSITIVE);
    vector.iter().flat_map(|part| (part / length).to_le_bytes()).collect()
}

fn dot(a: &[u8], b: &[u8]) -> f32 {
    let product = |(a, b): (&[u8; 4], &[u8; 4])| f32::from_le_bytes(*a) * f32::from_le_bytes(*b);
    let ((a, a_rest), (b, b_rest)) =
        (a.as_chunks().0.as_chunks::<LANES>(), b.as_chunks().0.as_chunks::<LANES>());
    let mut sums = [0.0; LANES];
    for (a, b) in a.iter().zip(b) {
        (0..LANES).for_each(|lane| sums[lane] += product((&a[lane], &b[lane])));
    }
    sums.into_iter().chain(a_rest.iter().zip(b_rest).map(product)).sum()
}

impl Chunk {
    pub fn new(content: Value, metadata: Value, vector: &[f32]) -> Self {
        Self { content, metadata, vector: unit(vector).into() }
    }
}

/// Those of `chunks` that are nearest to `query`, nearest first, each with its cosine similarity.
pub fn nearest<'c, S: Ord>(
    chunks: impl Iterator<Item = (S, &'c Chunk)>,
    query: &[f32],
    most: usize,
) -> Vec<(f32, S, &'c Chunk)> {
    let query = unit(query);
    let mut scored: Vec<_> =
        chunks.map(|(source, chunk)| (dot(&chunk.vector, &query), source, chunk)).collect();
    let order = |a: &(f32, S, &Chunk), b: &(f32, S, &Chunk)| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1));
    if scored.len() > most {
        scored.select_nth_unstable_by(most, order);
        scored.truncate(most);
    }
    scored.sort_by(order);
    scored
}

impl Index {
    pub fn chunks(&self) -> impl Iterator<Item = (&str, &Chunk)> {
        self.sources.iter().flat_map(|(source, chunks)| chunks.iter().map(move |chunk| (&**source, chunk)))
    }

    pub async fn catch_up(&mut self, backend: &Backend, store: &VectorStore) -> Result<()> {
        let [table, _, changes] = layout::vectors(store.id);
        if self.id != store.id {
            let (cursor, mut sources) = (backend.store.end_of(&changes).await?, HashMap::new());
            backend
                .store
                .scan(&table, |source, bytes| Ok(_ = sources.insert(source, codec::decode(&bytes)?)))
                .await?;
            *self = Self { id: store.id, cursor, sources };
        }
        let mut cursor = self.cursor;
        let changed: Vec<Vec<String>> = backend.store.read_on(&changes, &mut cursor).await?;
        let changed = Vec::from_iter(changed.into_iter().flatten().collect::<BTreeSet<_>>());
        for some in changed.chunks(READ_AT_ONCE) {
            for (source, bytes) in some.iter().zip(backend.store.get_all(&table, some.to_vec()).await?) {
                let chunks = bytes.map(|bytes| codec::decode(&bytes)).transpose()?;
                self.sources.insert(source.clone(), chunks.unwrap_or_default());
            }
        }
        self.cursor = cursor;
        Ok(())
    }
}

impl Backend {
    pub async fn vector_store(&self, name: &str) -> Result<Option<VectorStore>> {
        self.store.get(&layout::vector_stores(), name).await
    }

    /// Makes the store, unless there is one of that name. Returns the one that there is.
    pub async fn make_vector_store(&self, name: &str, store: VectorStore) -> Result<VectorStore> {
        let mut txn = Txn::guarded([Guard::Absent(layout::vector_stores(), name.into())]);
        txn.put(&layout::vector_stores(), name, &store);
        self.store.commit(txn).await?;
        Ok(self.vector_store(name).await?.unwrap_or(store))
    }

    /// The digest that each of the sources was last stored with.
    pub async fn source_digests(
        &self,
        store: &VectorStore,
        sources: Vec<String>,
    ) -> Result<Vec<Option<u64>>> {
        let [_, digests, _] = layout::vectors(store.id);
        let found = self.store.get_all(&digests, sources).await?;
        Ok(found.into_iter().map(|bytes| codec::decode(&bytes?).ok()).collect())
    }

    /// Each source's chunks take the place of its earlier ones.
    pub async fn upsert_vectors(
        &self,
        store: &VectorStore,
        sources: &[(String, u64, Vec<Chunk>)],
    ) -> Result<()> {
        let ([table, digests, changes], mut txn) = (layout::vectors(store.id), Txn::default());
        for (source, digest, chunks) in sources {
            txn.put(&table, source, chunks);
            txn.put(&digests, source, digest);
        }
        txn.append(&changes, &Vec::from_iter(sources.iter().map(|(source, ..)| source)));
        self.store.commit(txn).await.map(drop)
    }

    /// False if there is no such store.
    pub async fn forget_vectors(&self, name: &str) -> Result<bool> {
        let Some(store) = self.vector_store(name).await? else { return Ok(false) };
        let mut txn = Txn { writes: layout::vectors(store.id).map(Write::Clear).into(), ..Txn::default() };
        txn.delete(&layout::vector_stores(), name);
        self.store.commit(txn).await
    }
}
