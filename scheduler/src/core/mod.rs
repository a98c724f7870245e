//! One run as a state machine. It never awaits, and never looks inside a value.
//!
//! A run is a tree of tasks, with the workflow at its root. An event changes one task and puts
//! [`Move`]s on an agenda, so it costs time in proportion to the edges that it touches.
//!
//! There is no separate recovery: [`Run::new`] starts at the root as always, and each task that it
//! creates takes up its stored record, if it has one. Start reading at `lifecycle`.

mod attempts;
mod basis;
mod calls;
mod chunks;
mod edges;
mod ending;
mod failures;
mod fallback;
mod graph;
mod items;
mod join;
mod lifecycle;
mod map;
mod notices;
mod pauses;
mod resume;
mod scope;
mod sequence;
mod spans;
mod stored;
mod task;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    sync::Arc,
};

use bytes::Bytes;
use slotmap::SlotMap;
use wf_proto::{
    Blob, Call, ChunkEnd, Delivery, FileEvent, Hash, Lane, MapProgress, NodeId, Outcome, Packed, Packer,
    Phase, Report, RunId, RunSpec, RunState, RunStatus, SealedPage, TaskError, TaskRecord, Timestamp, Token,
    Usage,
    measure::Measure,
    trace::{Span, SpanRef},
};
use wf_workflow::{Plan, plan::ROOT};

use self::task::{Inner, Task, TaskKey};
pub use self::{resume::reopen, stored::Stored};

const MOST_SHOWN: usize = 4;

#[derive(Debug, Clone)]
pub enum Event {
    Reported(Report),
    /// By a delivery that goes on.
    Used(Token, Usage),
    /// Likewise.
    Chunk(Token, Call),
    /// An answer for the task at that path, or else a signal.
    News(Option<String>),
    Evaluated(JobId, Outcome),
    /// The answer to [`Work::LoadPage`].
    Loaded(JobId, Vec<Packed>),
    /// The worker that held the delivery is gone. It counts against the task unless the worker was stopped.
    Lost {
        token: Token,
        counts: bool,
    },
    /// A timer may be due.
    Tick,
    Cancel,
}

/// Commit all of a run's effects at once, with its state. Only then act on them.
#[derive(Debug, Clone)]
pub enum Effect {
    /// An encoded `TaskRecord`, or none to forget the task.
    Save(String, Option<Bytes>),
    /// Under its task's path.
    Archive(String, Box<wf_proto::Archived>),
    /// Under its key.
    Seal(String, SealedPage),
    Blob(Blob),
    Files(FileEvent),
    Deliver(Dispatch),
    Revoke(Token),
    ChunkEnded(Token, ChunkEnd),
    Evaluate(Job),
    Span(Span),
    Measure(Measure),
}

#[derive(Debug, Clone)]
pub struct Dispatch {
    pub token: Token,
    pub lane: Lane,
    pub delivery: Delivery,
    pub span: Option<SpanRef>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct JobId(TaskKey, u64);

/// Work with values, which the driver does for the core. It is not stored: a restart asks again.
#[derive(Debug, Clone)]
pub struct Job {
    pub id: JobId,
    pub work: Work,
}

#[derive(Debug, Clone)]
pub enum Work {
    Evaluate { node: NodeId, phase: Phase, scope: Packed, path: String, key_seed: u64 },
    LoadPage(Hash),
}

#[derive(Debug, Clone, Copy)]
enum Move {
    /// All that the task needs has ended.
    Consider(TaskKey),
    /// The task has ended, and its parent has yet to hear of it.
    Settle(TaskKey),
    /// The task may have more to start inside it, or be over.
    Advance(TaskKey),
}

#[derive(Default)]
struct LaneQueue {
    ready: VecDeque<TaskKey>,
    /// Deliveries that are queued or executing.
    outstanding: usize,
}

pub struct Run {
    id: RunId,
    spec: RunSpec,
    plan: Arc<Plan>,
    state: RunState,
    tasks: SlotMap<TaskKey, Task>,
    root: TaskKey,
    /// Records that no task has taken up yet.
    stored: BTreeMap<String, TaskRecord>,
    /// Likewise, for the maps.
    pages: stored::SealedPages,
    agenda: VecDeque<Move>,
    lanes: BTreeMap<Lane, LaneQueue>,
    deliveries: HashMap<Token, (TaskKey, Lane)>,
    timers: BTreeSet<(Timestamp, TaskKey)>,
    maps: BTreeSet<TaskKey>,
    /// By their paths, the tasks that wait for a person or a signal.
    asking: BTreeMap<String, TaskKey>,
    /// How many of those wait only for their turn in a merge queue.
    in_line: usize,
    /// Nothing more is dispatched, and the run fails with this once what is under way has ended.
    halt: Option<TaskError>,
    effects: Vec<Effect>,
    packer: Packer,
    random: fastrand::Rng,
    now: Timestamp,
    traced: bool,
}

impl Run {
    /// Starts a run that has not ended, or takes it up where its records leave off.
    pub fn new(stored: Stored, plan: Arc<Plan>, now: Timestamp, seed: u64, traced: bool) -> Self {
        let Stored { id, spec, mut state, records, pages, left_out, was_taken_over } = stored;
        (state.status, state.progress) = (RunStatus::Running, left_out);
        let declared = records.iter().filter(|(path, _)| !path.is_empty());
        declared.for_each(|(_, record)| state.progress.count(record.status, 1));
        let mut run = Self {
            id,
            spec,
            plan,
            state,
            tasks: SlotMap::with_key(),
            root: TaskKey::default(),
            stored: records,
            agenda: VecDeque::new(),
            pages,
            lanes: BTreeMap::new(),
            deliveries: HashMap::new(),
            timers: BTreeSet::new(),
            maps: BTreeSet::new(),
            asking: BTreeMap::new(),
            in_line: 0,
            halt: None,
            effects: Vec::new(),
            packer: Packer::default(),
            random: fastrand::Rng::with_seed(seed),
            now,
            traced,
        };
        if traced && was_taken_over {
            run.repeat_last_spans();
        }
        run.root = run.create(ROOT, String::new(), None, 0);
        run.take_up(run.root);
        run.work_through_agenda();
        run
    }

