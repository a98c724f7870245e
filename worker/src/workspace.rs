//! A run's files on this worker.
//!
//! An embedded run works in place. A snapshot is laid out once, for Python to import from, so that warm
//! processes serve every run of it. Each run works in a copy, so that its files reach no other run.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::Write,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Component, Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use futures_util::{StreamExt, TryStreamExt};
use tempfile::TempDir;
use tokio::sync::OnceCell;
use wf_backend::{Backend, Error, Result};
use wf_proto::{Hash, Project, RunId, Snapshot, SnapshotEntry};

const TIDY_EVERY: Duration = Duration::from_secs(5);
/// Longer than Python processes stay idle, so that none outlives its modules.
const SNAPSHOT_IDLE: Duration = Duration::from_secs(10 * 60);
const DOWNLOADS_AT_ONCE: usize = 8;
const LOCK_FILE: &str = "in-use";

/// Both paths are the project's root.
pub struct Place {
    pub code: PathBuf,
    pub work: PathBuf,
    _in_use: Option<Arc<WorkingCopy>>,
}

#[derive(Default)]
struct Pristine(OnceCell<(TempDir, Snapshot)>);

struct WorkingCopy {
    of: Arc<Pristine>,
    folder: OnceCell<TempDir>,
}

#[derive(Default)]
struct Laid {
    /// With when each was last seen in use.
    snapshots: HashMap<Hash, (Arc<Pristine>, Instant)>,
    copies: HashMap<(RunId, Hash), Arc<WorkingCopy>>,
}

pub struct Workspaces {
    backend: Backend,
    cache: PathBuf,
    laid: Mutex<Laid>,
    /// This worker's folder in the cache, and the lock that says that it lives.
    home: OnceCell<(TempDir, File)>,
}

impl Workspaces {
    pub fn new(backend: Backend, cache: PathBuf) -> Self {
        Self { backend, cache, laid: Mutex::default(), home: OnceCell::new() }
    }

