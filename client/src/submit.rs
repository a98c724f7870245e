//! From a checked workflow to a stored run.

use wf_backend::Txn;
use wf_proto::{
    Blob, Object, Packed, Packer, Project, RunId, RunSpec, Timestamp, codec, environment,
    trace::{RunTrace, Span, SpanKind, SpanRef},
};
use wf_workflow::Plan;

use crate::{Client, Error, Result, Submission, snapshot};

/// Packs a run's parameters, and notes the sensitive ones.
pub(crate) fn pack_parameters(plan: &Plan, parameters: &Object, packer: &mut Packer) -> Result<Packed> {
    packer.sensitive.extend(plan.root().sensitive(parameters));
    packer.pack_fields(parameters).map_err(|error| Error::Usage(error.message))
}

/// The `run` as it was, with the workflow of `staged`.
pub(crate) fn reloaded(run: &RunSpec, staged: &RunSpec, parameters: Packed) -> RunSpec {
    RunSpec {
        parameters,
        created_at: run.created_at,
        nonce: run.nonce,
        trace: run.trace,
        is_served: run.is_served,
        cause: run.cause.clone(),
        reloaded_at: if staged.project.is_in_place() { staged.created_at } else { Timestamp::default() },
        ..staged.clone()
    }
}

impl Client {
    /// What all runs of the submission share. `packer` gets the blobs that this refers to, and `owner` those that are stored at once.
    pub(crate) async fn stage(
        &self,
        owner: &RunId,
        submission: &Submission,
        packer: &mut Packer,
    ) -> Result<RunSpec> {
        let Submission { plan, rows, root, file, model, .. } = submission;
        let env: Object = plan
            .captured_env
            .iter()
            .filter_map(|name| Some((name.clone(), environment::storable(name)?.into())))
            .collect();
        let project = if submission.is_in_place {
            Project::Folder(root.clone())
        } else {
            self.send_branches(owner, plan).await?;
            let snapshot = snapshot::take(&self.backend, root, plan, rows).await?;
            Project::Snapshot(packer.blobs.push_mut(snapshot).hash.clone())
        };
        let plan_hash = packer.blobs.push_mut(Blob::new(codec::encode(plan))).hash.clone();
        self.plans.insert(plan_hash.clone(), plan.clone());
        Ok(RunSpec {
            workflow: plan.name().to_owned(),
            file: file.clone(),
            home: wf_workflow::package::is_package(file).then(|| root.clone()),
            kept_in: self.backend.project().filter(|project| project == root).map(Into::into),
            model: model.clone(),
            plan: plan_hash,
            project,
            parameters: Packed::default(),
            env: Packed::inline(&env.into()),
            created_at: submission.began,
            nonce: 0,
            trace: RunTrace::default(),
            is_served: false,
            reloaded_at: Timestamp::default(),
            retention: plan.retention,
            listens: plan.listens(),
            cause: None,
        })
    }

    /// `checked` says that keys and imports have been checked. False if there already is a run `id`.
    pub async fn submit(&self, id: &RunId, submission: &Submission, checked: bool) -> Result<bool> {
        let mut packer = Packer::default();
        let parameters = pack_parameters(&submission.plan, &submission.rows[0], &mut packer)?;
        let staged = self.stage(id, submission, &mut packer).await?;
        self.start(id, RunSpec { parameters, ..staged }, checked, packer, Txn::default()).await
    }

    /// The span of the submit starts at the `created_at` of `staged`.
    pub(crate) async fn start(
        &self,
        id: &RunId,
        staged: RunSpec,
        checked: bool,
        packer: Packer,
        also: Txn,
    ) -> Result<bool> {
        let (span, created_at) = (SpanRef::new_trace(), self.backend.store.now());
        let (name, began) = (format!("submit {}", staged.workflow), staged.created_at.min(created_at));
        let trace = RunTrace { id: span.trace, root: self.tracer.is_on().then_some(span.span) };
        let is_new = self
            .backend
            .submit(
                id,
                RunSpec { created_at, nonce: fastrand::u64(..), trace, ..staged },
                checked,
                packer,
                also,
            )
            .await?;
        if is_new {
            self.record_command(name, id, span, None, began);
        }
        Ok(is_new)
    }

    /// The span ends here, not with the run, so that the trace has it even if this process goes away.
    pub(crate) fn record_command(
        &self,
        name: String,
        run: &RunId,
        id: SpanRef,
        parent: Option<u64>,
        start: Timestamp,
    ) {
        self.tracer.record(|| Span {
            id,
            parent,
            name,
            kind: SpanKind::Producer,
            start,
            end: self.backend.store.now(),
            attributes: vec![("wf.run.id", run.as_str().into())],
            custom: None,
            error: None,
        });
    }
}
