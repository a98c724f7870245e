//! What the ends of the tasks that a task needs mean for it.

use wf_proto::{Skip, TaskRecord, TaskStatus};
use wf_workflow::plan::{Edge, EdgeKind};

use super::{Run, task::TaskKey};

/// How a task must end for the way that the other end of `edge` did, and the words for that way.
fn verdict(edge: &Edge, other: &TaskRecord) -> Option<(TaskStatus, &'static str)> {
    let (from, status, what) = match other.status {
        TaskStatus::Completed => return None,
        TaskStatus::Failed if other.handled => (EdgeKind::Data, TaskStatus::Skipped, "failed"),
        TaskStatus::Failed => (EdgeKind::Lenient, TaskStatus::Aborted, "failed"),
        TaskStatus::Skipped => (EdgeKind::Order, TaskStatus::Skipped, "was skipped"),
        // By its join: a run that is cancelled considers nothing more.
        TaskStatus::Cancelled => (EdgeKind::Order, TaskStatus::Skipped, "was cancelled"),
        _ => (EdgeKind::Lenient, TaskStatus::Aborted, "was aborted"),
    };
    match edge {
        Edge { skips: true, .. } => Some((TaskStatus::Skipped, what)),
        Edge { chooses: true, .. } if status == TaskStatus::Aborted => Some((status, what)),
        _ => (edge.kind >= from).then_some((status, what)),
    }
}

impl Run {
    pub(super) fn needs(&self, key: TaskKey) -> &[Edge] {
        self.node(key).own_needs()
    }

    pub(super) fn have_settled(&self, key: TaskKey, edges: &[Edge]) -> bool {
        let graph = self.graph_around(key);
        edges.iter().all(|edge| self.sibling(graph, edge.task).is_none_or(|other| other.is_settled))
    }

    /// What a `skip` output says of the task, and the path of the one that has passed that on.
    pub(super) fn skip_for(&self, key: TaskKey, edges: &[Edge]) -> Option<(&str, &Skip)> {
        let (graph, id) = (self.graph_around(key), &self.node(key).id);
        edges.iter().filter_map(|edge| self.sibling(graph, edge.task)).find_map(|other| {
            let is_meant = |skip: &&Skip| skip.tasks.is_empty() || skip.tasks.contains(id);
            Some((&*other.path, other.record.skips.iter().find(is_meant)?))
        })
    }

    /// How the task must end without running, if it must. A failure outweighs a skip.
    pub(super) fn blocked_by(&self, key: TaskKey, edges: &[Edge]) -> Option<(TaskStatus, String)> {
        let graph = self.graph_around(key);
        let others = || edges.iter().filter_map(|edge| Some((edge, self.sibling(graph, edge.task)?)));
        let verdicts =
            others().filter_map(|(edge, other)| Some((verdict(edge, &other.record)?, &other.path)));
        if let Some(((status, what), path)) =
            verdicts.min_by_key(|((status, _), _)| *status != TaskStatus::Aborted)
        {
            return Some((status, format!("it needs `{path}`, which {what}")));
        }
        if let Some((other, skip)) = self.skip_for(key, edges) {
            return Some((TaskStatus::Skipped, format!("`{other}` has skipped it: {}", skip.reason)));
        }
        let mut choosers = others().filter(|(edge, _)| edge.chooses).map(|(_, other)| other).peekable();
        let first = choosers.peek().map(|first| &first.path)?;
        let is_chosen = choosers.any(|other| other.record.chosen.contains(&self.node(key).id));
        (!is_chosen).then(|| (TaskStatus::Skipped, format!("`{first}` did not choose it")))
    }
}
