//! A scheduler as a member of a cluster: it watches the others, and drives its share of the partitions.
//!
//! After any failed commit it cannot know what the store holds. So it drops its memory, registers
//! anew, which fences whatever it still had in flight, and reloads.

use std::{sync::Arc, time::Duration};

use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use wf_backend::{
    Result, Store, Txn,
    members::{self, Registration, Roster, Watch},
};
use wf_proto::{
    Role,
    measure::{Measure, Meter},
};

use crate::{Scheduler, driver::Driver};

const LOOK_EVERY: Duration = Duration::from_millis(500);

impl Scheduler {
    /// Runs until `stop`, and then frees its partitions for the next scheduler.
    pub async fn run_in_cluster(self, stop: CancellationToken) -> Result<()> {
        let store = self.backend.store.clone();
        let (publish, roster) = watch::channel(Roster::read(&store).await?);
        let _watching =
            AbortOnDropHandle::new(tokio::spawn(watch_members(store.clone(), publish, self.meter.clone())));
        let member = members::describe(Role::Scheduler, store.now());
        let mut previous: Option<String> = None;
        while !stop.is_cancelled() {
            let registering = Registration::start(&store, &member, previous.as_deref());
            let Some(registration) = stop.run_until_cancelled(registering).await.transpose()? else { break };
            previous = Some(registration.id.clone());
            if let Err(error) = Driver::new(self.clone(), previous.clone(), roster.clone()).run(&stop).await {
                tracing::warn!("{error}; reloading");
                self.meter.record(Measure::Standing { partitions: 0, runs: 0, lanes: Vec::new() });
                stop.run_until_cancelled(tokio::time::sleep(LOOK_EVERY)).await;
            }
        }
        let mut leave = Txn::default();
        previous.iter().for_each(|id| leave.deregister(id));
        store.commit(leave).await.map(drop)
    }
}

async fn watch_members(store: Arc<dyn Store>, publish: watch::Sender<Roster>, meter: Meter) {
    let mut watch = Watch::default();
    loop {
        if let Ok((roster, lost)) = watch.look(&store).await {
            lost.iter()
                .filter(|member| member.role != Role::Scheduler)
                .for_each(|_| meter.record(Measure::WorkerLost));
            publish.send_if_modified(|known| std::mem::replace(known, roster) != *known);
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}
