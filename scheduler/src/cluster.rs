//! A scheduler as a member of a cluster: it watches the others, and leases the partitions that nobody owns.
//!
//! After any failed commit it cannot know what the store holds. So it drops its memory, registers
//! anew, which fences whatever it still had in flight, and reloads.

use std::{sync::Arc, time::Duration};

use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use wf_backend::{
    Backend, Guard, Result, Store, Txn, layout,
    members::{self, Registration, Roster, Watch},
};
use wf_proto::{Role, codec};

use crate::{Scheduler, driver::Driver};

const LOOK_EVERY: Duration = Duration::from_millis(500);

impl Scheduler {
    /// Runs until `stop`, and then frees its partitions for the next scheduler.
    pub async fn run_in_cluster(self, stop: CancellationToken) -> Result<()> {
        let store = self.backend.store.clone();
        let (publish, roster) = watch::channel(Roster::read(&store).await?);
        let _watching = AbortOnDropHandle::new(tokio::spawn(watch_members(store.clone(), publish)));
        let mut previous: Option<String> = None;
        while !stop.is_cancelled() {
            let registering = Registration::start(&store, Role::Scheduler, previous.as_deref());
            let Some(registration) = stop.run_until_cancelled(registering).await.transpose()? else { break };
            previous = Some(registration.id.clone());
            if let Err(error) = Driver::new(self.clone(), previous.clone(), roster.clone()).run(&stop).await {
                tracing::warn!("{error}; reloading");
                stop.run_until_cancelled(tokio::time::sleep(LOOK_EVERY)).await;
            }
        }
        let mut leave = Txn::default();
        previous.iter().for_each(|id| leave.deregister(id));
        store.commit(leave).await.map(drop)
    }
}

async fn watch_members(store: Arc<dyn Store>, publish: watch::Sender<Roster>) {
    let mut watch = Watch::default();
    loop {
        if let Ok(roster) = watch.look(&store).await
            && roster != *publish.borrow()
        {
            publish.send_replace(roster);
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

/// Takes each partition whose owner is no longer registered, and returns those that it got.
pub(crate) async fn lease_free_partitions(backend: &Backend, member: &str) -> Result<Vec<String>> {
    let owners = backend.store.table::<String>(&layout::leases()).await?;
    let roster = Roster::read(&backend.store).await?;
    let is_free =
        |partition: &String| owners.get(partition).is_none_or(|owner| !roster.members.contains_key(owner));
    let free: Vec<String> = Backend::leased_partitions().filter(is_free).collect();
    if free.is_empty() {
        return Ok(free);
    }
    let take = |partition: &String| {
        let unchanged = match owners.get(partition) {
            Some(owner) => Guard::OneOf(layout::leases(), partition.clone(), vec![codec::encode(owner)]),
            None => Guard::Absent(layout::leases(), partition.clone()),
        };
        let mut txn = Txn::guarded([unchanged, members::still_registered(member)]);
        txn.put(&layout::leases(), partition, &member);
        txn
    };
    let taken = backend.store.commit_all(free.iter().map(take).collect()).await?;
    Ok(free.into_iter().zip(taken).filter_map(|(partition, taken)| taken.then_some(partition)).collect())
}
