//! Who needs each blob, so that `prune` can collect the others while runs go on.
//!
//! Every write of a blob names its owner and draws a new stamp. The collector reads the stamps first, and removes
//! a blob only if its stamp is still the same. So it never takes one that has found a new user meanwhile.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use wf_proto::{Blob, Hash, RunId, Timestamp, codec};

use crate::{Backend, Guard, Result, Txn, Write, layout};

/// For what is uploaded before there is a run to own it.
pub const HELD_FOR: Duration = Duration::from_secs(60 * 60);
/// Smaller blobs are sent without asking whether the store has them.
const WORTH_ASKING: usize = 16 << 10;
const REMOVED_AT_ONCE: usize = 256;

/// The owner of a blob that is held. No run has such an id.
const HOLDER: &str = "~";

impl Txn {
    /// The owner counts until `held_until`, and for as long as a run or batch has its id.
    fn own(&mut self, hash: &Hash, owner: &str, held_until: Timestamp) {
        self.put(&layout::blob_stamps(), hash.as_str(), &fastrand::u64(..));
        self.put(&layout::blob_owners(), format!("{hash} {owner}"), &held_until);
    }

    /// For blobs whose run may be yet to come.
    pub(crate) fn hold_blobs(&mut self, blobs: &[Blob], now: Timestamp) {
        blobs.iter().for_each(|blob| self.own(&blob.hash, HOLDER, now + HELD_FOR));
    }

    /// `owner` is a run or a batch, which exists by the end of this transaction.
    pub fn add_blobs(&mut self, owner: &RunId, blobs: impl IntoIterator<Item = Blob>) {
        for blob in blobs {
            self.own(&blob.hash, owner.as_str(), Timestamp::default());
            self.writes.push(Write::Blob(blob));
        }
    }
}

impl Backend {
    /// Stores plans, snapshots and their files. They last for an hour, and then for as long as a run refers to them.
    pub async fn upload(&self, blobs: Vec<Blob>) -> Result<()> {
        let (mut holding, mut rest) = (Txn::default(), Txn::default());
        holding.hold_blobs(&blobs, self.store.now());
        let (large, small): (Vec<Blob>, _) =
            blobs.into_iter().partition(|blob| blob.bytes.len() > WORTH_ASKING);
        holding.writes.extend(small.into_iter().map(Write::Blob));
        self.store.commit(holding).await?;
        let stored = self.store.has_blobs(large.iter().map(|blob| blob.hash.clone()).collect()).await?;
        rest.writes.extend(
            large.into_iter().zip(stored).filter_map(|(blob, stored)| (!stored).then_some(Write::Blob(blob))),
        );
        if !rest.writes.is_empty() {
            self.store.commit(rest).await?;
        }
        Ok(())
    }

    /// Makes what was uploaded last for another hour. False if some of it has gone.
    pub async fn hold(&self, hashes: &[Hash]) -> Result<bool> {
        let mut txn =
            Txn::guarded(hashes.iter().map(|hash| Guard::Present(layout::blob_stamps(), hash.to_string())));
        hashes.iter().for_each(|hash| txn.own(hash, HOLDER, self.store.now() + HELD_FOR));
        self.store.commit(txn).await
    }

    /// Removes the blobs that nothing needs, and returns their number. `needed` gives the owners that exist
    /// and the plans, snapshots and files that they refer to; it is awaited once the stamps have been read.
    pub(crate) async fn collect_blobs(
        &self,
        needed: impl Future<Output = Result<(HashSet<RunId>, HashSet<Hash>)>>,
    ) -> Result<usize> {
        let (mut stamps, mut owners) = (HashMap::new(), HashMap::<String, Vec<(String, Timestamp)>>::new());
        self.store.scan(&layout::blob_stamps(), |hash, stamp| Ok(_ = stamps.insert(hash, stamp))).await?;
        let note_owner = |key: String, held_until: bytes::Bytes| {
            let (hash, owner) = key.split_once(' ').unwrap_or_default();
            owners.entry(hash.into()).or_default().push((owner.into(), codec::decode(&held_until)?));
            Ok(())
        };
        self.store.scan(&layout::blob_owners(), note_owner).await?;
        let (alive, listed) = needed.await?;

        let mut removals = Vec::new();
        for (hash, stamp) in stamps {
            let counts = |(owner, held_until): &(String, Timestamp)| {
                *held_until > self.store.now() || owner.parse().is_ok_and(|owner| alive.contains(&owner))
            };
            let (living, gone): (Vec<_>, _) =
                owners.remove(&hash).unwrap_or_default().into_iter().partition(counts);
            let mut txn = Txn::guarded([Guard::OneOf(layout::blob_stamps(), hash.clone(), vec![stamp])]);
            gone.iter().for_each(|(owner, _)| txn.delete(&layout::blob_owners(), format!("{hash} {owner}")));
            let goes = living.is_empty() && !listed.contains(&hash.as_str().into());
            if goes {
                txn.writes.push(Write::DeleteBlob(hash.as_str().into()));
                txn.delete(&layout::blob_stamps(), hash);
            }
            removals.extend((!txn.writes.is_empty()).then_some((txn, goes)));
        }
        let mut removed = 0;
        for some in removals.chunks(REMOVED_AT_ONCE) {
            let held = self.store.commit_all(some.iter().map(|(txn, _)| txn.clone()).collect()).await?;
            removed += held.into_iter().zip(some).filter(|(held, (_, goes))| *held && *goes).count();
        }
        Ok(removed)
    }
}
