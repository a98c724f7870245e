//! A task: its id, its kind, its edges and its policies.

use wf_proto::{NodeId, limits};

use super::{At, Dependency, Form, Lowering, Stage, fields::Fields, scalars::one_or_many};
use crate::{
    plan::{Body, EdgeKind, Name, Step},
    tree::{Entry, Tree},
};

const EXECUTORS: [&str; 3] = ["shell", "function", "prompt"];
const UNAVAILABLE_TYPES: [&str; 5] = ["workflow", "conditional", "parallel", "loop", "machine"];

impl Lowering {
    /// A task of a graph needs an id and may have edges. The body of a map has neither.
    pub(super) fn task(&mut self, tree: &Tree, parent: NodeId, in_graph: bool) -> Option<NodeId> {
        self.mapping(tree, "a task", |this, fields| {
            let depth = std::iter::successors(Some(parent), |&node| this.nodes[node].parent).count();
            if let Err(refusal) = limits::NESTING.check(depth) {
                fields.abandon();
                return this.fail(fields.span, refusal.message, "flatten the workflow");
            }
            let id = if in_graph { this.require(fields, "id", "NAME") } else { fields.take("id") };
            let node = this.add_node(Some(parent), id.map_or(fields.span, |id| id.span));
            this.nodes[node].id = id.and_then(|id| this.task_id(id, in_graph)).unwrap_or_default();

            this.nodes[node].inputs = this.inputs(node, fields.take("inputs"));
            this.nodes[node].outputs = this.task_outputs(node, fields.take("outputs"));
            match this.body(node, fields) {
                Some(body) => this.nodes[node].body = body,
                None => this.notes[node].broken = true,
            }
            this.check_aggregates(node, fields);
            for entry in one_or_many(fields.take("depends_on")) {
                this.dependency(node, entry);
            }
            this.nodes[node].when =
                fields.take("when").and_then(|when| this.expression(At(node, Stage::Gate), when));
            this.policies(node, fields);
            this.nodes[node].about = this.about(fields, &["name", "description", "metadata"]);
            this.refuse_unavailable(fields, &["skip_on", "cache", "pool", "worktree", "merge", "workflow"]);
            Some(node)
        })
    }

    fn task_id(&mut self, tree: &Tree, in_graph: bool) -> Option<Name> {
        let id = self.text(tree, "`id`")?;
        let is_plain =
            !id.is_empty() && id.len() <= 200 && id.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
        if !is_plain && (in_graph || !id.contains("{{")) {
            self.fail::<()>(
                tree.span,
                format!("`{id}` cannot be a task's id"),
                "use up to 200 letters, digits, `_`, `-` and `.`",
            );
        } else if !is_plain {
            self.unavailable::<()>(tree.span, "{{ … }}` in an `id");
        }
        Some(id)
    }

