//! A git worktree of wf's own. All of this blocks.
//!
//! A file lock says that one is in use, so whoever makes the next can remove those that a killed process has left.

use std::{
    fs::{self, File},
    path::PathBuf,
};

use tempfile::TempDir;
use wf_backend::{
    git::{Git, full_name},
    merges::{Conflict, Work},
};

pub const PREFIX: &str = "wf-tree-";
const IN_USE: &str = "wf-in-use";

/// The repository that a project is in.
pub struct Repository {
    /// At its top.
    pub git: Git,
    /// Git's folder for all its worktrees.
    all_records: PathBuf,
    /// Of the project, from there.
    prefix: PathBuf,
}

pub struct Checkout {
    /// At its top.
    pub git: Git,
    /// The project's root in it.
    pub root: PathBuf,
    /// Git's folder for it.
    pub records: PathBuf,
    _folder: TempDir,
    _in_use: File,
}

impl Repository {
    pub fn around(git: &Git) -> Result<Self, String> {
        let found = git.run(&["rev-parse", "--show-toplevel", "--show-prefix"])?;
        let (top, prefix) = found.split_once('\n').unwrap_or((&found, ""));
        let git = Git::durable_at(top.as_ref()).with_identity();
        Ok(Self { all_records: git.own_folder()?.with_file_name("worktrees"), git, prefix: prefix.into() })
    }

    /// Under the lock.
    fn sweep(&self) {
        for entry in self.all_records.read_dir().into_iter().flatten().flatten() {
            let is_own = entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes());
            if is_own && File::open(entry.path().join(IN_USE)).map_or(true, |lock| lock.try_lock().is_ok()) {
                _ = fs::remove_dir_all(entry.path());
            }
        }
    }

    /// Removes the worktrees of processes that have died.
    pub fn tidy(&self) -> Result<(), String> {
        self.git.lock().map(|_lock| self.sweep())
    }

    /// It has no files yet.
    pub fn add_checkout(&self, folder: TempDir, commit: &str) -> Result<Checkout, String> {
        let name = format!("{PREFIX}{:012x}", fastrand::u64(..1 << 48));
        let top = folder.path().join(&name);
        let _lock = self.git.lock()?;
        self.sweep();
        self.git.run(&[
            "worktree",
            "add",
            "--quiet",
            "--detach",
            "--no-checkout",
            &top.to_string_lossy(),
            commit,
        ])?;
        let records = self.all_records.join(name);
        // The user's own checkout may be sparse.
        _ = fs::remove_file(records.join("info/sparse-checkout"));
        let in_use = File::create(records.join(IN_USE)).and_then(|file| file.lock().map(|()| file));
        Ok(Checkout {
            _in_use: in_use.map_err(|error| format!("cannot write {}: {error}", records.display()))?,
            root: top.join(&self.prefix).components().collect(),
            git: self.git.clone().moved_to(&top),
            records,
            _folder: folder,
        })
    }
}

impl Drop for Checkout {
    fn drop(&mut self) {
        let _lock = self.git.lock();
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
}
