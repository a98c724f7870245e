//! The worktree that a delivery works in.
//!
//! It lasts for that delivery. What counts is the changeset's `work`, from which the next delivery makes it anew, on any
//! worker; and so does each task that the owner calls. One that a task will soon come back to is parked, for its ignored files.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use wf_backend::{
    Backend, Txn,
    git::Git,
    merges::{Held, State, Work, name_files},
};
use wf_proto::{ErrorCode, Outcome, RunId, TaskError};
use wf_workflow::plan::CALL;

use super::{Parked, checkout::Checkout, rebase::rebase, snapshot::Snapshot, target::Target};
use crate::{
    attempt::{Attempt, stopped},
    locked,
    workspace::Place,
};

const LOOK_AT_PARKED: Duration = Duration::from_secs(5);

pub struct Tree {
    pub place: Place,
    pub(super) target: Target,
    /// It is the task's own, and not that of one that has called it.
    pub(super) is_own: bool,
    pub(super) contents: tokio::sync::Mutex<Contents>,
    pub queue_file: Option<std::path::PathBuf>,
}

pub(super) struct Contents {
    /// Until the task leaves it.
    pub checkout: Option<Arc<Checkout>>,
    /// Its `work` is what was here when that was last read or written.
    pub held: Held,
    /// Of the last snapshot that was saved.
    fault: Option<TaskError>,
}

async fn remove(checkout: impl Send + 'static) {
    _ = tokio::task::spawn_blocking(move || drop(checkout)).await;
}

/// Its task may go on elsewhere, or not at all.
async fn unpark_in_time(
    parked: Weak<Parked>,
    backend: Backend,
    key: (RunId, String),
    checkout: Weak<Checkout>,
) {
    loop {
        tokio::time::sleep(LOOK_AT_PARKED).await;
        let is_needed = matches!(backend.is_at_work(&key.0, &key.1).await, Ok(true) | Err(_));
        let Some(parked) = parked.upgrade() else { return };
        let removed = {
            let mut parked = locked(&parked);
            if parked.get(&key).is_none_or(|(here, _)| Arc::as_ptr(here) != checkout.as_ptr()) {
                return;
            }
            (!is_needed).then(|| parked.remove(&key))
        };
        if removed.is_some() {
            return remove(removed).await;
        }
    }
}

