//! What a name means where it is written.
//!
//! A task's own inputs come first, then what enclosing tasks provide, then the run's context.

use std::ops::Range;

use wf_proto::{NodeId, environment::is_provider_key};

use crate::{
    Diagnostics, Plan,
    diagnostic::Diagnostic,
    kinds::OutputKind,
    lower::{Form, Mention, Notes, RAW_ADVICE, Stage},
    plan::{Body, Called, Graph, Local, Name, Node, Parser, Step, TaskRead, Worktree},
    source::Span,
};

pub const CONTEXT: [&str; 7] = ["inputs", "parameters", "tasks", "env", "workflow", "run", "current"];
const TASK_FIELDS: [&str; 6] = ["outputs", "status", "success", "error", "started_at", "completed_at"];
const WORKFLOW_FIELDS: [&str; 3] = ["name", "run_id", "started_at"];
const CURRENT_FIELDS: [&str; 4] = ["task_id", "attempt", "inputs", "idempotency_key"];

pub enum Found {
    /// The node's own, by index.
    Inputs(Range<usize>),
    Local(Name, Local),
    Parameters(Vec<Name>),
    Task {
        task: NodeId,
        read: TaskRead,
    },
    Env(Name),
    Workflow,
    /// With the inputs that are read through it.
    Current(Range<usize>),
}

pub struct Names<'a> {
    plan: &'a Plan,
    notes: &'a [Notes],
    node: NodeId,
    stage: Stage,
}

fn field_of(owner: &str, field: &str, known: &[&str]) -> Result<(), Diagnostic> {
    match known.contains(&field) {
        true => Ok(()),
        false => Err(Diagnostic::error(format!("`{owner}` has no field `{field}`"))
            .suggest(field, known.iter().copied())),
    }
}

impl<'a> Names<'a> {
    pub fn new(plan: &'a Plan, notes: &'a [Notes], node: NodeId, stage: Stage) -> Self {
        Self { plan, notes, node, stage }
    }