    pub fn apply(&mut self, event: Event, now: Timestamp) {
        self.now = now;
        match event {
            _ if self.state.status.has_ended() => {}
            Event::Reported(report) => self.on_report(report),
            Event::Used(token, usage) => self.on_turn_ended(&token, usage),
            Event::Chunk(token, call) => self.on_chunk(&token, call),
            Event::News(path) => self.on_news(path.as_deref()),
            Event::Evaluated(job, outcome) if self.finish_job(job) => self.on_outcome(job.0, outcome),
            Event::Loaded(job, items) if self.finish_job(job) => self.on_page(job.0, items),
            Event::Evaluated(..) | Event::Loaded(..) => {}
            Event::Lost { token, counts } => self.on_loss(&token, counts),
            Event::Tick => self.on_tick(),
            Event::Cancel => self.cancel(),
        }
        self.work_through_agenda();
    }

    fn work_through_agenda(&mut self) {
        loop {
            match self.agenda.pop_front() {
                // The task went when what held it ended.
                Some(Move::Consider(key) | Move::Settle(key) | Move::Advance(key))
                    if !self.tasks.contains_key(key) => {}
                Some(Move::Consider(key)) => self.consider(key),
                Some(Move::Settle(key)) => self.settle(key),
                Some(Move::Advance(key)) => self.advance(key),
                None => match self.halt.take_if(|_| self.deliveries.is_empty()) {
                    Some(error) if !self.state.status.has_ended() => self.fail(self.root, error),
                    _ => return,
                },
            }
        }
    }

    #[must_use = "commit these with the run's state"]
    pub fn take_effects(&mut self) -> Vec<Effect> {
        self.effects.extend(self.packer.blobs.drain(..).map(Effect::Blob));
        std::mem::take(&mut self.effects)
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    pub fn is_served(&self) -> bool {
        self.spec.is_served
    }

    pub fn has_ended(&self) -> bool {
        self.state.status.has_ended()
    }

    /// The lanes that it has used, each with its deliveries that are queued or executing.
    pub fn outstanding(&self) -> impl Iterator<Item = (&Lane, usize)> {
        self.lanes.iter().map(|(lane, queue)| (lane, queue.outstanding))
    }

    /// The tasks that would be handed out if there were slots, a map's further items among them. A lane may come twice.
    pub fn backlog(&self) -> impl Iterator<Item = (Lane, usize)> {
        let ready = self.lanes.iter().map(|(lane, queue)| (lane.clone(), queue.ready.len()));
        let items = self.maps.iter().filter_map(|&key| {
            let (Inner::Map(map), Some(spec)) = (&self.tasks[key].inner, self.node(key).map()) else {
                return None;
            };
            let first_step = self.plan.nodes[spec.task..].iter().find(|node| node.step().is_some())?;
            let room = spec.concurrency.map_or(usize::MAX, |most| most.saturating_sub(map.live.len()));
            Some((
                Lane { pool: first_step.pool.clone(), kind: first_step.slot_kind(&Phase::Execute) },
                map.unexpanded.min(room),
            ))
        });
        ready.chain(items)
    }

    /// Whether a result under `token` would count.
    pub fn awaits(&self, token: &Token) -> bool {
        self.deliveries.contains_key(token)
    }

    /// When the run wants an [`Event::Tick`].
    pub fn next_timer(&self) -> Option<Timestamp> {
        self.timers.first().map(|(at, _)| *at)
    }

    pub fn state(&self) -> RunState {
        let maps = self.maps.iter().map(|&key| &self.tasks[key]).filter_map(|task| {
            Some(MapProgress {
                task: task.path.clone(),
                ended: task.inner.items().0,
                total: task.record.opened.as_ref()?.items,
                tally: task.inner.tally(),
            })
        });
        let timed = self.timers.iter().map(|(_, key)| key).take(MOST_SHOWN);
        let timed = timed.filter(|&&key| !self.asking.contains_key(&self.tasks[key].path));
        let delayed = self.asking.values().chain(timed).take(MOST_SHOWN).map(|&key| &self.tasks[key]);
        let mut state = self.state.clone();
        state.progress.asking = self.asking.len() - self.in_line;
        if self.only_asks() {
            (state.status, state.progress.deadline) = (RunStatus::Waiting, self.next_timer());
        }
        state.progress.pools =
            self.outstanding().filter(|(_, count)| *count > 0).map(|(lane, _)| lane.pool.clone()).collect();
        state.progress.pools.dedup();
        state.progress.maps = maps.take(MOST_SHOWN).collect();
        state.progress.delayed =
            delayed.filter_map(|task| Some((task.path.clone(), task.record.reason.clone()?))).collect();
        state
    }
}
