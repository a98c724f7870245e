//! Which files an agent's file tools may touch: those in the project, less its secrets and what git and wf keep there.

use std::{
    fs::FileType,
    path::{Path, PathBuf},
};

use wf_backend::files::holds_secrets;
use wf_workflow::package;

use crate::attempt::Attempt;

#[derive(Clone)]
pub struct Confines {
    /// Both with links resolved.
    pub root: PathBuf,
    state: PathBuf,
    is_copy: bool,
    is_for_package: bool,
    /// The largest files that may be read and written, in bytes.
    pub limits: (Option<u64>, Option<u64>),
}

fn is_kept(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(".git"))
        || path.ends_with(".wf/state")
        || holds_secrets(path)
}

impl Confines {
    pub fn of(attempt: &Attempt<'_>) -> Self {
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
        Self {
            root: real(&attempt.place.work),
            state: real(&attempt.worker.state_dir),
            is_copy: attempt.place.is_copy(),
            is_for_package: attempt.node.prompt().is_some_and(|prompt| prompt.route.is_some()),
            limits: attempt
                .node
                .prompt()
                .and_then(|prompt| prompt.agent())
                .map(|agent| agent.file_limits)
                .unwrap_or_default(),
        }
    }

    /// `path` is absolute, and inside the root.
    fn is_protected(&self, path: &Path) -> bool {
        (path.starts_with(&self.state) && self.state.starts_with(&self.root))
            || path.ancestors().take_while(|outer| *outer != self.root).any(is_kept)
    }

    /// Where `typed` really leads, which need not exist yet.
    pub fn resolve(&self, typed: &str) -> Result<PathBuf, String> {
        let own = Path::new(typed).strip_prefix(&self.root).ok().and_then(Path::to_str).unwrap_or(typed);
        let path = match self.is_for_package {
            true => package::project_path(own).filter(|path| package::is_open_to_packages(&self.root, path)),
            false => Some(typed.into()),
        };
        let path = path.ok_or_else(|| format!("`{typed}` is none of the project's own files"))?;
        let (whole, outside) = (self.root.join(path), || format!("`{typed}` is outside the project"));
        // A link that leads nowhere counts as there, and then cannot be resolved.
        let there = whole.ancestors().find(|outer| outer.symlink_metadata().is_ok()).ok_or_else(outside)?;
        let rest = whole
            .strip_prefix(there)
            .ok()
            .filter(|rest| rest.iter().all(|part| part != ".."))
            .ok_or_else(outside)?;
        let mut real = there.canonicalize().map_err(|_| outside())?;
        real.extend(rest);
        if !real.starts_with(&self.root) {
            Err(outside())
        } else if self.is_protected(&real) || holds_secrets(&whole) {
            Err(format!("`{typed}` is off limits: it holds secrets, or belongs to git or wf"))
        } else {
            Ok(real)
        }
    }

    pub fn relative<'p>(&self, real: &'p Path) -> &'p Path {
        real.strip_prefix(&self.root).unwrap_or(real)
    }

    /// It follows no link, and passes over what is protected.
    pub fn walker(&self, start: &Path, heeds_ignores: bool) -> ignore::WalkBuilder {
        let (state, mut walker) = (self.state.clone(), ignore::WalkBuilder::new(start));
        // A copy lies in a cache, whose surroundings say nothing about the project.
        walker
            .hidden(false)
            .ignore(false)
            .require_git(false)
            .git_global(!self.is_copy)
            .parents(start != self.root);
        if heeds_ignores {
            walker.add_custom_ignore_filename(".wfignore")
        } else {
            walker.standard_filters(false)
        };
        walker.filter_entry(move |entry| {
            entry.file_name() != "__pycache__" && !is_kept(entry.path()) && entry.path().as_os_str() != state
        });
        walker
    }

    /// The plain files under `start`, sorted.
    pub fn walk(&self, start: &Path, heeds_ignores: bool) -> impl Iterator<Item = PathBuf> + use<> {
        let files = self
            .walker(start, heeds_ignores)
            .sort_by_file_name(Ord::cmp)
            .build()
            .flatten()
            .filter(|entry| entry.file_type().as_ref().is_some_and(FileType::is_file));
        files.map(ignore::DirEntry::into_path)
    }
}
