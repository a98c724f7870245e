//! `wf run`

use std::collections::BTreeSet;

use wf_client::{Client, Result, Run, Settings, Submission, state_project};
use wf_proto::{Resume, RunId, RunStatus, Value};
use wf_workflow::{
    Arguments,
    library::templates,
    plan::{Cached, Flags},
};

use super::{Invocation, dry_run, each, here, probe_broker, resume, shown, watch};
use crate::{
    args::{CacheScope, RunArgs},
    attend::Attendance,
    engine::Engine,
    exit::Exit,
    report, terminal,
};

pub async fn run(mut invocation: Invocation, args: RunArgs) -> Result<Exit> {
    (invocation.overrides.model, invocation.overrides.is_isolated) = (args.model.clone(), args.isolated);
    let cache = args.cache.map(|scope| if scope == CacheScope::All { Cached::All } else { Cached::Prompts });
    invocation.overrides.flags = Flags { budget: args.budget, cache };
    match args.watch {
        true => watch::watch(&invocation, &args).await,
        false => {
            start(
                &invocation,
                &args,
                args.run_id.clone().unwrap_or_else(RunId::random),
                prepare(&invocation, &args)?,
            )
            .await
        }
    }
}

pub fn arguments(args: &RunArgs) -> Arguments {
    Arguments { files: args.params_files.clone(), assignments: args.params.clone() }
}

pub fn prepare(invocation: &Invocation, args: &RunArgs) -> Result<Submission> {
    let submission =
        Submission::prepare(&args.file, &arguments(args), args.each.as_deref(), &invocation.overrides)?;
    report::warnings(&submission);
    args.signals.iter().try_for_each(|(name, _)| wf_client::check_signal(&submission.plan, name))?;
    Ok(submission)
}

pub async fn start(
    invocation: &Invocation,
    args: &RunArgs,
    id: RunId,
    submission: Submission,
) -> Result<Exit> {
    if args.dry_run {
        return dry_run::show(&submission, args.format);
    }
    let settings = &submission.settings;
    let client = connect(invocation, settings).await?;
    if args.each.is_some() {
        return each::run(&client, id, submission).await;
    }
    if let Some(existing) = client.run(&id).await? {
        return attach(invocation, &client, &submission, existing, args.detach).await;
    }

    let engine = Engine::new(settings);
    if submission.is_in_place {
        engine.check(&submission.plan, &[], &submission.root).await?;
    }
    // Taken before the run exists, so that it is never seen without an owner.
    let lock = client.backend.lock(&id)?;
    client.signal_ahead(&id, &args.signals).await?;
    let is_new = client.submit(&id, &submission, submission.is_in_place).await?;
    let attendance = Attendance { client: &client, settings, run: id, command: None };
    if !is_new && let Some(existing) = client.run(&attendance.run).await? {
        drop(lock);
        return attach(invocation, &client, &submission, existing, args.detach).await;
    }
    if args.detach {
        engine.close().await;
        let pools: BTreeSet<_> = submission
            .plan
            .nodes
            .iter()
            .filter(|node| node.step().is_some())
            .map(|node| node.pool.clone())
            .collect();
        client.hindrance(&Vec::from_iter(pools)).await.ok().flatten().into_iter().for_each(terminal::warn);
        return attendance.detach(lock).await;
    }
    terminal::say(format_args!("Run {} of {}", attendance.run, submission.plan.name()));
    attendance.drive(&engine, lock).await
}

pub async fn connect(invocation: &Invocation, settings: &Settings) -> Result<Client> {
    let client =
        match tokio::join!(Client::connect(settings, invocation.tracer.clone()), probe_broker(settings)) {
            (Err(first), Err(second)) => {
                terminal::print_error(&second);
                return Err(first);
            }
            (client, broker) => broker.and(client)?,
        };
    client.insist_on_safe_store(settings).await.map(|()| client)
}

/// Runs a template for a command, and returns its outputs; or how to exit, once its failure has been told.
pub async fn run_template<const N: usize>(
    invocation: &Invocation,
    name: &str,
    values: [(&str, Value); N],
) -> Result<Result<Value, Exit>> {
    let file = templates::all(&state_project(&here()?)).remove(name).unwrap_or_default();
    let values = values.into_iter().map(|(name, value)| (name.into(), value)).collect();
    let submission = Submission::with_values(shown(&file).as_ref(), values, &invocation.overrides)?;
    report::warnings(&submission);
    let (settings, run) = (&submission.settings, RunId::random());
    let (client, engine) = (connect(invocation, settings).await?, Engine::new(settings));
    if submission.is_in_place {
        engine.check(&submission.plan, &[], &submission.root).await?;
    }
    let lock = client.backend.lock(&run)?;
    client.submit(&run, &submission, submission.is_in_place).await?;
    terminal::say(format_args!("Run {run} of {name}"));
    Attendance { client: &client, settings, run, command: None }.drive_for_outputs(&engine, lock).await
}

/// For an id that is taken: the same command again is safe, whatever became of the first.
async fn attach(
    invocation: &Invocation,
    client: &Client,
    submission: &Submission,
    run: Run,
    detach: bool,
) -> Result<Exit> {
    if !submission.matches(&run.spec) {
        terminal::warn(format_args!(
            "run {} has another workflow or other parameters, and those count; a new run needs a new id",
            run.id
        ));
    }
    terminal::say(format_args!("Attached to run {}, which was started before", run.id));
    match run.state.status {
        RunStatus::Running | RunStatus::Waiting | RunStatus::Interrupted => {
            resume::go_on(invocation, client, &submission.settings, run, (Resume::default(), None), detach)
                .await
        }
        _ if detach => terminal::print(&run.id).map(|()| Exit::Done),
        _ => report::conclude(client, &submission.settings, &run).await,
    }
}
