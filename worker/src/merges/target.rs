//! The branch that a task's own is cut from, and lands on: in the project's repository, on a remote, or in the store.

use std::sync::Arc;

use wf_backend::{
    Backend, Error, Txn,
    git::{Advance, Git, full_name, without_login},
    merges::{Changeset, MergeQueue, Objects, Work},
    persist,
};
use wf_proto::{ErrorCode, RunId, TaskError};
use wf_workflow::{Templated, plan::Merge};

use super::checkout::Repository;
use crate::{attempt::Attempt, locked};

const MOST_REPOSITORIES: usize = 64;

#[derive(Clone)]
pub struct Target {
    pub repository: Arc<Repository>,
    /// Without one, the task starts from the commit that is checked out.
    pub branch: Option<String>,
    pub remote: Option<String>,
    /// The repository is a copy, so commits go through the store.
    pub is_copy: bool,
    home: u64,
    backend: Backend,
    run: RunId,
}

impl Attempt<'_> {
    /// It is of the project, so this comes before the task enters its worktree.
    pub(super) async fn target(
        &self,
        branch: Option<String>,
        remote: Option<String>,
    ) -> Result<Target, TaskError> {
        let (all, root) = (&self.worker.merges.repositories, &self.place.work);
        let known = locked(all).get(root).cloned();
        let repository = match known {
            Some(repository) => repository,
            None => Arc::new(
                Git::at(root)
                    .aside(|git| Repository::around(git).and_then(|it| it.tidy().map(|()| it)))
                    .await?,
            ),
        };
        let mut all = locked(all);
        if all.len() >= MOST_REPOSITORIES {
            all.clear();
        }
        Ok(Target {
            repository: all.entry(root.clone()).or_insert(repository).clone(),
            branch,
            remote,
            is_copy: self.place.is_copy(),
            home: self.plan.repository.as_ref().map_or(0, |repository| repository.id),
            backend: self.worker.backend.clone(),
            run: self.run.clone(),
        })
    }

    pub(super) async fn own_target(&self, merge: Option<&Merge>) -> Result<Target, TaskError> {
        let name = |field: Option<&Templated>, key: &str| {
            let name =
                self.context.field(field, key)?.map(|name| name.to_string()).filter(|name| !name.is_empty());
            match name {
                Some(name) if name.starts_with('-') || name.contains(['\n', '\0']) => {
                    Err(ErrorCode::InvalidInput.because(format!("`merge.{key}` cannot be `{name}`")))
                }
                name => Ok(name),
            }
        };
        let usual = self.plan.repository.as_ref().and_then(|repository| repository.branch.clone());
        let branch = name(merge.and_then(|merge| merge.into.as_ref()), "into")?.or(usual);
        if branch.is_none() && merge.is_some() {
            return Err(
                ErrorCode::InvalidInput.because("no branch was checked out, so `merge` needs an `into`")
            );
        }
        // A test lands only in its own copy.
        let remote = merge.and_then(|merge| merge.remote.as_ref()).filter(|_| self.plan.mocks.is_none());
        self.target(branch, name(remote, "remote")?).await
    }

    /// With its id.
    pub(super) async fn queue_of(&self, target: &Target) -> Result<(String, MergeQueue), TaskError> {
        let repository = match target.remote.clone() {
            Some(remote) => {
                let url = target
                    .git()
                    .aside(move |git| git.run(&["ls-remote", "--get-url", "--", &remote]))
                    .await?;
                let folder = target.git().folder().join(&url).canonicalize().ok();
                let url = folder.map_or_else(|| without_login(&url), |folder| folder.display().to_string());
                self.log.mask().text(url.trim_end_matches('/').trim_end_matches(".git"))
            }
            None => {
                self.plan.repository.as_ref().map(|repository| repository.folder.clone()).unwrap_or_default()
            }
        };
        let queue = MergeQueue { repository, branch: target.name().into(), tickets: 0 };
        Ok((queue.id(target.remote.is_none().then_some((target.home, target.is_copy))), queue))
    }
}

impl Target {
    pub fn git(&self) -> &Git {
        &self.repository.git
    }

    pub fn name(&self) -> &str {
        self.branch.as_deref().unwrap_or("HEAD")
    }

    pub fn source(&self) -> Option<(String, String)> {
        self.remote.clone().zip(self.branch.clone())
    }

