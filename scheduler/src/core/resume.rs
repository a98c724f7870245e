//! A resume edits a run's records, and the run then starts from them as after any restart.

use std::collections::{BTreeMap, BTreeSet};

use wf_proto::{NodeId, RunState, RunStatus, TaskRecord, TaskStatus, codec};
use wf_workflow::{
    Plan,
    plan::{child_path, is_within, parent_path},
};

use super::{Effect, Stored, map::GAVE_UP};

type Records = BTreeMap<String, TaskRecord>;

/// Makes what has not finished pending again. `from_task` also redoes that task and all downstream of it,
/// under the idempotency keys of `generation`.
pub fn reopen(
    stored: &mut Stored,
    plan: &Plan,
    from_task: Option<&str>,
    checked: bool,
    generation: u32,
) -> Vec<Effect> {
    let Stored { state, records, .. } = stored;
    let resumes = state.resumes + u32::from(state.status.has_ended());
    *state =
        RunState { status: RunStatus::Running, checked, resumes, usage: state.usage, ..RunState::default() };

    let mut effects = Vec::new();
    let mut reopened = BTreeSet::from([""]);
    if let Some(chain) = from_task.and_then(|path| plan.locate(path)) {
        for (level, &(path, node)) in chain.iter().enumerate() {
            let outer = parent_path(path).unwrap_or_default();
            for dependent in downstream(plan, node) {
                wipe(records, &child_path(outer, &plan.nodes[dependent].id), generation, &mut effects);
            }
            if level + 1 == chain.len() {
                wipe(records, path, generation, &mut effects);
            } else {
                reopened.insert(path);
            }
        }
    }

    let is_redone = |path: &str, record: &TaskRecord| match record.status {
        _ if reopened.contains(path) => true,
        TaskStatus::Completed => false,
        // Were they kept, the map that gave up over them would give up again at once.
        TaskStatus::Failed if record.handled => {
            let outer = parent_path(path).and_then(|outer| records.get(outer)?.error.as_ref());
            outer.is_some_and(|error| error.details.contains_key(GAVE_UP))
        }
        _ => true,
    };
    let is_reached = |path: &str| {
        let mut lineage = std::iter::successors(Some(path), |path| parent_path(path));
        lineage.all(|path| records.get(path).is_none_or(|record| is_redone(path, record)))
    };
    let ended = records.iter().filter(|(path, record)| record.status.has_ended() && is_redone(path, record));
    let paths: Vec<String> = ended.map(|(path, _)| path).filter(|path| is_reached(path)).cloned().collect();
    for path in paths {
        let Some(TaskRecord { attempts, generation, opened, usage, .. }) = records.remove(&path) else {
            continue;
        };
        let pending = TaskRecord {
            attempts,
            earlier_attempts: attempts,
            generation,
            opened,
            usage,
            ..TaskRecord::default()
        };
        replace(records, path, pending, &mut effects);
    }
    effects
}

fn downstream(plan: &Plan, node: NodeId) -> BTreeSet<NodeId> {
    let (mut found, mut frontier) = (BTreeSet::new(), vec![node]);
    while let Some(node) = frontier.pop() {
        frontier.extend(plan.nodes[node].feeds.iter().filter(|&&fed| found.insert(fed)));
    }
    found
}

/// Forgets the task at `path` and all inside it.
fn wipe(records: &mut Records, path: &str, generation: u32, effects: &mut Vec<Effect>) {
    let candidates =
        records.range(path.to_owned()..).map(|(inner, _)| inner).take_while(|inner| inner.starts_with(path));
    for inner in candidates.filter(|inner| is_within(inner, path)).cloned().collect::<Vec<_>>() {
        effects.extend(records.remove(&inner).and_then(|record| record.token).map(Effect::Revoke));
        let generation = if inner == path { generation } else { 0 };
        replace(records, inner, TaskRecord { generation, ..TaskRecord::default() }, effects);
    }
}

fn replace(records: &mut Records, path: String, record: TaskRecord, effects: &mut Vec<Effect>) {
    let is_worth_keeping = record != TaskRecord::default();
    effects.push(Effect::Save(path.clone(), is_worth_keeping.then(|| codec::encode(&record))));
    if is_worth_keeping {
        records.insert(path, record);
    }
}
