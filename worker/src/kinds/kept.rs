//! What a task has fetched, made and delivered so far: one row of the store, from which its next delivery goes on.
//!
//! It is written only when something must not happen again, or before a wait, and goes when the task ends.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::sync::{MappedMutexGuard, MutexGuard};
use wf_backend::{Guard, Txn, layout, persist};
use wf_connectors::web::Fault;
use wf_proto::{
    ErrorCode, Hash, Outcome, OutputFile, Packed, Packer, TaskError, Value, codec, first_line,
    format_duration,
};
use wf_workflow::plan::RetryPolicy;

use super::Done;
use crate::attempt::{Attempt, stopped};

#[derive(Clone, Default, Serialize, Deserialize)]
struct Row {
    /// Tells each write from the one before.
    serial: u64,
    /// Each with the attempt that it is for, or none if it lasts.
    values: BTreeMap<String, (Packed, Option<u32>)>,
    /// What the task has left on the disk of a worker that may not be the next one.
    files: Vec<OutputFile>,
}

#[derive(Default)]
pub struct Kept {
    row: Row,
    /// As the store has it.
    stored: Option<Bytes>,
    /// Not in `row` yet, with whether each lasts.
    fresh: BTreeMap<String, (Value, bool)>,
    /// Holds the blobs of `row.files`.
    packer: Packer,
}

