//! A worker's life under one id: it takes in work until it is told to stop, or is given up for lost.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::sync::{RwLock, Semaphore};
use tokio_util::{
    sync::CancellationToken,
    task::{AbortOnDropHandle, TaskTracker},
};
use wf_backend::{
    Cursor, Error, Result, Txn, layout,
    members::{self, Registration},
    persist,
};
use wf_proto::{Lane, Member, Role, SlotKind, Token, codec};

use crate::Worker;

const FOLLOW_FOR: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct Shutdown {
    /// Take no more work, and finish what is running.
    pub drain: CancellationToken,
    /// Kill what is running.
    pub kill: CancellationToken,
}

pub struct Session {
    pub worker: Arc<Worker>,
    pub id: String,
    pub shutdown: Shutdown,
    pub running: TaskTracker,
    /// Every task holds this for reading, except one that must run alone.
    pub company: Arc<RwLock<()>>,
    /// The deliveries being claimed or executed, by their claims' nonces, and how to stop each.
    held: Mutex<HashMap<u64, (Token, CancellationToken)>>,
    /// Why the store cannot be written, which ends the session.
    failure: Mutex<Option<Error>>,
}

impl Worker {
    /// Works for the scheduler in this process, as the worker `id`.
    pub async fn run_embedded(self: Arc<Self>, id: String, shutdown: Shutdown) -> Result<()> {
        Session::new(self, id, &shutdown).run().await
    }

    /// Works for a cluster until `shutdown`.
    pub async fn run_in_cluster(self: Arc<Self>, shutdown: Shutdown) -> Result<()> {
        let store = &self.backend.store;
        let worker = self.clone();
        let _tidying =
            AbortOnDropHandle::new(tokio::spawn(async move { worker.workspaces.tidy_forever().await }));
        let member =
            members::describe(Role::Worker { slots: self.slots, pools: self.pools.clone() }, store.now());
        loop {
            let registering = Registration::start(store, &member, None);
            let Some(mut registration) = shutdown.drain.run_until_cancelled(registering).await.transpose()?
            else {
                return Ok(());
            };
            let session = Session::new(self.clone(), registration.id.clone(), &shutdown);
            let mut running = std::pin::pin!(session.clone().run());
            let tell_of_drain = async {
                shutdown.drain.cancelled().await;
                let mut txn = Txn::guarded([members::still_registered(&session.id)]);
                txn.put(&layout::members(), &session.id, &Member { is_draining: true, ..member.clone() });
                _ = store.commit(txn).await;
                std::future::pending().await
            };
            tokio::select! {
                () = tell_of_drain => {}
                ended = &mut running => {
                    let mut leave = Txn::default();
                    leave.deregister(&session.id);
                    return ended.and(store.commit(leave).await.map(drop));
                }
                () = registration.lost() => {
                    tracing::warn!("{}; killing its tasks and joining anew", Error::Fenced);
                    session.shutdown.drain.cancel();
                    session.shutdown.kill.cancel();
                    running.await?;
                }
            }
        }
    }
}

impl Session {
    fn new(worker: Arc<Worker>, id: String, outer: &Shutdown) -> Arc<Self> {
        Arc::new(Self {
            worker,
            id,
            shutdown: Shutdown { drain: outer.drain.child_token(), kill: outer.kill.child_token() },
            running: TaskTracker::new(),
            company: Arc::default(),
            held: Mutex::default(),
            failure: Mutex::default(),
        })
    }

    async fn run(self: Arc<Self>) -> Result<()> {
        let store = &self.worker.backend.store;
        let revoked = layout::revoked();
        let cursor = persist(|| store.end_of(&revoked)).await?;
        let session = self.clone();
        let _following = AbortOnDropHandle::new(tokio::spawn(async move {
            session.or_fail(session.follow_revocations(cursor).await)
        }));
        for kind in SlotKind::ALL.into_iter().filter(|&kind| self.worker.slots[kind] > 0) {
            let slots = Arc::new(Semaphore::new(self.worker.slots[kind]));
            for pool in &self.worker.pools {
                let (session, lane, slots) = (self.clone(), Lane { pool: pool.clone(), kind }, slots.clone());
                self.running.spawn(async move { session.or_fail(session.take_in(&lane, slots).await) });
            }
        }
        self.running.close();
        self.running.wait().await;
        self.failure.lock().unwrap_or_else(PoisonError::into_inner).take().map_or(Ok(()), Err)
    }

    /// A store that fails for good, such as a full disk, ends the session.
    pub fn or_fail(&self, result: Result<()>) {
        if let Err(error) = result {
            self.failure.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error);
            self.shutdown.drain.cancel();
            self.shutdown.kill.cancel();
        }
    }

    fn held(&self) -> MutexGuard<'_, HashMap<u64, (Token, CancellationToken)>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Call this before claiming, so that no revocation falls between the claim and the start.
    pub fn hold(&self, nonce: u64, token: &Token) -> CancellationToken {
        let stop = self.shutdown.kill.child_token();
        self.held().insert(nonce, (token.clone(), stop.clone()));
        stop
    }

    pub fn let_go(&self, nonce: u64) {
        self.held().remove(&nonce);
    }

    /// A Redis that does not sync every write may come back without a result that it had accepted. Its claim would then stand for ever.
    async fn release_forgotten_claims(&self) -> Result<()> {
        let backend = &self.worker.backend;
        for run in backend.live_runs().await? {
            for (token, claim) in backend.deliveries(&run).await? {
                if let Some(claim) =
                    claim.filter(|claim| claim.worker == self.id && !self.held().contains_key(&claim.nonce))
                {
                    backend.store.commit(backend.releasing(&run, &token.as_str().into(), &claim)).await?;
                }
            }
        }
        Ok(())
    }

    async fn follow_revocations(&self, mut cursor: Cursor) -> Result<()> {
        let mut was_cut_off = false;
        loop {
            let wait = if was_cut_off { Duration::ZERO } else { FOLLOW_FOR };
            let follow = || self.worker.backend.store.follow(vec![(layout::revoked(), cursor)], wait);
            let entries = match if was_cut_off { persist(follow).await } else { follow().await } {
                Err(error) if error.is_transient() => {
                    was_cut_off = true;
                    continue;
                }
                entries => entries?,
            };
            for entry in entries {
                cursor = entry.cursor;
                let revoked: std::collections::HashSet<Token> =
                    codec::decode(&entry.bytes).unwrap_or_default();
                self.held()
                    .values()
                    .filter(|(token, _)| revoked.contains(token))
                    .for_each(|(_, stop)| stop.cancel());
            }
            if std::mem::take(&mut was_cut_off) {
                persist(|| self.release_forgotten_claims()).await?;
            }
        }
    }
}
