//! The files that a run's tasks share through the store, as one copy of the project has them.

use std::{
    collections::{HashMap, HashSet},
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use wf_backend::{Backend, Cursor, Result, files::RunFiles};
use wf_proto::{Hash, OutputFile, RunId};

use super::{Place, folders::copy_writable};

#[derive(Default)]
pub struct SharedFiles {
    known: RunFiles,
    /// Those that have yet to be brought up to date here.
    changed: HashSet<PathBuf>,
    /// The version of each that is here.
    present: HashMap<PathBuf, Hash>,
    /// Each agent whose changes are not in the store yet holds one.
    writers: Arc<()>,
    /// How far this copy has followed the run's branches.
    pub branches_read: Cursor,
}

fn checksum(file: &Path) -> Option<Hash> {
    fs::read(file).ok().map(|bytes| Hash::of(&bytes))
}

impl SharedFiles {
    /// Lays out what other tasks have written, but not over an agent's change that is on its way to the store.
    pub async fn catch_up(&mut self, backend: &Backend, run: &RunId, place: &Place) -> Result<()> {
        self.known.read_on(backend, run, &mut self.changed).await?;
        let mut paths = Vec::from_iter(self.changed.iter().cloned());
        if Arc::strong_count(&self.writers) > 1 {
            paths.retain(|path| {
                let usual = self.present.get(path).cloned().or_else(|| checksum(&place.code.join(path)));
                checksum(&place.work.join(path)) == usual.filter(|usual| *usual != OutputFile::removed())
            });
        }
        self.lay_out(paths, backend, place).await
    }

    async fn lay_out(
        &mut self,
        mut paths: Vec<PathBuf>,
        backend: &Backend,
        Place { code, work, .. }: &Place,
    ) -> Result<()> {
        let Self { known, changed, present, .. } = self;
        // A folder may take the place of a file.
        paths.sort_by_key(|path| !known.current(path).is_some_and(OutputFile::is_removed));
        for path in paths {
            match known.current(&path) {
                Some(file) if present.get(&path) != Some(&file.checksum) => {
                    backend.lay_out(file, work).await?;
                    present.insert(path.clone(), file.checksum.clone());
                }
                Some(file) if !file.is_removed() => {
                    _ = fs::set_permissions(work.join(&path), PermissionsExt::from_mode(file.mode))
                }
                // Back to what the snapshot has, if anything; unless a task here has just written it anew.
                None if present.get(&path).is_some_and(|here| known.has_had(&path, here)) => {
                    _ = fs::remove_file(work.join(&path));
                    _ = copy_writable(&path, code, work);
                    present.remove(&path);
                }
                _ => {}
            }
            changed.remove(&path);
        }
        Ok(())
    }

    /// Keeps [`SharedFiles::catch_up`] from the files that change from now until it is dropped.
    pub fn begin_writing(&self) -> Arc<()> {
        self.writers.clone()
    }

    /// Of `files`, drops those that are just as another task wrote them, and those of which another has meanwhile stored a
    /// version that this copy had not seen. Such a version is laid out, and returned.
    pub async fn sift(
        &mut self,
        files: &mut Vec<OutputFile>,
        backend: &Backend,
        run: &RunId,
        place: &Place,
    ) -> Result<Vec<OutputFile>> {
        self.known.read_on(backend, run, &mut self.changed).await?;
        let mut newer = Vec::new();
        files.retain(|file| match self.known.current(&file.path) {
            Some(stored) if (&stored.checksum, stored.mode) == (&file.checksum, file.mode) => false,
            Some(stored) if self.present.get(&file.path) != Some(&stored.checksum) => {
                newer.push(stored.clone());
                false
            }
            _ => true,
        });
        self.lay_out(newer.iter().map(|file| file.path.clone()).collect(), backend, place).await?;
        Ok(newer)
    }

    /// These need not be laid out here.
    pub fn note_written(&mut self, files: &[OutputFile]) {
        self.present.extend(files.iter().map(|file| (file.path.clone(), file.checksum.clone())));
    }
}
