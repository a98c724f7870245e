//! The runs in memory. They take turns at the free slots, so that a huge map starves nobody.

use std::collections::{BTreeSet, HashMap, VecDeque};

use indexmap::IndexSet;
use wf_backend::{Name, layout};
use wf_proto::{RunId, SlotKind, Slots, Timestamp, Token};

use crate::core::{Event, Run};

pub struct Owned {
    pub run: Run,
    pub tables: Tables,
    /// What the totals in [`Runs`] hold of this run.
    counted: Slots,
    timer: Option<Timestamp>,
    has_turn: Slots<bool>,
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
    turns: Slots<VecDeque<RunId>>,
    outstanding: Slots,
    timers: BTreeSet<(Timestamp, RunId)>,
}

impl Runs {
    pub fn insert(&mut self, id: &RunId, run: Run) {
        let owned = Owned {
            run,
            tables: Tables::of(id),
            counted: Slots::default(),
            timer: None,
            has_turn: Slots::default(),
        };
        self.all.insert(id.clone(), owned);
        self.change(id, |_| {});
    }

    pub fn remove(&mut self, id: &RunId) {
        if let Some(owned) = self.all.remove(id) {
            SlotKind::ALL.into_iter().for_each(|kind| self.outstanding[kind] -= owned.counted[kind]);
            owned.timer.map(|at| self.timers.remove(&(at, id.clone())));
        }
    }

    pub fn get_mut(&mut self, id: &RunId) -> Option<&mut Owned> {
        self.all.get_mut(id)
    }

    pub fn with_deliveries(&self) -> Vec<RunId> {
        self.all
            .iter()
            .filter(|(_, owned)| owned.counted != Slots::default())
            .map(|(id, _)| id.clone())
            .collect()
    }

    /// Whether every delivery under way has a slot.
    pub fn fit_in(&self, slots: Slots) -> bool {
        SlotKind::ALL.into_iter().all(|kind| self.outstanding[kind] <= slots[kind])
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
        let outstanding = owned.run.outstanding();
        for kind in SlotKind::ALL {
            self.outstanding[kind] = self.outstanding[kind] + outstanding[kind] - owned.counted[kind];
            if owned.run.has_ready(kind) && !std::mem::replace(&mut owned.has_turn[kind], true) {
                self.turns[kind].push_back(id.clone());
            }
        }
        owned.counted = outstanding;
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

    /// Fills the window, one delivery from each run in turn.
    pub fn dispatch(&mut self, window: Slots, now: Timestamp) {
        while let Some(kind) = SlotKind::ALL
            .into_iter()
            .find(|&kind| self.outstanding[kind] < window[kind] && !self.turns[kind].is_empty())
            && let Some(id) = self.turns[kind].pop_front()
        {
            if let Some(owned) = self.all.get_mut(&id) {
                owned.has_turn[kind] = false;
                self.change(&id, |run| run.dispatch(kind, now));
            }
        }
    }
}
