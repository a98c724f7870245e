//! A run's files on this worker.
//!
//! An embedded run works in place. A snapshot is laid out once, for Python to import from, so that warm
//! processes serve every run of it. Each run works in a copy, so that its files reach no other run.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File},
    io::Write,
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    path::{Component, Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use futures_util::{StreamExt, TryStreamExt};
use tempfile::TempDir;
use tokio::sync::OnceCell;
use wf_backend::{Backend, Error, Result, files::RunFiles};
use wf_proto::{Hash, OutputFile, Project, RunId, Snapshot, SnapshotEntry};

const TIDY_EVERY: Duration = Duration::from_secs(5);
/// Longer than Python processes stay idle, so that none outlives its modules.
const SNAPSHOT_IDLE: Duration = Duration::from_secs(10 * 60);
/// Beyond these, those that have gone unused the longest are removed early.
const MOST_IDLE_SNAPSHOTS: usize = 8;
const MOST_IDLE_COPIES: usize = 512;
const DOWNLOADS_AT_ONCE: usize = 8;
const LOCK_FILE: &str = "in-use";

/// Both paths are the project's root.
#[derive(Default)]
pub struct Place {
    pub code: PathBuf,
    pub work: PathBuf,
    copy: Option<Arc<WorkingCopy>>,
}

impl Place {
    pub fn is_copy(&self) -> bool {
        self.copy.is_some()
    }

    /// These need not be laid out here.
    pub async fn note_written(&self, files: &[OutputFile]) {
        if let Some(copy) = self.copy.as_ref().filter(|_| !files.is_empty()) {
            copy.files
                .lock()
                .await
                .present
                .extend(files.iter().map(|file| (file.path.clone(), file.checksum.clone())));
        }
    }
}

#[derive(Default)]
struct Pristine(OnceCell<(TempDir, Snapshot)>);

impl Drop for Pristine {
    fn drop(&mut self) {
        self.0.get().iter().for_each(|(folder, _)| set_writable(folder.path(), true));
    }
}

struct WorkingCopy {
    of: Arc<Pristine>,
    folder: OnceCell<TempDir>,
    files: tokio::sync::Mutex<Declared>,
}

#[derive(Default)]
struct Declared {
    known: RunFiles,
    /// Those that have yet to be brought up to date here.
    changed: HashSet<PathBuf>,
    /// The version of each that is here.
    present: HashMap<PathBuf, Hash>,
}

#[derive(Default)]
struct Laid {
    /// With when each was last seen in use.
    snapshots: HashMap<Hash, (Arc<Pristine>, Instant)>,
    copies: HashMap<(RunId, Hash), (Arc<WorkingCopy>, Instant)>,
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

    pub async fn place(&self, run: &RunId, project: &Project, has_files: bool) -> Result<Place> {
        let hash = match project {
            Project::Folder(root) => {
                return Ok(Place { code: root.clone(), work: root.clone(), copy: None });
            }
            Project::Snapshot(hash) => hash,
        };
        let copy = {
            let Laid { snapshots, copies } = &mut *self.laid();
            let of =
                snapshots.entry(hash.clone()).or_insert_with(|| (Arc::default(), Instant::now())).0.clone();
            let new = || {
                (
                    Arc::new(WorkingCopy { of, folder: OnceCell::new(), files: Default::default() }),
                    Instant::now(),
                )
            };
            copies.entry((run.clone(), hash.clone())).or_insert_with(new).0.clone()
        };
        let (code, _) = copy.of.0.get_or_try_init(|| self.download(hash)).await?;
        let copying = || async {
            let (folder, pristine) = (self.new_folder().await?, copy.of.clone());
            self.on_disk(move || {
                let (code, snapshot) = pristine.0.get().ok_or(std::io::ErrorKind::NotFound)?;
                make_folders(snapshot, folder.path())?;
                files(snapshot).try_for_each(|(path, ..)| copy_writable(path, code.path(), folder.path()))?;
                make_links(snapshot, folder.path());
                Ok(folder)
            })
            .await
        };
        let work = copy.folder.get_or_try_init(copying).await?.path().to_owned();
        if has_files {
            let Declared { known, changed, present } = &mut *copy.files.lock().await;
            known.read_on(&self.backend, run, changed).await?;
            for path in changed.clone() {
                match known.current(&path) {
                    Some(file) if present.get(&path) == Some(&file.checksum) => {}
                    Some(file) => {
                        self.backend.lay_out(file, &work).await?;
                        present.insert(path.clone(), file.checksum.clone());
                    }
                    // Back to what the snapshot has, if anything; unless a task here has just written it anew.
                    None if present.get(&path).is_some_and(|here| known.has_had(&path, here)) => {
                        _ = fs::remove_file(work.join(&path))
                            .and_then(|()| copy_writable(&path, code.path(), &work));
                        present.remove(&path);
                    }
                    None => {}
                }
                changed.remove(&path);
            }
        }
        Ok(Place { code: code.path().to_owned(), work, copy: Some(copy.clone()) })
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
        // What a function wrote beside its `__file__` would reach other runs.
        set_writable(folder.path(), false);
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
                let ended: Vec<_> = ended.iter().filter_map(|key| copies.remove(key)).collect();
                (
                    ended,
                    take_idle(copies, MOST_IDLE_COPIES, Duration::MAX),
                    take_idle(snapshots, MOST_IDLE_SNAPSHOTS, SNAPSHOT_IDLE),
                )
            };
            tokio::task::spawn_blocking(move || drop(removed));
        }
    }
}

/// Of the entries that nothing else holds, takes out those idle for `longest`, and the oldest beyond `most`.
fn take_idle<K, T>(
    entries: &mut HashMap<K, (Arc<T>, Instant)>,
    most: usize,
    longest: Duration,
) -> Vec<Arc<T>> {
    let is_idle = |entry: &Arc<T>| Arc::strong_count(entry) == 1;
    entries.values_mut().filter(|(entry, _)| !is_idle(entry)).for_each(|(_, used)| *used = Instant::now());
    let mut times: Vec<Instant> =
        entries.values().filter(|(entry, _)| is_idle(entry)).map(|(_, used)| *used).collect();
    times.sort_unstable();
    let newest_surplus = times.into_iter().rev().nth(most);
    let goes = |(entry, used): &mut (Arc<T>, Instant)| {
        is_idle(entry) && (used.elapsed() > longest || Some(*used) <= newest_surplus)
    };
    entries.extract_if(|_, entry| goes(entry)).map(|(_, (entry, _))| entry).collect()
}

/// Makes this worker's folder, and removes those that killed workers left.
fn move_in(cache: &Path) -> std::io::Result<(TempDir, File)> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(cache)?;
    for other in cache.read_dir()?.flatten().map(|entry| entry.path()) {
        if File::open(other.join(LOCK_FILE)).is_ok_and(|lock| lock.try_lock().is_ok()) {
            set_writable(&other, true);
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

/// Of all under `path`, links aside.
fn set_writable(path: &Path, is_writable: bool) {
    let Some(about) = path.symlink_metadata().ok().filter(|about| !about.is_symlink()) else { return };
    let mode = if is_writable { about.mode() | 0o200 } else { about.mode() & !0o222 };
    _ = fs::set_permissions(path, PermissionsExt::from_mode(mode));
    if about.is_dir() {
        path.read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .for_each(|entry| set_writable(&entry.path(), is_writable));
    }
}

fn copy_writable(path: &Path, from: &Path, to: &Path) -> std::io::Result<()> {
    fs::copy(from.join(path), to.join(path)).map(|_| set_writable(&to.join(path), true))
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
