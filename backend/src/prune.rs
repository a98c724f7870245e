//! Removing runs that have ended.

use std::collections::{BTreeMap, HashSet};

use futures_util::future::try_join_all;
use wf_proto::{Batch, Hash, Project, RunId, RunSpec, RunState, Snapshot, Timestamp, codec};

use crate::{Backend, Guard, Result, Txn, Write, layout};

const RUNS_AT_ONCE: usize = 256;

#[derive(Debug, Default)]
pub struct Pruned {
    pub runs: Vec<RunId>,
    /// Those that were due, and may not go.
    pub spared: Vec<RunId>,
    pub blobs: usize,
}

type Found = (RunId, RunSpec, RunState);

impl Backend {
    async fn all_runs(&self) -> Result<Vec<Found>> {
        let mut found = Vec::new();
        for ids in self.runs_starting_with("", usize::MAX).await?.chunks(RUNS_AT_ONCE) {
            let runs = try_join_all(ids.iter().map(|id| self.run(id))).await?;
            found.extend(
                ids.iter()
                    .zip(runs)
                    .filter_map(|(id, run)| run.map(|(spec, state)| (id.clone(), spec, state))),
            );
        }
        Ok(found)
    }

    /// Removes the runs that ended before `cutoff`, of `only` if that names any, and then the blobs that nothing needs.
    /// A batch goes whole or not at all, since it would run a missing row again.
    pub async fn prune(
        &self,
        cutoff: Timestamp,
        only: &[RunId],
        is_dry: bool,
        may_go: impl AsyncFn(&RunId, &RunSpec) -> bool,
    ) -> Result<Pruned> {
        let mut batches: BTreeMap<String, Batch> = self.store.table(&layout::batches()).await?;
        let mut groups: BTreeMap<RunId, Vec<Found>> =
            batches.keys().filter_map(|id| Some((id.parse().ok()?, Vec::new()))).collect();
        for run in self.all_runs().await? {
            groups.entry(run.0.batch().unwrap_or(run.0.clone())).or_default().push(run);
        }
        let (mut due, mut spared) = (Vec::new(), Vec::new());
        for (id, runs) in groups.into_iter().filter(|(id, _)| only.is_empty() || only.contains(id)) {
            let batch = batches.remove(id.as_str());
            let is_past = |spec: &RunSpec, time: Timestamp| {
                time < cutoff || spec.retention.is_some_and(|retention| time + retention < self.store.now())
            };
            let is_old =
                runs.iter().all(|(_, spec, state)| state.ended_at.is_some_and(|end| is_past(spec, end)))
                    && batch.as_ref().is_none_or(|batch| is_past(&batch.spec, batch.spec.created_at));
            if !is_old || (self.is_embedded() && !self.is_ownerless(&id)) {
                continue;
            }
            let before = spared.len();
            for (run, spec, _) in &runs {
                spared.extend((!may_go(run, spec).await).then(|| run.clone()));
            }
            if spared.len() > before {
                continue;
            }
            if batch.is_some() && !self.remove_batch(&id, is_dry).await? {
                continue;
            }
            due.extend(runs);
        }
        if is_dry {
            return Ok(Pruned { runs: due.into_iter().map(|(id, ..)| id).collect(), spared, blobs: 0 });
        }
        let mut pruned = Pruned { spared, ..Pruned::default() };
        for runs in due.chunks(RUNS_AT_ONCE) {
            pruned
                .runs
                .extend(try_join_all(runs.iter().map(|run| self.remove(run))).await?.into_iter().flatten());
        }
        pruned.blobs = self.collect_blobs(self.owners_and_their_files()).await?;
        self.prune_cache().await?;
        self.prune_commits().await?;
        self.prune_expired().await?;
        self.store.compact().await?;
        Ok(pruned)
    }

    /// False if a command attends it.
    async fn remove_batch(&self, id: &RunId, is_dry: bool) -> Result<bool> {
        let (table, key) = (layout::attended(), id.to_string());
        let unchanged = match self.store.get::<Timestamp>(&table, &key).await? {
            // Embedded, the lock has told already.
            Some(until) if until > self.store.now() && !self.is_embedded() => return Ok(false),
            until => Guard::unchanged(&table, &key, until.as_ref().map(codec::encode)),
        };
        let writes = vec![
            Write::Delete(layout::batches(), key.clone()),
            Write::Delete(table, key),
            Write::Clear(layout::batch_events(id)),
            Write::Clear(layout::budgets(id)),
        ];
        Ok(is_dry || self.store.commit(Txn { writes, ..Txn::guarded([unchanged]) }).await?)
    }

    /// Unless it is being resumed.
    async fn remove(&self, (id, spec, _): &Found) -> Result<Option<RunId>> {
        let mut rows = BTreeMap::new();
        self.store.scan(&layout::run(id), |key, value| Ok(_ = rows.insert(key, value))).await?;
        let Some(state) = rows.remove(layout::STATE) else { return Ok(None) };
        if !codec::decode::<RunState>(&state)?.status.has_ended()
            || rows.values().any(|is_applied| *is_applied == codec::encode(&false))
        {
            return Ok(None);
        }
        let mut txn = Txn::guarded([Guard::OneOf(layout::run(id), layout::STATE.into(), vec![state])]);
        txn.writes.extend(layout::all_of(id).map(Write::Clear));
        let memories = self.store.table::<()>(&layout::memories(id)).await?;
        txn.writes.extend(memories.into_keys().map(|log| Write::Clear(log.into())));
        txn.delete(&layout::listening(), id.as_str());
        txn.delete(&layout::settings(), layout::EPOCH);
        txn.writes.push(Write::Clear(layout::revisions()));
        txn.writes.push(Write::Unindex(layout::run_ids(), id.to_string()));
        txn.writes.push(Write::Unindex(layout::run_times(), layout::run_time_key(spec.created_at, id)));
        Ok(self.store.commit(txn).await?.then(|| id.clone()))
    }

    async fn owners_and_their_files(&self) -> Result<(HashSet<RunId>, HashSet<Hash>)> {
        let batches = self
            .store
            .table::<Batch>(&layout::batches())
            .await?
            .into_iter()
            .filter_map(|(id, batch)| Some((id.parse().ok()?, batch.spec)));
        let runs = self.all_runs().await?.into_iter().map(|(id, spec, _)| (id, spec));
        let (owners, (mut listed, projects)): (HashSet<RunId>, (HashSet<Hash>, HashSet<Project>)) =
            batches.chain(runs).map(|(id, spec)| (id, (spec.plan, spec.project))).unzip();
        for project in projects {
            let Project::Snapshot(hash) = project else { continue };
            listed.extend(self.values.decode::<Snapshot>(&hash).await?.into_chunks());
            listed.insert(hash);
        }
        Ok((owners, listed))
    }
}
