//! Which task waits for which.

use std::collections::HashMap;

use indexmap::IndexMap;
use wf_proto::NodeId;

use super::{
    Resolved,
    names::{Found, Names},
    roles::References,
};
use crate::{
    Diagnostics, Plan,
    diagnostic::Diagnostic,
    kinds::OutputKind,
    lower::{Form, Mention, Notes, Role, Stage},
    plan::{Called, Edge, EdgeKind, Node},
    source::Span,
};

/// Where a task first names another that it waits for.
pub type Spans = HashMap<(NodeId, NodeId), Span>;

struct Edges {
    /// For each task of a graph.
    needs: Vec<IndexMap<NodeId, Edge>>,
    spans: Spans,
}

impl Edges {
    /// Adds an edge, or makes the one that is there at least as strict.
    fn add(&mut self, task: NodeId, needed: NodeId, kind: EdgeKind, span: Span) -> &mut Edge {
        self.spans.entry((task, needed)).or_insert(span);
        let edge = self.needs[task].entry(needed).or_insert(Edge::new(needed, kind));
        edge.kind = edge.kind.max(kind);
        edge
    }

    /// Whether `task` waits for `other`, directly or not.
    fn leads(&self, task: NodeId, other: NodeId) -> bool {
        let (mut seen, mut next) = (indexmap::IndexSet::from([task]), 0);
        while let Some(&waiting) = seen.get_index(next) {
            seen.extend(self.needs[waiting].keys());
            next += 1;
        }
        seen.contains(&other)
    }
}

pub fn connect(
    plan: &mut Plan,
    notes: &[Notes],
    resolved: &Resolved<'_>,
    references: &References<'_>,
    diagnostics: &mut Diagnostics,
) -> Spans {
    let mut edges = Edges { needs: vec![IndexMap::new(); plan.nodes.len()], spans: Spans::new() };
    // A stated type decides an edge, so those come last. What is inside a task passes its edges up to it.
    let mut stated = Vec::new();
    for (node, own) in notes.iter().enumerate() {
        let Some(task) = plan.task_in_graph(node) else { continue };
        for (mention, found) in resolved[node]
            .iter()
            .filter(|(mention, _)| !matches!(mention.stage, Stage::Close | Stage::Listed))
        {
            if let Some((needed, kind)) = implied(plan, &plan.nodes[node], mention, found) {
                edges.add(task, needed, kind, mention.span);
            }
        }
        for dependency in &own.depends_on {
            let found = Names::new(plan, notes, node, Stage::Body).task(
                &dependency.task,
                dependency.span,
                diagnostics,
            );
            // A parallel waits for its branches anyway.
            let Some(needed) =
                diagnostics.keep(found).filter(|&needed| plan.nodes[needed].joined_by != Some(task))
            else {
                continue;
            };
            stated.extend(dependency.kind.map(|kind| (task, needed, kind)));
            match dependency.condition.clone() {
                None => drop(edges.add(task, needed, EdgeKind::Order, dependency.span)),
                Some(condition) => {
                    edges.spans.entry((task, needed)).or_insert(dependency.span);
                    plan.nodes[task]
                        .conditions
                        .push((Edge::new(needed, dependency.kind.unwrap_or(EdgeKind::Order)), condition));
                    plan.nodes[needed].may_feed.push(task);
                }
            }
        }
    }
    for (task, needed, kind) in stated {
        edges.needs[task].entry(needed).and_modify(|edge| edge.kind = kind);
    }
    for &(node, reference, named) in references {
        match (reference.role, plan.task_in_graph(node)) {
            (Role::SkipOn, Some(task)) => {
                edges.add(task, named, EdgeKind::Optional, reference.span).skips = true
            }
            (Role::Target, _) => edges.add(named, node, EdgeKind::Optional, reference.span).chooses = true,
            (Role::Skipped, Some(task)) => drop(edges.add(named, task, EdgeKind::Optional, reference.span)),
            _ => {}
        }
    }
    for (reader, writer) in super::kinds::readers_and_writers(plan) {
        if !edges.leads(writer, reader) {
            edges.add(reader, writer, EdgeKind::Lenient, notes[reader].span);
        }
    }
    for &(_, reference, hook) in references.iter().filter(|(_, reference, _)| reference.role == Role::OnStart)
    {
        let others = plan
            .graph_around(hook)
            .1
            .tasks
            .iter()
            .filter(|&&task| task != hook && plan.nodes[task].called.is_none());
        for &task in others.filter(|&&task| plan.nodes[task].joined_by != Some(hook)) {
            // Only the first tasks, as the rest follow those.
            if edges.needs[task].values().all(|edge| edge.kind == EdgeKind::Optional) {
                edges.add(task, hook, EdgeKind::Lenient, reference.span);
            }
        }
    }
    separate_called(plan, notes, resolved, &mut edges, diagnostics);

    for (task, needs) in edges.needs.iter().enumerate() {
        plan.nodes[task].needs = needs.values().copied().collect();
        needs.keys().for_each(|&needed| plan.nodes[needed].feeds.push(task));
    }
    edges.spans
}

