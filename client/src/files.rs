//! Bringing a run's declared files back into the project.

use std::path::PathBuf;

use wf_backend::Cursor;
use wf_proto::{Hash, Timestamp};

use crate::{Client, Result, Run, project_root, state_project};

impl Client {
    /// Writes what it safely can, and says of each other file why not.
    pub async fn bring_back_files(&self, run: &Run) -> Result<Vec<String>> {
        let mut refusals = Vec::new();
        if run.spec.project.is_in_place() || !self.plans.get(&run.spec.plan).await?.has_files {
            return Ok(refusals);
        }
        let root = self.home_of(run);
        for versions in self.backend.output_files(&run.id, &mut Cursor::default()).await? {
            let Some(file) = versions.last() else { continue };
            let target = root.join(&file.path);
            let present = std::fs::read(&target).ok().map(|bytes| Hash::of(&bytes));
            let skew = self.backend.store.now().0 - Timestamp::from(std::time::SystemTime::now()).0;
            let is_newer = target
                .metadata()
                .and_then(|about| about.modified())
                .is_ok_and(|at| Timestamp::from(at).0 + skew > file.written_at.0);
            let refusal = match present {
                Some(present) if present == file.checksum => continue,
                Some(present) if versions.iter().any(|earlier| earlier.checksum == present) => None,
                Some(_) if !file.overwrites => Some("it exists, and this run has not written it".to_owned()),
                Some(_) if is_newer => Some("it has been changed since the run made its own".to_owned()),
                _ => None,
            };
            match refusal {
                Some(cause) => refusals.push(format!("{} is left as it is: {cause}", target.display())),
                None => match self.backend.lay_out(file, &root).await {
                    Err(error @ wf_backend::Error::File { .. }) => refusals.push(error.to_string()),
                    written => written?,
                },
            }
        }
        Ok(refusals)
    }

    /// The project that the run was submitted from, if this machine has it, and else the current one.
    fn home_of(&self, run: &Run) -> PathBuf {
        match run
            .spec
            .file
            .parent()
            .filter(|_| run.spec.file.is_file())
            .and_then(|folder| folder.canonicalize().ok())
        {
            Some(folder) => project_root(&folder),
            None => state_project(&std::env::current_dir().unwrap_or_default()),
        }
    }
}