    fn body(&mut self, node: NodeId, fields: &mut Fields<'_>) -> Option<Body> {
        let executor = self.executor_entry(fields);
        let inferred = executor.map(|entry| &*entry.key).or(fields.entry("task").map(|_| "map"));
        let kind = match fields.take("type") {
            None => inferred,
            Some(tree) if tree.as_str().is_some_and(|word| UNAVAILABLE_TYPES.contains(&word)) => {
                fields.take_any(&[
                    "branches",
                    "join",
                    "task",
                    "until",
                    "max_iterations",
                    "initial",
                    "states",
                    "max_steps",
                ]);
                return self.unavailable(tree.span, tree.as_str()?);
            }
            Some(tree) => {
                let kinds = ["shell", "function", "prompt", "map"].map(|kind| (kind, kind));
                let Some(declared) = self.choice(tree, "a task type", &kinds) else {
                    fields.take_any(&["task", "iterator", "concurrency", "fail_fast"]);
                    return None;
                };
                match executor {
                    // The specification has no type for commands, so its users call them functions.
                    Some(entry) if declared == "function" && &*entry.key == "shell" => inferred,
                    Some(entry) if &*entry.key != declared => {
                        let message =
                            format!("this task has `type: {declared}`, but its executor is `{}`", entry.key);
                        let help = if declared == "map" {
                            "put the executor under `task:`"
                        } else {
                            "remove `type`; it may be left out"
                        };
                        return self.fail(entry.key_span, message, help);
                    }
                    None if declared != "map" => {
                        return self.fail(
                            tree.span,
                            format!("this task has no `{declared}`"),
                            format!("add `{declared}: …`"),
                        );
                    }
                    _ => Some(declared),
                }
            }
        };
        let at = At(node, Stage::Body);
        Some(match (kind, executor.map(|entry| &entry.value)) {
            (Some("shell"), Some(tree)) => Body::Step(Step::Shell(Box::new(self.shell(at, tree)?))),
            (Some("function"), Some(tree)) => Body::Step(Step::Function(Box::new(self.function(at, tree)?))),
            (Some("prompt"), Some(tree)) => Body::Step(Step::Prompt(Box::new(self.prompt(at, tree)?))),
            (Some(_), _) => Body::Map(Box::new(self.map(at, fields)?)),
            (None, _) => Body::Step(Step::Inputs),
        })
    }

    /// An executor stands on the task itself, or under `executor`.
    fn executor_entry<'t>(&mut self, fields: &mut Fields<'t>) -> Option<&'t Entry> {
        let mut found = fields.take_any(&EXECUTORS);
        if let Some(nested) = fields.take("executor") {
            self.mapping(nested, "an executor", |this, fields| {
                this.refuse_unavailable(fields, &["workflow"]);
                found.extend(fields.take_any(&EXECUTORS));
                Some(())
            });
        }
        self.only_one(&found)
    }

    fn dependency(&mut self, node: NodeId, tree: &Tree) -> Option<()> {
        let dependency = if tree.entries().is_none() {
            Dependency { task: self.text(tree, "a dependency")?, span: tree.span, kind: None }
        } else {
            self.mapping(tree, "a dependency", |this, fields| {
                let kinds = [
                    ("data", EdgeKind::Data),
                    ("execution", EdgeKind::Order),
                    ("optional", EdgeKind::Optional),
                ];
                let kind =
                    fields.take("type").and_then(|tree| this.choice(tree, "a dependency type", &kinds));
                let outputs = one_or_many(fields.take("outputs"));
                this.refuse_unavailable(fields, &["condition"]);
                let id = this.require(fields, "task", "ID")?;
                let task = this.text(id, "`task`")?;
                for output in outputs {
                    let path =
                        ["tasks", &task, "outputs", &this.text(output, "an output")?].map(str::to_owned);
                    this.mention(At(node, Stage::Body), Form::Source, path.into(), output.span);
                }
                Some(Dependency { task, span: id.span, kind })
            })?
        };
        self.notes[node].depends_on.push(dependency);
        Some(())
    }

    fn policies(&mut self, node: NodeId, fields: &mut Fields<'_>) {
        let (mut retry, mut timeout, mut on_error) =
            (self.retry(fields), self.timeout(fields), self.on_error(fields));
        match (&self.nodes[node].body, fields.entry("retry")) {
            (Body::Map(_), Some(entry)) => {
                self.fail::<()>(
                    entry.key_span,
                    "a map is not retried as a whole",
                    "move `retry` under `task:`, to retry each item",
                );
            }
            (Body::Map(_) | Body::Step(Step::Inputs), _) => {}
            _ => {
                retry = retry.or_else(|| self.file.retry.clone());
                timeout = timeout.or(self.file.timeout);
                on_error = on_error.or_else(|| Some(self.file.on_error.clone()));
            }
        }
        let node = &mut self.nodes[node];
        (node.retry, node.timeout, node.on_error) = (retry, timeout, on_error.unwrap_or_default());
    }
}
