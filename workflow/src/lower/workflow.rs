//! The top level of a workflow file, nested or not.

use std::{
    path::{Path, PathBuf},
    rc::Rc,
};

use wf_proto::{NodeId, Value, limits};

use super::{At, FileScope, Lowering, Role, Stage, fields::Fields, front_ends, scalars::one_or_many};
use crate::{
    diagnostic::Diagnostic,
    kinds::InputKind,
    library::templates,
    package,
    plan::{Body, Graph, Tool},
    source::Span,
    tree::{Shape, Tree},
};

const EXAMPLE: &str = "add at least one task, such as `tasks: [{id: hello, shell: echo hello}]`";
/// Where `ref` looks first, from the project's root.
pub const LIBRARY: &str = ".wf/workflows";

impl Lowering {
    /// Lowers the root, and returns where its parameters are declared.
    pub fn root_workflow(&mut self, file: &Path) -> Option<Vec<Span>> {
        if self.library.choices.workflow.is_some() && !package::is_package(file) {
            let message =
                format!("--workflow picks one of a graph package's, and {} is no package", file.display());
            return self.report(Diagnostic::error(message).help("leave it out"));
        }
        let tree = self.read_workflow(file, None)?;
        let node = self.add_node(None, tree.span);
        let (graph, about, parameter_spans) = self.workflow(node, &tree, file);
        (self.nodes[node].body, self.nodes[node].about) = (Body::Graph(Box::new(graph)), about);
        Some(parameter_spans)
    }

    /// The executor `workflow`.
    pub(super) fn nested_workflow(&mut self, node: NodeId, tree: &Tree) -> Option<Graph> {
        let (file, span) = match tree.entries() {
            None => (self.path(tree)?, tree.span),
            Some(_) => self.mapping(tree, "`workflow`", |this, fields| {
                let entries = fields.take_any(&["file", "ref"]);
                let entry = this.only_one(&entries).or_else(|| {
                    this.fail(fields.span, "this names no workflow", "add `file: FILE` or `ref: NAME`")
                })?;
                let file = if &*entry.key == "file" {
                    this.path(&entry.value)
                } else {
                    this.library_file(&entry.value)
                };
                Some((file?, entry.value.span))
            })?,
        };
        let real = file.canonicalize().unwrap_or_else(|_| file.clone());
        if let Some(cycle) = front_ends::cycle(&self.open_files, &real, &file) {
            return self.report(cycle.at(span));
        }
        let tree = self.read_workflow(&file, Some(span))?;
        let graph = self.workflow(node, &tree, &file).0;
        self.check_arguments(node, &graph, span);
        Some(graph)
    }

    fn library_file(&mut self, tree: &Tree) -> Option<PathBuf> {
        let (name, library) = (self.text(tree, "`ref`")?, self.root.join(LIBRARY));
        let is_yaml = |path: &PathBuf| path.extension().is_some_and(|end| end == "yaml" || end == "yml");
        let mut files: Vec<PathBuf> = library
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .filter(is_yaml)
            .collect();
        files.sort();
        files.extend(templates::all(&self.root).into_values());
        let found = files.iter().find(|file| file.file_stem().is_some_and(|stem| *stem == *name));
        let here = std::env::current_dir().unwrap_or_default();
        found.map(|file| file.strip_prefix(&here).unwrap_or(file).to_owned()).or_else(|| {
            let diagnostic = Diagnostic::error(format!(
                "{LIBRARY} has no workflow `{name}`, and no template has that name"
            ))
            .at(tree.span);
            let diagnostic =
                diagnostic.suggest(&name, files.iter().filter_map(|file| file.file_stem()?.to_str()));
            self.report(diagnostic.or_help(format!("save it as {LIBRARY}/{name}.yaml, or name it by `file`")))
        })
    }

    /// A nested workflow's parameters are its task's inputs.
    fn check_arguments(&mut self, node: NodeId, graph: &Graph, span: Span) {
        let (inputs, parameters) = (&self.nodes[node].inputs, &graph.parameters);
        for (input, &span) in inputs
            .iter()
            .zip(&self.notes[node].input_spans)
            .filter(|(input, _)| input.of_kind(InputKind::UserApproval).is_none())
            .filter(|(input, _)| !parameters.iter().any(|known| known.name == input.name))
        {
            let diagnostic =
                Diagnostic::error(format!("`{}` has no parameter `{}`", graph.name, input.name)).at(span);
            let diagnostic = diagnostic.suggest(&input.name, parameters.iter().map(|known| &*known.name));
            self.diagnostics.push(diagnostic.or_help("declare it there, or remove it here"));
        }
        let is_given = |name: &str| {
            crate::closest(name, inputs.iter().map(|input| &*input.name))
                .is_some_and(|near| near == name || !parameters.iter().any(|known| &*known.name == near))
        };
        for missing in parameters.iter().filter(|parameter| parameter.required && !is_given(&parameter.name))
        {
            let message = format!("`{}` needs the parameter `{}`", graph.name, missing.name);
            self.diagnostics.push(Diagnostic::error(message).at(span).help("add it to this task's `inputs`"));
        }
    }

