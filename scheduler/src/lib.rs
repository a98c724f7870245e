//! Decides what runs next.
//!
//! [`core`] is pure: it takes events and the time, and returns effects. The driver feeds it from the
//! inbox, commits the effects and publishes the deliveries. Neither knows how a task executes, nor which
//! store or queue it is on.

mod cluster;
pub mod core;
mod driver;

use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use wf_backend::{Backend, Decoded, Queue, Result, members::Roster};
use wf_proto::{RunId, measure::Meter, trace::Tracer};
use wf_workflow::Plan;

use crate::driver::Driver;

#[derive(Clone)]
pub struct Scheduler {
    pub backend: Backend,
    pub queue: Arc<dyn Queue>,
    pub plans: Arc<Decoded<Plan>>,
    pub tracer: Tracer,
    pub meter: Meter,
}

impl Scheduler {
    /// Drives one embedded run, whose lock the caller holds, until `stop`. `roster` is this process's worker.
    pub async fn run_embedded(self, run: &RunId, roster: Roster, stop: CancellationToken) -> Result<()> {
        let partition = self.backend.partition(run);
        let (_unchanging, roster) = watch::channel(roster);
        let mut driver = Driver::new(self, None, roster);
        driver.adopt(vec![partition]).await?;
        driver.run(&stop).await
    }
}
