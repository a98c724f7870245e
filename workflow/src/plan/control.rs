//! The tasks that hold, choose or join others.

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
    sync::OnceLock,
};

use serde::{Deserialize, Serialize};
use wf_proto::{Budget, NodeId};

use super::{Name, Output, Parameter, Plan};
use crate::{Expression, Templated};

/// A workflow, nested or not.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Graph {
    pub name: String,
    /// The workflow's folder, from the project's root.
    pub folder: PathBuf,
    /// Its file with links resolved, unless that is YAML.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<PathBuf>,
    pub parameters: Vec<Parameter>,
    pub tasks: Vec<NodeId>,
    pub outputs: Vec<Output>,
    pub on_complete: Option<NodeId>,
    pub on_failure: Option<NodeId>,
    #[serde(skip_serializing_if = "wf_proto::is_default")]
    pub budget: Budget,
    /// Only those of the root start anything.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub triggers: Vec<super::Trigger>,
    #[serde(skip)]
    by_id: OnceLock<HashMap<Name, NodeId>>,
}

impl Graph {
    pub fn new(name: String, folder: PathBuf) -> Self {
        Self { name, folder, ..Self::default() }
    }

    /// Its file, if that is Markdown.
    pub fn document(&self) -> Option<&std::path::Path> {
        self.file.as_deref().filter(|file| crate::markdown::is_markdown(file))
    }

    pub fn task_named(&self, plan: &Plan, id: &str) -> Option<NodeId> {
        let index = || self.tasks.iter().rev().map(|&task| (plan.nodes[task].id.clone(), task)).collect();
        self.by_id.get_or_init(index).get(id).copied()
    }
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
    /// With it, the items run one after another.
    pub accumulator: Option<Accumulator>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Accumulator {
    pub name: Name,
    pub initial: Templated,
    pub update: Expression,
}

/// A state machine. A loop is one whose only state leads to itself.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Machine {
    pub states: Vec<State>,
    pub initial: usize,
    pub max_steps: usize,
    pub is_loop: bool,
    /// A loop's.
    pub until: Option<Expression>,
    pub accumulator: Option<Accumulator>,
}

impl Machine {
    /// The states that a run can come to more than once.
    pub fn repeating_states(&self) -> HashSet<usize> {
        let ways = self
            .states
            .iter()
            .enumerate()
            .flat_map(|(from, state)| state.next.iter().map(move |next| (from, next.to)));
        let graph = petgraph::graphmap::DiGraphMap::<usize, ()>::from_edges(
            ways.chain(self.is_loop.then_some((0, 0))),
        );
        let knots = petgraph::algo::kosaraju_scc(&graph).into_iter();
        knots.filter(|knot| knot.len() > 1 || graph.contains_edge(knot[0], knot[0])).flatten().collect()
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct State {
    pub name: Name,
    /// Without one, the machine ends on reaching the state.
    pub task: Option<NodeId>,
    pub next: Vec<Transition>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Transition {
    pub when: Option<Expression>,
    pub to: usize,
}

/// Of a conditional.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Branch {
    /// `None` for the default.
    pub when: Option<Expression>,
    pub targets: Vec<Name>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Join {
    pub branches: Vec<NodeId>,
    /// The successes after which the rest are cancelled. `None` waits for all.
    pub enough: Option<usize>,
}