    /// Also returns what describes the workflow, and where its parameters are declared.
    fn workflow(&mut self, node: NodeId, tree: &Tree, file: &Path) -> (Graph, Value, Vec<Span>) {
        // A package names its files from the project's root.
        let paths_from = if package::is_package(file) { self.root.clone() } else { file.to_owned() };
        let scope = FileScope {
            folder: templates::working_folder(&paths_from).to_owned(),
            is_translated: front_ends::is_translated(file),
            ..FileScope::default()
        };
        let outer = std::mem::replace(&mut self.file, scope);
        self.open_files.push((file.canonicalize().unwrap_or_else(|_| file.to_owned()), file.to_owned()));
        let mut graph = Graph::new(
            file.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
            self.folder_from_root(&paths_from),
        );
        if self.file.is_translated {
            graph.file = package::root_of(file).canonicalize().ok().filter(|real| real.to_str().is_some());
        }
        let (mut about, mut parameter_spans) = (Value::Null, Vec::new());
        if tree.is_null() {
            self.fail::<()>(tree.span, format!("{} is empty", file.display()), EXAMPLE);
        } else if tree.get("prompt_contract").is_some() {
            let help =
                format!("a task uses it, and so checks it, with `prompt: {{contract: {}}}`", file.display());
            self.fail::<()>(tree.span, "this is a prompt contract, not a workflow", help);
        } else {
            self.mapping(tree, "a workflow", |this, fields| {
                about = this.header(fields, &mut graph);
                for named in this.named(fields.take("parameters"), "parameter") {
                    graph.parameters.push(this.parameter(&named));
                    parameter_spans.push(named.span);
                }
                graph.tasks = this.tasks(node, fields);
                graph.outputs = this.workflow_outputs(At(node, Stage::Close), fields.take("outputs"));
                graph.budget = this.budget(fields).unwrap_or_default();
                graph.triggers = this.triggers(node, &graph, fields.take("triggers"));
                this.mapping(fields.take("hooks")?, "`hooks`", |this, fields| {
                    for (key, role) in [
                        ("on_start", Role::OnStart),
                        ("on_complete", Role::OnComplete),
                        ("on_failure", Role::OnFailure),
                    ] {
                        fields.take(key).and_then(|tree| this.refer(node, role, tree));
                    }
                    Some(())
                })
            });
        }
        self.open_files.pop();
        self.file = outer;
        (graph, about, parameter_spans)
    }

    fn header(&mut self, fields: &mut Fields<'_>, graph: &mut Graph) -> Value {
        if let Some(version) = fields.take("version") {
            self.choice(
                version,
                "a version of the workflow language",
                &[("1.0", ()), ("1", ()), ("1.0.0", ())],
            );
        }
        self.shared_schemas(fields.take("schemas"));
        if let Some(defaults) = fields.take("defaults") {
            self.mapping(defaults, "`defaults`", |this, fields| {
                this.file.retry = this.retry(fields);
                this.file.timeout = this.timeout(fields);
                this.file.on_error = fields.take("on_error").cloned().map(Rc::new);
                Some(())
            });
        }
        let about = fields.take("metadata").and_then(|metadata| {
            self.mapping(metadata, "`metadata`", |this, fields| {
                if let Some(name) = this.text_field(fields, "name") {
                    graph.name = name.to_string();
                }
                Some(this.about(fields, &["description"]))
            })
        });
        about.unwrap_or_default()
    }

    /// What describes a workflow or task to people: the text fields `keys`, and `tags`.
    pub(super) fn about(&mut self, fields: &mut Fields<'_>, keys: &[&'static str]) -> Value {
        let mut about: Vec<(&str, Value)> = Vec::new();
        for &key in keys {
            let value = if key == "metadata" {
                fields.take(key).map(Tree::to_value)
            } else {
                self.text_field(fields, key).map(Value::from)
            };
            about.extend(value.map(|value| (key, value)));
        }
        if let tags @ [_, ..] = one_or_many(fields.take("tags")) {
            about.push((
                "tags",
                tags.iter().filter_map(|tag| self.text(tag, "a tag")).map(Value::from).collect(),
            ));
        }
        if about.is_empty() { Value::Null } else { Value::object(about) }
    }

    fn tasks(&mut self, graph: NodeId, fields: &mut Fields<'_>) -> Vec<NodeId> {
        let tree = fields.take("tasks");
        let tasks = tree.map(|tree| self.list(tree, "`tasks`")).unwrap_or_default();
        if tree.is_none_or(|tree| matches!(&tree.shape, Shape::List(tasks) if tasks.is_empty())) {
            self.fail::<()>(
                tree.map_or(fields.span, |tree| tree.span),
                "this workflow has no tasks",
                EXAMPLE,
            );
        }
        // Those of nested workflows count each time that they are used.
        if let Err(refusal) = limits::TASKS.check(self.nodes.len() - 1 + tasks.len()) {
            self.fail::<()>(fields.span, refusal.message, "a `map` runs one task over any number of items");
            fields.abandon();
            return Vec::new();
        }
        let ids = tasks.iter().filter_map(|task| task.get("id")?.as_str());
        self.file.tool_like_ids = ids.filter(|id| Tool::is_foreign_name(id)).map(str::to_owned).collect();
        self.nodes.reserve(tasks.len());
        self.notes.reserve(tasks.len());
        let nodes: Vec<NodeId> = tasks.iter().filter_map(|task| self.task(task, graph, true)).collect();
        nodes.iter().enumerate().for_each(|(position, &node)| self.nodes[node].position = position);
        nodes
    }
}
