//! All that is around the core: a store, workers, a clock, and bad luck.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use bytes::Bytes;
use fastrand::Rng;
use wf_proto::{
    ErrorCode, Hash, NodeId, Outcome, Packed, Packer, Pause, Phase, Project, Report, Resume, RunId, RunSpec,
    RunState, SealedPage, SlotKind, TaskRecord, TaskStatus, Timestamp, Token, Usage, Value, codec,
};
use wf_scheduler::core::{Dispatch, Effect, Event, Job, Run, Stored, Work, reopen};
use wf_workflow::{Context, Plan, Site, plan::EdgeKind};

use crate::{
    agents::Journals,
    generate::{Workflow, result},
};

const WINDOW: usize = 5;

pub struct World {
    pub workflow: Workflow,
    plan: Arc<Plan>,
    random: Rng,
    now: Timestamp,
    run: Option<Run>,
    jobs: Vec<Job>,
    // These survive a restart.
    pub state: RunState,
    pub records: BTreeMap<String, TaskRecord>,
    pages: BTreeMap<String, SealedPage>,
    blobs: HashMap<Hash, Bytes>,
    /// Each with the plan that its message names.
    deliveries: Vec<(Dispatch, Arc<Plan>)>,
    /// Every report ever made, to be repeated.
    reports: Vec<Report>,
    tokens: BTreeSet<Token>,
    /// The paths of tasks that wait for a person.
    questions: Vec<String>,
    /// Deliveries whose answer has overtaken the report of their question.
    overtaken: BTreeSet<Token>,
    /// The inputs that each step last succeeded with.
    pub paid_for: BTreeMap<String, Value>,
    /// Of steps that succeeded.
    pub executions: usize,
    journals: Journals,
    /// No step fails any more.
    pub is_mended: bool,
    pub restarts: usize,
    cancel_in: Option<usize>,
}

/// The last of `files` is the workflow.
fn load(files: &[String]) -> Arc<Plan> {
    let folder = tempfile::tempdir().unwrap();
    let path = |index: usize| folder.path().join(format!("{index}.json"));
    files.iter().enumerate().for_each(|(index, text)| std::fs::write(path(index), text).unwrap());
    let loaded = wf_workflow::load(&path(files.len() - 1), folder.path(), Default::default());
    let mut plan = loaded.unwrap_or_else(|problems| panic!("{problems}")).plan;
    plan.take_fingerprints(folder.path(), &Default::default());
    // As a scheduler in another process would get it.
    Arc::new(codec::decode(&codec::encode(&plan)).unwrap())
}

impl World {
    pub fn new(workflow: Workflow, seed: u64) -> Self {
        Self {
            plan: load(&workflow.to_files()),
            workflow,
            random: Rng::with_seed(seed),
            now: Timestamp(0),
            run: None,
            jobs: Vec::new(),
            state: RunState::default(),
            records: BTreeMap::new(),
            pages: BTreeMap::new(),
            blobs: HashMap::new(),
            deliveries: Vec::new(),
            reports: Vec::new(),
            tokens: BTreeSet::new(),
            questions: Vec::new(),
            overtaken: BTreeSet::new(),
            paid_for: BTreeMap::new(),
            executions: 0,
            journals: Journals::default(),
            is_mended: false,
            restarts: 0,
            cancel_in: None,
        }
    }

    /// For a workflow that is not generated, and in which no step fails.
    pub fn of_source(source: &str, seed: u64) -> Self {
        Self {
            plan: load(&[source.into()]),
            is_mended: true,
            ..Self::new(Workflow::generate(0, false), seed)
        }
    }

    /// A resume takes no sealed pages.
    fn stored(&self, pages: BTreeMap<String, SealedPage>) -> Stored {
        let spec = RunSpec {
            workflow: "generated".into(),
            file: "".into(),
            home: None,
            kept_in: None,
            model: None,
            plan: Hash::of(b""),
            project: Project::Folder("".into()),
            parameters: Packed::object([("around", Packed::default())]),
            env: Packed::default(),
            created_at: Timestamp(0),
            nonce: 0,
            trace: Default::default(),
            is_served: false,
            reloaded_at: Timestamp(0),
            retention: None,
            listens: false,
            cause: None,
        };
        let mut stored = Stored::new("run".parse::<RunId>().unwrap(), spec, self.state.clone(), pages);
        self.records
            .iter()
            .for_each(|(path, record)| stored.add_record(path.clone(), &codec::encode(record)).unwrap());
        stored
    }

    pub fn cancel_after(&mut self, steps: usize) {
        self.cancel_in = Some(steps);
    }

