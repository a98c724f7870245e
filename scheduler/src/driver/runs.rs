//! The runs in memory. They take turns at the free slots, so that a huge map starves nobody.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use indexmap::IndexSet;
use wf_backend::{Name, layout};
use wf_proto::{Lane, RunId, Timestamp, Token};

use crate::core::{Event, Run};

pub struct Owned {
    pub run: Run,
    pub tables: Tables,
    /// What the totals in [`Runs`] hold of this run: its deliveries, and whether it has a turn.
    counted: BTreeMap<Lane, (usize, bool)>,
    timer: Option<Timestamp>,
}

#[derive(Default)]
struct Turns {
    waiting: VecDeque<RunId>,
    outstanding: usize,
}

#[derive(Clone)]
pub struct Tables {
    pub run: Name,
    pub tasks: Name,
    pub deliveries: Name,
}

impl Tables {
    pub fn of(id: &RunId) -> Self {
        Self { run: layout::run(id), tasks: layout::tasks(id), deliveries: layout::deliveries(id) }
    }
}

#[derive(Default)]
pub struct Runs {
    all: HashMap<RunId, Owned>,
    /// Runs that may have effects to collect.
    touched: IndexSet<RunId>,
    lanes: BTreeMap<Lane, Turns>,
    timers: BTreeSet<(Timestamp, RunId)>,
}

impl Runs {
    pub fn insert(&mut self, id: &RunId, run: Run) {
        let owned = Owned { run, tables: Tables::of(id), counted: BTreeMap::new(), timer: None };
        self.all.insert(id.clone(), owned);
        self.change(id, |_| {});
    }

    pub fn remove(&mut self, id: &RunId) {
        if let Some(owned) = self.all.remove(id) {
            owned
                .counted
                .into_iter()
                .for_each(|(lane, (count, _))| self.lanes.entry(lane).or_default().outstanding -= count);
            owned.timer.map(|at| self.timers.remove(&(at, id.clone())));
        }
    }

    pub fn get_mut(&mut self, id: &RunId) -> Option<&mut Owned> {
        self.all.get_mut(id)
    }

    pub fn with_deliveries(&self) -> Vec<RunId> {
        self.all
            .iter()
            .filter(|(_, owned)| owned.counted.values().any(|(count, _)| *count > 0))
            .map(|(id, _)| id.clone())
            .collect()
    }

    /// Whether every delivery under way has a slot.
    pub fn fit_in(&self, slots: impl Fn(&Lane) -> usize) -> bool {
        self.outstanding().all(|(lane, count)| count == 0 || count <= slots(lane))
    }

    pub fn outstanding(&self) -> impl Iterator<Item = (&Lane, usize)> {
        self.lanes.iter().map(|(lane, turns)| (lane, turns.outstanding))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&RunId, &Run)> {
        self.all.iter().map(|(id, owned)| (id, &owned.run))
    }

    pub fn awaits(&self, id: &RunId, token: &Token) -> bool {
        self.all.get(id).is_some_and(|owned| owned.run.awaits(token))
    }

    pub fn take_touched(&mut self) -> IndexSet<RunId> {
        std::mem::take(&mut self.touched)
    }

    /// An event for a run that is not here is late, and means nothing.
    pub fn apply(&mut self, id: &RunId, event: Event, now: Timestamp) {
        self.change(id, |run| run.apply(event, now));
    }

    fn change<T>(&mut self, id: &RunId, change: impl FnOnce(&mut Run) -> T) -> Option<T> {
        let owned = self.all.get_mut(id)?;
        let value = change(&mut owned.run);
        if self.touched.last() != Some(id) {
            self.touched.insert(id.clone());
        }
        for (lane, outstanding) in owned.run.outstanding() {
            let (turns, (counted, has_turn)) =
                (self.lanes.entry(lane.clone()).or_default(), owned.counted.entry(lane.clone()).or_default());
            turns.outstanding = turns.outstanding + outstanding - std::mem::replace(counted, outstanding);
            if owned.run.has_ready(lane) && !std::mem::replace(has_turn, true) {
                turns.waiting.push_back(id.clone());
            }
        }
        let timer = owned.run.next_timer();
        if timer != owned.timer {
            std::mem::replace(&mut owned.timer, timer).map(|at| self.timers.remove(&(at, id.clone())));
            self.timers.extend(timer.map(|at| (at, id.clone())));
        }
        Some(value)
    }

    pub fn next_timer(&self) -> Option<Timestamp> {
        self.timers.first().map(|(at, _)| *at)
    }

    pub fn fire_timers(&mut self, now: Timestamp) {
        let due: Vec<RunId> =
            self.timers.iter().take_while(|(at, _)| *at <= now).map(|(_, id)| id.clone()).collect();
        due.iter().for_each(|id| self.apply(id, Event::Tick, now));
    }

    /// Fills each lane's window, one delivery from each run in turn.
    pub fn dispatch(&mut self, window: impl Fn(&Lane) -> usize, now: Timestamp) {
        while let Some((lane, turns)) = self
            .lanes
            .iter_mut()
            .find(|(lane, turns)| !turns.waiting.is_empty() && turns.outstanding < window(lane))
            && let (lane, Some(id)) = (lane.clone(), turns.waiting.pop_front())
        {
            if let Some(owned) = self.all.get_mut(&id) {
                owned.counted.entry(lane.clone()).or_default().1 = false;
                self.change(&id, |run| run.dispatch(&lane, now));
            }
        }
    }
}
