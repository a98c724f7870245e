//! `scratchpad` and `cache`, read and written

use wf_backend::{
    Txn, layout,
    memory::{CacheEntry, Change, Memory},
};
use wf_proto::{ErrorCode, Value};
use wf_workflow::{
    Context,
    kinds::Given,
    plan::{Input, Source},
};

use super::{Done, Halt, inputs::Fetch, outputs::Parcel, texts, unfit};
use crate::attempt::Attempt;

impl Attempt<'_> {
    fn pad(&self, given: &Given) -> Memory<'_> {
        // All rounds and items of a task are one task here.
        let ids = || {
            self.plan
                .lineage(self.delivery.node)
                .map(|id| &*self.plan.nodes[id].id)
                .collect::<Vec<_>>()
                .join("<")
        };
        match given.text("scope") {
            "global" => Memory::scratchpad(None, "", given.text("key")),
            "task" => Memory::scratchpad(Some(self.run), &ids(), given.text("key")),
            _ => Memory::scratchpad(Some(self.run), "", given.text("key")),
        }
    }

    /// Null if nothing was written.
    pub(super) async fn scratchpad(&self, given: &Given) -> Done {
        let pad = self.pad(given);
        Ok(self.stored(|| pad.read(&self.worker.backend)).await?.into())
    }

    pub(super) async fn scratchpad_entry(&self, Parcel { given, value, key, .. }: &Parcel<'_>) -> Done {
        let change = match given.text("merge_strategy") {
            "merge" if value.as_object().is_none() => {
                return unfit(format!("only an object can be merged, and this is {}", value.kind()));
            }
            "merge" => Change::Merge(value.clone()),
            "append" => Change::Append(value.clone()),
            _ => Change::Replace(value.clone()),
        };
        let mut txn = Txn::default();
        txn.remember(&self.pad(given), &change);
        let scope = given.maybe("scope").unwrap_or("workflow");
        self.delivered(
            key,
            [("key", given.at("key").clone()), ("scope", scope.into()), ("value", value.clone())],
            txn,
        )
        .await
    }

    /// Writes `txn`, which has no guards, as the one delivery of an output that is made of `fields`.
    pub(super) async fn delivered<const N: usize>(
        &self,
        key: &wf_proto::Hash,
        fields: [(&str, Value); N],
        txn: Txn,
    ) -> Done {
        let value = Value::object(fields);
        self.keep_with(key, &value, txn).await?;
        Ok(value)
    }

    pub(super) async fn entry(&self, key: &str) -> Done<Option<CacheEntry>> {
        let table = layout::entries();
        Ok(self.stored(|| self.worker.backend.store.get(&table, key)).await?)
    }

    fn new_entry(&self, given: &Given, value: &Value) -> CacheEntry {
        let (at, tags) = (self.now(), given.texts("tags").into_iter().map(str::to_owned).collect());
        CacheEntry {
            value: self.log.mask().value(value.clone()),
            at,
            expires_at: given.duration("ttl").map(|ttl| at + ttl),
            tags,
        }
    }

    pub(super) async fn put_entry(&self, key: &str, given: &Given, value: &Value) -> Done<()> {
        let mut txn = Txn::default();
        txn.put(&layout::entries(), self.log.mask().text(key), &self.new_entry(given, value));
        Ok(self.stored(|| self.worker.backend.store.commit(txn.clone())).await.map(drop)?)
    }

    pub(super) async fn cache_entry(&self, Parcel { given, value, key, .. }: &Parcel<'_>) -> Done {
        let (entry, mut txn) = (self.new_entry(given, value), Txn::default());
        txn.put(&layout::entries(), given.text("key"), &entry);
        let expires_at = entry.expires_at.map(|at| at.to_string()).into();
        self.delivered(
            key,
            [("key", given.at("key").clone()), ("expires_at", expires_at), ("tags", texts(entry.tags))],
            txn,
        )
        .await
    }

    pub(super) async fn cached(&self, Fetch { input, used, given, context, .. }: &Fetch<'_>) -> Done {
        let (key, fallback) = (given.text("key"), used.input("fallback"));
        let is_fresh = |entry: &CacheEntry| {
            !self.worker.backend.is_past(entry.expires_at)
                && given.duration("ttl").is_none_or(|ttl| self.now().since(entry.at) <= ttl)
        };
        match (self.entry(key).await?, fallback) {
            (Some(entry), _) if is_fresh(&entry) => Ok(entry.value),
            (Some(entry), _) if given.flag("stale_while_revalidate", false) => {
                self.pending().refreshes.extend(fallback.map(|fallback| {
                    (input.name.clone(), fallback.clone(), given.clone(), (*context).clone())
                }));
                Ok(entry.value)
            }
            (_, Some(fallback)) => self.refresh(fallback, given, context).await,
            _ => Err(ErrorCode::NotFound
                .because(format!("nothing is cached as `{key}`; give it a `fallback` or a `default`"))
                .into()),
        }
    }

    async fn refresh(&self, fallback: &Input, given: &Given, context: &Context) -> Done {
        let value = self.value_of(fallback, context, false).await?;
        // Without a `ttl`, a plain value is only a default.
        let is_made =
            matches!(fallback.source, Source::Kind(_)) && !fallback.has(wf_workflow::kinds::traits::UNSTORED);
        if !value.is_null() && (is_made || given.value("ttl").is_some()) {
            self.put_entry(given.text("key"), given, &value).await?;
        }
        Ok(value)
    }

    /// Fetches the values that were used stale. A failure is for the next task that needs them to meet.
    pub async fn refresh_stale(&self) {
        let refreshes = std::mem::take(&mut self.pending().refreshes);
        for (name, fallback, given, context) in refreshes {
            if let Err(Halt::Failed(error)) = self.refresh(&fallback, &given, &context).await {
                self.log.note(&format!("`{name}` stays stale: {error}"));
            }
        }
    }
}
