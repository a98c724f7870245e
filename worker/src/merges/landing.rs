//! A changeset's way through its queue. Each step is stored before the next, and the branch moves only by compare-and-swap.
//!
//! A commit is listed as `offered` before the branch is asked to take it. So after any crash, the branch's own history
//! says whether it has landed.

use std::time::Duration;

use futures_util::future::try_join_all;
use wf_backend::{
    Txn,
    git::{Advance, Git},
    merges::{
        Entry, Held, MergeQueue, Queued, RUN_TRAILER, Seat, State, TASK_TRAILER, Trial, Turn, Verdict, Work,
    },
};
use wf_proto::{ErrorCode, Hash, Outcome, Pause, TaskError, Value, codec};
use wf_workflow::plan::Merge;

use super::{
    mending::{listed, markers_in},
    rebase::{marked_files, rebase},
    target::Target,
};
use crate::{
    attempt::{Attempt, stopped},
    kinds::{Done, Halt},
};

/// One that waits is woken. Should that fail, or a task ahead have ended, it looks again after the first of these, plus
/// the second for each changeset ahead, and at the latest after the third.
const LOOKS_AGAIN: [Duration; 3] =
    [Duration::from_secs(1), Duration::from_millis(250), Duration::from_secs(30)];

pub(super) struct Landing<'l> {
    pub attempt: &'l Attempt<'l>,
    pub target: &'l Target,
    pub merge: &'l Merge,
    pub queue: &'l str,
    pub held: &'l mut Held,
}

impl Attempt<'_> {
    /// Returns once it has landed, or has turned out to change nothing.
    pub(super) async fn land(
        &self,
        target: &Target,
        merge: &Merge,
        (id, queue): &(String, MergeQueue),
        held: &mut Held,
        checkpoint: &Value,
    ) -> Done<()> {
        let mut landing = Landing { attempt: self, target, merge, queue: id, held };
        match landing.go_on(queue, checkpoint).await {
            Err(Halt::Failed(error)) if !self.stop.is_cancelled() => Err(landing.refuse(error).await?.into()),
            done => done,
        }
    }
}

