//! Starting a served workflow's runs unasked. A run is stored in one write with the state of its trigger, which is
//! guarded, so any number of servers start it once.

mod cron;
mod events;
mod files;

use std::{collections::VecDeque, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use wf_backend::{Cursor, Guard, Txn, layout};
use wf_proto::{Cause, Hash, RunId, Timestamp, Value, codec};
use wf_workflow::plan::{Occasion, Schedule, Trigger};

pub use self::files::{FileWatch, Restless};
use crate::{Client, Overrides, Result, Served};

const FIRINGS_KEPT: usize = 50;
const REPEATS_WITHIN: Duration = Duration::from_mins(5);
const AFTER_ERROR: Duration = Duration::from_secs(5);

/// A trigger of a served workflow.
pub struct Armed {
    pub served: Arc<Served>,
    pub trigger: Trigger,
    key: String,
    /// Deliveries take turns, or each would repeat its write for every other.
    delivering: tokio::sync::Mutex<()>,
}

/// This is a stored format.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct State {
    /// All ticks up to then are dealt with.
    ticked_until: Timestamp,
    /// In the logs of events and of signals.
    cursors: [Cursor; 2],
    /// A digest of the watched files.
    files: u64,
    last_run: Option<RunId>,
    /// Newest first.
    firings: VecDeque<Firing>,
}

#[derive(Serialize, Deserialize)]
struct Firing {
    at: Timestamp,
    /// `None` if it was skipped.
    run: Option<RunId>,
    note: Option<String>,
}

/// A state, and the guard that it is still as it was read.
struct Held {
    state: State,
    is_new: bool,
    guard: Guard,
}

pub struct Fired {
    pub run: RunId,
    pub is_duplicate: bool,
}

impl Armed {
    /// Its `triggers`, and one for its inputs with `watch: true` that those do not cover.
    pub fn all_of(served: &Arc<Served>) -> Vec<Self> {
        let (graph, mut triggers) = (served.plan.root(), served.plan.root().triggers.clone());
        let defaults = graph.bind(&Default::default()).unwrap_or_default();
        if !served.plan.watched_inputs(&defaults).is_empty()
            && !triggers.iter().any(|trigger| matches!(trigger.on, Occasion::Watch(_)))
        {
            triggers.push(Trigger { on: Occasion::Watch(Vec::new()), params: Default::default() });
        }
        let arm = |trigger: Trigger| {
            let identity = (&graph.name, trigger.on.kind(), trigger.on.subject(), &trigger.params);
            let key = format!("{:016x}", Hash::short(&codec::encode(&identity)));
            Self { served: served.clone(), trigger, key, delivering: Default::default() }
        };
        triggers.into_iter().map(arm).collect()
    }

    fn client(&self) -> &Client {
        &self.served.client
    }

    async fn hold(&self) -> Result<Held> {
        let (table, store) = (layout::triggers(), &self.client().backend.store);
        let found = store.get_all(&table, vec![self.key.clone()]).await?.pop().flatten();
        let state =
            found.as_ref().map(|bytes| codec::decode(bytes)).transpose().map_err(wf_backend::Error::from)?;
        Ok(Held {
            is_new: state.is_none(),
            state: state.unwrap_or_default(),
            guard: Guard::unchanged(&table, &self.key, found),
        })
    }

    fn saving(&self, Held { mut state, guard, .. }: Held) -> Txn {
        let mut txn = Txn::guarded([guard]);
        state.firings.truncate(FIRINGS_KEPT);
        txn.put(&layout::triggers(), &self.key, &state);
        txn
    }

    /// False if another server was first.
    async fn save(&self, held: Held) -> Result<bool> {
        Ok(self.client().backend.store.commit(self.saving(held)).await?)
    }

    async fn skip(&self, mut held: Held, at: Timestamp, note: String) -> Result<()> {
        held.state.firings.push_front(Firing { at, run: None, note: Some(note.clone()) });
        if self.save(held).await? {
            tracing::warn!(
                "{}: its {} trigger is skipped: {note}",
                self.served.plan.name(),
                self.trigger.on.kind()
            );
        }
        Ok(())
    }

    /// The same `occurrence` gives the same id.
    fn run_id(&self, occurrence: &str) -> RunId {
        let digest = Hash::of(format!("{} {occurrence}", self.key).as_bytes());
        format!("{}-{}", self.trigger.on.kind(), &digest.as_str()[..16]).parse().expect("it is a valid id")
    }