    pub fn objects(&self) -> Objects<'_> {
        Objects { backend: &self.backend, git: self.git(), run: &self.run, home: self.home }
    }

    /// Returns the write that makes `work` known to other workers.
    pub async fn send_work(&self, work: &mut Work) -> Result<Txn, Error> {
        let mut txn = Txn::default();
        if self.is_copy && work.pack.is_empty() && !work.is_empty() {
            self.objects().send_work(work, &work.base.clone(), &mut txn).await?;
        }
        Ok(txn)
    }

    pub async fn send(&self, commit: &str, onto: &str) -> Result<Txn, Error> {
        let mut txn = Txn::default();
        if self.is_copy {
            self.objects().send(commit, onto, &mut txn).await?;
        }
        Ok(txn)
    }

    pub async fn obtain_work(&self, work: &Work) -> Result<(), Error> {
        if self.is_copy { self.objects().obtain_work(work, self.source()).await } else { Ok(()) }
    }

    /// Points the changeset's branch at its change, or removes it if it has none.
    pub async fn show(&self, row: &Changeset) -> Result<(), Error> {
        let (branch, has_branch, head) = (row.branch.clone(), row.has_branch(), row.change.head.clone());
        let showing = move |git: &Git| match has_branch {
            true => git.run(&["update-ref", &full_name(&branch), &head]).map(drop),
            false => git.remove_branch(&branch, &head),
        };
        self.git().aside(showing).await
    }

    /// Where it is now. That commit is here afterwards.
    pub async fn tip(&self) -> Result<String, TaskError> {
        let Some(branch) = self.branch.clone() else {
            return Ok(self.git().aside(|git| git.run(&["rev-parse", "--verify", "HEAD"])).await?);
        };
        let tip = match self.remote.clone() {
            Some(remote) => self.git().aside(move |git| git.remote_tip(&remote, &branch)).await?,
            None if self.is_copy => {
                persist(|| self.backend.wish(self.home, &branch)).await?;
                persist(|| self.backend.line(self.home, &branch)).await?.map(|line| line.tip)
            }
            None => self.git().aside(move |git| Ok(git.tip(&branch))).await?,
        };
        let place = self
            .remote
            .as_deref()
            .map_or("the repository".into(), |remote| format!("`{}`", without_login(remote)));
        let tip = tip
            .ok_or_else(|| ErrorCode::NotFound.because(format!("{place} has no branch `{}`", self.name())))?;
        if self.is_copy || self.remote.is_some() {
            self.objects().insist_on(&tip, self.source()).await?;
        }
        Ok(tip)
    }

    /// By compare-and-swap. In the store, it moves only along with `txn`.
    pub async fn advance(&self, from: &str, to: &str, txn: Txn) -> Result<Advance, TaskError> {
        let (branch, old, new) = (self.name().to_owned(), from.to_owned(), to.to_owned());
        let Some(remote) = self.remote.clone() else {
            if !self.is_copy {
                return Ok(self.git().aside(move |git| git.advance(&branch, &old, &new)).await?);
            }
            persist(|| self.backend.wish(self.home, &branch)).await?;
            let has_moved =
                persist(|| self.backend.advance_line(self.home, &branch, (from, to), txn.clone())).await?;
            persist(|| self.backend.wish(self.home, &branch)).await?;
            return Ok(if has_moved { Advance::Moved } else { Advance::Stale });
        };
        Ok(self.git().aside(move |git| git.push(&remote, &branch, &old, &new)).await?)
    }

    /// Brings the project's own branch up to what has landed on the remote. Returns why it could not.
    pub async fn follow_remote(&self, commit: &str) -> Result<Option<String>, Error> {
        let Some((_, branch)) = self.source().filter(|_| !self.is_copy) else { return Ok(None) };
        let commit = commit.to_owned();
        let following = move |git: &Git| match git.fast_forward(&branch, &commit) {
            Ok(Advance::Blocked(cause, _)) | Err(cause) => Ok(Some(cause)),
            Ok(Advance::Stale) if git.tip(&branch).is_some_and(|tip| !git.is_in(&commit, &tip)) => {
                Ok(Some(format!("{branch} has other commits here")))
            }
            Ok(_) => Ok(None),
        };
        self.git().aside(following).await
    }
}
