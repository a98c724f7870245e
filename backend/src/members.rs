//! Who is alive in a cluster.
//!
//! A process registers under a new random id and counts up a heartbeat. Every write that it makes is
//! guarded by that registration, so the id is its epoch: once a scheduler has watched the counter stand
//! still for a lease and removed the registration, nothing that the process does under it counts.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::oneshot;
use wf_proto::{Member, Role, RunId, Slots};

use crate::{Error, Guard, Result, Store, Txn, layout, persist};

pub const LEASE: Duration = Duration::from_secs(10);
const BEAT: Duration = Duration::from_secs(1);

/// A live registration. Dropping it stops the heartbeat, and leaves the rest to the lease.
pub struct Registration {
    pub id: String,
    /// Closes when the heartbeat finds the registration gone.
    ended: oneshot::Receiver<()>,
}

pub fn new_id() -> String {
    RunId::random().to_string()
}

pub fn still_registered(id: &str) -> Guard {
    Guard::Present(layout::members(), id.to_owned())
}

impl Txn {
    pub fn deregister(&mut self, id: &str) {
        self.delete(&layout::members(), id);
        self.delete(&layout::beats(), id);
    }
}

impl Registration {
    /// Registers, and ends the registration `replaces` in the same write.
    pub async fn start(store: &Arc<dyn Store>, role: Role, replaces: Option<&str>) -> Result<Self> {
        let id = new_id();
        let mut txn = Txn::default();
        replaces.into_iter().for_each(|earlier| txn.deregister(earlier));
        txn.put(&layout::members(), &id, &Member { role });
        txn.put(&layout::beats(), &id, &0_u64);
        persist(|| store.commit(txn.clone())).await?;

        // On a thread and a connection of its own, so that neither busy tasks nor large values delay it.
        let (alive, ended) = oneshot::channel();
        let (store, member) = (store.clone(), id.clone());
        let cannot_start = |error| Error::local("memory".as_ref(), format_args!("no heartbeat: {error}"));
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(cannot_start)?;
        std::thread::Builder::new()
            .name("heartbeat".into())
            .spawn(move || runtime.block_on(beat(store, &member, alive)))
            .map_err(cannot_start)?;
        Ok(Self { id, ended })
    }

    /// Returns once others have given this process up. Call it no more after that.
    pub async fn lost(&mut self) {
        _ = (&mut self.ended).await;
    }
}

async fn beat(shared: Arc<dyn Store>, id: &str, mut alive: oneshot::Sender<()>) {
    let beating = async {
        let store = persist(|| shared.reconnect()).await?;
        for count in 1_u64.. {
            tokio::time::sleep(BEAT).await;
            let mut txn = Txn::guarded([still_registered(id)]);
            txn.put(&layout::beats(), id, &count);
            if !persist(|| store.commit(txn.clone())).await? {
                break;
            }
        }
        Ok::<(), Error>(())
    };
    tokio::select! {
        _ = beating => {}
        () = alive.closed() => {}
    }
}

/// A scheduler's view of the others.
#[derive(Default)]
pub struct Watch {
    /// Each member's counter, and when this process first saw it at that value.
    seen: HashMap<String, (u64, Instant)>,
    last_look: Option<Instant>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Roster {
    pub members: std::collections::BTreeMap<String, Member>,
}

impl Roster {
    pub async fn read(store: &Arc<dyn Store>) -> Result<Self> {
        Ok(Self { members: store.table(&layout::members()).await? })
    }

    /// The slots of all workers together.
    pub fn slots(&self) -> Slots {
        let each = self.members.values().filter_map(|member| match member.role {
            Role::Worker { slots } => Some(slots),
            Role::Scheduler => None,
        });
        Slots::from_fn(|kind| each.clone().map(|slots| slots[kind]).sum())
    }
}

impl Watch {
    /// Removes the members whose counter has stood still for a lease, and returns the rest.
    pub async fn look(&mut self, store: &Arc<dyn Store>) -> Result<Roster> {
        let looked = store.table::<u64>(&layout::beats()).await;
        let now = Instant::now();
        // While the store was away or this process stood still, nobody could be seen beating.
        let watched_throughout = self.last_look.take().is_some_and(|last| now - last < LEASE / 3);
        let beats = looked?;
        self.last_look = Some(now);
        self.seen.retain(|id, (count, _)| watched_throughout && beats.get(id) == Some(count));
        for (id, count) in beats {
            if now - self.seen.entry(id.clone()).or_insert((count, now)).1 >= LEASE {
                let mut txn = Txn::guarded([Guard::OneOf(
                    layout::beats(),
                    id.clone(),
                    vec![wf_proto::codec::encode(&count)],
                )]);
                txn.deregister(&id);
                if store.commit(txn).await? {
                    tracing::warn!(
                        "{id} has given no sign of life for {} s, and counts as lost",
                        LEASE.as_secs()
                    );
                }
            }
        }
        Roster::read(store).await
    }
}
