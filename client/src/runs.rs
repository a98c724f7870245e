//! Finding runs, and sending them commands.

use wf_proto::{Command, Packer, RunId, RunStatus, TaskStatus, trace::SpanRef};
use wf_workflow::{
    Plan,
    plan::{item_indexes, parent_path},
};

use crate::{Client, Error, Result, Run, Submission, resuming::edited_files};

impl Client {
    /// With its sensitive values masked, but for those in its outputs.
    pub async fn run(&self, id: &RunId) -> Result<Option<Run>> {
        let Some((spec, mut state)) = self.backend.run(id).await? else { return Ok(None) };
        if state.status == RunStatus::Running && self.backend.for_served(spec.is_served).is_ownerless(id) {
            // Its owner may have ended it, and left, since it was read.
            state = self.backend.run(id).await?.map_or(state, |(_, state)| state);
            if state.status == RunStatus::Running {
                state.status = RunStatus::Interrupted;
            }
        }
        if state.error.is_some() || !state.progress.delayed.is_empty() {
            let mask = self.backend.mask(id).await?;
            state.error.iter_mut().for_each(|error| mask.error(error));
            state.progress.delayed.iter_mut().for_each(|(_, reason)| *reason = mask.text(reason));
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
            [id, ..] if id.batch().is_some_and(|batch| batch.as_str() == name) => {
                return Err(Error::Usage(format!(
                    "`{name}` is a whole `--each`, which only `wf status`, `resume` and `cancel` take; name one of its runs, such as {id}"
                )));
            }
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

    /// The paths that `name` means in the run, whose workflow is now `plan`: a path, a templated id, or the calls of a fallback or tool.
    pub async fn paths_named(&self, run: &Run, plan: &Plan, name: &str) -> Result<Vec<String>> {
        // The usual name needs none of a large run's other records.
        let lineage = std::iter::successors(Some(name), |inner| parent_path(inner)).map(str::to_owned);
        let own = self.backend.some_tasks(&run.id, lineage.collect()).await?;
        let node = plan.locate(name, &own).and_then(|mut chain| chain.pop());
        if own.contains_key(name) && node.is_some_and(|(_, node)| plan.nodes[node].called.is_none()) {
            return Ok(vec![name.to_owned()]);
        }
        let records = self.backend.tasks(&run.id).await?;
        let call = format!(":{name}");
        let named = records
            .iter()
            .filter(|(path, record)| record.label.as_deref() == Some(name) || path.ends_with(&call));
        let named: Vec<String> = named.map(|(path, _)| path.clone()).collect();
        let chain = match plan.locate(name, &records) {
            Some(chain)
                if named.is_empty()
                    || chain.last().is_some_and(|&(_, node)| plan.nodes[node].called.is_none()) =>
            {
                chain
            }
            _ if !named.is_empty() => return Ok(named),
            _ => {
                let known = plan
                    .root()
                    .tasks
                    .iter()
                    .map(|&task| &*plan.nodes[task].id)
                    .chain(records.keys().take(10_000).map(String::as_str));
                let nested =
                    records.keys().map(String::as_str).find(|path| path.ends_with(&format!("/{name}")));
                let advice = nested
                    .or_else(|| wf_workflow::closest(name, known))
                    .map_or(format!("`wf status {}` lists its tasks", run.id), |near| {
                        format!("did you mean `{near}`?")
                    });
                return Err(Error::Usage(format!("run {} has no task `{name}`; {advice}", run.id)));
            }
        };
        for pair in chain.windows(2) {
            let [(outer, node), (inner, _)] = *pair else { continue };
            let index = inner[outer.len()..]
                .strip_prefix('[')
                .and_then(|rest| rest.trim_end_matches(']').parse::<usize>().ok());
            let (count, what) = match records.get(outer).and_then(|record| record.opened.as_ref()) {
                Some(opened) if plan.nodes[node].map().is_some() => (opened.items, "items"),
                Some(_) => (item_indexes(&records, outer, |_| true).len().max(1), "steps"),
                None => continue,
            };
            if index.is_some_and(|index| index >= count) {
                return Err(Error::Usage(format!(
                    "`{outer}` has {count} {what}, counted from 0, so there is no `{inner}`"
                )));
            }
        }
        Ok(vec![name.to_owned()])
    }

    /// The one path that `name` means.
    pub async fn path_named(&self, run: &Run, plan: &Plan, name: &str) -> Result<String> {
        match &self.paths_named(run, plan, name).await?[..] {
            [only] => Ok(only.clone()),
            several => Err(Error::Usage(format!(
                "`{name}` names {} tasks; give the path of one, such as `{}`",
                several.len(),
                several[0]
            ))),
        }
    }

    /// The run's completed tasks that `edited` defines otherwise. What is inside one of them is not listed.
    pub async fn stale_tasks(&self, run: &Run, edited: &Submission) -> Result<Vec<String>> {
        let (records, plan) = (self.backend.tasks(&run.id).await?, &edited.plan);
        let files = edited_files(records.values(), &edited.root);
        let is_stale = |path: &str| {
            let record = records.get(path).filter(|record| record.status == TaskStatus::Completed);
            let node = record.and_then(|_| plan.locate(path, &records)?.pop());
            record.zip(node).is_some_and(|(record, (_, node))| {
                record.fingerprint.differs_from(plan.nodes[node].fingerprint)
                    || record.files_read.iter().any(|it| files.contains(it))
            })
        };
        let is_outermost =
            |path: &str| !std::iter::successors(parent_path(path), |outer| parent_path(outer)).any(is_stale);
        Ok(records.keys().filter(|path| is_stale(path) && is_outermost(path)).cloned().collect())
    }

    /// Returns the command's id, to wait for it by.
    pub async fn send(&self, run: &Run, command: Command, packer: Packer) -> Result<String> {
        let (id, began) = (RunId::random().to_string(), self.backend.store.now());
        let name =
            format!("{} {}", if command == Command::Cancel { "cancel" } else { "resume" }, run.spec.workflow);
        if matches!(command, Command::Resume(_)) {
            self.take_in_mended_branches(run).await?;
        }
        self.backend.for_served(run.spec.is_served).send(&run.id, &id, command, packer).await?;
        let span = SpanRef { trace: run.spec.trace.id, span: 0 }.next();
        self.record_command(name, &run.id, span, run.spec.trace.root, began);
        Ok(id)
    }
}
