//! `wf wait` and `wf cancel`, and the process behind `--detach`

use wf_client::{Client, Result, Settings};
use wf_proto::{Command, Packer, RunId, RunStatus};

use super::Invocation;
use crate::{
    attend::Attendance,
    exit::Exit,
    report,
    terminal::{count, say},
};

pub async fn wait(invocation: &Invocation, name: &str) -> Result<Exit> {
    let (settings, client, run) = invocation.find(name).await?;
    Attendance { client: &client, settings: &settings, run: run.id, command: None }.watch().await
}

pub async fn detached(invocation: &Invocation, id: RunId, command: Option<String>) -> Result<Exit> {
    // Out of reach of the terminal's Ctrl-C and hang-up.
    _ = rustix::process::setsid();
    let settings = Settings { services: None, ..invocation.settings()? };
    let client = Client::connect(&settings, invocation.tracer.clone()).await?;
    let spec = client.find(id.as_str()).await?.spec;
    let (engine, client) = (invocation.engine_for(&settings, &spec)?, client.for_served(spec.is_served));
    let lock = client.backend.inherit_lock(&id)?;
    Attendance { client: &client, settings: &settings, run: id, command }.drive_as(&engine, lock, true).await
}

pub async fn cancel(invocation: &Invocation, name: &str) -> Result<Exit> {
    let (settings, client) = invocation.open_for(name).await?;
    if let Some(batch) = client.batch(name).await? {
        let (rows, again) =
            (count(batch.cancel().await?, "running row"), report::command(&settings, "resume", &batch.id));
        say(format_args!(
            "Run {} starts no more rows, and cancels its {rows}. To run what is left: {again}",
            batch.id
        ));
        return Ok(Exit::Done);
    }
    let run = client.find(name).await?;
    let (id, client) = (run.id.clone(), client.for_served(run.spec.is_served));
    if run.state.status.has_ended() {
        say(format_args!("Run {id} had ended already: it is {}", run.state.status));
        return Ok(Exit::Done);
    }
    let command = Some(client.send(&run, Command::Cancel, Packer::default()).await?);
    let attendance = Attendance { client: &client, settings: &settings, run: id.clone(), command };
    match attendance.apply().await?.map(|run| run.state.status) {
        Some(RunStatus::Cancelled) => say(format_args!(
            "Run {id} is cancelled. To run what is left: {}",
            report::command(&settings, "resume", &id)
        )),
        Some(status) if status.has_ended() => {
            say(format_args!("Run {id} ended before the cancel reached it: it is {status}"))
        }
        _ => say(format_args!(
            "The cancel of run {id} is recorded, and takes effect when a scheduler reads it"
        )),
    }
    Ok(Exit::Done)
}
