//! A task: its id, its kind and its edges.

use wf_proto::{NodeId, Pool, limits};

use super::{At, Dependency, Form, Lowering, Role, Stage, fields::Fields, scalars::one_or_many};
use crate::{
    plan::{Body, EdgeKind, Name, Step},
    tree::{Entry, Shape, Tree},
};

const EXECUTORS: [&str; 4] = ["shell", "function", "prompt", "workflow"];

/// Each of the other kinds of task, with the keys that only such a task has.
const CONSTRUCTS: [(&str, &[&str]); 5] = [
    ("parallel", &["join", "branches"]),
    ("conditional", &["branches"]),
    ("machine", &["states", "initial", "max_steps"]),
    ("loop", &["until", "max_iterations", "task", "accumulator"]),
    ("map", &["task", "iterator", "concurrency", "fail_fast"]),
];

impl Lowering {
    /// A task of a graph needs an id. The body of a map, loop or state does not.
    pub(super) fn task(&mut self, tree: &Tree, parent: NodeId, in_graph: bool) -> Option<NodeId> {
        let errors_before = self.diagnostics.errors;
        let node = self.mapping(tree, "a task", |this, fields| {
            let depth = std::iter::successors(Some(parent), |&node| this.nodes[node].parent).count();
            if let Err(refusal) = limits::NESTING.check(depth) {
                fields.abandon();
                return this.fail(fields.span, refusal.message, "flatten the workflow");
            }
            let id = if in_graph { this.require(fields, "id", "NAME") } else { fields.take("id") };
            let node = this.add_node(Some(parent), id.map_or(fields.span, |id| id.span));
            this.nodes[node].id = id.and_then(|id| this.task_id(node, id, in_graph)).unwrap_or_default();

            this.nodes[node].inputs = this.inputs(node, fields.take("inputs"));
            this.nodes[node].outputs = this.task_outputs(node, fields.take("outputs"));
            this.nodes[node].pool = this.pool(fields).unwrap_or_else(|| this.nodes[parent].pool.clone());
            this.nodes[node].cache = this.cache(parent, fields);
            this.policies_before_body(node, fields);
            match this.body(node, fields, in_graph) {
                Some(body) => this.nodes[node].body = body,
                None => this.notes[node].broken = true,
            }
            this.apply_kinds(node);
            this.check_aggregates(node, fields);
            for entry in one_or_many(fields.take("depends_on")) {
                this.dependency(node, entry, in_graph);
            }
            for entry in one_or_many(fields.take("skip_on")) {
                this.refer(node, Role::SkipOn, entry);
            }
            this.nodes[node].when =
                fields.take("when").and_then(|when| this.expression(At(node, Stage::Gate), when));
            this.policies_after_body(node, fields);
            this.nodes[node].about = this.about(fields, &["name", "description", "metadata"]);
            this.nodes[node].section = this.translated(fields, "section");
            this.nodes[node].worktree = this.worktree(node, fields).map(Box::new);
            Some(node)
        })?;
        self.notes[node].has_errors = self.diagnostics.errors > errors_before;
        Some(node)
    }

    fn pool(&mut self, fields: &mut Fields<'_>) -> Option<Pool> {
        let tree = fields.take("pool")?;
        self.text(tree, "`pool`")?
            .parse()
            .map(Some)
            .unwrap_or_else(|cause| self.fail(tree.span, cause, "name it as `wf worker --pool` does"))
    }

    fn task_id(&mut self, node: NodeId, tree: &Tree, in_graph: bool) -> Option<Name> {
        let id = self.text(tree, "`id`")?;
        if !in_graph {
            // Its path is `each[3]` whatever it is called, so this is only a name to show.
            self.nodes[node].label =
                self.template(At(node, Stage::Body), &id, tree.span, false).map(Box::new);
        } else if id.is_empty()
            || id.len() > 200
            || !id.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
        {
            self.fail::<()>(
                tree.span,
                format!("`{id}` cannot be a task's id"),
                "use up to 200 letters, digits, `_`, `-` and `.`",
            );
        }
        Some(id)
    }

