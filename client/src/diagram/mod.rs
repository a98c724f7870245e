//! A workflow as boxes and arrows. A task that runs many times, as in a map, is one box with counts.

mod describe;
mod layout;
mod sections;
mod svg;
mod text;

use std::collections::{BTreeMap, HashMap};

use wf_proto::{NodeId, TaskStatus};
use wf_workflow::{
    Expression, Plan,
    plan::{Body, EdgeKind, Graph, Machine, SectionRole, child_path},
};

pub use self::describe::describe;
use crate::{TaskView, one_line};

const WIDEST_TEXT: usize = 44;

/// Each box comes after those that lead to it, but for a machine's ways back.
#[derive(Default)]
pub struct Diagram {
    title: String,
    boxes: Vec<Shape>,
    arrows: Vec<Arrow>,
}

struct Shape {
    node: Option<NodeId>,
    lines: Vec<String>,
    /// It chooses or joins others, and does no work.
    is_control: bool,
    status: Option<TaskStatus>,
    /// The headings that it stands under, outermost first.
    groups: Vec<String>,
}

struct Arrow {
    from: usize,
    to: usize,
    label: String,
    /// The other end does not depend on this one's success.
    is_dashed: bool,
}

struct Builder<'a> {
    plan: &'a Plan,
    /// The statuses of each node's tasks, in a run.
    statuses: HashMap<NodeId, Vec<TaskStatus>>,
    diagram: Diagram,
}

impl Shape {
    /// For a format that draws no frames around groups.
    fn lines_with_group(&self) -> Vec<String> {
        let group = self.groups.last().map(|group| one_line(&format!("in {group}"), WIDEST_TEXT));
        self.lines.iter().cloned().chain(group).collect()
    }

    fn fill(&self) -> &'static str {
        match self.status {
            Some(TaskStatus::Completed) => "#c8e6c9",
            Some(TaskStatus::Failed) => "#ffcdd2",
            Some(TaskStatus::Running) => "#b3e5fc",
            Some(TaskStatus::Retrying | TaskStatus::Aborted | TaskStatus::Cancelled) => "#ffe0b2",
            Some(TaskStatus::Skipped) => "#e0e0e0",
            _ => "#ffffff",
        }
    }
}

impl Diagram {
    /// `tasks` are a run's, or none.
    pub fn of(plan: &Plan, tasks: &[TaskView]) -> Self {
        let mut builder = Builder {
            plan,
            statuses: HashMap::new(),
            diagram: Self { title: one_line(plan.name(), 200), ..Self::default() },
        };
        // A fallback's calls are counted by its own entry.
        let is_call = |task: &&TaskView| {
            plan.nodes[task.node].called.is_some()
                && task.path.rsplit('/').next().is_some_and(|last| last.contains(':'))
        };
        for task in tasks.iter().filter(|task| !is_call(task)) {
            builder.statuses.entry(task.node).or_default().push(task.record.status);
        }
        builder.graph("", plan.root(), None);
        builder.diagram
    }
}

fn condition(when: Option<&Expression>) -> &str {
    when.map_or("otherwise", Expression::source)
}

