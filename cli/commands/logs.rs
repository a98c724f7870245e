//! `wf logs`

use wf_client::{Line, LogReader, Result};
use wf_proto::RunStatus;

use super::Invocation;
use crate::{
    args::{Format, LogArgs},
    exit::Exit,
    terminal,
};

pub async fn logs(invocation: &Invocation, args: LogArgs) -> Result<Exit> {
    let LogArgs { run, task, follow, reveal, format } = args;
    let (_, client, run) = invocation.find(&run.name).await?;
    let mut reader = LogReader::open(&client, &run, task.as_deref()).await?;
    if reveal {
        reader = reader.revealing();
    }
    let asked = reader.paths.iter().next().filter(|_| reader.paths.len() == 1).cloned();
    let (mut printer, mut is_live) = (Printer { asked, format, begun: None, output: Vec::new() }, follow);
    loop {
        match reader.next(is_live).await? {
            Some(lines) => lines.into_iter().for_each(|line| printer.write(line)),
            None if !is_live => break,
            None => {
                is_live = client.run(&run.id).await?.is_some_and(|run| {
                    run.state.status == RunStatus::Running
                        || (run.state.status == RunStatus::Waiting && !client.backend.is_ownerless(&run.id))
                });
            }
        }
        if is_live && !format.json {
            reader.ahead().into_iter().for_each(|part| printer.begin(part));
        }
        terminal::print_bytes(&std::mem::take(&mut printer.output))?;
    }
    reader.rest(false).into_iter().for_each(|line| printer.write(line));
    terminal::print_bytes(&printer.output)?;
    Ok(Exit::Done)
}

struct Printer {
    /// Its lines need no name before them.
    asked: Option<String>,
    format: Format,
    /// The task and attempt whose line the output ends in the middle of.
    begun: Option<(String, u32)>,
    output: Vec<u8>,
}

impl Printer {
    fn begin(&mut self, Line { task, attempt, bytes }: Line) {
        let key = (task, attempt);
        if self.begun.as_ref() != Some(&key) {
            self.output.extend(self.begun.is_some().then_some(b'\n'));
            if self.asked.as_ref() != Some(&key.0) {
                self.output.extend(format!("{} ", console::style(format_args!("{} |", key.0)).dim()).bytes());
            }
        }
        self.output.extend(bytes);
        self.begun = Some(key);
    }

    fn write(&mut self, line: Line) {
        if self.format.json {
            self.output.extend(line.to_json().to_json().bytes())
        } else {
            self.begin(line)
        }
        self.output.push(b'\n');
        self.begun = None;
    }
}
