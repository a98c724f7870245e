//! The files that a task declares as outputs. Where a `file` goes is settled before the task runs.

use std::{
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Mutex,
};

use bytes::Bytes;
use wf_backend::{Guard, Txn, files, git::Git, layout};
use wf_proto::{ErrorCode, Hash, OutputFile, Packed, Packer, TaskError, TaskStatus, Value, codec, limits};
use wf_workflow::{
    Gathering, data, normalize,
    plan::{FileOutput, Output, parent_path},
};

use crate::{attempt::Attempt, locked};

#[derive(Default)]
pub struct OutputFiles {
    /// For each `file` output, by its index.
    targets: Vec<(usize, Target)>,
    /// What must travel.
    pub written: Mutex<Vec<OutputFile>>,
}

pub struct Target {
    pub as_typed: String,
    /// From the project's root, or absolute.
    pub path: PathBuf,
    pub on_disk: PathBuf,
}

impl Target {
    fn failure(&self, error: std::io::Error) -> TaskError {
        match error.kind() {
            std::io::ErrorKind::NotFound => ErrorCode::NotFound
                .because(format!("the task left no file `{}`; `optional: true` allows that", self.as_typed)),
            _ => ErrorCode::Execution.because(format!("`{}`: {error}", self.as_typed)),
        }
    }

    fn refusal(&self, cause: &str) -> TaskError {
        ErrorCode::InvalidInput.because(format!("`{}` {cause}", self.as_typed))
    }

    pub fn write(&self, bytes: &[u8], mode: Option<u32>) -> Result<(), TaskError> {
        files::write_whole(&self.on_disk, bytes, mode).map_err(|error| self.failure(error))
    }
}

