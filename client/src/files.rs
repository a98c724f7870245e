//! A run's declared files and the project's own: bringing them back, and taking in what the user has mended.

use std::{
    collections::HashMap,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use wf_backend::{
    Guard, Txn,
    files::{RunFiles, holds_secrets},
    layout,
};
use wf_proto::{FileEvent, Hash, OutputFile, Packer, Project, Snapshot, SnapshotEntry, Timestamp};
use wf_workflow::library::templates;

use crate::{
    Client, Error, Result, Run,
    project::{STATE_DIR, project_of},
    state_project,
};

/// The project that the run was submitted from, if this machine has it.
fn home_of(run: &Run) -> Option<PathBuf> {
    let file = &run.spec.file;
    let is_built_in = templates::in_place_of(file).is_some() && templates::working_folder(file).is_dir();
    (file.exists() || is_built_in).then(|| run.spec.home.clone().unwrap_or_else(|| project_of(file)))
}

fn is_executable(file: &Path) -> bool {
    file.metadata().is_ok_and(|about| about.permissions().mode() & 0o100 != 0)
}

/// The files that a process has brought back, each with its checksum and when its run was submitted. A later run may replace them.
pub(crate) type Brought = HashMap<PathBuf, (Hash, Timestamp)>;

impl Client {
    /// `None` unless the run has a snapshot, and tasks that declare files.
    async fn files_of<'r>(&self, run: &'r Run) -> Result<Option<(RunFiles, &'r Hash)>> {
        let Project::Snapshot(snapshot) = &run.spec.project else { return Ok(None) };
        if !self.plans.get(&run.spec.plan).await?.has_files {
            return Ok(None);
        }
        let mut files = RunFiles::default();
        files.read_on(&self.backend, &run.id, &mut Default::default()).await?;
        match self.backend.run(&run.id).await? {
            Some(_) => Ok(Some((files, snapshot))),
            None => Err(Error::Pruned(run.id.clone())),
        }
    }

    /// `time` is on the store's clock.
    fn is_changed_since(&self, file: &Path, time: Timestamp) -> bool {
        let skew = self.backend.store.now().0 - Timestamp::from(SystemTime::now()).0;
        file.metadata()
            .and_then(|about| about.modified())
            .is_ok_and(|at| Timestamp::from(at).0 + skew > time.0)
    }

    /// Writes what it safely can, and says of each other file why not.
    pub async fn bring_back_files(&self, run: &Run) -> Result<Vec<String>> {
        self.bring_back_over(run, &mut Brought::new()).await
    }

    pub(crate) async fn bring_back_over(&self, run: &Run, brought: &mut Brought) -> Result<Vec<String>> {
        let mut refusals =
            if run.spec.project.is_in_place() { Vec::new() } else { self.bring_back_branches(run).await? };
        refusals.extend(self.bring_back_declared(run, brought).await?);
        if !run.spec.project.is_in_place()
            && self.plans.get(&run.spec.plan).await?.changes_git
            && let Some(root) = home_of(run).filter(|root| root.join(".git").exists())
        {
            refusals.extend(self.backend.take_in_git(&run.id, &root).await?.1);
        }
        Ok(refusals)
    }

    async fn bring_back_declared(&self, run: &Run, brought: &mut Brought) -> Result<Vec<String>> {
        let mut refusals = Vec::new();
        let Some((files, snapshot)) = self.files_of(run).await? else { return Ok(refusals) };
        let submitted: HashMap<_, _> =
            self.backend.values.decode::<Snapshot>(snapshot).await?.0.into_iter().collect();
        let (home, plan) = (home_of(run), self.plans.get(&run.spec.plan).await?);
        let has_sections = plan.nodes.iter().any(|node| node.section.is_some());
        let root =
            home.clone().unwrap_or_else(|| state_project(&std::env::current_dir().unwrap_or_default()));
        let mut current: Vec<&OutputFile> = files.all_current().collect();
        // A folder may take the place of a file.
        current.sort_by_key(|file| !file.is_removed());
        for file in current {
            let target = root.join(&file.path);
            let present = std::fs::read(&target)
                .ok()
                .map(|bytes| (Hash::of(&bytes), Packer::default().pack_file(&bytes)));
            let refusal = match (present, submitted.get(&file.path)) {
                (Some((checksum, _)), Some(SnapshotEntry::File { executable, .. }))
                    if checksum == file.checksum
                        && *executable != (file.mode & 0o100 != 0)
                        && is_executable(&target) == *executable =>
                {
                    None
                }
                (Some((checksum, _)), _) if checksum == file.checksum => continue,
                (None, _) if file.is_removed() => continue,
                (None, _) => None,
                (Some((checksum, _)), _) if files.has_had(&file.path, &checksum) => None,
                _ if !file.overwrites || holds_secrets(&target) => {
                    Some("it exists, and this run has not written it")
                }
                (Some((_, present)), Some(SnapshotEntry::File { chunks, .. })) if present == *chunks => None,
                (Some((checksum, _)), _)
                    if brought
                        .get(&file.path)
                        .is_some_and(|(own, at)| *own == checksum && *at < run.spec.created_at) =>
                {
                    None
                }
                _ if home.is_none() => Some("the run is of another project, or of one that has moved"),
                // The snapshot has left it out, as it does the results of earlier runs.
                (_, None) if !self.is_changed_since(&target, run.spec.created_at) => None,
                _ => Some(
                    "somebody, or another run with that path, has written it since this run was submitted",
                ),
            };
            match refusal {
                Some(cause) => {
                    refusals.push(format!("{} is left as it is: {cause}; move it away", target.display()))
                }
                // What an agent has made of a file that it removed may be one that does not come back.
                None if (file.is_removed() || (has_sections && target.is_file()))
                    && let Err(error) =
                        wf_backend::files::keep_copy(&root, &file.path, &root.join(STATE_DIR), &run.id) =>
                {
                    refusals.push(format!(
                        "{} is left as it is: no copy of it can be kept: {error}; move it away",
                        target.display()
                    ))
                }
                None => match self.backend.lay_out(file, &root).await {
                    Err(error @ wf_backend::Error::File { .. }) => {
                        refusals.push(format!("{error}; move it away"))
                    }
                    written => {
                        written?;
                        // Only a file that may be replaced is of use there.
                        brought.extend(
                            file.overwrites
                                .then(|| (file.path.clone(), (file.checksum.clone(), run.spec.created_at))),
                        );
                    }
                },
            }
        }
        Ok(refusals)
    }

    /// For a reload: a declared file that has been edited here since its task wrote it takes the place of that one.
    pub async fn take_in_edited_files(&self, run: &Run) -> Result<()> {
        let Some(((files, _), root)) = self.files_of(run).await?.zip(home_of(run)) else { return Ok(()) };
        for file in files.all_current() {
            let target = root.join(&file.path);
            let is_edited = self.is_changed_since(&target, file.written_at) && !holds_secrets(&target);
            let Some(bytes) = is_edited.then(|| std::fs::read(&target).ok()).flatten() else { continue };
            let (checksum, mut packer) = (Hash::of(&bytes), Packer::default());
            if !files.has_had(&file.path, &checksum) {
                let mut txn = Txn::guarded([Guard::Present(layout::run(&run.id), layout::SPEC.into())]);
                let edited = OutputFile { chunks: packer.pack_file(&bytes), checksum, ..file.clone() };
                txn.append(&layout::files(&run.id), &FileEvent::Written(edited));
                txn.add_packed(&run.id, packer);
                self.backend.store.commit(txn).await?;
            }
        }
        Ok(())
    }
}
