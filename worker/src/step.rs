//! A step's result comes from its mock, the cache, or its executor.

use wf_proto::{Outcome, TaskError, Value};
use wf_workflow::plan::{Mock, Step};

use crate::{
    attempt::{Attempt, stopped},
    delivery::Yield,
    prompt::Conversation,
};

impl Attempt<'_> {
    pub async fn run(&self, step: &Step, checkpoint: Value, left: &mut Yield) -> Result<Outcome, TaskError> {
        if self.stop.is_cancelled() {
            return Err(stopped());
        }
        match (self.plan.mock(self.delivery.node, self.site.path), self.plan.cache_age(self.delivery.node)) {
            (Some(Mock::Result(result)), _) => self.complete(result.clone(), left),
            (Some(Mock::Error(error)), _) => Err(error.clone()),
            (_, Some(age)) if self.node.prompt().is_none_or(|prompt| prompt.agency.is_none()) => {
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
