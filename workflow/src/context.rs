//! The values that a task's templates and expressions see.

use std::{path::Path, sync::Arc};

use wf_proto::{ErrorCode, Object, Phase, TaskError, Value, model::Attachment};

use crate::{
    Expression, Templated, file_input,
    plan::{Input, Local, Name, Node, Source},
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
    /// Whether `inputs` and `current` are still the context's own, and not hidden by an input.
    sees: (bool, bool),
    /// For the model.
    pub attachments: Vec<Attachment>,
}

impl Context {
    /// Resolves the inputs of `phase`, in order, so that each can read those before it.
    pub fn new(node: &Node, phase: &Phase, scope: Value, site: Site<'_>) -> Result<Self, TaskError> {
        let mut context = Self::before_inputs(node, phase, scope, site);
        for input in node.inputs_of(phase) {
            let value = context.find(input, site).and_then(|found| input.accept(found));
            context.define(&input.name, value.map_err(|error| input.at_fault(error))?);
        }
        Ok(context)
    }

    /// For a worker, which finds and defines the inputs itself.
    pub fn before_inputs(node: &Node, phase: &Phase, scope: Value, site: Site<'_>) -> Self {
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

        let sees =
            (!reads.locals.contains_key("inputs"), reads.current && !reads.locals.contains_key("current"));
        Self { scope, root: Arc::new(root), inputs: Arc::default(), sees, attachments: Vec::new() }
    }

    /// Adds an input.
    pub fn define(&mut self, name: &Name, value: Value) {
        self.sees = (self.sees.0 && &**name != "inputs", self.sees.1 && &**name != "current");
        Arc::make_mut(&mut self.inputs).insert(name.clone(), value.clone());
        let root = Arc::make_mut(&mut self.root);
        if let Some(Value::Object(inputs)) = root.get_mut("inputs").filter(|_| self.sees.0) {
            Arc::make_mut(inputs).insert(name.clone(), value.clone());
        }
        if let Some(Value::Object(current)) = root.get_mut("current").filter(|_| self.sees.1) {
            Arc::make_mut(current).insert("inputs".into(), Value::Object(self.inputs.clone()));
        }
        root.insert(name.clone(), value);
    }

    /// What `$` is in the fields of an output: with those of `late` that no input or item hides.
    pub fn root_for_output(&self, node: &Node, late: &[(&str, Value)]) -> Value {
        let mut root = (*self.root).clone();
        for (name, value) in late {
            let is_late = matches!(node.reads.start.locals.get(*name), Some(Local::Late | Local::Error));
            root.extend(is_late.then(|| ((*name).into(), value.clone())));
        }
        root.into()
    }

    pub fn set(&mut self, name: &str, value: Value) {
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

    /// What the input's source has, unless it is of a kind that a worker fetches.
    pub fn find(&self, input: &Input, site: Site<'_>) -> Result<Option<Value>, TaskError> {
        Ok(match &input.source {
            Source::Kind(_) => return Err(ErrorCode::Internal.because("only a worker can fetch it")),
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
        })
    }
}

impl Input {
    pub fn at_fault(&self, error: TaskError) -> TaskError {
        error.within(format_args!("input `{}`", self.name))
    }

    /// Checks what its source gave, or its default.
    pub fn accept(&self, found: Option<Value>) -> Result<Value, TaskError> {
        let value = found.filter(|value| !value.is_null()).unwrap_or_else(|| self.default.clone());
        let invalid = |cause: String| {
            ErrorCode::InvalidInput.because(if self.sensitive {
                crate::parameters::HIDDEN_CAUSE.into()
            } else {
                cause
            })
        };
        if let Some(schema) = self.schema.as_ref().filter(|_| !(self.optional && value.is_null())) {
            schema.check(&value).map_err(invalid)?;
        }
        for rule in self.rules.iter().filter(|_| !value.is_null()) {
            rule.check(&self.name, &value, &Value::Null).map_err(invalid)?;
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
