//! Runs a command under bash.

use std::{
    borrow::Cow,
    io::Write,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use serde::Serialize;
use tempfile::NamedTempFile;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
};
use wf_proto::{ErrorCode, TaskError, Value, limits};
use wf_workflow::{
    Script, Template, Templated, data,
    plan::{Name, Parser, Shell},
};

use crate::{
    attempt::Attempt,
    kinds::Chunks,
    log::TaskLog,
    process::{Guarded, describe_exit},
    python::Environment,
};

/// Linux takes no argument or variable above 128 KiB, and only so much in all. The rest goes through files.
const MOST_PASSED_DIRECTLY: usize = 64 << 10;
/// How long output may go on after the shell has exited, as from `> >(tee log)`.
const STRAGGLER_GRACE: Duration = Duration::from_secs(1);
/// Tasks are not in the terminal's foreground, so a password prompt must fail rather than stop them forever.
const PRELUDE: &str = "trap '' TTIN TTOU; ";

#[derive(Default)]
pub struct Captured<'a> {
    /// It gets stdout as that comes.
    chunks: Option<&'a Chunks>,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// What a command is given beside its code.
#[derive(Serialize)]
pub struct ShellSettings {
    env: Vec<(Name, Option<String>)>,
    pub working_dir: String,
    stdin: Option<String>,
}

/// `name` is the script's `$0`.
pub fn bash(options: &[&str], code: &str, name: &str) -> Command {
    let mut command = Command::new("bash");
    command.args(options).args(["-c", &format!("{PRELUDE}{code}"), name]);
    command
}

