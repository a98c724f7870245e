//! Embedded mode: the same scheduler and worker as in a cluster, in this process, for one run.

use std::{path::Path, sync::Arc};

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use wf_backend::{Queue, drivers::Channels, members};
use wf_client::{Client, Error, Result, Settings};
use wf_proto::{NodeId, Pool, Role, RunId, measure::Meter};
use wf_scheduler::Scheduler;
use wf_worker::{Executors, Shutdown, Worker};
use wf_workflow::Plan;

pub struct Engine {
    settings: wf_worker::Settings,
    executors: Arc<Executors>,
}

pub fn scheduler(client: &Client, queue: Arc<dyn Queue>, meter: Meter) -> Scheduler {
    Scheduler {
        backend: client.backend.clone(),
        queue,
        plans: client.plans.clone(),
        tracer: client.tracer.clone(),
        meter,
    }
}

impl Engine {
    /// Starts no process until a task or a check needs one.
    pub fn new(settings: &Settings) -> Self {
        Self::in_pools(settings, vec![Pool::default()])
    }

    pub fn in_pools(settings: &Settings, pools: Vec<Pool>) -> Self {
        let settings = wf_worker::Settings {
            slots: settings.slots,
            python: settings.python.clone(),
            pools,
            cache: settings.cache_dir.clone(),
            state_dir: settings.state_dir.clone(),
        };
        Self { executors: Executors::new(&settings), settings }
    }

    pub fn worker(&self, client: &Client, queue: Arc<dyn Queue>, meter: Meter) -> Arc<Worker> {
        Worker::new(
            client.backend.clone(),
            queue,
            client.plans.clone(),
            client.tracer.clone(),
            meter,
            self.executors.clone(),
            &self.settings,
        )
    }

    /// Looks for missing keys and failing imports, and leaves Python warm.
    pub async fn check(&self, plan: &Plan, finished: &[NodeId], root: &Path) -> Result<()> {
        self.executors
            .check(plan, None, finished, root, root)
            .await
            .map_err(|error| Error::Usage(error.message))
    }

    /// Schedules the run until `until` is done, and with `executes` runs its tasks too.
    /// The caller holds the run's lock. Whatever still runs at the end is killed.
    pub async fn drive<T>(
        &self,
        client: &Client,
        run: &RunId,
        executes: bool,
        until: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let (queue, id) = (Arc::new(Channels::default()), members::new_id());
        let (shutdown, stop) = (Shutdown::default(), CancellationToken::new());
        let (mut working, mut scheduling) = (JoinSet::new(), JoinSet::new());
        let role = Role::Worker { slots: self.settings.slots, pools: self.settings.pools.clone() };
        let roster = members::Roster {
            members: [(id.clone(), members::describe(role, client.backend.store.now()))].into(),
            ..Default::default()
        };
        if executes {
            working.spawn(
                self.worker(client, queue.clone(), Meter::default()).run_embedded(id, shutdown.clone()),
            );
        }
        let (scheduler, run, stopped) =
            (scheduler(client, queue, Meter::default()), run.clone(), stop.clone());
        scheduling.spawn(async move { scheduler.run_embedded(&run, roster, stopped).await });

        let ended = tokio::select! {
            ended = until => ended,
            Some(failed) = working.join_next() => Err(failure(failed)),
            Some(failed) = scheduling.join_next() => Err(failure(failed)),
        };
        // The worker first, so that the scheduler still records what it had finished.
        shutdown.drain.cancel();
        shutdown.kill.cancel();
        working.join_next().await;
        stop.cancel();
        tokio::join!(scheduling.join_next(), self.close());
        ended
    }

    pub async fn close(&self) {
        self.executors.close().await;
    }
}

/// Neither part ends by itself, except when the store fails.
fn failure(ended: Result<wf_backend::Result<()>, tokio::task::JoinError>) -> Error {
    let cause = match ended {
        Ok(Err(error)) => return error.into(),
        Ok(Ok(())) => "the engine stopped".to_owned(),
        Err(error) => error.to_string(),
    };
    wf_backend::Error::Local { place: "this process".into(), cause }.into()
}
