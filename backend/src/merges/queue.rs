//! The order of the changesets that are to land on one branch, across runs.
//!
//! A seat needs no lease: its task's own record tells whether it is still wanted. Whoever waits behind one
//! that is not takes it away, and its task, if it is ever resumed, queues anew.

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use wf_proto::{Hash, Inbound, RunId, codec};

use super::{Changeset, Turn, turns};
use crate::{Backend, Guard, Result, Txn, Write, layout};

const NEWS_KEPT: usize = 16;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct MergeQueue {
    /// A folder, or a remote's URL.
    pub repository: String,
    pub branch: String,
    /// How many it has given out.
    pub tickets: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Seat {
    pub ticket: u64,
    pub checks_at_once: usize,
    pub run: RunId,
    pub task: String,
}

pub struct Entry {
    pub seat: Seat,
    /// `None` if it is no longer in this seat.
    pub row: Option<Changeset>,
}

impl MergeQueue {
    /// For one that is no remote's, `clone` is the repository's id, and whether the branch is in the store.
    pub fn id(&self, clone: Option<(u64, bool)>) -> String {
        let repository = clone.ok_or(&self.repository);
        format!("{:016x}", Hash::short(&codec::encode(&(repository, &self.branch))))
    }
}

impl Seat {
    fn key(&self) -> String {
        format!("{:020} {} {} {}", u64::MAX - self.ticket, self.checks_at_once, self.run, self.task)
    }

    fn from_key(key: &str) -> Option<Self> {
        let mut parts = key.splitn(4, ' ');
        Some(Self {
            ticket: u64::MAX - parts.next()?.parse::<u64>().ok()?,
            checks_at_once: parts.next()?.parse().ok()?,
            run: parts.next()?.parse().ok()?,
            task: parts.next()?.to_owned(),
        })
    }
}

impl Entry {
    pub fn turns<'a>(front: &'a [Self], tip: Option<&'a str>) -> Vec<Turn<'a>> {
        let trial =
            |entry: &'a Self| (entry.row.as_ref().and_then(Changeset::trial), entry.seat.checks_at_once);
        turns(&front.iter().map(trial).collect::<Vec<_>>(), tip)
    }
}

impl Txn {
    /// Tells those who run a check.
    pub fn note_change_in(&mut self, queue: &str) {
        self.append(&layout::merge_news(queue), &());
        self.writes.push(Write::Keep(layout::merge_news(queue), NEWS_KEPT));
    }

    pub fn take_seat(&mut self, queue: &str, seat: &Seat) {
        self.writes.push(Write::Index(layout::merge_order(queue), seat.key()));
    }

    pub fn leave_seat(&mut self, queue: &str, seat: &Seat) {
        self.writes.push(Write::Unindex(layout::merge_order(queue), seat.key()));
        self.note_change_in(queue);
    }
}

impl Backend {
    /// The next ticket, and the write that takes it unless another has been first.
    pub async fn next_ticket(&self, id: &str, queue: &MergeQueue) -> Result<(u64, Txn)> {
        let (table, found) =
            (layout::merge_queues(), self.store.get::<MergeQueue>(&layout::merge_queues(), id).await?);
        let tickets = found.as_ref().map_or(0, |queue| queue.tickets) + 1;
        let mut txn = Txn::guarded([Guard::unchanged(&table, id, found.as_ref().map(codec::encode))]);
        txn.put(&table, id, &MergeQueue { tickets, ..queue.clone() });
        Ok((tickets, txn))
    }

    pub async fn seats(&self, queue: &str, most: usize) -> Result<Vec<Seat>> {
        let keys = self.store.range(&layout::merge_order(queue), "", most).await?;
        Ok(keys.iter().filter_map(|key| Seat::from_key(key)).collect())
    }

    pub async fn is_seated(&self, queue: &str, seat: &Seat) -> Result<bool> {
        Ok(!self.store.range(&layout::merge_order(queue), &seat.key(), 1).await?.is_empty())
    }

    pub async fn entries(&self, seats: Vec<Seat>) -> Result<Vec<Entry>> {
        let entry = async |seat: Seat| {
            let row: Option<Changeset> = self.store.get(&layout::changesets(&seat.run), &seat.task).await?;
            Ok(Entry { row: row.filter(|row| row.queued().is_some_and(|queued| queued.seat == seat)), seat })
        };
        try_join_all(seats.into_iter().map(entry)).await
    }

    /// Whether its task still waits for it to land.
    pub async fn is_wanted(&self, entry: &Entry) -> Result<bool> {
        Ok(entry.row.is_some() && self.is_at_work(&entry.seat.run, &entry.seat.task).await?)
    }

    /// Those of the first `most` that are still wanted.
    pub async fn wanted_entries(&self, queue: &str, most: usize) -> Result<Vec<(RunId, Changeset)>> {
        let entries = self.entries(self.seats(queue, most).await?).await?;
        let are_wanted = try_join_all(entries.iter().map(|entry| self.is_wanted(entry))).await?;
        let wanted = entries.into_iter().zip(are_wanted).filter(|(_, is_wanted)| *is_wanted);
        Ok(wanted.filter_map(|(entry, _)| Some((entry.seat.run, entry.row?))).collect())
    }

    /// Has its task delivered again, if that waits.
    pub async fn wake(&self, Seat { run, task, .. }: &Seat) -> Result<()> {
        let Some((spec, _)) = self.run(run).await?.filter(|(_, state)| !state.status.has_ended()) else {
            return Ok(());
        };
        let mut txn = Txn { lazy: true, ..Txn::default() };
        let inbox = layout::inbox(&self.for_served(spec.is_served).partition(run));
        txn.append(&inbox, &Inbound::Wake { run: run.clone(), task: task.clone() });
        self.store.commit(txn).await.map(drop)
    }
}
