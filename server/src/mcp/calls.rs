//! A tool's call is a command of `wf` itself, so it does just what that does, and its run outlasts the client.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    process::{Output, Stdio},
    time::Duration,
};

use rmcp::model::{CallToolResult, ContentBlock};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::Tools;

/// Many clients give up after a minute, and an agent then calls again, which would pay twice.
const USUAL_WAIT: u64 = 45;
const MOST_TASKS: usize = 20;
const LARGEST_OUTPUT: usize = 20_000;

type Called = Result<CallToolResult, String>;

#[derive(Deserialize)]
#[serde(tag = "tool", content = "arguments", rename_all = "snake_case", deny_unknown_fields)]
enum Call {
    Schema {},
    Validate { file: PathBuf },
    Run { file: PathBuf, params: Option<serde_json::Map<String, Value>>, wait: Option<u64> },
    Status { run_id: String, wait: Option<u64>, task: Option<String> },
    Resume { run_id: String, changed: Option<bool>, from_task: Option<String>, wait: Option<u64> },
    Cancel { run_id: String },
}

/// What the command has printed; or, if that is nothing, its error.
fn printed(Output { stdout, stderr, .. }: Output) -> Result<String, String> {
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned());
    if stdout.is_empty() { Err(stderr) } else { Ok(stdout) }
}

fn parsed(output: Output) -> Result<Value, String> {
    serde_json::from_str(&printed(output)?).map_err(|error| error.to_string())
}

/// A large output would fill the agent's context.
fn abridge(holder: &mut Value) {
    for output in holder["outputs"].as_object_mut().into_iter().flat_map(|outputs| outputs.values_mut()) {
        let json = output.to_string();
        if json.len() > LARGEST_OUTPUT {
            let start = wf_proto::shorten(&json, usize::MAX);
            *output = json!({"too_large": format!("{} bytes, which `wf status RUN --json` prints", json.len()), "start": start});
        }
    }
}

impl Tools {
    async fn wf(&self, words: &[&str], subject: impl AsRef<OsStr>) -> Result<Output, String> {
        let mut command =
            tokio::process::Command::new(std::env::current_exe().map_err(|error| error.to_string())?);
        self.overrides.state_dir.iter().for_each(|folder| _ = command.arg("--state-dir").arg(folder));
        command
            .args(words)
            .arg("--")
            .arg(subject)
            .stdin(Stdio::null())
            .env("NO_COLOR", "1")
            .kill_on_drop(true);
        command.output().await.map_err(|error| format!("cannot start wf: {error}"))
    }

    fn inside(&self, file: PathBuf) -> Result<PathBuf, String> {
        let root = self.root.canonicalize().unwrap_or_else(|_| self.root.clone());
        match file.canonicalize() {
            Ok(real) if real.starts_with(&root) => Ok(file),
            _ => Err(format!("there is no file {} inside the project, {}", file.display(), root.display())),
        }
    }

    pub(super) async fn call(&self, tool: &str, arguments: Value, stop: &CancellationToken) -> Called {
        match serde_json::from_value(json!({"tool": tool, "arguments": arguments}))
            .map_err(|error| error.to_string())?
        {
            Call::Schema {} => Ok(CallToolResult::success(vec![ContentBlock::text(
                wf_workflow::editor_schema().to_string(),
            )])),
            Call::Validate { file } => Ok(CallToolResult::structured(
                parsed(self.wf(&["validate", "--json"], self.inside(file)?).await?)?[0].take(),
            )),
            Call::Run { file, params, wait } => {
                self.run(&self.inside(file)?, &params.unwrap_or_default().into(), wait, stop).await
            }
            Call::Status { run_id, wait, task } => {
                self.report(&run_id, wait, task.as_deref()).await.map(CallToolResult::structured)
            }
            Call::Resume { run_id, changed, from_task, wait } => {
                let from_task = from_task.map(|path| format!("--from-task={path}"));
                let flags =
                    changed.unwrap_or(false).then_some("--changed").into_iter().chain(from_task.as_deref());
                let words: Vec<&str> = ["resume", "--detach"].into_iter().chain(flags).collect();
                self.attend(&printed(self.wf(&words, run_id).await?)?, wait, stop).await
            }
            Call::Cancel { run_id } => {
                self.wf(&["cancel"], &run_id).await?;
                self.report(&run_id, Some(0), None).await.map(CallToolResult::structured)
            }
        }
    }

    pub(super) async fn run(
        &self,
        file: &Path,
        params: &Value,
        wait: Option<u64>,
        stop: &CancellationToken,
    ) -> Called {
        // In a file, since others can read a command's words.
        let given = tempfile::NamedTempFile::with_suffix(".json").map_err(|error| error.to_string())?;
        std::fs::write(&given, params.to_string()).map_err(|error| error.to_string())?;
        let path = given.path().to_string_lossy();
        let started = printed(self.wf(&["run", "--detach", "--params", &path], file).await?);
        self.attend(&started.map_err(|cause| cause.replace(&*path, "the parameters"))?, wait, stop).await
    }

    /// For a run that this call has set going: a call that is cancelled takes it along.
    async fn attend(&self, id: &str, wait: Option<u64>, stop: &CancellationToken) -> Called {
        let Some(report) = stop.run_until_cancelled(self.report(id, wait, None)).await.transpose()? else {
            self.wf(&["cancel"], id).await?;
            return Err(format!("run {id} is cancelled"));
        };
        let has_failed = report["status"] == "failed" || report["status"] == "cancelled";
        Ok(if has_failed {
            CallToolResult::structured_error(report)
        } else {
            CallToolResult::structured(report)
        })
    }

    /// What `wf status --json` says, with only a few tasks: the failed ones first, and else those that have not completed.
    async fn report(&self, id: &str, wait: Option<u64>, asked: Option<&str>) -> Result<Value, String> {
        let patience = Duration::from_secs(wait.unwrap_or(USUAL_WAIT).min(86_400));

        // This also brings a cluster's files back.
        let waited = tokio::time::timeout(patience, self.wf(&["wait"], id)).await;
        let mut report = parsed(self.wf(&["status", "--json"], id).await?)?;
        abridge(&mut report);
        let Value::Object(mut tasks) = report["tasks"].take() else { return Ok(report) };
        let mut own = asked
            .map(|path| tasks.remove_entry(path).ok_or_else(|| format!("the run has no task `{path}`")))
            .transpose()?;
        own.iter_mut().for_each(|(_, task)| abridge(task));
        let mut open: Vec<_> = tasks.into_iter().filter(|(_, task)| task["status"] != "completed").collect();
        open.sort_by_key(|(_, task)| task["status"] != "failed");
        report["tasks"] =
            own.into_iter().chain(open).take(MOST_TASKS).collect::<serde_json::Map<_, _>>().into();
        if let Ok(Ok(waited)) = waited
            && !waited.status.success()
        {
            report["message"] = String::from_utf8_lossy(&waited.stderr).trim().into();
        }
        Ok(report)
    }
}
