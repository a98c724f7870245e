//! Finds tasks that wait for each other.

use std::collections::{HashMap, VecDeque};

use wf_proto::NodeId;

use super::edges::Spans;
use crate::{Diagnostics, Plan, diagnostic::Diagnostic, lower::Notes};

const MOST_NAMED: usize = 40;

/// Returns whether there is none.
pub fn report(plan: &Plan, notes: &[Notes], spans: &Spans, diagnostics: &mut Diagnostics) -> bool {
    let mut is_acyclic = true;
    for graph in plan.nodes.iter().filter_map(|node| node.graph()) {
        let dependencies = plan.dependencies(graph);
        for knot in petgraph::algo::kosaraju_scc(&dependencies) {
            let mut tasks: Vec<NodeId> = knot.iter().map(|&index| dependencies[index]).collect();
            tasks.sort_unstable();
            let Some(cycle) = shortest_cycle(plan, &tasks) else { continue };
            let mut ids: Vec<&str> = cycle.iter().map(|&task| &*plan.nodes[task].id).collect();
            // A document's arrows go the way of its data.
            if graph.document().is_some() {
                let sections = cycle.iter().rev().filter_map(|&task| plan.nodes[task].section.as_ref());
                ids = sections.map(|section| &*section.title).collect();
            }
            if ids.len() > MOST_NAMED {
                ids.splice(MOST_NAMED - 2..ids.len() - 2, ["…"]);
            }
            let arrow = if graph.document().is_some() { " → " } else { " -> " };
            let span = cycle
                .windows(2)
                .find_map(|pair| spans.get(&(pair[0], pair[1])))
                .unwrap_or(&notes[cycle[0]].span);
            let help = match cycle.iter().any(|&task| plan.nodes[task].joined_by.is_some()) {
                _ if graph.document().is_some() => {
                    "each needs the one before it, so none can start; rename one of the names, or repeat steps with `while CONDITION → STEP`"
                }
                true => {
                    "each needs the next; a branch needs what its parallel needs, and the parallel ends only after its branches"
                }
                false => {
                    "each needs the next, so none can start; remove one of these dependencies or references"
                }
            };
            diagnostics.push(Diagnostic::error(format!("cycle: {}", ids.join(arrow))).at(*span).help(help));
            is_acyclic = false;
        }
    }
    is_acyclic
}

/// From the first of the sorted `tasks` back to itself.
fn shortest_cycle(plan: &Plan, tasks: &[NodeId]) -> Option<Vec<NodeId>> {
    let start = tasks[0];
    let mut reached_from = HashMap::new();
    let mut frontier = VecDeque::from([start]);
    while let Some(task) = frontier.pop_front() {
        for next in plan.waits_for(task).filter(|next| tasks.binary_search(next).is_ok()) {
            if next == start {
                let back = std::iter::successors(Some(task), |task| reached_from.get(task).copied());
                let mut cycle: Vec<NodeId> = std::iter::once(start).chain(back).collect();
                cycle.reverse();
                return Some(cycle);
            }
            reached_from.entry(next).or_insert_with(|| {
                frontier.push_back(next);
                task
            });
        }
    }
    None
}
