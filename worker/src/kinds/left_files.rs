//! The files that a task leaves for its outputs to read.

use std::path::PathBuf;

use wf_backend::files::{Stamp, stamp_of};
use wf_proto::Value;
use wf_workflow::{kinds::OutputKind, plan::Name};

use super::Done;
use crate::attempt::Attempt;

impl Attempt<'_> {
    /// Of the outputs that read a file if the task writes it, those whose file is there already.
    pub(super) async fn files_before(&self) -> Done<Vec<(Name, PathBuf, Stamp)>> {
        let mut found = Vec::new();
        for output in &self.node.outputs {
            let used = output.of_kind(OutputKind::Artifact).or(output.of_kind(OutputKind::TestResult));
            let Some(given) = used.and_then(|used| used.given(&self.context.root()).ok()) else { continue };
            let Some(target) = given.maybe("path").and_then(|path| self.locate(path).ok()) else { continue };
            let Ok(stamp) = target.on_disk.metadata().map(|about| stamp_of(&about)) else { continue };
            // A model cannot write it, so wf will; and a refusal had better come before the call is paid.
            let is_replaced = self.node.prompt().is_some_and(|prompt| prompt.agency.is_none())
                && output.of_kind(OutputKind::Artifact).is_some()
                && output.when.is_none()
                && given.maybe("storage").is_none_or(|storage| storage == "local")
                && !given.flag("compress", false);
            if is_replaced {
                self.claim_files(vec![(&target, given.flag("overwrite", false))])
                    .await
                    .map_err(|error| output.at_fault(error))?;
            }
            found.push((output.name.clone(), target.on_disk, stamp));
        }
        Ok(found)
    }

    /// Those that its outputs will read, from the project's root. It is an error if a declared one is missing.
    pub(super) async fn left_files(&self, result: &Value) -> Done<Vec<PathBuf>> {
        let mut files = self.collected_files()?;
        let root = self.context.root_for_output(self.node, &[("result", result.clone())]);
        for used in self
            .node
            .outputs
            .iter()
            .filter_map(|output| output.kind.as_ref())
            .filter(|_| self.place.is_copy())
        {
            let given = used.given(&root).unwrap_or_default();
            let named = |field: &str| {
                given.maybe(field).and_then(|path| self.locate(path).ok()).map(|target| target.path)
            };
            match used.kind {
                OutputKind::Files | OutputKind::Directory => files
                    .extend(self.listed(used.kind, &given).into_iter().flatten().map(|target| target.path)),
                OutputKind::Artifact | OutputKind::TestResult => files.extend(
                    named("from").or(named("path")).filter(|path| self.place.work.join(path).is_file()),
                ),
                OutputKind::GitChange => files.extend(self.uncommitted_files().await?),
                _ => {}
            }
        }
        Ok(files)
    }
}
