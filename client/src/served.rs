//! A workflow that is loaded and stored once, for many submits.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use tokio::sync::Mutex;
use wf_backend::{HELD_FOR, Txn};
use wf_proto::{Cause, Hash, Object, Packed, Packer, Project, RunId, RunSpec, Snapshot, Timestamp};
use wf_workflow::Plan;

use crate::{Client, Error, Result, Submission, submit::pack_parameters};

pub struct Served {
    pub plan: Arc<Plan>,
    pub(crate) client: Client,
    pub(crate) spec: RunSpec,
    pub(crate) root: std::path::PathBuf,
    /// All that its runs refer to, and when `wf prune` was last told to spare that.
    blobs: (Vec<Hash>, Mutex<Timestamp>),
    /// Keys and imports have been found in order.
    is_checked: AtomicBool,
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
            is_checked: submission.is_in_place.into(),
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
        let spec = RunSpec {
            parameters: parameters.clone(),
            created_at: self.client.backend.store.now(),
            cause,
            ..self.spec.clone()
        };
        let is_checked = self.is_checked.load(Ordering::Relaxed);
        Ok((parameters, self.client.start(id, spec, is_checked, packer, also).await?))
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
            _ => Err(Error::Taken(id.clone())),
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
