//! A checked workflow, with everything that it refers to. This is a stored format.

mod agency;
pub mod code;
mod control;
mod fingerprint;
mod kinds;
mod mocks;
mod models;
mod node;
mod paths;
mod policy;
mod reads;
mod route;
mod section;
mod spending;
mod step;
mod trigger;
mod wiring;
mod worktree;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use wf_proto::{NodeId, Pool, Value};

pub use self::{
    agency::{Agency, Agent, McpGrant, McpServer, Rights, SPAWN_SESSION, Tool, ToolLevel, tool_name},
    control::{Accumulator, Branch, Graph, Join, Machine, Map, State, Transition},
    fingerprint::digest_of_files,
    kinds::{Connection, Connections, SecretRef},
    mocks::{Mock, path_matches},
    models::{ModelEntry, Models},
    node::{Body, Called, Node},
    paths::{
        CALL, call_numbers, call_path, child_path, fallback_path, is_within, item_indexes, item_path,
        parent_path, paths_inside,
    },
    policy::{Edge, EdgeKind, ErrorMatch, Modification, OnError, Pattern, RetryPolicy},
    reads::{Local, PhaseReads, Reads, TaskRead},
    route::{Exit, Route},
    section::{Choices, Section, SectionRole},
    spending::{Cache, Cached, Flags},
    step::{Function, OutputSchema, Parser, Prompt, PromptText, Shell, Step},
    trigger::{Occasion, Schedule, Trigger},
    wiring::{Aggregate, Encoding, FileOutput, FileSource, Input, Output, Parameter, Rule, Source, Test},
    worktree::{Merge, Repository, Worktree},
};
pub(crate) use self::{
    route::{PLACEHOLDER, rule_holds},
    spending::leaves_files,
};
use crate::kinds::traits;

pub const ROOT: NodeId = 0;

pub type Name = Arc<str>;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Plan {
    /// The first is the workflow itself. A node comes after the one that holds it.
    pub nodes: Vec<Node>,
    /// The environment variables to capture at submit, because the scheduler evaluates what reads them.
    pub captured_env: Vec<Name>,
    pub models: Models,
    /// Whether anything in it is marked `sensitive`.
    pub has_sensitive: bool,
    /// Whether any task declares a file as an output, or is an agent that may write some.
    pub has_files: bool,
    /// The file of Python requirements, from the project's root.
    pub requirements: Option<PathBuf>,
    /// Those that `spawn_session` may start, if any prompt has that tool.
    pub agents: Vec<Arc<Agent>>,
    /// The servers that prompts have tools of, or that inputs read.
    pub mcp: BTreeMap<String, McpServer>,
    /// Those that inputs and outputs may name.
    pub connections: Connections,
    /// What `config` inputs may read, by namespace.
    pub config: Value,
    /// The variables that hold secrets, each with the tasks that cannot do without it.
    pub secrets: BTreeMap<Name, Vec<NodeId>>,
    /// The shortest `retention` or `ttl` of what the run stores.
    pub retention: Option<Duration>,
    /// Whether any task reads the conversation of the run's prompts.
    pub has_conversation: bool,
    /// Whether any task changes the repository.
    pub changes_git: bool,
    /// Set at the submit, if any task has a worktree.
    pub repository: Option<Repository>,
    pub flags: Flags,
    #[serde(skip_serializing_if = "wf_proto::is_default")]
    pub choices: Choices,
    /// Tells this project's cached commands, functions and agents from those of others that share the store.
    pub cache_scope: u64,
    /// Set in a test, where no model is called. By the pattern of their paths.
    pub mocks: Option<Vec<(String, Mock)>>,
}

impl Plan {
    pub fn root(&self) -> &Graph {
        self.graph_around(ROOT).1
    }

    pub fn name(&self) -> &str {
        &self.root().name
    }

