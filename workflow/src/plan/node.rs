//! One declared task.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use wf_proto::{Fingerprint, NodeId, Phase, Pool, SlotKind, Value};

use super::{
    Accumulator, Branch, Cache, Edge, Graph, Input, Join, Machine, Map, Name, OnError, Output, PhaseReads,
    Prompt, Reads, RetryPolicy, Section, Source, Step, Worktree,
};
use crate::{Expression, Template, kinds::Setting};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub id: Name,
    /// An id that is a template, in the body of a map or loop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<Box<Template>>,
    /// `flow.yaml:7`
    pub place: String,
    pub parent: Option<NodeId>,
    /// Its index among the tasks of its graph.
    pub position: usize,
    /// `name`, `description`, `tags` and `metadata`, which status and dry runs show.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub about: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub section: Option<Box<Section>>,
    pub body: Body,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<Input>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<Output>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when: Option<Expression>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<Edge>,
    /// Edges that count only if their condition holds, which is asked once `needs` have ended.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<(Edge, Expression)>,
    /// The tasks that have this one in their `needs`, and in their `conditions`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub feeds: Vec<NodeId>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub may_feed: Vec<NodeId>,
    /// The `parallel` that it is a branch of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub joined_by: Option<NodeId>,
    /// Set if it runs only when called.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub called: Option<Called>,
    /// The tasks that it may call, as tools or as its `on_chunk` or `on_conflict`, and that then run inside it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<NodeId>,
    /// Its own, or that of the task around it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache: Option<Cache>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry: Option<RetryPolicy>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
    #[serde(skip_serializing_if = "OnError::is_fail")]
    pub on_error: OnError,
    /// The entries of `on_error.notify`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notify: Vec<Setting>,
    /// It is an `on_chunk`, or may run inside one.
    #[serde(skip_serializing_if = "wf_proto::is_default")]
    pub takes_chunks: bool,
    /// Its own, or that of the task around it.
    #[serde(skip_serializing_if = "wf_proto::is_default")]
    pub pool: Pool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worktree: Option<Box<Worktree>>,
    pub reads: PhaseReads,
    pub fingerprint: Fingerprint,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Body {
    Step(Step),
    Graph(Box<Graph>),
    Map(Box<Map>),
    Machine(Box<Machine>),
    Choice(Vec<Branch>),
    Join(Join),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Called {
    /// Each call runs inside its caller, if these edges allow it. The task in the graph only mirrors that:
    /// its `needs` are its callers, which in turn wait for what it reads.
    Fallback { callers: Vec<NodeId>, needs: Vec<Edge> },
    /// The same for a task in a prompt's `tools`, an `on_chunk` or an `on_conflict`, but the one in the graph is just skipped.
    Tool { callers: Vec<NodeId>, needs: Vec<Edge> },
    /// After all other tasks of its workflow.
    Hook,
}

impl Called {
    pub fn role(&self) -> &'static str {
        match self {
            Self::Fallback { .. } => "fallback",
            Self::Tool { .. } => "tool or handler",
            Self::Hook => "hook",
        }
    }
}

impl Default for Body {
    fn default() -> Self {
        Self::Step(Step::Inputs)
    }
}

impl Node {
    pub fn step(&self) -> Option<&Step> {
        if let Body::Step(step) = &self.body { Some(step) } else { None }
    }

    pub fn prompt(&self) -> Option<&Prompt> {
        if let Body::Step(Step::Prompt(prompt)) = &self.body { Some(prompt) } else { None }
    }

    pub fn graph(&self) -> Option<&Graph> {
        if let Body::Graph(graph) = &self.body { Some(graph) } else { None }
    }

    pub fn map(&self) -> Option<&Map> {
        if let Body::Map(map) = &self.body { Some(map) } else { None }
    }

    pub fn machine(&self) -> Option<&Machine> {
        if let Body::Machine(machine) = &self.body { Some(machine) } else { None }
    }

    pub fn join(&self) -> Option<&Join> {
        if let Body::Join(join) = &self.body { Some(join) } else { None }
    }

    pub fn accumulator(&self) -> Option<&Accumulator> {
        self.map()
            .and_then(|map| map.accumulator.as_ref())
            .or(self.machine().and_then(|machine| machine.accumulator.as_ref()))
    }

    /// For a task that is called, those of each call.
    pub fn own_needs(&self) -> &[Edge] {
        match &self.called {
            Some(Called::Fallback { needs, .. } | Called::Tool { needs, .. }) => needs,
            _ => &self.needs,
        }
    }

    /// Whether it has a section of which `test` holds.
    pub fn is(&self, test: impl Fn(&Section) -> bool) -> bool {
        self.section.as_deref().is_some_and(test)
    }

    pub fn is_hook(&self) -> bool {
        matches!(self.called, Some(Called::Hook))
    }

    /// Whether it runs as an agent's call, with the model's arguments.
    pub fn is_tool(&self) -> bool {
        matches!(self.called, Some(Called::Tool { .. })) || self.prompt().is_some_and(Prompt::is_session)
    }

    /// Whether the tasks inside it run one after another, each on what the last has left.
    pub fn is_sequence(&self) -> bool {
        self.machine().is_some() || self.accumulator().is_some()
    }

    pub fn fallback(&self) -> Option<NodeId> {
        if let OnError::Fallback(task) = self.on_error { Some(task) } else { None }
    }

    /// The body of a map, or the task of a machine's `state`; of its initial one if that is not known.
    pub fn inner_task(&self, state: Option<&str>) -> Option<NodeId> {
        let Some(machine) = self.machine() else { return self.map().map(|map| map.task) };
        state
            .map_or(machine.states.get(machine.initial), |name| {
                machine.states.iter().find(|state| &*state.name == name)
            })?
            .task
    }

    pub fn kind(&self) -> &'static str {
        match &self.body {
            Body::Step(Step::Inputs) => "inputs",
            Body::Step(Step::Shell(_)) => "shell",
            Body::Step(Step::Function(_)) => "function",
            Body::Step(Step::Prompt(_)) => "prompt",
            Body::Graph(_) => "workflow",
            Body::Map(_) => "map",
            Body::Machine(machine) if machine.is_loop => "loop",
            Body::Machine(_) => "machine",
            Body::Choice(_) => "conditional",
            Body::Join(_) => "parallel",
        }
    }

    pub fn slot_kind(&self, phase: &Phase) -> SlotKind {
        match (phase, self.step()) {
            // A task that streams holds its slot while its chunks are handled, so those never need one of that kind.
            _ if self.streams() => SlotKind::Prompt,
            (Phase::Execute, Some(Step::Shell(_))) => SlotKind::Shell,
            (Phase::Execute, Some(Step::Function(_))) => SlotKind::Function,
            _ if self.takes_chunks => SlotKind::Function,
            _ => SlotKind::Prompt,
        }
    }

    pub fn reads_of(&self, phase: &Phase) -> &Reads {
        match phase {
            Phase::Conditions => &self.reads.conditions,
            Phase::Gate => &self.reads.gate,
            Phase::Check { .. } | Phase::Open | Phase::Execute => &self.reads.start,
            // Only a sequence turns, and only a workflow reads anything when it closes.
            Phase::Turn { .. } | Phase::Close | Phase::StandIn => &self.reads.later,
            Phase::Notify(_) => &self.reads.notice,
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
            || self.inputs_of(phase).any(|input| matches!(input.source, Source::File(_) | Source::Kind(_)))
    }
}
