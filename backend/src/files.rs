//! The files that a run's tasks declare as outputs, on their way between disks.

use std::{
    collections::{HashMap, HashSet},
    io::Write,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Component, Path, PathBuf},
    time::Duration,
};

use indexmap::IndexMap;
use wf_proto::{FileEvent, Hash, OutputFile, RunId, codec};

use crate::{Backend, Cursor, Error, Result, layout, persist};

pub type Stamp = (u64, u64, i64, i64);

/// It changes with any write.
pub fn stamp_of(about: &std::fs::Metadata) -> Stamp {
    (about.ino(), about.len(), about.ctime(), about.ctime_nsec())
}

/// Prompts, replies and logs are nobody else's business, nor git's.
pub fn make_state_folder(folder: &Path) -> std::io::Result<()> {
    use std::os::unix::fs::DirBuilderExt;
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    if folder.read_dir()?.next().is_none() {
        std::fs::write(folder.join(".gitignore"), "*\n")?;
    }
    Ok(())
}

/// Where the files stay that `run` has removed or replaced, until it is pruned.
pub fn copies_of(state: &Path, run: &RunId) -> PathBuf {
    state.join("removed").join(run.as_str())
}

/// Of the file at `path` under `root`, unless the run has kept one already.
pub fn keep_copy(root: &Path, path: &Path, state: &Path, run: &RunId) -> std::io::Result<()> {
    let copy = copies_of(state, run).join(path);
    make_state_folder(state)?;
    std::fs::create_dir_all(copy.parent().unwrap_or(&copy))?;
    if copy.exists() { Ok(()) } else { std::fs::copy(root.join(path), copy).map(drop) }
}

/// Makes its folders too. Nobody sees the file half written.
pub fn write_whole(target: &Path, bytes: &[u8], mode: Option<u32>) -> std::io::Result<()> {
    let (folder, mut builder) = (target.parent().unwrap_or(target), tempfile::Builder::new());
    std::fs::create_dir_all(folder)?;
    let mut file = builder.permissions(PermissionsExt::from_mode(0o666)).tempfile_in(folder)?;
    mode.map_or(Ok(()), |mode| file.as_file().set_permissions(PermissionsExt::from_mode(mode)))?;
    file.write_all(bytes)?;
    file.as_file().sync_data()?;
    file.persist(target).map(drop).map_err(|error| error.error)
}

/// Also removes the folders below `root` that this leaves empty, since a file may take the place of one.
fn remove_with_folders(file: &Path, root: &Path) -> std::io::Result<()> {
    if file.is_file() {
        std::fs::remove_file(file)?;
        _ = file.ancestors().skip(1).take_while(|folder| *folder != root).try_for_each(std::fs::remove_dir);
    }
    Ok(())
}

/// A `.env` file, or a `wf.toml` with service URLs.
pub fn holds_secrets(path: &Path) -> bool {
    path.file_name().is_some_and(|name| {
        let names_services = || {
            std::fs::read_to_string(path)
                .is_ok_and(|text| text.contains("amqp_url") || text.contains("redis_url"))
        };
        name == ".env"
            || name.to_string_lossy().starts_with(".env.")
            || (name == "wf.toml" && names_services())
    })
}

/// Whether `path` stays under `root`, links included, and out of what git and wf keep there.
pub fn is_safely_within(root: &Path, path: &Path) -> bool {
    let is_plain = path
        .components()
        .all(|part| matches!(part, Component::Normal(name) if !name.eq_ignore_ascii_case(".git")));
    let real = root.join(path).ancestors().skip(1).find_map(|folder| folder.canonicalize().ok());
    is_plain
        && !path.starts_with(".wf/state")
        && real.zip(root.canonicalize().ok()).is_some_and(|(real, root)| real.starts_with(root))
}

/// A run's declared files, as far as its log has been read.
#[derive(Default)]
pub struct RunFiles {
    cursor: Cursor,
    /// Oldest first, each with whether it still counts.
    versions: IndexMap<PathBuf, Vec<(OutputFile, bool)>>,
    /// What each task has written last: paths, each with the number of its version.
    by_task: HashMap<String, Vec<(PathBuf, usize)>>,
}

impl RunFiles {
    /// Adds to `changed` each path whose current version may be another now.
    pub async fn read_on(
        &mut self,
        backend: &Backend,
        run: &RunId,
        changed: &mut HashSet<PathBuf>,
    ) -> Result<()> {
        loop {
            let entries =
                persist(|| backend.store.follow(vec![(layout::files(run), self.cursor)], Duration::ZERO))
                    .await?;
            if entries.is_empty() {
                return Ok(());
            }
            for entry in entries {
                match codec::decode(&entry.bytes)? {
                    FileEvent::Written(file) => self.add(file, changed),
                    FileEvent::Withdrawn(task) => self.set_counting(&task, false, changed),
                    FileEvent::Reinstated(task) => self.set_counting(&task, true, changed),
                }
                self.cursor = entry.cursor;
            }
        }
    }

    fn add(&mut self, file: OutputFile, changed: &mut HashSet<PathBuf>) {
        changed.insert(file.path.clone());
        let own = self.by_task.entry(file.task.clone()).or_default();
        own.retain(|(path, number)| self.versions[path][*number].1);
        let versions = self.versions.entry(file.path.clone()).or_default();
        own.push((file.path.clone(), versions.len()));
        versions.push((file, true));
    }

    fn set_counting(&mut self, task: &str, counts: bool, changed: &mut HashSet<PathBuf>) {
        for (path, number) in self.by_task.get(task).into_iter().flatten() {
            self.versions[path][*number].1 = counts;
            changed.insert(path.clone());
        }
    }

    pub fn current(&self, path: &Path) -> Option<&OutputFile> {
        self.versions.get(path)?.iter().rev().find_map(|(file, counts)| counts.then_some(file))
    }

    pub fn all_current(&self) -> impl Iterator<Item = &OutputFile> {
        self.versions.keys().filter_map(|path| self.current(path))
    }

    /// Whether the run has ever written that there.
    pub fn has_had(&self, path: &Path, checksum: &Hash) -> bool {
        self.versions
            .get(path)
            .is_some_and(|versions| versions.iter().any(|(file, _)| file.checksum == *checksum))
    }
}

impl Backend {
    pub async fn lay_out(&self, file: &OutputFile, root: &Path) -> Result<()> {
        let bytes = self.values.joined(&file.chunks).await?;
        let (target, mode) = (root.join(&file.path), file.mode);
        let refuse = |cause: String| Error::File { path: root.join(&file.path), cause };
        if !is_safely_within(root, &file.path) {
            return Err(refuse("it lies outside the project".into()));
        }
        let (is_removed, top) = (file.is_removed(), root.to_owned());
        let writing = tokio::task::spawn_blocking(move || {
            if is_removed {
                return remove_with_folders(&target, &top);
            }
            write_whole(&target, &bytes, Some(mode))
        });
        writing.await.unwrap_or_else(|error| Err(error.into())).map_err(|error| refuse(error.to_string()))
    }
}
