//! A git worktree of wf's own. All of this blocks.
//!
//! A file lock says that one is in use, so whoever makes the next can remove those that a killed process has left.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    path::{Path, PathBuf},
};

use tempfile::TempDir;
use wf_backend::{
    files::holds_secrets,
    git::{Git, full_name},
    merges::{Conflict, Work},
};

const PREFIX: &str = "wf-tree-";
const IN_USE: &str = "wf-in-use";

/// The repository that a project is in.
pub struct Repository {
    /// At its top.
    pub git: Git,
    own_folder: PathBuf,
    /// Of the project, from there.
    prefix: PathBuf,
    /// Commits that are known to be here.
    pub seen: std::sync::Mutex<BTreeSet<String>>,
}

pub struct Checkout {
    /// At its top.
    pub git: Git,
    /// The project's root in it.
    pub root: PathBuf,
    /// Git's folder for it.
    pub records: PathBuf,
    own_folder: PathBuf,
    _folder: TempDir,
    _in_use: File,
}

impl Repository {
    pub fn around(git: &Git) -> Result<Self, String> {
        let found = git.run(&["rev-parse", "--show-toplevel", "--show-prefix"])?;
        let (top, prefix) = found.split_once('\n').unwrap_or((&found, ""));
        let git = Git::durable_at(top.as_ref()).with_identity();
        Ok(Self { own_folder: git.own_folder()?, git, prefix: prefix.into(), seen: Default::default() })
    }

    fn sweep(all_records: &Path) {
        for entry in all_records.read_dir().into_iter().flatten().flatten() {
            let is_own = entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes());
            if is_own && File::open(entry.path().join(IN_USE)).map_or(true, |lock| lock.try_lock().is_ok()) {
                _ = fs::remove_dir_all(entry.path());
            }
        }
    }

    /// Removes the worktrees of processes that have died.
    pub fn tidy(&self) -> Result<(), String> {
        Git::lock_in(&self.own_folder).map(|_lock| Self::sweep(&self.own_folder.with_file_name("worktrees")))
    }

    /// It has no files yet.
    pub fn add_checkout(&self, folder: TempDir, commit: &str) -> Result<Checkout, String> {
        let name = format!("{PREFIX}{:012x}", fastrand::u64(..1 << 48));
        let (top, all_records) = (folder.path().join(&name), self.own_folder.with_file_name("worktrees"));
        let _lock = Git::lock_in(&self.own_folder)?;
        Self::sweep(&all_records);
        self.git.run(&[
            "worktree",
            "add",
            "--quiet",
            "--detach",
            "--no-checkout",
            &top.to_string_lossy(),
            commit,
        ])?;
        let records = all_records.join(name);
        let in_use = File::create(records.join(IN_USE)).and_then(|file| file.lock().map(|()| file));
        Ok(Checkout {
            _in_use: in_use.map_err(|error| format!("cannot write {}: {error}", records.display()))?,
            root: top.join(&self.prefix).components().collect(),
            git: self.git.clone().moved_to(&top),
            records,
            own_folder: self.own_folder.clone(),
            _folder: folder,
        })
    }
}

impl Drop for Checkout {
    fn drop(&mut self) {
        let _lock = Git::lock_in(&self.own_folder);
        _ = fs::remove_dir_all(&self.records);
    }
}

impl Checkout {
    pub fn lay_out(&self, commit: &str) -> Result<(), String> {
        self.git.run(&["reset", "--quiet", "--hard", "--no-recurse-submodules", commit]).map(drop)
    }

    pub fn detach(&self, commit: &str) -> Result<(), String> {
        self.git.run(&["update-ref", "--no-deref", "HEAD", commit]).map(drop)
    }

    pub fn attach(&self, branch: &str, commit: &str) -> Result<(), String> {
        self.git.run(&["update-ref", &full_name(branch), commit])?;
        self.git.run(&["symbolic-ref", "HEAD", &full_name(branch)]).map(drop)
    }

    /// What the task had not committed is uncommitted again. With a `conflict`, git shows its files as unmerged.
    pub fn restore(&self, work: &Work, conflict: Option<&Conflict>) -> Result<(), String> {
        self.lay_out(&work.head)?;
        let Some(conflict) = conflict else {
            let uncommit =
                || self.git.run(&["reset", "--quiet", "--intent-to-add", &work.committed]).map(drop);
            return if work.head == work.committed { Ok(()) } else { uncommit() };
        };
        self.detach(&work.committed)?;
        let removals = conflict.files.iter().map(|file| format!("0 {}\t{file}", "0".repeat(work.head.len())));
        let lines: String = removals.chain(conflict.stages.iter().cloned()).map(|line| line + "\0").collect();
        self.git.run_on(&["update-index", "-z", "--index-info"], &lines).map(drop)
    }

    /// All that is here now, and the new files that were left out since they hold secrets. The task sees nothing of this.
    pub fn snapshot(&self, earlier: &Work, title: &str) -> Result<(Work, Vec<String>), String> {
        let mut secret = self.git.names(&["ls-files", "-z", "--others", "--exclude-standard"])?;
        secret.retain(|name| holds_secrets(&self.git.folder().join(name)));
        // A link keeps the index's time, by which git tells a file that has changed within the same second.
        let index = self.records.join("wf-index");
        _ = fs::remove_file(&index);
        _ = fs::hard_link(self.records.join("index"), &index);
        let git = self.git.clone().with("GIT_INDEX_FILE", index.to_string_lossy());
        let paths: String = secret.iter().map(|name| format!(":(exclude,literal){name}\0")).collect();
        git.run_on(
            &["add", "--all", "--pathspec-from-file=-", "--pathspec-file-nul"],
            &format!(".\0{paths}"),
        )?;
        let (tree, found) = (git.run(&["write-tree"])?, git.run(&["rev-parse", "HEAD", "HEAD^{tree}"])?);
        let (committed, committed_tree) = found.split_once('\n').unwrap_or_default();
        if (&*tree, committed) == (&*earlier.tree, &*earlier.committed) {
            return Ok((earlier.clone(), secret));
        }
        let head =
            if tree == committed_tree { committed.into() } else { git.commit(&tree, committed, title)? };
        Ok((
            Work { base: earlier.base.clone(), committed: committed.into(), head, tree, ..Work::default() },
            secret,
        ))
    }
}
