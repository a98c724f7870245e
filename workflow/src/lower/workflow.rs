//! The top level of a workflow file.

use std::path::Path;

use wf_proto::{NodeId, Value, limits};

use super::{
    At, FileScope, Lowering, Stage,
    fields::{Fields, Named},
    scalars::one_or_many,
};
use crate::{
    Schema,
    plan::{Body, Graph, Parameter},
    source::Span,
    tree::{Shape, Tree},
};

const EXAMPLE: &str = "add at least one task, such as `tasks: [{id: hello, shell: echo hello}]`";

impl Lowering {
    /// Lowers the root, and returns where its parameters are declared.
    pub fn workflow(&mut self, tree: &Tree, file: &Path, folder: &Path) -> Vec<Span> {
        let node = self.add_node(None, tree.span);
        self.file =
            FileScope { folder: file.parent().unwrap_or(Path::new("")).to_owned(), ..FileScope::default() };
        let name = file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let mut graph = Graph { name, folder: folder.to_owned(), ..Graph::default() };
        let mut parameter_spans = Vec::new();
        if tree.is_null() {
            self.fail::<()>(tree.span, format!("{} is empty", file.display()), EXAMPLE);
        } else {
            self.mapping(tree, "a workflow", |this, fields| {
                this.header(node, fields, &mut graph);
                for named in this.named(fields.take("parameters"), "parameter") {
                    graph.parameters.push(this.parameter(&named));
                    parameter_spans.push(named.span);
                }
                graph.tasks = this.tasks(node, fields);
                this.nodes[node].outputs =
                    this.workflow_outputs(At(node, Stage::Close), fields.take("outputs"));
                this.refuse_unavailable(fields, &["hooks", "budget", "triggers"]);
                Some(())
            });
        }
        self.nodes[node].body = Body::Graph(Box::new(graph));
        parameter_spans
    }

    fn header(&mut self, node: NodeId, fields: &mut Fields<'_>, graph: &mut Graph) {
        if let Some(version) = fields.take("version") {
            self.choice(
                version,
                "a version of the workflow language",
                &[("1.0", ()), ("1", ()), ("1.0.0", ())],
            );
        }
        if let Some(metadata) = fields.take("metadata") {
            self.mapping(metadata, "`metadata`", |this, fields| {
                if let Some(name) = this.text_field(fields, "name") {
                    graph.name = name.to_string();
                }
                this.nodes[node].about = this.about(fields, &["description"]);
                Some(())
            });
        }
        self.shared_schemas(fields.take("schemas"));
        if let Some(defaults) = fields.take("defaults") {
            self.mapping(defaults, "`defaults`", |this, fields| {
                this.file.retry = this.retry(fields);
                this.file.timeout = this.timeout(fields);
                this.file.on_error = this.on_error(fields).unwrap_or_default();
                Some(())
            });
        }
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
        if let Err(refusal) = limits::TASKS.check(tasks.len()) {
            self.fail::<()>(fields.span, refusal.message, "a `map` runs one task over any number of items");
            return Vec::new();
        }
        let nodes: Vec<NodeId> = tasks.iter().filter_map(|task| self.task(task, graph, true)).collect();
        nodes.iter().enumerate().for_each(|(position, &node)| self.nodes[node].position = position);
        nodes
    }

    fn parameter(&mut self, named: &Named<'_>) -> Parameter {
        let mut parameter = Parameter {
            name: named.name.clone(),
            schema: None,
            required: true,
            default: Value::Null,
            description: None,
        };
        if !named.is_listed && named.value.entries().is_none() {
            parameter.schema = self.schema(named.value);
            return parameter;
        }
        self.mapping(named.value, "a parameter", |this, fields| {
            fields.take("name");
            parameter.schema = fields.take("type").and_then(|tree| this.schema(tree));
            parameter.description = this.text_field(fields, "description").map(|text| text.to_string());
            let default = fields.take_even_null("default");
            parameter.required = this.flag(fields, "required").unwrap_or(true) && default.is_none();
            parameter.default = this.default_value(default, parameter.schema.as_ref());
            this.refuse_unavailable(fields, &["sensitive", "validate"]);
            Some(())
        });
        parameter
    }

    /// A `default`, checked against the type that it stands beside.
    pub(super) fn default_value(&mut self, tree: Option<&Tree>, schema: Option<&Schema>) -> Value {
        let Some(tree) = tree.filter(|tree| !tree.is_null()) else { return Value::Null };
        let wants_text = schema.is_some_and(|schema| schema.part().types() == ["string"]);
        let value = match tree.shape {
            Shape::Scalar(_) if wants_text => self.text(tree, "`default`").into(),
            _ => tree.to_value(),
        };
        if let Some(Err(cause)) = schema.map(|schema| schema.check(&value)) {
            self.fail::<()>(
                tree.span,
                format!("this default does not fit its type: {cause}"),
                "change the default or the type",
            );
        }
        value
    }
}