    fn laid(&self) -> MutexGuard<'_, Laid> {
        self.laid.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn place(&self, run: &RunId, project: &Project) -> Result<Place> {
        let hash = match project {
            Project::Folder(root) => {
                return Ok(Place { code: root.clone(), work: root.clone(), _in_use: None });
            }
            Project::Snapshot(hash) => hash,
        };
        let copy = {
            let Laid { snapshots, copies } = &mut *self.laid();
            let of =
                snapshots.entry(hash.clone()).or_insert_with(|| (Arc::default(), Instant::now())).0.clone();
            copies
                .entry((run.clone(), hash.clone()))
                .or_insert_with(|| Arc::new(WorkingCopy { of, folder: OnceCell::new() }))
                .clone()
        };
        let (code, _) = copy.of.0.get_or_try_init(|| self.download(hash)).await?;
        let copying = || async {
            let (folder, pristine) = (self.new_folder().await?, copy.of.clone());
            self.on_disk(move || {
                let (code, snapshot) = pristine.0.get().ok_or(std::io::ErrorKind::NotFound)?;
                make_folders(snapshot, folder.path())?;
                files(snapshot).try_for_each(|(path, ..)| {
                    fs::copy(code.path().join(path), folder.path().join(path)).map(drop)
                })?;
                make_links(snapshot, folder.path());
                Ok(folder)
            })
            .await
        };
        let work = copy.folder.get_or_try_init(copying).await?.path().to_owned();
        Ok(Place { code: code.path().to_owned(), work, _in_use: Some(copy.clone()) })
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> std::io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let done = tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| Err(error.into()));
        done.map_err(|error| Error::Local {
            place: self.cache.display().to_string(),
            cause: error.to_string(),
        })
    }

    async fn new_folder(&self) -> Result<TempDir> {
        let cache = self.cache.clone();
        let home =
            self.home.get_or_try_init(|| self.on_disk(move || move_in(&cache))).await?.0.path().to_owned();
        self.on_disk(move || tempfile::Builder::new().prefix("").tempdir_in(home)).await
    }

    async fn download(&self, hash: &Hash) -> Result<(TempDir, Snapshot)> {
        let mut snapshot: Snapshot = self.backend.values.decode(hash).await?;
        snapshot.0.retain(|(path, _)| path.components().all(|part| matches!(part, Component::Normal(_))));
        let folder = self.new_folder().await?;
        let (root, listing) = (folder.path().to_owned(), snapshot.clone());
        self.on_disk(move || make_folders(&listing, &root)).await?;
        let wanted: Vec<_> = files(&snapshot)
            .map(|(path, chunks, executable)| (folder.path().join(path), chunks.to_vec(), executable))
            .collect();
        let downloads = futures_util::stream::iter(wanted).map(|(path, chunks, executable)| async move {
            let mode = if executable { 0o755 } else { 0o644 };
            let mut file = self
                .on_disk(move || File::options().write(true).create_new(true).mode(mode).open(path))
                .await?;
            for chunk in chunks {
                let bytes = self.backend.values.bytes(&chunk).await?;
                file = self.on_disk(move || file.write_all(&bytes).map(|()| file)).await?;
            }
            Ok::<_, Error>(())
        });
        downloads.buffer_unordered(DOWNLOADS_AT_ONCE).try_collect::<()>().await?;
        make_links(&snapshot, folder.path());
        Ok((folder, snapshot))
    }

    /// Removes the copies of runs that have ended, and snapshots that have gone unused.
    pub async fn tidy_forever(&self) {
        loop {
            tokio::time::sleep(TIDY_EVERY).await;
            let mut ended = Vec::new();
            let keys: Vec<(RunId, Hash)> = self.laid().copies.keys().cloned().collect();
            for key in keys {
                if self
                    .backend
                    .run(&key.0)
                    .await
                    .is_ok_and(|run| run.is_none_or(|(_, state)| state.status.has_ended()))
                {
                    ended.push(key);
                }
            }
            let removed = {
                let Laid { snapshots, copies } = &mut *self.laid();
                snapshots
                    .values_mut()
                    .filter(|(pristine, _)| Arc::strong_count(pristine) > 1)
                    .for_each(|(_, used)| *used = Instant::now());
                let unused: Vec<_> =
                    snapshots.extract_if(|_, (_, used)| used.elapsed() > SNAPSHOT_IDLE).collect();
                (unused, ended.iter().filter_map(|key| copies.remove(key)).collect::<Vec<_>>())
            };
            tokio::task::spawn_blocking(move || drop(removed));
        }
    }
}

/// Makes this worker's folder, and removes those that killed workers left.
fn move_in(cache: &Path) -> std::io::Result<(TempDir, File)> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(cache)?;
    for other in cache.read_dir()?.flatten().map(|entry| entry.path()) {
        if File::open(other.join(LOCK_FILE)).is_ok_and(|lock| lock.try_lock().is_ok()) {
            _ = fs::remove_dir_all(other);
        }
    }
    let home = tempfile::Builder::new().prefix("worker-").tempdir_in(cache)?;
    // Locked before it gets its name, so that nobody takes it for abandoned.
    let lock = tempfile::NamedTempFile::new_in(home.path())?;
    lock.as_file().lock()?;
    let lock = lock.persist(home.path().join(LOCK_FILE))?;
    Ok((home, lock))
}

fn files(snapshot: &Snapshot) -> impl Iterator<Item = (&Path, &[Hash], bool)> {
    snapshot.0.iter().filter_map(|(path, entry)| match entry {
        SnapshotEntry::File { chunks, executable } => Some((path.as_path(), chunks.as_slice(), *executable)),
        _ => None,
    })
}

fn make_folders(snapshot: &Snapshot, root: &Path) -> std::io::Result<()> {
    let mut folders = snapshot.0.iter().filter(|(_, entry)| *entry == SnapshotEntry::Folder);
    folders.try_for_each(|(path, _)| fs::create_dir_all(root.join(path)))
}

/// Last of all, so that nothing is written through one.
fn make_links(snapshot: &Snapshot, root: &Path) {
    for (path, entry) in &snapshot.0 {
        if let SnapshotEntry::Link(target) = entry {
            _ = std::os::unix::fs::symlink(target, root.join(path));
        }
    }
}