    /// Also mends every step. With `changed`, it takes the workflow as it now is.
    pub fn resume(&mut self, mut request: Resume) {
        self.pages.clear();
        let mut stored = self.stored(BTreeMap::new());
        // A step that has since been started with other inputs has given its result up.
        self.paid_for.retain(|path, _| {
            self.records
                .get(path)
                .is_some_and(|record| record.status == TaskStatus::Completed || record.kept.is_some())
        });
        if request.changed {
            (self.plan, request.reload) = (load(&self.workflow.to_files()), Some(stored.spec.clone()));
        }
        let effects = reopen(&mut stored, &self.plan, &request, self.random.u32(1..));
        self.carry_out(effects);
        assert_eq!(self.records, stored.records);
        (self.state, self.run, self.is_mended, self.cancel_in) = (stored.state, None, true, None);
    }

    pub fn run_to_end(&mut self) {
        self.run_for(1_000_000);
        assert!(self.state.status.has_ended(), "the run does not end");
        assert!(self.deliveries.is_empty(), "a run that has ended left deliveries");
    }

    pub fn run_for(&mut self, steps: usize) {
        for _ in 0..steps {
            if self.state.status.has_ended() {
                return;
            }
            let mut run = self.run.take().unwrap_or_else(|| {
                self.jobs.clear();
                Run::new(
                    self.stored(self.pages.clone()),
                    self.plan.clone(),
                    self.now,
                    self.random.u64(..),
                    true,
                )
            });
            self.commit(&mut run);
            if let Some(event) = self.next_event(&mut run) {
                run.apply(event, self.now);
            }
            self.commit(&mut run);
            let restarts = self.random.usize(..15 + self.records.len()) == 0;
            self.restarts += usize::from(restarts);
            self.run = (!restarts).then_some(run);
        }
    }

    fn commit(&mut self, run: &mut Run) {
        self.carry_out(run.take_effects());
        self.state = run.state();
        assert_eq!(run.outstanding().map(|(_, count)| count).sum::<usize>(), self.deliveries.len());
    }

    fn carry_out(&mut self, effects: Vec<Effect>) {
        for effect in effects {
            match effect {
                Effect::Save(path, Some(record)) => {
                    drop(self.records.insert(path, codec::decode(&record).unwrap()))
                }
                Effect::Save(path, None) => drop(self.records.remove(&path)),
                Effect::Blob(blob) => drop(self.blobs.insert(blob.hash, blob.bytes)),
                Effect::Deliver(dispatch) => {
                    assert!(self.tokens.insert(dispatch.token.clone()), "a token was used twice");
                    self.deliveries.push((dispatch, self.plan.clone()));
                }
                Effect::Revoke(token) => self.deliveries.retain(|(dispatch, _)| dispatch.token != token),
                Effect::Evaluate(job) => self.jobs.push(job),
                Effect::Seal(key, page) => drop(self.pages.insert(key, page)),
                Effect::Archive(..)
                | Effect::Files(_)
                | Effect::ChunkEnded(..)
                | Effect::Span(_)
                | Effect::Measure(_) => {}
            }
        }
    }

    fn next_event(&mut self, run: &mut Run) -> Option<Event> {
        self.cancel_in = self.cancel_in.map(|steps| steps.saturating_sub(1));
        if self.cancel_in == Some(0) {
            return Some(Event::Cancel);
        }
        let has_ready = SlotKind::ALL.iter().any(|&kind| run.has_ready(&kind.into()));
        let is_stuck =
            !has_ready && self.jobs.is_empty() && self.deliveries.is_empty() && run.next_timer().is_none();
        assert!(
            run.has_ended() || !is_stuck || !self.questions.is_empty(),
            "the run is stuck: {:#?}",
            self.statuses()
        );
        match self.random.u8(..20) {
            0..6 if self.deliveries.len() < WINDOW => {
                SlotKind::ALL.into_iter().for_each(|kind| _ = run.dispatch(&kind.into(), self.now))
            }
            6..10 if !self.jobs.is_empty() => {
                let job = self.jobs.swap_remove(self.random.usize(..self.jobs.len()));
                return Some(self.do_job(job));
            }
            10..17 if !self.deliveries.is_empty() => {
                let dispatch = self.deliveries.swap_remove(self.random.usize(..self.deliveries.len()));
                let Dispatch { token, delivery, .. } = &dispatch.0;
                if delivery.phase == Phase::Execute
                    && self.random.u8(..30) == 0
                    && self.overtaken.insert(token.clone())
                {
                    let answer = Event::News(Some(token.path().into()));
                    self.deliveries.push(dispatch);
                    return Some(answer);
                }
                return Some(self.deliver(dispatch));
            }
            17 => return self.random.choice(&self.reports).cloned().map(Event::Reported),
            18 => {
                self.now = run.next_timer().map_or(self.now, |at| at.max(self.now));
                return Some(Event::Tick);
            }
            19 if !self.questions.is_empty() => {
                let path = self.questions.swap_remove(self.random.usize(..self.questions.len()));
                return Some(Event::News(Some(path)));
            }
            _ => {}
        }
        None
    }

