//! The attached client's part in a Markdown run: it tells of steps that failed, and writes the markers.

use std::{
    collections::{BTreeMap, HashSet},
    path::PathBuf,
};

use wf_proto::{RunId, RunState, Value};
use wf_workflow::{markdown::markers::Addition, plan::Graph};

use super::document;
use crate::{Client, Result};

#[derive(Default)]
pub struct Scribe {
    /// True once the run is known to have no document.
    pub is_idle: bool,
    has_no_markers: bool,
    state: Option<RunState>,
    /// Each task's path and end.
    seen: HashSet<(String, String)>,
    warnings: Vec<String>,
    unwritten: BTreeMap<PathBuf, Vec<Addition>>,
}

impl Scribe {
    pub fn new(has_no_markers: bool) -> Self {
        Self { has_no_markers, ..Self::default() }
    }

    /// Deals with the steps that have ended since the last call, and returns what to warn of.
    /// What cannot be written yet is tried again, until the call that `is_last`.
    pub async fn catch_up(&mut self, client: &Client, id: &RunId, is_last: bool) -> Result<Vec<String>> {
        let Some(run) = (if self.is_idle { None } else { client.run(id).await? }) else {
            return Ok(Vec::new());
        };
        let plan = client.plans.get(&run.spec.plan).await?;
        self.is_idle = plan.nodes.iter().all(|node| node.graph().and_then(Graph::document).is_none());
        let is_turned_off = plan.choices.has_no_markers;
        if !self.is_idle && self.state.as_ref() != Some(&run.state) {
            let is_new = |path: &str, record: &wf_proto::TaskRecord| {
                !self.seen.contains(&(path.to_owned(), record.ended_at.unwrap_or_default().to_string()))
            };
            for ended in client.sessions_of(&run, is_new).await? {
                let plan = &ended.plan;
                let text = |name: &str| {
                    ended.fields.get(name).and_then(Value::as_str).unwrap_or_default().to_owned()
                };
                self.seen.insert((text("task"), text("timestamp")));
                // Thousands of rows or items would bury the document, and the terminal.
                let is_repeated = id.batch().is_some()
                    || plan.lineage(ended.node).any(|outer| plan.nodes[outer].map().is_some());
                let section = plan.nodes[ended.node].section.as_ref().filter(|_| !is_repeated);
                let Some((section, document)) = section.zip(plan.graph_around(ended.node).1.document())
                else {
                    continue;
                };
                if ended.is_current && text("status") == "skipped" && ended.fields.contains_key("error") {
                    self.warnings.push(format!(
                        "`{}` failed, and is skipped: {}",
                        section.title,
                        text("error")
                    ));
                }
                if let Some(heading) =
                    section.heading.clone().filter(|_| !self.has_no_markers && !is_turned_off)
                {
                    self.unwritten
                        .entry(document.to_owned())
                        .or_default()
                        .push(Addition { heading, fields: ended.fields });
                }
            }
            self.state = Some(run.state);
        }
        for (file, additions) in &mut self.unwritten {
            let (path, all) = (file.clone(), additions.clone());
            let marked = tokio::task::spawn_blocking(move || document::mark(&path, all))
                .await
                .map_err(std::io::Error::other)
                .flatten();
            let cause = match marked {
                Ok(homeless) => {
                    *additions = homeless;
                    additions.first().map(|first| format!("it has no heading `{}` any more", first.heading.0))
                }
                Err(error) => Some(error.to_string()),
            };
            self.warnings.extend(cause.filter(|_| is_last).map(|cause| {
                format!("{} lacks markers, since {cause}; `wf history` has all sessions", file.display())
            }));
        }
        self.unwritten.retain(|_, additions| !additions.is_empty());
        Ok(std::mem::take(&mut self.warnings))
    }
}
