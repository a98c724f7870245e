//! Resolves every mention, and derives from them what each node reads and which edges it has.

mod cycles;
mod names;

use std::collections::{BTreeSet, HashMap};

use indexmap::IndexMap;
use wf_proto::NodeId;

use self::names::{Found, Names};
use crate::{
    Diagnostics, Plan,
    diagnostic::Diagnostic,
    lower::{Form, Lowering, Mention, Notes, Stage},
    plan::{Edge, EdgeKind, Local, Name, Node, PhaseReads, Reads},
    source::Span,
};

/// For each task, the tasks that it needs, and where it first says so.
type Needs = Vec<IndexMap<NodeId, (EdgeKind, Span)>>;

pub fn link(lowering: Lowering) -> (Plan, Diagnostics) {
    let Lowering { mut diagnostics, models, nodes, notes, .. } = lowering;
    let mut plan = Plan { nodes, models, ..Plan::default() };
    let ids = index_ids(&plan, &notes, &mut diagnostics);
    let mut needs: Needs = vec![IndexMap::new(); plan.nodes.len()];
    let mut captured_env = BTreeSet::new();

    for (node, own) in notes.iter().enumerate() {
        let names = Names { plan: &plan, notes: &notes, ids: &ids, node };
        let mut resolved = Vec::new();
        for mention in &own.mentions {
            match names.resolve(mention, &diagnostics) {
                Ok(found) => resolved.push((mention, found)),
                Err(diagnostic) => diagnostics.push(diagnostic),
            }
        }
        if let Some(task) = task_in_graph(&plan, node) {
            let mut edges = implied_edges(&plan.nodes[node], &resolved);
            for dependency in &own.depends_on {
                let found = names.task(&dependency.task, dependency.span, &diagnostics);
                let Some(needed) = diagnostics.keep(found) else { continue };
                let implied = edges.get(&needed).map_or(EdgeKind::Order, |(kind, _)| *kind);
                edges.insert(
                    needed,
                    (dependency.kind.unwrap_or(implied.max(EdgeKind::Order)), dependency.span),
                );
            }
            // The body of a map passes its edges up, except where the map itself has declared one.
            let declared = |needed: NodeId| {
                notes[task]
                    .depends_on
                    .iter()
                    .any(|entry| entry.task == plan.nodes[needed].id && entry.kind.is_some())
            };
            for (needed, edge) in edges.into_iter().filter(|(needed, _)| node == task || !declared(*needed)) {
                strengthen(&mut needs[task], needed, edge);
            }
        }
        record_reads(&mut plan, node, &resolved, &mut captured_env);
    }

    for (node, needed) in needs.iter().enumerate() {
        plan.nodes[node].needs = needed.iter().map(|(&task, &(kind, _))| Edge { task, kind }).collect();
        needed.keys().for_each(|&task| plan.nodes[task].feeds.push(node));
    }
    for (node, own) in notes.iter().enumerate() {
        if plan.lineage(node).all(|outer| plan.nodes[outer].needs.is_empty()) {
            own.missing_files.iter().for_each(|missing| diagnostics.push(missing.clone()));
        }
    }
    cycles::report(&plan, &needs, &mut diagnostics);
    plan.captured_env = captured_env.into_iter().collect();
    (plan, diagnostics)
}

/// Tasks by their graph and id.
fn index_ids(plan: &Plan, notes: &[Notes], diagnostics: &mut Diagnostics) -> HashMap<(NodeId, Name), NodeId> {
    let mut ids = HashMap::new();
    for (graph, tasks) in
        plan.nodes.iter().enumerate().filter_map(|(id, node)| Some((id, &node.graph()?.tasks)))
    {
        for &task in tasks.iter().filter(|&&task| !plan.nodes[task].id.is_empty()) {
            let id = &plan.nodes[task].id;
            let first = *ids.entry((graph, id.clone())).or_insert(task);
            if first != task {
                let message = format!("the id `{id}` is already taken, at {}", plan.nodes[first].place);
                diagnostics
                    .push(Diagnostic::error(message).at(notes[task].span).help("give each task its own id"));
            }
        }
    }
    ids
}

