//! The folders of a worker's cache. All of this blocks.

use std::{
    fs::{self, File},
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use tempfile::TempDir;
use wf_proto::{Hash, Snapshot, SnapshotEntry};

const LOCK_FILE: &str = "in-use";
/// File times are coarse. Set back by this, they show even a write that follows at once.
const BACKDATING: Duration = Duration::from_secs(3);

/// A snapshot's files, for a run to work in.
pub struct Copy {
    pub folder: TempDir,
    /// How each file and folder was when it was made. `None` once one is known to have changed.
    marks: Option<Vec<(PathBuf, Mark)>>,
}

type Mark = (i64, i64, i64, u32);

fn mark(path: &Path) -> std::io::Result<Mark> {
    path.symlink_metadata().map(|about| (about.mtime(), about.ctime(), about.ctime_nsec(), about.mode()))
}

impl Copy {
    pub fn make(snapshot: &Snapshot, from: &Path, folder: TempDir) -> std::io::Result<Self> {
        make_folders(snapshot, folder.path())?;
        files(snapshot).try_for_each(|(path, ..)| copy_writable(path, from, folder.path()))?;
        make_links(snapshot, folder.path());
        let inside = snapshot.0.iter().filter(|(_, entry)| !matches!(entry, SnapshotEntry::Link(_)));
        let paths =
            std::iter::once(folder.path().to_owned()).chain(inside.map(|(path, _)| folder.path().join(path)));
        let time = SystemTime::now() - BACKDATING;
        let marks = paths.map(|path| {
            File::open(&path)?.set_modified(time).and_then(|()| mark(&path)).map(|mark| (path, mark))
        });
        Ok(Self { marks: Some(marks.collect::<Result<_, _>>()?), folder })
    }

    /// How many files [`Copy::is_untouched`] looks at.
    pub fn size(&self) -> usize {
        self.marks.as_ref().map_or(0, Vec::len)
    }

    pub fn is_untouched(&mut self) -> bool {
        self.marks.take_if(|marks| marks.iter().any(|(path, made)| mark(path).ok() != Some(*made)));
        self.marks.is_some()
    }
}

/// Makes this worker's folder, and removes those that killed workers left.
pub fn move_in(cache: &Path) -> std::io::Result<(TempDir, File)> {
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
pub fn set_writable(path: &Path, is_writable: bool) {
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

pub fn copy_writable(path: &Path, from: &Path, to: &Path) -> std::io::Result<()> {
    fs::copy(from.join(path), to.join(path)).map(|_| set_writable(&to.join(path), true))
}

pub fn files(snapshot: &Snapshot) -> impl Iterator<Item = (&Path, &[Hash], bool)> {
    snapshot.0.iter().filter_map(|(path, entry)| match entry {
        SnapshotEntry::File { chunks, executable } => Some((path.as_path(), chunks.as_slice(), *executable)),
        _ => None,
    })
}

pub fn make_folders(snapshot: &Snapshot, root: &Path) -> std::io::Result<()> {
    let mut folders = snapshot.0.iter().filter(|(_, entry)| *entry == SnapshotEntry::Folder);
    folders.try_for_each(|(path, _)| fs::create_dir_all(root.join(path)))
}

/// Last of all, so that nothing is written through one.
pub fn make_links(snapshot: &Snapshot, root: &Path) {
    for (path, entry) in &snapshot.0 {
        if let SnapshotEntry::Link(target) = entry {
            _ = std::os::unix::fs::symlink(target, root.join(path));
        }
    }
}