impl Landing<'_> {
    async fn go_on(&mut self, queue: &MergeQueue, checkpoint: &Value) -> Done<()> {
        self.take_mended(checkpoint).await?;
        if self.held.row.trial().is_some_and(|trial| trial.check != self.check_digest()) {
            self.set_trial(None, Txn::default()).await?;
        }
        let mut tip = None;
        while !matches!(self.held.row.state, State::Landed(_) | State::Empty) {
            let Some(seat) = self.seat().await? else {
                self.enqueue(queue).await?;
                continue;
            };
            let front = self.front().await?;
            let position = front.iter().position(|entry| entry.seat == seat);
            if position == Some(0) && tip.is_none() {
                let now =
                    self.attempt.stop.run_until_cancelled(self.target.tip()).await.ok_or_else(stopped)??;
                if let Some(commit) = self.offer_in(tip.insert(now)).await? {
                    return Ok(self.finish(State::Landed(commit)).await?);
                }
            }
            let known = tip.clone().filter(|_| position == Some(0));
            let turn =
                position.map_or(Turn::Wait, |position| Entry::turns(&front, known.as_deref())[position]);
            let ahead = &front[..position.unwrap_or(front.len())];
            match turn {
                Turn::Wait | Turn::Rebase(_) if self.clear_way(ahead).await? => {}
                Turn::Rebase(Some(onto)) if ahead.is_empty() || self.can_reach(onto).await? => {
                    self.try_on(onto).await?
                }
                Turn::Wait | Turn::Rebase(_) => return Err(self.wait(&seat, &front, position).into()),
                Turn::Check => {
                    // Only a pass is put to the test by the landing itself.
                    if !self.check(&seat, ahead.len()).await? {
                        tip = None;
                    }
                }
                Turn::Conclude => {
                    self.conclude(checkpoint).await?;
                    tip = None;
                }
            }
        }
        Ok(())
    }

    fn check_digest(&self) -> u64 {
        let parameters = self.attempt.delivery.scope.field("parameters");
        Hash::short(&codec::encode(&(&self.merge.check, parameters)))
    }

    /// `None` if it has none, or has lost it while its run stood still.
    async fn seat(&self) -> Result<Option<Seat>, TaskError> {
        let Some(Queued { seat, .. }) = self.held.row.queued() else { return Ok(None) };
        let is_seated =
            self.attempt.stored(|| self.attempt.worker.backend.is_seated(self.queue, seat)).await?;
        Ok(is_seated.then(|| seat.clone()))
    }

    async fn enqueue(&mut self, queue: &MergeQueue) -> Result<(), TaskError> {
        let Attempt { worker, run, site, .. } = self.attempt;
        let (_alone, mut refused) = (worker.merges.queueing.lock().await, None);
        loop {
            let (ticket, mut txn) =
                self.attempt.stored(|| worker.backend.next_ticket(self.queue, queue)).await?;
            // It was not the ticket that refused the last try.
            if refused.replace(ticket) == Some(ticket) {
                return Err(stopped());
            }
            let seat = Seat {
                ticket,
                checks_at_once: self.merge.checks_at_once,
                run: (*run).clone(),
                task: site.path.into(),
            };
            txn.take_seat(self.queue, &seat);
            txn.note_change_in(self.queue);
            self.held.row.state = State::Queued(Queued { seat, trial: None });
            self.held.row.queued_at.get_or_insert(self.attempt.now());
            if self.attempt.save_row(self.held, txn).await? {
                return Ok(());
            }
        }
    }

    /// Those near enough to the front to have something to do.
    pub(super) async fn front(&self) -> Result<Vec<Entry>, TaskError> {
        let backend = &self.attempt.worker.backend;
        loop {
            let mut seats =
                self.attempt.stored(|| backend.seats(self.queue, Merge::MOST_CHECKS_AT_ONCE)).await?;
            seats.truncate(seats.iter().map(|seat| seat.checks_at_once).max().unwrap_or_default());
            let entries = self.attempt.stored(|| backend.entries(seats.clone())).await?;
            if !self.unseat(entries.iter().filter(|entry| entry.row.is_none())).await? {
                return Ok(entries);
            }
        }
    }

    /// False if there are none.
    async fn unseat<'e>(&self, entries: impl Iterator<Item = &'e Entry>) -> Result<bool, TaskError> {
        let mut txn = Txn { lazy: true, ..Txn::default() };
        entries.for_each(|entry| txn.leave_seat(self.queue, &entry.seat));
        let store = &self.attempt.worker.backend.store;
        Ok(!txn.writes.is_empty() && self.attempt.stored(|| store.commit(txn.clone())).await?)
    }

    /// Removes those whose tasks have ended or stand still. False if there are none.
    async fn clear_way(&self, ahead: &[Entry]) -> Result<bool, TaskError> {
        let backend = &self.attempt.worker.backend;
        let wanted =
            self.attempt.stored(|| try_join_all(ahead.iter().map(|entry| backend.is_wanted(entry)))).await?;
        let unwanted: Vec<&Entry> =
            ahead.iter().zip(wanted).filter_map(|(entry, is)| (!is).then_some(entry)).collect();
        let has_cleared = self.unseat(unwanted.into_iter()).await?;
        if has_cleared {
            self.wake_others(0).await?;
        }
        Ok(has_cleared)
    }

    /// Those behind the `ticket` that now have something to do.
    async fn wake_others(&self, ticket: u64) -> Result<(), TaskError> {
        let (front, own) = (self.front().await?, self.held.row.queued().map(|queued| &queued.seat));
        for (Entry { seat, .. }, turn) in front.iter().zip(Entry::turns(&front, None)) {
            if seat.ticket > ticket && Some(seat) != own && matches!(turn, Turn::Rebase(_) | Turn::Conclude) {
                self.attempt.stored(|| self.attempt.worker.backend.wake(seat)).await?;
            }
        }
        Ok(())
    }

    fn wait(&self, seat: &Seat, front: &[Entry], position: Option<usize>) -> Outcome {
        let first = front.first().map_or(seat.ticket, |first| first.seat.ticket);
        let ahead = position.unwrap_or(seat.ticket.saturating_sub(first) as usize);
        let [least, each, most] = LOOKS_AGAIN;
        let deadline = self.attempt.now() + (least + each.saturating_mul(ahead as u32)).min(most);
        let reason = format!("it is number {} in the merge queue of {}", ahead + 1, self.target.name());
        Outcome::Asked { deadline: Some(deadline), pause: Pause::Turn, reason }
    }

    /// A run that works in place leaves its commits in its own repository.
    async fn can_reach(&self, commit: &str) -> Result<bool, TaskError> {
        let is_here = !self.target.is_copy && self.target.remote.is_none();
        Ok(is_here || self.target.objects().obtain(commit, self.target.source()).await?)
    }

    async fn offer_in(&self, tip: &str) -> Result<Option<String>, TaskError> {
        let (offered, tip) = (self.held.row.offered.clone(), tip.to_owned());
        Ok(self
            .target
            .git()
            .aside(move |git| Ok(offered.into_iter().find(|commit| git.is_in(commit, &tip))))
            .await?)
    }

    pub(super) async fn set_trial(&mut self, trial: Option<Trial>, mut txn: Txn) -> Result<(), TaskError> {
        let State::Queued(queued) = &mut self.held.row.state else { return Ok(()) };
        let ticket = queued.seat.ticket;
        queued.trial = trial;
        txn.note_change_in(self.queue);
        self.attempt.write_row(self.held, txn).await?;
        self.wake_others(ticket).await
    }

    /// Rebases the change, as one commit.
    async fn try_on(&mut self, onto: &str) -> Result<(), TaskError> {
        let (row, has_check) = (self.held.row.clone(), self.merge.check.is_some());
        self.target.obtain_work(&row.change).await?;
        let said = row.made.as_ref().map_or("", |made| &made.message);
        let message = format!("{said}\n\n{RUN_TRAILER}: {}\n{TASK_TRAILER}: {}", self.attempt.run, row.task);
        let parent = onto.to_owned();
        let rebasing = move |git: &Git| {
            let merged = rebase(git, &row.change, &parent)?;
            let commit = git.commit(&merged.tree, &parent, &message)?;
            let verdict = if !merged.files.is_empty() {
                Verdict::Conflict(merged)
            } else if row.change.base != parent
                && git.run(&["rev-parse", &format!("{parent}^{{tree}}")])? == merged.tree
            {
                Verdict::Empty
            } else {
                match marked_files(git, &parent, &merged.tree, &row.conflicted)? {
                    files if !files.is_empty() => Verdict::Failed(markers_in(&files)),
                    _ if has_check => Verdict::Open,
                    _ => Verdict::Passed,
                }
            };
            Ok((commit, verdict))
        };
        let (commit, verdict) = self.target.git().aside(rebasing).await?;
        let txn = self.target.send(&commit, onto).await?;
        self.set_trial(Some(Trial { onto: onto.into(), commit, check: self.check_digest(), verdict }), txn)
            .await
    }

    /// It is first, and its trial is on top of the branch as that was just now.
    async fn conclude(&mut self, checkpoint: &Value) -> Done<()> {
        let Some(Trial { onto, commit, verdict, .. }) = self.held.row.trial().cloned() else { return Ok(()) };
        let Attempt { worker, run, token, claim, .. } = self.attempt;
        match verdict {
            Verdict::Open | Verdict::Passed => {}
            Verdict::Empty => return Ok(self.finish(State::Empty).await?),
            Verdict::Failed(error) => return Err(error.into()),
            Verdict::Conflict(conflict) => return self.on_conflict(onto, commit, conflict, checkpoint).await,
        }
        if self.target.is_copy {
            self.target.objects().insist_on(&commit, self.target.source()).await?;
        }
        if !self.held.row.offered.contains(&commit) {
            self.held.row.offered.push(commit.clone());
        }
        self.attempt.write_row(self.held, Txn::default()).await?;
        match self.target.advance(&onto, &commit, worker.backend.as_holder(run, token, claim)).await? {
            Advance::Moved => {
                if let Some(cause) = self.target.follow_remote(&commit).await? {
                    self.attempt
                        .log
                        .note(&format!("the remote has it, but the project's own files do not: {cause}"));
                }
                Ok(self.finish(State::Landed(commit)).await?)
            }
            Advance::Stale => Ok(()),
            Advance::Blocked(cause, files) => {
                Err(ErrorCode::Conflict.because(cause).with("files", listed(&files)).into())
            }
        }
    }

    /// Leaves the queue, if it is in it.
    pub(super) async fn leave(&mut self, state: State, mut txn: Txn) -> Result<(), TaskError> {
        let seat = self.held.row.queued().map(|queued| queued.seat.clone());
        seat.iter().for_each(|seat| txn.leave_seat(self.queue, seat));
        let mut next = self.held.clone();
        next.row.state = state;
        self.attempt.write_row(&mut next, txn).await?;
        *self.held = next;
        match seat {
            Some(seat) => self.wake_others(seat.ticket).await,
            None => Ok(()),
        }
    }

    async fn finish(&mut self, state: State) -> Result<(), TaskError> {
        let (mut txn, into) = (Txn::default(), self.target.name());
        if let State::Landed(commit) = &state {
            let to = Work { head: commit.clone(), ..Work::default() };
            Attempt::note_move(&mut txn, self.attempt.run, self.target, &self.held.row, into, to);
            self.held.row.landed_at = Some(self.attempt.now());
            self.attempt.log.note(&format!("landed on {into} as {}", &commit[..12]));
        }
        // The branch goes first, as nobody would come back for it after a crash.
        self.target
            .show(&wf_backend::merges::Changeset { state: state.clone(), ..self.held.row.clone() })
            .await?;
        self.leave(state, txn).await
    }

    /// Returns the task's error.
    async fn refuse(&mut self, mut error: TaskError) -> Result<TaskError, TaskError> {
        let row = &mut self.held.row;
        if !row.has_branch() {
            return Ok(error);
        }
        self.attempt.log.mask().error(&mut error);
        row.work = row.change.clone();
        row.made.iter_mut().for_each(|made| made.mendings = 0);
        let (reason, branch) = (error.message.clone(), row.branch.clone());
        self.leave(State::Refused(reason), Txn::default()).await?;
        let (name, head) = (branch.clone(), self.held.row.change.head.clone());
        // Somebody may have removed it.
        let restoring =
            move |git: &Git| Ok(git.tip(&name).is_some() || git.run(&["branch", &name, &head]).is_ok());
        if !self.target.git().aside(restoring).await? && !self.target.is_copy {
            error.message += &format!(
                "\nThe branch {branch} is gone, with its commits. `wf resume --from-task` does the work again."
            );
            return Ok(error);
        }
        error.message += &format!(
            "\nThe work is on the branch {branch}. A resume tries only to land that again, with any commits that you add."
        );
        Ok(error.with("branch", branch))
    }
}
