//! A resume edits a run's records, and the run then starts from them as after any restart.
//!
//! It walks the tasks in the order of their edges. Each is left as it is, made pending, wiped, or put in
//! doubt: pending, with its old record `kept`, for `basis` to decide when its turn comes.

use std::{
    collections::{BTreeMap, HashMap},
    rc::Rc,
};

use wf_proto::{Fingerprint, NodeId, Progress, Resume, RunState, RunStatus, TaskRecord, TaskStatus, codec};
use wf_workflow::{
    Plan,
    plan::{
        Body, Called, Graph, Node, ROOT, child_path, fallback_path, is_within, item_indexes, item_path,
        paths_inside,
    },
};

use super::{Effect, Run, Stored, map::GAVE_UP, task::TaskKey};

/// What a task that is redone means for those downstream of it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Touch {
    #[default]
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
    request: &'a Resume,
    records: &'a mut BTreeMap<String, TaskRecord>,
    progress: &'a mut Progress,
    effects: &'a mut Vec<Effect>,
    /// For the idempotency keys of what is done anew.
    generation: u32,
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
        walk.records
            .keys()
            .filter(is_gone)
            .cloned()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|path| walk.replace(path, TaskRecord::default()));
    }
    let upstream = if request.changed { Touch::Doubt } else { Touch::None };
    let touch =
        walk.inside("", ROOT, upstream, if request.all_failed { Retries::All } else { Retries::Unhandled });
    match walk.records.get("").cloned() {
        Some(root) if root.status.has_ended() => walk.replace(String::new(), pending(&root)),
        Some(root) => walk.replace(String::new(), TaskRecord { token: None, ..undecided(root, touch) }),
        None => {}
    }
    effects
}

/// What a task takes along when it starts again.
fn pending(record: &TaskRecord) -> TaskRecord {
    let TaskRecord {
        attempts,
        generation,
        opened,
        usage,
        state,
        label,
        kept,
        checkpoint,
        fingerprint,
        basis,
        ..
    } = record.clone();
    TaskRecord {
        attempts,
        earlier_attempts: attempts,
        generation,
        opened,
        usage,
        state,
        label,
        kept,
        checkpoint,
        fingerprint,
        basis,
        ..TaskRecord::default()
    }
}

/// A running workflow's verdict, which it holds while its hooks run, is void once a task in it is touched.
fn undecided(record: TaskRecord, touch: Touch) -> TaskRecord {
    if touch == Touch::None { record } else { TaskRecord { error: None, outputs: None, ..record } }
}

fn is_edited(record: &TaskRecord, node: &Node) -> bool {
    record.fingerprint != Fingerprint::default() && record.fingerprint.differs_from(node.fingerprint)
}

/// Whether nothing that failed in the task has failed the run.
fn is_handled(record: &TaskRecord) -> bool {
    record.handled
        || record.status == TaskStatus::Completed
        || (record.fell_back && record.status == TaskStatus::Running)
}

