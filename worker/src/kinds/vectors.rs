//! `vector_store` and `vector_embedding`

use std::sync::Arc;

use indexmap::IndexMap;
use tokio::sync::OwnedRwLockReadGuard;
use wf_backend::vectors::{Chunk, Index, VectorStore};
use wf_proto::{ErrorCode, Hash, Model, Provider, Value, codec, model::Request};
use wf_workflow::kinds::Given;

use super::{Done, aside, digest, inputs::Fetch, invalid, only, outputs::Parcel, unfit};
use crate::attempt::Attempt;

/// Of one request.
const MOST_TEXTS: usize = 256;
const MOST_BYTES: usize = 200_000;
const LOOKED_UP_AT_ONCE: usize = 1024;
/// In characters. Small models read about 256 tokens.
const USUAL_CHUNK: usize = 1000;
const USUAL_TOP_K: usize = 5;

/// By source, the content and metadata of each chunk.
pub type Documents = IndexMap<String, Vec<(String, Value)>>;
/// One of those, with a digest of its chunks.
type Source = (String, u64, Vec<(String, Value)>);

/// Pieces of at most `most` characters that end at a paragraph, a line or a word if they can, each with its first and last line.
pub fn split(text: &str, most: usize) -> Vec<(&str, usize, usize)> {
    let (mut pieces, mut rest, mut line) = (Vec::new(), text, 1);
    while !rest.is_empty() {
        let end = rest.char_indices().nth(most).map_or(rest.len(), |(limit, _)| {
            let after = |mark: &str| {
                rest[..limit].rfind(mark).map(|at| at + mark.len()).filter(|end| *end > limit / 4)
            };
            ["\n\n", "\n", ". ", " "].into_iter().find_map(after).unwrap_or(limit)
        });
        let (piece, blank) = (rest[..end].trim(), end - rest[..end].trim_start().len());
        let first = line + rest[..blank].matches('\n').count();
        pieces.extend((!piece.is_empty()).then(|| (piece, first, first + piece.matches('\n').count())));
        (line, rest) = (line + rest[..end].matches('\n').count(), &rest[end..]);
    }
    pieces
}

/// `wanted` is a value, a list of which any will do, or a mapping of comparisons.
fn passes(value: &Value, wanted: &Value) -> Result<bool, String> {
    let is = |wanted: &Value| {
        value == wanted
            || value.as_f64().is_some_and(|number| Some(number) == wanted.as_f64())
            || value.as_list().is_some_and(|all| all.contains(wanted))
    };
    let Some(tests) = wanted.as_object() else { return Ok(is(wanted) || wanted.items().iter().any(is)) };
    tests.iter().try_fold(true, |holds, (test, other)| {
        let order = value
            .as_f64()
            .zip(other.as_f64())
            .and_then(|(a, b)| a.partial_cmp(&b))
            .or(value.as_str().zip(other.as_str()).map(|(a, b)| a.cmp(b)));
        Ok(holds
            & match test.trim_start_matches('$') {
                "eq" | "in" => passes(value, other)?,
                "ne" | "nin" => !passes(value, other)?,
                "gt" => order.is_some_and(|order| order.is_gt()),
                "gte" => order.is_some_and(|order| order.is_ge()),
                "lt" => order.is_some_and(|order| order.is_lt()),
                "lte" => order.is_some_and(|order| order.is_le()),
                _ => {
                    return Err(format!(
                        "a filter has no test `{test}`; it has eq, ne, in, nin, gt, gte, lt and lte"
                    ));
                }
            })
    })
}

