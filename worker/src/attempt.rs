//! What an executor is given.

use std::{
    sync::{Arc, Mutex, MutexGuard, OnceLock},
    time::{Duration, Instant},
};

use tokio_util::sync::CancellationToken;
use wf_backend::{Claim, persist};
use wf_proto::{
    Delivery, ErrorCode, Outcome, Packed, RunId, TaskError, Timestamp, Token, Usage, Value, trace::SpanRef,
};
use wf_workflow::{
    Context, Plan, Site,
    kinds::Given,
    plan::{Input, Name, Node},
};

use crate::{
    Worker,
    delivery::Yield,
    kinds::{Chunks, Kept, Said},
    locked,
    log::TaskLog,
    merges::Tree,
    output_files::OutputFiles,
    python::Environment,
    workspace::Place,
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
    /// Read from the store when it is first needed.
    pub kept: tokio::sync::Mutex<Option<Box<Kept>>>,
    pub pending: Mutex<Pending>,
    pub said: Mutex<Said>,
    /// Set if it has an `on_chunk`.
    pub chunks: OnceLock<Box<Chunks>>,
    /// Set once it works in a worktree, which is then its `place`.
    pub tree: &'a OnceLock<Box<Tree>>,
}

/// What its inputs leave to be seen to.
#[derive(Default)]
pub struct Pending {
    /// By calls for embeddings and summaries.
    pub usage: Usage,
    /// For each `cache` input that was stale: its name, its fallback, its fields and what that sees.
    pub refreshes: Vec<(Name, Input, Given, Context)>,
    pub uploads: Vec<tempfile::TempDir>,
    /// The names of the outputs whose file is older than the task.
    pub untouched: wf_proto::Value,
    pub transcript: wf_proto::Transcript,
}

/// What a stopped attempt ends with. It is never reported.
pub fn stopped() -> TaskError {
    ErrorCode::Internal.because("the task was stopped")
}

impl Attempt<'_> {
    /// Makes the task's outputs from its result; or, if they are yet to be delivered, checks that they can be.
    pub fn complete(&self, result: Value, left: &mut Yield) -> Result<Outcome, TaskError> {
        let result = self.log.mask().value(result);
        let outputs = if self.delivers() {
            self.node.check_result(&result).map(|()| Packed::default())?
        } else {
            if self.node.schemas_for("output").next().is_some() {
                self.node.check_result(&result)?;
            }
            self.plain_outputs(&result, &mut left.packer)?
        };
        left.result = Some(result);
        Ok(Outcome::Completed { outputs })
    }

    pub fn now(&self) -> Timestamp {
        self.worker.backend.store.now()
    }

    /// Repeats an operation on the store until that answers, or the task is stopped.
    pub async fn stored<T, F: Future<Output = wf_backend::Result<T>>>(
        &self,
        operation: impl FnMut() -> F,
    ) -> Result<T, TaskError> {
        Ok(self.stop.run_until_cancelled(Box::pin(persist(operation))).await.ok_or_else(stopped)??)
    }

    pub fn pending(&self) -> MutexGuard<'_, Pending> {
        locked(&self.pending)
    }

    pub fn said(&self) -> MutexGuard<'_, Said> {
        locked(&self.said)
    }

    fn clock(&self) -> MutexGuard<'_, Duration> {
        locked(&self.elapsed)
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