    fn body(&mut self, node: NodeId, fields: &mut Fields<'_>, in_graph: bool) -> Option<Body> {
        let executor = self.executor_entry(fields);
        let asks_input = executor.is_none() && self.prompt_input(node).is_some();
        if asks_input && fields.take("type").and_then(Tree::as_str) == Some("prompt") {
            let nothing = Tree { span: fields.span, shape: Shape::Mapping(Vec::new()) };
            return Some(Body::Step(Step::Prompt(Box::new(self.prompt(At(node, Stage::Body), &nothing)?))));
        }
        let kind = self.kind(fields, executor).filter(|kind| {
            let names_others = ["parallel", "conditional"].contains(kind);
            let help =
                "put it and those tasks in a workflow file, and make that the body: `task: {workflow: FILE}`";
            in_graph
                || !names_others
                || self
                    .fail(
                        fields.span,
                        format!("a {kind} names tasks beside it, and here there are none"),
                        help,
                    )
                    .unwrap_or(false)
        });
        let at = At(node, Stage::Body);
        Some(match (kind, executor.map(|entry| &entry.value)) {
            (None, _) => {
                CONSTRUCTS.iter().for_each(|(_, keys)| drop(fields.take_any(keys)));
                return None;
            }
            (Some("shell"), Some(tree)) => Body::Step(Step::Shell(Box::new(self.shell(at, tree)?))),
            (Some("function"), Some(tree)) => Body::Step(Step::Function(Box::new(self.function(at, tree)?))),
            (Some("prompt"), Some(tree)) => Body::Step(Step::Prompt(Box::new(self.prompt(at, tree)?))),
            (Some("workflow"), Some(tree)) => Body::Graph(Box::new(self.nested_workflow(node, tree)?)),
            (Some("map"), _) => Body::Map(Box::new(self.map(at, fields)?)),
            (Some("loop"), _) => Body::Machine(Box::new(self.repeat(node, fields)?)),
            (Some("machine"), _) => Body::Machine(Box::new(self.machine(node, fields)?)),
            (Some("conditional"), _) => Body::Choice(self.conditional(at, fields)?),
            (Some("parallel"), _) => Body::Join(self.parallel(node, fields)?),
            _ => Body::Step(Step::Inputs),
        })
    }

    /// What `type` says, or else what the task's keys show.
    fn kind(&mut self, fields: &mut Fields<'_>, executor: Option<&Entry>) -> Option<&'static str> {
        let executed = executor.and_then(|entry| EXECUTORS.into_iter().find(|kind| *kind == &*entry.key));
        let Some(tree) = fields.take("type") else {
            let has = |key| fields.entry(key).is_some();
            let chooses = fields.entry("branches").is_some_and(|entry| {
                one_or_many(Some(&entry.value)).iter().any(|branch| branch.get("then").is_some())
            });
            let shown = [
                (chooses, "conditional"),
                (has("branches"), "parallel"),
                (has("states"), "machine"),
                (has("until") || has("max_iterations"), "loop"),
                (has("task"), "map"),
            ];
            return executed
                .or(shown.into_iter().find_map(|(shows, kind)| shows.then_some(kind)))
                .or(Some("inputs"));
        };
        let kinds: Vec<_> =
            EXECUTORS.into_iter().chain(CONSTRUCTS.map(|(kind, _)| kind)).map(|kind| (kind, kind)).collect();
        match (self.choice(tree, "a task type", &kinds)?, executor) {
            // The specification has no type for commands, so its users call them functions.
            ("function", _) if executed == Some("shell") => executed,
            (declared, Some(entry)) if executed != Some(declared) => {
                let help = if ["map", "loop"].contains(&declared) {
                    "put the executor under `task:`"
                } else {
                    "remove `type`; it may be left out"
                };
                self.fail(
                    entry.key_span,
                    format!("this task has `type: {declared}`, but its executor is `{}`", entry.key),
                    help,
                )
            }
            (declared, None) if EXECUTORS.contains(&declared) => {
                self.fail(tree.span, format!("this task has no `{declared}`"), format!("add `{declared}: …`"))
            }
            (declared, _) => Some(declared),
        }
    }

    /// An executor stands on the task itself, or under `executor`.
    fn executor_entry<'t>(&mut self, fields: &mut Fields<'t>) -> Option<&'t Entry> {
        let mut found = fields.take_any(&EXECUTORS);
        if let Some(nested) = fields.take("executor") {
            self.mapping(nested, "an executor", |_, fields| {
                found.extend(fields.take_any(&EXECUTORS));
                Some(())
            });
        }
        self.only_one(&found)
    }

    fn dependency(&mut self, node: NodeId, tree: &Tree, in_graph: bool) -> Option<()> {
        let dependency = if tree.entries().is_none() {
            Dependency {
                task: self.text(tree, "a dependency")?,
                span: tree.span,
                kind: None,
                condition: None,
            }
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
                let condition = fields.take("condition").and_then(|tree| match in_graph {
                    true => this.expression(At(node, Stage::Conditions), tree),
                    false => this.fail(
                        tree.span,
                        "all items wait for the same tasks",
                        "move this dependency to the task around it",
                    ),
                });
                let id = this.require(fields, "task", "ID")?;
                let task = this.text(id, "`task`")?;
                for output in outputs {
                    let path =
                        ["tasks", &task, "outputs", &this.text(output, "an output")?].map(str::to_owned);
                    this.mention(At(node, Stage::Listed), Form::Source, path.into(), output.span);
                }
                let kind = kind.or((!outputs.is_empty()).then_some(EdgeKind::Data));
                Some(Dependency { task, span: id.span, kind, condition })
            })?
        };
        self.notes[node].depends_on.push(dependency);
        Some(())
    }
}