impl Attempt<'_> {
    /// `as_typed` is from the workflow's folder.
    pub fn locate(&self, as_typed: &str) -> Result<Target, TaskError> {
        let path = match Path::new(as_typed) {
            absolute if absolute.is_absolute() && !self.place.is_copy() && !as_typed.contains("/../") => {
                Some(absolute.to_owned())
            }
            relative => normalize(&self.plan.folder(self.delivery.node).join(relative)).filter(|path| {
                relative.is_relative()
                    && (path == Path::new("") || files::is_safely_within(&self.place.work, path))
            }),
        };
        let outside =
            || format!("`{as_typed}` is not among the project's own files; give a path inside the project");
        let path = path.ok_or_else(|| ErrorCode::InvalidInput.because(outside()))?;
        Ok(Target { as_typed: as_typed.into(), on_disk: self.place.work.join(&path), path })
    }

    /// Notes that the run writes these, so that an attempt after a crash may replace what this one leaves. Each comes with
    /// whether it may replace a file that the run has not written.
    pub async fn claim_files(&self, targets: Vec<(&Target, bool)>) -> Result<(), TaskError> {
        let (store, table, mut intent) =
            (&self.worker.backend.store, layout::written(self.run), Txn::default());
        for (target, overwrites) in targets {
            let key = target.path.to_string_lossy();
            if !overwrites
                && target.on_disk.exists()
                && self.stored(|| store.get::<()>(&table, &key)).await?.is_none()
            {
                return Err(target.refusal(
                    "exists, and this run has not written it; move it away, or add `overwrite: true`",
                ));
            }
            // A document or package cannot say `overwrite`, so what it replaces is kept.
            if self.node.section.is_some() && !self.place.is_copy() && target.on_disk.is_file() {
                files::keep_copy(&self.place.work, &target.path, &self.worker.state_dir, self.run)
                    .map_err(|error| target.failure(error))?;
            }
            intent.put(&table, key, &());
        }
        self.stored(|| store.commit(intent.clone())).await.map(drop)
    }

    pub async fn reserve_files(&mut self) -> Result<(), TaskError> {
        for (index, output) in self.node.outputs.iter().enumerate() {
            let Some(file) = &output.file else { continue };
            let target = file
                .path
                .path(&self.context.root())
                .and_then(|path| self.locate(&self.log.mask().text(&path)));
            let target = target.map_err(|error| output.at_fault(error))?;
            self.reserve(output, file, &target).await.map_err(|error| output.at_fault(error))?;
            self.files.targets.push((index, target));
        }
        Ok(())
    }

    async fn reserve(&self, output: &Output, file: &FileOutput, target: &Target) -> Result<(), TaskError> {
        let folder = target.on_disk.parent().unwrap_or(&target.on_disk);
        if !file.create_dirs && !folder.is_dir() {
            return Err(target.refusal("is in a folder that does not exist, and `create_dirs` is false"));
        } else if output.source.is_none() && !output.optional {
            std::fs::create_dir_all(folder).map_err(|error| target.failure(error))?;
        }
        if self.node.worktree.is_some() && target.path.is_relative() {
            let (git, path) = (Git::at(&self.place.work), target.path.to_string_lossy().into_owned());
            let asking =
                tokio::task::spawn_blocking(move || git.ask(&["check-ignore", "--quiet", "--", &path]));
            if let Ok(Ok((true, _))) = asking.await {
                let cause = "is ignored by git, so it would go with the worktree; take it out of .gitignore, or have a later task write it";
                return Err(target.refusal(cause));
            }
        }
        let is_item = self
            .node
            .parent
            .map(|parent| &self.plan.nodes[parent])
            .is_some_and(|parent| parent.map().is_some() && !parent.is_sequence());
        if is_item && !file.overwrite && output.when.is_none() && self.node.worktree.is_none() {
            self.claim_among_items(target).await?;
        }
        self.claim_files(vec![(target, file.overwrite)]).await
    }

    /// Of two items of a map that are to write one file, only the last would be left in it.
    async fn claim_among_items(&self, target: &Target) -> Result<(), TaskError> {
        let (backend, own, table) = (&self.worker.backend, self.site.path, layout::written(self.run));
        let key = format!("{}\n{}", target.path.display(), parent_path(own).unwrap_or_default());
        let record = self.stored(|| backend.task(self.run, own)).await?.unwrap_or_default();
        loop {
            let found =
                self.stored(|| backend.store.get_all(&table, vec![key.clone()])).await?.pop().flatten();
            let writer = found.as_deref().and_then(|bytes| codec::decode::<(String, u32)>(bytes).ok());
            if let Some((other, generation)) = writer.filter(|(other, _)| other != own)
                && let Some(its) = self.stored(|| backend.task(self.run, &other)).await?
                // A resume may have given that place to other work.
                && its.generation == generation
                && matches!(its.status, TaskStatus::Ready | TaskStatus::Completed)
            {
                let cause = format!(
                    "is also the file of `{other}`; give each item its own, or add `overwrite: true`"
                );
                return Err(target.refusal(&cause));
            }
            let mut txn = Txn::guarded([Guard::unchanged(&table, &key, found)]);
            txn.put(&table, &key, &(own, record.generation));
            if self.stored(|| backend.store.commit(txn.clone())).await? {
                return Ok(());
            }
        }
    }

    /// Those of a task whose outputs are data and files alone.
    pub fn plain_outputs(&self, result: &Value, packer: &mut Packer) -> Result<Packed, TaskError> {
        if self.files.targets.is_empty() {
            return self.node.pack_outputs(result, packer);
        }
        let mut all = Gathering::of(result);
        for output in &self.node.outputs {
            all.add(output, self.plain_output(output, &all, packer), packer)?;
        }
        all.pack(packer)
    }

    /// Writes the output's file, or collects it, if it has one.
    pub fn plain_output(
        &self,
        output: &Output,
        all: &Gathering,
        packer: &mut Packer,
    ) -> Result<Option<Value>, TaskError> {
        let target =
            self.files.targets.iter().find(|(index, _)| self.node.outputs[*index].name == output.name);
        let Some((file, (_, target))) = output.file.as_ref().zip(target) else { return all.find(output) };
        let bytes = if output.source.is_some() {
            let Some(content) = all.find(output)?.filter(|content| !(output.optional && content.is_null()))
            else {
                return Ok(None);
            };
            let bytes = data::to_file(&content, &target.on_disk, file.encoding)
                .map_err(|cause| ErrorCode::Validation.because(cause))?;
            target.write(&bytes, file.mode).map(|()| bytes)?
        } else if output.optional && !target.on_disk.exists() {
            return Ok(None);
        } else {
            let set_mode = |mode| std::fs::set_permissions(&target.on_disk, PermissionsExt::from_mode(mode));
            file.mode.map_or(Ok(()), set_mode).map_err(|error| target.failure(error))?;
            self.read_left(target)?
        };
        let about = self.declare(target, &bytes, file.overwrite, packer)?;
        let shown = about.fields().filter(|(name, _)| file.checksum || &***name != "checksum");
        Ok(Some(Value::object(shown.map(|(name, value)| (&**name, value.clone())))))
    }

    /// A file that the task has written itself.
    pub fn read_left(&self, target: &Target) -> Result<Vec<u8>, TaskError> {
        limits::VALUE_BYTES
            .check(target.on_disk.metadata().map_err(|error| target.failure(error))?.len() as usize)?;
        std::fs::read(&target.on_disk).map_err(|error| target.failure(error))
    }

    /// Has a file that is on the disk travel, if the run works in a copy. Returns `{path, size, checksum}`.
    pub fn declare(
        &self,
        target: &Target,
        bytes: &[u8],
        overwrites: bool,
        packer: &mut Packer,
    ) -> Result<Value, TaskError> {
        let checksum = Hash::of(bytes);
        if self.place.is_copy() {
            if self.log.mask().occurs_in(bytes) {
                let cause = "holds one of this worker's keys, which never leave it; do not declare the file, or leave the key out";
                return Err(TaskError { code: ErrorCode::Validation, ..target.refusal(cause) });
            }
            locked(&self.files.written).push(OutputFile {
                task: self.site.path.to_owned(),
                path: target.path.clone(),
                chunks: packer.pack_file(bytes),
                checksum: checksum.clone(),
                mode: target.on_disk.metadata().map_err(|error| target.failure(error))?.permissions().mode()
                    & 0o777,
                overwrites,
                written_at: self.now(),
            });
        }
        Ok(Value::object([
            ("path", target.as_typed.as_str().into()),
            ("size", bytes.len().into()),
            ("checksum", checksum.as_str().into()),
        ]))
    }

    /// The `file` outputs that the task writes, and not wf.
    fn collected(&self) -> impl Iterator<Item = (&Output, &Target)> {
        let all = self.files.targets.iter().map(|(index, target)| (&self.node.outputs[*index], target));
        all.filter(|(output, _)| output.source.is_none())
    }

    /// Those that are there. It is an error if one that is required is not.
    pub fn collected_files(&self) -> Result<Vec<PathBuf>, TaskError> {
        let each = self.collected().filter_map(|(output, target)| match target.on_disk.metadata() {
            Ok(_) => Some(Ok(target.path.clone())),
            Err(_) if output.optional || output.when.is_some() => None,
            Err(error) => Some(Err(output.at_fault(target.failure(error)))),
        });
        each.collect()
    }

    pub fn collected_names(&self) -> Vec<&str> {
        self.collected().map(|(_, target)| target.as_typed.as_str()).collect()
    }

    /// For the cache: the content and mode of each that is there. `None` if one holds a key.
    pub fn read_collected(&self) -> Option<Vec<Option<(Bytes, u32)>>> {
        let read = |(_, Target { on_disk, .. }): (_, &Target)| {
            let found = std::fs::read(on_disk).ok().zip(on_disk.metadata().ok());
            let found = found.map(|(bytes, about)| (Bytes::from(bytes), about.permissions().mode() & 0o777));
            found.as_ref().is_none_or(|(bytes, _)| !self.log.mask().occurs_in(bytes)).then_some(found)
        };
        self.collected().map(read).collect()
    }

    pub fn restore_collected(&self, found: &[Option<(Bytes, u32)>]) -> Result<(), TaskError> {
        let mut each =
            self.collected().zip(found).filter_map(|((_, target), found)| Some((target, found.as_ref()?)));
        each.try_for_each(|(target, (bytes, mode))| target.write(bytes, Some(*mode)))
    }
}