fn documents(value: &Value, chunks: &Given) -> Done<Documents> {
    let (mut documents, size) = (Documents::new(), chunks.count("size").unwrap_or(USUAL_CHUNK));
    let field = |item: &Value, own: &str, usual: &[&str]| {
        let names = chunks.maybe(own).map_or(usual.to_vec(), |name| vec![name.trim_start_matches("$.")]);
        names.into_iter().map(|name| item.at(name)).find(|found| !found.is_null()).cloned()
    };
    // `chunks.source` may name the list itself.
    let listed = field(value, "source", &[]).filter(|found| found.as_list().is_some());
    for item in listed.as_ref().unwrap_or(value).items().iter().filter(|item| !item.is_null()) {
        let usual = || {
            ["content", "text"]
                .into_iter()
                .find_map(|name| item.get(name).cloned())
                .filter(|_| listed.is_some())
        };
        let text = Some(item.clone())
            .filter(|item| item.as_str().is_some())
            .or_else(usual)
            .or_else(|| field(item, "source", &["content", "text"]));
        let Some(Value::Text(text)) = text else {
            return unfit("a document is text, or has text in the field that `chunks.source` names");
        };
        let source = field(item, "id", &["source", "path", "id"])
            .map_or_else(|| Hash::of(text.as_bytes()).as_str()[..16].into(), |id| id.to_string());
        let own = chunks.texts("metadata").into_iter().map(|name| (name, item.at(name).clone()));
        let pieces = split(&text, size).into_iter().map(|(piece, first, last)| {
            (
                piece.to_owned(),
                Value::object([("lines", format!("{first}-{last}").into())].into_iter().chain(own.clone())),
            )
        });
        documents.entry(source).or_default().extend(pieces);
    }
    Ok(documents)
}

