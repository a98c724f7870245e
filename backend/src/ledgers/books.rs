//! A ledger as it is stored, and as one process sees it while it decides.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use wf_proto::{Timestamp, Usage};

use super::rate::{Estimate, Pace};
use crate::members::LEASE;

/// Nobody is sent further back than this, since those ahead may have been cancelled.
const LONGEST_QUEUE: Duration = Duration::from_secs(30);
/// Until a call has been timed.
const USUAL_CALL: Duration = Duration::from_secs(1);
/// Room comes free at uneven times, so those who wait for it come back this many times as often.
const RETURNS_PER_OPENING: u32 = 4;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    shares: BTreeMap<String, Share>,
    queue: Queue,
    /// Of a model.
    pace: Pace,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Share {
    /// For the calls under way.
    pub held: Usage,
    pub spent: Usage,
    /// After this, its process counts as gone.
    until: Timestamp,
}

/// Those who wait.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Queue {
    typical_time: Option<Duration>,
    /// When the last who was turned away comes back. It reserves nothing.
    end: Timestamp,
}

pub struct Books {
    pub own: Share,
    others: BTreeMap<String, Share>,
    queue: Queue,
    pub pace: Pace,
    pub now: Timestamp,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Verdict {
    Granted {
        start_at: Timestamp,
        held: Usage,
        estimate: Option<Estimate>,
    },
    /// Ask again in a moment.
    Waits,
    Refused(Refusal),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Refusal {
    /// With what the task waits for.
    Until(Timestamp, &'static str),
    /// This much of the budget is gone.
    Exhausted(Usage),
}

/// Whether it is more than a count of calls.
pub fn is_spending(usage: Usage) -> bool {
    usage.tokens() > 0 || usage.cost.0 > 0
}

impl Ledger {
    pub fn share_of(&self, holder: &str) -> Share {
        self.shares.get(holder).copied().unwrap_or_default()
    }
}

impl Books {
    pub fn open(
        Ledger { shares: mut others, queue, pace }: Ledger,
        holder: &str,
        own: Share,
        now: Timestamp,
    ) -> Self {
        others.remove(holder);
        Self { own, others, queue, pace, now }
    }

    pub fn close(self, holder: &str) -> (Share, Ledger) {
        let Self { mut own, others: mut shares, queue, pace, now } = self;
        if own.held == Usage::default() {
            own.until = Timestamp::default();
        } else if own.until.since(now) < LEASE * 4 / 5 {
            own.until = now + LEASE;
        }
        shares.insert(holder.to_owned(), own);
        // What a process that is gone had reserved of a budget may have been billed.
        shares.retain(|_, share| share.until > now || is_spending(share.held) || is_spending(share.spent));
        (own, Ledger { shares, queue, pace })
    }

    /// By processes that are still there.
    pub fn held(&self) -> Usage {
        let live = self.others.values().filter(|share| share.until > self.now);
        live.chain([&self.own]).map(|share| share.held).sum()
    }

    /// With what is held by processes that are gone.
    pub fn spent(&self) -> Usage {
        let lost = self.others.values().filter(|share| share.until <= self.now).map(|share| share.held);
        self.others.values().chain([&self.own]).map(|share| share.spent).chain(lost).sum()
    }

    /// Spreads those who are turned away `gap` apart, so that they do not all come back at once.
    pub fn turn_away(&mut self, earliest: Timestamp, gap: Duration, cause: &'static str) -> Verdict {
        let next = Some(self.queue.end).filter(|end| *end <= earliest + LONGEST_QUEUE).unwrap_or_default();
        self.queue.end = next.max(earliest) + gap;
        Verdict::Refused(Refusal::Until(next.max(earliest), cause))
    }

    /// For a call that can start once one of those under way ends.
    pub fn wait_for_room(&mut self, must_answer: bool, cause: &'static str) -> Verdict {
        let under_way = u32::try_from(self.held().calls).unwrap_or(u32::MAX).max(1);
        let gap = self.queue.typical_time.unwrap_or(USUAL_CALL) / under_way / RETURNS_PER_OPENING;
        if must_answer { self.turn_away(self.now + gap, gap, cause) } else { Verdict::Waits }
    }

    pub fn note_time(&mut self, took: Duration) {
        self.queue.typical_time =
            Some(self.queue.typical_time.map_or(took, |typical| (typical * 7 + took) / 8));
    }
}