fn implied(plan: &Plan, node: &Node, mention: &Mention, found: &Found) -> Option<(NodeId, EdgeKind)> {
    let Found::Task { task, read } = found else { return None };
    // An `error` output is there only if its task has failed.
    let is_error =
        |name| plan.nodes[*task].outputs_of_kind(OutputKind::Error).any(|(output, _)| output.name == name);
    let reads_outputs = read.all_outputs || !read.outputs.iter().cloned().all(is_error);
    let kind = match (mention.stage, mention.form) {
        (Stage::Input(index), _) if node.inputs[index].optional => EdgeKind::Optional,
        (Stage::Notice, _) => EdgeKind::Optional,
        _ if !reads_outputs && !read.times => EdgeKind::Optional,
        (_, Form::Expression) => EdgeKind::Lenient,
        _ if reads_outputs => EdgeKind::Data,
        _ => EdgeKind::Order,
    };
    Some((*task, kind))
}

/// A hook follows all other tasks, however they end, and so has no edges. The edges of a fallback or tool become its callers'.
fn separate_called(
    plan: &mut Plan,
    notes: &[Notes],
    resolved: &Resolved<'_>,
    edges: &mut Edges,
    diagnostics: &mut Diagnostics,
) {
    let is_hook = |plan: &Plan, task: NodeId| matches!(plan.nodes[task].called, Some(Called::Hook));
    let mut fallbacks = Vec::new();
    for (task, own_notes) in notes.iter().enumerate() {
        if let Some(Called::Fallback { callers, .. } | Called::Tool { callers, .. }) =
            &plan.nodes[task].called
        {
            let callers: indexmap::IndexSet<NodeId> =
                callers.iter().filter_map(|&caller| plan.task_in_graph(caller)).collect();
            let own: Vec<Edge> = std::mem::take(&mut edges.needs[task])
                .into_values()
                .filter(|edge| !callers.contains(&edge.task))
                .collect();
            plan.nodes[task].called.iter_mut().for_each(|called| {
                if let Called::Fallback { needs, .. } | Called::Tool { needs, .. } = called {
                    needs.clone_from(&own)
                }
            });
            fallbacks.push((task, callers, own));
        }
        if plan.nodes[task].called.is_some() && !plan.nodes[task].conditions.is_empty() {
            let diagnostic = Diagnostic::error(
                "a task that is called does not wait, so a dependency's condition would have no effect",
            );
            diagnostics.push(diagnostic.at(own_notes.span).help("remove `condition`"));
        }
    }
    for (fallback, callers, own) in &fallbacks {
        // Through fallbacks of fallbacks, up to the tasks that run by themselves.
        let mut waiting = callers.clone();
        let mut next = 0;
        while let Some(&caller) = waiting.get_index(next) {
            waiting.extend(
                fallbacks.iter().filter(|(other, ..)| *other == caller).flat_map(|(_, callers, _)| callers),
            );
            next += 1;
        }
        for (&caller, edge) in waiting
            .iter()
            .filter(|&&caller| plan.nodes[caller].called.is_none())
            .flat_map(|caller| own.iter().map(move |edge| (caller, edge)))
        {
            if !waiting.contains(&edge.task) {
                edges.add(caller, edge.task, EdgeKind::Optional, edges.spans[&(*fallback, edge.task)]);
            }
        }
        for &caller in callers.iter().filter(|&&caller| !is_hook(plan, caller)) {
            edges.add(*fallback, caller, EdgeKind::Optional, notes[*fallback].span);
        }
    }

    let has_no_result = |task: NodeId| is_hook(plan, task) || plan.nodes[task].is_tool();
    let too_early = |task: NodeId, span: Span| {
        let id = &plan.nodes[task].id;
        let cause = match is_hook(plan, task) {
            true => format!("the hook `{id}` runs after all else"),
            false => format!("`{id}` runs only inside the tasks that call it"),
        };
        Diagnostic::error(format!("{cause}, so nothing can wait for it"))
            .at(span)
            .help("remove this reference")
    };
    for (task, resolved) in resolved.iter().enumerate() {
        if is_hook(plan, task) {
            edges.needs[task].clear();
        }
        let waited_for =
            edges.needs[task].keys().chain(plan.nodes[task].conditions.iter().map(|(edge, _)| &edge.task));
        waited_for
            // A called task follows its callers, which may be tools.
            .filter(|&&other| {
                is_hook(plan, other) || (has_no_result(other) && plan.nodes[task].called.is_none())
            })
            .for_each(|&hook| diagnostics.push(too_early(hook, edges.spans[&(task, hook)])));
        for (mention, found) in resolved.iter().filter(|(mention, _)| mention.stage == Stage::Close) {
            if let Found::Task { task: hook, .. } = found
                && has_no_result(*hook)
            {
                diagnostics.push(too_early(*hook, mention.span));
            }
        }
    }
}
