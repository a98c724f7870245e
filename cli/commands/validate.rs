//! `wf validate`

use std::path::PathBuf;

use wf_client::{Error, Result, Submission};
use wf_proto::Value;
use wf_workflow::Loaded;

use super::Invocation;
use crate::{
    args::Format,
    exit::Exit,
    terminal::{self, count},
};

pub fn validate(invocation: &Invocation, files: &[PathBuf], format: Format) -> Result<Exit> {
    let (mut exit, mut reports) = (Exit::Done, Vec::new());
    for file in files {
        let (tasks, diagnostics) = match Submission::load(file, &invocation.overrides) {
            Ok((Loaded { plan, warnings, .. }, ..)) => {
                let tasks = plan.nodes.len() - 1;
                // Freeing a large plan takes a while, and the process is about to end.
                if files.len() == 1 {
                    std::mem::forget(plan);
                }
                (Some(tasks), warnings)
            }
            Err(Error::Invalid(diagnostics)) => (None, diagnostics),
            Err(other) => return Err(other),
        };
        if tasks.is_none() {
            exit = Exit::Invalid;
        }
        if format.json {
            let name = file.display().to_string().into();
            reports.push(Value::object([
                ("file", name),
                ("valid", tasks.is_some().into()),
                ("diagnostics", diagnostics.to_value()),
            ]));
            continue;
        }
        if !diagnostics.is_empty() {
            terminal::say(format_args!("{}\n", diagnostics.render(console::colors_enabled_stderr())));
        }
        match tasks {
            Some(tasks) => {
                terminal::print(format_args!("{}: valid, {}", file.display(), count(tasks, "task")))?
            }
            None => terminal::say(format_args!("{}: not valid", file.display())),
        }
    }
    if format.json {
        terminal::print_json(&reports.into())?;
    }
    Ok(exit)
}
