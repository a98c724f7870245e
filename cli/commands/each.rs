//! `wf run --each`, and `wf status` of one

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use wf_backend::{RunLock, members::Roster};
use wf_client::{BatchRun, Client, Error, Result, Run, Settings, Submission};
use wf_proto::{ErrorCode, Object, RunId, RunStatus, Value};

use crate::{
    args::Format,
    engine::Engine,
    exit::Exit,
    report,
    signals::StopSignals,
    terminal::{self, count, say},
};

/// Rows under way: enough to keep every slot busy, and few enough that lines come early.
const WINDOW: std::ops::RangeInclusive<usize> = 64..=4096;
const MOST_FAILED_SHOWN: usize = 10;
const LINE_EVERY: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Outcome {
    first_failed: Option<Run>,
    /// Some file of a row could not be brought back.
    kept_files: bool,
    /// The completed rows in which a step of a document has failed, and the first of them.
    flawed: (usize, Option<RunId>),
}

pub async fn run(client: &Client, id: RunId, submission: Submission) -> Result<Exit> {
    if client.run(&id).await?.is_some() {
        return Err(Error::Usage(format!("`{id}` is the id of a single run; choose another")));
    }
    let (settings, engine) = (submission.settings.clone(), Engine::new(&submission.settings));
    if submission.is_in_place {
        engine.check(&submission.plan, &[], &submission.root).await?;
    }
    let lock = lock(client, &id)?;
    let has_begun = client.batch(id.as_str()).await?.is_some();
    let batch = client.submit_batch(id, submission, None).await?;
    if has_begun {
        batch.count_earlier_calls().await?;
    }
    see_through(client, &settings, &engine, batch, lock).await
}

/// `None` in a cluster.
pub fn lock(client: &Client, id: &RunId) -> Result<Option<RunLock>> {
    match client.backend.lock(id)? {
        None if client.backend.is_embedded() => Err(Error::Usage(format!(
            "another process is running the rows of `{id}`; wait for it, or stop it"
        ))),
        lock => Ok(lock),
    }
}

pub async fn see_through(
    client: &Client,
    settings: &Settings,
    engine: &Engine,
    mut batch: BatchRun<'_>,
    lock: Option<RunLock>,
) -> Result<Exit> {
    let (id, total, mut outcome) = (batch.id.clone(), batch.rows.len(), Outcome::default());
    say(format_args!("Run {id} of {}, for {}", batch.spec.workflow, count(total, "row")));
    let mut signals = StopSignals::listen()?;
    let spec = batch.spec.clone();
    let printing = async {
        tokio::select! {
            never = client.tend(&id, &spec) => match never {},
            printed = print_rows(client, settings, &mut batch, &mut outcome) => printed.map(|()| false),
            () = signals.next() => Ok(true),
        }
    };
    let was_interrupted = match lock {
        Some(lock) => {
            let printed = engine.drive(client, &id, true, printing).await;
            lock.release();
            printed
        }
        None => printing.await,
    };
    let again = report::command(settings, "resume", &id);
    let was_interrupted = was_interrupted.inspect_err(|_| say(format_args!("To go on: {again}")))?;

    let error = outcome.first_failed.as_ref().and_then(|run| Some((run, run.state.error.as_ref()?)));
    if let Some((_, error)) = error.filter(|(_, error)| error.code == ErrorCode::Setup) {
        return Err(Error::Usage(terminal::harmless(&error.message)));
    } else if let Some((run, error)) = error {
        report::explain(client, settings, run, error).await?;
    }
    say(format_args!("Run {id} of {}: {}", batch.spec.workflow, counts(&batch)));
    if let (rows, Some(first)) = &outcome.flawed {
        let (rows, status) = (count(*rows, "row"), report::command(settings, "status", first));
        terminal::warn(format_args!(
            "a step failed, and was skipped, in {rows}; `{status}` tells why, and `{again} --all-failed` tries again"
        ));
    }
    if batch.completed == total && !was_interrupted && !outcome.kept_files {
        return Ok(Exit::Done);
    }
    say(format_args!("To run what is left, and print all rows again: {again}"));
    Ok(match batch.waiting {
        _ if was_interrupted => Exit::Interrupted,
        1.. if batch.failed == 0 => Exit::Waiting,
        _ => Exit::Failed,
    })
}

fn counts(batch: &BatchRun<'_>) -> String {
    let others = [
        (batch.failed, "failed"),
        (batch.waiting, "waiting"),
        (batch.rows.len() - batch.completed - batch.failed - batch.waiting, "to go"),
    ];
    let others = others
        .into_iter()
        .filter(|(number, _)| *number > 0)
        .map(|(number, word)| format!(", {} {word}", HumanCount(number as u64)));
    let usage = terminal::tokens(batch.usage).map(|tokens| format!(", {tokens}"));
    format!("{} completed{}", count(batch.completed, "row"), others.chain(usage).collect::<String>())
}