/// The task of a graph that `node` is, or is inside of.
fn task_in_graph(plan: &Plan, node: NodeId) -> Option<NodeId> {
    plan.lineage(node)
        .find(|&task| plan.nodes[task].parent.is_some_and(|parent| plan.nodes[parent].graph().is_some()))
}

fn strengthen(
    edges: &mut IndexMap<NodeId, (EdgeKind, Span)>,
    needed: NodeId,
    (kind, span): (EdgeKind, Span),
) {
    let edge = edges.entry(needed).or_insert((kind, span));
    edge.0 = edge.0.max(kind);
}

fn implied_edges(node: &Node, resolved: &[(&Mention, Found)]) -> IndexMap<NodeId, (EdgeKind, Span)> {
    let mut edges = IndexMap::new();
    for (mention, found) in resolved.iter().filter(|(mention, _)| mention.stage != Stage::Close) {
        let Found::Task { task, read, only_outcome } = found else { continue };
        let kind = match (mention.stage, mention.form) {
            (Stage::Input(index), _) if node.inputs[index].optional => EdgeKind::Optional,
            _ if *only_outcome => EdgeKind::Optional,
            (_, Form::Expression) => EdgeKind::Lenient,
            _ if !read.all_outputs && read.outputs.is_empty() => EdgeKind::Order,
            _ => EdgeKind::Data,
        };
        strengthen(&mut edges, *task, (kind, mention.span));
    }
    edges
}

fn record_reads(
    plan: &mut Plan,
    node: NodeId,
    resolved: &[(&Mention, Found)],
    captured_env: &mut BTreeSet<Name>,
) {
    // Inputs read only earlier ones, so one pass backwards finds all that the gate needs.
    let inputs = &mut plan.nodes[node].inputs;
    if resolved.iter().any(|(mention, _)| mention.stage == Stage::Gate) {
        for stage in std::iter::once(Stage::Gate).chain((0..inputs.len()).rev().map(Stage::Input)) {
            let gates = !matches!(stage, Stage::Input(index) if !inputs[index].gates);
            for (_, found) in resolved.iter().filter(|(mention, _)| gates && mention.stage == stage) {
                if let Found::Inputs(read) = found {
                    inputs[read.clone()].iter_mut().for_each(|input| input.gates = true);
                }
            }
        }
    }

    let mut reads = PhaseReads::default();
    let is_step = plan.nodes[node].step().is_some();
    for (mention, found) in resolved {
        let is_control =
            matches!(mention.stage, Stage::Gate | Stage::Close) || (mention.stage == Stage::Body && !is_step);
        match found {
            Found::Env(name) if is_control => drop(captured_env.insert(name.clone())),
            Found::Local(name, Local::Input(owner)) => {
                let inputs = plan.nodes[*owner].inputs.iter_mut();
                inputs.filter(|input| input.name == *name).for_each(|input| input.shared = true);
            }
            _ => {}
        }
        match mention.stage {
            Stage::Gate => add(&mut reads.gate, found, is_control),
            Stage::Close => add(&mut reads.close, found, is_control),
            Stage::Body => add(&mut reads.start, found, is_control),
            Stage::Input(index) => {
                add(&mut reads.start, found, is_control);
                if plan.nodes[node].inputs[index].gates {
                    add(&mut reads.gate, found, is_control);
                }
            }
        }
    }
    plan.nodes[node].reads = reads;
}

fn add(reads: &mut Reads, found: &Found, is_control: bool) {
    match found {
        Found::Inputs(_) => {}
        Found::Local(name, local) => drop(reads.locals.insert(name.clone(), *local)),
        Found::Parameters(names) => reads.parameters.extend(names.iter().cloned()),
        Found::Task { task, read, .. } => {
            let all = reads.tasks.entry(*task).or_default();
            all.state |= read.state;
            all.all_outputs |= read.all_outputs;
            all.outputs.extend(read.outputs.iter().cloned());
        }
        Found::Env(_) if is_control => reads.captured_env = true,
        Found::Env(name) => drop(reads.env.insert(name.clone())),
        Found::Workflow => reads.workflow = true,
        Found::Current => reads.current = true,
    }
}
