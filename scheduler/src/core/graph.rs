//! A workflow: each task starts when its own dependencies have ended. Then come its outputs, and its hooks.
//!
//! While the hooks run, the workflow's record already holds its `outputs` or its `error`.

use wf_proto::{NodeId, Packed, Phase, TaskError, TaskStatus};
use wf_workflow::plan::child_path;

use super::{
    Move, Run,
    failures::Failures,
    task::{Inner, Task, TaskKey},
};

pub struct GraphRun {
    /// By position.
    pub children: Vec<TaskKey>,
    /// Hooks aside.
    unsettled: usize,
    failures: Failures,
}

impl Run {
    pub(super) fn enter_graph(&mut self, key: TaskKey) {
        let plan = self.plan.clone();
        let Some(graph) = plan.nodes[self.tasks[key].node].graph() else { return };
        let path = self.tasks[key].path.clone();
        let mut inner = GraphRun { children: Vec::new(), unsettled: 0, failures: Failures::default() };
        for &task in &graph.tasks {
            let node = &plan.nodes[task];
            let child = self.create(task, child_path(&path, &node.id), Some(key), 0);
            self.tasks[child].unmet =
                node.needs.len() + usize::from(node.joined_by.is_some() || node.is_hook());
            inner.unsettled += usize::from(!node.is_hook());
            inner.children.push(child);
        }
        let children = inner.children.clone();
        self.tasks[key].inner = Inner::Graph(Box::new(inner));
        children.into_iter().for_each(|child| self.take_up(child));
        self.agenda.push_back(Move::Advance(key));
    }

    /// The workflow whose tasks `key` can name.
    pub(super) fn graph_around(&self, key: TaskKey) -> TaskKey {
        let mut outer = self.lineage(key).skip(1);
        outer.find(|(_, task)| matches!(task.inner, Inner::Graph(_))).map_or(self.root, |(graph, _)| graph)
    }

    /// The task of `node` in the running workflow `graph`.
    pub(super) fn sibling_key(&self, graph: TaskKey, node: NodeId) -> Option<TaskKey> {
        let Inner::Graph(graph) = &self.tasks[graph].inner else { return None };
        graph.children.get(self.plan.nodes[node].position).copied()
    }

    pub(super) fn sibling(&self, graph: TaskKey, node: NodeId) -> Option<&Task> {
        self.tasks.get(self.sibling_key(graph, node)?)
    }

    /// One less thing holds the task of `node` back.
    pub(super) fn let_go(&mut self, graph: TaskKey, node: NodeId) {
        let Some(key) = self.sibling_key(graph, node) else { return };
        self.tasks[key].unmet = self.tasks[key].unmet.saturating_sub(1);
        if self.tasks[key].unmet == 0 {
            self.agenda.push_back(Move::Consider(key));
        }
    }

    pub(super) fn on_task_ended(&mut self, key: TaskKey, child: TaskKey) {
        let plan = self.plan.clone();
        let node = &plan.nodes[self.tasks[child].node];
        let Some([graph, ended]) = self.tasks.get_disjoint_mut([key, child]) else { return };
        let Inner::Graph(graph) = &mut graph.inner else { return };
        // A join answers for its branches, and a caller for its fallback.
        if ended.record.is_unhandled_failure() && node.joined_by.is_none() && node.called.is_none() {
            graph.failures.add(&ended.path, &ended.record);
        }
        graph.unsettled -= usize::from(!node.is_hook());
        if graph.unsettled == 0 {
            self.agenda.push_back(Move::Advance(key));
        }
        self.stop_branches(child);
        node.feeds.iter().for_each(|&fed| self.let_go(key, fed));
        let may_wait: Vec<TaskKey> =
            node.may_feed.iter().filter_map(|&fed| self.sibling_key(key, fed)).collect();
        self.agenda.extend(may_wait.into_iter().map(Move::Consider));
        if let Some(join) = node.joined_by.and_then(|join| self.sibling_key(key, join)) {
            self.on_branch_ended(join, child);
        }
    }

    pub(super) fn on_graph_outputs(&mut self, key: TaskKey, outputs: Packed) {
        self.tasks[key].record.outputs = Some(outputs);
        if self.node(key).graph().is_some_and(|graph| graph.on_complete.is_some()) {
            self.save(key);
        }
        self.advance_graph(key);
    }

    /// Stops all but the `on_failure` hook. The first error stands.
    pub(super) fn wind_down_graph(&mut self, key: TaskKey, error: TaskError) {
        let (hook, reason) =
            (self.node(key).graph().and_then(|graph| graph.on_failure), self.failure_as_reason(key, &error));
        let task = &mut self.tasks[key];
        let has_outputs = task.record.outputs.is_some();
        task.record.error.get_or_insert(error);
        task.job = None;
        for child in task.inner.children() {
            if Some(self.tasks[child].node) != hook && (has_outputs || !self.node(child).is_hook()) {
                self.stop(child, TaskStatus::Aborted, &reason);
            }
        }
        self.set_idle(key, None);
        self.save(key);
        self.agenda.push_back(Move::Advance(key));
    }

    pub(super) fn advance_graph(&mut self, key: TaskKey) {
        let plan = self.plan.clone();
        let task = &self.tasks[key];
        let (Inner::Graph(inner), Some(graph)) = (&task.inner, plan.nodes[task.node].graph()) else { return };
        let (hook, is_failing) = match (&task.record.error, &task.record.outputs, inner.failures.count) {
            _ if inner.unsettled > 0 => return,
            (Some(_), ..) => (graph.on_failure, true),
            (_, Some(_), _) => (graph.on_complete, false),
            (.., 0) if key == self.root && graph.outputs.is_empty() => {
                return self.on_graph_outputs(key, Packed::Object(Vec::new()));
            }
            (.., 0) => return self.request(key, Phase::Close),
            (.., 1) => return self.fail(key, inner.failures.to_error("")),
            (.., count) => {
                return self.fail(key, inner.failures.to_error(&format!("{count} tasks failed; ")));
            }
        };
        match hook.and_then(|hook| self.sibling(key, hook)) {
            Some(hook) if !hook.is_settled => return self.let_go(key, hook.node),
            Some(hook) if hook.record.is_unhandled_failure() && !is_failing => {
                return self.fail(key, Failures::of(&hook.path, &hook.record));
            }
            _ => {}
        }
        let reason = if is_failing { "its workflow failed" } else { "its workflow did not fail" };
        task.inner
            .children()
            .into_iter()
            .for_each(|uncalled| self.stop(uncalled, TaskStatus::Skipped, reason));
        let record = &mut self.tasks[key].record;
        match (record.error.take(), record.outputs.take()) {
            (Some(error), _) => self.fail_attempt(key, error),
            (_, outputs) => self.complete(key, outputs.unwrap_or_default()),
        }
    }
}
