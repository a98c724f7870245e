//! A view of a large run that does not read all the items of its maps.

use std::collections::BTreeSet;

use wf_proto::{NodeId, Progress, Tally, TaskRecord, Token};
use wf_workflow::{
    Plan,
    plan::{ROOT, child_path, parent_path},
};

use crate::{Client, Result, Run, RunView};

/// A run with fewer tasks is read whole.
const SMALLEST: usize = 2000;

/// The tasks that are inside no map, loop or machine.
fn declared(plan: &Plan, path: &str, node: NodeId, found: &mut Vec<(String, NodeId)>) {
    for &task in plan.nodes[node].graph().into_iter().flat_map(|graph| &graph.tasks) {
        let path = child_path(path, &plan.nodes[task].id);
        declared(plan, &path, task, found);
        found.push((path, task));
    }
}

/// Of a map. `None` if the store does not have it at hand.
fn tally(path: &str, record: &TaskRecord, progress: &Progress) -> Option<Tally> {
    match record.status {
        _ if record.opened.is_none() => Some(Tally::default()),
        status if status.has_ended() => record.tally.as_deref().cloned(),
        _ => progress.maps.iter().find(|map| map.task == path).map(|map| map.tally.clone()),
    }
}

impl Client {
    /// Like [`Client::view`], but it may hold only the items under way and a few that failed, and count the rest.
    pub async fn outline(&self, run: Run) -> Result<RunView> {
        self.outline_with(run, Vec::new()).await
    }

    /// It also holds the tasks at these paths, as far as they have begun, and those beside and directly inside them.
    pub(crate) async fn outline_with(&self, run: Run, mut shown: Vec<String>) -> Result<RunView> {
        let (plan, progress) = (self.plans.get(&run.spec.plan).await?, &run.state.progress);
        let mut tasks = Vec::new();
        declared(&plan, "", ROOT, &mut tasks);
        if progress.completed + progress.failed + progress.not_run < SMALLEST + tasks.len() {
            return self.view(run).await;
        }
        let mut records =
            self.backend.some_tasks(&run.id, tasks.iter().map(|(path, _)| path.clone()).collect()).await?;
        let mut around = Vec::new();
        for (path, node) in shown.iter().filter_map(|path| plan.locate(path, &records)).flatten() {
            if path.ends_with(']') {
                declared(&plan, path, node, &mut around);
            }
        }
        shown.extend(around.into_iter().map(|(path, _)| path));
        for (path, node) in &tasks {
            let (Some(record), node) = (records.get(path), &plan.nodes[*node]) else { continue };
            // All that is inside these is listed.
            if record.fell_back || node.machine().is_some() {
                return self.view(run).await;
            }
            if node.map().is_some() {
                let Some(tally) = tally(path, record, progress) else { return self.view(run).await };
                shown.extend(tally.some_failed);
            }
        }
        let delivered = self.backend.deliveries(&run.id).await?.into_keys();
        shown.extend(delivered.map(|token| Token::from(token.as_str()).path().to_owned()));
        shown.extend(progress.delayed.iter().map(|(path, _)| path.clone()));
        let lineages = shown
            .iter()
            .flat_map(|path| std::iter::successors(Some(path.as_str()), |inner| parent_path(inner)));
        let unread: BTreeSet<&str> = lineages.filter(|path| !records.contains_key(*path)).collect();
        records
            .extend(self.backend.some_tasks(&run.id, unread.into_iter().map(str::to_owned).collect()).await?);

        let mut view = self.view_of(run, records).await?;
        // The sums of those that hold others would lack what was not read.
        view.tasks
            .iter_mut()
            .filter(|task| plan.nodes[task.node].step().is_none())
            .for_each(|task| task.record.usage = Default::default());
        let maps = view.tasks.iter().filter(|task| plan.nodes[task.node].map().is_some());
        let tallies = maps
            .filter_map(|map| {
                Some((map.path.clone(), tally(&map.path, &map.record, &view.run.state.progress)?))
            })
            .collect();
        Ok(RunView { tallies, ..view })
    }
}