async fn print_rows(
    client: &Client,
    settings: &Settings,
    batch: &mut BatchRun<'_>,
    outcome: &mut Outcome,
) -> Result<()> {
    let style = ProgressStyle::with_template("{bar:30.cyan/dim} {msg} · ETA {eta}")
        .expect("the template is a constant");
    let bar = ProgressBar::new(batch.rows.len() as u64)
        .with_style(style.progress_chars("━╸─"))
        .with_finish(indicatif::ProgressFinish::AndClear);
    let (mut window, mut looked_at) = (0, Instant::now());
    loop {
        let is_due = looked_at.elapsed() >= LINE_EVERY;
        if window == 0 || is_due {
            let slots = if client.backend.is_embedded() {
                settings.slots.0.iter().sum()
            } else {
                Roster::read(&client.backend.store).await?.all_slots()
            };
            (window, looked_at) = ((2 * slots).clamp(*WINDOW.start(), *WINDOW.end()), Instant::now());
        }
        let is_own = |pool: &wf_proto::Pool| batch.plan.nodes.iter().any(|node| node.pool == *pool);
        if is_due
            && let Some(hindrance) = client
                .hindrance(&Vec::from_iter(client.wanted_pools().await?.into_iter().filter(is_own)))
                .await?
        {
            bar.suspend(|| say(hindrance));
        } else if is_due && bar.is_hidden() {
            say(counts(batch));
        }
        let Some(ended) = batch.advance(window).await? else { return batch.leave().await };
        for row in &ended {
            if row.run.state.status == RunStatus::Waiting {
                let questions = report::questions(client, settings, &row.run).await?;
                bar.suspend(|| say(questions));
            }
            if row.run.state.status == RunStatus::Completed
                && row.run.state.progress.failed > 0
                && batch.plan.root().document().is_some()
            {
                outcome.flawed.0 += 1;
                outcome.flawed.1.get_or_insert_with(|| row.run.id.clone());
            }
            let refusals = client.bring_back_files(&row.run).await?;
            outcome.kept_files |= !refusals.is_empty();
            refusals
                .into_iter()
                .for_each(|refusal| bar.suspend(|| terminal::print_error(&Error::Usage(refusal))));
        }
        let lines: String = ended.iter().map(|row| row.line.to_json() + "\n").collect();
        if !lines.is_empty() {
            bar.suspend(|| terminal::print_bytes(lines.as_bytes()))?;
        }
        outcome.first_failed = outcome
            .first_failed
            .take()
            .or(ended.into_iter().map(|row| row.run).find(|run| run.state.error.is_some()));
        bar.set_position((batch.completed + batch.failed) as u64);
        bar.set_message(counts(batch));
    }
}

pub async fn status(batch: &BatchRun<'_>, format: Format) -> Result<Exit> {
    let runs = batch.runs().await?;
    let status_of = |run: &Option<Run>| run.as_ref().map_or("pending", |run| run.state.status.name());
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    runs.iter().for_each(|run| *counts.entry(status_of(run)).or_default() += 1);
    let usage = runs.iter().flatten().map(|run| run.state.usage).sum();
    if format.json {
        let row = |((id, _), run): (&(RunId, Object), &Option<Run>)| {
            run.as_ref().map_or_else(
                || Value::object([("run_id", id.as_str().into()), ("status", "pending".into())]),
                |run| Value::object(run.summary()),
            )
        };
        terminal::print_json(&Value::object([
            ("run_id", batch.id.as_str().into()),
            ("workflow", batch.spec.workflow.as_str().into()),
            ("counts", Value::object(counts.into_iter().map(|(status, rows)| (status, rows.into())))),
            ("usage", wf_client::usage_json(usage)),
            ("rows", batch.rows.iter().zip(&runs).map(row).collect()),
        ]))?;
        return Ok(Exit::Done);
    }
    let mut lines = vec![vec![
        "Run".to_owned(),
        format!("{} of {}, for {}", batch.id, batch.spec.workflow, count(runs.len(), "row")),
    ]];
    lines.extend(
        counts
            .into_iter()
            .map(|(status, rows)| vec![terminal::paint(status).to_string(), count(rows, "row")]),
    );
    lines.extend(terminal::calls(usage).map(|calls| vec!["Usage".to_owned(), calls]));
    let failed = (1..).zip(&runs).filter_map(|(number, run)| {
        Some((number, run.as_ref().filter(|run| run.state.status == RunStatus::Failed)?))
    });
    for (number, run) in failed.take(MOST_FAILED_SHOWN) {
        let cause =
            run.state.error.as_ref().map(|error| terminal::one_line(&error.message, 100)).unwrap_or_default();
        lines.push(vec![format!("Row {number}"), format!("{}: {cause}", run.id)]);
    }
    terminal::print(terminal::table(&lines))?;
    Ok(Exit::Done)
}
