//! A Markdown workflow or graph package as its reader sees it: its steps, without the tasks that only serve them.

use std::collections::{HashMap, VecDeque};

use wf_proto::NodeId;
use wf_workflow::plan::{Called, Graph, Machine, Section, SectionRole, child_path};

use super::Builder;

pub fn lines(section: &Section) -> Vec<String> {
    let title = match section.role {
        SectionRole::Gate => format!("Gate: {}", section.title),
        _ => section.title.clone(),
    };
    let is_step = section.role == SectionRole::Work || section.heading.is_none();
    let marks = [
        section.agent.as_ref().map(|agent| format!("@{agent}")),
        section.channel.as_ref().map(|channel| format!("#{channel}")),
        (section.is_critical && section.role == SectionRole::Work).then(|| "!".to_owned()),
    ];
    let marks = marks.into_iter().flatten().collect::<Vec<_>>().join(" ");
    title.lines().map(str::to_owned).chain(Some(marks).filter(|marks| is_step && !marks.is_empty())).collect()
}

impl Builder<'_> {
    /// Returns the boxes of its first state, and of the one that was drawn last among those that can end it.
    fn states(&mut self, path: &str, machine: &Machine) -> (usize, usize) {
        let (first, mut last) = (self.diagram.boxes.len(), self.diagram.boxes.len());
        let (mut boxes, mut ways) = (HashMap::new(), VecDeque::from([(None, machine.initial)]));
        while let Some((from, index)) = ways.pop_front() {
            let state = &machine.states[index];
            let Some(task) = state.task else { continue };
            if let std::collections::hash_map::Entry::Vacant(place) = boxes.entry(index) {
                let (own, section) =
                    (*place.insert(self.task(path, task)), self.plan.nodes[task].section.as_deref());
                let labels = section.map_or(&[][..], |section| &section.ways);
                let drawn = state
                    .next
                    .iter()
                    .zip(labels)
                    .filter_map(|(next, label)| Some((Some((own, label.as_deref()?)), next.to)));
                ways.extend(drawn);
                last = if labels.last().is_none_or(Option::is_none) { own } else { last };
            }
            from.into_iter().for_each(|(from, label)| self.arrow(from, boxes[&index], label, false));
        }
        (first, last)
    }

    pub(super) fn sections(&mut self, path: &str, graph: &Graph, holder: Option<usize>) {
        let plan = self.plan;
        let is_sorted = graph.tasks.iter().all(|&task| plan.waits_for(task).all(|other| other < task));
        let all = if is_sorted { graph.tasks.clone() } else { plan.in_order(graph) };
        let all = all.into_iter().filter(|&task| !plan.nodes[task].is_tool());
        let all: Vec<(NodeId, &Section)> =
            all.filter_map(|task| Some((task, plan.nodes[task].section.as_deref()?))).collect();
        // By id, the box that arrows lead to, and the one that they leave.
        let mut boxes: HashMap<&str, (usize, usize)> = HashMap::new();
        for &(task, section) in &all {
            let (node, path) = (&plan.nodes[task], child_path(path, &plan.nodes[task].id));
            let own = match (&section.part_of, node.machine()) {
                (Some(step), _) => boxes.get(&**step).copied(),
                (_, Some(machine)) => Some(self.states(&path, machine)),
                _ => Some(self.task(&path, task)).map(|own| (own, own)),
            };
            boxes.extend(own.map(|own| (&*node.id, own)));
        }
        for &(task, section) in &all {
            let node = &plan.nodes[task];
            let Some(&(entry, exit)) = boxes.get(&*node.id) else { continue };
            let found =
                |(id, label): &'_ (std::sync::Arc<str>, String)| Some((*boxes.get(&**id)?, label.clone()));
            section
                .arrows
                .iter()
                .filter_map(found)
                .for_each(|((_, from), label)| self.arrow(from, entry, &label, false));
            section
                .branches
                .iter()
                .filter_map(found)
                .for_each(|((to, _), label)| self.arrow(exit, to, &label, false));
            if let Some(Called::Fallback { callers, .. }) = &node.called {
                let callers = callers
                    .iter()
                    .filter_map(|&caller| boxes.get(&*plan.nodes[plan.task_in_graph(caller)?].id));
                callers.for_each(|&(_, from)| self.arrow(from, entry, "on_error", true));
            }
            holder
                .filter(|_| plan.waits_for(task).next().is_none())
                .into_iter()
                .for_each(|holder| self.arrow(holder, entry, "runs", true));
        }
    }
}