impl Builder<'_> {
    fn arrow(&mut self, from: usize, to: usize, label: &str, is_dashed: bool) {
        self.diagram.arrows.push(Arrow { from, to, label: one_line(label, WIDEST_TEXT), is_dashed });
    }

    /// "completed", or "3 completed, 1 failed"
    fn tally(&self, task: NodeId) -> Option<String> {
        let statuses = self.statuses.get(&task)?;
        let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
        statuses.iter().for_each(|status| *counts.entry(status.name()).or_default() += 1);
        let counts: Vec<String> = counts
            .into_iter()
            .map(
                |(status, count)| {
                    if statuses.len() == 1 { status.to_owned() } else { format!("{count} {status}") }
                },
            )
            .collect();
        Some(counts.join(", "))
    }

    /// Adds the task's box, and then those of the tasks inside it.
    fn task(&mut self, path: &str, task: NodeId) -> usize {
        let (plan, own) = (self.plan, self.diagram.boxes.len());
        let node = &plan.nodes[task];
        let mut lines = node.section.as_deref().map(sections::lines).unwrap_or_else(|| {
            let when = node.when.as_ref().map(|when| format!("when {}", when.source()));
            [path.to_owned(), describe(plan, task)].into_iter().chain(when).collect()
        });
        lines.extend(self.tally(task));
        let urgency = |status: &&TaskStatus| {
            [TaskStatus::Completed, TaskStatus::Failed, TaskStatus::Running]
                .iter()
                .position(|known| known == *status)
        };
        let status =
            self.statuses.get(&task).and_then(|statuses| statuses.iter().max_by_key(urgency)).copied();
        // The body of a map or loop shares its box.
        let (mut inner, mut inner_path) = (task, path.to_owned());
        while let Some(body) =
            plan.nodes[inner].inner_task(None).filter(|_| plan.nodes[inner].kind() != "machine")
        {
            (inner, inner_path) = (body, inner_path + "[*]");
            lines.extend(self.tally(body).map(|tally| format!("inside: {tally}")));
        }
        let lines = lines
            .iter()
            .enumerate()
            .map(|(index, line)| one_line(line, if index == 0 { 200 } else { WIDEST_TEXT }))
            .collect();
        self.diagram.boxes.push(Shape {
            node: Some(task),
            lines,
            is_control: matches!(node.body, Body::Choice(_) | Body::Join(_))
                || node.is(|section| section.role != SectionRole::Work),
            status,
            groups: node.section.as_ref().map(|section| section.groups.clone()).unwrap_or_default(),
        });
        match &plan.nodes[inner].body {
            Body::Graph(graph) => self.graph(&inner_path, graph, Some(own)),
            Body::Machine(machine) => self.machine(&inner_path, machine, own),
            _ => {}
        }
        own
    }

    fn graph(&mut self, path: &str, graph: &Graph, holder: Option<usize>) {
        let plan = self.plan;
        if graph.tasks.iter().all(|&task| plan.nodes[task].section.is_some()) {
            return self.sections(path, graph, holder);
        }
        let mut boxes = HashMap::new();
        let (hooks, tasks): (Vec<_>, Vec<_>) =
            plan.in_order(graph).into_iter().partition(|&task| plan.nodes[task].is_hook());
        for &task in tasks.iter().chain(&hooks) {
            boxes.insert(task, self.task(&child_path(path, &plan.nodes[task].id), task));
        }
        for &task in &tasks {
            let (node, to) = (&plan.nodes[task], boxes[&task]);
            for edge in &node.needs {
                if let (Body::Choice(branches), true) = (&plan.nodes[edge.task].body, edge.chooses) {
                    let routes = branches.iter().filter(|branch| branch.targets.contains(&node.id));
                    routes.for_each(|branch| {
                        self.arrow(boxes[&edge.task], to, condition(branch.when.as_ref()), false)
                    });
                    continue;
                }
                let label = node.called.as_ref().map_or("", |called| called.role());
                self.arrow(boxes[&edge.task], to, label, edge.kind == EdgeKind::Optional && !edge.skips);
            }
            node.conditions.iter().for_each(|(edge, when)| {
                self.arrow(boxes[&edge.task], to, &format!("if {}", when.source()), true)
            });
            if let Some(join) = node.joined_by {
                self.arrow(to, boxes[&join], "", false);
                let inherited = plan.nodes[join]
                    .needs
                    .iter()
                    .filter(|edge| node.needs.iter().all(|own| own.task != edge.task));
                inherited.for_each(|edge| self.arrow(boxes[&edge.task], to, "", false));
            }
            holder
                .filter(|_| plan.waits_for(task).next().is_none())
                .into_iter()
                .for_each(|holder| self.arrow(holder, to, "runs", true));
            let is_last = node.joined_by.is_none()
                && node.called.is_none()
                && node.feeds.iter().all(|&fed| plan.nodes[fed].called.is_some());
            for (hook, label) in [(graph.on_complete, "on_complete"), (graph.on_failure, "on_failure")] {
                hook.filter(|_| is_last)
                    .into_iter()
                    .for_each(|hook| self.arrow(to, boxes[&hook], label, true));
            }
        }
    }

    fn machine(&mut self, path: &str, machine: &Machine, holder: usize) {
        let mut boxes = HashMap::new();
        let mut ways = std::collections::VecDeque::from([(holder, machine.initial, "starts")]);
        while let Some((from, index, label)) = ways.pop_front() {
            if let std::collections::hash_map::Entry::Vacant(place) = boxes.entry(index) {
                let (state, own) = (&machine.states[index], *place.insert(self.diagram.boxes.len()));
                let name = format!("{path}: {}", state.name);
                match state.task {
                    Some(task) => drop(self.task(&name, task)),
                    None => self.diagram.boxes.push(Shape {
                        node: None,
                        lines: vec![one_line(&name, 200)],
                        is_control: true,
                        status: None,
                        groups: Vec::new(),
                    }),
                }
                let is_only = state.next.len() == 1;
                ways.extend(state.next.iter().map(|next| {
                    (
                        own,
                        next.to,
                        if is_only && next.when.is_none() { "" } else { condition(next.when.as_ref()) },
                    )
                }));
            }
            self.arrow(from, boxes[&index], label, from == holder);
        }
    }
}