    /// Starts the run of `firing`, of `served`. False if that exists, or another server has changed the state.
    async fn fire(
        &self,
        served: &Served,
        mut held: Held,
        firing: Firing,
        payload: Option<(&Value, Vec<String>)>,
    ) -> Result<bool> {
        let Some(id) = firing.run.clone() else { return Ok(false) };
        held.state.last_run = Some(id.clone());
        held.state.firings.push_front(firing);
        let (mut txn, on) = (self.saving(held), &self.trigger.on);
        let mut cause =
            Cause { kind: on.kind().into(), signal: on.signal().map(str::to_owned), chain: Vec::new() };
        if let Some((name, (payload, chain))) = on.signal().zip(payload) {
            txn.put(&layout::signals(&id), name, payload);
            cause.chain = chain;
        }
        let (_, is_new) = served.start(&id, &self.trigger.params, Some(cause.into()), txn).await?;
        self.client().backend.flush().await?;
        Ok(is_new)
    }

    /// One of its last runs that has yet to end. An earlier one may have been resumed.
    async fn busy_with(&self, state: &State) -> Result<Option<RunId>> {
        for id in state.last_run.iter().chain(state.firings.iter().filter_map(|firing| firing.run.as_ref())) {
            if self.client().backend.run(id).await?.is_some_and(|(_, run)| !run.status.has_ended()) {
                return Ok(Some(id.clone()));
            }
        }
        Ok(None)
    }

    /// For a webhook. A `delivery` that has a run gets no other. Without that id, the same payload soon after is a repeat.
    pub async fn deliver(&self, delivery: Option<&str>, payload: &Value) -> Result<Fired> {
        let (backend, _turn) = (&self.client().backend, self.delivering.lock().await);
        let period = backend.store.now().0 / REPEATS_WITHIN.as_micros() as i64;
        let in_period = |period: i64| self.run_id(&format!("{period} {}", payload.to_json()));
        let run = match delivery {
            Some(delivery) => self.run_id(delivery),
            None if backend.run(&in_period(period - 1)).await?.is_some() => in_period(period - 1),
            None => in_period(period),
        };
        loop {
            let is_duplicate = backend.run(&run).await?.is_some();
            let firing = Firing { at: backend.store.now(), run: Some(run.clone()), note: None };
            if is_duplicate
                || self.fire(&self.served, self.hold().await?, firing, Some((payload, Vec::new()))).await?
            {
                return Ok(Fired { run, is_duplicate });
            }
        }
    }

    /// Notes where a trigger that is new begins, so that nothing is missed from here on.
    pub async fn prime(&self) -> Result<()> {
        let (mut held, store) = (self.hold().await?, &self.client().backend.store);
        if held.is_new {
            held.state.ticked_until = store.now();
            for (cursor, log) in held.state.cursors.iter_mut().zip(events::logs()) {
                *cursor = store.end_of(&log).await?;
            }
            held.state.files = FileWatch::new(self.watched()).digest();
            self.save(held).await?;
        } else if let Some(id) = self.busy_with(&held.state).await? {
            self.served.see_files_home(&id);
        }
        Ok(())
    }

    /// Fires whenever it is due. `overrides` are for a workflow that is read again.
    pub async fn keep_firing(&self, overrides: &Overrides) -> std::convert::Infallible {
        loop {
            let failed = match &self.trigger.on {
                Occasion::Cron { pattern, timezone } => self.follow_clock(pattern, timezone).await,
                Occasion::Event(name) => self.follow_events(name).await,
                Occasion::Watch(_) => self.follow_files(overrides).await,
                Occasion::Webhook { .. } => std::future::pending().await,
            };
            let Err(error) = failed;
            tracing::warn!(
                "{}: its {} trigger has failed, and tries again: {error}",
                self.served.plan.name(),
                self.trigger.on.kind()
            );
            tokio::time::sleep(AFTER_ERROR).await;
        }
    }

    pub async fn to_json(&self) -> Result<Value> {
        let (state, on) = (self.hold().await?.state, &self.trigger.on);
        let next = match on {
            Occasion::Cron { pattern, timezone } => Schedule::new(pattern, timezone).ok(),
            _ => None,
        };
        let next = next.and_then(|schedule| schedule.next_after(self.client().backend.store.now()));
        let firings = state.firings.into_iter().map(|Firing { at, run, note }| {
            Value::object([
                ("at", at.to_string().into()),
                ("outcome", if run.is_some() { "started" } else { "skipped" }.into()),
                ("run_id", run.map(|id| id.to_string()).into()),
                ("note", note.into()),
            ])
        });
        let subject = if let Occasion::Watch(_) = on {
            Vec::from_iter(self.watched().into_iter().map(|(_, pattern)| pattern)).join(", ")
        } else {
            on.subject()
        };
        Ok(Value::object([
            ("workflow", self.served.plan.name().into()),
            ("kind", on.kind().into()),
            ("on", subject.into()),
            ("next_at", next.map(|at| at.to_string()).into()),
            ("firings", firings.collect()),
        ]))
    }
}
