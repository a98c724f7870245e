//! `wf status`

use std::collections::{HashMap, HashSet};

use wf_client::{Client, Result, RunView, Settings, TaskView};
use wf_proto::{RunStatus, Tally, TaskStatus, Timestamp, format_duration};
use wf_workflow::plan::parent_path;

use super::{Invocation, each};
use crate::{
    args::Format,
    exit::Exit,
    report,
    terminal::{self, one_line, paint},
};

/// Of each map, this many items are listed: those that run or have failed.
const MOST_ITEMS: usize = Tally::MOST_NAMED;
const COST_COLUMN: usize = 4;

pub async fn status(invocation: &Invocation, name: &str, format: Format) -> Result<Exit> {
    let (settings, client) = invocation.open_for(name).await?;
    if name != "last"
        && let Some(batch) = client.batch(name).await?
    {
        return each::status(&batch, format).await;
    }
    let run = client.find(name).await?;
    if format.json {
        terminal::print_json(&client.status_json(run).await?)?;
    } else {
        terminal::print(describe(&client, &settings, &client.outline(run).await?).await?)?;
    }
    Ok(Exit::Done)
}

async fn describe(client: &Client, settings: &Settings, view: &RunView) -> Result<String> {
    let (run, now) = (&view.run, client.backend.store.now());
    let took =
        run.state.ended_at.map(|end| format!(", took {}", format_duration(end.since(run.spec.created_at))));
    let mut facts = vec![
        ["Run", &format!("{} of {}", run.id, run.spec.workflow)].map(str::to_owned),
        ["Status", &paint(run.state.status).to_string()].map(str::to_owned),
        ["Started", &format!("{}{}", run.spec.created_at, took.unwrap_or_default())].map(str::to_owned),
    ];
    let mut add = |name: &str, text: Option<String>| facts.extend(text.map(|text| [name.to_owned(), text]));
    add("Usage", terminal::calls(run.state.usage));
    add(
        "Row of",
        run.id.batch().map(|batch| {
            format!("{batch}; `{}` shows all rows", report::command(settings, "status", &batch))
        }),
    );
    add("Trace", run.spec.trace.root.map(|_| run.spec.trace.id.to_string()));
    add("Error", run.state.error.as_ref().map(|error| one_line(&error.message, 200)));
    match run.state.status {
        RunStatus::Completed => {
            add("Outputs", Some(one_line(&view.mask.value(client.outputs(run).await?).to_json(), 200)))
        }
        RunStatus::Running => add("Note", client.hindrance(&run.state.progress.pools).await?),
        RunStatus::Waiting => {}
        _ => add("Resume", Some(report::command(settings, "resume", &run.id))),
    }
    let facts: Vec<Vec<String>> = facts.into_iter().map(Vec::from).collect();
    let questions = if run.state.progress.asking > 0 {
        format!("\n\n{}", report::questions(client, settings, run).await?)
    } else {
        String::new()
    };
    Ok(format!("{}\n\n{}{questions}", terminal::table(&facts), terminal::table(&task_rows(view, now))))
}

fn task_rows(view: &RunView, now: Timestamp) -> Vec<Vec<String>> {
    let maps: HashSet<&str> = view
        .tasks
        .iter()
        .filter(|task| view.plan.nodes[task.node].map().is_some())
        .map(|task| &*task.path)
        .collect();
    let mut listed: HashMap<&str, usize> = HashMap::new();
    let mut rows: Vec<Vec<String>> =
        vec![["TASK", "STATUS", "ATTEMPTS", "TOOK", "COST", "DETAIL"].map(str::to_owned).into()];
    for TaskView { path, node, record } in &view.tasks {
        // The steps of a loop or machine tell the way that it took, so they are all listed.
        let outer = std::iter::successors(parent_path(path), |inner| parent_path(inner));
        if let Some(map) = outer.filter(|outer| maps.contains(outer)).last() {
            let listed = listed.entry(map).or_default();
            if *listed >= MOST_ITEMS
                || !(record.pause.is_some()
                    || matches!(
                        record.status,
                        TaskStatus::Running | TaskStatus::Failed | TaskStatus::Retrying
                    ))
            {
                continue;
            }
            *listed += 1;
        }
        let of_items = record.opened.as_ref().filter(|_| view.plan.nodes[*node].map().is_some()).map(
            |opened| match view.tallies.get(path) {
                Some(Tally { completed, failed: 0, .. }) => {
                    format!("{completed}/{} items done", opened.items)
                }
                Some(Tally { completed, failed, .. }) => {
                    format!("{completed}/{} items done, {failed} failed", opened.items)
                }
                None => terminal::count(opened.items, "item"),
            },
        );
        let error = record
            .error
            .as_ref()
            .filter(|_| record.status == TaskStatus::Failed)
            .map(|error| error.message.clone());
        let name = record
            .label
            .as_deref()
            .or(record.state.as_deref())
            .map(|name| format!(" {}", one_line(name, 40)))
            .unwrap_or_default();
        let cached = record.is_cached.then(|| "from the cache".to_owned());
        let end = record.ended_at.or((record.status == TaskStatus::Running).then_some(now));
        rows.push(vec![
            format!("{}{path}{name}", "  ".repeat(path.matches(['[', '/']).count())),
            paint(record.status).to_string(),
            if record.attempts > 0 { record.attempts.to_string() } else { String::new() },
            record
                .started_at
                .zip(end)
                .map(|(start, end)| format_duration(end.since(start)))
                .unwrap_or_default(),
            terminal::cost(record.usage).unwrap_or_default(),
            one_line(&record.reason.clone().or(of_items).or(error).or(cached).unwrap_or_default(), 120),
        ]);
    }
    if view.run.state.usage.priced_calls == 0 {
        rows.iter_mut().for_each(|row| drop(row.remove(COST_COLUMN)));
    }
    rows
}
