//! From a file to a stored run.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use wf_proto::{
    Blob, Object, Packed, Packer, Project, RunId, RunSpec, Timestamp, codec,
    trace::{RunTrace, Span, SpanKind, SpanRef},
};
use wf_workflow::{Arguments, Diagnostics, Loaded, Plan};

use crate::{Client, Error, Overrides, Result, Settings, project_root, snapshot};

/// A checked workflow with checked parameters. Nothing has been stored or run.
pub struct Submission {
    pub plan: Arc<Plan>,
    pub parameters: Object,
    pub warnings: Diagnostics,
    pub root: PathBuf,
    pub settings: Settings,
    began: Timestamp,
}

impl Submission {
    /// Loads a workflow under its project's settings, and also returns the project's root.
    pub fn load(file: &Path, overrides: &Overrides) -> Result<(Loaded, PathBuf, Settings)> {
        let folder = Path::new(".").join(file.parent().unwrap_or(Path::new("")));
        // If the folder is missing, loading the file says so.
        let folder = folder.canonicalize().unwrap_or(folder);
        let root = project_root(&folder);
        let settings = Settings::load(&root, overrides)?;
        let loaded = wf_workflow::load(
            file,
            folder.strip_prefix(&root).unwrap_or(Path::new("")),
            settings.models.clone(),
        )?;
        Ok((loaded, root, settings))
    }

    pub fn prepare(file: &Path, arguments: &Arguments, overrides: &Overrides) -> Result<Self> {
        let began = SystemTime::now().into();
        let (loaded, root, settings) = Self::load(file, overrides)?;
        if root.to_str().is_none() {
            return Err(Error::Usage(format!(
                "the name of the folder {} is not UTF-8; rename it",
                root.display()
            )));
        }
        let parameters = loaded.bind(arguments)?;
        Ok(Self { plan: Arc::new(loaded.plan), parameters, warnings: loaded.warnings, root, settings, began })
    }

    /// Whether a run with this `spec` has the same workflow and parameters.
    pub fn matches(&self, spec: &RunSpec) -> bool {
        spec.workflow == self.plan.name()
            && Packer::default().pack_fields(&self.parameters).is_ok_and(|packed| packed == spec.parameters)
    }
}

impl Client {
    /// `checked` says that keys and imports have been checked. False if there already is a run `id`.
    pub async fn submit(&self, id: &RunId, submission: &Submission, checked: bool) -> Result<bool> {
        let Submission { plan, parameters, root, .. } = submission;
        let mut packer = Packer::default();
        let packed_parameters =
            packer.pack_fields(parameters).map_err(|error| Error::Usage(error.message))?;
        let env: Object = plan
            .captured_env
            .iter()
            .filter_map(|name| Some((name.clone(), std::env::var(&**name).ok()?.into())))
            .collect();
        let project = if self.backend.is_embedded() {
            Project::Folder(root.clone())
        } else {
            let snapshot = snapshot::take(&self.backend, root, plan, parameters).await?;
            Project::Snapshot(packer.blobs.push_mut(snapshot).hash.clone())
        };
        let plan_hash = packer.blobs.push_mut(Blob::new(codec::encode(plan))).hash.clone();
        self.plans.insert(plan_hash.clone(), plan.clone());

        let span = SpanRef::new_trace();
        let created_at = self.backend.store.now();
        let spec = RunSpec {
            workflow: plan.name().to_owned(),
            plan: plan_hash,
            project,
            parameters: packed_parameters,
            env: Packed::inline(&env.into()),
            created_at,
            nonce: fastrand::u64(..),
            trace: RunTrace { id: span.trace, root: self.tracer.is_on().then_some(span.span) },
        };
        let is_new = self.backend.submit(id, spec, checked, packer.blobs).await?;
        if is_new {
            self.record_command(
                format!("submit {}", plan.name()),
                id,
                span,
                None,
                submission.began.min(created_at),
            );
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
            error: None,
        });
    }
}
