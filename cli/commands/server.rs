//! `wf server`

use std::path::Path;

use wf_client::{Client, Error, Result, Served, Submission};
use wf_proto::RunId;
use wf_server::{Server, Token};

use super::{Invocation, probe_broker};
use crate::{args::ServerArgs, engine::Engine, exit::Exit, report, signals::StopSignals, terminal::say};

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

pub async fn server(mut invocation: Invocation, args: ServerArgs) -> Result<Exit> {
    if !args.listen.ip().is_loopback() {
        return Err(Error::Usage(
            "the server speaks plain HTTP, so it listens on loopback only; put a proxy with TLS in front"
                .into(),
        ));
    }
    let given = std::env::var("WF_TOKEN").ok().filter(|token| !token.is_empty());
    let secret = given.clone().map_or_else(Token::generate, Ok)?;
    let token = Token::new(&secret)?;
    invocation.overrides.model = args.model;
    let submissions = load(&invocation, &args.files)?;
    let settings = &submissions[0].settings;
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
    let names = submissions.iter().map(|submission| submission.plan.name()).collect::<Vec<_>>().join(", ");
    let mut signals = StopSignals::listen()?;
    if given.is_none() {
        say(format_args!("Token: {secret}"));
    }
    say(format_args!("Serving {names} at http://{}", listener.local_addr().unwrap_or(args.listen)));

    let serving = async {
        Server::new(client.clone(), workflows)
            .serve(listener, token, signals.next())
            .await
            .map(|()| Exit::Done)
    };
    let Some(lock) = lock else { return serving.await };
    let ended = engine.drive(&client, &any, true, serving).await;
    lock.release();
    ended
}
