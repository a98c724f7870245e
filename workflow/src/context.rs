//! The values that a task's templates and expressions see.

use std::{path::Path, sync::Arc};

use wf_proto::{ErrorCode, Object, Phase, TaskError, Value};

use crate::{
    Expression, Templated, file_input,
    plan::{Input, Local, Node, Source},
};

/// What is known where a phase is evaluated, beyond its scope.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub path: &'a str,
    pub attempt: u32,
    pub key_seed: u64,
    /// The workflow's folder. Only a worker has one.
    pub folder: &'a Path,
    pub env: fn(&str) -> Option<String>,
}

impl Site<'_> {
    /// The same through retries and plain resumes, and different for every task and run.
    pub fn idempotency_key(&self) -> String {
        let hash = wf_proto::Hash::of(format!("{} {}", self.key_seed, self.path).as_bytes());
        hash.as_str()[..32].to_owned()
    }
}

#[derive(Clone)]
pub struct Context {
    scope: Value,
    root: Arc<Object>,
    inputs: Arc<Object>,
}

impl Context {
    /// Resolves the inputs of `phase`, in order, so that each can read those before it.
    pub fn new(node: &Node, phase: &Phase, scope: Value, site: Site<'_>) -> Result<Self, TaskError> {
        let reads = node.reads_of(phase);
        let mut root = scope.as_object().cloned().unwrap_or_default();
        let locals = root.swap_remove("locals");
        if let Some(workflow) = scope.get("workflow") {
            root.insert("run".into(), workflow.clone());
        }
        if !reads.env.is_empty() {
            let captured = scope.get("env").and_then(Value::as_object).cloned().unwrap_or_default();
            let own = reads.env.iter().filter_map(|name| Some((name.clone(), (site.env)(name)?.into())));
            root.insert("env".into(), captured.into_iter().chain(own).collect::<Object>().into());
        }
        if reads.current {
            let current = [
                ("task_id", site.path.into()),
                ("attempt", site.attempt.into()),
                ("idempotency_key", site.idempotency_key().into()),
            ];
            root.insert("current".into(), Value::object(current));
        }
        // `inputs` also holds the inputs of enclosing maps that are read here.
        let mut visible = Object::new();
        for (name, value) in locals.iter().filter_map(Value::as_object).flatten() {
            if matches!(reads.locals.get(name), Some(Local::Input(_))) {
                visible.insert(name.clone(), value.clone());
            }
        }
        root.insert("inputs".into(), visible.into());
        root.extend(
            locals
                .iter()
                .filter_map(Value::as_object)
                .flatten()
                .map(|(name, value)| (name.clone(), value.clone())),
        );

        let mut context = Self { scope, root: Arc::new(root), inputs: Arc::default() };
        let mut sees_current = reads.current && !reads.locals.contains_key("current");
        let mut sees_inputs = !reads.locals.contains_key("inputs");
        for input in node.inputs_of(phase) {
            let value = context
                .resolve(input, site)
                .map_err(|error| error.within(format_args!("input `{}`", input.name)))?;
            sees_current &= &*input.name != "current";
            sees_inputs &= &*input.name != "inputs";
            context.define(input, value, sees_inputs, sees_current);
        }
        Ok(context)
    }

    fn define(&mut self, input: &Input, value: Value, sees_inputs: bool, sees_current: bool) {
        Arc::make_mut(&mut self.inputs).insert(input.name.clone(), value.clone());
        let root = Arc::make_mut(&mut self.root);
        if let Some(Value::Object(inputs)) = root.get_mut("inputs").filter(|_| sees_inputs) {
            Arc::make_mut(inputs).insert(input.name.clone(), value.clone());
        }
        if let Some(Value::Object(current)) = root.get_mut("current").filter(|_| sees_current) {
            Arc::make_mut(current).insert("inputs".into(), Value::Object(self.inputs.clone()));
        }
        root.insert(input.name.clone(), value);
    }

    pub(crate) fn set(&mut self, name: &str, value: Value) {
        Arc::make_mut(&mut self.root).insert(name.into(), value);
    }

