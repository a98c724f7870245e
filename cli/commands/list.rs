//! `wf list`

use wf_client::Result;
use wf_proto::{Value, format_duration};

use super::Invocation;
use crate::{
    args::Format,
    exit::Exit,
    terminal::{self, one_line, paint},
};

pub async fn list(invocation: &Invocation, limit: usize, format: Format) -> Result<Exit> {
    let (runs, now) = match invocation.open(&invocation.settings()?).await? {
        Some(client) => (client.list(limit).await?, client.backend.store.now()),
        None => Default::default(),
    };
    if format.json {
        terminal::print_json(&runs.iter().map(|run| Value::object(run.summary())).collect())?;
    } else if runs.is_empty() {
        terminal::say("There are no runs yet; `wf run FILE` starts one.");
    } else {
        let header = ["RUN", "WORKFLOW", "STATUS", "TASKS DONE", "STARTED", "TOOK"];
        let rows = runs.iter().map(|run| {
            let (progress, started) = (&run.state.progress, run.spec.created_at);
            vec![
                run.id.to_string(),
                one_line(&run.spec.workflow, 40),
                paint(run.state.status).to_string(),
                format!(
                    "{}/{}",
                    progress.completed,
                    progress.completed + progress.failed + progress.not_run + progress.remaining
                ),
                format!("{} ago", indicatif::HumanDuration(now.since(started))),
                run.state.ended_at.map(|end| format_duration(end.since(started))).unwrap_or_default(),
            ]
        });
        terminal::print(terminal::headed_table(&header, rows))?;
        if runs.len() == limit {
            terminal::say(format_args!("These are the newest {limit}; --limit shows more."));
        }
    }
    Ok(Exit::Done)
}
