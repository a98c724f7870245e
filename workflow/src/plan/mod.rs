//! A checked workflow, with everything that it refers to. This is a stored format.

mod models;
mod policy;
mod reads;
mod step;
mod wiring;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use wf_proto::{NodeId, Phase, SlotKind, Value, is_default};

pub use self::{
    models::Models,
    policy::{Edge, EdgeKind, ErrorMatch, OnError, Pattern, RetryPolicy},
    reads::{Local, PhaseReads, Reads, TaskRead},
    step::{Function, OutputSchema, Parser, Prompt, Shell, Step},
    wiring::{Aggregate, Encoding, FileSource, Input, Output, Parameter, Source},
};
use crate::Expression;

pub const ROOT: NodeId = 0;

pub type Name = Arc<str>;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Plan {
    /// The first is the workflow itself.
    pub nodes: Vec<Node>,
    /// The environment variables to capture at submit, because the scheduler evaluates what reads them.
    pub captured_env: Vec<Name>,
    pub models: Models,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub id: Name,
    /// `flow.yaml:7`
    pub place: String,
    pub parent: Option<NodeId>,
    /// Its index among the tasks of its graph.
    pub position: usize,
    /// `name`, `description`, `tags` and `metadata`, which status and dry runs show.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub about: Value,
    pub body: Body,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<Input>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<Output>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when: Option<Expression>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<Edge>,
    /// The tasks that need this one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub feeds: Vec<NodeId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry: Option<RetryPolicy>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
    #[serde(skip_serializing_if = "is_default")]
    pub on_error: OnError,
    pub reads: PhaseReads,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Body {
    Step(Step),
    Graph(Box<Graph>),
    Map(Box<Map>),
}

impl Default for Body {
    fn default() -> Self {
        Self::Step(Step::Inputs)
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Graph {
    pub name: String,
    /// The workflow's folder, from the project's root.
    pub folder: PathBuf,
    pub parameters: Vec<Parameter>,
    pub tasks: Vec<NodeId>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Map {
    pub task: NodeId,
    /// Without it, the map goes over its first input.
    pub over: Option<Expression>,
    pub item_var: Name,
    pub index_var: Option<Name>,
    pub concurrency: Option<usize>,
    pub fail_fast: bool,
}

impl Node {
    pub fn step(&self) -> Option<&Step> {
        if let Body::Step(step) = &self.body { Some(step) } else { None }
    }

    pub fn graph(&self) -> Option<&Graph> {
        if let Body::Graph(graph) = &self.body { Some(graph) } else { None }
    }

    pub fn map(&self) -> Option<&Map> {
        if let Body::Map(map) = &self.body { Some(map) } else { None }
    }

    pub fn kind(&self) -> &'static str {
        match &self.body {
            Body::Step(Step::Inputs) => "inputs",
            Body::Step(Step::Shell(_)) => "shell",
            Body::Step(Step::Function(_)) => "function",
            Body::Step(Step::Prompt(_)) => "prompt",
            Body::Graph(_) => "workflow",
            Body::Map(_) => "map",
        }
    }

    pub fn slot_kind(&self, phase: &Phase) -> SlotKind {
        match (phase, self.step()) {
            (Phase::Execute, Some(Step::Shell(_))) => SlotKind::Shell,
            (Phase::Execute, Some(Step::Function(_))) => SlotKind::Function,
            _ => SlotKind::Prompt,
        }
    }

    pub fn reads_of(&self, phase: &Phase) -> &Reads {
        match phase {
            Phase::Gate => &self.reads.gate,
            Phase::Check { .. } | Phase::Open | Phase::Execute => &self.reads.start,
            Phase::Close => &self.reads.close,
        }
    }

    /// The inputs that `phase` resolves.
    pub fn inputs_of(&self, phase: &Phase) -> impl Iterator<Item = &Input> {
        let (all, gate) = (matches!(phase, Phase::Open | Phase::Execute), *phase == Phase::Gate);
        self.inputs.iter().filter(move |input| all || (gate && input.gates))
    }

    /// Whether `phase` touches what only a worker has: processes, files or its environment.
    pub fn needs_worker(&self, phase: &Phase) -> bool {
        matches!(phase, Phase::Check { .. } | Phase::Execute)
            || !self.reads_of(phase).env.is_empty()
            || self.inputs_of(phase).any(|input| matches!(input.source, Source::File(_)))
    }
}

impl Plan {
    pub fn name(&self) -> &str {
        &self.graph_around(ROOT).1.name
    }

    /// `node`, then what holds it, up to the root.
    pub fn lineage(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(node), |&node| self.nodes[node].parent)
    }

    /// The workflow whose file declares `node`.
    pub fn graph_around(&self, node: NodeId) -> (NodeId, &Graph) {
        let outer = self.lineage(self.nodes[node].parent.unwrap_or(ROOT));
        let mut graphs = outer.filter_map(|id| Some((id, self.nodes[id].graph()?)));
        graphs.next().expect("the root is a graph")
    }

    /// The folder that `node`'s paths are relative to, from the project's root.
    pub fn folder(&self, node: NodeId) -> &Path {
        &self.graph_around(node).1.folder
    }

    /// Whether there is anything for [`Phase::Check`] to look at.
    pub fn needs_check(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.step(), Some(Step::Function(_) | Step::Prompt(_))))
    }

    /// The tasks of a graph, each in the first wave that follows all that it needs.
    pub fn waves(&self, graph: &Graph) -> Vec<Vec<NodeId>> {
        let order = petgraph::algo::toposort(&self.dependencies(graph), None).unwrap_or_default();
        let mut depths = vec![0; graph.tasks.len()];
        for position in order.into_iter().map(|index| index.index()) {
            let needs = self.nodes[graph.tasks[position]].needs.iter();
            depths[position] =
                needs.map(|edge| depths[self.nodes[edge.task].position] + 1).max().unwrap_or(0);
        }
        let mut waves = vec![Vec::new(); depths.iter().max().map_or(0, |deepest| deepest + 1)];
        depths.into_iter().zip(&graph.tasks).for_each(|(depth, &task)| waves[depth].push(task));
        waves
    }

    /// Arrows lead from a task to the tasks that need it.
    pub(crate) fn dependencies(&self, graph: &Graph) -> petgraph::Graph<NodeId, ()> {
        let mut dependencies = petgraph::Graph::new();
        let indexes: Vec<_> = graph.tasks.iter().map(|&task| dependencies.add_node(task)).collect();
        for (&task, &index) in graph.tasks.iter().zip(&indexes) {
            for edge in &self.nodes[task].needs {
                dependencies.add_edge(indexes[self.nodes[edge.task].position], index, ());
            }
        }
        dependencies
    }

    /// The node of the task at `path`, with the paths and nodes of all that hold it, outermost first.
    pub fn locate<'p>(&self, path: &'p str) -> Option<Vec<(&'p str, NodeId)>> {
        let mut found = Vec::new();
        let (mut node, mut end) = (ROOT, 0);
        while end < path.len() {
            let rest = &path[end..];
            (node, end) = match &self.nodes[node].body {
                Body::Graph(graph) => {
                    let name = if node == ROOT { rest } else { rest.strip_prefix('/')? };
                    let id = name.split(['/', '[']).next()?;
                    let task = graph.tasks.iter().find(|&&task| &*self.nodes[task].id == id)?;
                    (*task, path.len() - name.len() + id.len())
                }
                Body::Map(map) => {
                    let (index, _) = rest.strip_prefix('[')?.split_once(']')?;
                    index.parse::<usize>().ok()?;
                    (map.task, end + index.len() + 2)
                }
                Body::Step(_) => return None,
            };
            found.push((&path[..end], node));
        }
        (!found.is_empty()).then_some(found)
    }
}

/// The path of the task `id` in the workflow at `graph_path`.
pub fn child_path(graph_path: &str, id: &str) -> String {
    if graph_path.is_empty() { id.to_owned() } else { format!("{graph_path}/{id}") }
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
