//! Each scheduler holds its share of the partitions: it takes free ones up to that, and gives up those beyond.

use wf_backend::{Backend, Guard, Result, Txn, layout, members, members::Roster};
use wf_proto::{RunId, codec};

use super::Driver;

/// The shares of all schedulers add up to all partitions.
fn share(roster: &Roster, member: &str) -> usize {
    let (all, schedulers) = (Backend::leased_partitions().count(), roster.schedulers().count());
    roster
        .schedulers()
        .position(|id| id == member)
        .map_or(0, |rank| all / schedulers + usize::from(rank < all % schedulers))
}

impl Driver {
    /// Whether its partitions have changed.
    pub(super) async fn rebalance(&mut self) -> Result<bool> {
        let Some(member) = self.member.clone() else { return Ok(false) };
        let roster = Roster::read(&self.env.backend.store).await?;
        if !roster.members.contains_key(&member) {
            return Err(wf_backend::Error::Fenced);
        }
        let (share, held) = (share(&roster, &member), self.partitions.len());
        if held > share {
            self.give_up(held - share).await?;
        } else {
            self.take(&roster, &member, share - held).await?;
        }
        Ok(self.partitions.len() != held)
    }

    async fn take(&mut self, roster: &Roster, member: &str, most: usize) -> Result<()> {
        // A store that has lost writes may still list one that this scheduler gave up.
        let is_free = |partition: &String| {
            roster.owner_of(partition).is_none_or(|owner| owner == member)
                && !self.partitions.contains(partition)
        };
        let mut free: Vec<String> = Backend::leased_partitions().filter(is_free).collect();
        // So that schedulers that start together do not all ask for the same ones.
        fastrand::shuffle(&mut free);
        free.truncate(most);
        let lease = |partition: &String| {
            let unchanged = Guard::unchanged(
                &layout::leases(),
                partition,
                roster.leases.get(partition).map(codec::encode),
            );
            let mut txn = Txn::guarded([unchanged, members::still_registered(member)]);
            txn.put(&layout::leases(), partition, &member);
            txn
        };
        if free.is_empty() {
            return Ok(());
        }
        let held = self.env.backend.store.commit_all(free.iter().map(lease).collect()).await?;
        let taken: Vec<String> =
            free.into_iter().zip(held).filter_map(|(partition, held)| held.then_some(partition)).collect();
        if !taken.is_empty() {
            tracing::info!("took {} partition(s)", taken.len());
            self.adopt(taken).await?;
        }
        Ok(())
    }

    /// Those with the fewest tasks go, as they are the quickest to load elsewhere.
    async fn give_up(&mut self, count: usize) -> Result<()> {
        self.collect_effects();
        self.commit().await?;
        let runs: Vec<(RunId, String, usize)> = self
            .runs
            .iter()
            .map(|(id, run)| (id.clone(), self.env.backend.partition(id), run.state().progress))
            .map(|(id, partition, progress)| (id, partition, progress.completed + progress.remaining))
            .collect();
        let mut leaving = self.partitions.clone();
        leaving.sort_by_cached_key(|partition| {
            runs.iter().filter(|(_, of, _)| of == partition).map(|(.., tasks)| tasks + 1).sum::<usize>()
        });
        leaving.truncate(count);
        runs.iter()
            .filter(|(_, partition, _)| leaving.contains(partition))
            .for_each(|(id, ..)| self.runs.remove(id));
        for partition in leaving {
            self.inboxes.retain(|(inbox, _)| *inbox != layout::inbox(&partition));
            self.partitions.retain(|held| *held != partition);
            self.batch.txn.delete(&layout::leases(), partition);
        }
        tracing::info!("gave up {count} partition(s)");
        self.commit().await
    }
}
