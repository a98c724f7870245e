//! A few facts of every run, kept in a server's memory, so that filters and sums read nothing of runs that are over.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures_util::future::try_join_all;
use wf_backend::{Cursor, LATE_SUBMIT, layout};
use wf_proto::{Hash, RunId, RunStatus, Timestamp, Usage, Value, codec};

use crate::{Client, Result, Run, usage_json};

const RUNS_AT_ONCE: usize = 256;

struct Brief {
    workflow: Arc<str>,
    status: RunStatus,
    took: Option<Duration>,
    usage: Usage,
    is_asking: bool,
    /// Of its state.
    stamp: u64,
}

#[derive(Default)]
pub struct Catalog {
    runs: BTreeMap<(Timestamp, RunId), Brief>,
    /// When each was submitted.
    known: BTreeMap<RunId, Timestamp>,
    /// Those that have not ended.
    open: BTreeSet<RunId>,
    /// It changes when runs are pruned.
    epoch: u64,
    seen_until: Timestamp,
    revisions: Cursor,
    /// Kept here, so that a refresh that is given up loses none.
    changed: Vec<Run>,
}

#[derive(Default)]
pub struct RunFilter {
    pub workflow: Option<String>,
    pub status: Option<RunStatus>,
    pub since: Option<Timestamp>,
    /// Only those that were submitted before this run.
    pub before: Option<(Timestamp, RunId)>,
}

impl Catalog {
    /// Returns the runs that have come or changed since the last time; the first time, none.
    pub async fn refresh(&mut self, client: &Client) -> Result<Vec<Run>> {
        let (backend, began) = (&client.backend, client.backend.store.now());
        let (epoch, is_first, mut revisions) = (backend.epoch().await?, self.epoch == 0, self.revisions);
        let ids: BTreeSet<RunId> = if epoch == self.epoch {
            let mut ids =
                backend.runs_since(Timestamp(self.seen_until.0 - LATE_SUBMIT.as_micros() as i64)).await?;
            ids.retain(|id| !self.known.contains_key(id));
            ids.extend(backend.store.read_on::<RunId>(&layout::revisions(), &mut revisions).await?);
            ids.into_iter().chain(self.open.iter().cloned()).collect()
        } else {
            revisions = backend.store.end_of(&layout::revisions()).await?;
            backend.newest_runs(usize::MAX).await?.into_iter().chain(self.known.keys().cloned()).collect()
        };

        for ids in Vec::from_iter(ids).chunks(RUNS_AT_ONCE) {
            for (id, run) in ids.iter().zip(try_join_all(ids.iter().map(|id| client.run(id))).await?) {
                let earlier = self.known.remove(id).and_then(|at| self.runs.remove(&(at, id.clone())));
                self.open.remove(id);
                if let Some(run) = run
                    && Some(self.add(&run)) != earlier.map(|brief| brief.stamp)
                    && !is_first
                {
                    self.changed.push(run);
                }
            }
            // An embedded engine shares this thread.
            tokio::task::yield_now().await;
        }
        (self.epoch, self.seen_until, self.revisions) = (epoch, began, revisions);
        Ok(std::mem::take(&mut self.changed))
    }

    fn add(&mut self, Run { id, spec, state }: &Run) -> u64 {
        let stamp = Hash::short(&codec::encode(state));
        let brief = Brief {
            workflow: spec.workflow.as_str().into(),
            status: state.status,
            took: state.ended_at.map(|end| end.since(spec.created_at)),
            usage: state.usage,
            is_asking: state.progress.asking > 0,
            stamp,
        };
        self.open.extend((!state.status.has_ended()).then(|| id.clone()));
        self.known.insert(id.clone(), spec.created_at);
        self.runs.insert((spec.created_at, id.clone()), brief);
        stamp
    }

    /// Newest first.
    fn matching(&self, filter: &RunFilter) -> impl Iterator<Item = (&(Timestamp, RunId), &Brief)> {
        let older = filter.before.as_ref().map_or_else(|| self.runs.range(..), |key| self.runs.range(..key));
        older.rev().take_while(|((at, _), _)| filter.since.is_none_or(|since| *at >= since)).filter(
            |(_, run)| {
                filter.status.is_none_or(|status| status == run.status)
                    && filter.workflow.as_deref().is_none_or(|name| *name == *run.workflow)
            },
        )
    }

    pub fn find(&self, filter: &RunFilter, limit: usize) -> Vec<RunId> {
        self.matching(filter).take(limit).map(|((_, id), _)| id.clone()).collect()
    }

    /// The runs that wait for a person or a signal, oldest first.
    pub fn asking(&self) -> Vec<RunId> {
        let mut keys: Vec<_> = self.open.iter().map(|id| (self.known[id], id.clone())).collect();
        keys.retain(|key| self.runs[key].is_asking);
        keys.sort();
        keys.into_iter().map(|(_, id)| id).collect()
    }

    /// For each workflow: its runs by how they have ended, how long those that completed took, and what all have used.
    pub fn statistics(&self, filter: &RunFilter) -> Value {
        let mut groups: BTreeMap<&str, Vec<&Brief>> = BTreeMap::new();
        self.matching(filter).for_each(|(_, run)| groups.entry(&run.workflow).or_default().push(run));
        let sums = groups.into_iter().map(|(workflow, runs)| {
            let with = |status| runs.iter().filter(move |run| run.status == status);
            let mut times: Vec<Duration> = with(RunStatus::Completed).filter_map(|run| run.took).collect();
            times.sort_unstable();
            let percentile = |share: usize| {
                let rank = (times.len() * share).div_ceil(100).checked_sub(1);
                rank.map(|rank| times[rank].as_millis() as u64).into()
            };
            let [completed, failed] = [RunStatus::Completed, RunStatus::Failed].map(|it| with(it).count());
            let failure_rate = (completed + failed > 0).then(|| failed as f64 / (completed + failed) as f64);
            let mut usage = Usage::default();
            runs.iter().for_each(|run| usage += run.usage);
            Value::object([
                ("workflow", workflow.into()),
                ("runs", runs.len().into()),
                ("completed", completed.into()),
                ("failed", failed.into()),
                ("cancelled", with(RunStatus::Cancelled).count().into()),
                ("failure_rate", failure_rate.into()),
                ("median_ms", percentile(50)),
                ("p95_ms", percentile(95)),
                ("usage", usage_json(usage)),
            ])
        });
        sums.collect()
    }
}
