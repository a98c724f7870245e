//! A run's files on this worker.
//!
//! An embedded run works in place. A snapshot is laid out once, for Python to import from, so that warm
//! processes serve every run of it. Each run works in a copy, so that its files reach no other run. Most tasks
//! write none, so a copy that is idle and untouched goes to the next run that needs one.

mod folders;
mod shared;

use std::{
    collections::HashMap,
    fs::File,
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Component, Path, PathBuf},
    sync::{
        Arc, Mutex, MutexGuard, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use futures_util::{StreamExt, TryStreamExt};
use tempfile::TempDir;
use tokio::sync::{OnceCell, OwnedRwLockReadGuard, RwLock};
use wf_backend::{Backend, Error, Result};
use wf_proto::{Hash, Project, RunId, Snapshot};

use self::{
    folders::{Copy, files, make_folders, make_links, move_in, set_writable},
    shared::SharedFiles,
};
use crate::locked;

const TIDY_EVERY: Duration = Duration::from_secs(5);
/// Longer than Python processes stay idle, so that none outlives its modules.
const SNAPSHOT_IDLE: Duration = Duration::from_secs(10 * 60);
/// Beyond these, those that have gone unused the longest are removed early.
const MOST_IDLE_SNAPSHOTS: usize = 8;
const MOST_IDLE_COPIES: usize = 512;
const DOWNLOADS_AT_ONCE: usize = 8;
/// Looking at so few files takes less than waking a thread to do it.
const MOST_CHECKED_HERE: usize = 32;

#[derive(Default)]
pub struct Place {
    /// Both are the project's root.
    pub code: PathBuf,
    pub work: PathBuf,
    /// In a worktree, the workflow's folder.
    pub folder: PathBuf,
    copy: Option<Arc<WorkingCopy>>,
    /// It keeps the folder from going to another run.
    _hold: Option<OwnedRwLockReadGuard<OnceCell<Copy>>>,
}

impl Drop for Place {
    fn drop(&mut self) {
        if let Some(copy) = self.copy.as_ref().filter(|copy| !copy.is_offered.swap(true, Ordering::Relaxed)) {
            locked(&copy.of.offered).push(Arc::downgrade(copy));
        }
    }
}

impl Place {
    /// Its files travel as commits, so it counts as no copy.
    pub fn of_worktree(code: &Path, root: &Path, folder: &Path) -> Self {
        Self { code: code.into(), work: root.into(), folder: root.join(folder), copy: None, _hold: None }
    }

    pub fn is_copy(&self) -> bool {
        self.copy.is_some()
    }

    /// `None` if the run works in place.
    pub async fn shared(&self) -> Option<tokio::sync::MutexGuard<'_, SharedFiles>> {
        Some(self.copy.as_ref()?.files.lock().await)
    }
}

#[derive(Default)]
struct Pristine {
    laid: OnceCell<(TempDir, Snapshot)>,
    /// Copies that may be idle and untouched, the last used last.
    offered: Mutex<Vec<Weak<WorkingCopy>>>,
    /// One that has outlived its run.
    spare: Mutex<Option<Copy>>,
}

impl Drop for Pristine {
    fn drop(&mut self) {
        self.laid.get().iter().for_each(|(folder, _)| set_writable(folder.path(), true));
    }
}

struct WorkingCopy {
    of: Arc<Pristine>,
    folder: Arc<RwLock<OnceCell<Copy>>>,
    is_offered: AtomicBool,
    files: tokio::sync::Mutex<SharedFiles>,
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
        locked(&self.laid)
    }

    pub async fn place(&self, run: &RunId, project: &Project, has_files: bool) -> Result<Place> {
        let hash = match project {
            Project::Folder(root) => {
                return Ok(Place {
                    code: root.clone(),
                    work: root.clone(),
                    folder: PathBuf::new(),
                    copy: None,
                    _hold: None,
                });
            }
            Project::Snapshot(hash) => hash,
        };
        let copy = {
            let Laid { snapshots, copies } = &mut *self.laid();
            let of =
                snapshots.entry(hash.clone()).or_insert_with(|| (Arc::default(), Instant::now())).0.clone();
            let new = || {
                (
                    Arc::new(WorkingCopy {
                        of,
                        folder: Arc::default(),
                        is_offered: false.into(),
                        files: Default::default(),
                    }),
                    Instant::now(),
                )
            };
            copies.entry((run.clone(), hash.clone())).or_insert_with(new).0.clone()
        };
        let (code, _) = copy.of.laid.get_or_try_init(|| Box::pin(self.download(hash))).await?;
        let hold = copy.folder.clone().read_owned().await;
        let work =
            hold.get_or_try_init(|| Box::pin(self.find_copy(&copy.of))).await?.folder.path().to_owned();
        let place = Place {
            code: code.path().to_owned(),
            work,
            folder: PathBuf::new(),
            copy: Some(copy.clone()),
            _hold: Some(hold),
        };
        if has_files {
            Box::pin(copy.files.lock().await.catch_up(&self.backend, run, &place)).await?;
        }
        Ok(place)
    }

    async fn find_copy(&self, pristine: &Arc<Pristine>) -> Result<Copy> {
        while let Some(offered) = { locked(&pristine.offered).pop() } {
            let Some(offered) = offered.upgrade() else { continue };
            offered.is_offered.store(false, Ordering::Relaxed);
            let Ok(mut idle) = offered.folder.clone().try_write_owned() else { continue };
            let is_small = idle.get().is_none_or(|copy| copy.size() <= MOST_CHECKED_HERE);
            let mut take =
                move || Ok(idle.get_mut().is_some_and(Copy::is_untouched).then(|| idle.take()).flatten());
            if let Some(copy) = if is_small { take().unwrap_or_default() } else { self.on_disk(take).await? }
            {
                return Ok(copy);
            }
        }
        let spare = locked(&pristine.spare).take();
        let spare = self.on_disk(move || Ok(spare.and_then(|mut copy| copy.is_untouched().then_some(copy))));
        if let Some(copy) = spare.await? {
            return Ok(copy);
        }
        let (folder, pristine) = (self.new_folder().await?, pristine.clone());
        self.on_disk(move || {
            let (code, snapshot) = pristine.laid.get().ok_or(std::io::ErrorKind::NotFound)?;
            Copy::make(snapshot, code.path(), folder)
        })
        .await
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

    pub async fn new_folder(&self) -> Result<TempDir> {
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
            let has_folder =
                |copy: &WorkingCopy| copy.folder.try_read().map_or(true, |folder| folder.initialized());
            self.laid().copies.retain(|_, (copy, _)| Arc::strong_count(copy) > 1 || has_folder(copy));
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
                snapshots.values().for_each(|(pristine, _)| {
                    locked(&pristine.offered).retain(|copy| copy.strong_count() > 0)
                });
                let ended: Vec<_> = ended.iter().filter_map(|key| copies.remove(key)).collect();
                (
                    ended,
                    take_idle(copies, MOST_IDLE_COPIES, Duration::MAX),
                    take_idle(snapshots, MOST_IDLE_SNAPSHOTS, SNAPSHOT_IDLE),
                )
            };
            tokio::task::spawn_blocking(move || {
                for (ended, _) in &removed.0 {
                    let folder = ended.folder.try_write().ok().and_then(|mut folder| folder.take());
                    if let Some(copy) = folder.and_then(|mut copy| copy.is_untouched().then_some(copy)) {
                        locked(&ended.of.spare).get_or_insert(copy);
                    }
                }
                drop(removed);
            });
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
