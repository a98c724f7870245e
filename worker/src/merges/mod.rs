//! A task that works on a branch of its own: it runs in a worktree, wf commits what it has changed, and with `merge` that lands.
//!
//! Once the task has its outputs, they are in its changeset's row. Every later delivery only carries on with the landing.

mod checkout;
mod checks;
pub mod interference;
mod landing;
mod mending;
mod outlook;
mod rebase;
mod snapshot;
mod target;
mod tree;

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use wf_backend::{
    Txn,
    git::{Git, full_name, without_login},
    layout,
    merges::{BranchMove, Changeset, Held, Made, State, Work, branch_of},
};
use wf_proto::{ErrorCode, Hash, Inbound, Outcome, RunId, TaskError, Value, codec, first_line};
use wf_workflow::plan::{Step, Worktree};

pub use self::tree::Tree;
use self::{
    checkout::{Checkout, Repository},
    snapshot::Snapshot,
    target::Target,
};
use crate::{
    attempt::{Attempt, stopped},
    delivery::Yield,
    kinds::{Done, Halt},
};

/// By run and task, each with the commit whose files it holds.
type Parked = Mutex<HashMap<(RunId, String), (Arc<Checkout>, String)>>;

/// What the tasks of one worker share.
#[derive(Default)]
pub struct Shared {
    /// By the project's root.
    repositories: Mutex<HashMap<PathBuf, Arc<Repository>>>,
    parked: Arc<Parked>,
    /// Held while a ticket is taken, so that only other workers can be first.
    queueing: tokio::sync::Mutex<()>,
}