    /// In a sequence's turn, whether the step before it completed.
    pub(crate) fn follows_success(&self) -> bool {
        self.scope.get("completed") == Some(&Value::Bool(true))
    }

    /// The values of the inputs that are marked `sensitive`.
    pub fn sensitive(&self, node: &Node) -> impl Iterator<Item = Value> {
        node.inputs
            .iter()
            .filter(|input| input.sensitive)
            .filter_map(|input| self.inputs.get(&input.name).cloned())
    }

    /// The value of an optional field. Null leaves it unset too.
    pub fn field(&self, field: Option<&Templated>, name: &str) -> Result<Option<Value>, TaskError> {
        let value = field.map_or(Ok(None), |field| field.optional(&self.root()));
        Ok(value.map_err(|error| error.within(format_args!("`{name}`")))?.filter(|value| !value.is_null()))
    }

    /// What `$` is.
    pub fn root(&self) -> Value {
        Value::Object(self.root.clone())
    }

    /// The task's own inputs.
    pub fn inputs(&self) -> &Arc<Object> {
        &self.inputs
    }

    fn resolve(&self, input: &Input, site: Site<'_>) -> Result<Value, TaskError> {
        let found = match &input.source {
            Source::Literal(literal) if input.optional => literal.optional(&self.root())?,
            Source::Literal(literal) => Some(literal.required(&self.root())?),
            Source::Expression(expression) => expression.evaluate(&self.root())?,
            Source::Parameter { name, path } => {
                let value = self.scope.get("parameters").and_then(|parameters| parameters.get(name));
                part_of(value.filter(|value| !value.is_null()), path.as_ref(), input)?
            }
            Source::TaskOutput { task, output, path } => {
                let outputs = self.scope.get("tasks").and_then(|tasks| tasks.get(task)?.get("outputs"));
                // A task that completed always has `result`; one that did not has no outputs at all.
                let completed = outputs.and_then(Value::as_object).filter(|outputs| !outputs.is_empty());
                if let Some(outputs) =
                    completed.filter(|outputs| !input.optional && !outputs.contains_key(output))
                {
                    let names: Vec<&str> = outputs.keys().take(20).map(|name| &**name).collect();
                    let message =
                        format!("the task `{task}` gave no `{output}`, only `{}`", names.join("`, `"));
                    return Err(ErrorCode::InvalidInput.because(message));
                }
                part_of(completed.and_then(|outputs| outputs.get(output)), path.as_ref(), input)?
            }
            Source::Argument => self.scope.get("arguments").and_then(|given| given.get(&input.name)).cloned(),
            Source::File(file) => match file_input::read(file, &self.root(), site.folder) {
                Err(error) if input.optional && error.code == ErrorCode::NotFound => None,
                read => Some(read?),
            },
        };
        let value = found.filter(|value| !value.is_null()).unwrap_or_else(|| input.default.clone());
        let invalid = |cause: String| {
            ErrorCode::InvalidInput.because(if input.sensitive {
                crate::parameters::HIDDEN_CAUSE.into()
            } else {
                cause
            })
        };
        if let Some(schema) = input.schema.as_ref().filter(|_| !(input.optional && value.is_null())) {
            schema.check(&value).map_err(invalid)?;
        }
        for rule in input.rules.iter().filter(|_| !value.is_null()) {
            rule.check(&input.name, &value, &Value::Null).map_err(invalid)?;
        }
        Ok(value)
    }
}

impl Node {
    /// The templated id. It is only a name, so a value that it lacks fails nothing.
    pub fn label(&self, context: &Context) -> Option<String> {
        self.label.as_ref()?.render(&context.root()).ok()
    }
}

fn part_of(
    value: Option<&Value>,
    path: Option<&Expression>,
    input: &Input,
) -> Result<Option<Value>, TaskError> {
    let (Some(value), Some(path)) = (value, path) else { return Ok(value.cloned()) };
    match path.evaluate(value)? {
        None if !input.optional => {
            Err(ErrorCode::InvalidInput.because(format!("nothing is at the path `{}`", path.source())))
        }
        found => Ok(found),
    }
}
