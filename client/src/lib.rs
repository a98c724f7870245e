//! Submitting, watching and steering runs. Nothing here knows of terminals or HTTP.

mod batch;
mod error;
mod project;
mod runs;
mod settings;
mod snapshot;
mod status;
mod submission;
mod submit;
mod watch;

use std::sync::Arc;

pub use batch::{BatchRun, Row, RowEvent};
pub use error::{Error, Result};
pub use project::{project_root, state_project};
pub use settings::{Overrides, Services, Settings};
pub use status::{RunView, TaskView};
pub use submission::Submission;
use wf_backend::{Backend, Decoded};
use wf_proto::{RunId, RunSpec, RunState, trace::Tracer};
use wf_workflow::Plan;

#[derive(Clone)]
pub struct Client {
    pub backend: Backend,
    pub plans: Arc<Decoded<Plan>>,
    pub tracer: Tracer,
}

/// A run as it stood when it was read. Its status may be `interrupted`.
#[derive(Debug, Clone)]
pub struct Run {
    pub id: RunId,
    pub spec: RunSpec,
    pub state: RunState,
}

impl Client {
    pub async fn connect(settings: &Settings, tracer: Tracer) -> Result<Self> {
        let backend = match &settings.services {
            Some(services) => Backend::cluster(&services.redis_url, &services.namespace).await?,
            None => Backend::embedded(&settings.state_dir).await?,
        };
        Ok(Self { plans: Arc::new(Decoded::new(&backend.values)), backend, tracer })
    }
}