impl Attempt<'_> {
    pub fn shell_settings(&self, shell: &Shell) -> Result<ShellSettings, TaskError> {
        let text = |field: Option<&Templated>, name: &str| {
            self.context.field(field, name).map(|value| value.as_ref().map(Value::to_string))
        };
        let env = shell.env.iter().map(|(name, value)| Ok((name.clone(), text(Some(value), name)?)));
        Ok(ShellSettings {
            env: env.collect::<Result<_, TaskError>>()?,
            working_dir: text(shell.working_dir.as_ref(), "working_dir")?.unwrap_or_default(),
            stdin: text(shell.stdin.as_ref(), "stdin")?,
        })
    }

    /// The files must last until it has ended.
    pub fn script_command(&self, template: &Template) -> Result<(Command, Vec<NamedTempFile>), TaskError> {
        let mut files = Vec::new();
        let script = pass_values(template.script(&self.context.root())?, &mut files).map_err(cannot_start)?;
        let mut command = bash(&["-eo", "pipefail"], &script.code, self.site.path);
        command.envs(script.variables);
        Ok((command, files))
    }

    pub async fn run_shell(&self, shell: &Shell) -> Result<Value, TaskError> {
        let (mut command, _files) = self.script_command(&shell.command)?;
        let ShellSettings { env, working_dir, stdin } = self.shell_settings(shell)?;
        command.envs(env.iter().filter_map(|(name, value)| Some((&**name, value.as_ref()?))));
        command.current_dir(self.site.folder.join(working_dir).components().collect::<std::path::PathBuf>());
        let mut captured = Captured { chunks: self.live_chunks(), ..Captured::default() };
        let status = self.run_process(command, stdin, None, &mut captured).await?;
        let stdout = captured.stdout_after(status)?;
        interpret(shell.parser, &stdout, &String::from_utf8_lossy(&captured.stderr)).map_err(|error| {
            let Some(section) = &self.node.section else { return error };
            let wanted = match &section.outputs[..] {
                [only] => format!("`{only}` as JSON, such as `true` or `7`"),
                several => format!("a JSON object with `{}`", several.join("`, `")),
            };
            error.code.because(format!(
                "the command must print {wanted}, but printed `{}`",
                wf_proto::shorten(stdout.trim(), 100)
            ))
        })
    }

    /// Runs a process to its end, on the attempt's time and for at most `limit`. What it prints goes to the log too.
    pub async fn run_process(
        &self,
        mut command: Command,
        stdin: Option<String>,
        limit: Option<Duration>,
        captured: &mut Captured<'_>,
    ) -> Result<ExitStatus, TaskError> {
        let expiry = async {
            let Some(limit) = limit else { return std::future::pending().await };
            tokio::time::sleep(limit).await;
            TaskError::timeout(limit)
        };
        self.worktree().iter().for_each(|tree| tree.prepare(&mut command));
        self.run_process_until(command, stdin, expiry, captured).await
    }

    /// The same, until `end` gives the error to stop it with.
    pub async fn run_process_until(
        &self,
        mut command: Command,
        stdin: Option<String>,
        end: impl Future<Output = TaskError>,
        captured: &mut Captured<'_>,
    ) -> Result<ExitStatus, TaskError> {
        let mut usual = vec![("WF_IDEMPOTENCY_KEY", self.site.idempotency_key())];
        if let Some(Environment { folder, .. }) = self.environment.as_deref() {
            let path = format!("{}/bin:{}", folder.display(), std::env::var("PATH").unwrap_or_default());
            usual.extend([("VIRTUAL_ENV", folder.display().to_string()), ("PATH", path)]);
        }
        usual.extend(self.span.map(|span| ("TRACEPARENT", span.to_header())));
        usual.retain(|(name, _)| command.as_std().get_envs().all(|(own, _)| own != *name));
        command.envs(usual).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.stdin(if stdin.is_some() { Stdio::piped() } else { Stdio::null() });
        let (tree, child) =
            Guarded::spawn(&self.worker.executors.guardian, &mut command).map_err(|error| {
                match command.as_std().get_current_dir().filter(|folder| !folder.is_dir()) {
                    Some(folder) => ErrorCode::NotFound
                        .because(format!("the working folder {} does not exist", folder.display())),
                    None => cannot_start(error),
                }
            })?;
        let supervising = async {
            tokio::select! {
                biased;
                ended = supervise(child, stdin, captured, self.log) => ended,
                error = end => Err(error),
            }
        };
        let ended = self.in_time(supervising).await.flatten();
        if !matches!(ended, Ok((_, true))) {
            tree.end().await;
        }
        Ok(ended?.0)
    }
}

fn cannot_start(error: std::io::Error) -> TaskError {
    let hint = match error.kind() {
        std::io::ErrorKind::ArgumentListTooLong => "; a value in `env` is too large, so pass it as `stdin`",
        _ => "",
    };
    ErrorCode::Execution.because(format!("cannot start the command: {error}{hint}"))
}

/// The script with what is too large for a process's arguments and environment moved to `files`. Its lines keep their numbers.
fn pass_values(script: Script, files: &mut Vec<NamedTempFile>) -> std::io::Result<Script> {
    let mut through_file = |text: &str| {
        let file = files.push_mut(NamedTempFile::new()?);
        file.write_all(text.as_bytes()).map(|()| file.path().display().to_string())
    };
    let (mut code, mut variables, mut room) = (String::new(), Vec::new(), MOST_PASSED_DIRECTLY);
    for (name, value) in script.variables {
        if let Some(left) = room.checked_sub(name.len() + value.len()) {
            room = left;
            variables.push((name, value));
        } else {
            code.push_str(&format!("IFS= read -rd '' {name} <\"${name}_FILE\" || :; "));
            variables.push((format!("{name}_FILE"), through_file(&value)?));
        }
    }
    code.push_str(&script.code);
    if code.len() > MOST_PASSED_DIRECTLY {
        variables.push(("WF_SCRIPT".into(), through_file(&code)?));
        code = ". \"$WF_SCRIPT\"".into();
    }
    Ok(Script { code, variables })
}

