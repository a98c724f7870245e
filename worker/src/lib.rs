//! Claims deliveries, executes them, and reports how they ended.
//!
//! A worker keeps no state that matters, and knows neither the graph nor which store it is on.
//! `session` takes in work, `delivery` sees one piece of it through, and `shell`, `python` and
//! `prompt` are the executors. `tools` are what an agent calls, and `kinds` fetch inputs and deliver outputs.
//! `merges` is for the tasks that have a worktree.

mod attempt;
mod cache;
mod check;
mod delivery;
mod intake;
mod kinds;
mod log;
mod merges;
mod output_files;
mod process;
mod prompt;
mod python;
mod session;
mod shell;
mod step;
mod tools;
mod transcript;
mod workspace;

use std::{
    path::PathBuf,
    sync::atomic::{AtomicI64, Ordering},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::SystemTime,
};

use wf_backend::{Backend, Decoded, Ledgers, Queue};
use wf_connectors::model::Models;
use wf_proto::{Mask, Pool, Slots, Timestamp, environment, measure::Meter, trace::Tracer};
use wf_workflow::Plan;

use self::{
    process::Guardian,
    python::{Environments, Python},
    workspace::Workspaces,
};
pub use self::{
    process::{GUARDIAN_COMMAND, guard_trees},
    session::Shutdown,
};

fn pattern(source: &str) -> regex::Regex {
    regex::Regex::new(source).expect("the pattern is a constant")
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Settings {
    pub slots: Slots,
    pub python: PathBuf,
    pub pools: Vec<Pool>,
    /// For snapshots and Python environments.
    pub cache: PathBuf,
    /// Agents keep out of it.
    pub state_dir: PathBuf,
}

/// What executes tasks. It needs no store, so a run can be checked before there is one.
pub struct Executors {
    guardian: Arc<Guardian>,
    python: Python,
    environments: Environments,
    models: Models,
    mask: Arc<Mask>,
    /// A [`Timestamp`] that no loaded module or environment is older than.
    loaded_since: AtomicI64,
}

pub struct Worker {
    backend: Backend,
    queue: Arc<dyn Queue>,
    plans: Arc<Decoded<Plan>>,
    tracer: Tracer,
    meter: Meter,
    slots: Slots,
    pools: Vec<Pool>,
    executors: Arc<Executors>,
    kinds: kinds::Shared,
    merges: merges::Shared,
    workspaces: Workspaces,
    ledgers: Ledgers,
    /// Held while a task reads a file, changes it and stores it, or two would undo each other's edits.
    editing: tokio::sync::Mutex<()>,
    state_dir: PathBuf,
}

impl Executors {
    pub fn new(settings: &Settings) -> Arc<Self> {
        let (guardian, models) = (Arc::new(Guardian::default()), Models::default());
        let python = Python::new(settings.python.clone(), guardian.clone());
        let environments =
            Environments::new(settings.python.clone(), settings.cache.join("python"), guardian.clone());
        Arc::new(Self {
            mask: Arc::new(Mask::of_keys(
                environment::provider_keys()
                    .map(|(_, key)| key)
                    .chain(wf_connectors::secrets::KEYS.into_iter().filter_map(environment::variable)),
            )),
            guardian,
            python,
            environments,
            models,
            loaded_since: Timestamp::from(SystemTime::now()).0.into(),
        })
    }

    /// Hides this worker's keys, and what the plan's secrets are in its environment.
    fn mask_for(&self, plan: &Plan) -> Arc<Mask> {
        let secrets = plan.secrets.keys().filter_map(|name| environment::variable(name));
        secrets.fold(self.mask.clone(), |mask, secret| Arc::new(mask.and_secret(secret.trim())))
    }

    /// For a run that another process has reloaded, while this one stayed warm.
    fn forget_code_before(&self, reloaded_at: Timestamp) {
        if self.loaded_since.fetch_max(reloaded_at.0, Ordering::Relaxed) < reloaded_at.0 {
            self.environments.forget();
            self.python.retire_processes();
        }
    }

    /// Lets the Python processes exit in order, so that their files are flushed.
    pub async fn close(&self) {
        self.python.close().await;
    }
}

impl Worker {
    pub fn new(
        backend: Backend,
        queue: Arc<dyn Queue>,
        plans: Arc<Decoded<Plan>>,
        tracer: Tracer,
        meter: Meter,
        executors: Arc<Executors>,
        settings: &Settings,
    ) -> Arc<Self> {
        let workspaces = Workspaces::new(backend.clone(), settings.cache.join("workers"));
        Arc::new(Self {
            ledgers: Ledgers::new(backend.store.clone()),
            kinds: Default::default(),
            merges: Default::default(),
            editing: Default::default(),
            state_dir: settings.state_dir.clone(),
            backend,
            queue,
            plans,
            tracer,
            meter,
            slots: settings.slots,
            pools: settings.pools.clone(),
            executors,
            workspaces,
        })
    }
}
