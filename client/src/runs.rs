//! Finding runs, and sending them commands.

use wf_proto::{Command, RunId, RunStatus, trace::SpanRef};

use crate::{Client, Error, Result, Run};

impl Client {
    pub async fn run(&self, id: &RunId) -> Result<Option<Run>> {
        let Some((spec, mut state)) = self.backend.run(id).await? else { return Ok(None) };
        if state.status == RunStatus::Running && self.backend.is_ownerless(id) {
            // Its owner may have ended it, and left, since it was read.
            state = self.backend.run(id).await?.map_or(state, |(_, state)| state);
            if state.status == RunStatus::Running {
                state.status = RunStatus::Interrupted;
            }
        }
        Ok(Some(Run { id: id.clone(), spec, state }))
    }

    /// `name` is a run's id, the start of just one id, or `last`.
    pub async fn find(&self, name: &str) -> Result<Run> {
        if let Ok(id) = name.parse()
            && let Some(run) = self.run(&id).await?
        {
            return Ok(run);
        }
        let ids = match name {
            "last" => self.backend.newest_runs(1).await?,
            "" => Vec::new(),
            prefix => self.backend.runs_starting_with(prefix, 6).await?,
        };
        let found = match &ids[..] {
            [] => None,
            [id] => self.run(id).await?,
            several => {
                let ids: Vec<&str> = several.iter().map(RunId::as_str).collect();
                return Err(Error::Usage(format!(
                    "`{name}` starts several run ids, such as {}; type more of it",
                    ids.join(", ")
                )));
            }
        };
        found.ok_or_else(|| match name {
            "last" => Error::Usage("there are no runs yet; `wf run FILE` starts one".into()),
            _ => Error::Usage(format!("there is no run `{name}`; `wf list` shows the runs")),
        })
    }

    /// Newest first.
    pub async fn list(&self, limit: usize) -> Result<Vec<Run>> {
        let mut runs = Vec::new();
        for id in self.backend.newest_runs(limit).await? {
            runs.extend(self.run(&id).await?);
        }
        Ok(runs)
    }

    /// Refuses a path that names no task of the run.
    pub async fn check_task(&self, run: &Run, path: &str) -> Result<()> {
        let plan = self.plans.get(&run.spec.plan).await?;
        let Some(chain) = plan.locate(path) else {
            let ids = || {
                plan.graph_around(wf_workflow::plan::ROOT).1.tasks.iter().map(|&task| &*plan.nodes[task].id)
            };
            let advice = wf_workflow::closest(path, ids())
                .map_or(format!("`wf status {}` lists its tasks", run.id), |near| {
                    format!("did you mean `{near}`?")
                });
            return Err(Error::Usage(format!("run {} has no task `{path}`; {advice}", run.id)));
        };
        for pair in chain.windows(2) {
            let [(outer, _), (inner, _)] = *pair else { continue };
            let index = inner[outer.len()..]
                .strip_prefix('[')
                .and_then(|rest| rest.trim_end_matches(']').parse::<usize>().ok());
            let items = self
                .backend
                .task(&run.id, outer)
                .await?
                .and_then(|record| record.opened)
                .map(|opened| opened.items);
            if let (Some(index), Some(items)) = (index, items)
                && index >= items
            {
                return Err(Error::Usage(format!(
                    "`{outer}` has {items} items, counted from 0, so there is no `{inner}`"
                )));
            }
        }
        Ok(())
    }

    /// Returns the command's id, to wait for it by.
    pub async fn send(&self, run: &Run, command: Command) -> Result<String> {
        let (id, began) = (RunId::random().to_string(), self.backend.store.now());
        let name =
            format!("{} {}", if command == Command::Cancel { "cancel" } else { "resume" }, run.spec.workflow);
        self.backend.send(&run.id, &id, command).await?;
        let span = SpanRef { trace: run.spec.trace.id, span: 0 }.next();
        self.record_command(name, &run.id, span, run.spec.trace.root, began);
        Ok(id)
    }
}
