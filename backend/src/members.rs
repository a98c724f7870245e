//! Who is alive in a cluster.
//!
//! A process registers under a new random id and counts up a heartbeat. Every write that it makes is
//! guarded by that registration, so the id is its epoch: once a scheduler has watched the counter stand
//! still for a lease and removed the registration, nothing that the process does under it counts.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::oneshot;
use wf_proto::{Lane, Member, Pool, Role, RunId, Slots, Timestamp};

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

/// This process.
pub fn describe(role: Role, started_at: Timestamp) -> Member {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    Member {
        role,
        host,
        pid: std::process::id(),
        version: env!("CARGO_PKG_VERSION").into(),
        started_at,
        is_draining: false,
    }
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
    pub async fn start(store: &Arc<dyn Store>, member: &Member, replaces: Option<&str>) -> Result<Self> {
        let id = new_id();
        let mut txn = Txn::default();
        replaces.into_iter().for_each(|earlier| txn.deregister(earlier));
        txn.put(&layout::members(), &id, member);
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
    /// When it last saw any counter move, be it only this process's own.
    last_sign_of_life: Option<Instant>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Roster {
    pub members: BTreeMap<String, Member>,
    /// For each partition, the member that has leased it. That one may be gone.
    pub leases: BTreeMap<String, String>,
}

impl Roster {
    pub async fn read(store: &Arc<dyn Store>) -> Result<Self> {
        // In this order, a lease is never seen without its living holder.
        let leases = store.table(&layout::leases()).await?;
        Ok(Self { leases, members: store.table(&layout::members()).await? })
    }

    /// The member that has leased the partition, if it is still there.
    pub fn owner_of(&self, partition: &str) -> Option<&str> {
        self.leases.get(partition).filter(|owner| self.members.contains_key(*owner)).map(String::as_str)
    }

    /// By id.
    pub fn schedulers(&self) -> impl Iterator<Item = &str> {
        self.members.iter().filter(|(_, member)| member.role == Role::Scheduler).map(|(id, _)| id.as_str())
    }

    /// The slots and pools of each worker that takes work.
    fn workers(&self) -> impl Iterator<Item = (&Slots, &Vec<Pool>)> {
        self.members.values().filter_map(|member| match &member.role {
            Role::Worker { slots, pools } if !member.is_draining => Some((slots, pools)),
            _ => None,
        })
    }

    pub fn slots(&self, lane: &Lane) -> usize {
        self.workers()
            .filter(|(_, pools)| pools.contains(&lane.pool))
            .map(|(slots, _)| slots[lane.kind])
            .sum()
    }

    pub fn all_slots(&self) -> usize {
        self.workers().flat_map(|(slots, _)| slots.0).sum()
    }

    /// With repeats.
    pub fn pools(&self) -> impl Iterator<Item = &Pool> {
        self.workers().flat_map(|(_, pools)| pools)
    }
}

impl Watch {
    /// Removes the members whose counter has stood still for a lease. Returns the rest, and those it has removed.
    pub async fn look(&mut self, store: &Arc<dyn Store>) -> Result<(Roster, Vec<Member>)> {
        let beats = store.table::<u64>(&layout::beats()).await?;
        let (now, mut lost) = (Instant::now(), Vec::new());
        // While the store was away or full, or this process stood still, nobody could be seen beating.
        let watched_throughout = self.last_sign_of_life.is_some_and(|last| now - last < LEASE / 3);
        if beats.iter().any(|(id, count)| self.seen.get(id).is_none_or(|(seen, _)| seen != count)) {
            self.last_sign_of_life = Some(now);
        }
        self.seen.retain(|id, (count, _)| beats.get(id) == Some(count));
        self.seen.values_mut().filter(|_| !watched_throughout).for_each(|(_, since)| *since = now);
        for (id, count) in beats {
            if now - self.seen.entry(id.clone()).or_insert((count, now)).1 >= LEASE {
                let mut txn = Txn::guarded([Guard::OneOf(
                    layout::beats(),
                    id.clone(),
                    vec![wf_proto::codec::encode(&count)],
                )]);
                txn.deregister(&id);
                let member = store.get(&layout::members(), &id).await?;
                if store.commit(txn).await? {
                    lost.extend(member);
                    tracing::warn!(
                        "{id} has given no sign of life for {} s, and counts as lost",
                        LEASE.as_secs()
                    );
                }
            }
        }
        Ok((Roster::read(store).await?, lost))
    }
}
