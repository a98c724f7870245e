//! A delivery's work: its inputs, and then its phase. A step's result comes from its mock, the cache, or its executor.

use std::path::Path;

use wf_backend::merges::Held;
use wf_proto::{ErrorCode, Mask, Outcome, Phase, TaskError, Value};
use wf_workflow::plan::{Input, Mock, Step};

use crate::{
    attempt::{Attempt, stopped},
    delivery::{Yield, runs_code},
    kinds::{Done, Halt},
    locked,
    prompt::Conversation,
};

impl Attempt<'_> {
    pub async fn perform(&mut self, checkpoint: Value, left: &mut Yield) -> Result<Outcome, TaskError> {
        let mut outcome = Halt::outcome_of(self.work(checkpoint, left).await);
        if self.worktree().is_some()
            && let Err(error) = Box::pin(self.leave_callers_tree(&outcome)).await
        {
            outcome = error.into();
        }
        left.usage += std::mem::take(&mut self.pending().usage);
        match &mut outcome {
            Outcome::Failed { error, .. } => {
                if self.plan.yields_sensitive(self.delivery.node) && !self.stop.is_cancelled() {
                    self.withhold_quotes(error);
                }
                Mask::of_credentials().error(error);
                *error = self.describe_failure(error.clone());
            }
            Outcome::Completed { .. } => {
                left.result.iter().try_for_each(|result| self.add_turn(result, &mut left.also))?;
                left.files = std::mem::take(&mut *locked(&self.files.written));
                if !left.files.is_empty()
                    && let Some(mut shared) = self.place.shared().await
                {
                    shared.note_written(&left.files);
                }
            }
            _ => {}
        }
        self.keep_transcript(&outcome, &mut left.also);
        let is_over = matches!(
            outcome,
            Outcome::Completed { .. } | Outcome::Skipped { .. } | Outcome::Opened(_) | Outcome::Chose { .. }
        );
        if self.kept.get_mut().is_some() && !self.stop.is_cancelled() {
            left.also.extend(Box::pin(self.settle_kept(is_over)).await?);
        }
        Ok(outcome)
    }

    /// Moves what the error quotes to the log, which stays masked unless the task completes.
    fn withhold_quotes(&self, error: &mut TaskError) {
        let tail = self.log.tail();
        let traceback = error.details.get(TaskError::TRACEBACK).map(Value::to_string);
        self.log.note(traceback.as_deref().unwrap_or(&error.message).trim_end());
        error.withhold(tail);
        self.pending().transcript.turns.clear();
    }

    async fn work(&mut self, checkpoint: Value, left: &mut Yield) -> Done<Outcome> {
        let (id, phase, worker) = (self.delivery.node, &self.delivery.phase, self.worker);
        if let Phase::Notify(mishap) = phase {
            return Box::pin(self.tell_of(*mishap)).await;
        } else if let Some(mocked) = self.plan.mocked_whole(id, phase, self.site.path, &mut left.packer) {
            return Ok(mocked);
        }
        let changeset = match self.plan.changes_git || self.plan.repository.is_some() {
            true => Box::pin(self.find_place_in_git()).await?,
            false => None,
        };
        match self.resolve_inputs().await {
            // The work is done, and what has landed since may have taken an input's file away.
            Err(Halt::Failed(_)) if changeset.as_ref().is_some_and(|held| held.row.made.is_some()) => {}
            resolved => resolved?,
        }
        let Some(step) = self.node.step().filter(|_| *phase == Phase::Execute) else {
            Box::pin(self.refresh_stale()).await;
            return Ok(self.node.evaluate_in(phase, self.context.clone(), &mut left.packer)?);
        };
        left.files_read = self.plan.files_read(id, &self.place.work, &self.context);
        left.label = self.node.label(&self.context).map(|label| self.log.mask().text(&label));
        if changeset.is_none() && self.node.outputs.iter().any(|output| output.file.is_some()) {
            Box::pin(self.reserve_files()).await?;
        }
        let requirements = self.plan.requirements.as_deref().filter(|_| runs_code(self.node));
        let preparing = worker.executors.environments.get(&self.place.code, requirements);
        self.environment = self.stop.run_until_cancelled(preparing).await.ok_or_else(stopped)??;
        match changeset {
            Some(held) => Box::pin(self.work_on_branch(*held, step, checkpoint, left)).await,
            None => self.take_step(step, checkpoint, left).await,
        }
    }

    /// Catches up with the run's commits, or enters the worktree of a caller. Returns the task's own changeset, if it has one.
    async fn find_place_in_git(&mut self) -> Result<Option<Box<Held>>, TaskError> {
        let has_own = self.node.worktree.is_some();
        if !has_own && self.plan.repository.is_some() && self.place.work != Path::new("") {
            self.enter_callers_tree().await?;
        }
        if self.place.is_copy() && (!has_own || self.node.inputs.iter().any(Input::reads_project)) {
            let _alone = self.worker.editing.lock().await;
            self.catch_up_branches().await?;
            self.catch_up_git().await?;
        }
        match has_own && self.delivery.phase == Phase::Execute {
            true => Ok(Some(Box::new(self.own_changeset().await?))),
            false => Ok(None),
        }
    }

    pub async fn take_step(&self, step: &Step, checkpoint: Value, left: &mut Yield) -> Done<Outcome> {
        if !self.delivers() && self.pending().refreshes.is_empty() {
            return Ok(self.run(step, checkpoint, left).await?);
        }
        let running = async {
            if self.delivers() {
                self.run_and_deliver(step, checkpoint, left).await
            } else {
                Ok(self.run(step, checkpoint, left).await?)
            }
        };
        Box::pin(async { tokio::join!(running, self.refresh_stale()).0 }).await
    }

    pub async fn run(&self, step: &Step, checkpoint: Value, left: &mut Yield) -> Result<Outcome, TaskError> {
        if self.stop.is_cancelled() {
            return Err(stopped());
        }
        if let Some(packed) = &self.delivery.earlier_result {
            let result = self.stored(|| self.worker.backend.values.unpack(packed)).await?;
            match self.complete(result, left) {
                Err(error) if error.code == ErrorCode::Validation => {}
                made => return made,
            }
        }
        match (self.plan.mock(self.delivery.node, self.site.path), self.plan.cache_age(self.delivery.node)) {
            (Some(Mock::Result(result)), _) => self.complete(result.clone(), left),
            (Some(Mock::Error(error)), _) => Err(error.clone()),
            // The cache would not bring back what it changes in a worktree.
            (_, Some(age))
                if self.worktree().is_none()
                    && self.node.prompt().is_none_or(|prompt| prompt.agency.is_none()) =>
            {
                Box::pin(self.through_cache(step, age, checkpoint, left)).await
            }
            _ => self.execute(step, checkpoint, left).await,
        }
    }

    pub async fn execute(
        &self,
        step: &Step,
        checkpoint: Value,
        left: &mut Yield,
    ) -> Result<Outcome, TaskError> {
        let result = match step {
            Step::Inputs => Value::Object(self.context.inputs().clone()),
            Step::Shell(shell) => Box::pin(self.run_shell(shell)).await?,
            Step::Function(function) => {
                let folder = self.plan.folder(self.delivery.node);
                self.worker.executors.python.call(function, &self.place.code, folder, self).await?
            }
            Step::Prompt(prompt) => {
                return Box::pin(Conversation::open(self, prompt, checkpoint)?.hold(left)).await;
            }
        };
        self.complete(result, left)
    }
}