    fn do_job(&mut self, Job { id, work }: Job) -> Event {
        match work {
            Work::LoadPage(hash) => match codec::decode(&self.blobs[&hash]).unwrap() {
                Packed::List(items) => Event::Loaded(id, items),
                other => panic!("a page is {other:?}"),
            },
            Work::Evaluate { node, phase, scope, path, .. } => {
                Event::Evaluated(id, self.work(&self.plan.clone(), node, &phase, &scope, &path, 1))
            }
        }
    }

    fn deliver(&mut self, (Dispatch { token, delivery, .. }, plan): (Dispatch, Arc<Plan>)) -> Event {
        let report = |outcome| Report {
            files_read: Vec::new(),
            token: token.clone(),
            outcome,
            started_at: Timestamp(0),
            label: None,
            usage: Usage::default(),
            is_cached: false,
            skips: Vec::new(),
        };
        let asked = Outcome::Asked { deadline: None, pause: Pause::Person, reason: "may I?".into() };
        let outcome = match self.random.u8(..20) {
            _ if self.overtaken.contains(&token) => asked,
            2 if delivery.phase == Phase::Execute => {
                self.questions.push(token.path().into());
                asked
            }
            0 if !delivery.alone => {
                // The lost worker comes back with a result, which must not count.
                self.reports.push(report(Outcome::Completed { outputs: Packed::Object(Vec::new()) }));
                return Event::Lost { token, counts: true };
            }
            1 if delivery.phase == Phase::Execute => Outcome::Suspended {
                until: self.now + std::time::Duration::from_secs(1),
                reason: "later".into(),
            },
            _ if delivery.phase == Phase::Execute && !plan.nodes[delivery.node].calls.is_empty() => {
                let (node, checkpoint) =
                    (&plan.nodes[delivery.node], self.unpack(&delivery.checkpoint.unwrap_or_default()));
                let tools: Vec<&str> = node.calls.iter().map(|&task| &*plan.nodes[task].id).collect();
                let complete = |result| Outcome::Completed {
                    outputs: node.pack_outputs(&result, &mut Packer::default()).unwrap(),
                };
                self.journals.act(token.path(), &tools, &checkpoint).map_or_else(Outcome::Called, complete)
            }
            _ => self.work(
                &plan,
                delivery.node,
                &delivery.phase,
                &delivery.scope,
                token.path(),
                delivery.attempt,
            ),
        };
        self.reports.push(report(outcome.clone()));
        Event::Reported(report(outcome))
    }

    fn work(
        &mut self,
        plan: &Plan,
        id: NodeId,
        phase: &Phase,
        scope: &Packed,
        path: &str,
        attempt: u32,
    ) -> Outcome {
        let (node, scope, mut packer) = (&plan.nodes[id], self.unpack(scope), Packer::default());
        let site = Site { path, attempt, key_seed: 0, folder: "".as_ref(), env: |_| None };
        let outcome = match phase {
            Phase::Execute if !self.is_mended && attempt <= self.workflow.failures(path) => {
                ErrorCode::Execution.because("bad luck").into()
            }
            Phase::Execute => {
                let inputs =
                    Value::Object(Context::new(node, phase, scope.clone(), site).unwrap().inputs().clone());
                // What a task only waits for may have changed, and a hook or fallback is called anew.
                let may_repeat = plan.lineage(id).map(|outer| &plan.nodes[outer]).any(|outer| {
                    outer.called.is_some() || outer.needs.iter().any(|edge| edge.kind == EdgeKind::Order)
                });
                // A null may stand for a task that was skipped, and later for the null that it has returned.
                let given = Value::from(vec![
                    inputs.clone(),
                    inputs.to_json().contains("null").then_some(scope).into(),
                ]);
                self.executions += 1;
                let earlier = self.paid_for.insert(path.to_owned(), given.clone());
                assert!(may_repeat || earlier != Some(given), "{path} is paid for twice");
                Outcome::Completed {
                    outputs: node
                        .pack_outputs(&result(path, &inputs.to_serde()).into(), &mut packer)
                        .unwrap(),
                }
            }
            Phase::Check { .. } => Outcome::Passed,
            _ => node.evaluate(phase, scope, site, &mut packer),
        };
        self.blobs.extend(packer.blobs.into_iter().map(|blob| (blob.hash, blob.bytes)));
        outcome
    }

    fn unpack(&self, packed: &Packed) -> Value {
        packed
            .unpack(
                &mut packed
                    .blobs()
                    .into_iter()
                    .map(|hash| self.unpack(&codec::decode(&self.blobs[&hash]).unwrap())),
            )
            .unwrap()
    }

    pub fn outputs(&self) -> Option<serde_json::Value> {
        self.state.outputs.as_ref().map(|outputs| self.unpack(outputs).to_serde())
    }

    pub fn statuses(&self) -> BTreeMap<String, TaskStatus> {
        self.records
            .iter()
            .filter(|(path, _)| !path.is_empty())
            .map(|(path, record)| (path.clone(), record.status))
            .collect()
    }
}
