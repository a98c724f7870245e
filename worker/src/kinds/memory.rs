//! `scratchpad` and `cache`, read and written

use std::time::Duration;

use wf_backend::{
    Txn, layout,
    memory::{CacheEntry, Change, Memory},
};
use wf_proto::Value;
use wf_workflow::{
    Context,
    kinds::Given,
    plan::{Input, Source},
};

use super::{Done, Halt, inputs::Fetch, missing, outputs::Parcel, texts, unfit};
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

    pub(super) async fn scratchpad(&self, Fetch { used, given, .. }: &Fetch<'_>) -> Done {
        let pad = self.pad(given);
        match self.stored(|| pad.read(&self.worker.backend)).await? {
            None if used.get("required").is_some() => {
                missing(format!("nothing was written as `{}`", given.text("key")))
            }
            found => Ok(found.into()),
        }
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

    async fn entry(&self, key: &str) -> Done<Option<CacheEntry>> {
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

    async fn put_entry(&self, key: &str, given: &Given, value: &Value) -> Done<()> {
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
        match (self.entry(key).await?, fallback) {
            (Some(entry), _) if self.is_fresh(&entry, given.duration("ttl")) => Ok(entry.value),
            (Some(entry), _) if given.flag("stale_while_revalidate", false) => {
                self.pending().refreshes.extend(fallback.map(|fallback| {
                    (input.name.clone(), fallback.clone(), given.clone(), (*context).clone())
                }));
                Ok(entry.value)
            }
            (_, Some(fallback)) => self.refresh(fallback, given, context).await,
            _ => missing(format!("nothing is cached as `{key}`; give it a `fallback` or a `default`")),
        }
    }

    fn is_fresh(&self, entry: &CacheEntry, ttl: Option<Duration>) -> bool {
        !self.worker.backend.is_past(entry.expires_at)
            && ttl.is_none_or(|ttl| self.now().since(entry.at) <= ttl)
    }

    pub(super) async fn fresh_value(&self, key: &str, ttl: Option<Duration>) -> Done<Option<Value>> {
        Ok(self.entry(key).await?.filter(|entry| self.is_fresh(entry, ttl)).map(|entry| entry.value))
    }

    /// The entry `key`, or else what `make` gives, which is then stored by the `ttl` and `tags` of `given`.
    /// Tasks that miss it at once make it once.
    pub(super) async fn entry_or(&self, key: &str, given: &Given, make: impl Future<Output = Done>) -> Done {
        if let Some(value) = self.fresh_value(key, given.duration("ttl")).await? {
            return Ok(value);
        }
        let making = async {
            if let Some(value) = self.fresh_value(key, given.duration("ttl")).await? {
                return Ok(value);
            }
            let value = make.await?;
            if !value.is_null() {
                self.put_entry(key, given, &value).await?;
            }
            Ok(value)
        };
        Box::pin(self.in_turn(&key, making)).await
    }

    async fn refresh(&self, fallback: &Input, given: &Given, context: &Context) -> Done {
        let making = self.value_of(fallback, context, false);
        // Without a `ttl`, a plain value is only a default.
        let is_made =
            matches!(fallback.source, Source::Kind(_)) && !fallback.has(wf_workflow::kinds::traits::UNSTORED);
        match is_made || given.value("ttl").is_some() {
            true => self.entry_or(given.text("key"), given, making).await,
            false => making.await,
        }
    }

    /// Fetches the values that were used stale. A failure is for the next task that needs them to meet.
    pub async fn refresh_stale(&self) {
        let refreshes = std::mem::take(&mut self.pending().refreshes);
        for (name, fallback, given, context) in refreshes {
            match self.refresh(&fallback, &given, &context).await {
                Err(Halt::Failed(error)) => self.log.note(&format!("`{name}` stays stale: {error}")),
                Err(Halt::Ends(_)) => self.log.note(&format!("`{name}` is left for another task to refresh")),
                Ok(_) => {}
            }
        }
    }
}
