//! A workflow that is loaded and stored once, for many submits.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::sync::Mutex;
use wf_backend::{HELD_FOR, Txn};
use wf_proto::{
    Cause, Hash, Object, Packed, Packer, Project, RunId, RunSpec, RunStatus, Snapshot, Timestamp,
};
use wf_workflow::{Plan, plan::Input};

use crate::{Client, Error, Result, Submission, snapshot, submit::pack_parameters};

const LOOK_EVERY: Duration = Duration::from_secs(1);

pub struct Served {
    pub plan: Arc<Plan>,
    pub(crate) client: Client,
    pub(crate) spec: RunSpec,
    pub(crate) root: std::path::PathBuf,
    /// All that its runs refer to, and when `wf prune` was last told to spare that.
    blobs: (Vec<Hash>, Mutex<Timestamp>),
    /// Keys and imports have been found in order.
    is_checked: AtomicBool,
    /// Its inputs name files of the project, so each run on a cluster needs them as they are then.
    reads_project: bool,
    brought: Arc<Mutex<crate::files::Brought>>,
}

impl Served {
    /// The caller has checked the keys and imports of a workflow that runs in place.
    pub async fn stage(client: &Client, submission: &Submission) -> Result<Self> {
        let (mut packer, held_at) = (Packer::default(), client.backend.store.now());
        let spec =
            RunSpec { is_served: true, ..client.stage(&RunId::random(), submission, &mut packer).await? };
        let mut hashes: Vec<Hash> = packer.blobs.iter().map(|blob| blob.hash.clone()).collect();
        client.backend.upload(packer.blobs).await?;
        if let Project::Snapshot(hash) = &spec.project {
            hashes.extend(client.backend.values.decode::<Snapshot>(hash).await?.into_chunks());
        }
        Ok(Self {
            plan: submission.plan.clone(),
            client: client.for_served(true),
            root: submission.root.clone(),
            spec,
            blobs: (hashes, held_at.into()),
            brought: Arc::default(),
            is_checked: submission.is_in_place.into(),
            reads_project: submission
                .plan
                .nodes
                .iter()
                .flat_map(|node| &node.inputs)
                .any(Input::reads_project),
        })
    }

    /// Keeps `wf prune` from the workflow's blobs. Every submit does too, when it is due.
    pub async fn hold(&self) -> Result<()> {
        let (mut held_at, now) = (self.blobs.1.lock().await, self.client.backend.store.now());
        if now.since(*held_at) > HELD_FOR / 4 {
            if !self.client.backend.hold(&self.blobs.0).await? {
                let cause = "it was pruned while this server was cut off; restart the server".into();
                return Err(
                    wf_backend::Error::Local { place: format!("`{}`", self.spec.workflow), cause }.into()
                );
            }
            *held_at = now;
        }
        Ok(())
    }

    /// The parameters as they are stored, and whether the run is new. It is stored together with `also`, or not at all.
    pub(crate) async fn start(
        &self,
        id: &RunId,
        given: &Object,
        cause: Option<Box<Cause>>,
        also: Txn,
    ) -> Result<(Packed, bool)> {
        let (mut packer, values) = (Packer::default(), self.plan.root().bind(given).map_err(Error::Usage)?);
        let parameters = pack_parameters(&self.plan, &values, &mut packer)?;
        self.hold().await?;
        let mut project = self.spec.project.clone();
        if !project.is_in_place() && (cause.is_some() || self.reads_project) {
            let now = snapshot::take(&self.client.backend, &self.root, &self.plan, &[values]).await?;
            project = Project::Snapshot(packer.blobs.push_mut(now).hash.clone());
        }
        let spec = RunSpec {
            project,
            parameters: parameters.clone(),
            created_at: self.client.backend.store.now(),
            cause,
            ..self.spec.clone()
        };
        let is_checked = self.is_checked.load(Ordering::Relaxed);
        let is_new = self.client.start(id, spec, is_checked, packer, also).await?;
        if is_new {
            self.see_files_home(id);
        }
        Ok((parameters, is_new))
    }

    /// Brings the files and commits of a run on a cluster into the project, whenever it waits and when it has ended.
    pub(crate) fn see_files_home(&self, id: &RunId) {
        if self.spec.project.is_in_place() || !(self.plan.has_files || self.plan.uses_git()) {
            return;
        }
        let (client, id, brought) = (self.client.clone(), id.clone(), self.brought.clone());
        tokio::spawn(async move {
            let (mut pause, mut brought_at) = (Duration::from_millis(50), None);
            loop {
                tokio::time::sleep(pause).await;
                pause = (2 * pause).min(LOOK_EVERY);
                let Ok(found) = client.run(&id).await else { continue };
                let Some(run) = found else { return };
                let (status, reached) = (run.state.status, Some(run.state.progress.completed));
                if status.has_ended() || (status == RunStatus::Waiting && brought_at != reached) {
                    brought_at = reached;
                    let refusals = client
                        .bring_back_over(&run, &mut *brought.lock().await)
                        .await
                        .unwrap_or_else(|error| vec![error.to_string()]);
                    refusals
                        .iter()
                        .for_each(|refusal| tracing::warn!("run {id}: {refusal}, and run `wf wait {id}`"));
                }
                if status.has_ended() {
                    return;
                }
            }
        });
    }

    /// False if there already is a run `id`. It is an error if that one has another workflow or other parameters.
    pub async fn submit(&self, id: &RunId, given: &Object) -> Result<bool> {
        let (parameters, is_new) = self.start(id, given, None, Txn::default()).await?;
        if is_new {
            return Ok(true);
        }
        match self.client.backend.run(id).await? {
            Some((spec, _)) if spec.workflow == self.spec.workflow && spec.parameters == parameters => {
                Ok(false)
            }
            _ => Err(Error::Conflict(format!(
                "run {id} exists, with another workflow or other parameters; a new run needs a new id"
            ))),
        }
    }

    /// See [`Client::tend`].
    pub async fn tend(&self) -> std::convert::Infallible {
        self.client.tend(&RunId::random(), &self.spec).await
    }

    /// A run of it has completed, so later ones need no check.
    pub fn note_completed(&self) {
        self.is_checked.store(true, Ordering::Relaxed);
    }
}
