//! In a copy of the project or a worktree, the files that an agent changes go to the store, since its next turn may be on another worker.

use std::{
    collections::{BTreeMap, HashSet},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::PathBuf,
    sync::Arc,
};

use wf_backend::{Guard, Txn, layout, persist};
use wf_proto::{ErrorCode, FileEvent, Hash, OutputFile, Packer, TaskError, codec, limits};

use super::Confines;
use crate::attempt::{Attempt, stopped};

/// For each file, what any write to it changes.
type Listing = BTreeMap<PathBuf, (u64, u64, i64, i64)>;

/// Finds what a program has done to the files that git does not ignore.
pub struct Watch(Option<(Confines, Listing)>);

async fn list(confines: &Confines, heeds_ignores: bool) -> Listing {
    let confines = confines.clone();
    let listing = tokio::task::spawn_blocking(move || {
        let stamped = confines.walk(&confines.root, heeds_ignores).filter_map(|file| {
            let about = file.metadata().ok()?;
            Some((
                confines.relative(&file).to_owned(),
                (about.ino(), about.len(), about.ctime(), about.ctime_nsec()),
            ))
        });
        stamped.collect()
    });
    listing.await.unwrap_or_default()
}

impl Watch {
    pub async fn start(attempt: &Attempt<'_>, may_write: bool) -> Self {
        if !(may_write && (attempt.place.is_copy() || attempt.worktree().is_some())) {
            return Self(None);
        }
        let confines = Confines::of(attempt);
        let before = list(&confines, true).await;
        Self(Some((confines, before)))
    }

    pub async fn changed(self) -> Vec<PathBuf> {
        let Some((confines, mut before)) = self.0 else { return Vec::new() };
        let after = list(&confines, true).await.into_iter();
        let mut changed: Vec<PathBuf> =
            after.filter(|(path, stamp)| before.remove(path) != Some(*stamp)).map(|(path, _)| path).collect();
        before.retain(|path, _| !confines.root.join(path).is_file());
        if !before.is_empty() {
            // A file that was moved goes along, even to a name that git ignores.
            let gone: HashSet<u64> = before.values().map(|(inode, ..)| *inode).collect();
            let moved =
                list(&confines, false).await.into_iter().filter(|(_, (inode, ..))| gone.contains(inode));
            changed.extend(moved.map(|(path, _)| path).chain(before.into_keys()));
            changed.sort();
            changed.dedup();
        }
        changed
    }
}

impl Attempt<'_> {
    /// Brings a copy of the project up to date. What changes in it is then left alone for as long as the result is held.
    pub async fn begin_writing(&self) -> Result<Option<Arc<()>>, TaskError> {
        let Some(mut shared) = self.place.shared().await.filter(|_| self.plan.has_files) else {
            return Ok(None);
        };
        let catching_up = Box::pin(shared.catch_up(&self.worker.backend, self.run, self.place));
        self.stop.run_until_cancelled(catching_up).await.ok_or_else(stopped)??;
        Ok(Some(shared.begin_writing()))
    }

    /// Has `commit` write the files that have `changed`. If other tasks have meanwhile stored versions of some, nothing is
    /// written, and those are laid out and returned.
    pub async fn share_files<F>(
        &self,
        changed: &[PathBuf],
        commit: impl Fn(Txn) -> F,
    ) -> Result<Vec<OutputFile>, TaskError>
    where
        F: Future<Output = Result<bool, TaskError>>,
    {
        if !changed.is_empty() && self.worktree().is_some() {
            return Box::pin(self.save_tree(commit)).await.map(|()| Vec::new());
        }
        let Some(mut shared) = (if changed.is_empty() { None } else { self.place.shared().await }) else {
            return commit(Txn::default()).await?.then(Vec::new).ok_or_else(stopped);
        };
        let (backend, table, mut packer) = (&self.worker.backend, layout::run(self.run), Packer::default());
        let mut files = self.pack_changed(changed, &mut packer)?;
        let (mut blobs, mut last_seen) = (Txn::default(), None);
        blobs.add_packed(self.run, packer);
        loop {
            let stamp = persist(|| backend.store.get::<u64>(&table, layout::FILES_STAMP)).await?;
            // It was not the stamp that refused the last try.
            if last_seen.replace(stamp) == Some(stamp) {
                return Err(stopped());
            }
            let newer = shared.sift(&mut files, backend, self.run, self.place).await?;
            if !newer.is_empty() {
                return Ok(newer);
            }
            let mut txn = blobs.clone();
            txn.guards.push(Guard::unchanged(&table, layout::FILES_STAMP, stamp.as_ref().map(codec::encode)));
            txn.put(&table, layout::FILES_STAMP, &fastrand::u64(..));
            files
                .iter()
                .for_each(|file| txn.append(&layout::files(self.run), &FileEvent::Written(file.clone())));
            if commit(txn).await? {
                shared.note_written(&files);
                return Ok(Vec::new());
            }
        }
    }

    pub fn pack_changed(
        &self,
        changed: &[PathBuf],
        packer: &mut Packer,
    ) -> Result<Vec<OutputFile>, TaskError> {
        let mut files = Vec::new();
        for path in changed.iter().filter(|path| self.place.is_copy() && path.to_str().is_some()) {
            let (on_disk, name) = (self.place.work.join(path), path.display());
            let about = on_disk.metadata().ok().filter(|about| about.is_file());
            limits::VALUE_BYTES
                .check(about.as_ref().map_or(0, |about| about.len() as usize))
                .map_err(|error| error.within(&name))?;
            let bytes = about.as_ref().map(|_| std::fs::read(&on_disk)).transpose();
            let bytes = bytes
                .map_err(|error| ErrorCode::Execution.because(format!("cannot read `{name}`: {error}")))?;
            if bytes.as_ref().is_some_and(|bytes| self.log.mask().occurs_in(bytes)) {
                self.log.note(&format!("`{name}` holds one of this worker's keys, so it stays here"));
                continue;
            }
            files.push(OutputFile {
                task: self.site.path.to_owned(),
                path: path.clone(),
                checksum: bytes.as_deref().map_or_else(OutputFile::removed, Hash::of),
                chunks: packer.pack_file(bytes.as_deref().unwrap_or_default()),
                mode: about.map_or(0, |about| about.permissions().mode() & 0o777),
                // The agent has not seen a file that the snapshot leaves out.
                overwrites: self.place.code.join(path).exists(),
                written_at: self.worker.backend.store.now(),
            });
        }
        Ok(files)
    }
}
