//! Compares the deliveries in the store with the workers and the queues: those of a lost worker go out
//! again, and so do messages that went missing.

use std::{collections::BTreeMap, time::Duration};

use futures_util::{StreamExt, TryStreamExt};
use wf_backend::{Claim, Result, members::Roster};
use wf_proto::{RunId, SlotKind, Slots, Token};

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
            return Ok(());
        }
        // Read after the claims, so that it holds every worker that had registered by then.
        let roster = if backend.is_embedded() {
            self.roster.borrow().clone()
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

    async fn republish(&mut self, runs: Vec<(RunId, Claims)>, has_loaded: bool) {
        let earlier = std::mem::take(&mut self.unclaimed);
        let mut waiting: Slots<Vec<_>> = Slots::default();
        for (id, claims) in runs {
            let Some(owned) = self.runs.get_mut(&id) else { continue };
            for token in claims
                .into_iter()
                .filter(|(_, claim)| claim.is_none())
                .map(|(token, _)| Token::from(token.as_str()))
            {
                let age = earlier.get(&token).map_or(0, |age| age + 1);
                if let Some(dispatch) = owned.run.describe(&token) {
                    waiting[dispatch.kind].push((id.clone(), dispatch, age));
                    self.unclaimed.insert(token, age);
                }
            }
        }
        for kind in SlotKind::ALL {
            let waiting = std::mem::take(&mut waiting[kind]);
            if !has_loaded && waiting.iter().all(|(.., age)| *age == 0) {
                continue;
            }
            let Ok(Ok(depth)) = tokio::time::timeout(BROKER_PATIENCE, self.env.queue.depth(kind)).await
            else {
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
