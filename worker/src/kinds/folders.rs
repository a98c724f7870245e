//! `files` and `directory`, and changes to a file that several tasks share.

use std::path::{Path, PathBuf};

use wf_backend::{Txn, files::holds_secrets};
use wf_proto::{ErrorCode, Hash, Packer, Value};
use wf_workflow::{
    data, decode_text,
    kinds::{Given, OutputKind},
    normalize,
    plan::Encoding,
};

use super::{Done, code::glob_set, outputs::Parcel, unfit};
use crate::{attempt::Attempt, output_files::Target, tools::Confines};

fn base_of(given: &Given) -> &str {
    given.maybe("base_path").or(given.maybe("path")).unwrap_or(".")
}

fn inside(base: &str, name: &Path) -> String {
    Path::new(base)
        .join(name)
        .components()
        .filter(|part| *part != std::path::Component::CurDir)
        .collect::<PathBuf>()
        .to_string_lossy()
        .into_owned()
}

impl Attempt<'_> {
    /// The files that the task has left for such an output.
    pub(super) fn listed(&self, kind: OutputKind, given: &Given) -> Done<Vec<Target>> {
        let (base, globs) = (base_of(given), glob_set(&given.texts("pattern"), false)?);
        let folder = self.locate(base)?.on_disk;
        // A folder that is named counts even if git ignores it, as it does most results.
        let mut walker = Confines::of(self).walker(&folder, folder == self.site.folder);
        walker
            .sort_by_file_name(Ord::cmp)
            .max_depth((kind == OutputKind::Directory && !given.flag("recursive", true)).then_some(1));
        let files =
            walker.build().flatten().filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
        let names = files.filter_map(|entry| Some(entry.path().strip_prefix(&folder).ok()?.to_owned()));
        names
            .filter(|name| globs.is_empty() || globs.is_match(name))
            .map(|name| Ok(self.locate(&inside(base, &name))?))
            .collect()
    }

    pub(super) async fn files_output(
        &self,
        Parcel { output, given, value, .. }: &Parcel<'_>,
        packer: &mut Packer,
    ) -> Done {
        let (base, mut files) = (base_of(given), Vec::new());
        if output.source.is_none() {
            for target in self.listed(OutputKind::Files, given)? {
                files.push(self.declare(&target, &self.read_left(&target)?, true, packer)?);
            }
        } else {
            let named: Vec<(String, &Value)> = match value {
                Value::Object(all) => all.iter().map(|(name, content)| (name.to_string(), content)).collect(),
                Value::List(all)
                    if all
                        .iter()
                        .all(|file| file.at("path").as_str().is_some() && file.get("content").is_some()) =>
                {
                    all.iter().map(|file| (file.at("path").to_string(), file.at("content"))).collect()
                }
                _ => {
                    return unfit("files are a mapping of paths to contents, or a list of `{path, content}`");
                }
            };
            let (globs, mut ready) = (glob_set(&given.texts("pattern"), false)?, Vec::new());
            for (name, content) in named {
                let path = normalize(Path::new(&name))
                    .filter(|path| !name.starts_with('/') && path != Path::new(""));
                let Some(path) =
                    path.filter(|path| (globs.is_empty() || globs.is_match(path)) && !holds_secrets(path))
                else {
                    return unfit(format!("`{name}` is not a file that `base_path` and `pattern` allow"));
                };
                let target = self.locate(&inside(base, &path))?;
                ready.push((data::to_file(content, &path, Encoding::Text).or_else(unfit)?, target));
            }
            let mut paths: Vec<&Path> = ready.iter().map(|(_, target)| &*target.path).collect();
            paths.sort();
            if let Some(pair) = paths.windows(2).find(|pair| pair[1].starts_with(pair[0])) {
                return unfit(format!(
                    "`{}` is named twice, or as both a file and a folder",
                    pair[0].display()
                ));
            }
            let overwrites = given.flag("overwrite", false);
            self.claim_files(ready.iter().map(|(_, target)| (target, overwrites)).collect()).await?;
            for (bytes, target) in ready {
                target.write(&bytes, None)?;
                files.push(self.declare(&target, &bytes, overwrites, packer)?);
            }
        }
        if files.is_empty() && output.source.is_none() && !output.optional {
            return unfit(format!("the task left no such file in `{base}`; `optional: true` allows that"));
        }
        Ok(Value::object([
            ("base_path", base.into()),
            ("count", files.len().into()),
            ("files", given.flag("manifest", true).then_some(files).into()),
        ]))
    }

    pub(super) fn directory_output(&self, Parcel { given, .. }: &Parcel<'_>, packer: &mut Packer) -> Done {
        let base = base_of(given);
        std::fs::create_dir_all(self.locate(base)?.on_disk)
            .map_err(|error| ErrorCode::Execution.because(format!("`{base}`: {error}")))?;
        let describe = |target: Target| {
            let bytes = self.read_left(&target)?;
            let about = self.declare(&target, &bytes, true, packer)?;
            let content = given
                .flag("include_contents", false)
                .then(|| ("content", self.log.mask().value(decode_text(&bytes).ok().into())));
            Ok(Value::object(about.fields().map(|(name, value)| (&**name, value.clone())).chain(content)))
        };
        let files = self.listed(OutputKind::Directory, given)?.into_iter().map(describe).collect::<Done>()?;
        Ok(Value::object([("path", base.into()), ("files", files)]))
    }

    /// Delivers an output by `work`, which may change `file` in place. In a copy of the project, that file is stored by
    /// the same write that notes the delivery; and if another worker has stored one first, the work is done again on that.
    pub(super) async fn change_file<F>(&self, key: &Hash, file: Option<&Path>, work: impl Fn() -> F) -> Done
    where
        F: Future<Output = Done<(Value, Txn)>>,
    {
        let shared = file
            .filter(|_| self.place.is_copy())
            .and_then(|file| normalize(file.strip_prefix(&self.place.work).ok()?));
        let Some(path) = shared else {
            let (value, txn) = work().await?;
            self.keep_with(key, &value, txn).await?;
            return Ok(value);
        };
        let _alone = self.worker.editing.lock().await;
        let _writing = self.begin_writing().await?;
        loop {
            let (value, also) = work().await?;
            let commit = |mut txn: Txn| {
                txn.extend(also.clone());
                self.keep_with(key, &value, txn)
            };
            if self.share_files(std::slice::from_ref(&path), commit).await?.is_empty() {
                return Ok(value);
            }
        }
    }
}
