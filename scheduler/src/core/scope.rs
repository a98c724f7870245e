//! Gathers the values that a phase reads, without unpacking any.

use wf_proto::{Packed, Phase, TaskRecord, TaskStatus, Value};
use wf_workflow::plan::{Local, Name, Node, Reads, TaskRead};

use super::{
    Run,
    task::{Task, TaskKey},
};

impl Run {
    pub(super) fn scope(&self, key: TaskKey, phase: &Phase) -> Packed {
        // A workflow's outputs read its own tasks; all else reads those of the workflow around it.
        let graph = if *phase == Phase::Close { key } else { self.graph_around(key) };
        let mut scope = self.gather(self.node(key).reads_of(phase), graph, key);
        if self.node(key).is_tool() {
            scope
                .extend(self.tasks[key].record.item.clone().map(|arguments| ("arguments".into(), arguments)));
        }
        Packed::Object(scope)
    }

    /// The locals are those that `viewpoint` sees.
    pub(super) fn gather(&self, reads: &Reads, graph: TaskKey, viewpoint: TaskKey) -> Vec<(Name, Packed)> {
        let mut scope: Vec<(Name, Packed)> = Vec::new();
        if !reads.parameters.is_empty() {
            let all = self.tasks[graph]
                .record
                .opened
                .as_ref()
                .map_or(&self.spec.parameters, |opened| &opened.inputs);
            scope.push(("parameters".into(), select(all, |name| reads.parameters.contains(name))));
        }
        if !reads.tasks.is_empty() {
            let tasks = reads.tasks.iter().filter_map(|(&node, read)| {
                let own = &self.plan.nodes[node];
                Some((own.id.clone(), view(own, self.sibling(graph, node)?, read)))
            });
            scope.push(("tasks".into(), Packed::Object(tasks.collect())));
        }
        if !reads.locals.is_empty() {
            let locals = reads
                .locals
                .iter()
                .filter_map(|(name, local)| Some((name.clone(), self.local(viewpoint, name, *local)?)));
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
        scope
    }

    fn local(&self, key: TaskKey, name: &str, local: Local) -> Option<Packed> {
        let (own, mut lineage) = (
            &self.tasks[key].record,
            self.lineage(key).filter_map(|(_, task)| Some((task, &self.tasks[task.parent?]))),
        );
        let error_of =
            |record: &TaskRecord| Packed::inline(&record.error.as_ref().map(|error| error.to_value()).into());
        let owner = match local {
            Local::Late => return None,
            Local::Argument(called) => {
                let (call, _) = lineage.find(|(task, _)| task.node == called)?;
                return call.record.item.as_ref()?.field(name).cloned();
            }
            Local::Result => return own.outputs.as_ref()?.field("result").cloned(),
            Local::Outputs => return own.outputs.clone(),
            Local::Error => return Some(error_of(own)),
            Local::Cause(called) => {
                return lineage
                    .find(|(task, _)| task.node == called)
                    .map(|(_, caller)| error_of(&caller.record));
            }
            Local::Item(owner)
            | Local::Index(owner)
            | Local::Input(owner)
            | Local::Previous(owner)
            | Local::Accumulator(owner)
            | Local::Accumulators(owner) => owner,
        };
        let (item, holder) = lineage.find(|(_, parent)| parent.node == owner)?;
        let carried = |field| item.record.carry.as_ref()?.field(field).cloned();
        match local {
            Local::Item(_) => item.record.item.clone(),
            Local::Index(_) => Some(Packed::inline(&item.index.into())),
            Local::Previous(_) => carried("previous"),
            Local::Accumulator(_) => carried("accumulator"),
            Local::Accumulators(_) => Some(Packed::object([(
                &*self.plan.nodes[owner].accumulator()?.name,
                carried("accumulator")?,
            )])),
            _ => holder.record.opened.as_ref()?.inputs.field(name).cloned(),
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
fn view(node: &Node, Task { record, .. }: &Task, read: &TaskRead) -> Packed {
    let mut fields = Vec::new();
    let mut add = |name, value: Value| fields.push((name, Packed::inline(&value)));
    if read.state {
        // Only its own fallback reads a task that has not ended.
        let status =
            if record.fell_back && !record.status.has_ended() { TaskStatus::Failed } else { record.status };
        add("status", status.name().into());
        add("success", (status == TaskStatus::Completed).into());
        add("error", record.error.as_ref().map(|error| error.to_value()).into());
    }
    if read.times {
        add("started_at", record.started_at.map(|at| at.to_string()).into());
        add("completed_at", record.ended_at.map(|at| at.to_string()).into());
    }
    if read.all_outputs || !read.outputs.is_empty() {
        let outputs = match &record.outputs {
            None => {
                let described = record.error.iter().flat_map(|error| node.error_outputs(error));
                Packed::Object(described.map(|(name, value)| (name, Packed::inline(&value))).collect())
            }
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
