//! `wf queue`

use wf_client::Result;
use wf_proto::{Value, format_duration};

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

pub async fn queue(invocation: &Invocation, run: Option<&str>, format: Format) -> Result<Exit> {
    if let Some(run) = run {
        return of_run(invocation, run, format).await;
    }
    let (mut all, mut tables) = (Vec::new(), Vec::new());
    if let Some(client) = invocation.open(&invocation.settings()?).await? {
        for (queue, changesets) in client.merge_queues().await? {
            let rows = changesets.iter().map(|(row, shown)| {
                let waited = row.queued_at.map(|at| format_duration(client.backend.store.now().since(at)));
                let [position, run] = ["position", "run_id"].map(|field| shown.at(field).to_string());
                vec![
                    position,
                    run,
                    row.task.clone(),
                    row.status().into(),
                    waited.unwrap_or_default(),
                    files(shown),
                ]
            });
            let heading =
                format!("{} of {}: {}", queue.branch, queue.repository, count(changesets.len(), "changeset"));
            let header = ["#", "RUN", "TASK", "STATUS", "QUEUED FOR", "FILES"];
            tables.push(format!("{}\n{}", one_line(&heading, 200), terminal::headed_table(&header, rows)));
            all.extend(changesets.into_iter().map(|(_, shown)| shown));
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
    let rows = client.changesets(&run).await?;
    if format.json {
        terminal::print_json(&rows.into_iter().map(|(_, shown)| shown).collect())?;
    } else if rows.is_empty() {
        terminal::say(format_args!(
            "Run {} has no changesets; a task with `worktree` or `merge` makes one.",
            run.id
        ));
    } else {
        let lines = rows.iter().map(|(row, shown)| {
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
                files(shown),
            ]
        });
        terminal::print(terminal::headed_table(
            &["TASK", "STATUS", "ON", "CHECKS", "QUEUED FOR", "FILES"],
            lines,
        ))?;
    }
    Ok(Exit::Done)
}
