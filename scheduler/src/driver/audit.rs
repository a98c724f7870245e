//! Compares the deliveries in the store with the workers and the queues: those of a lost worker go out
//! again, and so do messages that went missing.

use std::{collections::BTreeMap, time::Duration};

use futures_util::{StreamExt, TryStreamExt};
use wf_backend::{Claim, Result, members::Roster};
use wf_proto::{
    Lane, RunId, SlotKind, Token,
    measure::{LaneLoad, Measure},
};

use super::Driver;
use crate::core::Event;

const READS_AT_ONCE: usize = 64;
const BROKER_PATIENCE: Duration = Duration::from_millis(500);
/// A queue's depth can hide a missing message behind those of other schedulers. So at this age, and at each
/// doubling of it, a message is published again whatever the depth.
const SUSPICIOUS_AGE: u32 = 16;

type Claims = BTreeMap<String, Option<Claim>>;

impl Driver {
    pub(super) async fn audit(&mut self) -> Result<()> {
        let has_loaded = std::mem::take(&mut self.has_loaded);
        let backend = self.env.backend.clone();
        let reads = futures_util::stream::iter(self.runs.with_deliveries()).map(|id| {
            let backend = backend.clone();
            async move { backend.deliveries(&id).await.map(|claims| (id, claims)) }
        });
        let runs: Vec<(RunId, Claims)> = reads.buffer_unordered(READS_AT_ONCE).try_collect().await?;
        if runs.is_empty() {
            self.unclaimed.clear();
            self.measure(&BTreeMap::new()).await;
            return Ok(());
        }
        // Read after the claims, so that it holds every worker that had registered by then.
        let roster = if backend.is_embedded() {
            self.slots.roster.borrow().clone()
        } else {
            Roster::read(&backend.store).await?
        };
        let is_orphan = |claim: &Option<Claim>| {
            claim.as_ref().is_some_and(|claim| !roster.members.contains_key(&claim.worker))
        };
        for (id, claims) in runs.iter().filter(|(_, claims)| claims.values().any(is_orphan)) {
            // The worker may have finished and left between the two reads. Now it can write nothing more.
            let orphans = backend
                .deliveries(id)
                .await?
                .into_iter()
                .filter(|(token, claim)| is_orphan(claim) && claims.get(token) == Some(claim));
            for (token, _) in orphans {
                self.runs.apply(
                    id,
                    Event::Lost { token: token.as_str().into(), counts: !backend.is_embedded() },
                    backend.store.now(),
                );
            }
        }
        self.republish(runs, has_loaded).await;
        Ok(())
    }

    async fn queue_depth(&mut self, lane: &Lane) -> Option<usize> {
        tokio::time::timeout(BROKER_PATIENCE, self.env.queue.depth(lane)).await.ok()?.ok()
    }

    async fn measure(&mut self, unclaimed: &BTreeMap<Lane, usize>) {
        if !self.env.meter.is_on() {
            return;
        }
        let pools: Vec<_> = self.slots.roster.borrow().pools().cloned().collect();
        let served =
            pools.into_iter().flat_map(|pool| SlotKind::ALL.map(|kind| Lane { pool: pool.clone(), kind }));
        let outstanding: BTreeMap<Lane, usize> = served
            .map(|lane| (lane, 0))
            .chain(self.runs.outstanding().map(|(lane, count)| (lane.clone(), count)))
            .collect();
        let mut backlog: BTreeMap<Lane, usize> = outstanding.keys().map(|lane| (lane.clone(), 0)).collect();
        self.runs
            .iter()
            .flat_map(|(_, run)| run.backlog())
            .for_each(|(lane, count)| *backlog.entry(lane).or_default() += count);
        let (mut lanes, mut is_broker_there) = (Vec::new(), true);
        for (lane, backlog) in backlog {
            let [unclaimed, outstanding] =
                [unclaimed, &outstanding].map(|counts| counts.get(&lane).copied().unwrap_or(0));
            let queue_depth = if is_broker_there { self.queue_depth(&lane).await } else { None };
            is_broker_there = queue_depth.is_some();
            lanes.push(LaneLoad {
                slots: self.slots.of(&lane),
                waiting: backlog + unclaimed,
                running: outstanding.saturating_sub(unclaimed),
                queue_depth,
                lane,
            });
        }
        self.env.meter.record(Measure::Standing {
            partitions: self.partitions.len(),
            runs: self.runs.iter().count(),
            lanes,
        });
    }

    async fn republish(&mut self, runs: Vec<(RunId, Claims)>, has_loaded: bool) {
        let earlier = std::mem::take(&mut self.unclaimed);
        let mut waiting: BTreeMap<Lane, Vec<_>> = BTreeMap::new();
        for (id, claims) in runs {
            let Some(owned) = self.runs.get_mut(&id) else { continue };
            for token in claims
                .into_iter()
                .filter(|(_, claim)| claim.is_none())
                .map(|(token, _)| Token::from(token.as_str()))
            {
                let age = earlier.get(&token).map_or(0, |age| age + 1);
                if let Some(dispatch) = owned.run.describe(&token) {
                    waiting.entry(dispatch.lane.clone()).or_default().push((id.clone(), dispatch, age));
                    self.unclaimed.insert(token, age);
                }
            }
        }
        self.measure(&waiting.iter().map(|(lane, unclaimed)| (lane.clone(), unclaimed.len())).collect())
            .await;
        for (lane, waiting) in waiting {
            if !has_loaded && waiting.iter().all(|(.., age)| *age == 0) {
                continue;
            }
            let Some(depth) = self.queue_depth(&lane).await else {
                continue;
            };
            let some_are_missing = depth < waiting.len();
            for (id, dispatch, age) in waiting {
                if (some_are_missing && (age > 0 || has_loaded))
                    || (age >= SUSPICIOUS_AGE && age.is_power_of_two())
                {
                    self.batch.publish(&id, dispatch);
                }
            }
        }
    }
}
