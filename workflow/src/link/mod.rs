//! Resolves every mention, derives from them what each node reads and which edges it has, and checks the whole.

mod agents;
mod cycles;
mod edges;
mod kinds;
mod names;
mod reads;
mod roles;
mod types;
mod typing;
mod warnings;

use wf_proto::NodeId;

pub(crate) use self::names::CONTEXT;
use self::names::{Found, Names};
use crate::{
    Diagnostics, Library, Plan,
    diagnostic::Diagnostic,
    expr::ITEM,
    kinds::{InputKind, OutputKind, traits},
    lower::{Form, Lowering, Mention, Notes},
    plan::{Node, ToolLevel},
};

/// For each node, its mentions that name something.
type Resolved<'n> = Vec<Vec<(&'n Mention, Found)>>;

pub fn link(lowering: Lowering) -> (Plan, Diagnostics) {
    let Lowering {
        mut diagnostics,
        library,
        spawnable,
        nodes,
        notes,
        has_sensitive,
        mut secrets,
        retention,
        ..
    } = lowering;
    secrets.values_mut().for_each(|needers| needers.sort_unstable());
    let agencies = || nodes.iter().filter_map(|node| node.prompt()?.agency.as_deref());
    let has_files = nodes
        .iter()
        .flat_map(|node| &node.outputs)
        .any(|output| output.file.is_some() || output.has(traits::WRITES))
        || agencies().any(|agency| agency.level >= ToolLevel::Planner);
    let Library { models, mut mcp, connections, config, choices, .. } = library;
    let reading = |kind| nodes.iter().flat_map(Node::input_kinds).filter(move |used| used.kind == kind);
    mcp.retain(|name, _| {
        agencies().flat_map(|agency| &agency.rights.mcp).any(|grant| grant.server == *name)
            || reading(InputKind::McpResource).any(|used| used.may_be("server", name))
    });
    let is_read = |name: &String| reading(InputKind::Config).any(|used| used.may_be("namespace", name));
    let config: wf_proto::Object = config
        .into_iter()
        .filter(|(name, _)| is_read(name))
        .map(|(name, table)| (name.into(), table.into()))
        .collect();
    let has_conversation = reading(InputKind::Conversation).next().is_some();
    let mut plan = Plan {
        config: config.into(),
        has_conversation,
        choices,
        changes_git: nodes.iter().any(|node| node.has_output(OutputKind::GitChange)),
        nodes,
        models,
        mcp,
        connections,
        secrets,
        retention,
        agents: spawnable,
        has_sensitive,
        has_files,
        ..Plan::default()
    };
    report_repeated_ids(&plan, &notes, &mut diagnostics);
    let references = roles::assign(&mut plan, &notes, &mut diagnostics);
    kinds::mark_chunk_takers(&mut plan, &notes, &mut diagnostics);
    let resolved: Resolved<'_> =
        (0..notes.len()).map(|node| resolve(&plan, &notes, node, &mut diagnostics)).collect();
    reads::record(&mut plan, &resolved);
    let spans = edges::connect(&mut plan, &notes, &resolved, &references, &mut diagnostics);
    let is_acyclic = cycles::report(&plan, &notes, &spans, &mut diagnostics);
    agents::check(&plan, &notes, &mut diagnostics);
    kinds::check(&plan, &notes, &resolved, &mut diagnostics);
    typing::check(&plan, &notes, &resolved, &mut diagnostics);

    for (node, own) in notes.iter().enumerate().filter(|(_, own)| !own.missing_files.is_empty()) {
        if plan
            .lineage(node)
            .all(|outer| plan.waits_for(outer).next().is_none() && plan.nodes[outer].called.is_none())
        {
            own.missing_files.iter().for_each(|missing| diagnostics.push(missing.clone()));
        }
    }
    warnings::unused_values(&plan, &notes, &resolved, &mut diagnostics);
    if is_acyclic {
        warnings::skippable_outputs(&plan, &resolved, &mut diagnostics);
    }
    (plan, diagnostics)
}

fn resolve<'n>(
    plan: &Plan,
    notes: &'n [Notes],
    node: NodeId,
    diagnostics: &mut Diagnostics,
) -> Vec<(&'n Mention, Found)> {
    let mut resolved = Vec::new();
    for mention in &notes[node].mentions {
        match (Names::new(plan, notes, node, mention.stage).resolve(mention, diagnostics), mention.form) {
            (Ok(found), _) => resolved.push((mention, found)),
            (Err(diagnostic), Form::MustacheSection)
                if kinds::is_unknown_to_when(&plan.nodes[node], mention) =>
            {
                diagnostics.push(
                    diagnostic.help("`when` sees the inputs, the earlier outputs, `result` and its fields"),
                )
            }
            (Err(_), Form::MustacheSection) => {}
            // The list itself is mentioned too.
            (Err(_), _) if mention.path.iter().any(|name| name == ITEM) => {}
            (Err(diagnostic), Form::Mustache) => {
                diagnostics.push(Diagnostic { is_warning: true, ..diagnostic })
            }
            (Err(diagnostic), _) => diagnostics.push(diagnostic),
        }
    }
    resolved
}

fn report_repeated_ids(plan: &Plan, notes: &[Notes], diagnostics: &mut Diagnostics) {
    for graph in plan.nodes.iter().filter_map(|node| node.graph()) {
        for &task in graph.tasks.iter().filter(|&&task| !plan.nodes[task].id.is_empty()) {
            let id = &plan.nodes[task].id;
            if let Some(first) = graph.task_named(plan, id).filter(|&first| first != task) {
                let message = format!("the id `{id}` is already taken, at {}", plan.nodes[first].place);
                diagnostics
                    .push(Diagnostic::error(message).at(notes[task].span).help("give each task its own id"));
            }
        }
    }
}
