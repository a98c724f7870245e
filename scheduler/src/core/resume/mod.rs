//! A resume edits a run's records, and the run then starts from them as after any restart.
//!
//! It walks the tasks in the order of their edges. Each is left as it is, made pending, wiped, or put in
//! doubt: pending, with its old record `kept`, for `basis` to decide when its turn comes.

mod graph;
mod task;

use std::{
    collections::{BTreeMap, HashMap},
    rc::Rc,
};

use wf_proto::{Archived, FileEvent, Hash, NodeId, Progress, Resume, RunState, RunStatus, TaskRecord, codec};
use wf_workflow::{
    Plan,
    plan::{ROOT, is_within, paths_inside},
};

use super::{Effect, Run, Stored, task::TaskKey};

/// What a task that is redone means for those downstream of it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Touch {
    None,
    Doubt,
    Wipe,
}

/// Which failures get another try.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
enum Retries {
    None,
    Unhandled,
    All,
}

struct Walk<'a> {
    plan: &'a Plan,
    /// The one that the records were made under.
    earlier_plan: Hash,
    request: &'a Resume,
    records: &'a mut BTreeMap<String, TaskRecord>,
    progress: &'a mut Progress,
    effects: &'a mut Vec<Effect>,
    /// For the idempotency keys of what is done anew.
    generation: u32,
    /// Each workflow's tasks, in the order of their edges.
    orders: HashMap<NodeId, Rc<[NodeId]>>,
}

/// With `request.reload`, `plan` is the new one.
pub fn reopen(stored: &mut Stored, plan: &Plan, request: &Resume, generation: u32) -> Vec<Effect> {
    let Stored { state, records, spec, .. } = stored;
    let resumes = state.resumes + u32::from(state.status.has_ended());
    *state = RunState {
        status: RunStatus::Running,
        checked: request.checked,
        resumes,
        usage: state.usage,
        ..RunState::default()
    };

    let mut effects = Vec::new();
    let mut walk = Walk {
        plan,
        earlier_plan: spec.plan.clone(),
        request,
        records,
        progress: &mut state.progress,
        effects: &mut effects,
        generation,
        orders: HashMap::new(),
    };
    if let Some(reloaded) = &request.reload {
        *spec = reloaded.clone();
        let is_gone = |path: &&String| !path.is_empty() && plan.locate(path, walk.records).is_none();
        let gone: Vec<String> = walk.records.keys().filter(is_gone).cloned().collect();
        gone.into_iter().for_each(|path| walk.replace(path, TaskRecord::default()));
    }
    let upstream = if request.changed { Touch::Doubt } else { Touch::None };
    let touch =
        walk.inside("", ROOT, upstream, if request.all_failed { Retries::All } else { Retries::Unhandled });
    // Its check is asked for again, as that may be of another plan.
    let root = TaskRecord { token: None, ..walk.records.get("").cloned().unwrap_or_default() };
    if root.status.has_ended() {
        walk.reset_hooks("", ROOT);
        walk.replace(String::new(), task::pending(&root));
    } else if touch.max(upstream) > Touch::None {
        walk.void_verdict("", ROOT, root);
    } else {
        walk.replace(String::new(), root);
    }
    effects
}

impl Walk<'_> {
    fn holds_target(&self, path: &str) -> bool {
        self.request.from_task.as_ref().is_some_and(|target| is_within(target, path))
    }

    fn is_target(&self, path: &str) -> bool {
        self.request.from_task.as_deref() == Some(path)
    }

    /// Forgets the task at `path` and all inside it.
    fn wipe(&mut self, path: &str) -> Touch {
        paths_inside(self.records, path)
            .into_iter()
            .for_each(|inner| self.replace(inner, TaskRecord::default()));
        if let Some(state) = self.records.get(path).map(|record| record.state.clone()) {
            self.replace(
                path.into(),
                TaskRecord { generation: self.generation, state, ..TaskRecord::default() },
            );
        }
        Touch::Wipe
    }

    fn replace(&mut self, path: String, record: TaskRecord) {
        if let Some(earlier) = self.records.remove(&path) {
            self.progress.count(earlier.status, -1);
            if self.plan.has_files && earlier.outputs.is_some() {
                self.effects.push(Effect::Files(FileEvent::Withdrawn(path.clone())));
            }
            if earlier.status.has_ended() && earlier.attempts > 0 && earlier.ended_at != record.ended_at {
                let is_counted_on = record.attempts > 0 || record.kept.is_some();
                let archived =
                    Archived { record: earlier.ending(), plan: self.earlier_plan.clone(), is_counted_on };
                self.effects.push(Effect::Archive(path.clone(), Box::new(archived)));
            }
            self.effects.extend(earlier.token.filter(|_| record.token.is_none()).map(Effect::Revoke));
        }
        let is_worth_keeping = record != TaskRecord::default();
        self.effects.push(Effect::Save(path.clone(), is_worth_keeping.then(|| codec::encode(&record))));
        if is_worth_keeping {
            self.records.insert(path, record);
        }
    }
}

impl Run {
    fn walk<T>(&mut self, edit: impl FnOnce(&mut Walk<'_>) -> T) {
        edit(&mut Walk {
            plan: &self.plan,
            earlier_plan: self.spec.plan.clone(),
            request: &Resume::default(),
            records: &mut self.stored,
            progress: &mut self.state.progress,
            effects: &mut self.effects,
            generation: self.random.u32(1..),
            orders: HashMap::new(),
        });
    }

    /// A retry of a task that holds others is a resume of just those.
    pub(super) fn reopen_inside(&mut self, key: TaskKey) {
        let task = &self.tasks[key];
        let (path, node) = (task.path.clone(), task.node);
        let retries = if task::gave_up(&task.record) { Retries::All } else { Retries::Unhandled };
        self.walk(|walk| {
            walk.inside(&path, node, Touch::None, retries);
            walk.reset_hooks(&path, node);
        });
    }

    /// For a record that no task has taken up.
    pub(super) fn forget(&mut self, path: &str) {
        self.walk(|walk| walk.wipe(path));
    }

    /// The same, for one that no task may come to take up.
    pub(super) fn erase(&mut self, path: &str) {
        self.forget(path);
        self.walk(|walk| walk.replace(path.into(), TaskRecord::default()));
    }
}
