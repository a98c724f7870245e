//! The commits, branches and tags that a run makes in a copy of its project, on their way between disks.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use wf_proto::{Hash, RunId, codec};

use super::{Git, HEAD};
use crate::{Backend, Cursor, Error, Result, files::write_whole, layout, persist};

/// Each branch and tag with its object, and under `HEAD` the branch or commit that is checked out.
pub type Refs = BTreeMap<String, String>;

#[derive(Serialize, Deserialize)]
pub struct GitChange {
    /// Of a pack of the new objects.
    pub pack: Vec<Hash>,
    /// Each ref that has moved, from where, and to where.
    pub moves: Vec<(String, Option<String>, String)>,
}

impl Git {
    pub fn refs(&self) -> Result<Refs, String> {
        let listed =
            self.run(&["for-each-ref", "--format=%(refname) %(objectname)", "refs/heads", "refs/tags"])?;
        let named = listed.lines().filter_map(|line| line.split_once(' '));
        let head = self.run(&["symbolic-ref", "--quiet", HEAD]).ok().or_else(|| self.head());
        Ok(named
            .map(|(name, id)| (name.into(), id.into()))
            .chain(head.map(|head| (HEAD.into(), head)))
            .collect())
    }

    /// What has changed since `before`, with the pack that `GitChange::pack` is to name.
    pub fn change_since(&self, before: &Refs) -> Result<(GitChange, Vec<u8>), String> {
        let moved = self.refs()?.into_iter().filter(|(name, to)| before.get(name) != Some(to));
        let moves: Vec<_> = moved.map(|(name, to)| (name.clone(), before.get(&name).cloned(), to)).collect();
        let is_object = |target: &&String| !target.starts_with("refs/");
        let wanted = moves.iter().map(|(.., to)| to).filter(is_object).map(|id| format!("{id}\n"));
        let known = before.values().filter(is_object).map(|id| format!("^{id}\n"));
        let revisions: String = wanted.chain(known).collect();
        let pack = self.feed(&["pack-objects", "--revs", "--stdout", "--quiet"], revisions.as_bytes())?;
        Ok((GitChange { pack: Vec::new(), moves }, pack))
    }

    /// Moves only the refs that are where the change found them, and says of the others what became of their commits.
    /// Of the working files, it touches only those that are as the commit before had them.
    pub fn take_in(&self, change: &GitChange, pack: &[u8]) -> Result<Vec<String>, String> {
        self.feed(&["unpack-objects", "-q"], pack)?;
        let (refs, earlier, mut refusals) = (self.refs()?, self.head(), Vec::new());
        for (name, from, to) in change.moves.iter().rev() {
            let is_in = || name != HEAD && self.run(&["merge-base", "--is-ancestor", to, name]).is_ok();
            match refs.get(name) {
                here if here == Some(to) => {}
                here if here == from.as_ref() && to.starts_with("refs/") => {
                    self.run(&["symbolic-ref", name, to])?;
                }
                here if here == from.as_ref() => {
                    self.run(&["update-ref", "--no-deref", name, to, from.as_deref().unwrap_or_default()])?;
                }
                _ if to.starts_with("refs/") || is_in() => {}
                _ => {
                    let spare = format!("wf/{}", &to[..to.len().min(12)]);
                    self.run(&["branch", "--force", &spare, to])?;
                    refusals.push(format!("{name} has moved since the run was submitted, so the run's commits are on the branch {spare}; merge that"));
                }
            }
        }
        if let Some(now) = self.head().filter(|now| Some(now) != earlier.as_ref()) {
            self.follow_head(earlier, &now)?;
        }
        Ok(refusals)
    }

    /// Undoes a change that was just made here, but for what it has made of the working files.
    pub fn take_back(&self, change: &GitChange) -> Result<(), String> {
        for (name, from, _) in &change.moves {
            match from {
                Some(from) if from.starts_with("refs/") => self.run(&["symbolic-ref", name, from]),
                Some(from) => self.run(&["update-ref", "--no-deref", name, from]),
                None => self.run(&["update-ref", "-d", name]),
            }?;
        }
        self.run(&["reset", "--quiet"]).map(drop)
    }

    /// For a copy of the project, where the branch simply follows.
    pub fn follow_branch(&self, branch: &str, commit: &str) -> Result<(), String> {
        let earlier = self.head();
        self.run(&["update-ref", &super::full_name(branch), commit])?;
        self.head()
            .filter(|now| Some(now) != earlier.as_ref())
            .map_or(Ok(()), |now| self.follow_head(earlier, &now))
    }

    /// Brings the index and the untouched files from the commit `earlier` to `now`.
    fn follow_head(&self, earlier: Option<String>, now: &str) -> Result<(), String> {
        let earlier = earlier.map_or_else(|| self.run(&["mktree"]), Ok)?;
        let changed = |more: &[&str]| {
            self.names(&[&["diff", "--name-only", "--no-renames", "-z"], more].concat())
                .map(BTreeSet::from_iter)
        };
        let (all, edited) = (changed(&[&earlier, now])?, changed(&[&earlier])?);
        let (added, removed) =
            (changed(&["--diff-filter=A", &earlier, now])?, changed(&["--diff-filter=D", &earlier, now])?);
        let is_untouched = |path: &&String| {
            !(edited.contains(*path) || (added.contains(*path) && self.folder.join(path).exists()))
        };
        let (gone, wanted): (Vec<&String>, Vec<&String>) =
            all.iter().filter(is_untouched).partition(|path| removed.contains(*path));
        gone.into_iter().for_each(|path| _ = std::fs::remove_file(self.folder.join(path)));
        let listed = |paths: &[&String]| paths.iter().map(|path| format!("{path}\0")).collect::<String>();
        if !all.is_empty() {
            let reset = ["reset", "--quiet", "--pathspec-from-file=-", "--pathspec-file-nul"];
            self.clone()
                .with("GIT_LITERAL_PATHSPECS", "1")
                .feed(&reset, listed(&Vec::from_iter(&all)).as_bytes())?;
        }
        self.feed(&["checkout-index", "--force", "-z", "--stdin"], listed(&wanted).as_bytes()).map(drop)
    }
}

impl Backend {
    /// Takes those of the run's changes that it lacks into the repository at `root`. Returns how many there are in all,
    /// and what could not be moved.
    pub async fn take_in_git(&self, run: &RunId, root: &Path) -> Result<(usize, Vec<String>)> {
        let (log, git) = (layout::git(run), Git::at(root));
        let changes: Vec<GitChange> =
            persist(|| async { self.store.read_on(&log, &mut Cursor::default()).await }).await?;
        let (count, mut refusals, broken) =
            (changes.len(), Vec::new(), |cause| Error::File { path: root.join(".git"), cause });
        // A file there for each change that has been taken in.
        let marks = if count == 0 {
            PathBuf::new()
        } else {
            root.join(git.run(&["rev-parse", "--git-path", "wf"]).map_err(broken)?)
        };
        for (number, change) in changes.into_iter().enumerate() {
            let mark = marks.join(Hash::of(&codec::encode(&(run, number, &change))).as_str());
            if mark.exists() {
                continue;
            }
            let (pack, git) = (self.values.joined(&change.pack).await?, git.clone());
            let taking = tokio::task::spawn_blocking(move || {
                let refusals = git.take_in(&change, &pack)?;
                write_whole(&mark, &[], None).map(|()| refusals).map_err(|error| error.to_string())
            });
            let taken = taking.await.unwrap_or_else(|error| Err(error.to_string()));
            refusals.extend(taken.map_err(broken)?);
        }
        Ok((count, refusals))
    }
}
