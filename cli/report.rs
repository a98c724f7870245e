//! How a run has ended, and what to type next.

use console::style;
use wf_client::{Client, Overrides, Result, Run, Settings, Submission, TaskView};
use wf_proto::{ErrorCode, RunId, RunStatus, TaskError, TaskRecord, format_duration};
use wf_workflow::kinds::{InputKind, Inquiry};

use crate::{
    exit::Exit,
    terminal::{self, count, harmless, paint, quote, say},
};

const MOST_IN_FULL: usize = 3;
const MOST_QUESTIONS: usize = 10;

/// `wf VERB RUN`, with what it takes to find the run from the current folder.
pub fn command(settings: &Settings, verb: &str, run: &RunId) -> String {
    let here = wf_client::state_project(&std::env::current_dir().unwrap_or_default());
    let is_found =
        Settings::load(&here, &Overrides::default()).is_ok_and(|usual| usual.state_dir == settings.state_dir);
    match is_found || settings.services.is_some() {
        true => format!("wf {verb} {run}"),
        false => format!("wf --state-dir {} {verb} {run}", quote(&settings.state_dir.to_string_lossy())),
    }
}

pub fn warnings(submission: &Submission) {
    if !submission.warnings.is_empty() {
        say(submission.warnings.render(console::colors_enabled_stderr()));
    }
}

/// Prints the outputs to stdout and all else to stderr.
pub async fn conclude(client: &Client, settings: &Settings, run: &Run) -> Result<Exit> {
    let Run { id, spec, state } = run;
    let next = |verb: &str| style(command(settings, verb, id)).for_stderr().bold();
    let refusals = if state.status.has_ended() || state.status == RunStatus::Waiting {
        client.bring_back_files(run).await?
    } else {
        Vec::new()
    };
    for refusal in &refusals {
        terminal::print_error(&wf_client::Error::Usage(format!("{refusal}, and run {}", next("wait"))));
    }
    match (state.status, &state.error) {
        (RunStatus::Completed, _) => {
            say(headline(run));
            if state.progress.failed > 0 {
                say(format_args!(
                    "To try again what has failed (add --reload after an edit): {} --all-failed",
                    next("resume")
                ));
            }
            terminal::print_json(&client.outputs(run).await?)?;
            Ok(if refusals.is_empty() { Exit::Done } else { Exit::Failed })
        }
        (RunStatus::Waiting, _) => {
            let then = if client.backend.is_ownerless(id) { next("resume") } else { next("wait") };
            say(format_args!(
                "{}\n{}\nThen, to go on: {then}",
                headline(run),
                questions(client, settings, run).await?
            ));
            Ok(Exit::Waiting)
        }
        (RunStatus::Running, _) => {
            say(format_args!(
                "Run {id} of {} goes on without this command.\nTo wait for it: {}\nTo stop it: {}",
                spec.workflow,
                next("wait"),
                next("cancel")
            ));
            Ok(Exit::Interrupted)
        }
        (RunStatus::Failed, Some(error)) if error.code == ErrorCode::Setup => {
            terminal::print_error(&wf_client::Error::Usage(harmless(&error.message)));
            say(format_args!("After a fix to the project's files: {} --reload", next("resume")));
            Ok(Exit::Invalid)
        }
        (status, error) => {
            if let Some(error) = error {
                explain(client, settings, run, error).await?;
            }
            let edited = if status == RunStatus::Failed { " (add --reload after an edit)" } else { "" };
            let is_spent = error
                .as_ref()
                .is_some_and(|error| error.code == ErrorCode::Budget && error.message.contains("--budget"));
            let more = if is_spent { " --budget USD" } else { "" };
            say(format_args!("{}\nTo run what is left{edited}: {}{more}", headline(run), next("resume")));
            Ok(if status == RunStatus::Interrupted { Exit::Interrupted } else { Exit::Failed })
        }
    }
}

