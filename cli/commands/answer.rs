//! `wf approve`, `wf reject`, `wf answer` and `wf signal`

use wf_client::{Answer, Client, Result, Run, Settings};
use wf_proto::Value;

use super::Invocation;
use crate::{args::DecisionArgs, asking, attend::Attendance, exit::Exit, report, terminal::say};

pub async fn decide(invocation: &Invocation, args: DecisionArgs, approves: bool) -> Result<Exit> {
    let answer = Answer {
        value: approves.into(),
        by: asking::who(args.person.name),
        comment: args.comment,
        files: None,
    };
    give(invocation, &args.run, args.task.as_deref(), answer).await
}

pub async fn give(invocation: &Invocation, name: &str, task: Option<&str>, answer: Answer) -> Result<Exit> {
    let (settings, client, run) = invocation.find(name).await?;
    let done = match answer.value {
        Value::Bool(true) => "approved",
        Value::Bool(false) => "rejected",
        _ => "answered",
    };
    let (inquiry, by) = (client.question_of(&run, task, done != "answered").await?, answer.by.clone());
    let command = client.answer(&run, &inquiry, answer).await?;
    let ahead = if inquiry.serial.is_none() { ", before it has asked" } else { "" };
    conclude(&client, &settings, run, command, format!("`{}` is {done} by {by}{ahead}", inquiry.task)).await
}

pub async fn signal(invocation: &Invocation, name: &str, signal: &str, payload: &Value) -> Result<Exit> {
    let (settings, client, run) = invocation.find(name).await?;
    let (command, done) =
        (client.signal(&run, signal, payload).await?, format!("Run {} has the signal `{signal}`", run.id));
    conclude(&client, &settings, run, command, done).await
}

async fn conclude(
    client: &Client,
    settings: &Settings,
    run: Run,
    command: String,
    done: String,
) -> Result<Exit> {
    // Or a `wf wait` right after this would find the run still waiting.
    Attendance { client, settings, run: run.id.clone(), command: Some(command) }.until_applied().await?;
    let verb =
        if client.backend.is_ownerless(&run.id) || run.state.status.has_ended() { "resume" } else { "wait" };
    say(format_args!("{done}. To go on: {}", report::command(settings, verb, &run.id)));
    Ok(Exit::Done)
}
