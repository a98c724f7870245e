//! Moving a branch by compare-and-swap, along with the folder in which it is checked out.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use super::Git;

/// Editors run git all the time, and hold its locks for a moment.
const TRIES: u32 = 20;
const PAUSE: Duration = Duration::from_millis(50);

#[derive(Debug, PartialEq)]
pub enum Advance {
    Moved,
    /// The branch is no longer where it was.
    Stale,
    /// These files have changes that are not committed, in that folder.
    InTheWay(PathBuf, Vec<String>),
}

pub fn full_name(branch: &str) -> String {
    format!("refs/heads/{branch}")
}

impl Git {
    /// The folder for wf's own files, which all worktrees of the repository share.
    pub fn own_folder(&self) -> Result<PathBuf, String> {
        let common = self.run(&["rev-parse", "--path-format=absolute", "--git-common-dir"])?;
        let folder = Path::new(&common).join("wf");
        std::fs::create_dir_all(&folder).map_err(|error| format!("cannot write {common}: {error}"))?;
        Ok(folder)
    }

    /// For whatever adds, removes or lists worktrees: git trips over one that is half made.
    pub fn lock_in(own_folder: &Path) -> Result<File, String> {
        File::create(own_folder.join("lock"))
            .and_then(|file| file.lock().map(|()| file))
            .map_err(|error| format!("cannot lock {}: {error}", own_folder.display()))
    }

    pub fn tip(&self, branch: &str) -> Option<String> {
        self.run(&["show-ref", "--verify", "--hash", &full_name(branch)]).ok()
    }

    /// Under the lock.
    fn checkout_of(&self, branch: &str) -> Result<Option<PathBuf>, String> {
        let folder = self.run(&["for-each-ref", "--format=%(worktreepath)", &full_name(branch)])?;
        Ok(Some(PathBuf::from(folder)).filter(|folder| folder.is_dir()))
    }

    /// Brings what the branch of `remote` holds, and moves no ref.
    pub fn fetch(&self, remote: &str, branch: &str) -> Result<(), String> {
        let _lock = Self::lock_in(&self.own_folder()?)?;
        let quietly = ["--quiet", "--no-tags", "--no-write-fetch-head", "--no-auto-gc", "--refmap="];
        self.run(
            &[&["fetch", "--no-recurse-submodules"][..], &quietly, &["--", remote, &full_name(branch)]]
                .concat(),
        )
        .map(drop)
    }

    pub fn remote_tip(&self, remote: &str, branch: &str) -> Result<Option<String>, String> {
        let (name, listed) = (full_name(branch), self.run(&["ls-remote", "--", remote, &full_name(branch)])?);
        let mut refs = listed.lines().filter_map(|line| line.split_once('\t'));
        Ok(refs.find(|(_, found)| *found == name).map(|(commit, _)| commit.to_owned()))
    }

    /// [`Git::advance`] on a remote. `to` comes after `from`, so nothing is ever forced.
    pub fn push(&self, remote: &str, branch: &str, from: &str, to: &str) -> Result<Advance, String> {
        let name = full_name(branch);
        let (lease, refspec) = (format!("--force-with-lease={name}:{from}"), format!("{to}:{name}"));
        match self.run(&["push", "--quiet", "--no-follow-tags", &lease, "--", remote, &refspec]) {
            Ok(_) => Ok(Advance::Moved),
            Err(_) if self.remote_tip(remote, branch)?.as_deref() != Some(from) => Ok(Advance::Stale),
            Err(cause) => Err(cause),
        }
    }

    /// `Stale` unless the branch is behind `to`.
    pub fn fast_forward(&self, branch: &str, to: &str) -> Result<Advance, String> {
        let from = self.tip(branch).filter(|from| from != to && self.is_in(from, to));
        from.map_or(Ok(Advance::Stale), |from| self.advance(branch, &from, to))
    }

    /// Unless somebody has committed to it since it was at `known`, or has it checked out.
    pub fn remove_branch(&self, branch: &str, known: &str) -> Result<(), String> {
        let _lock = Self::lock_in(&self.own_folder()?)?;
        if self.checkout_of(branch)?.is_none() {
            _ = self.run(&["update-ref", "-d", &full_name(branch), known]);
        }
        Ok(())
    }

    /// After a crash it can be done again.
    pub fn advance(&self, branch: &str, from: &str, to: &str) -> Result<Advance, String> {
        let _lock = Self::lock_in(&self.own_folder()?)?;
        let mut tries = 0;
        loop {
            tries += 1;
            match self.try_advance(branch, from, to) {
                Err(_) if self.tip(branch).as_deref() != Some(from) => return Ok(Advance::Stale),
                Err(cause) if cause.contains(".lock'") && tries < TRIES => std::thread::sleep(PAUSE),
                done => return done,
            }
        }
    }

    /// The ref stays locked while the files change, so that no commit of a person's can come between the two.
    fn try_advance(&self, branch: &str, from: &str, to: &str) -> Result<Advance, String> {
        let (checkout, arguments) = (self.checkout_of(branch)?, ["update-ref", "-m", "wf: land", "--stdin"]);
        let mut command = self.command(&arguments);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().map_err(|error| self.cannot_run(error))?;
        let mut advance = Ok(Advance::Stale);
        if let Some((mut input, output)) = child.stdin.take().zip(child.stdout.as_mut()) {
            _ = write!(input, "start\nupdate {} {to} {from}\nprepare\n", full_name(branch));
            if BufReader::new(output).lines().map_while(Result::ok).any(|line| line == "prepare: ok") {
                advance = checkout.map_or(Ok(Advance::Moved), |folder| Self::at(&folder).check_out(from, to));
            }
            // Without this word, git lets go of the ref as it was.
            if advance == Ok(Advance::Moved) {
                _ = writeln!(input, "commit");
            }
        }
        let output = child.wait_with_output().map_err(|error| self.cannot_run(error))?;
        if output.status.success() { advance } else { Err(super::complaint(&arguments, &output)) }
    }

    /// Changes all the files that differ between the commits, or none.
    fn check_out(&self, from: &str, to: &str) -> Result<Advance, String> {
        let changed = BTreeSet::from_iter(self.changed_files(from, to)?);
        _ = self.run(&["update-index", "-q", "--refresh"]);
        // git itself would bring back a file that was removed, and overwrite one that it ignores.
        let mut in_the_way = BTreeSet::from_iter(self.names(&["ls-files", "-z", "--modified"])?);
        let staged = |commit| self.names(&["diff-index", "--cached", "-z", "--name-only", commit]);
        let behind = BTreeSet::from_iter(staged(to)?);
        in_the_way.extend(staged(from)?.into_iter().filter(|name| behind.contains(name)));
        in_the_way.retain(|name| changed.contains(name));
        let literally = self.clone().with("GIT_LITERAL_PATHSPECS", "1");
        for name in self.names(&["diff-tree", "-r", "-z", "--name-only", "--diff-filter=A", from, to])? {
            let is_taken = |place: &&Path| {
                self.folder
                    .join(place)
                    .symlink_metadata()
                    .is_ok_and(|it| *place == Path::new(&name) || !it.is_dir())
            };
            if let Some(taken) = Path::new(&name).ancestors().find(is_taken).and_then(Path::to_str) {
                in_the_way.extend(literally.names(&["ls-files", "-z", "--others", "--", taken])?);
            }
        }
        if !in_the_way.is_empty() {
            return Ok(Advance::InTheWay(self.folder.clone(), in_the_way.into_iter().collect()));
        }
        self.run(&["read-tree", "-m", "-u", from, to]).map(|_| Advance::Moved)
    }
}
