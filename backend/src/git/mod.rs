//! The git program.

mod branches;
mod changes;

use std::{
    collections::HashSet,
    io::{Seek, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Output},
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
};

use wf_proto::environment;

pub use self::{
    branches::{Advance, full_name},
    changes::{GitChange, Refs},
};
use crate::Error;

const HEAD: &str = "HEAD";
/// A git hook that starts wf has these set, and they would lead away from a worktree.
pub const PLACE_VARIABLES: [&str; 5] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX"];

#[derive(Clone)]
pub struct Git {
    folder: PathBuf,
    variables: Vec<(&'static str, String)>,
    settings: Vec<&'static str>,
    known: Arc<Known>,
}

/// The mode and blob of one that does not exist are all zeros.
#[derive(Clone)]
pub struct FileVersion {
    pub name: String,
    pub mode: String,
    pub blob: String,
}

#[derive(Clone)]
pub struct FileChange {
    pub old: FileVersion,
    pub new: FileVersion,
}

/// "`a`, `b` and 3 more"
pub fn name_files(files: &[String]) -> String {
    const MOST_NAMED: usize = 20;
    let more = files.len().checked_sub(MOST_NAMED).filter(|more| *more > 0);
    let more = more.map(|more| format!(" and {more} more")).unwrap_or_default();
    format!("`{}`{more}", files[..files.len().min(MOST_NAMED)].join("`, `"))
}

/// What need not be asked of git twice.
#[derive(Default)]
struct Known {
    own_folder: OnceLock<PathBuf>,
    commits: Mutex<HashSet<String>>,
}

/// A remote's URL, less the token that may stand before its host.
pub fn without_login(url: &str) -> String {
    let web = url.split_once("://").filter(|(scheme, _)| scheme.starts_with("http"));
    web.and_then(|(scheme, rest)| Some(format!("{scheme}://{}", rest.split_once('@')?.1)))
        .unwrap_or_else(|| url.to_owned())
}

fn complaint(arguments: &[&str], output: &Output) -> String {
    let said =
        String::from_utf8_lossy(if output.stderr.is_empty() { &output.stdout } else { &output.stderr });
    format!("git {}: {}", arguments[0], said.trim().trim_start_matches("fatal: "))
}

impl Git {
    pub fn at(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), variables: Vec::new(), settings: Vec::new(), known: Arc::default() }
    }

    /// For commits and branches that the store is to refer to, and that must therefore be on disk.
    pub fn durable_at(folder: &Path) -> Self {
        Self {
            settings: vec!["core.fsync=loose-object,reference", "core.fsyncMethod=batch"],
            ..Self::at(folder)
        }
    }

    /// For another worktree of the same repository.
    #[must_use]
    pub fn moved_to(self, folder: &Path) -> Self {
        Self { folder: folder.to_owned(), ..self }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    #[must_use]
    pub fn with(mut self, variable: &'static str, value: impl Into<String>) -> Self {
        self.variables.push((variable, value.into()));
        self
    }

    /// It commits as wf, if git knows of no user.
    #[must_use]
    pub fn with_identity(mut self) -> Self {
        let mut strict = self.clone();
        strict.settings.push("user.useConfigOnly=true");
        if strict.run(&["var", "GIT_COMMITTER_IDENT"]).is_err() {
            self.settings.extend(["user.name=wf", "user.email=wf@localhost"]);
        }
        self
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("git");
        let settings = ["core.quotePath=false", "color.ui=false"].iter().chain(&self.settings);
        command.args(settings.flat_map(|setting| ["-c", setting])).args(arguments);
        command.current_dir(&self.folder).env("GIT_TERMINAL_PROMPT", "0").env("GIT_OPTIONAL_LOCKS", "0");
        environment::hidden().chain(PLACE_VARIABLES).for_each(|hidden| _ = command.env_remove(hidden));
        // A Ctrl-C, or the death of wf, must not leave a checkout half changed or a ref locked.
        if ["read-tree", "update-ref", "update-index"].contains(&arguments[0]) {
            command.process_group(0);
        }
        command.envs(self.variables.iter().map(|(name, value)| (name, value)));
        command
    }

    fn cannot_run(&self, error: std::io::Error) -> String {
        format!("cannot run git in {}: {error}", self.folder.display())
    }

    fn output(&self, arguments: &[&str], input: &[u8]) -> Result<Output, String> {
        tempfile::tempfile()
            .and_then(|mut file| file.write_all(input).and(file.rewind()).map(|()| file))
            .and_then(|file| self.command(arguments).stdin(file).output())
            .map_err(|error| self.cannot_run(error))
    }

    /// What it has printed. The error is git's own message.
    pub fn feed(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>, String> {
        let output = self.output(arguments, input)?;
        if output.status.success() { Ok(output.stdout) } else { Err(complaint(arguments, &output)) }
    }

    /// For a command that says "no" with the status 1: its answer, and what it has printed.
    pub fn ask(&self, arguments: &[&str]) -> Result<(bool, Vec<u8>), String> {
        let output = self.output(arguments, &[])?;
        match output.status.code() {
            Some(code @ (0 | 1)) => Ok((code == 0, output.stdout)),
            _ => Err(complaint(arguments, &output)),
        }
    }

    /// Without the last line's end.
    pub fn run(&self, arguments: &[&str]) -> Result<String, String> {
        self.run_on(arguments, "")
    }

    pub fn run_on(&self, arguments: &[&str], input: &str) -> Result<String, String> {
        let printed = self.feed(arguments, input.as_bytes())?;
        Ok(String::from_utf8_lossy(printed.strip_suffix(b"\n").unwrap_or(&printed)).into_owned())
    }

    /// For a command with `-z`.
    pub fn names(&self, arguments: &[&str]) -> Result<Vec<String>, String> {
        Ok(self.run(arguments)?.split('\0').filter(|name| !name.is_empty()).map(str::to_owned).collect())
    }

    /// `None` before the first commit.
    pub fn head(&self) -> Option<String> {
        self.run(&["rev-parse", "--verify", "--quiet", HEAD]).ok()
    }

    /// `None` if a commit is checked out, and no branch.
    pub fn branch(&self) -> Option<String> {
        Some(self.run(&["symbolic-ref", "--quiet", HEAD]).ok()?.strip_prefix("refs/heads/")?.to_owned())
    }

    fn known_commits(&self) -> MutexGuard<'_, HashSet<String>> {
        self.known.commits.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn has(&self, commit: &str) -> bool {
        let is_known = self.known_commits().contains(commit);
        let is_here = is_known || self.run(&["cat-file", "-e", commit]).is_ok();
        self.known_commits().extend(is_here.then(|| commit.to_owned()));
        is_here
    }

    /// Takes in a pack. Its `commit` appears last, so that even after a crash, whoever finds that finds all of it.
    pub fn unpack(&self, pack: &[u8], commit: &str) -> Result<(), String> {
        // Each pack slows every later command, so few objects are kept loose, as git itself does.
        const MOST_LOOSE: u32 = 100;
        if pack
            .get(8..)
            .and_then(<[u8]>::first_chunk)
            .is_none_or(|count| u32::from_be_bytes(*count) > MOST_LOOSE)
        {
            return self.feed(&["index-pack", "--stdin"], pack).map(drop);
        }
        let objects = self.own_folder()?.with_file_name("objects");
        let unwritable = |error: std::io::Error| format!("cannot write in {}: {error}", objects.display());
        let aside =
            tempfile::Builder::new().prefix("tmp_objdir-wf").tempdir_in(&objects).map_err(unwritable)?;
        self.clone()
            .with("GIT_OBJECT_DIRECTORY", aside.path().to_string_lossy())
            .feed(&["unpack-objects", "-q"], pack)?;
        let folders = aside.path().read_dir().map_err(unwritable)?.flatten();
        let mut files: Vec<PathBuf> =
            folders.flat_map(|it| it.path().read_dir()).flatten().flatten().map(|it| it.path()).collect();
        files.sort_by_key(|file| file.ends_with(&commit[2..]));
        for file in files {
            let place = objects.join(file.strip_prefix(aside.path()).unwrap_or(&file));
            place
                .parent()
                .map_or(Ok(()), std::fs::create_dir_all)
                .and_then(|()| std::fs::rename(&file, &place))
                .map_err(unwritable)?;
        }
        Ok(())
    }

    /// Whether `later` is `commit`, or has it in its history.
    pub fn is_in(&self, commit: &str, later: &str) -> bool {
        commit == later || self.run(&["merge-base", "--is-ancestor", commit, later]).is_ok()
    }

    /// It moves no ref, and runs no hook.
    pub fn commit(&self, tree: &str, parent: &str, message: &str) -> Result<String, String> {
        let commit =
            self.run_on(&["commit-tree", tree, "-p", parent], &format!("{}\n", message.replace('\0', "")))?;
        self.known_commits().insert(commit.clone());
        Ok(commit)
    }

    /// Renames are followed. `options` may narrow them down.
    pub fn changes(&self, from: &str, to: &str, options: &[&str]) -> Result<Vec<FileChange>, String> {
        let listed =
            self.names(&[&["diff-tree", "-r", "-z", "--raw", "-M"], options, &[from, to]].concat())?;
        let (mut parts, mut changes) = (listed.into_iter(), Vec::new());
        while let Some((about, name)) = parts.next().zip(parts.next()) {
            let [old_mode, new_mode, old, new, status] = about[1..].split(' ').collect::<Vec<_>>()[..] else {
                continue;
            };
            let new_name =
                if status.starts_with('R') { parts.next().unwrap_or_default() } else { name.clone() };
            let version =
                |name, mode: &str, blob: &str| FileVersion { name, mode: mode.into(), blob: blob.into() };
            changes.push(FileChange {
                old: version(name, old_mode, old),
                new: version(new_name, new_mode, new),
            });
        }
        Ok(changes)
    }

    /// `None` if there is no such version.
    pub fn content(&self, version: &FileVersion) -> Option<Vec<u8>> {
        self.feed(&["cat-file", "blob", &version.blob], &[]).ok()
    }

    /// Does `work` with an index of its own, which holds `tree`.
    pub fn with_index_of<T>(
        &self,
        tree: &str,
        work: impl FnOnce(&Self) -> Result<T, String>,
    ) -> Result<T, String> {
        let folder = tempfile::tempdir().map_err(|error| self.cannot_run(error))?;
        let git = self.clone().with("GIT_INDEX_FILE", folder.path().join("index").to_string_lossy());
        git.run(&["read-tree", "--no-sparse-checkout", tree]).and_then(|_| work(&git))
    }

    /// Of the commits that lead from `base` to `head`, oldest first.
    pub fn messages(&self, base: &str, head: &str) -> Result<String, String> {
        let plainly =
            ["log", "--reverse", "--first-parent", "--no-merges", "--no-show-signature", "--format=%B"];
        let listed =
            (base != head).then(|| self.run(&[&plainly[..], &[&format!("{base}..{head}")]].concat()));
        Ok(listed.transpose()?.unwrap_or_default().trim().to_owned())
    }

    pub fn changed_files(&self, from: &str, to: &str) -> Result<Vec<String>, String> {
        self.names(&["diff-tree", "-r", "-z", "--name-only", from, to])
    }

    /// Does `work` on another thread, where it goes on even if this is dropped.
    pub async fn aside<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T, String> + Send + 'static,
    ) -> Result<T, Error> {
        let git = self.clone();
        let done = tokio::task::spawn_blocking(move || work(&git)).await;
        done.unwrap_or_else(|error| Err(error.to_string())).map_err(Error::Git)
    }
}