/// What the run waits for, each with the command that gives it.
pub async fn questions(client: &Client, settings: &Settings, run: &Run) -> Result<String> {
    let open = client.shown_questions(run).await?;
    let how = |verb: &str, task: &str| {
        style(format!("{} {}", command(settings, verb, &run.id), quote(task))).for_stderr().bold()
    };
    let mut parts = Vec::new();
    for inquiry @ Inquiry { task, kind, .. } in open.iter().take(MOST_QUESTIONS) {
        let next = match kind {
            InputKind::UserApproval => {
                format!("To decide: {}, or {}", how("approve", task), how("reject", task))
            }
            InputKind::UserFile => format!("To answer: {} FILE", how("answer", task)),
            _ => format!("To answer: {} VALUE", how("answer", task)),
        };
        parts.push(format!("`{task}` asks: {}\n{next}", crate::asking::describe(inquiry)));
    }
    if open.len() > MOST_QUESTIONS {
        parts.push(format!(
            "`{} --json` lists all {} questions",
            command(settings, "status", &run.id),
            open.len()
        ));
    }
    let signals = run.state.progress.delayed.iter().filter_map(|(task, reason)| {
        Some((task, reason.strip_prefix("it waits for the signal ")?.trim_matches('`')))
    });
    parts.extend(signals.map(|(task, name)| {
        format!("`{task}` waits for a signal. To give it: {} JSON", how("signal", &harmless(name)))
    }));
    Ok(if parts.is_empty() { "No question is open any more.".into() } else { parts.join("\n") })
}

/// "Run k3x of triage completed in 2.1s: 5 tasks done"
fn headline(Run { id, spec, state }: &Run) -> String {
    let progress = &state.progress;
    let took = state
        .ended_at
        .filter(|_| state.resumes == 0)
        .map(|end| format!(" after {}", format_duration(end.since(spec.created_at))));
    let others = [(progress.failed, "failed"), (progress.not_run, "not run"), (progress.remaining, "to go")];
    let others = others
        .into_iter()
        .filter(|(number, _)| *number > 0)
        .map(|(number, word)| format!("{} {word}", indicatif::HumanCount(number as u64)));
    let parts: Vec<String> = [format!("{} done", count(progress.completed, "task"))]
        .into_iter()
        .chain(others)
        .chain(terminal::tokens(state.usage))
        .collect();
    let was = match state.status {
        RunStatus::Cancelled | RunStatus::Interrupted => "was ",
        RunStatus::Waiting => "is ",
        _ => "",
    };
    format!(
        "Run {id} of {} {was}{}{}: {}",
        spec.workflow,
        paint(state.status).for_stderr(),
        took.unwrap_or_default(),
        parts.join(", ")
    )
}

pub async fn explain(client: &Client, settings: &Settings, run: &Run, error: &TaskError) -> Result<()> {
    let label = style("error").for_stderr().red().bold();
    let mut paths: Vec<&str> = error.failed_tasks().collect();
    // Several failures, or a map's: the run's own message says how many.
    if !paths.first().is_some_and(|path| error.message.starts_with(&format!("`{path}`"))) {
        let summary = paths
            .first()
            .and_then(|path| error.message.split_once(&format!("; `{path}` failed")))
            .map_or(&*error.message, |(summary, _)| summary);
        say(format_args!("{label}: {}\n", harmless(summary)));
    }
    let mut shown = Vec::new();
    for path in std::mem::take(&mut paths) {
        let Some(TaskView {
            node, record: TaskRecord { error: Some(error), attempts, label: id, .. }, ..
        }) = client.task(run, path).await?
        else {
            continue;
        };
        if shown.len() >= MOST_IN_FULL || shown.contains(&error.message) {
            paths.push(path);
            continue;
        }
        let id = id.map(|id| format!(" ({})", terminal::one_line(&id, 60))).unwrap_or_default();
        let after = if attempts > 1 { format!(" after {attempts} attempts") } else { String::new() };
        say(format_args!(
            "{label}[{}]: task `{path}`{id} failed{after}: {}",
            error.code.name(),
            harmless(&error.message)
        ));
        say(format_args!(
            "  {} {}",
            style("-->").for_stderr().blue(),
            client.plans.get(&run.spec.plan).await?.nodes[node].place
        ));
        for text in [TaskError::LOG_TAIL, TaskError::TRACEBACK]
            .into_iter()
            .filter_map(|detail| error.details.get(detail))
        {
            harmless(&text.to_string())
                .lines()
                .for_each(|line| say(format_args!("  {} {line}", style("|").for_stderr().blue())));
        }
        if error.details.contains_key(TaskError::LOG_TAIL) {
            say(format_args!(
                "  {} the whole log: {} {}",
                style("=").for_stderr().blue(),
                command(settings, "logs", &run.id),
                quote(path)
            ));
        }
        say("");
        shown.push(error.message);
    }
    if !paths.is_empty() {
        say(format_args!(
            "Also failed: {}; `{}` says why.",
            paths.join(", "),
            command(settings, "status", &run.id)
        ));
    }
    Ok(())
}
