//! `wf resume`

use wf_client::{BatchRun, Client, Error, Result, Run, Settings, Submission};
use wf_proto::{Command, NodeId, Project, Resume, TaskStatus};
use wf_workflow::{Arguments, Plan, kinds::traits};

use super::{Invocation, each, probe_broker};
use crate::{
    args::ResumeArgs,
    attend::Attendance,
    exit::Exit,
    report,
    terminal::{self, count, say},
};

const MOST_STALE_NAMED: usize = 5;

pub async fn resume(mut invocation: Invocation, args: ResumeArgs) -> Result<Exit> {
    let (settings, client) = invocation.open_for(&args.run.name).await?;
    (invocation.overrides.model, invocation.overrides.flags.budget) = (args.model.clone(), args.budget);
    let request = Resume {
        from_task: args.from_task.clone(),
        changed: args.changed,
        all_failed: args.all_failed,
        ..Resume::default()
    };
    let edits = (args.reload || args.changed)
        .then(|| Arguments { assignments: args.params.clone(), ..Arguments::default() });
    tokio::try_join!(probe_broker(&settings), client.insist_on_safe_store(&settings))?;
    if let Some(batch) = client.batch(&args.run.name).await? {
        return resume_batch(&invocation, &client, &settings, batch, request, edits, &args).await;
    }

    let run = client.find(&args.run.name).await?;
    let mut edited = None;
    if let Some(arguments) = &edits {
        let submission = edited.insert(client.reload_run(&run, arguments, &invocation.overrides).await?);
        report::warnings(submission);
        tell_of_stale_tasks(&client, &settings, &run, submission, args.changed).await?;
    } else if run.state.status.has_ended()
        && run.is_moved_by(&request)
        && is_edited(&invocation, &client, &run).await
    {
        terminal::warn(
            "the workflow has been edited since, and this run goes on with the old one; --reload takes the new",
        );
    }
    go_on(&invocation, &client, &settings, run, (request, edited.as_ref()), args.detach).await
}

async fn is_edited(invocation: &Invocation, client: &Client, run: &Run) -> bool {
    let definitions =
        |plan: &Plan| Vec::from_iter(plan.nodes.iter().map(|node| (node.fingerprint.0, node.fingerprint.2)));
    let now = client.reload_run(run, &Arguments::default(), &invocation.overrides).await;
    let both = now.ok().zip(client.plans.get(&run.spec.plan).await.ok());
    both.is_some_and(|(now, stored)| definitions(&now.plan) != definitions(&stored))
}

async fn tell_of_stale_tasks(
    client: &Client,
    settings: &Settings,
    run: &Run,
    submission: &Submission,
    redoes: bool,
) -> Result<()> {
    let stale = client.stale_tasks(run, submission).await?;
    let more = if stale.len() > MOST_STALE_NAMED { ", …" } else { "" };
    let named = format!("{}{more}", stale[..stale.len().min(MOST_STALE_NAMED)].join(", "));
    let tasks = format!(
        "{} {} stale",
        count(stale.len(), "finished task"),
        if stale.len() == 1 { "is" } else { "are" }
    );
    match (stale.is_empty(), redoes) {
        (true, _) => say(format_args!("Reloaded: {tasks}")),
        (_, true) => say(format_args!("Reloaded: {tasks}, and will be redone: {named}")),
        _ => say(format_args!(
            "Reloaded: {tasks}, and kept: {named}\nTo redo what is stale: {} --changed",
            report::command(settings, "resume", &run.id)
        )),
    }
    Ok(())
}

async fn resume_batch(
    invocation: &Invocation,
    client: &Client,
    settings: &Settings,
    mut batch: BatchRun<'_>,
    mut request: Resume,
    edits: Option<Arguments>,
    args: &ResumeArgs,
) -> Result<Exit> {
    if args.detach {
        return Err(Error::Usage(
            "the rows of an `--each` are started by the command that prints them, so it cannot detach".into(),
        ));
    }
    let lock = each::lock(client, &batch.id)?;
    if let Some(arguments) = &edits {
        let (ids, rows) = batch.rows.into_iter().unzip();
        let submission = client.reload(&batch.spec, rows, true, arguments, &invocation.overrides).await?;
        report::warnings(&submission);
        batch = client.submit_batch(batch.id, submission, Some(ids)).await?;
        request.reload = Some(batch.spec.clone());
    } else if let Some(budget) = args.budget {
        batch.set_budget(budget).await?;
    }
    batch.count_earlier_calls().await?;
    if let Some(path) =
        args.from_task.as_ref().filter(|path| batch.plan.locate(path, &Default::default()).is_none())
    {
        return Err(Error::Usage(format!("{} has no task `{path}`", batch.spec.workflow)));
    }
    batch.request = Resume { checked: batch.spec.project.is_in_place(), ..request };
    let engine = invocation.engine_for(settings, &batch.spec)?;
    if let Project::Folder(root) = &batch.spec.project {
        engine.check(&batch.plan, &[], root).await?;
    }
    each::see_through(client, settings, &engine, batch, lock).await
}

/// Resumes the run if it needs that, and stays with it. See [`Client::stage_resume`].
pub async fn go_on(
    invocation: &Invocation,
    client: &Client,
    settings: &Settings,
    run: Run,
    (request, edited): (Resume, Option<&Submission>),
    detach: bool,
) -> Result<Exit> {
    let client = &client.for_served(run.spec.is_served);
    let request = Resume { checked: run.spec.project.is_in_place(), ..request };
    let (request, packer) =
        client.stage_resume(&run, request, edited, invocation.overrides.flags.budget).await?;
    let spec = request.reload.as_ref().unwrap_or(&run.spec);
    let engine = invocation.engine_for(settings, spec)?;
    let mut attendance = Attendance { client, settings, run: run.id.clone(), command: None };
    let mut lock = None;
    if run.is_moved_by(&request) {
        lock = client.backend.lock(&run.id)?;
        // Otherwise another resume has just taken the run, and this one only joins it.
        if lock.is_some()
            || request.redoes_work()
            || !client.backend.is_embedded()
            || client.backend.has_company(&run.id)
        {
            if let Project::Folder(root) = &spec.project {
                let plan = client.plans.get(&spec.plan).await?;
                let keeps_finished = request.from_task.is_none() && !request.changed && !request.all_failed;
                let finished =
                    if keeps_finished { finished_tasks(client, &run, &plan).await? } else { Vec::new() };
                engine.check(&plan, &finished, root).await?;
            }
            terminal::say(format_args!("Resuming run {} of {}", run.id, spec.workflow));
            if lock.is_none() && client.backend.is_embedded() {
                terminal::say(
                    "Another wf process holds it, and runs it with that process's environment and slots",
                );
            }
            attendance.command = Some(client.send(&run, Command::Resume(Box::new(request)), packer).await?);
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
async fn finished_tasks(client: &Client, run: &Run, plan: &Plan) -> Result<Vec<NodeId>> {
    let mut finished = Vec::new();
    if plan.secrets.is_empty()
        && plan
            .nodes
            .iter()
            .all(|node| !matches!(node.kind(), "function" | "prompt") && !node.has(traits::NONE))
    {
        return Ok(finished);
    }
    for &task in plan.root().tasks.iter().filter(|&&task| plan.nodes[task].called.is_none()) {
        let record = client.backend.task(&run.id, &plan.nodes[task].id).await?;
        finished.extend(record.filter(|record| record.status == TaskStatus::Completed).map(|_| task));
    }
    Ok(finished)
}
