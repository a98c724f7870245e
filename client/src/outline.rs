//! A view of a large run that does not read the items of its maps, where they have nothing to tell.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use wf_proto::{NodeId, TaskRecord, TaskStatus, Token};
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

impl Client {
    /// Like [`Client::view`], but it may hold only those items that are under way, and count the rest.
    pub async fn outline(&self, run: Run) -> Result<RunView> {
        let (plan, progress) = (self.plans.get(&run.spec.plan).await?, &run.state.progress);
        let mut tasks = Vec::new();
        declared(&plan, "", ROOT, &mut tasks);
        if progress.completed < SMALLEST + tasks.len()
            || progress.failed > 0
            || tasks.iter().any(|(_, node)| plan.nodes[*node].machine().is_some())
        {
            return self.view(run).await;
        }
        let delivered = self
            .backend
            .deliveries(&run.id)
            .await?
            .into_keys()
            .map(|token| Token::from(token.as_str()).path().to_owned());
        let under_way: Vec<String> =
            delivered.chain(progress.delayed.iter().map(|(path, _)| path.clone())).collect();
        let lineages = under_way
            .iter()
            .flat_map(|path| std::iter::successors(Some(path.as_str()), |inner| parent_path(inner)));
        let paths: BTreeSet<&str> = lineages.chain(tasks.iter().map(|(path, _)| path.as_str())).collect();
        let records: BTreeMap<String, TaskRecord> =
            self.backend.some_tasks(&run.id, paths.into_iter().map(str::to_owned).collect()).await?;

        let maps = tasks.iter().filter(|(_, node)| plan.nodes[*node].map().is_some());
        let count = |(path, node): &(String, NodeId)| {
            let Some((record, opened)) =
                records.get(path).and_then(|record| Some((record, record.opened.as_ref()?)))
            else {
                return Some((path.clone(), 0));
            };
            // An item that was skipped has ended too.
            let may_skip =
                plan.nodes[*node].inner_task(None).is_some_and(|body| plan.nodes[body].when.is_some());
            let ended = match record.status {
                TaskStatus::Completed => Some(opened.items),
                _ => progress.maps.iter().find(|map| map.task == *path).map(|map| map.ended),
            };
            ended.filter(|_| !may_skip || progress.not_run == 0).map(|ended| (path.clone(), ended))
        };
        match maps
            .map(count)
            .collect::<Option<HashMap<_, _>>>()
            .filter(|_| records.values().all(|record| !record.fell_back))
        {
            Some(items_done) => Ok(RunView { items_done, ..self.view_of(run, records).await? }),
            None => self.view(run).await,
        }
    }
}
