//! A workflow: each task starts when its own dependencies have ended.

use wf_proto::{Packed, Phase, TaskStatus};
use wf_workflow::plan::{EdgeKind, child_path};

use super::{
    Move, Run,
    failures::Failures,
    task::{Inner, Task, TaskKey},
};

pub struct GraphRun {
    /// By position.
    pub children: Vec<TaskKey>,
    unsettled: usize,
    failures: Failures,
}

impl Run {
    pub(super) fn enter_graph(&mut self, key: TaskKey) {
        let plan = self.plan.clone();
        let Some(graph) = plan.nodes[self.tasks[key].node].graph() else { return };
        let path = self.tasks[key].path.clone();
        let children: Vec<TaskKey> = graph
            .tasks
            .iter()
            .map(|&node| self.create(node, child_path(&path, &plan.nodes[node].id), Some(key), 0))
            .collect();
        let inner =
            GraphRun { children: children.clone(), unsettled: children.len(), failures: Failures::default() };
        self.tasks[key].inner = Inner::Graph(Box::new(inner));
        children.into_iter().for_each(|child| self.take_up(child));
    }

    /// The task of `node` in the running workflow `graph`.
    pub(super) fn sibling(&self, graph: TaskKey, node: wf_proto::NodeId) -> Option<&Task> {
        let Inner::Graph(graph) = &self.tasks[graph].inner else { return None };
        self.tasks.get(*graph.children.get(self.plan.nodes[node].position)?)
    }

    /// How the task must end without running, if one that it needs did not complete. A failure outweighs a skip.
    pub(super) fn blocked_by(&self, key: TaskKey) -> Option<(TaskStatus, String)> {
        let graph = self.tasks[key].parent?;
        let verdicts = self.node(key).needs.iter().filter_map(|edge| {
            let Task { record, path, .. } = self.sibling(graph, edge.task)?;
            let (from, status, what) = match record.status {
                TaskStatus::Completed => return None,
                TaskStatus::Failed if record.handled => (EdgeKind::Data, TaskStatus::Skipped, "failed"),
                TaskStatus::Failed => (EdgeKind::Lenient, TaskStatus::Aborted, "failed"),
                TaskStatus::Skipped => (EdgeKind::Order, TaskStatus::Skipped, "was skipped"),
                _ => (EdgeKind::Lenient, TaskStatus::Aborted, "was aborted"),
            };
            (edge.kind >= from).then_some((status, path, what))
        });
        let (status, path, what) = verdicts.min_by_key(|(status, ..)| *status != TaskStatus::Aborted)?;
        Some((status, format!("it needs `{path}`, which {what}")))
    }

    pub(super) fn on_task_ended(&mut self, key: TaskKey, child: TaskKey) {
        let Inner::Graph(mut graph) = std::mem::take(&mut self.tasks[key].inner) else { return };
        let Task { record, path, node, .. } = &self.tasks[child];
        if record.status == TaskStatus::Failed && !record.handled {
            graph.failures.add(path, record);
        }
        for &fed in &self.plan.nodes[*node].feeds {
            let dependent = graph.children[self.plan.nodes[fed].position];
            self.tasks[dependent].unmet -= 1;
            if self.tasks[dependent].unmet == 0 {
                self.agenda.push_back(Move::Consider(dependent));
            }
        }
        graph.unsettled -= 1;
        let error = match graph.failures.count {
            _ if graph.unsettled > 0 => return self.tasks[key].inner = Inner::Graph(graph),
            0 => None,
            1 => Some(graph.failures.to_error("")),
            count => Some(graph.failures.to_error(&format!("{count} tasks failed; "))),
        };
        self.tasks[key].inner = Inner::Graph(graph);
        match error {
            Some(error) => self.fail(key, error),
            None if self.node(key).outputs.is_empty() => self.complete(key, Packed::Object(Vec::new())),
            None => self.request(key, Phase::Close),
        }
    }
}
