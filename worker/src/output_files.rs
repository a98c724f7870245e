//! The files that a task declares as outputs: where each goes is settled before the task runs.

use std::{
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use bytes::Bytes;
use wf_backend::{Txn, files, layout, persist};
use wf_proto::{ErrorCode, Hash, Mask, OutputFile, Packer, RunId, TaskError, Timestamp, Value, limits};
use wf_workflow::{
    Context, data, normalize,
    plan::{Name, Node, Output},
};

use crate::{Worker, workspace::Place};

#[derive(Default)]
pub struct OutputFiles {
    targets: Vec<Target>,
    /// The run works in a copy of the project, so its files go through the store.
    travels: bool,
    keys: Arc<Mask>,
    written: Mutex<Vec<OutputFile>>,
}

struct Target {
    output: Name,
    as_typed: String,
    /// From the project's root, or absolute.
    path: PathBuf,
    on_disk: PathBuf,
    /// The task writes it, and not wf.
    is_collected: bool,
}

impl OutputFiles {
    /// `folder` is the workflow's, from the project's root.
    pub async fn reserve(
        worker: &Worker,
        run: &RunId,
        node: &Node,
        context: &Context,
        place: &Place,
        folder: &Path,
    ) -> Result<Self, TaskError> {
        let backend = &worker.backend;
        let (mut targets, mut intent) = (Vec::new(), Txn::default());
        for (output, file) in node.outputs.iter().filter_map(|output| Some((output, output.file.as_ref()?))) {
            let within = |error: TaskError| error.within(format_args!("output `{}`", output.name));
            let as_typed = file.path.render(&context.root()).map_err(within)?;
            let refuse =
                |cause: &str| within(ErrorCode::InvalidInput.because(format!("`{as_typed}` {cause}")));
            let path = match Path::new(&as_typed) {
                absolute if absolute.is_absolute() && !place.is_copy() && !as_typed.contains("/../") => {
                    absolute.to_owned()
                }
                relative => normalize(&folder.join(relative))
                    .filter(|path| relative.is_relative() && files::is_safely_within(&place.work, path))
                    .ok_or_else(|| {
                        refuse("is not among the project's own files; give a path inside the project")
                    })?,
            };
            let (on_disk, key) = (place.work.join(&path), path.to_string_lossy().into_owned());
            if output.source.is_some() {
                let table = layout::written(run);
                if !file.overwrite
                    && on_disk.exists()
                    && persist(|| backend.store.get::<()>(&table, &key)).await?.is_none()
                {
                    return Err(refuse(
                        "exists, and this run has not written it; move it away, or add `overwrite: true`",
                    ));
                } else if !file.create_dirs && !on_disk.parent().is_some_and(Path::is_dir) {
                    return Err(refuse("is in a folder that does not exist, and `create_dirs` is false"));
                }
            }
            intent.put(&layout::written(run), key, &());
            targets.push(Target {
                output: output.name.clone(),
                as_typed,
                path,
                on_disk,
                is_collected: output.source.is_none(),
            });
        }
        // First, so that an attempt after a crash may replace what this one leaves.
        persist(|| backend.store.commit(intent.clone())).await?;
        Ok(Self {
            targets,
            travels: place.is_copy(),
            keys: worker.executors.mask.clone(),
            written: Mutex::default(),
        })
    }

    /// A [`wf_workflow::DeliverFile`].
    pub fn deliver(
        &self,
        output: &Output,
        content: Option<&Value>,
        packer: &mut Packer,
    ) -> Result<Option<Value>, TaskError> {
        let Some((file, target)) =
            output.file.as_ref().zip(self.targets.iter().find(|target| target.output == output.name))
        else {
            return Ok(None);
        };
        let Target { as_typed, on_disk, .. } = target;
        let failed = |error: std::io::Error| match error.kind() {
            std::io::ErrorKind::NotFound => ErrorCode::NotFound
                .because(format!("the task left no file `{as_typed}`; `optional: true` allows that")),
            _ => ErrorCode::Execution.because(format!("`{as_typed}`: {error}")),
        };
        let bytes = match content {
            Some(content) => {
                let bytes = data::to_file(content, on_disk, file.encoding)
                    .map_err(|cause| ErrorCode::Validation.because(cause))?;
                files::write_whole(on_disk, &bytes, file.mode).map_err(failed)?;
                bytes
            }
            None if output.optional && !on_disk.exists() => return Ok(None),
            None => {
                limits::VALUE_BYTES.check(on_disk.metadata().map_err(failed)?.len() as usize)?;
                file.mode
                    .map_or(Ok(()), |mode| std::fs::set_permissions(on_disk, PermissionsExt::from_mode(mode)))
                    .map_err(failed)?;
                std::fs::read(on_disk).map_err(failed)?
            }
        };
        let (size, checksum) = (bytes.len(), Hash::of(&bytes));
        if self.travels {
            if self.keys.occurs_in(&bytes) {
                return Err(ErrorCode::Validation.because(format!("`{as_typed}` holds one of this worker's keys, which never leave it; do not declare the file, or leave the key out")));
            }
            self.written.lock().unwrap_or_else(PoisonError::into_inner).push(OutputFile {
                task: String::new(),
                path: target.path.clone(),
                chunks: packer.pack_file(&bytes),
                checksum: checksum.clone(),
                mode: on_disk.metadata().map_err(failed)?.permissions().mode() & 0o777,
                overwrites: file.overwrite || content.is_none(),
                written_at: Timestamp::default(),
            });
        }
        let checksum = file.checksum.then(|| ("checksum", checksum.as_str().into()));
        Ok(Some(Value::object(
            [("path", as_typed.as_str().into()), ("size", size.into())].into_iter().chain(checksum),
        )))
    }

    fn collected(&self) -> impl Iterator<Item = &Target> {
        self.targets.iter().filter(|target| target.is_collected)
    }

    pub fn collected_names(&self) -> Vec<&str> {
        self.collected().map(|target| target.as_typed.as_str()).collect()
    }

    /// For the cache: the content and mode of each that is there. `None` if one holds a key.
    pub fn read_collected(&self) -> Option<Vec<Option<(Bytes, u32)>>> {
        let read = |Target { on_disk, .. }: &Target| {
            let found = std::fs::read(on_disk).ok().zip(on_disk.metadata().ok());
            let found = found.map(|(bytes, about)| (Bytes::from(bytes), about.permissions().mode() & 0o777));
            found.as_ref().is_none_or(|(bytes, _)| !self.keys.occurs_in(bytes)).then_some(found)
        };
        self.collected().map(read).collect()
    }

    pub fn restore_collected(&self, found: &[Option<(Bytes, u32)>]) -> std::io::Result<()> {
        for (Target { on_disk, .. }, (bytes, mode)) in
            self.collected().zip(found).filter_map(|(target, found)| Some((target, found.as_ref()?)))
        {
            files::write_whole(on_disk, bytes, Some(*mode))?;
        }
        Ok(())
    }

    /// What must travel.
    pub fn take(&self, task: &str, written_at: Timestamp) -> Vec<OutputFile> {
        let written = std::mem::take(&mut *self.written.lock().unwrap_or_else(PoisonError::into_inner));
        written.into_iter().map(|file| OutputFile { task: task.to_owned(), written_at, ..file }).collect()
    }
}
