//! `wf logs`

use std::collections::BTreeMap;

use wf_backend::Cursor;
use wf_client::Result;
use wf_proto::{LogChunk, RunStatus, Value};
use wf_workflow::plan::is_within;

use super::Invocation;
use crate::{args::Format, exit::Exit, terminal};

pub async fn logs(
    invocation: &Invocation,
    name: &str,
    task: Option<&str>,
    follow: bool,
    format: Format,
) -> Result<Exit> {
    let (_, client, run) = invocation.find(name).await?;
    if let Some(task) = task {
        client.check_task(&run, task).await?;
    }
    let mut lines = Lines { asked: task, format, unfinished: BTreeMap::new(), output: Vec::new() };
    let mut cursor = Cursor::default();
    let mut is_live = follow;
    loop {
        let chunks = client.output(&run.id, &mut cursor, is_live).await?;
        if chunks.is_empty() && !is_live {
            break;
        } else if chunks.is_empty() {
            is_live = client.run(&run.id).await?.is_some_and(|run| run.state.status == RunStatus::Running);
        }
        chunks
            .into_iter()
            .filter(|chunk| task.is_none_or(|task| is_within(&chunk.task, task)))
            .for_each(|chunk| lines.add(chunk));
        terminal::print_bytes(&std::mem::take(&mut lines.output))?;
    }
    for ((task, attempt), rest) in std::mem::take(&mut lines.unfinished) {
        lines.write(&task, attempt, &rest);
    }
    terminal::print_bytes(&lines.output)?;
    Ok(Exit::Done)
}

/// Puts chunks together into whole lines, so that tasks that print side by side do not garble each other.
struct Lines<'a> {
    asked: Option<&'a str>,
    format: Format,
    unfinished: BTreeMap<(String, u32), Vec<u8>>,
    output: Vec<u8>,
}

impl Lines<'_> {
    fn add(&mut self, LogChunk { task, attempt, bytes }: LogChunk) {
        let key = (task, attempt);
        let mut text = self.unfinished.remove(&key).unwrap_or_default();
        text.extend_from_slice(&bytes);
        for line in text.split_inclusive(|byte| *byte == b'\n') {
            match line.strip_suffix(b"\n") {
                Some(line) => self.write(&key.0, attempt, line),
                None => drop(self.unfinished.insert(key.clone(), line.to_vec())),
            }
        }
    }

    fn write(&mut self, task: &str, attempt: u32, line: &[u8]) {
        if self.format.json {
            let text = String::from_utf8_lossy(line).as_ref().into();
            self.output.extend(
                Value::object([("task", task.into()), ("attempt", attempt.into()), ("text", text)])
                    .to_json()
                    .bytes(),
            );
        } else {
            if self.asked != Some(task) {
                self.output.extend(format!("{} ", console::style(format_args!("{task} |")).dim()).bytes());
            }
            self.output.extend_from_slice(line);
        }
        self.output.push(b'\n');
    }
}
