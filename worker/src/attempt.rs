//! What an executor is given.

use std::{sync::Arc, time::Duration};

use tokio_util::sync::CancellationToken;
use wf_proto::{ErrorCode, Packed, Packer, TaskError, Value, trace::SpanRef};
use wf_workflow::{Context, Site, plan::Node};

use crate::{log::TaskLog, output_files::OutputFiles, python::Environment};

pub struct Attempt<'a> {
    pub context: Context,
    pub site: Site<'a>,
    pub log: &'a TaskLog,
    pub timeout: Option<Duration>,
    /// The delivery was revoked, or the worker is being stopped.
    pub stop: &'a CancellationToken,
    pub span: Option<SpanRef>,
    pub files: OutputFiles,
    /// Set if the project has Python requirements.
    pub environment: Option<Arc<Environment>>,
}

/// What a stopped attempt ends with. It is never reported.
pub fn stopped() -> TaskError {
    ErrorCode::Internal.because("the task was stopped")
}

impl Attempt<'_> {
    pub fn outputs(&self, node: &Node, result: &Value, packer: &mut Packer) -> Result<Packed, TaskError> {
        node.deliver_outputs(result, packer, &mut |output, content, packer| {
            self.files.deliver(output, content, packer)
        })
    }

    /// Returns when the attempt must end early, with the reason. The time counts from the first poll.
    pub async fn cut_short(&self) -> TaskError {
        let expiry = async {
            match self.timeout {
                Some(limit) => tokio::time::sleep(limit).await,
                None => std::future::pending().await,
            }
            TaskError::timeout(self.timeout.unwrap_or_default())
        };
        self.stop.run_until_cancelled(expiry).await.unwrap_or_else(stopped)
    }
}
