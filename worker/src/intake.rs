//! Takes messages for the free slots of one kind, claims them all in one write, and only then
//! acknowledges them. From there the heartbeat holds a task, however long it runs.

use std::{any::Any, sync::Arc, time::Duration};

use tokio::sync::Semaphore;
use wf_backend::{Claim, Message, Result, Subscription, persist};
use wf_proto::{Delivery, SlotKind, codec, codec::DecodeError};

use crate::{delivery::Claimed, session::Session};

/// A worker that stays full this long hands back what it has prefetched.
const HAND_BACK_AFTER: Duration = Duration::from_millis(200);
const MOST_PREFETCHED: usize = 256;

type Received = (Message, Result<Delivery, DecodeError>);

impl Session {
    pub(crate) async fn take_in(self: &Arc<Self>, kind: SlotKind) -> Result<()> {
        let slots = Arc::new(Semaphore::new(self.worker.slots[kind]));
        let mut subscription = None;
        let drain = &self.shutdown.drain;
        while let Some(messages) =
            drain.run_until_cancelled(self.receive(kind, &slots, &mut subscription)).await
        {
            let received = messages?.into_iter().map(|message| {
                let delivery = codec::decode::<Delivery>(&message.body);
                (message, delivery)
            });
            let (alone, together): (Vec<Received>, _) =
                received.partition(|(_, delivery)| delivery.as_ref().is_ok_and(|delivery| delivery.alone));
            if let Some(company) = drain.run_until_cancelled(self.company.clone().read_owned()).await {
                self.claim_and_start(together, &slots, Arc::new(company)).await?;
            }
            for suspect in alone {
                if let Some(solitude) = drain.run_until_cancelled(self.company.clone().write_owned()).await {
                    self.claim_and_start(vec![suspect], &slots, Arc::new(solitude)).await?;
                }
            }
            // Without the acknowledgement the messages come again, and those that were claimed then lose.
            if let Some(open) = subscription.as_mut().filter(|_| !drain.is_cancelled())
                && open.acknowledge().await.is_err()
            {
                close(&mut subscription).await;
            }
        }
        close(&mut subscription).await;
        Ok(())
    }

    /// Waits for a free slot and a message.
    async fn receive(
        &self,
        kind: SlotKind,
        slots: &Semaphore,
        subscription: &mut Option<Box<dyn Subscription>>,
    ) -> Result<Vec<Message>> {
        if slots.available_permits() == 0
            && tokio::time::timeout(HAND_BACK_AFTER, slots.acquire()).await.is_err()
        {
            close(subscription).await;
            drop(slots.acquire().await);
        }
        loop {
            let prefetch = (2 * self.worker.slots[kind]).min(MOST_PREFETCHED);
            let open = match subscription {
                Some(open) => open,
                None => subscription.insert(persist(|| self.worker.queue.subscribe(kind, prefetch)).await?),
            };
            match open.receive(slots.available_permits()).await {
                Ok(messages) => return Ok(messages),
                Err(error) => tracing::warn!("{error}; subscribing again"),
            }
            close(subscription).await;
        }
    }

    /// `company` is the hold on [`Session::company`], which lasts until the last of these tasks ends.
    async fn claim_and_start(
        self: &Arc<Self>,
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
                self.running.spawn(async move {
                    let nonce = claim.nonce;
                    session
                        .or_fail(session.see_through(Claimed { message, delivery, claim, stop }, slot).await);
                    session.let_go(nonce);
                    drop(company);
                });
            } else {
                self.let_go(claim.nonce);
            }
        }
        Ok(())
    }
}

async fn close(subscription: &mut Option<Box<dyn Subscription>>) {
    if let Some(open) = subscription.take() {
        open.close().await;
    }
}
