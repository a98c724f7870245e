//! `wf server`

use std::{convert::Infallible, path::Path};

use tokio::sync::mpsc;
use wf_client::{Client, Error, Result, Served, Submission, state_project};
use wf_proto::{RunId, percent_encode};
use wf_server::{Gate, Orphan, Server, Setup, Token};
use wf_workflow::plan::Occasion;

use super::{Invocation, here, probe_broker};
use crate::{
    args::ServerArgs, attend::Attendance, engine::Engine, exit::Exit, report, signals::StopSignals,
    terminal::say,
};

fn load(invocation: &Invocation, files: &[impl AsRef<Path>]) -> Result<Vec<Submission>> {
    let mut all: Vec<Submission> = Vec::new();
    for file in files.iter().map(AsRef::as_ref) {
        let submission = Submission::unbound(file, &invocation.overrides)?;
        report::warnings(&submission);
        let refuse = |cause: String| Err(Error::Usage(format!("{}: {cause}", file.display())));
        if let Some(first) = all.first().filter(|first| first.root != submission.root) {
            return refuse(format!(
                "a server has one project, and this file is not in {}; a wf.toml above both joins them",
                first.root.display()
            ));
        } else if all.iter().any(|other| other.plan.name() == submission.plan.name()) {
            return refuse(format!(
                "another file has the name `{}`; set `metadata.name`",
                submission.plan.name()
            ));
        }
        all.push(submission);
    }
    Ok(all)
}

/// Also returns the two tokens, if it has made them.
fn gate(hosts: Vec<String>) -> Result<(Gate, Option<[String; 2]>)> {
    let given = |name| std::env::var(name).ok().filter(|token| !token.is_empty());
    let (token, read_token, made) = match (given("WF_TOKEN"), given("WF_READ_TOKEN")) {
        (Some(token), read_token) => (token, read_token, None),
        (None, read_token) => {
            let made = [Token::generate()?, read_token.map_or_else(Token::generate, Ok)?];
            (made[0].clone(), Some(made[1].clone()), Some(made))
        }
    };
    if read_token.as_ref() == Some(&token) {
        return Err(Error::Usage("WF_READ_TOKEN is the same as WF_TOKEN, and would allow as much".into()));
    }
    let read_token = read_token.map(|text| Token::new(&text, "WF_READ_TOKEN")).transpose()?;
    Ok((Gate { token: Token::new(&token, "WF_TOKEN")?, read_token, hosts }, made))
}

/// Gives a process to the runs of `wf run` that requests have steered: one in the background, as `--detach` does.
async fn adopt(
    client: &Client,
    settings: &wf_client::Settings,
    mut orphans: mpsc::UnboundedReceiver<Orphan>,
) -> Infallible {
    while let Some(Orphan { run, command, goes_on, adopted }) = orphans.recv().await {
        let client = &client.for_served(run.spec.is_served);
        let attendance = Attendance { client, settings, run: run.id, command: Some(command) };
        _ = adopted.send(if goes_on {
            attendance.hand_over(None)
        } else {
            attendance.apply().await.map(drop)
        });
    }
    std::future::pending().await
}

pub async fn server(mut invocation: Invocation, args: ServerArgs) -> Result<Exit> {
    if !args.listen.ip().is_loopback() && !args.expose {
        return Err(Error::Usage(
            "the server speaks plain HTTP, so it listens on loopback only; put a proxy with TLS in front, or in a container add --expose"
                .into(),
        ));
    }
    let (gate, made) = gate(args.hosts)?;
    invocation.overrides.model = args.model;
    let submissions = load(&invocation, &args.files)?;
    let triggers = submissions.iter().flat_map(|submission| &submission.plan.root().triggers);
    let keys = triggers.filter_map(|trigger| match &trigger.on {
        Occasion::Webhook { secret, .. } => secret.clone(),
        _ => None,
    });
    wf_proto::environment::hide(keys.collect());
    let (root, settings) = match submissions.first() {
        Some(first) => (first.root.clone(), &first.settings),
        None => (state_project(&here()?), &invocation.settings()?),
    };
    let (client, ()) =
        tokio::try_join!(Client::connect(settings, invocation.tracer.clone()), probe_broker(settings))?;
    client.insist_on_safe_store(settings).await?;

    // All served runs are in one partition, so any id stands for them.
    let (client, any, engine) = (client.for_served(true), RunId::random(), Engine::new(settings));
    let lock = client.backend.lock(&any)?;
    if lock.is_none() && client.backend.is_embedded() {
        let place = settings.state_dir.display();
        return Err(Error::Usage(format!(
            "another server, or a resume of its runs, is using {place}; stop it, or pass --state-dir"
        )));
    }
    let mut workflows = Vec::new();
    for submission in &submissions {
        if submission.is_in_place {
            engine.check(&submission.plan, &[], &submission.root).await?;
        }
        workflows.push(Served::stage(&client, submission).await?);
    }
    let listener = tokio::net::TcpListener::bind(args.listen).await;
    let listener = listener.map_err(|error| {
        Error::Usage(format!("cannot listen on {}: {error}; choose another with --listen", args.listen))
    })?;
    let (orphans, unadopted) = mpsc::unbounded_channel();
    let (overrides, trace_url) = (invocation.overrides.clone(), args.trace_url);
    let setup =
        Setup { client: client.clone(), root, settings: settings.clone(), overrides, trace_url, orphans };
    let (server, mut signals) = (Server::new(setup, workflows).await?, StopSignals::listen()?);

    let names = submissions.iter().map(|submission| submission.plan.name()).collect::<Vec<_>>().join(", ");
    let names = if names.is_empty() { "the runs of this project" } else { &names };
    let url = format!("http://{}", listener.local_addr().unwrap_or(args.listen));
    let links = made.map(|[token, read_token]| {
        format!(
            "\nToken: {token}\nLog in: {url}/#token={token}\nTo read only: {url}/#token={}",
            percent_encode(&read_token)
        )
    });
    say(format!("Serving {names} at {url}{}", links.unwrap_or_default()));

    let serving = async {
        tokio::select! {
            served = server.serve(listener, gate, signals.next()) => served.map(|()| Exit::Done),
            never = adopt(&client, settings, unadopted) => match never {},
        }
    };
    let Some(lock) = lock else { return serving.await };
    let ended = engine.drive(&client, &any, true, serving).await;
    lock.release();
    ended
}
