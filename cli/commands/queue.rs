//! `wf queue`

use wf_backend::{
    layout,
    merges::{Changeset, MergeQueue, State},
};
use wf_client::{Client, Result};
use wf_proto::{RunId, RunStatus, Value, format_duration};

use super::Invocation;
use crate::{
    args::Format,
    exit::Exit,
    terminal::{self, count, one_line},
};

fn files(changeset: &Value) -> String {
    one_line(
        &changeset
            .at("files")
            .items()
            .iter()
            .map(Value::to_string)
            .collect::<Vec<_>>()
            .join(" ")
            .replace('\n', " "),
        50,
    )
}

async fn masked(client: &Client, run: &RunId, row: &Changeset) -> Result<Value> {
    Ok(client.backend.mask(run).await?.value(row.to_value(run)))
}

pub async fn queue(invocation: &Invocation, run: Option<&str>, format: Format) -> Result<Exit> {
    if let Some(run) = run {
        return of_run(invocation, run, format).await;
    }
    let (mut all, mut tables) = (Vec::new(), Vec::new());
    if let Some(client) = invocation.open(&invocation.settings()?).await? {
        for (id, queue) in client.backend.store.table::<MergeQueue>(&layout::merge_queues()).await? {
            let mut rows = Vec::new();
            for (index, (run, row)) in
                client.backend.wanted_entries(&id, usize::MAX).await?.iter().enumerate()
            {
                let shown = masked(&client, run, row).await?;
                let waited = row.queued_at.map(|at| format_duration(client.backend.store.now().since(at)));
                let cells =
                    [run.as_str(), &row.task, row.status(), &waited.unwrap_or_default(), &files(&shown)];
                rows.push([(index + 1).to_string()].into_iter().chain(cells.map(str::to_owned)).collect());
                let place =
                    [("repository", queue.repository.as_str().into()), ("position", (index + 1).into())];
                all.push(Value::object(
                    place.into_iter().chain(shown.fields().map(|(name, it)| (&**name, it.clone()))),
                ));
            }
            if !rows.is_empty() {
                let heading = one_line(
                    &format!("{} of {}: {}", queue.branch, queue.repository, count(rows.len(), "changeset")),
                    200,
                );
                let header = ["#", "RUN", "TASK", "STATUS", "QUEUED FOR", "FILES"];
                tables.push(format!("{heading}\n{}", terminal::headed_table(&header, rows.into_iter())));
            }
        }
    }
    match (format.json, tables.is_empty()) {
        (true, _) => terminal::print_json(&all.into())?,
        (_, true) => {
            terminal::say("No changeset is waiting to land. `wf queue last` lists those of the newest run.")
        }
        _ => terminal::print(tables.join("\n\n"))?,
    }
    Ok(Exit::Done)
}

async fn of_run(invocation: &Invocation, name: &str, format: Format) -> Result<Exit> {
    let (_, client, run) = invocation.find(name).await?;
    let (mut rows, mask) = (client.backend.changesets(&run.id).await?, client.backend.mask(&run.id).await?);
    // Its seat counts for nothing while its run stands still.
    for row in
        rows.iter_mut().filter(|_| !matches!(run.state.status, RunStatus::Running | RunStatus::Waiting))
    {
        if matches!(row.state, State::Queued(_) | State::Mending { .. }) {
            row.state = State::Kept;
        }
    }
    let shown = rows.iter().map(|row| mask.value(row.to_value(&run.id)));
    if format.json {
        terminal::print_json(&shown.collect())?;
    } else if rows.is_empty() {
        terminal::say(format_args!(
            "Run {} has no changesets; a task with `worktree` or `merge` makes one.",
            run.id
        ));
    } else {
        let lines = rows.iter().zip(shown).map(|(row, shown)| {
            let place = match (row.landed(), row.has_branch()) {
                (Some(commit), _) => {
                    format!("{} {}", one_line(&shown.at("into").to_string(), 60), &commit[..12])
                }
                (_, has_branch) => {
                    if has_branch {
                        row.branch.clone()
                    } else {
                        String::new()
                    }
                }
            };
            let took = row.queued_at.zip(row.landed_at).map(|(from, to)| format_duration(to.since(from)));
            vec![
                row.task.clone(),
                row.status().into(),
                place,
                row.checks.to_string(),
                took.unwrap_or_default(),
                files(&shown),
            ]
        });
        terminal::print(terminal::headed_table(
            &["TASK", "STATUS", "ON", "CHECKS", "QUEUED FOR", "FILES"],
            lines,
        ))?;
    }
    Ok(Exit::Done)
}