impl Attempt<'_> {
    /// The model that is named, or else the store's own, or else that of the settings. With the name that it was found by.
    pub(super) fn embedding_model(
        &self,
        named: Option<&str>,
        store: Option<(&str, &VectorStore)>,
    ) -> Done<(Model, String)> {
        let Some(name) =
            named.or(store.map(|(_, store)| &*store.model_name)).or(self.plan.models.embedding.as_deref())
        else {
            return invalid(
                "it names no embedding model; set `embedding_model` here or in wf.toml, as to `openai/text-embedding-3-small`",
            );
        };
        match (self.plan.models.resolve(Some(name))?, store) {
            (model, _) if model.provider != Provider::OpenAi => invalid(format!(
                "{model} makes no embeddings; name an `openai/…` model, on any compatible server"
            )),
            (model, Some((store_name, store))) if model.to_string() != store.model => invalid(format!(
                "the store `{store_name}` holds vectors of {}, which cannot be compared with those of {model}; use that model, or start anew with `wf forget vectors {store_name}`",
                store.model
            )),
            (model, _) => match self.plan.uncountable(self.delivery.node, &model) {
                Some((cause, help)) => invalid(format!("{cause}; {help}")),
                None => Ok((model, name.to_owned())),
            },
        }
    }

    async fn embed(&self, model: &Model, texts: Vec<String>) -> Done<Vec<Vec<f32>>> {
        let mut request = Request::plain(model.clone(), texts, 0);
        request.extras.embeds = true;
        Ok(self.call_aside(&digest(&request.messages), &request).await?.vectors)
    }

    pub(super) async fn embed_query(
        &self,
        model: &Model,
        store: &VectorStore,
        query: &str,
    ) -> Done<Vec<f32>> {
        let vector = self.embed(model, vec![query.to_owned()]).await?.swap_remove(0);
        check_length(store, &vector).map(|()| vector)
    }

    pub(super) async fn vector_store(&self, name: &str) -> Done<Option<VectorStore>> {
        Ok(self.stored(|| self.worker.backend.vector_store(name)).await?)
    }

    /// Those that the store does not have just so.
    async fn changed<'s>(&self, store: Option<&VectorStore>, all: &'s [Source]) -> Done<Vec<&'s Source>> {
        let Some(store) = store else { return Ok(all.iter().collect()) };
        let mut changed = Vec::new();
        for some in all.chunks(LOOKED_UP_AT_ONCE) {
            let names = || some.iter().map(|(source, ..)| source.clone()).collect();
            let known = self.stored(|| self.worker.backend.source_digests(store, names())).await?;
            let each = some.iter().zip(known).filter(|((_, digest, _), known)| *known != Some(*digest));
            changed.extend(each.map(|(source, _)| source));
        }
        Ok(changed)
    }

    /// Returns the number of chunks that were embedded.
    pub(super) async fn upsert(
        &self,
        name: &str,
        named_model: Option<&str>,
        documents: Documents,
    ) -> Done<usize> {
        let store = self.vector_store(name).await?;
        self.embedding_model(named_model, store.as_ref().map(|store| (name, store)))?;
        let all: Vec<Source> = documents
            .into_iter()
            .map(|(source, chunks)| (source, Hash::short(&codec::encode(&chunks)), chunks))
            .collect();
        if self.changed(store.as_ref(), &all).await?.is_empty() {
            return Ok(0);
        }
        let digests: Vec<u64> = all.iter().map(|(_, digest, _)| *digest).collect();
        self.in_turn(&(name, digests), Box::pin(self.embed_changed(name, named_model, &all))).await
    }

    /// Each request's vectors are stored before the next is made.
    async fn embed_changed(&self, name: &str, named_model: Option<&str>, all: &[Source]) -> Done<usize> {
        let (backend, mut store) = (&self.worker.backend, self.vector_store(name).await?);
        let (model, model_name) =
            self.embedding_model(named_model, store.as_ref().map(|store| (name, store)))?;
        let changed = self.changed(store.as_ref(), all).await?;
        let texts: Vec<&String> =
            changed.iter().flat_map(|(.., chunks)| chunks).map(|(text, _)| text).collect();
        let mut texts = texts.into_iter().peekable();
        let (mut waiting, mut vectors, mut embedded) = (&changed[..], std::collections::VecDeque::new(), 0);
        while !waiting.is_empty() {
            let mut bytes = 0;
            let mut batch = Vec::new();
            while let Some(text) = texts.next_if(|text| {
                batch.is_empty() || (batch.len() < MOST_TEXTS && bytes + text.len() <= MOST_BYTES)
            }) {
                bytes += batch.push_mut(text.clone()).len();
            }
            embedded += batch.len();
            vectors.extend(if batch.is_empty() { Vec::new() } else { self.embed(&model, batch).await? });
            if let Some(first) = vectors.front().filter(|_| store.is_none()) {
                let new = VectorStore {
                    id: fastrand::u64(1..),
                    model: model.to_string(),
                    model_name: model_name.clone(),
                    dimensions: first.len(),
                };
                let made = self.stored(|| backend.make_vector_store(name, new.clone())).await?;
                self.embedding_model(Some(&model_name), Some((name, &made)))?;
                store = Some(made);
            }
            let Some(store) = &store else { break };
            vectors.iter().try_for_each(|vector| check_length(store, vector))?;
            let mut whole = Vec::new();
            while let Some(((source, digest, chunks), rest)) =
                waiting.split_first().filter(|((.., chunks), _)| chunks.len() <= vectors.len())
            {
                let made =
                    chunks.iter().zip(vectors.drain(..chunks.len())).map(|((text, metadata), vector)| {
                        Chunk::new(text.as_str().into(), metadata.clone(), &vector)
                    });
                whole.push((source.clone(), *digest, made.collect()));
                waiting = rest;
            }
            self.briefly_after_stop(wf_backend::persist(|| backend.upsert_vectors(store, &whole)))
                .await
                .transpose()?;
        }
        Ok(embedded)
    }

    pub(super) async fn embed_documents(&self, Parcel { given, value, .. }: &Parcel<'_>) -> Done {
        let documents = documents(value, &given.record("chunks"))?;
        let (sources, chunks) = (documents.len(), documents.values().map(Vec::len).sum::<usize>());
        let embedded = self.upsert(given.text("store"), given.maybe("embedding_model"), documents).await?;
        Ok(Value::object([
            ("store", given.at("store").clone()),
            ("sources", sources.into()),
            ("chunks", chunks.into()),
            ("embedded", embedded.into()),
        ]))
    }

    /// This worker's copy of the store, brought up to date.
    pub(super) async fn index(&self, name: &str, store: &VectorStore) -> Done<OwnedRwLockReadGuard<Index>> {
        let index: Arc<_> = crate::locked(&self.worker.kinds.indexes).entry(name.into()).or_default().clone();
        self.stored(|| async { index.write().await.catch_up(&self.worker.backend, store).await }).await?;
        Ok(index.read_owned().await)
    }

    pub(super) async fn search_vectors(&self, Fetch { given, .. }: &Fetch<'_>) -> Done {
        let name = given.text("store");
        let absent = || {
            ErrorCode::NotFound
                .because(format!("there is no vector store `{name}`; a `vector_embedding` output makes it"))
        };
        let store = self.vector_store(name).await?.ok_or_else(absent)?;
        given
            .at("filter")
            .fields()
            .try_for_each(|(_, wanted)| passes(&Value::Null, wanted).map(drop))
            .or_else(invalid)?;
        let (model, _) = self.embedding_model(given.maybe("embedding_model"), Some((name, &store)))?;
        let (query, index, given) = (
            self.embed_query(&model, &store, given.text("query")).await?,
            self.index(name, &store).await?,
            given.clone(),
        );
        let searching = aside(move || {
            let filter = given.at("filter");
            let is_wanted = |source: &str, chunk: &Chunk| {
                filter.fields().all(|(field, wanted)| match chunk.metadata.get(field) {
                    None if &**field == "source" => passes(&source.into(), wanted) == Ok(true),
                    value => passes(value.unwrap_or(&Value::Null), wanted) == Ok(true),
                })
            };
            let most = given.count("top_k").unwrap_or(USUAL_TOP_K);
            let found =
                index.nearest(&query, most, |source, chunk| is_wanted(source, chunk).then_some(source));
            let (least, include) = (
                given.at("threshold").as_f64().unwrap_or(f64::MIN),
                given.texts_or("include", &["content", "metadata", "score", "source"]),
            );
            let describe = |(score, source, chunk): (f32, &str, &Chunk)| {
                only(
                    &include,
                    [
                        ("content", chunk.content.clone()),
                        ("metadata", chunk.metadata.clone()),
                        ("score", rounded(score).into()),
                        ("source", source.into()),
                    ],
                )
            };
            Ok(found.into_iter().filter(|(score, ..)| rounded(*score) >= least).map(describe).collect())
        });
        Ok(searching.await?)
    }
}

