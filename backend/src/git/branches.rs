//! Moving a branch by compare-and-swap, along with the folder in which it is checked out.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use super::{Git, name_files};

/// Editors run git all the time, and hold its locks for a moment.
const TRIES: u32 = 20;
const NAMES_AT_ONCE: usize = 500;
const PAUSE: Duration = Duration::from_millis(50);

#[derive(Debug, PartialEq)]
pub enum Advance {
    Moved,
    /// The branch is no longer where it was.
    Stale,
    /// A person's unfinished work is in the way: why, with the fix; and its files, if it is some files.
    Blocked(String, Vec<String>),
}

pub fn full_name(branch: &str) -> String {
    format!("refs/heads/{branch}")
}

impl Git {
    /// The folder for wf's own files, which all worktrees of the repository share.
    pub fn own_folder(&self) -> Result<PathBuf, String> {
        if let Some(known) = self.known.own_folder.get() {
            return Ok(known.clone());
        }
        let common = self.run(&["rev-parse", "--path-format=absolute", "--git-common-dir"])?;
        let folder = Path::new(&common).join("wf");
        std::fs::create_dir_all(&folder).map_err(|error| format!("cannot write {common}: {error}"))?;
        Ok(self.known.own_folder.get_or_init(|| folder).clone())
    }

    /// For whatever adds, removes or lists worktrees: git trips over one that is half made.
    pub fn lock(&self) -> Result<File, String> {
        let own_folder = self.own_folder()?;
        File::create(own_folder.join("lock"))
            .and_then(|file| file.lock().map(|()| file))
            .map_err(|error| format!("cannot lock {}: {error}", own_folder.display()))
    }

    pub fn tip(&self, branch: &str) -> Option<String> {
        self.run(&["show-ref", "--verify", "--hash", &full_name(branch)]).ok()
    }

    /// A rebase sets its branch when it ends, however it ends.
    fn is_being_rebased(&self, branch: &str) -> Result<bool, String> {
        let own_folder = self.own_folder()?;
        let linked = own_folder.with_file_name("worktrees").read_dir().into_iter().flatten().flatten();
        let mut records = linked.map(|entry| entry.path()).chain(own_folder.parent().map(Path::to_owned));
        let names = |file: PathBuf| {
            std::fs::read_to_string(file).is_ok_and(|text| text.lines().any(|line| line == full_name(branch)))
        };
        let files = ["rebase-merge/head-name", "rebase-merge/update-refs", "rebase-apply/head-name"];
        Ok(records.any(|folder| files.iter().any(|file| names(folder.join(file)))))
    }

    /// Under the lock.
    pub fn checkout_of(&self, branch: &str) -> Result<Option<PathBuf>, String> {
        let folder = self.run(&["for-each-ref", "--format=%(worktreepath)", &full_name(branch)])?;
        Ok(Some(PathBuf::from(folder)).filter(|folder| folder.is_dir()))
    }

    /// Brings what the branch of `remote` holds, and moves no ref.
    pub fn fetch(&self, remote: &str, branch: &str) -> Result<(), String> {
        let _lock = self.lock()?;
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
        let _lock = self.lock()?;
        if self.checkout_of(branch)?.is_none() {
            _ = self.run(&["update-ref", "-d", &full_name(branch), known]);
        }
        Ok(())
    }

    /// After a crash it can be done again.
    pub fn advance(&self, branch: &str, from: &str, to: &str) -> Result<Advance, String> {
        let _lock = self.lock()?;
        if self.is_being_rebased(branch)? {
            return Ok(Advance::Blocked(
                format!("{branch} is being rebased; finish or abort that"),
                Vec::new(),
            ));
        }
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
                advance = checkout.map_or(Ok(Advance::Moved), |folder| {
                    self.clone().moved_to(&folder).check_out(branch, from, to)
                });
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
    fn check_out(&self, branch: &str, from: &str, to: &str) -> Result<Advance, String> {
        let blocked = |cause: String, files| {
            Ok(Advance::Blocked(
                format!("{branch} is checked out in {} with {cause}", self.folder.display()),
                files,
            ))
        };
        _ = self.run(&["update-index", "-q", "--refresh"]);
        let changed = BTreeSet::from_iter(self.changed_files(from, to)?);
        let staged = |commit| self.names(&["diff-index", "--cached", "-z", "--name-only", commit]);
        let mut files: Vec<String> =
            staged(from)?.into_iter().filter(|name| changed.contains(name)).collect();
        if !files.is_empty() {
            let behind = BTreeSet::from_iter(staged(to)?);
            files.retain(|name| behind.contains(name));
        }
        let mut unstaged = self.unstaged_among(&changed)?;
        if files.is_empty() {
            self.stage_those_as_in(to, &mut unstaged)?;
        }
        let files = Vec::from_iter(BTreeSet::from_iter(files.into_iter().chain(unstaged)));
        if !files.is_empty() {
            let cause =
                format!("uncommitted changes to {}; commit those, or put them away", name_files(&files));
            return blocked(cause, files);
        }
        match self.run(&["read-tree", "-m", "-u", from, to]) {
            Err(cause) if !cause.contains(".lock'") => {
                blocked(format!("unfinished work ({cause}); finish or undo that"), files)
            }
            done => done.map(|_| Advance::Moved),
        }
    }

    /// Git itself would bring back a file that was removed, and overwrite one that it ignores.
    fn unstaged_among(&self, changed: &BTreeSet<String>) -> Result<Vec<String>, String> {
        let mut found = BTreeSet::from_iter(self.names(&["ls-files", "-z", "--modified"])?);
        found.retain(|name| changed.contains(name));
        let taken = changed.iter().filter_map(|name| {
            let is_taken = |place: &&Path| {
                self.folder
                    .join(place)
                    .symlink_metadata()
                    .is_ok_and(|it| *place == Path::new(name) || !it.is_dir())
            };
            Path::new(name).ancestors().find(is_taken)?.to_str()
        });
        let literally = self.clone().with("GIT_LITERAL_PATHSPECS", "1");
        for some in taken.collect::<Vec<_>>().chunks(NAMES_AT_ONCE) {
            found.extend(literally.names(&[&["ls-files", "-z", "--others", "--"], some].concat())?);
        }
        Ok(found.into_iter().collect())
    }

    /// Such files are what a power cut leaves of a checkout. They are taken out of `files`.
    fn stage_those_as_in(&self, commit: &str, files: &mut Vec<String>) -> Result<(), String> {
        if files.is_empty() {
            return Ok(());
        }
        let same = self.with_index_of(commit, |git| {
            let [all, other] = ["--cached", "--modified"]
                .map(|which| git.names(&["ls-files", "-z", which]).map(BTreeSet::from_iter));
            Ok(&all? - &other?)
        })?;
        if files.iter().all(|name| same.contains(name)) {
            let listed: String = files.drain(..).map(|name| name + "\0").collect();
            self.run_on(&["update-index", "--add", "-z", "--stdin"], &listed)?;
        }
        files.retain(|name| !same.contains(name));
        Ok(())
    }
}
