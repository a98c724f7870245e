//! An MCP server, for as long as one delivery needs it.

use std::{path::Path, process::Stdio, time::Duration};

use tokio::{io::AsyncReadExt, process::Child};
use tokio_util::task::AbortOnDropHandle;
use wf_connectors::{mcp::Mcp, model::key_in};
use wf_proto::{ErrorCode, TaskError, Value, model::ToolSpec};
use wf_workflow::{
    Plan,
    plan::{McpServer, Rights},
};

use super::Said;
use crate::{
    Executors,
    log::TaskLog,
    process::{Guarded, command_in},
};

/// Some fetch their own code first.
const START_WITHIN: Duration = Duration::from_secs(120);
const EXIT_WITHIN: Duration = Duration::from_millis(500);

pub struct Server {
    name: String,
    client: Mcp,
    tools: Vec<ToolSpec>,
    process: Option<Process>,
}

struct Process {
    tree: Guarded,
    child: Child,
    logging: AbortOnDropHandle<()>,
}

/// Each once.
pub fn servers_of(rights: &Rights) -> impl Iterator<Item = &str> {
    rights
        .mcp
        .iter()
        .map(|grant| grant.server.as_str())
        .collect::<std::collections::BTreeSet<_>>()
        .into_iter()
}

impl Process {
    fn spawn(executors: &Executors, words: &[String], root: &Path, log: &TaskLog) -> Result<Self, TaskError> {
        let mut command = command_in(root, words);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let (tree, mut child) = Guarded::spawn(&executors.guardian, &mut command).map_err(|error| {
            ErrorCode::NotFound.because(format!("cannot start `{}`: {error}", words.join(" ")))
        })?;
        let (stderr, log) = (child.stderr.take(), log.clone());
        let logging = tokio::spawn(async move {
            let (Some(mut stderr), mut piece) = (stderr, [0; 4096]) else { return };
            while let Ok(length @ 1..) = stderr.read(&mut piece).await {
                log.write(&piece[..length]);
            }
        });
        Ok(Self { tree, child, logging: AbortOnDropHandle::new(logging) })
    }

    /// Its input has been closed, which asks it to exit.
    async fn end(mut self) {
        _ = tokio::time::timeout(EXIT_WITHIN, async { tokio::join!(self.child.wait(), &mut self.logging) })
            .await;
        self.tree.end().await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.child.id().is_some() {
            drop(self.tree.end());
        }
    }
}

impl Server {
    /// A server that is a program runs in `root`, and what it says on stderr goes to `log`.
    pub async fn start(
        executors: &Executors,
        plan: &Plan,
        name: &str,
        root: &Path,
        log: &TaskLog,
    ) -> Result<Self, TaskError> {
        let McpServer { command, url, api_key_env } = plan.mcp.get(name).cloned().unwrap_or_default();
        let within = |error: TaskError| error.within(format_args!("the MCP server `{name}`"));
        let mut process =
            command.map(|words| Process::spawn(executors, &words, root, log)).transpose().map_err(within)?;
        let pipes =
            process.as_mut().and_then(|process| process.child.stdout.take().zip(process.child.stdin.take()));
        let connecting = async {
            let client = match pipes {
                Some((output, input)) => Mcp::over_pipes(output, input).await?,
                None => {
                    Mcp::over_http(&url.unwrap_or_default(), api_key_env.as_deref().map(key_in).transpose()?)
                        .await?
                }
            };
            Ok((client.tools().await?, client))
        };
        match tokio::time::timeout(START_WITHIN, connecting)
            .await
            .unwrap_or_else(|_| Err(TaskError::timeout(START_WITHIN)))
        {
            Ok((tools, client)) => Ok(Self { name: name.to_owned(), client, tools, process }),
            Err(mut error) => {
                if let Some(process) = process {
                    process.end().await;
                    error.message.extend(log.tail().map(|said| format!("; it said:\n{said}")));
                }
                Err(within(error))
            }
        }
    }

    /// The tools that `rights` allow. It is an error if they name one that the server lacks.
    pub fn granted(&self, rights: &Rights) -> Result<impl Iterator<Item = &ToolSpec>, TaskError> {
        let names = || self.tools.iter().map(|tool| tool.name.as_str());
        let named = rights
            .mcp
            .iter()
            .filter(|grant| grant.server == self.name)
            .filter_map(|grant| grant.tool.as_deref());
        if let Some(missing) = named.into_iter().find(|wanted| names().all(|name| name != *wanted)) {
            let known = names().collect::<Vec<_>>().join("`, `");
            return Err(ErrorCode::NotFound.because(format!(
                "the MCP server `{}` has no tool `{missing}`; it has `{known}`",
                self.name
            )));
        }
        Ok(self
            .tools
            .iter()
            .filter(|tool| rights.mcp.iter().any(|grant| grant.covers(&self.name, Some(&tool.name)))))
    }

    pub async fn call(&self, tool: &str, arguments: &Value) -> Result<Said, TaskError> {
        // The call may have had its effect, so it is not made again unasked.
        let lost = |error: TaskError| {
            ErrorCode::Crashed.because(format!("the MCP server `{}` failed in `{tool}`: {error}", self.name))
        };
        self.client.call(tool, arguments).await.map_err(lost)
    }

    pub async fn read(&self, uri: &str) -> Result<Value, TaskError> {
        self.client
            .read(uri)
            .await
            .map_err(|error| error.within(format_args!("the MCP server `{}`", self.name)))
    }

    pub async fn close(self) {
        _ = tokio::time::timeout(EXIT_WITHIN, self.client.close()).await;
        if let Some(process) = self.process {
            process.end().await;
        }
    }
}