impl<'a> Attempt<'a> {
    pub fn worktree(&self) -> Option<&'a Tree> {
        self.tree.get().map(|tree| &**tree)
    }

    pub(super) async fn new_checkout(
        &self,
        target: &Target,
        commit: &str,
    ) -> Result<Arc<Checkout>, TaskError> {
        let (folder, repository) = (self.worker.workspaces.new_folder().await?, target.repository.clone());
        let commit = commit.to_owned();
        Ok(Arc::new(target.git().aside(move |_| repository.add_checkout(folder, &commit)).await?))
    }

    /// From here on, the task works there.
    pub(super) async fn enter_tree(
        &mut self,
        target: Target,
        held: Held,
        is_own: bool,
    ) -> Result<&'a Tree, TaskError> {
        let (row, key) = (held.row.clone(), (self.run.clone(), held.row.task.clone()));
        target.obtain_work(&row.work).await?;
        let conflict = match row.state {
            State::Mending { conflict, .. } if conflict.tree == row.work.tree => {
                target.obtain_work(&row.change).await?;
                Some(conflict)
            }
            _ => None,
        };
        let parked = locked(&self.worker.merges.parked).remove(&key);
        let (checkout, holds) = match parked {
            Some((checkout, holds)) => (checkout, Some(holds)),
            None => (self.new_checkout(&target, &row.work.head).await?, None),
        };
        let (laid, folder) = (checkout.clone(), checkout.root.join(self.plan.folder(self.delivery.node)));
        let laying_out = move |_: &Git| {
            if holds.is_some() {
                laid.detach(&row.work.committed)?;
            }
            if holds.as_ref() != Some(&row.work.head) {
                laid.restore(&row.work, conflict.as_ref())?;
                holds.map(|_| laid.git.run(&["clean", "--quiet", "--force", "-d"])).transpose()?;
            }
            if is_own {
                laid.attach(&row.branch, &row.work.committed)?;
            }
            // The workflow's own folder may not be committed yet.
            std::fs::create_dir_all(&folder)
                .map_err(|error| format!("cannot make {}: {error}", folder.display()))
        };
        target.git().aside(laying_out).await?;
        let tree = self.tree.get_or_init(|| {
            Box::new(Tree {
                place: Place::of_worktree(
                    &self.place.code,
                    &checkout.root,
                    self.plan.folder(self.delivery.node),
                ),
                queue_file: held.row.queue.as_ref().map(|_| super::outlook::file_in(&checkout)),
                target,
                is_own,
                contents: Contents { checkout: Some(checkout), held, fault: None }.into(),
            })
        });
        (self.place, self.site.folder) = (&tree.place, &tree.place.folder);
        self.write_outlook(tree).await?;
        Ok(tree)
    }

    /// If the task is inside a call from one that has a worktree.
    pub async fn enter_callers_tree(&mut self) -> Result<(), TaskError> {
        let path = self.site.path;
        let callers: Vec<String> = path.rmatch_indices(CALL).map(|(end, _)| path[..end].to_owned()).collect();
        if !callers.is_empty()
            && let Some(held) =
                self.stored(|| self.worker.backend.changeset(self.run, callers.clone())).await?
        {
            let target = self.target(held.row.into.clone(), held.row.remote.clone()).await?;
            self.enter_tree(target, held, false).await?;
        }
        Ok(())
    }

    pub(super) async fn snapshot(&self, contents: &Contents) -> Result<Snapshot, TaskError> {
        let (checkout, row) = (contents.checkout.clone().ok_or_else(stopped)?, &contents.held.row);
        let (earlier, title, mask) = (row.work.clone(), row.title.clone(), self.log.mask());
        checkout.git.clone().aside(move |_| checkout.snapshot(&earlier, &title, &mask)).await?
    }

    /// Has `commit` write what the worktree holds now, if there is one. It is to answer false if a guard does not hold.
    pub async fn save_tree<F>(&self, commit: impl Fn(Txn) -> F) -> Result<(), TaskError>
    where
        F: Future<Output = Result<bool, TaskError>>,
    {
        let Some(tree) = self.worktree() else {
            return commit(Txn::default()).await?.then_some(()).ok_or_else(stopped);
        };
        let contents = &mut *tree.contents.lock().await;
        let Snapshot { mut work, fault, .. } = self.snapshot(contents).await?;
        contents.fault = fault;
        loop {
            let (mut txn, mut next) = (tree.target.send_work(&mut work).await?, contents.held.clone());
            next.row.work = work.clone();
            let (writing, next) = next.writing(self.run);
            txn.extend(writing);
            if commit(txn).await? {
                contents.held = next;
                return Ok(());
            }
            let task = vec![next.row.task.clone()];
            let newer = self.stored(|| self.worker.backend.changeset(self.run, task.clone())).await?;
            let newer =
                newer.filter(|newer| newer.stored != contents.held.stored && newer.row.key == next.row.key);
            let newer = newer.ok_or_else(stopped)?;
            work = Self::join_work(tree, contents, work, &newer.row.work).await?;
            contents.held = newer;
        }
    }

    /// Tasks that one agent has called work side by side. `theirs` is what another has saved meanwhile.
    async fn join_work(
        tree: &Tree,
        contents: &Contents,
        own: Work,
        theirs: &Work,
    ) -> Result<Work, TaskError> {
        tree.target.obtain_work(theirs).await?;
        let (checkout, row) = (contents.checkout.clone().ok_or_else(stopped)?, &contents.held.row);
        let (own, theirs, title) =
            (Work { base: row.work.head.clone(), ..own }, theirs.clone(), row.title.clone());
        let joining = move |git: &Git| {
            let joined = rebase(git, &own, &theirs.head)?;
            if !joined.files.is_empty() {
                return Ok(Err(joined.files));
            }
            let head = git.commit(&joined.tree, &theirs.committed, &title)?;
            let work = Work {
                head,
                tree: joined.tree,
                base: theirs.base,
                committed: theirs.committed,
                ..Work::default()
            };
            checkout.restore(&work, None).map(|()| Ok(work))
        };
        tree.target.git().aside(joining).await?.map_err(|files| {
            ErrorCode::Conflict
                .because(format!("another task in this worktree has changed {} too", name_files(&files)))
        })
    }

    /// With `parks`, the worktree must hold what was last saved.
    pub(super) async fn leave_tree(&self, contents: &mut Contents, parks: bool) {
        let (Some(checkout), row) = (contents.checkout.take(), &contents.held.row) else { return };
        if !parks {
            return remove(checkout).await;
        }
        let (parked, key) = (&self.worker.merges.parked, (self.run.clone(), row.task.clone()));
        let backend = self.worker.backend.clone();
        tokio::spawn(unpark_in_time(Arc::downgrade(parked), backend, key.clone(), Arc::downgrade(&checkout)));
        let replaced = locked(parked).insert(key, (checkout, row.work.head.clone()));
        remove(replaced).await;
    }

    /// An agent goes on from its last turn, so its changes stay. A command that fails starts over.
    pub(super) fn keeps_changes(&self, outcome: &Outcome) -> bool {
        !self.stop.is_cancelled()
            && (self.node.prompt().is_some() || !matches!(outcome, Outcome::Failed { .. }))
    }

    pub async fn leave_callers_tree(&self, outcome: &Outcome) -> Result<(), TaskError> {
        let Some(tree) = self.worktree().filter(|tree| !tree.is_own) else { return Ok(()) };
        let saved = match self.keeps_changes(outcome) {
            true => self.save_tree(|txn| self.keep(txn)).await.map(|()| true),
            false => Ok(false),
        };
        let contents = &mut *tree.contents.lock().await;
        let is_over = matches!(outcome, Outcome::Completed { .. } | Outcome::Failed { .. });
        let is_wanted_again = !is_over || contents.held.row.state == State::Working;
        self.leave_tree(contents, saved == Ok(true) && is_wanted_again).await;
        saved?;
        contents.fault.take().filter(|_| matches!(outcome, Outcome::Completed { .. })).map_or(Ok(()), Err)
    }
}
