//! What tasks have printed, as whole lines, so that tasks that print side by side do not garble each other.

use std::collections::{BTreeMap, HashSet};

use wf_backend::Cursor;
use wf_proto::{LogChunk, Mask, TaskStatus, Value};
use wf_workflow::plan::parent_path;

use crate::{Client, Result, Run};

/// With its sensitive values masked.
pub struct Line {
    pub task: String,
    pub attempt: u32,
    pub bytes: Vec<u8>,
}

impl Line {
    pub fn to_json(&self) -> Value {
        let text = String::from_utf8_lossy(&self.bytes).as_ref().into();
        Value::object([("task", self.task.as_str().into()), ("attempt", self.attempt.into()), ("text", text)])
    }
}

pub struct LogReader<'a> {
    client: &'a Client,
    run: &'a Run,
    /// With all inside them.
    pub paths: HashSet<String>,
    has_sensitive: bool,
    /// Set if it has tasks with sensitive outputs, whose lines may have to be masked whole.
    guarded: Option<std::sync::Arc<wf_workflow::Plan>>,
    /// The attempts whose lines are, as of their last chunk.
    withheld: HashSet<(String, u32)>,
    cursor: Cursor,
    mask: Option<Mask>,
    unfinished: BTreeMap<(String, u32), Vec<u8>>,
}

impl<'a> LogReader<'a> {
    pub async fn open(client: &'a Client, run: &'a Run, task: Option<&str>) -> Result<Self> {
        let plan = client.plans.get(&run.spec.plan).await?;
        let paths = match task {
            Some(task) => client.paths_named(run, &plan, task).await?.into_iter().collect(),
            None => [String::new()].into(),
        };
        let (has_sensitive, cursor) = (plan.has_sensitive, Cursor::default());
        Ok(Self {
            client,
            run,
            paths,
            has_sensitive,
            cursor,
            guarded: (0..plan.nodes.len()).any(|node| plan.yields_sensitive(node)).then_some(plan),
            withheld: HashSet::new(),
            mask: None,
            unfinished: BTreeMap::new(),
        })
    }

    /// Also shows the lines that may hold a sensitive value which no mask knows.
    pub fn revealing(self) -> Self {
        Self { guarded: None, ..self }
    }

    /// A sensitive output is known to the mask only once its task has completed, and only that of the last attempt.
    async fn is_withheld(&self, task: &str, attempt: u32) -> Result<bool> {
        let Some(plan) = &self.guarded else { return Ok(false) };
        let paths = std::iter::successors(Some(task), |inner| parent_path(inner)).map(str::to_owned);
        let records = self.client.backend.some_tasks(&self.run.id, paths.collect()).await?;
        let Some(chain) = plan.locate(task, &records) else { return Ok(true) };
        let is_known = |path: &str| {
            records.get(path).is_some_and(|record| {
                record.status == TaskStatus::Completed
                    && !record.fell_back
                    && (path != task || record.attempts <= attempt)
            })
        };
        Ok(chain.iter().any(|&(path, node)| plan.yields_sensitive(node) && !is_known(path)))
    }

    fn line(&self, key: (String, u32), bytes: Vec<u8>) -> Line {
        let mut bytes = if self.withheld.contains(&key) { b"***".into() } else { bytes };
        let (task, attempt) = key;
        self.mask.iter().for_each(|mask| mask.bytes(&mut bytes));
        Line { task, attempt, bytes }
    }

    /// The next lines, or `None` if nothing new was printed. With `wait`, it waits a little for some.
    pub async fn next(&mut self, wait: bool) -> Result<Option<Vec<Line>>> {
        let chunks = self.client.output(&self.run.id, &mut self.cursor, wait).await?;
        if chunks.is_empty() {
            return Ok(None);
        }
        let mut asked = Vec::new();
        for chunk in chunks {
            let mut lineage = std::iter::successors(Some(chunk.task.as_str()), |inner| parent_path(inner));
            if lineage.any(|outer| self.paths.contains(outer)) {
                asked.push((self.is_withheld(&chunk.task, chunk.attempt).await?, chunk));
            }
        }
        // Last, so that it knows the outputs of all that were just found completed.
        if self.mask.is_none() || (self.has_sensitive && !self.run.state.status.has_ended()) {
            self.mask = Some(self.client.backend.mask(&self.run.id).await?);
        }
        let mut lines = Vec::new();
        for (is_withheld, LogChunk { task, attempt, bytes }) in asked {
            let key = (task, attempt);
            if is_withheld {
                self.withheld.insert(key.clone())
            } else {
                self.withheld.remove(&key)
            };
            let mut text = self.unfinished.remove(&key).unwrap_or_default();
            text.extend_from_slice(&bytes);
            for line in text.split_inclusive(|byte| *byte == b'\n') {
                match line.strip_suffix(b"\n") {
                    Some(line) => lines.push(self.line(key.clone(), line.to_vec())),
                    None => drop(self.unfinished.insert(key.clone(), line.to_vec())),
                }
            }
        }
        Ok(Some(lines))
    }

    /// Takes what there is of the one line that is being written, such as a model's reply.
    pub fn ahead(&mut self) -> Option<Line> {
        // A part of a line may hold a part of a sensitive value, which no mask would know.
        let is_safe = !self.has_sensitive && self.unfinished.len() == 1;
        let ((task, attempt), text) =
            self.unfinished.iter_mut().find(|(_, text)| is_safe && !text.is_empty())?;
        Some(Line { task: task.clone(), attempt: *attempt, bytes: std::mem::take(text) })
    }

    /// The lines that have no end. While their tasks may go on with them, only if nothing is sensitive.
    pub fn rest(mut self, may_go_on: bool) -> Vec<Line> {
        let unfinished = std::mem::take(&mut self.unfinished).into_iter();
        let shown = unfinished.filter(|_| !(may_go_on && self.has_sensitive));
        shown.map(|(key, bytes)| self.line(key, bytes)).collect()
    }
}
