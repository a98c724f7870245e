//! Takes messages for the free slots of one kind, claims them all in one write, and only then
//! acknowledges them. From there the heartbeat holds a task, however long it runs.

use std::{any::Any, sync::Arc, time::Duration};

use tokio::{sync::Semaphore, time::timeout};
use wf_backend::{Claim, Message, Queue, Result, Subscription, persist};
use wf_proto::{Delivery, Lane, codec, codec::DecodeError, measure::Measure};

use crate::{delivery::Claimed, session::Session};

/// A worker that stays full this long hands back what it has prefetched.
const HAND_BACK_AFTER: Duration = Duration::from_millis(200);
const MOST_PREFETCHED: usize = 256;

type Received = (Message, Result<Delivery, DecodeError>);

/// A subscription that comes and goes with the free slots, and outlasts the broker's restarts.
struct Feed<'a> {
    queue: &'a dyn Queue,
    lane: &'a Lane,
    prefetch: usize,
    subscription: Option<Box<dyn Subscription>>,
    /// Acknowledgements are saved up. If one is lost, its message comes again and loses its claim.
    unacknowledged: usize,
}

impl Feed<'_> {
    /// Waits for a free slot and a message. All that it returned before must have been dealt with.
    async fn next(&mut self, slots: &Semaphore) -> Result<Vec<Message>> {
        if self.unacknowledged > self.prefetch / 4 {
            self.acknowledge().await;
        }
        if slots.available_permits() == 0 && timeout(HAND_BACK_AFTER, slots.acquire()).await.is_err() {
            self.acknowledge().await;
            self.close().await;
            drop(slots.acquire().await);
        }
        loop {
            let open = match &mut self.subscription {
                Some(open) => open,
                closed => closed.insert(persist(|| self.queue.subscribe(self.lane, self.prefetch)).await?),
            };
            let receiving = open.receive(slots.available_permits().max(1));
            let received = if self.unacknowledged > 0 {
                timeout(HAND_BACK_AFTER, receiving).await
            } else {
                Ok(receiving.await)
            };
            match received {
                Ok(Ok(messages)) => {
                    self.unacknowledged += messages.len().max(1);
                    return Ok(messages);
                }
                Ok(Err(error)) => {
                    tracing::warn!("{error}; subscribing again");
                    self.close().await;
                }
                Err(_) => self.acknowledge().await,
            }
        }
    }

    async fn acknowledge(&mut self) {
        self.unacknowledged = 0;
        if let Some(open) = &mut self.subscription
            && open.acknowledge().await.is_err()
        {
            self.close().await;
        }
    }

    async fn close(&mut self) {
        self.unacknowledged = 0;
        if let Some(open) = self.subscription.take() {
            open.close().await;
        }
    }
}

impl Session {
    /// The pools of a worker share its `slots`.
    pub(crate) async fn take_in(self: &Arc<Self>, lane: &Lane, slots: Arc<Semaphore>) -> Result<()> {
        let prefetch = (2 * self.worker.slots[lane.kind]).min(MOST_PREFETCHED);
        let mut feed =
            Feed { queue: &*self.worker.queue, lane, prefetch, subscription: None, unacknowledged: 0 };
        let drain = &self.shutdown.drain;
        while let Some(messages) = drain.run_until_cancelled(feed.next(&slots)).await {
            let received = messages?.into_iter().map(|message| {
                let delivery = codec::decode::<Delivery>(&message.body);
                (message, delivery)
            });
            let (alone, together): (Vec<Received>, _) =
                received.partition(|(_, delivery)| delivery.as_ref().is_ok_and(|delivery| delivery.alone));
            if let Some(company) = drain.run_until_cancelled(self.company.clone().read_owned()).await {
                self.claim_and_start(lane, together, &slots, Arc::new(company)).await?;
            }
            for suspect in alone {
                if let Some(solitude) = drain.run_until_cancelled(self.company.clone().write_owned()).await {
                    self.claim_and_start(lane, vec![suspect], &slots, Arc::new(solitude)).await?;
                }
            }
        }
        feed.close().await;
        Ok(())
    }

    /// `company` is the hold on [`Session::company`], which lasts until the last of these tasks ends.
    async fn claim_and_start(
        self: &Arc<Self>,
        lane: &Lane,
        received: Vec<Received>,
        slots: &Arc<Semaphore>,
        company: Arc<dyn Any + Send + Sync>,
    ) -> Result<()> {
        if received.is_empty() {
            return Ok(());
        }
        let backend = &self.worker.backend;
        let at = backend.store.now();
        let claims: Vec<_> = received
            .iter()
            .map(|(message, _)| {
                let claim = Claim { worker: self.id.clone(), nonce: fastrand::u64(..), at };
                (self.hold(claim.nonce, &message.token), claim)
            })
            .collect();
        let txns = || {
            received
                .iter()
                .zip(&claims)
                .map(|((message, _), (_, claim))| backend.claiming(&message.run, &message.token, claim))
        };
        let claiming = persist(|| backend.store.commit_all(txns().collect()));
        let won = self.shutdown.kill.run_until_cancelled(claiming).await.transpose()?.unwrap_or_default();
        for (((message, delivery), (stop, claim)), won) in received.into_iter().zip(claims).zip(won) {
            if won {
                let (slot, session, company) =
                    (slots.clone().acquire_owned().await, self.clone(), company.clone());
                let (waited, lane) = (
                    delivery.as_ref().map(|delivery| at.since(delivery.offered_at)).unwrap_or_default(),
                    lane.clone(),
                );
                self.worker.meter.record(Measure::Claimed(lane.clone(), waited));
                self.running.spawn(async move {
                    let nonce = claim.nonce;
                    session
                        .or_fail(session.see_through(Claimed { message, delivery, claim, stop }, slot).await);
                    session.let_go(nonce);
                    session.worker.meter.record(Measure::Released(lane));
                    drop(company);
                });
            } else {
                self.let_go(claim.nonce);
            }
        }
        Ok(())
    }
}
