//! The paths that name a run's tasks: `fetch`, `each[3]`, `deploy/build`, `fetch/fallback:cached`, `ask/call:2:lookup`.

use std::collections::BTreeMap;

use wf_proto::{NodeId, TaskRecord};

use super::{Body, Plan, ROOT};

const FALLBACK: &str = "/fallback:";
pub const CALL: &str = "/call:";

/// The path of the task `id` in the workflow at `graph_path`.
pub fn child_path(graph_path: &str, id: &str) -> String {
    if graph_path.is_empty() { id.to_owned() } else { format!("{graph_path}/{id}") }
}

pub fn item_path(path: &str, index: usize) -> String {
    format!("{path}[{index}]")
}

pub fn fallback_path(caller_path: &str, id: &str) -> String {
    format!("{caller_path}{FALLBACK}{id}")
}

pub fn call_path(caller_path: &str, number: usize, id: &str) -> String {
    format!("{caller_path}{CALL}{number}:{id}")
}

/// The number and the task's id of each call that the agent at `path` has a record of, in order.
pub fn call_numbers(records: &BTreeMap<String, TaskRecord>, path: &str) -> Vec<(usize, String)> {
    let prefix = format!("{path}{CALL}");
    let inside = records.range(prefix.clone()..).map_while(|(path, _)| path.strip_prefix(&prefix));
    let own = inside.filter(|call| !call.contains(['/', '['])).filter_map(|call| call.split_once(':'));
    let mut calls: Vec<_> =
        own.filter_map(|(number, id)| Some((number.parse().ok()?, id.to_owned()))).collect();
    calls.sort_unstable();
    calls
}

/// The path of the task that holds the one at `path`. The root's path is empty, and it has no parent.
pub fn parent_path(path: &str) -> Option<&str> {
    (!path.is_empty()).then(|| &path[..path.rfind(['/', '[']).unwrap_or(0)])
}

/// Whether the task at `path` is the one at `outer`, or inside it.
pub fn is_within(path: &str, outer: &str) -> bool {
    path.strip_prefix(outer)
        .is_some_and(|rest| outer.is_empty() || rest.is_empty() || rest.starts_with(['/', '[']))
}

/// The paths of the records of all tasks inside the one at `path`, which is not the root.
pub fn paths_inside(records: &BTreeMap<String, TaskRecord>, path: &str) -> Vec<String> {
    // `0` and `\` are the characters after `/` and `[`.
    let ranges = [format!("{path}/")..format!("{path}0"), format!("{path}[")..format!("{path}\\")];
    ranges.into_iter().flat_map(|range| records.range(range)).map(|(inner, _)| inner.clone()).collect()
}

/// The indexes of those items or steps of the task at `path` whose records pass `keep`, in order.
pub fn item_indexes(
    records: &BTreeMap<String, TaskRecord>,
    path: &str,
    keep: impl Fn(&TaskRecord) -> bool,
) -> Vec<usize> {
    let prefix = format!("{path}[");
    let inside = records.range(prefix.clone()..).take_while(|(path, _)| path.starts_with(&prefix));
    let kept = inside.filter(|(_, record)| keep(record));
    let mut indexes: Vec<usize> =
        kept.filter_map(|(path, _)| path[prefix.len()..].strip_suffix(']')?.parse().ok()).collect();
    indexes.sort_unstable();
    indexes
}

impl Plan {
    /// Of the tasks that `agent` may call, the one with that id.
    pub fn callee(&self, agent: NodeId, id: &str) -> Option<NodeId> {
        self.nodes[agent].calls.iter().copied().find(|&task| &*self.nodes[task].id == id)
    }

    /// The node of the task at `path`, with the paths and nodes of all that hold it, outermost first.
    /// Only `records` can tell which state a machine's step was in.
    pub fn locate<'p>(
        &self,
        path: &'p str,
        records: &BTreeMap<String, TaskRecord>,
    ) -> Option<Vec<(&'p str, NodeId)>> {
        let mut found = Vec::new();
        let (mut node, mut end) = (ROOT, 0);
        while end < path.len() {
            let rest = &path[end..];
            let name_in =
                |name: &'p str| (name.split(['/', '[']).next().unwrap_or_default(), path.len() - name.len());
            (node, end) = match (&self.nodes[node].body, rest.strip_prefix(FALLBACK).map(name_in)) {
                (_, Some((id, start))) => (
                    self.nodes[node].fallback().filter(|&task| &*self.nodes[task].id == id)?,
                    start + id.len(),
                ),
                (Body::Step(_), _) => {
                    let (id, start) = name_in(rest.strip_prefix(CALL)?.split_once(':')?.1);
                    (self.callee(node, id)?, start + id.len())
                }
                (Body::Graph(graph), _) => {
                    let (id, start) = name_in(if node == ROOT { rest } else { rest.strip_prefix('/')? });
                    (graph.task_named(self, id)?, start + id.len())
                }
                _ => {
                    let (index, _) = rest
                        .strip_prefix('[')?
                        .split_once(']')
                        .filter(|(index, _)| index.parse::<usize>().is_ok())?;
                    let end = end + index.len() + 2;
                    (
                        self.nodes[node].inner_task(
                            records.get(&path[..end]).and_then(|record| record.state.as_deref()),
                        )?,
                        end,
                    )
                }
            };
            found.push((&path[..end], node));
        }
        (!found.is_empty()).then_some(found)
    }
}
