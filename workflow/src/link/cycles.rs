//! Finds tasks that wait for each other.

use std::collections::{HashMap, VecDeque};

use wf_proto::NodeId;

use super::Needs;
use crate::{Diagnostics, Plan, diagnostic::Diagnostic};

const MOST_NAMED: usize = 40;

pub fn report(plan: &Plan, needs: &Needs, diagnostics: &mut Diagnostics) {
    for graph in plan.nodes.iter().filter_map(|node| node.graph()) {
        let dependencies = plan.dependencies(graph);
        for knot in petgraph::algo::kosaraju_scc(&dependencies) {
            let mut tasks: Vec<NodeId> = knot.iter().map(|&index| dependencies[index]).collect();
            tasks.sort_unstable();
            let Some(cycle) = shortest_cycle(&tasks, needs) else { continue };
            let mut ids: Vec<&str> = cycle.iter().map(|&task| &*plan.nodes[task].id).collect();
            if ids.len() > MOST_NAMED {
                ids.splice(MOST_NAMED - 2..ids.len() - 2, ["…"]);
            }
            let (_, span) = needs[cycle[0]][&cycle[1]];
            let help =
                "each needs the next, so none can start; remove one of these dependencies or references";
            diagnostics.push(Diagnostic::error(format!("cycle: {}", ids.join(" -> "))).at(span).help(help));
        }
    }
}

/// From the first of the sorted `tasks` back to itself.
fn shortest_cycle(tasks: &[NodeId], needs: &Needs) -> Option<Vec<NodeId>> {
    let start = tasks[0];
    if tasks.len() == 1 {
        return needs[start].contains_key(&start).then(|| vec![start, start]);
    }
    let mut reached_from = HashMap::new();
    let mut frontier = VecDeque::from([start]);
    while let Some(task) = frontier.pop_front() {
        for &next in needs[task].keys().filter(|next| tasks.binary_search(next).is_ok()) {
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
