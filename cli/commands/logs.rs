//! `wf logs`

use std::collections::{BTreeMap, HashSet};

use wf_backend::Cursor;
use wf_client::Result;
use wf_proto::{LogChunk, Mask, RunStatus, Value};
use wf_workflow::plan::parent_path;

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
    let plan = client.plans.get(&run.spec.plan).await?;
    let paths: HashSet<String> = match task {
        Some(task) => client.paths_named(&run, &plan, task).await?.into_iter().collect(),
        None => [String::new()].into(),
    };
    let is_asked = |path: &str| {
        std::iter::successors(Some(path), |inner| parent_path(inner)).any(|outer| paths.contains(outer))
    };
    let asked = paths.iter().next().filter(|_| paths.len() == 1).map(String::as_str);
    let mut is_mask_stale = true;
    let mut lines = Lines {
        asked,
        format,
        mask: Mask::default(),
        unfinished: BTreeMap::new(),
        begun: None,
        output: Vec::new(),
    };
    let mut cursor = Cursor::default();
    let mut is_live = follow;
    loop {
        let chunks = client.output(&run.id, &mut cursor, is_live).await?;
        if chunks.is_empty() && !is_live {
            break;
        } else if chunks.is_empty() {
            is_live = client.run(&run.id).await?.is_some_and(|run| {
                run.state.status == RunStatus::Running
                    || (run.state.status == RunStatus::Waiting && !client.backend.is_ownerless(&run.id))
            });
        }
        if is_mask_stale && !chunks.is_empty() {
            lines.mask = client.backend.mask(&run.id).await?;
            is_mask_stale = plan.has_sensitive && !run.state.status.has_ended();
        }
        chunks.into_iter().filter(|chunk| is_asked(&chunk.task)).for_each(|chunk| lines.add(chunk));
        // A part of a line may hold a part of a sensitive value, which no mask would know.
        if is_live && !format.json && !plan.has_sensitive {
            lines.write_ahead();
        }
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
    mask: Mask,
    unfinished: BTreeMap<(String, u32), Vec<u8>>,
    /// The task and attempt whose line the output ends in the middle of.
    begun: Option<(String, u32)>,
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

    /// Shows a model's reply as it is written, if no other task is in the middle of a line.
    fn write_ahead(&mut self) {
        let Some(mut only) =
            Some(&mut self.unfinished).filter(|all| all.len() == 1).and_then(BTreeMap::first_entry)
        else {
            return;
        };
        let (key, text) = (only.key().clone(), std::mem::take(only.get_mut()));
        if !text.is_empty() {
            self.begin_line(&key.0, key.1);
            self.output.extend(text);
            self.begun = Some(key);
        }
    }

    fn begin_line(&mut self, task: &str, attempt: u32) {
        match self.begun.take() {
            Some(begun) if (&*begun.0, begun.1) == (task, attempt) => return,
            Some(_) => self.output.push(b'\n'),
            None => {}
        }
        if self.asked != Some(task) {
            self.output.extend(format!("{} ", console::style(format_args!("{task} |")).dim()).bytes());
        }
    }

    fn write(&mut self, task: &str, attempt: u32, line: &[u8]) {
        let mut line = line.to_vec();
        self.mask.bytes(&mut line);
        if self.format.json {
            let text = String::from_utf8_lossy(&line).as_ref().into();
            self.output.extend(
                Value::object([("task", task.into()), ("attempt", attempt.into()), ("text", text)])
                    .to_json()
                    .bytes(),
            );
        } else {
            self.begin_line(task, attempt);
            self.output.extend(line);
        }
        self.output.push(b'\n');
    }
}