    fn own(&self) -> &'a Node {
        &self.plan.nodes[self.node]
    }

    /// A nested workflow's outputs are written in its own file, and its inputs in the one around it.
    pub fn graph(&self) -> &'a Graph {
        self.own()
            .graph()
            .filter(|_| self.stage == Stage::Close)
            .unwrap_or_else(|| self.plan.graph_around(self.node).1)
    }

    /// An input sees only those before it. Between a sequence's steps, its inputs are locals.
    fn visible_inputs(&self) -> Range<usize> {
        match self.stage {
            Stage::Input(index) => 0..index,
            Stage::Gate | Stage::Body | Stage::Retry | Stage::Output(_) | Stage::Merge => {
                0..self.own().inputs.len()
            }
            Stage::Conditions | Stage::Listed | Stage::Notice | Stage::Turn | Stage::Close => 0..0,
        }
    }

    /// Innermost first.
    fn locals(&self) -> Vec<(&'a str, Local)> {
        let mut locals = match self.stage {
            Stage::Close => return Vec::new(),
            Stage::Turn => {
                vec![("result", Local::Result), ("outputs", Local::Outputs), ("error", Local::Error)]
            }
            Stage::Retry | Stage::Notice => vec![("error", Local::Error)],
            _ => Vec::new(),
        };
        let (mut id, mut is_inside) = (self.node, self.stage == Stage::Turn);
        // Bounded, as fallbacks that call each other have yet to be reported.
        for _ in 0..2 * wf_proto::limits::NESTING.get() {
            let node = &self.plan.nodes[id];
            if is_inside && node.graph().is_some() {
                break;
            } else if is_inside {
                locals.extend(provided(id, node));
            }
            let is_failure_hook = node
                .parent
                .and_then(|graph| self.plan.nodes[graph].graph())
                .is_some_and(|graph| graph.on_failure == Some(id));
            locals.extend(
                (is_failure_hook || matches!(node.called, Some(Called::Fallback { .. })))
                    .then_some(("error", Local::Cause(id))),
            );
            if let Some(Called::Tool { callers, .. }) = &node.called
                && callers.iter().any(|&caller| self.plan.nodes[caller].streams())
            {
                locals.extend(["chunk", "chunk_index"].map(|name| (name, Local::Argument(id))));
            }
            let mends = self.plan.mends_conflicts(id);
            locals.extend(mends.then_some((Worktree::CONFLICT, Local::Argument(id))));
            (id, is_inside) = match (&node.called, node.parent) {
                // The fallback or `on_conflict` of just one task sees what that task sees, such as its item.
                (Some(Called::Fallback { callers, .. }), _) if callers.len() == 1 => (callers[0], false),
                (Some(Called::Tool { callers, .. }), _) if mends && callers.len() == 1 => (callers[0], false),
                (_, Some(parent)) => (parent, true),
                (_, None) => break,
            };
        }
        if let Stage::Output(index) = self.stage {
            let is_error = self.own().outputs[index].of_kind(OutputKind::Error).is_some();
            let names = ["result", "outputs", "value"].into_iter().chain(is_error.then_some("error"));
            locals.extend(names.map(|name| (name, Local::Late)));
        }
        locals
    }

    fn nearby(&self, name: &str) -> Option<Found> {
        match self.own().inputs[self.visible_inputs()].iter().position(|input| &*input.name == name) {
            Some(index) => Some(Found::Inputs(index..index + 1)),
            None => self
                .locals()
                .into_iter()
                .find(|(known, _)| *known == name)
                .map(|(name, local)| Found::Local(name.into(), local)),
        }
    }

    fn nearby_names(&self) -> impl Iterator<Item = &'a str> {
        let inputs = self.own().inputs[self.visible_inputs()].iter().map(|input| &*input.name);
        inputs.chain(self.locals().into_iter().map(|(name, _)| name))
    }

    pub fn resolve(&self, mention: &Mention, diagnostics: &Diagnostics) -> Result<Found, Diagnostic> {
        let at = |word: &str| {
            let span = || diagnostics.sources.narrow(mention.span, word);
            let span = if diagnostics.is_full() { mention.span } else { span() };
            move |diagnostic: Diagnostic| diagnostic.at(span)
        };
        let path: Vec<&str> = mention.path.iter().map(String::as_str).collect();
        if let Some(found) =
            path.first().filter(|_| mention.form != Form::Source).and_then(|name| self.nearby(name))
        {
            return match (&path[..], &found) {
                (["tasks", id, "outputs" | "status", ..], _)
                    if self.graph().task_named(self.plan, id).is_some() =>
                {
                    Err(at("tasks")(
                        Diagnostic::error("`tasks` here is this task's own input or item")
                            .help("give that another name"),
                    ))
                }
                ([_, name, ..], Found::Local(_, Local::Outputs)) if self.own().kind() != "machine" => self
                    .own()
                    .inner_task(None)
                    .map_or(Ok(()), |body| self.output(body, name))
                    .map_err(|error| at(name)(error))
                    .map(|()| found),
                (["outputs", name, ..], Found::Local(_, Local::Late))
                    if let Stage::Output(index) = self.stage =>
                {
                    let earlier = || self.own().outputs[..index].iter().map(|output| &*output.name);
                    let unknown = Diagnostic::error(format!("no output before this one is named `{name}`"));
                    earlier()
                        .any(|known| known == *name)
                        .then_some(found)
                        .ok_or_else(|| at(name)(unknown.suggest(name, earlier())))
                }
                _ => Ok(found),
            };
        }
        let (culprit, found) = match path[..] {
            [] | ["tasks"] | ["env"] => {
                let help = "name each one, as in `tasks.fetch.outputs.result` or `env.HOME`, so that it can be checked and sent along";
                ("", Err(Diagnostic::error("wf cannot tell from this which values are read").help(help)))
            }
            ["inputs"] => return Ok(Found::Inputs(self.visible_inputs())),
            ["inputs", name, ..] | ["current", "inputs", name, ..] => match (path[0], self.nearby(name)) {
                ("current", Some(Found::Inputs(read))) => return Ok(Found::Current(read)),
                ("inputs", Some(found @ (Found::Inputs(_) | Found::Local(_, Local::Input(_))))) => {
                    return Ok(found);
                }
                _ => (name, self.unknown_name(name, true, mention)),
            },
            ["parameters"] => {
                return Ok(Found::Parameters(
                    self.graph().parameters.iter().map(|known| known.name.clone()).collect(),
                ));
            }
            ["parameters", name, ..] => (name, self.parameter(name)),
            ["tasks", id, ref rest @ ..] => {
                let task = self.task(id, mention.span, diagnostics)?;
                let culprit =
                    rest.get(usize::from(rest.first() == Some(&"outputs"))).copied().unwrap_or_default();
                (culprit, self.task_read(task, rest).map(|read| Found::Task { task, read }))
            }
            ["env", name, ..]
                if is_provider_key(name)
                    && matches!(self.stage, Stage::Input(_))
                    && self.own().step().is_none() =>
            {
                let diagnostic = Diagnostic::error(format!(
                    "the inputs of a {} are stored, and a key never is",
                    self.own().kind()
                ));
                (name, Err(diagnostic.help(format!("read `env.{name}` in the task that uses it"))))
            }
            ["env", name, ..] => return Ok(Found::Env(name.into())),
            ["workflow" | "run"] => return Ok(Found::Workflow),
            [owner @ ("workflow" | "run"), field, ..] => {
                (field, field_of(owner, field, &WORKFLOW_FIELDS).map(|()| Found::Workflow))
            }
            ["current"] | ["current", "inputs"] => return Ok(Found::Current(self.visible_inputs())),
            ["current", field, ..] => {
                (field, field_of("current", field, &CURRENT_FIELDS).map(|()| Found::Current(0..0)))
            }
            [name, ..] => (name, self.unknown_name(name, false, mention)),
        };
        found.map_err(|diagnostic| at(culprit)(diagnostic))
    }

    fn task_read(&self, task: NodeId, path: &[&str]) -> Result<TaskRead, Diagnostic> {
        let mut read = TaskRead::default();
        match *path {
            [] => (read.state, read.times, read.all_outputs) = (true, true, true),
            ["outputs"] => read.all_outputs = true,
            ["outputs", name, ..] => {
                self.output(task, name).map(|()| read.outputs.insert(name.into())).map(drop)?
            }
            ["started_at" | "completed_at", ..] => read.times = true,
            [field, ..] => {
                field_of(&format!("tasks.{}", self.plan.nodes[task].id), field, &TASK_FIELDS).map_err(
                    |diagnostic| match self.output(task, field) {
                        Ok(()) if crate::closest(field, TASK_FIELDS).is_none() => {
                            diagnostic.help(format!("did you mean `outputs.{field}`?"))
                        }
                        _ => diagnostic,
                    },
                )?;
                read.state = true;
            }
        }
        Ok(read)
    }

    fn unknown_name(&self, name: &str, as_input: bool, mention: &Mention) -> Result<Found, Diagnostic> {
        // What would have provided the name has been reported already.
        if self
            .plan
            .lineage(self.node)
            .skip(usize::from(self.stage != Stage::Turn))
            .any(|outer| self.notes[outer].broken)
        {
            return Ok(Found::Inputs(0..0));
        }
        let diagnostic = Diagnostic::error(if as_input {
            format!("this task has no input `{name}`")
        } else {
            format!("nothing here is named `{name}`")
        });
        let is_in_prompt_file =
            mention.span.file != self.notes[self.node].span.file && self.own().kind() == "prompt";
        Err(if self.own().inputs.iter().any(|input| &*input.name == name) {
            diagnostic.help(match self.stage {
                Stage::Conditions => "a dependency's condition is asked before the task's inputs exist",
                Stage::Notice => "a notice may be sent before the task's inputs exist; it sees `error`",
                _ => "an input can read only the inputs that are declared before it",
            })
        } else if self.graph().parameters.iter().any(|parameter| &*parameter.name == name) {
            diagnostic.help(format!("did you mean `parameters.{name}`?"))
        } else if self.graph().task_named(self.plan, name).is_some() {
            diagnostic.help(format!("did you mean `tasks.{name}.outputs.result`?"))
        } else if self.nearby(name).is_some() {
            diagnostic.help(format!("write just `{name}`"))
        } else if is_in_prompt_file && crate::closest(name, self.nearby_names()).is_none() {
            diagnostic.help(format!("give the task at {} that input; or {RAW_ADVICE}", self.own().place))
        } else {
            let diagnostic = diagnostic
                .suggest(name, self.nearby_names().chain(CONTEXT.into_iter().filter(|_| !as_input)));
            hint_at_brackets(diagnostic, name, "inputs", self.nearby_names())
                .or_help("declare it under the task's `inputs`")
        })
    }

    fn parameter(&self, name: &str) -> Result<Found, Diagnostic> {
        let known = || self.graph().parameters.iter().map(|parameter| &*parameter.name);
        if known().any(|known| known == name) {
            return Ok(Found::Parameters(vec![name.into()]));
        }
        let diagnostic = Diagnostic::error(format!("no parameter is named `{name}`")).suggest(name, known());
        Err(hint_at_brackets(diagnostic, name, "parameters", known())
            .or_help("declare it under the workflow's `parameters`"))
    }

    pub fn task(&self, id: &str, span: Span, diagnostics: &Diagnostics) -> Result<NodeId, Diagnostic> {
        self.graph().task_named(self.plan, id).ok_or_else(|| {
            let diagnostic = Diagnostic::error(format!("no task is named `{id}`"))
                .at(diagnostics.sources.narrow(span, id));
            if diagnostics.is_full() {
                return diagnostic;
            }
            let others = || {
                self.graph()
                    .tasks
                    .iter()
                    .filter(|&&task| task != self.node)
                    .map(|&task| &*self.plan.nodes[task].id)
            };
            hint_at_brackets(diagnostic.suggest(id, others()), id, "tasks", others())
                .or_help("define that task, or remove this reference")
        })
    }

    fn output(&self, task: NodeId, name: &str) -> Result<(), Diagnostic> {
        let producer = &self.plan.nodes[task];
        let Some(known) =
            known_outputs(producer).filter(|known| !self.notes[task].broken && !known.contains(&name))
        else {
            return Ok(());
        };
        let diagnostic = Diagnostic::error(match &*producer.id {
            "" => format!("the task inside has no output `{name}`"),
            id => format!("the task `{id}` has no output `{name}`"),
        });
        let gives_text = producer.outputs.is_empty() && crate::closest(name, known.iter().copied()).is_none();
        Err(match producer.step() {
            Some(Step::Prompt(_)) if gives_text => diagnostic.help(
                "its reply is `result`; to get fields, give the prompt an `output_schema` or `parser: json`",
            ),
            Some(Step::Shell(shell)) if gives_text && shell.parser == Parser::Text => diagnostic.help(
                "it has `stdout`, `stderr` and `exit_code`; to get fields from stdout, add `parser: json`",
            ),
            _ => hint_at_brackets(
                diagnostic.suggest(name, known.iter().copied()),
                name,
                "outputs",
                known.iter().copied(),
            ),
        })
    }
}

