//! What an executor is given.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use tokio_util::sync::CancellationToken;
use wf_backend::Claim;
use wf_proto::{Delivery, ErrorCode, Outcome, RunId, TaskError, Token, Value, trace::SpanRef};
use wf_workflow::{Context, Plan, Site, plan::Node};

use crate::{
    Worker, delivery::Yield, log::TaskLog, output_files::OutputFiles, python::Environment, workspace::Place,
};

/// How long a stopped task still waits for the store to take what it has paid for.
const LAST_WRITE: Duration = Duration::from_secs(2);

pub struct Attempt<'a> {
    pub worker: &'a Worker,
    pub run: &'a RunId,
    pub token: &'a Token,
    pub claim: &'a Claim,
    pub delivery: &'a Delivery,
    pub plan: &'a Plan,
    pub node: &'a Node,
    pub context: Context,
    pub site: Site<'a>,
    pub place: &'a Place,
    pub log: &'a TaskLog,
    /// The delivery was revoked, or the worker is being stopped.
    pub stop: &'a CancellationToken,
    pub span: Option<SpanRef>,
    pub files: OutputFiles,
    /// Set if the project has Python requirements.
    pub environment: Option<Arc<Environment>>,
    /// The time that counts towards the timeout: that of its work, and not of its waits.
    pub elapsed: Mutex<Duration>,
}

/// What a stopped attempt ends with. It is never reported.
pub fn stopped() -> TaskError {
    ErrorCode::Internal.because("the task was stopped")
}

impl Attempt<'_> {
    /// Makes the task's outputs from its result.
    pub fn complete(&self, result: Value, left: &mut Yield) -> Result<Outcome, TaskError> {
        let result = self.worker.executors.mask.value(result);
        let outputs =
            self.node.deliver_outputs(&result, &mut left.packer, &mut |output, content, packer| {
                self.files.deliver(output, content, packer)
            })?;
        left.result = Some(result);
        Ok(Outcome::Completed { outputs })
    }

    fn clock(&self) -> MutexGuard<'_, Duration> {
        self.elapsed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn elapsed(&self) -> Duration {
        *self.clock()
    }

    pub fn set_elapsed(&self, elapsed: Duration) {
        *self.clock() = elapsed;
    }

    /// Returns when the attempt must end early, with the reason. The time counts from the first poll.
    pub async fn cut_short(&self) -> TaskError {
        let expiry = async {
            match self.node.timeout {
                Some(limit) => tokio::time::sleep(limit.saturating_sub(self.elapsed())).await,
                None => std::future::pending().await,
            }
            TaskError::timeout(self.node.timeout.unwrap_or_default())
        };
        self.stop.run_until_cancelled(expiry).await.unwrap_or_else(stopped)
    }

    /// Does `work` on the attempt's time.
    pub async fn in_time<T>(&self, work: impl Future<Output = T>) -> Result<T, TaskError> {
        if let Some(limit) = self.node.timeout.filter(|limit| self.elapsed() >= *limit) {
            return Err(TaskError::timeout(limit));
        }
        let began = Instant::now();
        let done = tokio::select! {
            biased;
            error = self.cut_short() => Err(error),
            done = work => Ok(done),
        };
        *self.clock() += began.elapsed();
        done
    }

    /// `None` if the task was stopped, and `write` took too long after that.
    pub async fn briefly_after_stop<T>(&self, write: impl Future<Output = T>) -> Option<T> {
        let given_up = async {
            self.stop.cancelled().await;
            tokio::time::sleep(LAST_WRITE).await;
        };
        tokio::select! {
            written = write => Some(written),
            () = given_up => None,
        }
    }
}
