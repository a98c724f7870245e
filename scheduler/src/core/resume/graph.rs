//! What a resume makes of a workflow's tasks: its edges, joins, fallbacks and hooks.

use wf_proto::{NodeId, TaskRecord, TaskStatus};
use wf_workflow::plan::{Called, Graph, child_path};

use super::{Retries, Touch, Walk, task::is_handled};

impl Walk<'_> {
    pub(super) fn graph(
        &mut self,
        path: &str,
        id: NodeId,
        graph: &Graph,
        around: Touch,
        retries: Retries,
    ) -> Touch {
        let plan = self.plan;
        let path_of = |task: NodeId| child_path(path, &plan.nodes[task].id);
        let order = self.orders.entry(id).or_insert_with(|| plan.in_order(graph).into()).clone();
        let mut touches = vec![Touch::None; graph.tasks.len()];
        for &task in order.iter().filter(|&&task| !plan.nodes[task].is_hook()) {
            let (node, own_path) = (&plan.nodes[task], path_of(task));
            let joins = || plan.joins_around(task).skip(1);
            let upstream = match joins().any(|join| self.is_target(&path_of(join))) {
                true => Touch::Wipe,
                false => plan
                    .waits_for(task)
                    .map(|other| touches[plan.nodes[other].position])
                    .fold(around, Touch::max),
            };
            let has_lost =
                self.records.get(&own_path).is_some_and(|record| record.status != TaskStatus::Completed)
                    && joins().any(|join| self.is_decided(&path_of(join), join, retries));
            touches[node.position] = match &node.called {
                Some(Called::Fallback { callers, .. } | Called::Tool { callers, .. }) => {
                    self.mirror(own_path, callers, upstream)
                }
                _ if !has_lost => self.visit(&own_path, task, upstream, retries),
                _ if upstream == Touch::None && !self.holds_target(&own_path) => Touch::None,
                _ => self.visit(&own_path, task, upstream, Retries::None),
            };
        }
        let mut touch = touches.into_iter().fold(Touch::None, Touch::max);
        if let Some(hook) = graph.on_complete.filter(|&hook| Some(hook) != graph.on_failure) {
            touch = touch.max(self.visit(&path_of(hook), hook, touch.max(around), retries));
        }
        if graph.on_failure.is_some_and(|hook| self.holds_target(&path_of(hook))) {
            Touch::Wipe
        } else {
            touch
        }
    }

    /// Whether another try of a branch would change nothing for the join at `path`.
    fn is_decided(&self, path: &str, join: NodeId, retries: Retries) -> bool {
        let is_race = self.plan.nodes[join].join().is_some_and(|join| join.enough.is_some());
        let was_won = |record: &TaskRecord| is_race && !record.handled && !record.fell_back;
        self.records
            .get(path)
            .is_some_and(|record| is_handled(record) && (retries < Retries::All || was_won(record)))
    }

    fn mirror(&mut self, path: String, callers: &[NodeId], upstream: Touch) -> Touch {
        let is_stopped =
            |record: &TaskRecord| matches!(record.status, TaskStatus::Aborted | TaskStatus::Cancelled);
        let Some(record) =
            self.records.get(&path).filter(|record| upstream > Touch::None || is_stopped(record))
        else {
            return upstream;
        };
        // Of many calls, those that are not redone still count.
        let is_one_call = matches!(callers, [only] if self.plan.task_in_graph(*only) == Some(*only));
        let (outputs, reason) = (record.outputs.clone().filter(|_| !is_one_call), record.reason.clone());
        self.replace(
            path,
            TaskRecord { reason: reason.filter(|_| outputs.is_some()), outputs, ..TaskRecord::default() },
        );
        upstream.max(Touch::Doubt)
    }

    /// For a workflow that will end anew. Each of its failures is an occasion of its own.
    pub(super) fn reset_hooks(&mut self, path: &str, id: NodeId) {
        let Some(graph) = self.plan.nodes[id].graph() else { return };
        for hook in graph.on_complete.into_iter().chain(graph.on_failure) {
            let path = child_path(path, &self.plan.nodes[hook].id);
            if Some(hook) == graph.on_failure {
                self.wipe(&path);
            } else if self.records.get(&path).is_some_and(|record| record.status == TaskStatus::Skipped) {
                self.visit(&path, hook, Touch::Doubt, Retries::None);
            }
        }
    }

    /// A running workflow holds its outputs or its error while its hooks run. Those are void once a task in it is touched.
    pub(super) fn void_verdict(&mut self, path: &str, id: NodeId, record: TaskRecord) {
        self.reset_hooks(path, id);
        self.replace(path.into(), TaskRecord { error: None, outputs: None, ..record });
    }
}
