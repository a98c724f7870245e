//! Vector stores. The store holds each source's chunks; a process that searches keeps a copy, and reads only what has changed.

use std::{collections::BTreeSet, panic::resume_unwind, thread};

use bytes::Bytes;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use wf_proto::{Value, codec};

use crate::{Backend, Cursor, Guard, Result, Txn, Write, layout};

const READ_AT_ONCE: usize = 512;
/// Fewer sources are not worth a thread.
const LEAST_SHARE: usize = 2048;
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
    /// In the order that they were read, and so lie in memory.
    sources: IndexMap<String, Vec<Chunk>>,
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

/// A cosine similarity, what a chunk was selected as, and the chunk.
type Scored<'c, S> = (f32, S, &'c Chunk);

fn best<S: Ord>(mut scored: Vec<Scored<'_, S>>, most: usize) -> Vec<Scored<'_, S>> {
    let order = |a: &Scored<'_, S>, b: &Scored<'_, S>| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1));
    if scored.len() > most {
        scored.select_nth_unstable_by(most, order);
        scored.truncate(most);
    }
    scored.sort_by(order);
    scored
}

impl Index {
    /// Nearest first, searched on all cores. `select` gets each chunk with its source, and gives what it counts as, if anything.
    pub fn nearest<'c, S: Ord + Send, I: IntoIterator<Item = S>>(
        &'c self,
        query: &[f32],
        most: usize,
        select: impl Fn(&'c str, &'c Chunk) -> I + Sync,
    ) -> Vec<Scored<'c, S>> {
        let (query, count) = (unit(query), self.sources.len());
        let share = count.div_ceil(thread::available_parallelism().map_or(1, usize::from)).max(LEAST_SHARE);
        let search = |start: usize| {
            let mut scored = Vec::new();
            for (source, chunks) in &self.sources[start..count.min(start + share)] {
                for chunk in chunks {
                    scored.extend(
                        select(source, chunk).into_iter().map(|it| (dot(&chunk.vector, &query), it, chunk)),
                    );
                }
            }
            best(scored, most)
        };
        let found = thread::scope(|scope| {
            let others: Vec<_> =
                (share..count).step_by(share).map(|start| scope.spawn(move || search(start))).collect();
            let others = others
                .into_iter()
                .flat_map(|other| other.join().unwrap_or_else(|panic| resume_unwind(panic)));
            search(0).into_iter().chain(others).collect()
        });
        best(found, most)
    }

    pub async fn catch_up(&mut self, backend: &Backend, store: &VectorStore) -> Result<()> {
        let [table, _, changes] = layout::vectors(store.id);
        if self.id != store.id {
            let (cursor, mut sources) = (backend.store.end_of(&changes).await?, IndexMap::new());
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_shares_of_a_large_index_are_searched() {
        let (count, at) = (3 * LEAST_SHARE + 1, |number: usize| [1.0, number as f32 / 10_000.0]);
        let chunk = |number| (format!("{number}"), vec![Chunk::new(Value::Null, Value::Null, &at(number))]);
        let index = Index { sources: (0..count).map(chunk).collect(), ..Index::default() };
        let all = index.nearest(&[0.0, 1.0], usize::MAX, |source, _| source.parse::<usize>().ok());
        assert!(all.iter().map(|(_, number, _)| *number).eq((0..count).rev()));
    }
}
