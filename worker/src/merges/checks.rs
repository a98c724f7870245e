//! `merge.check`, in a new worktree that holds just the commit which is to land.

use std::{sync::Arc, time::Duration};

use wf_backend::{
    Txn, layout,
    merges::{Entry, Seat, Trial, Turn, Verdict, name_files},
};
use wf_proto::{ErrorCode, TaskError};

use super::{landing::Landing, mending::listed, outlook};
use crate::{attempt::stopped, shell::Captured};

const FOLLOW_FOR: Duration = Duration::from_secs(10);

impl Landing<'_> {
    /// Stores the verdict, and says whether it has passed. `ahead` is the number of changesets that have yet to land before it.
    pub(super) async fn check(&mut self, seat: &Seat, ahead: usize) -> Result<bool, TaskError> {
        let Some(trial) = self.held.row.trial().cloned() else { return Ok(false) };
        let verdict = self.run_check(&trial, seat, ahead).await?;
        let has_passed = verdict == Some(Verdict::Passed);
        self.held.row.checks += 1;
        self.set_trial(verdict.map(|verdict| Trial { verdict, ..trial }), Txn::default()).await?;
        Ok(has_passed)
    }

    /// `None` if it was broken off, since a changeset ahead will not land as it was thought to.
    async fn run_check(
        &self,
        trial: &Trial,
        seat: &Seat,
        ahead: usize,
    ) -> Result<Option<Verdict>, TaskError> {
        let (attempt, target, into) = (self.attempt, self.target, self.target.name());
        let Some(template) = &self.merge.check else { return Ok(Some(Verdict::Passed)) };
        let (mut command, _files) =
            attempt.script_command(template).map_err(|error| error.within("`merge.check`"))?;
        if target.is_copy {
            target.objects().insist_on(&trial.commit, target.source()).await?;
        }
        let checkout = attempt.new_checkout(target, &trial.commit).await?;
        let folder = checkout.root.join(attempt.plan.folder(attempt.delivery.node));
        let (laid, commit, made) = (Arc::clone(&checkout), trial.commit.clone(), folder.clone());
        let laying_out = move |_: &_| {
            laid.lay_out(&commit)?;
            std::fs::create_dir_all(&made).map_err(|error| format!("cannot make {}: {error}", made.display()))
        };
        target.git().aside(laying_out).await?;
        let file = outlook::file_in(&checkout);
        attempt.write_outlook_to(&file, target, &self.held.row).await?;
        outlook::prepare(&mut command, Some(&file));
        command.current_dir(folder);

        let beneath = match ahead {
            0 => String::new(),
            1 => " and the changeset ahead".into(),
            _ => format!(" and the {ahead} changesets ahead"),
        };
        attempt.log.note(&format!("checking {}, on top of {into}{beneath}", &trial.commit[..12]));
        attempt.set_elapsed(Duration::ZERO);
        let (mut captured, mut is_stale) = (Captured::default(), false);
        let until_stale = async {
            let watched = self.until_stale(seat, ahead == 0).await;
            is_stale = watched.is_ok();
            watched.err().unwrap_or_else(stopped)
        };
        let ended = attempt.run_process_until(command, None, until_stale, &mut captured).await;
        _ = tokio::task::spawn_blocking(move || drop(checkout)).await;
        let failure = match ended {
            _ if is_stale => {
                attempt.log.note("the check starts again, as what lay beneath will not land");
                return Ok(None);
            }
            Ok(status) => captured.stdout_after(status).err(),
            Err(error) if error.code == ErrorCode::Timeout => Some(error),
            Err(error) => return Err(error),
        };
        let Some(failure) = failure else { return Ok(Some(Verdict::Passed)) };
        let files = &self.held.row.files;
        let message =
            format!("the check fails on {into} with the changes to {}: {failure}", name_files(files));
        let mut error =
            TaskError { code: ErrorCode::CheckFailed, message, ..failure }.with("files", listed(files));
        // Its verdict may become final in another delivery.
        error.details.extend(attempt.log.tail().map(|tail| (TaskError::LOG_TAIL.into(), tail.into())));
        attempt.log.mask().error(&mut error);
        Ok(Some(Verdict::Failed(error)))
    }

    async fn until_stale(&self, seat: &Seat, mut is_first: bool) -> Result<(), TaskError> {
        let (store, news) = (&self.attempt.worker.backend.store, layout::merge_news(self.queue));
        // Nothing in the queue can change what the first is on top of.
        while !is_first {
            let cursor = self.attempt.stored(|| store.end_of(&news)).await?;
            let front = self.front().await?;
            let Some(position) = front.iter().position(|entry| entry.seat == *seat) else { return Ok(()) };
            is_first = position == 0;
            let tip = if is_first { Some(self.target.tip().await?) } else { None };
            if Entry::turns(&front, tip.as_deref())[position] != Turn::Check {
                return Ok(());
            }
            self.attempt.stored(|| store.follow(vec![(news.clone(), cursor)], FOLLOW_FOR)).await?;
        }
        std::future::pending().await
    }
}
