//! What is allowed, but likely wrong.

use std::collections::HashSet;

use wf_proto::NodeId;

use super::{Resolved, names::Found};
use crate::{
    Diagnostics, Plan,
    diagnostic::Diagnostic,
    kinds::{InputKind, OutputKind, traits},
    lower::{Form, Notes, Stage},
    plan::{Body, EdgeKind, Graph, Local, PromptText, Step},
};

pub fn unused_values(plan: &Plan, notes: &[Notes], resolved: &Resolved<'_>, diagnostics: &mut Diagnostics) {
    // In a task with an error, what looks unused may only be misspelled.
    let is_flawed = |&id: &NodeId| {
        notes[id].has_errors
            || notes[id].mentions.iter().filter(|mention| mention.form != Form::MustacheSection).count()
                > resolved[id].len()
    };
    let flawed: HashSet<NodeId> =
        (0..notes.len()).filter(is_flawed).flat_map(|id| plan.lineage(id)).collect();
    for (id, node) in plan.nodes.iter().enumerate().filter(|(id, _)| !flawed.contains(id)) {
        if let Some(map) =
            node.map().filter(|map| matches!(plan.nodes[map.task].kind(), "prompt" | "workflow"))
            && !resolved[map.task].iter().any(
                |(_, found)| matches!(found, Found::Local(_, local) if !matches!(local, Local::Input(_))),
            )
        {
            let item = &map.item_var;
            let help = format!("hand it on, as in `inputs: {{{item}: \"{{{{ {item} }}}}\"}}`");
            diagnostics.push(
                Diagnostic::warning(format!("nothing uses `{item}`, so this does the same for every item"))
                    .at(notes[map.task].span)
                    .help(help),
            );
        }
        let passes_all_on = match &node.body {
            Body::Step(Step::Prompt(prompt)) => matches!(prompt.text, PromptText::Raw(_)),
            body => matches!(body, Body::Step(Step::Inputs | Step::Function(_)) | Body::Graph(_)),
        };
        if passes_all_on || node.section.is_some() || node.inputs.is_empty() {
            continue;
        }
        let read = resolved[id].iter().filter_map(|(_, found)| {
            if let Found::Inputs(read) | Found::Current(read) = found { Some(read.clone()) } else { None }
        });
        let used: HashSet<usize> =
            read.flatten().chain(node.map().filter(|map| map.over.is_none()).map(|_| 0)).collect();
        for (index, (input, &span)) in node.inputs.iter().zip(&notes[id].input_spans).enumerate() {
            let acts = input.has(traits::ACTS)
                || input
                    .kind()
                    .is_some_and(|used| used.get("purpose").is_some() || used.kind == InputKind::Artifact)
                || node.has_output(OutputKind::Citations);
            if !used.contains(&index) && !input.shared && !acts {
                let help = format!(
                    "use it, as in `{{{{ {} }}}}`, or remove it; `depends_on` only waits for a task",
                    input.name
                );
                diagnostics.push(
                    Diagnostic::warning(format!("nothing uses the input `{}`", input.name))
                        .at(span)
                        .help(help),
                );
            }
        }
    }
}

pub fn skippable_outputs(plan: &Plan, resolved: &Resolved<'_>, diagnostics: &mut Diagnostics) {
    for (id, graph) in plan.nodes.iter().enumerate().filter_map(|(id, node)| Some((id, node.graph()?))) {
        let required: HashSet<_> = graph
            .outputs
            .iter()
            .filter(|output| !output.optional)
            .filter_map(|output| output.source.as_ref()?.only_names())
            .collect();
        let skippable = if required.is_empty() { HashSet::new() } else { may_lack_outputs(plan, graph) };
        for (mention, found) in resolved[id]
            .iter()
            .filter(|(mention, _)| mention.stage == Stage::Close && required.contains(&mention.path))
        {
            if let Found::Task { task, read } = found
                && !read.outputs.is_empty()
                && skippable.contains(task)
            {
                let message = format!(
                    "this output is required, but `{}` may not complete, and the run would then fail",
                    plan.nodes[*task].id
                );
                diagnostics.push(
                    Diagnostic::warning(message)
                        .at(mention.span)
                        .help("add `optional: true`, or an alternative with `??`"),
                );
            }
        }
    }
}

/// The tasks that can be left without outputs in a run that does not fail.
fn may_lack_outputs(plan: &Plan, graph: &Graph) -> HashSet<NodeId> {
    let mut skipped: HashSet<NodeId> =
        graph.tasks.iter().copied().filter(|&task| plan.nodes[task].called.is_some()).collect();
    // A loop that tolerates running out of rounds completes.
    let tolerates =
        |task: NodeId| plan.nodes[task].on_error.is_continue() && plan.nodes[task].kind() != "loop";
    for task in plan.waves(graph).into_iter().flatten() {
        let node = &plan.nodes[task];
        let through = |edge: &crate::plan::Edge| {
            edge.skips
                || edge.chooses
                || (edge.kind >= EdgeKind::Order && skipped.contains(&edge.task))
                || (edge.kind == EdgeKind::Data && tolerates(edge.task))
        };
        let may_lose = node
            .joined_by
            .map(|join| &plan.nodes[join])
            .is_some_and(|join| join.when.is_some() || join.join().is_some_and(|join| join.enough.is_some()));
        if node.when.is_some() || may_lose || node.needs.iter().any(through) {
            skipped.insert(task);
        }
    }
    skipped.into_iter().chain(graph.tasks.iter().copied().filter(|&task| tolerates(task))).collect()
}