impl Walk<'_> {
    fn holds_target(&self, path: &str) -> bool {
        self.request.from_task.as_ref().is_some_and(|target| is_within(target, path))
    }

    fn is_target(&self, path: &str) -> bool {
        self.request.from_task.as_deref() == Some(path)
    }

    fn visit(&mut self, path: &str, id: NodeId, upstream: Touch, retries: Retries) -> Touch {
        if upstream == Touch::Wipe || self.is_target(path) {
            return self.wipe(path);
        }
        let Some(record) = self.records.get(path) else { return Touch::None };
        let retries = if is_handled(record) && retries < Retries::All { Retries::None } else { retries };
        let is_left = record.status == TaskStatus::Skipped && self.request.reload.is_none()
            || is_handled(record) && record.status.has_ended() && retries == Retries::None;
        if is_left && upstream == Touch::None && !self.holds_target(path) {
            return Touch::None;
        }
        let (record, node) = (record.clone(), &self.plan.nodes[id]);
        // Whether the task itself gets another try, as against having failed for good or being under way.
        let is_redone = match record.status {
            TaskStatus::Failed => retries > Retries::None,
            TaskStatus::Completed | TaskStatus::Running if record.fell_back => retries == Retries::All,
            TaskStatus::Retrying => node.step().is_none(),
            status => status.has_ended() && status != TaskStatus::Completed,
        };
        let is_edited = is_edited(&record, node)
            && (self.request.changed
                || node.step().is_none()
                || !(record.status.has_ended() || record.kept.is_some())
                || is_redone);
        // A call in flight goes with a fallback that the reload has taken away.
        let is_edited =
            is_edited || (record.fell_back && !record.status.has_ended() && node.fallback().is_none());
        let own = if is_edited { Touch::Doubt } else { upstream };

        let gave_up = record.error.as_ref().is_some_and(|error| error.details.contains_key(GAVE_UP));
        let is_inside_at_rest = record.fell_back
            && !record.status.has_ended()
            && !is_redone
            && own == Touch::None
            && !self.holds_target(path);
        let inside = if is_inside_at_rest {
            Touch::None
        } else {
            self.inside(path, id, own, if gave_up && is_redone { Retries::All } else { retries })
        };
        let restarts = is_redone
            || own > Touch::None
            || (inside > Touch::None && (record.fell_back || record.status.has_ended()));
        let call = node.fallback().map_or(Touch::None, |fallback| {
            let path = fallback_path(path, &self.plan.nodes[fallback].id);
            self.visit(
                &path,
                fallback,
                if restarts { Touch::Doubt } else { Touch::None },
                if retries == Retries::None { retries } else { Retries::Unhandled },
            )
        });
        let touch = inside.max(call);
        if !(restarts || touch > Touch::None && record.status.has_ended()) {
            if inside > Touch::None {
                self.replace(path.into(), undecided(record, inside));
            }
            return touch;
        }

        let mut next = pending(&record);
        if is_edited {
            let is_anew =
                node.step().is_some() && (record.status == TaskStatus::Completed || record.kept.is_some());
            (next.kept, next.opened, next.fingerprint) = (None, None, Fingerprint::default());
            next.generation = if is_anew { self.generation } else { next.generation };
        } else if node.step().is_some() && !is_redone && record.status.has_ended() {
            next.kept = Some(Box::new(record));
        } else if own > Touch::None && next.opened.is_some() {
            next.kept = Some(Box::new(TaskRecord {
                opened: next.opened.take(),
                label: record.label,
                basis: record.basis,
                ..TaskRecord::default()
            }));
        }
        self.replace(path.into(), next);
        touch.max(Touch::Doubt)
    }

    fn inside(&mut self, path: &str, id: NodeId, mut upstream: Touch, retries: Retries) -> Touch {
        let (node, mut touch) = (&self.plan.nodes[id], Touch::None);
        match &node.body {
            Body::Graph(graph) => return self.graph(path, id, graph, upstream, retries),
            Body::Map(_) | Body::Machine(_) => {}
            _ => return touch,
        }
        for (position, index) in item_indexes(self.records, path, |_| true).into_iter().enumerate() {
            let path = item_path(path, index);
            if node.is_sequence() {
                // A step is missing where a reload has taken its state away.
                upstream =
                    upstream.max(touch).max(if position == index { Touch::None } else { Touch::Doubt });
            }
            let body = node.inner_task(self.records[&path].state.as_deref());
            touch = touch.max(body.map_or(Touch::None, |body| self.visit(&path, body, upstream, retries)));
        }
        touch
    }

    fn graph(&mut self, path: &str, id: NodeId, graph: &Graph, around: Touch, retries: Retries) -> Touch {
        let plan = self.plan;
        let path_of = |task: NodeId| child_path(path, &plan.nodes[task].id);
        let mut touches = vec![Touch::None; graph.tasks.len()];
        for &task in self
            .orders
            .entry(id)
            .or_insert_with(|| plan.in_order(graph).into())
            .clone()
            .iter()
            .filter(|&&task| !plan.nodes[task].is_hook())
        {
            let (node, own_path) = (&plan.nodes[task], path_of(task));
            let joins = || plan.joins_around(task).skip(1);
            let upstream = match joins().any(|join| self.is_target(&path_of(join))) {
                true => Touch::Wipe,
                false => plan
                    .waits_for(task)
                    .map(|other| touches[plan.nodes[other].position])
                    .fold(around, Touch::max),
            };
            // More successes would change nothing for a join that has had enough.
            let is_met = |join: NodeId| {
                self.records.get(&path_of(join)).is_some_and(|record| {
                    is_handled(record)
                        && (retries < Retries::All
                            || !(record.handled || record.fell_back)
                                && plan.nodes[join].join().is_some_and(|join| join.enough.is_some()))
                })
            };
            touches[node.position] = match &node.called {
                Some(Called::Fallback { callers, .. }) => self.mirror(own_path, callers, upstream),
                _ if !joins().any(is_met) => self.visit(&own_path, task, upstream, retries),
                _ if upstream == Touch::None && !self.holds_target(&own_path) => Touch::None,
                _ => self.visit(&own_path, task, upstream, Retries::None),
            };
        }
        let mut touch = touches.into_iter().fold(Touch::None, Touch::max);
        let record = self.records.get(path);
        let is_rerun = touch.max(around) > Touch::None
            || record.is_none_or(|record| {
                record.status != TaskStatus::Running
                    && (record.status != TaskStatus::Completed || path.is_empty() || self.holds_target(path))
            });
        for hook in graph.on_complete.into_iter().filter(|&hook| Some(hook) != graph.on_failure) {
            let is_uncalled =
                self.records.get(&path_of(hook)).is_some_and(|record| record.status == TaskStatus::Skipped);
            touch = touch.max(self.visit(
                &path_of(hook),
                hook,
                touch.max(around).max(if is_uncalled && is_rerun { Touch::Doubt } else { Touch::None }),
                retries,
            ));
        }
        // Each failure is an occasion of its own.
        if let Some(hook) = graph.on_failure.filter(|_| is_rerun || touch > Touch::None) {
            self.wipe(&path_of(hook));
            touch = if self.holds_target(&path_of(hook)) { Touch::Wipe } else { touch };
        }
        touch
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
    fn walk(&mut self, edit: impl FnOnce(&mut Walk<'_>) -> Touch) {
        edit(&mut Walk {
            plan: &self.plan,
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
        let gave_up = task.record.error.as_ref().is_some_and(|error| error.details.contains_key(GAVE_UP));
        self.walk(|walk| {
            walk.inside(&path, node, Touch::None, if gave_up { Retries::All } else { Retries::Unhandled })
        });
    }

    /// For a record that no task has taken up.
    pub(super) fn forget(&mut self, path: &str) {
        self.walk(|walk| walk.wipe(path));
    }
}
