//! Runs a command under bash.

use std::{
    io::Write,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use tempfile::NamedTempFile;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
};
use wf_proto::{ErrorCode, TaskError, Value, limits};
use wf_workflow::{
    Script, Templated, data,
    plan::{Parser, Shell},
};

use crate::{
    Executors,
    attempt::Attempt,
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
struct Captured {
    stdout: Vec<u8>,
    stderr: Vec<u8>,
}

impl Executors {
    pub(crate) async fn run_shell(&self, shell: &Shell, attempt: &Attempt<'_>) -> Result<Value, TaskError> {
        let context = attempt.context.root();
        let text = |field: Option<&Templated>, name: &str| {
            let value = field
                .map_or(Ok(None), |field| field.optional(&context))
                .map_err(|error| error.within(format_args!("`{name}`")))?;
            Ok::<_, TaskError>(value.filter(|value| !value.is_null()).map(|value| value.to_string()))
        };
        let mut command = Command::new("bash");
        let mut files = Vec::new();
        let code =
            pass_values(shell.command.script(&context)?, &mut command, &mut files).map_err(cannot_start)?;
        command.args(["-eo", "pipefail", "-c", &code, attempt.site.path]);
        command.env("WF_IDEMPOTENCY_KEY", attempt.site.idempotency_key());
        if let Some(Environment { folder, .. }) = attempt.environment.as_deref() {
            let path = format!("{}/bin:{}", folder.display(), std::env::var("PATH").unwrap_or_default());
            command.env("VIRTUAL_ENV", folder).env("PATH", path);
        }
        command.envs(attempt.span.map(|span| ("TRACEPARENT", span.to_header())));
        for (name, value) in &shell.env {
            command.envs(text(Some(value), name)?.map(|value| (&**name, value)));
        }
        let folder =
            attempt.site.folder.join(text(shell.working_dir.as_ref(), "working_dir")?.unwrap_or_default());
        let folder: std::path::PathBuf = folder.components().collect();
        let stdin = text(shell.stdin.as_ref(), "stdin")?;
        command.current_dir(&folder).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.stdin(if stdin.is_some() { Stdio::piped() } else { Stdio::null() });

        let (tree, child) =
            Guarded::spawn(&self.guardian, &mut command).map_err(|error| match folder.is_dir() {
                true => cannot_start(error),
                false => ErrorCode::NotFound
                    .because(format!("the working folder {} does not exist", folder.display())),
            })?;
        let mut captured = Captured::default();
        let ended = tokio::select! {
            ended = supervise(child, stdin, &mut captured, attempt.log) => ended,
            error = attempt.cut_short() => Err(error),
        };
        if !matches!(ended, Ok((_, true))) {
            tree.end().await;
        }
        interpret(shell.parser, ended?.0, &captured)
    }
}

fn cannot_start(error: std::io::Error) -> TaskError {
    let hint = match error.kind() {
        std::io::ErrorKind::ArgumentListTooLong => "; a value in `env` is too large, so pass it as `stdin`",
        _ => "",
    };
    ErrorCode::Execution.because(format!("cannot start bash: {error}{hint}"))
}

/// Sets the script's variables, and returns the code for `bash -c`. Its lines keep their numbers.
fn pass_values(
    script: Script,
    command: &mut Command,
    files: &mut Vec<NamedTempFile>,
) -> std::io::Result<String> {
    let mut through_file = |name: String, text: &str, command: &mut Command| {
        let mut file = NamedTempFile::new()?;
        file.write_all(text.as_bytes())?;
        command.env(name, file.path());
        files.push(file);
        Ok::<_, std::io::Error>(())
    };
    let mut code = PRELUDE.to_owned();
    let mut room = MOST_PASSED_DIRECTLY;
    for (name, value) in script.variables {
        if let Some(left) = room.checked_sub(name.len() + value.len()) {
            room = left;
            command.env(name, value);
        } else {
            code.push_str(&format!("IFS= read -rd '' {name} <\"${name}_FILE\" || :; "));
            through_file(format!("{name}_FILE"), &value, command)?;
        }
    }
    code.push_str(&script.code);
    if code.len() > MOST_PASSED_DIRECTLY {
        through_file("WF_SCRIPT".into(), &code, command)?;
        code = ". \"$WF_SCRIPT\"".into();
    }
    Ok(code)
}

/// Feeds and drains the child until it exits. Also says whether its pipes were closed by then, or soon after.
async fn supervise(
    mut child: Child,
    stdin: Option<String>,
    captured: &mut Captured,
    log: &TaskLog,
) -> Result<(ExitStatus, bool), TaskError> {
    let (input, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let feeding = async {
        if let (Some(mut input), Some(text)) = (input, stdin) {
            // A command need not read its input.
            _ = input.write_all(text.as_bytes()).await;
        }
        std::future::pending().await
    };
    let mut draining = std::pin::pin!(async {
        tokio::try_join!(drain(stdout, &mut captured.stdout, log), drain(stderr, &mut captured.stderr, log))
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
    let is_drained =
        is_drained || tokio::time::timeout(STRAGGLER_GRACE, draining).await.ok().transpose()?.is_some();
    if !is_drained {
        log.note("ended background processes that still held this task's output; to keep one, redirect it: `>file 2>&1 &`");
    }
    Ok((status, is_drained))
}

async fn drain(
    pipe: Option<impl AsyncRead + Unpin>,
    captured: &mut Vec<u8>,
    log: &TaskLog,
) -> Result<(), TaskError> {
    let Some(mut pipe) = pipe else { return Ok(()) };
    loop {
        let before = captured.len();
        captured.reserve(4096);
        if pipe.read_buf(captured).await.map_err(cannot_start)? == 0 {
            return Ok(());
        }
        log.write(&captured[before..]);
        limits::VALUE_BYTES.check(captured.len()).map_err(|error| error.within("the command's output"))?;
    }
}

fn interpret(parser: Parser, status: ExitStatus, captured: &Captured) -> Result<Value, TaskError> {
    let (stdout, stderr) =
        (String::from_utf8_lossy(&captured.stdout), String::from_utf8_lossy(&captured.stderr));
    if !status.success() {
        let last_words = stderr.lines().map(str::trim).rfind(|line| !line.is_empty());
        let last_words =
            last_words.map(|line| format!(": {}", wf_proto::shorten(line, 300))).unwrap_or_default();
        return Err(ErrorCode::Execution
            .because(format!("the command {}{last_words}", describe_exit(status)))
            .with("exit_code", status.code()));
    }
    let without_mark = stdout.trim_start_matches('\u{feff}');
    match parser {
        Parser::Lines => Ok(data::lines(without_mark)),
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
                ("stdout", trimmed(&stdout)),
                ("stderr", trimmed(&stderr)),
                ("exit_code", 0.into()),
            ]))
        }
    }
}