/// The names that a map, loop or machine gives to the tasks inside it.
fn provided(id: NodeId, node: &Node) -> Vec<(&str, Local)> {
    let mut names = match &node.body {
        Body::Map(map) => [(&*map.item_var, Local::Item(id))]
            .into_iter()
            .chain(map.index_var.as_deref().map(|name| (name, Local::Index(id))))
            .collect(),
        _ => vec![("iteration", Local::Index(id)), ("previous", Local::Previous(id))],
    };
    if let Some(accumulator) = node.accumulator() {
        names
            .extend([(&*accumulator.name, Local::Accumulator(id)), ("accumulator", Local::Accumulators(id))]);
    }
    names.extend(node.inputs.iter().map(|input| (&*input.name, Local::Input(id))));
    names
}

/// All of a task's outputs, unless they depend on what it or its fallback returns.
fn known_outputs(task: &Node) -> Option<Vec<&str>> {
    let mut known = vec!["result"];
    known.extend(task.outputs.iter().map(|output| &*output.name));
    known.extend(task.accumulator().map(|_| "accumulator"));
    known.extend(task.worktree.as_ref().map(|_| Worktree::OUTPUT));
    let of_parser = |parser| match parser {
        Parser::Json => None,
        Parser::Markdown => Some(vec!["text", "title", "sections", "code_blocks"]),
        Parser::Text | Parser::Lines => Some(Vec::new()),
    };
    match &task.body {
        Body::Map(_) => known.push("errors"),
        _ if !task.outputs.is_empty() => {}
        _ if task.fallback().is_some() => return None,
        Body::Step(Step::Inputs) => known.extend(task.inputs.iter().map(|input| &*input.name)),
        Body::Step(Step::Shell(shell)) if shell.parser == Parser::Text => {
            known.extend(["stdout", "stderr", "exit_code"])
        }
        Body::Step(Step::Shell(shell)) => known.extend(of_parser(shell.parser)?),
        Body::Step(Step::Prompt(prompt)) if prompt.output_schema.is_none() => {
            known.extend(of_parser(prompt.parser)?)
        }
        Body::Graph(graph) => known.extend(graph.outputs.iter().map(|output| &*output.name)),
        Body::Choice(_) => known.extend(["branch", "targets"]),
        Body::Join(_) => {}
        Body::Step(_) | Body::Machine(_) => return None,
    }
    Some(known)
}

/// `max-retries` reads as a subtraction, and `a.b` as a field, so such names need brackets.
fn hint_at_brackets<'k>(
    diagnostic: Diagnostic,
    name: &str,
    owner: &str,
    mut known: impl Iterator<Item = &'k str>,
) -> Diagnostic {
    match known.find(|known| known.strip_prefix(name).is_some_and(|rest| rest.starts_with(['-', '.', ' ']))) {
        Some(whole) => diagnostic.help(format!("did you mean `{owner}['{whole}']`?")),
        None => diagnostic,
    }
}