    /// `node`, then what holds it, up to the root.
    pub fn lineage(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(node), |&node| self.nodes[node].parent)
    }

    /// Whether `node`, or a task that holds it, has a sensitive output. No mask knows that before it has completed.
    pub fn yields_sensitive(&self, node: NodeId) -> bool {
        let mut tasks = self.lineage(node).filter(|&id| id != ROOT);
        self.has_sensitive && tasks.any(|id| self.nodes[id].outputs.iter().any(|output| output.sensitive))
    }

    /// The workflow whose file declares `node`.
    pub fn graph_around(&self, node: NodeId) -> (NodeId, &Graph) {
        let outer = self.lineage(self.nodes[node].parent.unwrap_or(ROOT));
        let mut graphs = outer.filter_map(|id| Some((id, self.nodes[id].graph()?)));
        graphs.next().expect("the root is a graph")
    }

    /// The task of a workflow that `node` is, or is inside of.
    pub fn task_in_graph(&self, node: NodeId) -> Option<NodeId> {
        self.lineage(node)
            .find(|&task| self.nodes[task].parent.is_some_and(|parent| self.nodes[parent].graph().is_some()))
    }

    /// The folder that `node`'s paths are relative to, from the project's root.
    pub fn folder(&self, node: NodeId) -> &Path {
        &self.graph_around(node).1.folder
    }

    /// Where [`wf_proto::Phase::Check`] runs, if there is anything for it to look at: in the default pool, unless no
    /// step is there. Other pools are left out, since a run is not to wait for a worker that only a later task needs.
    pub fn pool_to_check(&self) -> Option<&Pool> {
        let steps = || self.nodes.iter().filter(|node| node.step().is_some());
        let first = steps()
            .map(|node| &node.pool)
            .min()
            .filter(|first| **first == Pool::default() || steps().all(|node| node.pool == **first))?;
        let is_checked = |node: &Node| {
            matches!(node.step(), Some(Step::Function(_) | Step::Prompt(_)))
                || node.has(traits::OUTSIDE)
                || node.has(traits::FILES)
        };
        let has_secrets = self.secrets.values().flatten().any(|&id| self.nodes[id].pool == *first);
        (has_secrets || steps().any(|node| node.pool == *first && is_checked(node))).then_some(first)
    }

    /// The tasks of a graph, each after all that it waits for.
    pub fn in_order(&self, graph: &Graph) -> Vec<NodeId> {
        let dependencies = self.dependencies(graph);
        petgraph::algo::toposort(&dependencies, None)
            .unwrap_or_default()
            .into_iter()
            .map(|index| dependencies[index])
            .collect()
    }

    /// The tasks of a graph, each in the first wave that follows all that it waits for.
    pub fn waves(&self, graph: &Graph) -> Vec<Vec<NodeId>> {
        let mut depths = vec![0; graph.tasks.len()];
        for task in self.in_order(graph) {
            let before = self.waits_for(task).map(|other| depths[self.nodes[other].position] + 1);
            depths[self.nodes[task].position] = before.max().unwrap_or(0);
        }
        let mut waves = vec![Vec::new(); depths.iter().max().map_or(0, |deepest| deepest + 1)];
        let uncalled =
            depths.into_iter().zip(&graph.tasks).filter(|(_, task)| self.nodes[**task].called.is_none());
        uncalled.for_each(|(depth, &task)| waves[depth].push(task));
        waves.retain(|wave| !wave.is_empty());
        waves
    }

    /// `task`, then the `parallel` that it is a branch of, and so on outwards.
    pub fn joins_around(&self, task: NodeId) -> impl Iterator<Item = NodeId> {
        // Bounded, as joins that hold each other may have yet to be reported.
        std::iter::successors(Some(task), |&inner| self.nodes[inner].joined_by)
            .take(wf_proto::limits::NESTING.get())
    }

    /// All that may have to end before `task` does. A branch waits for what its join needs to start.
    pub fn waits_for(&self, task: NodeId) -> impl Iterator<Item = NodeId> {
        let edges = self
            .joins_around(task)
            .map(|id| &self.nodes[id])
            .flat_map(|node| node.needs.iter().chain(node.conditions.iter().map(|(edge, _)| edge)));
        edges
            .map(|edge| edge.task)
            .chain(self.nodes[task].join().into_iter().flat_map(|join| join.branches.iter().copied()))
    }

    /// Arrows lead from a task to the tasks that wait for it.
    pub(crate) fn dependencies(&self, graph: &Graph) -> petgraph::Graph<NodeId, ()> {
        let mut dependencies = petgraph::Graph::new();
        let indexes: Vec<_> = graph.tasks.iter().map(|&task| dependencies.add_node(task)).collect();
        for (&task, &index) in graph.tasks.iter().zip(&indexes) {
            for other in self.waits_for(task) {
                dependencies.add_edge(indexes[self.nodes[other].position], index, ());
            }
        }
        dependencies
    }
}