impl Attempt<'_> {
    async fn kept(&self) -> Result<MappedMutexGuard<'_, Kept>, TaskError> {
        let mut kept = self.kept.lock().await;
        if kept.is_none() {
            let stored = self.read_kept().await?;
            let row = stored.as_deref().map(codec::decode).transpose().map_err(wf_backend::Error::from)?;
            *kept = Some(Box::new(Kept { row: row.unwrap_or_default(), stored, ..Kept::default() }));
        }
        Ok(MutexGuard::map(kept, |kept| &mut **kept.get_or_insert_default()))
    }

    async fn read_kept(&self) -> Result<Option<Bytes>, TaskError> {
        let (table, key) = (layout::kept(self.run), self.site.idempotency_key());
        Ok(self
            .stored(|| self.worker.backend.store.get_all(&table, vec![key.clone()]))
            .await?
            .pop()
            .flatten())
    }

    pub(super) async fn recall(&self, key: &Hash) -> Result<Option<Value>, TaskError> {
        let kept = self.kept().await?;
        let is_current = |(_, attempt): &&(Packed, Option<u32>)| {
            attempt.is_none_or(|attempt| attempt == self.site.attempt)
        };
        match (kept.fresh.get(key.as_str()), kept.row.values.get(key.as_str()).filter(is_current)) {
            (Some((value, _)), _) => Ok(Some(value.clone())),
            (_, Some((packed, _))) => {
                self.stored(|| self.worker.backend.values.unpack(packed)).await.map(Some)
            }
            _ => Ok(None),
        }
    }

    /// It is stored with the next [`Attempt::keep`].
    pub(super) async fn note(&self, key: &Hash, value: &Value, lasts: bool) -> Result<(), TaskError> {
        self.kept().await?.fresh.insert(key.to_string(), (value.clone(), lasts));
        Ok(())
    }

    pub(super) async fn forget(&self, key: &Hash) -> Result<(), TaskError> {
        let mut kept = self.kept().await?;
        kept.fresh.remove(key.as_str());
        kept.row.values.remove(key.as_str());
        Ok(())
    }

    /// What has been fetched so far stays the same in later attempts.
    pub async fn pin(&self) -> Result<(), TaskError> {
        let mut kept = self.kept().await?;
        kept.fresh.values_mut().for_each(|(_, lasts)| *lasts = true);
        kept.row
            .values
            .values_mut()
            .for_each(|(_, attempt)| _ = attempt.take_if(|attempt| *attempt == self.site.attempt));
        Ok(())
    }

    pub(super) async fn keep_files(&self, paths: &[std::path::PathBuf]) -> Result<(), TaskError> {
        let kept = &mut *self.kept().await?;
        kept.row.files = self.pack_changed(paths, &mut kept.packer)?;
        Ok(())
    }

    pub(super) async fn lay_out_kept_files(&self) -> Result<(), TaskError> {
        for file in &self.kept().await?.row.files {
            self.worker.backend.lay_out(file, &self.place.work).await?;
        }
        Ok(())
    }

    /// Stores what has been noted, in one write with `also`. False if a guard of that does not hold.
    pub async fn keep(&self, also: Txn) -> Result<bool, TaskError> {
        let (backend, kept) = (&self.worker.backend, &mut *self.kept().await?);
        let (table, key, has_guards) =
            (layout::kept(self.run), self.site.idempotency_key(), !also.guards.is_empty());
        let (mut row, mut packer) =
            (kept.row.clone(), Packer { blobs: kept.packer.blobs.clone(), ..Packer::default() });
        row.serial += 1;
        row.values.retain(|_, (_, attempt)| attempt.is_none_or(|attempt| attempt == self.site.attempt));
        for (key, (value, lasts)) in &kept.fresh {
            row.values.insert(key.clone(), (packer.pack(value)?, (!lasts).then_some(self.site.attempt)));
        }
        let (mut txn, bytes) = (backend.as_holder(self.run, self.token, self.claim), codec::encode(&row));
        txn.guards.push(Guard::unchanged(&table, &key, kept.stored.clone()));
        txn.put(&table, key, &row);
        txn.add_packed(self.run, packer);
        txn.extend(also);
        let is_written = self
            .briefly_after_stop(persist(|| backend.store.commit(txn.clone())))
            .await
            .ok_or_else(stopped)??;
        // A try whose reply was lost may have written it.
        if is_written || self.read_kept().await?.as_ref() == Some(&bytes) {
            *kept = Kept { row, stored: Some(bytes), ..Kept::default() };
            return Ok(true);
        }
        let holds = || backend.store.commit(backend.as_holder(self.run, self.token, self.claim));
        if has_guards && self.stored(holds).await? { Ok(false) } else { Err(stopped()) }
    }

    /// `value` is then what `key` is for good, unless a guard of `also` does not hold.
    pub(super) async fn keep_with(&self, key: &Hash, value: &Value, also: Txn) -> Result<bool, TaskError> {
        self.note(key, value, true).await?;
        let is_kept = self.keep(also).await?;
        if !is_kept {
            self.forget(key).await?;
        }
        Ok(is_kept)
    }

    /// Does `work` unless an earlier delivery has.
    pub(super) async fn once(&self, key: &Hash, work: impl Future<Output = Done>) -> Done {
        if let Some(value) = self.recall(key).await? {
            return Ok(value);
        }
        let value = self.log.mask().value(work.await?);
        self.keep_with(key, &value, Txn::default()).await?;
        Ok(value)
    }

    /// Before a delivery ends: with `is_over`, returns what removes the row. Else it stores what the next one will need.
    pub async fn settle_kept(&self, is_over: bool) -> Result<Txn, TaskError> {
        let mut removal = Txn::default();
        let Some((is_stored, has_news)) =
            self.kept.lock().await.as_ref().map(|kept| (kept.stored.is_some(), !kept.fresh.is_empty()))
        else {
            return Ok(removal);
        };
        if is_over && is_stored {
            removal.delete(&layout::kept(self.run), self.site.idempotency_key());
        } else if !is_over && has_news {
            self.keep(Txn::default()).await?;
        }
        Ok(removal)
    }

    /// One try of a call. If another is due, the delivery is suspended until then. With no `policy` of its own, a call that
    /// is not `harmless` is repeated only if it has surely had no effect; and none is where the task has a policy.
    pub async fn try_call<T>(
        &self,
        key: &Hash,
        policy: Option<&RetryPolicy>,
        is_harmless: bool,
        call: impl Future<Output = Result<T, Fault>>,
    ) -> Done<T> {
        let Fault { error, had_no_effect, retry_after } = match self.in_time(call).await? {
            Ok(answer) => return Ok(answer),
            Err(fault) => fault,
        };
        let (key, usual) = (super::digest(&("failures", key)), RetryPolicy::default());
        let failures = 1 + self.recall(&key).await?.and_then(|count| count.as_u64()).unwrap_or(0) as u32;
        let is_passing =
            matches!(error.code, ErrorCode::Transient | ErrorCode::RateLimit | ErrorCode::Timeout);
        let may_repeat = match policy {
            Some(policy) => policy.retries(&error),
            None => {
                is_passing
                    && (is_harmless || had_no_effect)
                    && (self.node.retry.is_none() || self.is_notice())
            }
        };
        let policy = policy.unwrap_or(&usual);
        if !may_repeat || failures >= policy.max_attempts {
            return Err(error.into());
        }
        let delay = policy
            .delay(failures, fastrand::f64())
            .max(retry_after.unwrap_or_default().min(Duration::from_secs(3600)));
        let reason = format!(
            "try {failures} of {} failed ({}); the next follows after {}",
            policy.max_attempts,
            first_line(&error.message),
            format_duration(delay)
        );
        self.log.note(&reason);
        self.note(&key, &failures.into(), false).await?;
        Err(Outcome::Suspended { until: self.now() + delay, reason }.into())
    }
}
