//! What kinds mean across tasks.

use std::collections::{BTreeSet, HashMap};

use wf_proto::NodeId;

use super::{Resolved, names::Found};
use crate::{
    Diagnostics, Plan,
    diagnostic::Diagnostic,
    kinds::{InputKind, OutputKind, Setting},
    lower::{Mention, Notes, Stage},
    plan::{Node, Parser, Step},
};

/// Marks what runs inside an `on_chunk`: the tasks that it holds, its tools and its fallbacks.
pub fn mark_chunk_takers(plan: &mut Plan, notes: &[Notes], diagnostics: &mut Diagnostics) {
    let streaming = plan.nodes.iter().filter(|node| node.streams());
    let (mut open, mut marked): (Vec<NodeId>, _) =
        (streaming.flat_map(|node| node.calls.clone()).collect(), BTreeSet::new());
    while let Some(taker) = open.pop() {
        let inside = (taker..plan.nodes.len()).take_while(|&id| plan.lineage(id).any(|outer| outer == taker));
        for id in inside.filter(|&id| marked.insert(id)) {
            open.extend(plan.nodes[id].calls.iter().copied().chain(plan.nodes[id].fallback()));
        }
    }
    for id in marked {
        let node = &mut plan.nodes[id];
        node.takes_chunks = true;
        let asks =
            node.input_kinds().any(|used| used.kind.waits()) || node.has_output(OutputKind::ApprovalRequest);
        if node.streams() || asks {
            let diagnostic = Diagnostic::error(
                "inside an `on_chunk`, a task can neither stream to another nor wait for a person or signal",
            );
            diagnostics.push(diagnostic.at(notes[id].span).help("use a map over the stream's value"));
        }
    }
}

/// Each task that reads a vector store, with one beside it that writes to that store.
pub fn readers_and_writers(plan: &Plan) -> Vec<(NodeId, NodeId)> {
    let uses = |stores: fn(&Node) -> Vec<&Setting>| -> Vec<(NodeId, Option<wf_proto::Value>)> {
        let all = plan.nodes.iter().enumerate();
        all.flat_map(|(id, node)| stores(node).into_iter().map(move |used| (id, used.fixed("store"))))
            .collect()
    };
    let readers = uses(|node| {
        node.input_kinds()
            .filter(|used| used.kind == InputKind::VectorStore)
            .map(|used| &used.settings)
            .collect()
    });
    let writers = uses(|node| {
        node.outputs_of_kind(OutputKind::VectorEmbedding).map(|(_, used)| &used.settings).collect()
    });
    let mut pairs = Vec::new();
    for ((reader, read), (writer, written)) in
        readers.iter().flat_map(|reader| writers.iter().map(move |writer| (reader, writer)))
    {
        let is_beside = |&(a, b): &(NodeId, NodeId)| {
            let [a_node, b_node] = [a, b].map(|id| &plan.nodes[id]);
            a != b
                && a_node.parent == b_node.parent
                && plan.task_in_graph(a) == Some(a)
                && b_node.called.is_none()
        };
        let both = plan.lineage(*reader).flat_map(|a| plan.lineage(*writer).map(move |b| (a, b)));
        pairs.extend(
            both.filter(is_beside).filter(|_| read.is_none() || written.is_none() || read == written),
        );
    }
    pairs
}

/// What a task declares, and could not use.
fn check_uses(plan: &Plan, notes: &[Notes], diagnostics: &mut Diagnostics) {
    let mut models = HashMap::new();
    for (id, node) in plan.nodes.iter().enumerate() {
        let mut refuse = |message: String, help: &str| {
            diagnostics.push(Diagnostic::error(message).at(notes[id].span).help(help))
        };
        if node.has_output(OutputKind::Skip) && plan.task_in_graph(id) != Some(id) {
            refuse(
                "an item or a round has no tasks beside it to skip".into(),
                "let a task after the map or loop decide",
            );
        }
        if node.inputs_of_kind(InputKind::ModelConfig).count() > 1 {
            refuse("a prompt takes one `model_config`".into(), "merge them");
        }
        let readers =
            node.input_kinds().filter(|used| used.kind == InputKind::VectorStore).map(|used| &used.settings);
        for used in
            readers.chain(node.outputs_of_kind(OutputKind::VectorEmbedding).map(|(_, used)| &used.settings))
        {
            let model =
                used.fixed("embedding_model").and_then(|name| plan.models.resolve(name.as_str()).ok());
            let Some((store, model)) = used.fixed("store").zip(model.map(|model| model.to_string())) else {
                continue;
            };
            let first = models.entry(store.to_string()).or_insert(model.clone());
            if *first != model {
                refuse(
                    format!("the store `{store}` is used with both {first} and {model}"),
                    "give it one `embedding_model`",
                );
            }
        }
    }
}

pub fn check(plan: &Plan, notes: &[Notes], resolved: &Resolved<'_>, diagnostics: &mut Diagnostics) {
    check_uses(plan, notes, diagnostics);
    for (mention, found) in resolved.iter().flatten() {
        match found {
            Found::Task { task, read } if mention.stage != Stage::Close => {
                let withheld =
                    plan.nodes[*task].outputs_of_kind(OutputKind::Reasoning).find(|(output, used)| {
                        used.fixed("include_in_context") == Some(false.into())
                            && (read.all_outputs || read.outputs.contains(&output.name))
                    });
                if let Some((output, _)) = withheld {
                    let message =
                        format!("`{}` has `include_in_context: false`, so no task may read it", output.name);
                    diagnostics.push(
                        Diagnostic::error(message).at(mention.span).help("read the other outputs by name"),
                    );
                }
            }
            Found::Env(name) if plan.secrets.contains_key(name) && plan.captured_env.contains(name) => {
                let message = format!("`{name}` holds a secret, and what a condition reads is stored");
                diagnostics.push(
                    Diagnostic::error(message)
                        .at(mention.span)
                        .help("test a `secret` input in the task's `when`"),
                );
            }
            _ => {}
        }
    }
}

/// Whether an output's `when` reads a name that its task's result cannot have either.
pub fn is_unknown_to_when(node: &Node, mention: &Mention) -> bool {
    let (Stage::Output(index), Some(name)) = (mention.stage, mention.path.first()) else { return false };
    let fields: &[&str] = match node.step() {
        Some(Step::Inputs) => &[],
        Some(Step::Shell(shell)) if shell.parser == Parser::Text => &["stdout", "stderr", "exit_code"],
        _ => return false,
    };
    !fields.contains(&&**name) && node.outputs[..index].iter().all(|earlier| *earlier.name != **name)
}
