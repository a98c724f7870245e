//! Evaluates the core's jobs off the driver's thread, so that a slow expression holds up no other run.

use std::{
    collections::VecDeque,
    path::Path,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use indexmap::IndexMap;
use tokio::{sync::mpsc, time::Instant};
use wf_backend::{Error, Result, Values};
use wf_proto::{ErrorCode, Outcome, Packed, Packer, RunId, TaskError, Value};
use wf_workflow::{Plan, Site};

use crate::core::{Event, Job, Work};

/// A round waits this long for one job, so that its outcome can share the round's commit.
const PATIENCE: Duration = Duration::from_millis(2);
/// And this long for all of them.
const LONGEST_ROUND: Duration = Duration::from_millis(20);

pub struct Pending {
    pub run: RunId,
    pub plan: Arc<Plan>,
    pub job: Job,
}

pub struct Answer {
    pub run: RunId,
    pub event: Event,
    pub packer: Packer,
}

pub struct Evaluator {
    values: Values,
    sender: mpsc::UnboundedSender<Result<Answer>>,
    answers: mpsc::UnboundedReceiver<Result<Answer>>,
    /// A store failure that was taken off the channel while waiting for something else.
    failure: Option<Error>,
}

impl Pending {
    pub fn reads_blobs(&self) -> bool {
        !matches!(&self.job.work, Work::Evaluate { scope, .. } if scope.blobs().is_empty())
    }

    fn is_lookup(&self) -> bool {
        matches!(&self.job.work, Work::Evaluate { node, phase, .. } if self.plan.nodes[*node].is_lookup(phase))
    }

    /// `loaded` is the scope, if it was in blobs.
    fn evaluate(self, loaded: Option<Value>) -> Answer {
        let mut packer = Packer::default();
        let outcome = match &self.job.work {
            Work::Evaluate { node, phase, scope, path, key_seed } => {
                match loaded.map_or_else(|| scope.unpack(&mut std::iter::empty()), Ok) {
                    Ok(scope) => {
                        let site = Site {
                            path,
                            attempt: 1,
                            key_seed: *key_seed,
                            folder: Path::new(""),
                            env: |_| None,
                        };
                        self.plan.evaluate(*node, phase, scope, site, &mut packer)
                    }
                    Err(error) => TaskError::from(Error::from(error)).into(),
                }
            }
            Work::LoadPage(_) => ErrorCode::Internal.because("a page of items is not a list").into(),
        };
        Answer { run: self.run, event: Event::Evaluated(self.job.id, outcome), packer }
    }

    fn answer(self, event: Event) -> Answer {
        Answer { run: self.run, event, packer: Packer::default() }
    }

    async fn load_and_evaluate(self, values: &Values) -> Result<Answer> {
        let id = self.job.id;
        let loaded = match &self.job.work {
            Work::Evaluate { scope, .. } => values.unpack(scope).await,
            Work::LoadPage(hash) => match values.decode(hash).await {
                Ok(Packed::List(items)) => return Ok(self.answer(Event::Loaded(id, items))),
                other => other.map(|_| Value::Null),
            },
        };
        match loaded {
            Ok(scope) => {
                let run = self.run.clone();
                Ok(tokio::task::spawn_blocking(move || self.evaluate(Some(scope))).await.unwrap_or_else(
                    |error| {
                        let event =
                            Event::Evaluated(id, ErrorCode::Internal.because(error.to_string()).into());
                        Answer { run, event, packer: Packer::default() }
                    },
                ))
            }
            Err(error @ Error::Unreadable(_)) => {
                Ok(self.answer(Event::Evaluated(id, Outcome::from(TaskError::from(error)))))
            }
            Err(error) => Err(error),
        }
    }
}

impl Evaluator {
    pub fn new(values: Values) -> Self {
        let (sender, answers) = mpsc::unbounded_channel();
        Self { values, sender, answers, failure: None }
    }

    pub async fn next(&mut self) -> Result<Answer> {
        if let Some(failure) = self.failure.take() {
            return Err(failure);
        }
        self.answers.recv().await.expect("the evaluator holds a sender")
    }

    /// Returns the answers that come promptly, and any that were waiting. The rest come through [`Evaluator::next`].
    pub async fn evaluate_quickly(&mut self, jobs: Vec<Pending>, round_began: Instant) -> Vec<Answer> {
        // Waking another thread would take longer than these do.
        let (lookups, jobs): (Vec<_>, _) = jobs.into_iter().partition(Pending::is_lookup);
        let mut answers: Vec<Answer> = lookups.into_iter().map(|job| job.evaluate(None)).collect();
        if round_began.elapsed() > LONGEST_ROUND {
            self.evaluate_aside(jobs);
            return answers;
        }
        let (has_jobs, expected) = (!jobs.is_empty(), answers.len() + jobs.len());
        let queue = Arc::new(Mutex::new(VecDeque::from(jobs)));
        let next_job = move || queue.lock().unwrap_or_else(PoisonError::into_inner).pop_front();
        if has_jobs {
            let (next_job, sender) = (next_job.clone(), self.sender.clone());
            tokio::task::spawn_blocking(move || {
                std::iter::from_fn(next_job).try_for_each(|job| sender.send(Ok(job.evaluate(None))).ok())
            });
        }
        loop {
            let answer = match self.answers.try_recv() {
                Ok(answer) => answer,
                Err(_) if answers.len() >= expected || round_began.elapsed() > LONGEST_ROUND => break,
                Err(_) => match tokio::time::timeout(PATIENCE, self.answers.recv()).await {
                    Ok(Some(answer)) => answer,
                    _ => break,
                },
            };
            match answer {
                Ok(answer) => answers.push(answer),
                Err(error) => self.failure = Some(error),
            }
        }
        if answers.len() < expected {
            self.evaluate_aside(std::iter::from_fn(next_job));
        }
        answers
    }

    /// Each run's jobs go one after another, and beside those of other runs.
    pub fn evaluate_aside(&self, jobs: impl IntoIterator<Item = Pending>) {
        let mut by_run: IndexMap<RunId, Vec<Pending>> = IndexMap::new();
        jobs.into_iter().for_each(|pending| by_run.entry(pending.run.clone()).or_default().push(pending));
        for jobs in by_run.into_values() {
            let (values, sender) = (self.values.clone(), self.sender.clone());
            tokio::spawn(async move {
                for pending in jobs {
                    _ = sender.send(pending.load_and_evaluate(&values).await);
                }
            });
        }
    }
}
