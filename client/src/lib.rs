//! Submitting, watching and steering runs. Nothing here knows of terminals or HTTP.

mod batch;
mod budget;
mod catalog;
mod diagram;
mod endings;
mod error;
mod files;
mod health;
mod inspection;
mod logs;
mod merges;
mod model_settings;
mod outline;
mod project;
mod questions;
mod queues;
mod recording;
mod repository;
mod resuming;
mod runs;
mod served;
mod sessions;
mod settings;
mod snapshot;
mod status;
mod submission;
mod submit;
mod text;
mod triggers;
mod watch;

use std::sync::Arc;

pub use batch::{BatchRun, Row, RowEvent};
pub use catalog::{Catalog, RunFilter};
pub use diagram::{Diagram, describe};
pub use endings::{Endings, Listener};
pub use error::{Error, Result};
pub use health::{MemberView, hindrance, store_problem};
pub use logs::{Line, LogReader};
pub use project::{project_of, project_root, state_project, workflow_file};
pub use questions::{Answer, check_signal, question_json};
pub use served::Served;
pub use sessions::{Scribe, file_name, session_index};
pub use settings::{Overrides, Services, Settings};
pub use status::{RunView, TaskView, result_json, usage_json};
pub use submission::Submission;
pub use text::{harmless, one_line};
pub use triggers::{Armed, FileWatch, Fired, Restless};
use wf_backend::{Backend, Decoded};
use wf_proto::{Hash, RunId, RunSpec, RunState, trace::Tracer};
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
    /// For dealing with runs whose spec has that `is_served`.
    pub fn for_served(&self, is_served: bool) -> Self {
        Self { backend: self.backend.for_served(is_served), ..self.clone() }
    }

    /// Once it has reached Redis, it waits out an outage.
    pub async fn connect(settings: &Settings, tracer: Tracer) -> Result<Self> {
        Self::connect_as(settings, tracer, Backend::patient).await
    }

    /// For a scheduler or worker, which handles outages itself.
    pub async fn connect_node(settings: &Settings, tracer: Tracer) -> Result<Self> {
        Self::connect_as(settings, tracer, std::convert::identity).await
    }

    async fn connect_as(settings: &Settings, tracer: Tracer, manner: fn(Backend) -> Backend) -> Result<Self> {
        let backend = match &settings.services {
            Some(services) => manner(Backend::cluster(&services.redis_url, &services.namespace).await?),
            None => Backend::embedded(&settings.state_dir).await?,
        };
        let namespace = settings.services.as_ref().map_or_else(
            || format!("embedded-{:x}", Hash::short(settings.state_dir.as_os_str().as_encoded_bytes())),
            |services| services.namespace.clone(),
        );
        let backend = settings
            .blob_url
            .iter()
            .try_fold(backend, |backend, url| backend.with_objects(url, &namespace))?;
        Ok(Self { plans: Arc::new(Decoded::new(&backend.values)), backend, tracer })
    }
}
