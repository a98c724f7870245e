//! What tasks have printed, as whole lines, so that tasks that print side by side do not garble each other.

use std::collections::{BTreeMap, HashSet};

use wf_backend::Cursor;
use wf_proto::{LogChunk, Mask, Value};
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

fn makes_sensitive(node: &wf_workflow::plan::Node) -> bool {
    node.outputs.iter().any(|output| output.sensitive)
}

pub struct LogReader<'a> {
    client: &'a Client,
    run: &'a Run,
    /// With all inside them.
    pub paths: HashSet<String>,
    has_sensitive: bool,
    /// Set if the lines of tasks with sensitive outputs are masked whole.
    guarded: Option<std::sync::Arc<wf_workflow::Plan>>,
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
            guarded: None,
            mask: None,
            unfinished: BTreeMap::new(),
        })
    }

    /// For readers who are not to see sensitive values: a task's own are known only once it has completed.
    pub async fn guarded(self) -> Result<Self> {
        let plan = Some(self.client.plans.get(&self.run.spec.plan).await?);
        Ok(Self { guarded: plan.filter(|plan| plan.nodes.iter().any(makes_sensitive)), ..self })
    }

    fn line(&self, (task, attempt): (String, u32), mut bytes: Vec<u8>) -> Line {
        if let Some(plan) = &self.guarded {
            let chain = plan.locate(&task, &BTreeMap::new());
            if chain.is_none_or(|chain| chain.iter().any(|&(_, node)| makes_sensitive(&plan.nodes[node]))) {
                bytes = b"***".into();
            }
        }
        self.mask.iter().for_each(|mask| mask.bytes(&mut bytes));
        Line { task, attempt, bytes }
    }

    /// The next lines, or `None` if nothing new was printed. With `wait`, it waits a little for some.
    pub async fn next(&mut self, wait: bool) -> Result<Option<Vec<Line>>> {
        let chunks = self.client.output(&self.run.id, &mut self.cursor, wait).await?;
        if chunks.is_empty() {
            return Ok(None);
        } else if self.mask.is_none() || (self.has_sensitive && !self.run.state.status.has_ended()) {
            self.mask = Some(self.client.backend.mask(&self.run.id).await?);
        }
        let mut lines = Vec::new();
        for LogChunk { task, attempt, bytes } in chunks {
            let mut lineage = std::iter::successors(Some(task.as_str()), |inner| parent_path(inner));
            if !lineage.any(|outer| self.paths.contains(outer)) {
                continue;
            }
            let key = (task, attempt);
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
