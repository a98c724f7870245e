//! Whether a task that a resume has put in doubt must really run again: only if a value that it is given has changed.

use std::collections::{HashMap, VecDeque};

use wf_proto::{Hash, Outcome, Packed, Phase, TaskRecord, TaskStatus, codec};
use wf_workflow::plan::{EdgeKind, Worktree, item_indexes, item_path};

use super::{
    Run,
    task::{Inner, Task, TaskKey},
};

/// The kept results of a map's items, by their basis. Each is used once.
pub type LooseResults = HashMap<u64, VecDeque<Box<TaskRecord>>>;

impl Run {
    /// A task that only waits for another may still read what that one leaves, such as a file.
    pub(super) fn preceded_by(&self, key: TaskKey) -> u64 {
        let Some(parent) = self.tasks[key].parent else { return 0 };
        let (node, graph) = (self.node(key), self.graph_around(key));
        let ordered =
            self.needs(key).iter().filter(|edge| edge.kind == EdgeKind::Order).map(|edge| edge.task);
        let all = self
            .node(graph)
            .graph()
            .filter(|_| node.is_hook())
            .into_iter()
            .flat_map(|graph| graph.tasks.iter().copied());
        // What an agent's tools read, it reads through them.
        let read_by_tools =
            node.tools().flat_map(|tool| self.plan.nodes[tool].own_needs()).map(|edge| edge.task);
        let others =
            ordered.chain(read_by_tools).chain(all.filter(|&other| !self.plan.nodes[other].is_hook()));
        let outputs: Vec<_> =
            others.filter_map(|other| self.sibling(graph, other)?.record.outputs.as_ref()).collect();
        match self.tasks[parent].preceded_by {
            around if outputs.is_empty() => around,
            around => Hash::short(&codec::encode(&(around, outputs))),
        }
    }

    /// Only the step's outputs were edited. If its old result gives them, it need not run.
    pub(super) fn on_renewed_outputs(&mut self, key: TaskKey, outcome: Outcome) {
        let has_worktree = self.node(key).worktree.is_some();
        let record = &mut self.tasks[key].record;
        match (&mut record.kept, outcome) {
            (Some(kept), Outcome::Completed { outputs }) => {
                let outputs = match kept.outputs.as_ref().and_then(|old| old.field(Worktree::OUTPUT)) {
                    Some(changeset) if has_worktree => outputs.with(Worktree::OUTPUT, changeset.clone()),
                    _ => outputs,
                };
                (kept.outputs, kept.fingerprint.2) = (Some(outputs), record.fingerprint.2)
            }
            (kept, _) => kept.iter_mut().for_each(|kept| kept.basis = 0),
        }
        self.start(key);
    }

    /// An item that has moved in its map's list, as when a row before it is removed, keeps its result.
    fn swap_for_moved_item(&mut self, key: TaskKey, basis: u64) {
        let task = &self.tasks[key];
        let is_in_place = task.record.kept.as_ref().is_some_and(|kept| kept.basis == basis);
        let Some(map) = task.parent.filter(|_| !is_in_place && self.node(key).leaves_only_result()) else {
            return;
        };
        let Some([Task { inner: Inner::Map(map), path, .. }, item]) = self.tasks.get_disjoint_mut([map, key])
        else {
            return;
        };
        let mut give_up_kept = |record: &mut TaskRecord, loose: &mut LooseResults| {
            if let Some(kept) =
                record.kept.take_if(|kept| kept.status == TaskStatus::Completed && !kept.fell_back)
            {
                // Whatever takes this place is other work.
                (record.generation, record.usage) = (self.random.u32(1..), Default::default());
                loose.entry(kept.basis).or_default().push_back(kept);
            }
        };
        let loose = map.loose.get_or_insert_with(|| {
            let mut loose = LooseResults::new();
            for index in item_indexes(&self.stored, path, |record| record.kept.is_some()) {
                self.stored
                    .get_mut(&item_path(path, index))
                    .into_iter()
                    .for_each(|record| give_up_kept(record, &mut loose));
            }
            loose
        });
        give_up_kept(&mut item.record, loose);
        if let Some(kept) = loose.get_mut(&basis).and_then(VecDeque::pop_front) {
            // What is stored under this path, such as a transcript, is of another item.
            let started_at = kept.started_at.filter(|_| item.record.basis == basis);
            item.record.kept = Some(Box::new(TaskRecord { started_at, ..*kept }));
        }
    }

    /// Notes what the task starts with. True if that is what it had before, and so it does not run now.
    pub(super) fn stands_as_kept(&mut self, key: TaskKey) -> bool {
        let (is_step, fingerprint, preceded_by) =
            (self.node(key).step().is_some(), self.node(key).fingerprint, self.preceded_by(key));
        let basis = Hash::short(&codec::encode(&(
            preceded_by,
            self.node(key).given_in(self.scope(key, &Phase::Execute)),
        )));
        self.tasks[key].preceded_by = preceded_by;
        self.swap_for_moved_item(key, basis);
        let redelivers = self.node(key).delivers_from_result();
        let record = &mut self.tasks[key].record;
        record.earlier_result.take_if(|_| record.basis != basis);
        // An item that had not finished has given its place to another.
        if record.item.is_some() && record.kept.is_none() && ![0, basis].contains(&record.basis) {
            (record.generation, record.checkpoint) = (self.random.u32(1..), None);
        }
        (record.basis, record.fingerprint) = (basis, fingerprint);
        match record.kept.take() {
            Some(kept)
                if kept.basis == basis && is_step && kept.fingerprint.gives_other_outputs(fingerprint) =>
            {
                let result = kept
                    .outputs
                    .as_ref()
                    .filter(|_| !kept.fell_back)
                    .and_then(|outputs| outputs.field("result"));
                if redelivers {
                    (record.earlier_result, record.generation) = (result.cloned(), self.random.u32(1..));
                    return false;
                }
                let Some(scope) = result.map(|result| Packed::object([("result", result.clone())])) else {
                    return false;
                };
                record.kept = Some(kept);
                self.tasks[key].renews_outputs = true;
                self.request_with(key, Phase::Close, scope);
                return true;
            }
            Some(kept) if kept.basis == basis && is_step => {
                let (status, item, carry) = (kept.status, record.item.take(), record.carry.take());
                *record = TaskRecord { status: TaskStatus::Pending, span_start: None, item, carry, ..*kept };
                if record.fell_back {
                    (record.outputs, record.ended_at) = (None, None);
                    self.call_fallback(key);
                } else {
                    let files = self
                        .plan
                        .has_files
                        .then(|| wf_proto::FileEvent::Reinstated(self.tasks[key].path.clone()));
                    self.effects.extend(files.map(super::Effect::Files));
                    self.end(key, status);
                }
                return true;
            }
            Some(kept) if kept.basis == basis => (record.opened, record.label) = (kept.opened, kept.label),
            Some(_) if is_step => record.generation = self.random.u32(1..),
            _ => {}
        }
        false
    }
}
