//! The files that a run's tasks declare as outputs, on their way between disks.

use std::{
    io::Write,
    os::unix::fs::PermissionsExt,
    path::{Component, Path},
    time::Duration,
};

use indexmap::IndexMap;
use wf_proto::{OutputFile, RunId, codec};

use crate::{Backend, Cursor, Error, Result, layout};

/// Nobody sees the file half written.
pub fn write_whole(target: &Path, bytes: &[u8], mode: Option<u32>) -> std::io::Result<()> {
    let mut builder = tempfile::Builder::new();
    let mut file = builder
        .permissions(PermissionsExt::from_mode(0o666))
        .tempfile_in(target.parent().unwrap_or(target))?;
    mode.map_or(Ok(()), |mode| file.as_file().set_permissions(PermissionsExt::from_mode(mode)))?;
    file.write_all(bytes)?;
    file.as_file().sync_data()?;
    file.persist(target).map(drop).map_err(|error| error.error)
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

impl Backend {
    /// Those written since `cursor`: for each path its versions, oldest first.
    pub async fn output_files(&self, run: &RunId, cursor: &mut Cursor) -> Result<Vec<Vec<OutputFile>>> {
        let mut files: IndexMap<_, Vec<OutputFile>> = IndexMap::new();
        loop {
            let entries = self.store.follow(vec![(layout::files(run), *cursor)], Duration::ZERO).await?;
            let Some(last) = entries.last() else { return Ok(files.into_values().collect()) };
            *cursor = last.cursor;
            for entry in entries {
                let file: OutputFile = codec::decode(&entry.bytes)?;
                files.entry(file.path.clone()).or_default().push(file);
            }
        }
    }

    pub async fn lay_out(&self, file: &OutputFile, root: &Path) -> Result<()> {
        let mut bytes = Vec::new();
        for chunk in &file.chunks {
            bytes.extend_from_slice(&self.values.bytes(chunk).await?);
        }
        let (target, mode) = (root.join(&file.path), file.mode);
        let refuse = |cause: String| Error::File { path: root.join(&file.path), cause };
        if !is_safely_within(root, &file.path) {
            return Err(refuse("it lies outside the project".into()));
        }
        let writing = tokio::task::spawn_blocking(move || {
            std::fs::create_dir_all(target.parent().unwrap_or(&target))?;
            write_whole(&target, &bytes, Some(mode))
        });
        writing.await.unwrap_or_else(|error| Err(error.into())).map_err(|error| refuse(error.to_string()))
    }
}