/// Feeds and drains the child until it exits. Also says whether its pipes were closed by then, or soon after.
async fn supervise(
    mut child: Child,
    stdin: Option<String>,
    captured: &mut Captured<'_>,
    log: &TaskLog,
) -> Result<(ExitStatus, bool), TaskError> {
    let (input, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let chunks = captured.chunks;
    let feeding = async {
        if let (Some(mut input), Some(text)) = (input, stdin) {
            // A command need not read its input.
            _ = input.write_all(text.as_bytes()).await;
        }
        std::future::pending().await
    };
    let mut draining = std::pin::pin!(async {
        tokio::try_join!(
            drain(stdout, &mut captured.stdout, log, chunks),
            drain(stderr, &mut captured.stderr, log, None)
        )
    });
    let mut is_drained = false;
    let mut feeding = std::pin::pin!(feeding);
    let status = loop {
        tokio::select! {
            status = child.wait() => break status.map_err(cannot_start)?,
            drained = &mut draining, if !is_drained => is_drained = drained.map(|_| true)?,
            () = &mut feeding => {}
        }
    };
    // A stream's last lines may be waiting for their turn.
    let grace = if chunks.is_some() { Duration::MAX } else { STRAGGLER_GRACE };
    let is_drained = is_drained || tokio::time::timeout(grace, draining).await.ok().transpose()?.is_some();
    if !is_drained {
        log.note("ended background processes that still held this task's output; to keep one, redirect it: `>file 2>&1 &`");
    }
    Ok((status, is_drained))
}

async fn drain(
    pipe: Option<impl AsyncRead + Unpin>,
    captured: &mut Vec<u8>,
    log: &TaskLog,
    chunks: Option<&Chunks>,
) -> Result<(), TaskError> {
    let Some(mut pipe) = pipe else { return Ok(()) };
    loop {
        let before = captured.len();
        captured.reserve(4096);
        if pipe.read_buf(captured).await.map_err(cannot_start)? == 0 {
            return Ok(());
        }
        log.write(&captured[before..]);
        if let Some(chunks) = chunks {
            chunks.print(&captured[before..]).await;
        }
        limits::VALUE_BYTES.check(captured.len()).map_err(|error| error.within("the command's output"))?;
    }
}

impl Captured<'_> {
    /// An error unless the process has succeeded.
    pub fn stdout_after(&self, status: ExitStatus) -> Result<Cow<'_, str>, TaskError> {
        if status.success() {
            return Ok(String::from_utf8_lossy(&self.stdout));
        }
        let stderr = String::from_utf8_lossy(&self.stderr);
        let last_words = stderr.lines().map(str::trim).rfind(|line| !line.is_empty());
        let last_words =
            last_words.map(|line| format!(": {}", wf_proto::shorten(line, 300))).unwrap_or_default();
        Err(ErrorCode::Execution
            .because(format!("the command {}{last_words}", describe_exit(status)))
            .with("exit_code", status.code()))
    }
}

fn interpret(parser: Parser, stdout: &str, stderr: &str) -> Result<Value, TaskError> {
    let without_mark = stdout.trim_start_matches('\u{feff}');
    match parser {
        // Before the list is made, which takes many times that. Each line gains its quotes.
        Parser::Lines => limits::VALUE_BYTES
            .check(stdout.len() + 2 * stdout.lines().count())
            .map(|()| data::lines(without_mark)),
        Parser::Markdown => Ok(data::markdown(without_mark)),
        Parser::Json => Value::from_json(without_mark.as_bytes()).map_err(|error| {
            ErrorCode::Validation.because(format!(
                "`parser: json` needs one JSON value on stdout: {error}; print anything else to stderr"
            ))
        }),
        Parser::Text => {
            let trimmed = |text: &str| {
                Value::from(text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(text))
            };
            Ok(Value::object([
                ("stdout", trimmed(stdout)),
                ("stderr", trimmed(stderr)),
                ("exit_code", 0.into()),
            ]))
        }
    }
}