impl Attempt<'_> {
    fn basis(&self) -> u64 {
        let (print, given) = (self.node.fingerprint, self.node.given_in(self.delivery.scope.clone()));
        // What lands changes the files that inputs name, and that is no edit.
        let code = print.1.filter(|_| matches!(self.node.step(), Some(Step::Function(_))));
        Hash::short(&codec::encode(&(print.0, code, print.2, given)))
    }

    /// What earlier deliveries have left, as far as it still counts.
    pub async fn own_changeset(&self) -> Result<Held, TaskError> {
        let (task, key) = (self.site.path.to_owned(), self.site.idempotency_key());
        let found = self.stored(|| self.worker.backend.changeset(self.run, vec![task.clone()])).await?;
        let Held { mut row, stored } = found.unwrap_or_default();
        if row.key != key {
            let branch = branch_of(self.run, &task, &key);
            row = Changeset { key, task, branch, ..Changeset::default() };
        } else if row.made.take_if(|made| made.basis != self.basis()).is_some() {
            // An agent may go on with its conversation.
            let goes_on = self.node.prompt().is_some() && row.landed().is_none();
            (row.work, row.state) =
                (if goes_on { row.change.clone() } else { Work::default() }, State::Working);
            row.offered.clear();
        }
        Ok(Held { row, stored })
    }

    /// Writes the row along with `also`. False if a guard of that does not hold.
    async fn save_row(&self, held: &mut Held, mut also: Txn) -> Result<bool, TaskError> {
        let (writing, next) = held.writing(self.run);
        also.extend(writing);
        let is_written = self.keep(also).await?;
        if is_written {
            *held = next;
        }
        Ok(is_written)
    }

    async fn write_row(&self, held: &mut Held, also: Txn) -> Result<(), TaskError> {
        self.save_row(held, also).await?.then_some(()).ok_or_else(stopped)
    }

    pub async fn work_on_branch(
        &mut self,
        mut held: Held,
        step: &Step,
        checkpoint: Value,
        left: &mut Yield,
    ) -> Done<Outcome> {
        let merge = self.node.merge();
        let target = self.own_target(merge).await?;
        let queue = if merge.is_some() { Some(self.queue_of(&target).await?) } else { None };
        let row = &mut held.row;
        let id = queue.as_ref().map(|(id, _)| id.clone());
        // A reload may have changed where it goes.
        if row.made.is_some() && row.queue != id && row.landed().is_none() {
            row.state = State::Kept;
        }
        let remote = target.remote.as_deref().map(|remote| self.log.mask().text(&without_login(remote)));
        (row.into, row.remote, row.queue) = (target.branch.clone(), remote, id);
        if row.made.is_none() {
            let name = left.label.clone().or(self.node.about.get("name").map(Value::to_string));
            let usual = || format!("Run {} of {}", self.site.path, self.plan.name());
            let title = name.filter(|name| !name.trim().is_empty()).unwrap_or_else(usual);
            row.title = first_line(&self.sensitive_mask(&[]).await?.text(title.trim())).to_owned();
            held = Box::pin(self.make_change(&target, held, step, checkpoint.clone(), left)).await?;
        }
        if let Some((merge, queue)) = merge.zip(queue) {
            Box::pin(self.land(&target, merge, &queue, &mut held, &checkpoint)).await?;
        }
        let (shown, made) = (held.row.to_value(self.run), held.row.made.clone().ok_or_else(stopped)?);
        let field =
            |name| if name == "landed" { held.row.landed().is_some().into() } else { shown.at(name).clone() };
        let changeset = Value::object(Worktree::OUTPUT_FIELDS.map(|name| (name, field(name))));
        left.skips = made.skips;
        Ok(Outcome::Completed { outputs: made.outputs.with(Worktree::OUTPUT, left.packer.pack(&changeset)?) })
    }

    /// Runs the step in its worktree. Returns once it has completed, and that is stored.
    async fn make_change(
        &mut self,
        target: &Target,
        mut held: Held,
        step: &Step,
        checkpoint: Value,
        left: &mut Yield,
    ) -> Done<Held> {
        if held.row.work.is_empty() {
            let tip = target.tip().await?;
            let revision = format!("{tip}^{{tree}}");
            let tree = target.git().aside(move |git| git.run(&["rev-parse", &revision])).await?;
            held.row.work =
                Work { base: tip.clone(), committed: tip.clone(), head: tip, tree, ..Work::default() };
        }
        self.leave_persons_branch(target, &mut held.row).await?;
        let tree = self.enter_tree(target.clone(), held, true).await?;
        let working = async {
            self.reserve_files().await?;
            tokio::select! {
                outcome = self.take_step(step, checkpoint, left) => outcome,
                never = self.keep_outlook_current(tree) => match never {},
            }
        };
        let outcome = Halt::outcome_of(working.await);
        let (mut held, outcome) = self.leave_own_tree(tree, outcome).await?;
        let mut txn = self.describe_change(target, &mut held.row).await?;
        if held.row.work.head == held.row.change.head {
            held.row.work = held.row.change.clone();
        }
        let Outcome::Completed { outputs } = outcome else {
            target.show(&held.row).await?;
            self.write_row(&mut held, txn).await?;
            return Err(outcome.into());
        };
        let (Work { base, committed, .. }, mask) =
            (held.row.change.clone(), self.sensitive_mask(&left.packer.sensitive).await?);
        let said = target.git().aside(move |git| git.messages(&base, &committed)).await?;
        let (message, skips) = (
            mask.text(if said.is_empty() { &held.row.title } else { &said }),
            std::mem::take(&mut left.skips),
        );
        held.row.made = Some(Made { basis: self.basis(), outputs, skips, message, mendings: 0 });
        held.row.state = if held.row.files.is_empty() { State::Empty } else { State::Kept };
        if held.row.has_branch() && held.row.queue.is_none() {
            Self::note_move(&mut txn, self.run, target, &held.row, &held.row.branch, held.row.change.clone());
        }
        target.show(&held.row).await?;
        txn.extend(self.settle_step(left)?);
        self.pin().await?;
        self.write_row(&mut held, txn).await?;
        Ok(held)
    }

    /// Returns the row with the task's `change`, and how the step has ended in the light of that.
    async fn leave_own_tree(&self, tree: &Tree, mut outcome: Outcome) -> Result<(Held, Outcome), TaskError> {
        let contents = &mut *tree.contents.lock().await;
        let (checkout, into) = (contents.checkout.clone().ok_or_else(stopped)?, tree.target.branch.clone());
        let (branch, mut change, mut is_saved) =
            (contents.held.row.branch.clone(), contents.held.row.work.clone(), false);
        match self.snapshot(contents).await {
            Ok(Snapshot { work, notes, fault }) => {
                let is_on_target =
                    into.is_some() && checkout.git.aside(|git| Ok(git.branch())).await? == into;
                let strayed = || {
                    format!(
                        "the task has checked out {} itself, so what it has committed there was not checked; it must stay on its own branch",
                        tree.target.name()
                    )
                };
                if matches!(outcome, Outcome::Completed { .. }) {
                    notes.iter().for_each(|note| self.log.note(note));
                    outcome = fault
                        .or(is_on_target.then(|| ErrorCode::Refused.because(strayed())))
                        .map_or(outcome, Outcome::from);
                }
                (change, is_saved) = (work, self.keeps_changes(&outcome));
            }
            Err(error) => {
                if error.code == ErrorCode::Refused {
                    let harmless = change.head.clone();
                    tree.target
                        .git()
                        .aside(move |git| git.run(&["update-ref", &full_name(&branch), &harmless]))
                        .await?;
                }
                outcome = if matches!(outcome, Outcome::Failed { .. }) { outcome } else { error.into() };
            }
        }
        drop(checkout);
        if is_saved {
            contents.held.row.work = change.clone();
        }
        self.leave_tree(contents, is_saved && outcome.comes_again()).await;
        contents.held.row.change = change;
        Ok((std::mem::take(&mut contents.held), outcome))
    }

    /// Lists the files of the row's `change`, and returns the write that makes it known.
    async fn describe_change(&self, target: &Target, row: &mut Changeset) -> Result<Txn, TaskError> {
        let Work { base, head, .. } = row.change.clone();
        let listing =
            move |git: &Git| if base == head { Ok(Vec::new()) } else { git.changed_files(&base, &head) };
        row.files = target.git().aside(listing).await?;
        Ok(target.send_work(&mut row.change).await?)
    }

    /// What the step's end would have written, so that no crash during the landing loses it.
    fn settle_step(&self, left: &mut Yield) -> Result<Txn, TaskError> {
        let (mut txn, usage) = (Txn::default(), std::mem::take(&mut left.usage));
        left.result.take().iter().try_for_each(|result| self.add_turn(result, &mut txn))?;
        txn.add_packed(self.run, std::mem::take(&mut left.packer));
        if usage != Default::default() {
            let used = Inbound::Used { run: self.run.clone(), token: self.token.clone(), usage };
            txn.append(&layout::inbox(&self.worker.backend.partition(self.run)), &used);
        }
        Ok(txn)
    }

    /// Before wf moves the task's branch: one that a person has committed to or checked out is theirs, and the task gets another.
    async fn leave_persons_branch(&self, target: &Target, row: &mut Changeset) -> Result<(), TaskError> {
        if target.is_copy {
            return Ok(());
        }
        let (branch, kept, shown) =
            (row.branch.clone(), row.work.head.clone(), row.has_branch().then(|| row.change.head.clone()));
        let looking = move |git: &Git| {
            let Some(tip) = git.tip(&branch) else { return Ok(None) };
            let is_own = |folder: &PathBuf| {
                folder.file_name().is_some_and(|name| name.to_string_lossy().starts_with(checkout::PREFIX))
            };
            let is_checked_out =
                git.lock().and_then(|_lock| git.checkout_of(&branch))?.is_some_and(|it| !is_own(&it));
            let is_added_to = shown.is_some_and(|shown| shown != tip && !git.is_in(&tip, &kept));
            Ok((is_checked_out || is_added_to).then(|| format!("{branch}-{}", &tip[..6])))
        };
        if let Some(other) = target.git().aside(looking).await? {
            self.log.note(&format!("somebody works on {}, so the task goes on with {other}", row.branch));
            row.branch = other;
        }
        Ok(())
    }

    fn note_move(txn: &mut Txn, run: &RunId, target: &Target, row: &Changeset, branch: &str, to: Work) {
        if target.is_copy {
            txn.append(
                &layout::branches(run),
                &BranchMove { branch: branch.into(), to, source: row.source() },
            );
        }
    }

    /// Brings a copy of the project up to what the run has landed, and gives it the branches that the run has kept.
    pub async fn catch_up_branches(&self) -> Result<(), TaskError> {
        let Some(mut shared) = self.place.shared().await else { return Ok(()) };
        let (log, from) = (layout::branches(self.run), shared.branches_read);
        let reading = || async {
            let mut cursor = from;
            self.worker
                .backend
                .store
                .read_on::<BranchMove>(&log, &mut cursor)
                .await
                .map(|moves| (moves, cursor))
        };
        let (moves, cursor) = self.stored(reading).await?;
        let newest: indexmap::IndexMap<_, _> =
            moves.into_iter().map(|it| (it.branch, (it.to, it.source))).collect();
        for (branch, (to, source)) in newest {
            let target = self.target(None, None).await?;
            target.objects().obtain_work(&to, source).await?;
            target.git().aside(move |git| git.follow_branch(&branch, &to.head)).await?;
        }
        shared.branches_read = cursor;
        Ok(())
    }
}
