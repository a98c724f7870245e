//! Feeds the core from the inboxes, and carries out its effects.
//!
//! Each round drains the events at hand, applies them, commits everything in one transaction with
//! the trimming of the inbox, and publishes. A crash before the commit replays the same
//! entries; a crash after it leaves deliveries unpublished, which `audit` finds.

mod audit;
mod batch;
mod inbox;
mod jobs;
mod partitions;
mod publisher;
mod runs;

use std::{collections::HashMap, time::Duration};

use futures_util::future::{BoxFuture, OptionFuture};
use tokio::{
    sync::watch,
    time::{Instant, MissedTickBehavior},
};
use tokio_util::sync::CancellationToken;
use wf_backend::{Cursor, Entry, Name, Result, members::Roster};
use wf_proto::{Lane, Token};

use self::{batch::Batch, jobs::Evaluator, publisher::Publisher, runs::Runs};
use crate::Scheduler;

const AUDIT_EVERY: Duration = Duration::from_secs(3);
const FOLLOW_FOR: Duration = Duration::from_secs(10);
/// Timers are on the store's clock, which may jump against this process's, as when a laptop wakes.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// Work is queued even while no worker is known, so that the first one finds some at once.
const SMALLEST_WINDOW: usize = 16;

pub struct Driver {
    env: Scheduler,
    /// In a cluster, the registration that every commit is guarded by.
    member: Option<String>,
    slots: LiveSlots,
    /// The partitions of `inboxes`.
    partitions: Vec<String>,
    /// Each owned partition's inbox, and how far it has been applied.
    inboxes: Vec<(Name, Cursor)>,
    runs: Runs,
    batch: Batch,
    evaluator: Evaluator,
    publisher: Publisher,
    /// For how many audits each delivery has gone unclaimed.
    unclaimed: HashMap<Token, u32>,
    /// Runs were loaded whose deliveries may never have been published.
    has_loaded: bool,
}

struct LiveSlots {
    roster: watch::Receiver<Roster>,
    is_embedded: bool,
}

impl LiveSlots {
    fn of(&self, lane: &Lane) -> usize {
        if self.is_embedded {
            self.roster.borrow().slots(&lane.kind.into())
        } else {
            self.roster.borrow().slots(lane)
        }
    }
}

impl Driver {
    pub fn new(env: Scheduler, member: Option<String>, roster: watch::Receiver<Roster>) -> Self {
        Self {
            publisher: Publisher::start(env.queue.clone()),
            evaluator: Evaluator::new(env.backend.values.clone()),
            slots: LiveSlots { roster, is_embedded: env.backend.is_embedded() },
            partitions: Vec::new(),
            env,
            member,
            inboxes: Vec::new(),
            runs: Runs::default(),
            batch: Batch::default(),
            unclaimed: HashMap::new(),
            has_loaded: false,
        }
    }

    pub async fn run(mut self, stop: &CancellationToken) -> Result<()> {
        let mut audits = tokio::time::interval_at(Instant::now() + AUDIT_EVERY, AUDIT_EVERY);
        audits.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut reading: Option<BoxFuture<'static, Result<Vec<Entry>>>> = None;
        let mut stopped = std::pin::pin!(stop.cancelled());
        let mut is_audit_due = true;
        loop {
            if is_audit_due && self.rebalance().await? {
                reading = None;
            }
            if std::mem::take(&mut is_audit_due) || self.has_loaded {
                self.audit().await?;
            }
            self.advance().await;
            self.commit().await?;

            if reading.is_none() && !self.inboxes.is_empty() {
                let (store, inboxes) = (self.env.backend.store.clone(), self.inboxes.clone());
                reading = Some(Box::pin(async move { store.follow(inboxes, FOLLOW_FOR).await }));
            }
            let now = self.env.backend.store.now();
            let timer = self.runs.next_timer().map(|at| tokio::time::sleep(at.since(now).min(LONGEST_SLEEP)));
            let repeat = self.publisher.next_repeat().map(tokio::time::sleep_until);
            tokio::select! {
                Some(entries) = OptionFuture::from(reading.as_mut()) => {
                    reading = None;
                    self.read_inbox(entries?).await?;
                }
                answer = self.evaluator.next() => self.take_answer(answer?),
                Some(()) = OptionFuture::from(timer) => {}
                Some(()) = OptionFuture::from(repeat) => self.publisher.repeat(|message| self.runs.awaits(&message.run, &message.token)),
                _ = audits.tick() => is_audit_due = self.member.is_some(),
                Ok(()) = self.slots.roster.changed() => is_audit_due = true,
                () = &mut stopped => break,
            }
        }
        // Record what has finished, so that it shows before anyone takes the runs up again.
        self.drain_inboxes().await?;
        self.collect_effects();
        self.commit().await
    }

    /// Takes every run as far as it can go without waiting.
    async fn advance(&mut self) {
        let began = Instant::now();
        loop {
            let now = self.env.backend.store.now();
            self.runs.fire_timers(now);
            // Twice the slots: one delivery runs in each, and the next is already on its way.
            self.runs.dispatch(|lane| (2 * self.slots.of(lane)).max(SMALLEST_WINDOW), now);
            self.collect_effects();
            let answers =
                self.evaluator.evaluate_quickly(std::mem::take(&mut self.batch.quick_jobs), began).await;
            if answers.is_empty() {
                return;
            }
            answers.into_iter().for_each(|answer| self.take_answer(answer));
        }
    }

    fn take_answer(&mut self, answer: jobs::Answer) {
        self.batch.txn.add_packed(&answer.run, answer.packer);
        self.runs.apply(&answer.run, answer.event, self.env.backend.store.now());
    }
}
