//! The nodes and edges, and whether they make a machine that can end.

use indexmap::IndexMap;
use petgraph::{
    graphmap::DiGraphMap,
    visit::{Dfs, Reversed, Walker},
};
use wf_proto::Value;

use super::Package;
use crate::{
    diagnostic::Diagnostic,
    plan::{Exit, rule_holds},
    tree::Tree,
};

pub const INTEGRITY: &str = "GRAPH_INTEGRITY_INVALID";

pub struct Graph<'g> {
    pub tree: &'g Tree,
    /// By id.
    pub nodes: IndexMap<&'g str, Node<'g>>,
    pub entry: Option<usize>,
    ways: DiGraphMap<usize, ()>,
}

pub struct Node<'g> {
    pub tree: &'g Tree,
    /// Each with its edge.
    pub exits: Vec<(Exit, &'g Tree)>,
}

impl Graph<'_> {
    /// The node that `name` is the id of.
    pub fn find(&self, package: &mut Package<'_>, name: &Tree) -> Option<usize> {
        let id = name.as_str()?;
        self.nodes.get_index_of(id).or_else(|| {
            let known = self.nodes.keys().copied().filter(|_| !package.lowering.diagnostics.is_full());
            let unknown = Diagnostic::error(format!("there is no node `{id}`"))
                .suggest(id, known)
                .or_help("add it to `nodes`");
            package.report(INTEGRITY, Some(name.span), unknown)
        })
    }

    /// For each node, whether a run that begins at `start` can come to it.
    pub fn reached_from(&self, start: usize) -> Vec<bool> {
        let mut reached = vec![false; self.nodes.len()];
        Dfs::new(&self.ways, start).iter(&self.ways).for_each(|node| reached[node] = true);
        reached
    }

    fn check_ways(&self, package: &mut Package<'_>, entry: usize) {
        let (reached, mut ends, backwards) =
            (self.reached_from(entry), vec![false; self.nodes.len()], Reversed(&self.ways));
        let mut search = Dfs::empty(backwards);
        search.stack.extend((0..self.nodes.len()).filter(|&node| self.nodes[node].exits.is_empty()));
        search.iter(backwards).for_each(|node| ends[node] = true);
        let span_of = |node: usize| self.nodes[node].tree.get("id").map(|id| id.span).unwrap_or_default();
        for (index, (id, node)) in self.nodes.iter().enumerate() {
            let (kind, defaults) =
                (node.tree.text("type"), node.exits.iter().filter(|(exit, _)| exit.is_default).count());
            let at = span_of(index);
            match (kind, node.exits.len()) {
                _ if defaults > 1 => {
                    _ = package.report::<()>(
                        INTEGRITY,
                        Some(at),
                        Diagnostic::error(format!("`{id}` has {defaults} default edges")).help("keep one"),
                    )
                }
                (Some("end"), 1..) => {
                    _ = package.report::<()>(
                        INTEGRITY,
                        Some(at),
                        Diagnostic::error(format!("`{id}` is an end, but has an edge"))
                            .help("remove the edge, or make the node a step"),
                    )
                }
                _ if !reached[index] => package.warn(
                    at,
                    format!("no edge leads to `{id}`, so it never runs"),
                    "add one, or remove the node",
                ),
                (Some("subworkflow"), _) => package.warn(
                    at,
                    "in this version of the format, a subworkflow names no workflow",
                    "its file runs as a step",
                ),
                (Some("decision"), count) if count < 2 => package.warn(
                    at,
                    format!("the decision `{id}` has nothing to choose from"),
                    "give it two edges or more",
                ),
                (_, 1..) if defaults == 0 && node.exits.iter().all(|(exit, _)| exit.rule.is_some()) => {
                    package.warn(
                        at,
                        format!("`{id}` fails if none of its conditions holds"),
                        "mark one edge with `isDefault`",
                    )
                }
                _ => {}
            }
        }
        if let Some(trapped) = (0..self.nodes.len()).rfind(|&node| reached[node] && !ends[node]) {
            let message = format!(
                "no way leads from `{}` to an end",
                self.nodes.get_index(trapped).map_or("", |(id, _)| id)
            );
            package.report::<()>(
                INTEGRITY,
                Some(span_of(trapped)),
                Diagnostic::error(message).help("a loop needs a decision, with an edge that leaves it"),
            );
        }
    }
}

fn exit(package: &mut Package<'_>, edge: &Tree) -> Option<Exit> {
    let rule =
        edge.get("conditionExpr").filter(|rule| rule.entries().is_some_and(|entries| !entries.is_empty()));
    if let Some((rule, cause)) = rule.and_then(|rule| Some((rule, flaw(&rule.to_value())?))) {
        let invalid = Diagnostic::error(format!("this is no JSONLogic: {cause}"))
            .help(r#"a rule looks like {"==": [{"var": "size"}, "large"]}"#);
        package.report::<()>("GRAPH_SCHEMA_INVALID", Some(rule.span), invalid);
    }
    let is_default = edge.get("isDefault").is_some_and(|flag| flag.to_value() == Value::Bool(true));
    let (to, label) = (edge.text("to")?.to_owned(), edge.get("label")?.as_str()?.to_owned());
    Some(Exit { to, label, is_default, rule: rule.map(Tree::to_value) })
}

/// An operator that does not exist, even in a part that some values would pass over.
fn flaw(rule: &Value) -> Option<String> {
    let Some(fields) = rule.as_object() else { return rule.as_list()?.iter().find_map(flaw) };
    if fields.len() > 1 {
        return Some("an object has one operator".into());
    }
    let (operator, arguments) = fields.first()?;
    let alone = Value::object([(&**operator, Vec::new().into())]);
    let is_unknown = rule_holds(&alone, &Value::Null)
        .is_err_and(|cause| cause.to_lowercase().contains("invalid operator"));
    is_unknown.then(|| format!("there is no operator `{operator}`")).or_else(|| flaw(arguments))
}

/// `tree` has the shape of a graph.
pub fn read<'g>(package: &mut Package<'_>, tree: &'g Tree) -> Graph<'g> {
    let mut graph = Graph { tree, nodes: IndexMap::new(), entry: None, ways: DiGraphMap::new() };
    let (listed, errors) =
        (|key: &str| tree.get(key).map_or(&[][..], Tree::items), package.lowering.diagnostics.errors);
    if listed("nodes").is_empty() {
        package.report::<()>(
            "GRAPH_SCHEMA_INVALID",
            tree.get("nodes").map(|nodes| nodes.span),
            Diagnostic::error("the graph has no nodes").help("add one"),
        );
    }
    for node in listed("nodes") {
        let id = node.text("id").unwrap_or_default();
        if graph.nodes.contains_key(id) {
            let taken =
                Diagnostic::error(format!("the id `{id}` is already taken")).help("give each node its own");
            package.report::<()>(INTEGRITY, node.get("id").map(|id| id.span), taken);
        } else {
            graph.ways.add_node(graph.nodes.insert_full(id, Node { tree: node, exits: Vec::new() }).0);
        }
    }
    for edge in listed("edges") {
        let [from, to] = ["from", "to"].map(|end| graph.find(package, edge.get(end)?));
        if let Some(((from, to), exit)) = from.zip(to).zip(exit(package, edge)) {
            graph.nodes[from].exits.push((exit, edge));
            graph.ways.add_edge(from, to, ());
        }
    }
    graph.entry = tree.get("entryNodeId").and_then(|id| graph.find(package, id));
    if let Some(entry) = graph.entry.filter(|_| package.lowering.diagnostics.errors == errors) {
        graph.check_ways(package, entry);
    }
    graph
}
