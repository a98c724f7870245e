//! Turning what a person asks of a resume into its command.

use std::{collections::BTreeSet, path::Path};

use wf_proto::{Dollars, FilesRead, Packer, Resume, TaskRecord};
use wf_workflow::plan::{Source, digest_of_files};

use crate::{
    Client, Result, Run, Submission,
    submit::{pack_parameters, reloaded},
};

/// Of what these tasks have read, what is there under `root` with other bytes.
pub(crate) fn edited_files<'r>(
    records: impl Iterator<Item = &'r TaskRecord>,
    root: &Path,
) -> BTreeSet<FilesRead> {
    let read: BTreeSet<_> =
        records.flat_map(|record| &record.kept.as_deref().unwrap_or(record).files_read).collect();
    let is_edited =
        |FilesRead(path, digest): &&FilesRead| digest_of_files(root, path).is_some_and(|now| now != *digest);
    read.into_iter().filter(is_edited).cloned().collect()
}

impl Run {
    /// Whether such a resume has anything to do.
    pub fn is_moved_by(&self, request: &Resume) -> bool {
        use wf_proto::RunStatus::{Completed, Running};
        request.redoes_work() || !matches!(self.state.status, Running | Completed)
    }
}

impl Client {
    /// Completes `request`, whose `from_task` is a name as it was typed. With `edited`, the run goes on with that
    /// workflow, which holds the budget. The packer has what the request then refers to.
    pub async fn stage_resume(
        &self,
        run: &Run,
        mut request: Resume,
        edited: Option<&Submission>,
        budget: Option<Dollars>,
    ) -> Result<(Resume, Packer)> {
        if let Some(name) = &request.from_task {
            let plan = match edited {
                Some(edited) => edited.plan.clone(),
                None => self.plans.get(&run.spec.plan).await?,
            };
            request.from_task = Some(self.path_named(run, &plan, name).await?);
        }
        let mut packer = Packer::default();
        if let Some(edited) = edited {
            let mut inputs = edited.plan.nodes.iter().flat_map(|node| &node.inputs);
            if request.changed && inputs.any(|input| matches!(input.source, Source::File(_))) {
                request.edited_files =
                    edited_files(self.backend.tasks(&run.id).await?.values(), &edited.root);
            }
            self.take_in_edited_files(run).await?;
            let parameters = pack_parameters(&edited.plan, &edited.rows[0], &mut packer)?;
            request.reload =
                Some(reloaded(&run.spec, &self.stage(&run.id, edited, &mut packer).await?, parameters));
        } else if let Some(budget) = budget {
            request.reload = self.with_budget(&run.spec, budget, &mut packer).await?;
        }
        if let Some(spec) = &request.reload {
            self.count_earlier_calls(&run.id, &*self.plans.get(&spec.plan).await?, run.state.usage).await?;
        }
        Ok((request, packer))
    }
}
