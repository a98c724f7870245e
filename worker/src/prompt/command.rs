//! A program as a model: the prompt goes to its standard input, and what it prints is the reply.

use std::path::Path;

use wf_connectors::model::Failure;
use wf_proto::{
    ErrorCode, Model, TaskError,
    model::{Extras, Message, Request},
};

use super::Caller;
use crate::{process::command_in, shell::Captured};

pub fn is_on_path(program: &str) -> bool {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .any(|folder| folder.join(program).is_file())
}

/// `root` is the project's.
pub fn check_program(model: &Model, root: &Path) -> Result<(), TaskError> {
    let program = model.command.first().map_or("", String::as_str);
    match if program.contains('/') { root.join(program).is_file() } else { is_on_path(program) } {
        true => Ok(()),
        false => Err(ErrorCode::NotFound
            .because(format!("{model} runs `{program}`, which is not there; install it where tasks run"))),
    }
}

fn transcript(request: &Request) -> String {
    let turns = request.messages.iter().map(|message| match message {
        Message::User(text) => text.clone(),
        Message::Model(answer) => format!("You replied:\n{}", answer.text),
        Message::Results(results) => results.iter().map(|result| result.text.as_str()).collect(),
    });
    request.system.iter().cloned().chain(turns).collect::<Vec<_>>().join("\n\n") + "\n"
}

impl Caller<'_> {
    pub(super) async fn ask_command(&self, request: &Request) -> Result<String, Failure> {
        let (attempt, mut captured) = (self.attempt, Captured::default());
        check_program(&request.model, &attempt.place.work)?;
        let Extras { top_p, stop, seed, attachments, .. } = &request.extras;
        if !attachments.is_empty() {
            return Err(ErrorCode::InvalidInput
                .because(format!("{} is a program, and reads only text; use `extract: text`", request.model))
                .into());
        }
        let mut command = command_in(&attempt.place.work, &request.model.command);
        command.env("WF_MAX_TOKENS", request.max_tokens.to_string());
        command.envs(request.temperature.map(|temperature| ("WF_TEMPERATURE", temperature.to_string())));
        command
            .envs(top_p.map(|top_p| ("WF_TOP_P", top_p.to_string())))
            .envs(seed.map(|seed| ("WF_SEED", seed.to_string())));
        let ended = attempt.run_process(command, Some(transcript(request)), None, &mut captured).await;
        let printed = ended.and_then(|status| captured.stdout_after(status));
        let printed = printed
            .map_err(|error| Failure { may_be_billed: true, ..error.within(&request.model).into() })?;
        let end = stop.iter().filter_map(|stop| printed.find(stop)).min().unwrap_or(printed.len());
        Ok(printed[..end].trim_start_matches('\u{feff}').trim_end().to_owned())
    }
}