/// To the digits that 32 bits hold.
pub fn rounded(score: f32) -> f64 {
    (f64::from(score) * 1e6).round() / 1e6
}

fn check_length(store: &VectorStore, vector: &[f32]) -> Done<()> {
    match vector.len() == store.dimensions {
        true => Ok(()),
        false => invalid(format!(
            "the store's vectors have {} numbers, but {} now gives {}",
            store.dimensions,
            store.model,
            vector.len()
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::split;

    #[test]
    fn pieces_lose_no_word_and_know_their_lines() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..200 {
            let text: String = (0..random.usize(..200))
                .map(|_| ["a", "éé", " ", "\n", "\n\n", ". "][random.usize(..6)])
                .collect();
            let (most, solid) =
                (random.usize(1..40), |text: &str| text.split_whitespace().collect::<String>());
            let pieces = split(&text, most);
            assert_eq!(pieces.iter().map(|(piece, ..)| solid(piece)).collect::<String>(), solid(&text));
            for (piece, first, last) in pieces {
                assert!(piece.chars().count() <= most);
                assert!(
                    text.lines()
                        .skip(first - 1)
                        .take(last + 1 - first)
                        .collect::<Vec<_>>()
                        .join("\n")
                        .contains(piece)
                );
            }
        }
    }
}
