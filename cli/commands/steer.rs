//! `wf wait`, `wf resume` and `wf cancel`

use wf_client::{Client, Result, Run, Settings};
use wf_proto::{Command, NodeId, Project, RunId, RunStatus, TaskStatus};
use wf_workflow::plan::ROOT;

use super::{Invocation, probe_broker};
use crate::{args::ResumeArgs, attend::Attendance, engine::Engine, exit::Exit, report, terminal::say};

pub async fn wait(invocation: &Invocation, name: &str) -> Result<Exit> {
    let (settings, client, run) = invocation.find(name).await?;
    Attendance { client: &client, settings: &settings, run: run.id, command: None }.watch().await
}

pub async fn resume(invocation: &Invocation, args: ResumeArgs) -> Result<Exit> {
    let (settings, client, run) = invocation.find(&args.run.name).await?;
    if let Some(path) = &args.from_task {
        client.check_task(&run, path).await?;
    }
    probe_broker(&settings).await?;
    go_on(invocation, &client, &settings, run, args.from_task, args.detach).await
}

/// An engine under the settings of the run's own project, wherever the command was typed.
fn engine_for(invocation: &Invocation, settings: &Settings, run: &Run) -> Result<Engine> {
    Ok(match &run.spec.project {
        Project::Folder(root) => Engine::new(&Settings::load(root, &invocation.overrides)?),
        Project::Snapshot(_) => Engine::new(settings),
    })
}

/// Resumes the run if it needs that, and stays with it.
pub async fn go_on(
    invocation: &Invocation,
    client: &Client,
    settings: &Settings,
    run: Run,
    from_task: Option<String>,
    detach: bool,
) -> Result<Exit> {
    let engine = engine_for(invocation, settings, &run)?;
    let mut attendance = Attendance { client, settings, run: run.id.clone(), command: None };
    let mut lock = None;
    if from_task.is_some() || !matches!(run.state.status, RunStatus::Running | RunStatus::Completed) {
        lock = client.backend.lock(&run.id)?;
        // Otherwise another resume has just taken the run, and this one only joins it.
        if lock.is_some() || from_task.is_some() || !client.backend.is_embedded() {
            if let Project::Folder(root) = &run.spec.project {
                let finished =
                    if from_task.is_some() { Vec::new() } else { finished_tasks(client, &run).await? };
                engine.check(&*client.plans.get(&run.spec.plan).await?, &finished, root).await?;
            }
            say(format_args!("Resuming run {} of {}", run.id, run.spec.workflow));
            attendance.command = Some(
                client
                    .send(&run, Command::Resume { from_task, checked: client.backend.is_embedded() })
                    .await?,
            );
        }
    }
    if detach {
        engine.close().await;
        attendance.detach(lock).await
    } else {
        attendance.drive(&engine, lock).await
    }
}

/// The workflow's own tasks that have completed, which need no key and no import any more.
async fn finished_tasks(client: &Client, run: &Run) -> Result<Vec<NodeId>> {
    let plan = client.plans.get(&run.spec.plan).await?;
    let mut finished = Vec::new();
    for &task in plan.graph_around(ROOT).1.tasks.iter().filter(|_| plan.needs_check()) {
        let record = client.backend.task(&run.id, &plan.nodes[task].id).await?;
        finished.extend(record.filter(|record| record.status == TaskStatus::Completed).map(|_| task));
    }
    Ok(finished)
}

pub async fn detached(invocation: &Invocation, id: RunId, command: Option<String>) -> Result<Exit> {
    // Out of reach of the terminal's Ctrl-C and hang-up.
    _ = rustix::process::setsid();
    let settings = Settings { services: None, ..invocation.settings()? };
    let client = Client::connect(&settings, invocation.tracer.clone()).await?;
    let engine = engine_for(invocation, &settings, &client.find(id.as_str()).await?)?;
    let lock = client.backend.inherit_lock(&id)?;
    Attendance { client: &client, settings: &settings, run: id, command }.drive(&engine, lock).await
}

pub async fn cancel(invocation: &Invocation, name: &str) -> Result<Exit> {
    let (settings, client, run) = invocation.find(name).await?;
    let id = run.id.clone();
    if run.state.status.has_ended() {
        say(format_args!("Run {id} had ended already: it is {}", run.state.status));
        return Ok(Exit::Done);
    }
    let command = Some(client.send(&run, Command::Cancel).await?);
    let attendance = Attendance { client: &client, settings: &settings, run: id.clone(), command };
    let mut applied = attendance.until_applied().await?;
    // A run with no process gets a scheduler, and no worker, for just this.
    if applied.as_ref().is_some_and(|run| run.state.status == RunStatus::Interrupted) {
        applied = match client.backend.lock(&id)? {
            Some(lock) => {
                let applied =
                    Engine::new(&settings).drive(&client, &id, false, attendance.until_applied()).await;
                lock.release();
                applied?
            }
            None => attendance.until_applied().await?,
        };
    }
    match applied.map(|run| run.state.status) {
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
