//! Gathers the values that a phase reads, without unpacking any.

use wf_proto::{Packed, Phase, TaskStatus, Value};
use wf_workflow::plan::{Local, Name, TaskRead};

use super::{
    Run,
    task::{Inner, Task, TaskKey},
};

impl Run {
    pub(super) fn scope(&self, key: TaskKey, phase: &Phase) -> Packed {
        let reads = self.node(key).reads_of(phase);
        // A workflow's outputs read its own tasks; all else reads those of the workflow around it.
        let mut outer = self.lineage(key).skip(usize::from(*phase != Phase::Close));
        let graph = outer
            .find(|(_, task)| matches!(task.inner, Inner::Graph(_)))
            .map_or(self.root, |(graph, _)| graph);
        let mut scope: Vec<(Name, Packed)> = Vec::new();

        if !reads.parameters.is_empty() {
            scope.push((
                "parameters".into(),
                select(&self.spec.parameters, |name| reads.parameters.contains(name)),
            ));
        }
        if !reads.tasks.is_empty() {
            let tasks = reads.tasks.iter().filter_map(|(&node, read)| {
                Some((self.plan.nodes[node].id.clone(), view(self.sibling(graph, node)?, read)))
            });
            scope.push(("tasks".into(), Packed::Object(tasks.collect())));
        }
        if !reads.locals.is_empty() {
            let locals = reads
                .locals
                .iter()
                .map(|(name, local)| (name.clone(), self.local(key, name, *local).unwrap_or_default()));
            scope.push(("locals".into(), Packed::Object(locals.collect())));
        }
        if reads.captured_env {
            scope.push(("env".into(), self.spec.env.clone()));
        }
        if reads.workflow {
            let workflow = Value::object([
                ("name", self.node(graph).graph().map(|graph| graph.name.as_str()).into()),
                ("run_id", self.id.as_str().into()),
                ("started_at", self.spec.created_at.to_string().into()),
            ]);
            scope.push(("workflow".into(), Packed::inline(&workflow)));
        }
        Packed::Object(scope)
    }

    fn local(&self, key: TaskKey, name: &str, local: Local) -> Option<Packed> {
        let (Local::Item(owner) | Local::Index(owner) | Local::Input(owner)) = local;
        let (_, item) =
            self.lineage(key).find(|(_, task)| self.plan.nodes[task.node].parent == Some(owner))?;
        match local {
            Local::Item(_) => item.record.item.clone(),
            Local::Index(_) => Some(Packed::inline(&item.index.into())),
            Local::Input(_) => self.tasks[item.parent?].record.opened.as_ref()?.inputs.field(name).cloned(),
        }
    }
}

/// Some of an object's fields, if it can be taken apart here.
fn select(packed: &Packed, is_wanted: impl Fn(&Name) -> bool) -> Packed {
    match packed {
        Packed::Object(fields) => {
            Packed::Object(fields.iter().filter(|(name, _)| is_wanted(name)).cloned().collect())
        }
        whole => whole.clone(),
    }
}

/// `tasks.ID`
fn view(Task { record, .. }: &Task, read: &TaskRead) -> Packed {
    let mut fields = Vec::new();
    if read.state {
        let state = [
            ("status", record.status.name().into()),
            ("success", (record.status == TaskStatus::Completed).into()),
            ("error", record.error.as_ref().map(|error| error.to_value()).into()),
            ("started_at", record.started_at.map(|at| at.to_string()).into()),
            ("completed_at", record.ended_at.map(|at| at.to_string()).into()),
        ];
        fields.extend(state.map(|(name, value): (_, Value)| (name, Packed::inline(&value))));
    }
    if read.all_outputs || !read.outputs.is_empty() {
        let outputs = match &record.outputs {
            None => Packed::Object(Vec::new()),
            // The result's fields need not be laid out for a task that reads only the result.
            Some(Packed::Exposed(result))
                if !read.all_outputs && read.outputs.iter().all(|name| &**name == "result") =>
            {
                Packed::object([("result", (**result).clone())])
            }
            Some(outputs) => select(outputs, |name| read.all_outputs || read.outputs.contains(name)),
        };
        fields.push(("outputs", outputs));
    }
    Packed::object(fields)
}
