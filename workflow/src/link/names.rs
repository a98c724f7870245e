//! What a name means where it is written.
//!
//! A task's own inputs come first, then what enclosing maps provide, then the run's context.

use std::{collections::HashMap, ops::Range};

use wf_proto::NodeId;

use crate::{
    Diagnostics, Plan,
    diagnostic::Diagnostic,
    lower::{Form, Mention, Notes, Stage},
    plan::{Body, Graph, Local, Name, Node, Parser, Step, TaskRead},
    source::Span,
};

const CONTEXT: [&str; 7] = ["inputs", "parameters", "tasks", "env", "workflow", "run", "current"];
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
        /// Only `status`, `success` or `error`.
        only_outcome: bool,
    },
    Env(Name),
    Workflow,
    Current,
}

pub struct Names<'a> {
    pub plan: &'a Plan,
    pub notes: &'a [Notes],
    pub ids: &'a HashMap<(NodeId, Name), NodeId>,
    pub node: NodeId,
}

impl<'a> Names<'a> {
    fn own(&self) -> &'a Node {
        &self.plan.nodes[self.node]
    }

    fn graph(&self) -> (NodeId, &'a Graph) {
        self.plan.graph_around(self.node)
    }

    /// An input sees only those before it.
    fn visible_inputs(&self, stage: Stage) -> Range<usize> {
        match stage {
            Stage::Input(index) => 0..index,
            Stage::Gate | Stage::Body => 0..self.own().inputs.len(),
            Stage::Close => 0..0,
        }
    }

    /// Innermost first.
    fn locals(&self) -> impl Iterator<Item = (&'a Name, Local)> {
        let plan = self.plan;
        let maps = plan.lineage(self.node).skip(1).map_while(|id| Some((id, plan.nodes[id].map()?)));
        maps.flat_map(|(id, map)| {
            let inputs = plan.nodes[id].inputs.iter().map(move |input| (&input.name, Local::Input(id)));
            let index = map.index_var.iter().map(move |name| (name, Local::Index(id)));
            std::iter::once((&map.item_var, Local::Item(id))).chain(index).chain(inputs)
        })
    }

    fn nearby(&self, name: &str, stage: Stage) -> Option<Found> {
        let inputs = &self.own().inputs[self.visible_inputs(stage)];
        match inputs.iter().position(|input| &*input.name == name) {
            Some(index) => Some(Found::Inputs(index..index + 1)),
            None => self
                .locals()
                .find(|(known, _)| &***known == name)
                .map(|(name, local)| Found::Local(name.clone(), local)),
        }
    }

    fn nearby_names(&self, stage: Stage) -> impl Iterator<Item = &'a str> {
        let inputs = self.own().inputs[self.visible_inputs(stage)].iter().map(|input| &input.name);
        inputs.chain(self.locals().map(|(name, _)| name)).map(|name| &**name)
    }

    pub fn resolve(&self, mention: &Mention, diagnostics: &Diagnostics) -> Result<Found, Diagnostic> {
        let at = |word: &str| diagnostics.sources.narrow(mention.span, word);
        let path: Vec<&str> = mention.path.iter().map(String::as_str).collect();
        let inside_broken = self.plan.lineage(self.node).skip(1).any(|outer| self.notes[outer].broken);
        if let Some(found) = path
            .first()
            .filter(|_| mention.form != Form::Source)
            .and_then(|name| self.nearby(name, mention.stage))
        {
            if let ["tasks", id, "outputs" | "status", ..] = path[..]
                && self.ids.contains_key(&(self.graph().0, id.into()))
            {
                return Err(Diagnostic::error("`tasks` here is this task's own input or item")
                    .at(at("tasks"))
                    .help("give that another name"));
            }
            return Ok(found);
        }
        let field_of = |owner: &str, field: &str, known: &[&'static str]| match known.contains(&field) {
            true => Ok(()),
            false => Err(Diagnostic::error(format!("`{owner}` has no field `{field}`"))
                .at(at(field))
                .suggest(field, known.iter().copied())),
        };
        match path[..] {
            [] | ["tasks"] | ["env"] => Err(Diagnostic::error("wf cannot tell from this which values are read")
                .at(mention.span)
                .help("name each one, as in `tasks.fetch.outputs.result` or `env.HOME`, so that it can be checked and sent along")),
            ["inputs"] => Ok(Found::Inputs(self.visible_inputs(mention.stage))),
            ["inputs", name, ..] | ["current", "inputs", name, ..] => match self.nearby(name, mention.stage) {
                Some(Found::Inputs(_)) if path[0] == "current" => Ok(Found::Current),
                Some(found @ (Found::Inputs(_) | Found::Local(_, Local::Input(_)))) if path[0] == "inputs" => Ok(found),
                _ => Err(self.unknown_name(name, mention.stage, true).at(at(name))),
            },
            ["parameters"] => Ok(Found::Parameters(self.graph().1.parameters.iter().map(|known| known.name.clone()).collect())),
            ["parameters", name, ..] => self.parameter(name).map_err(|diagnostic| diagnostic.at(at(name))),
            ["tasks", id, ref rest @ ..] => {
                let task = self.task(id, mention.span, diagnostics)?;
                let mut read = TaskRead::default();
                match *rest {
                    [] => (read.state, read.all_outputs) = (true, true),
                    ["outputs"] => read.all_outputs = true,
                    ["outputs", name, ..] => {
                        self.output(task, name).map_err(|diagnostic| diagnostic.at(at(name)))?;
                        read.outputs.insert(name.into());
                    }
                    [field, ..] => {
                        field_of(&format!("tasks.{id}"), field, &TASK_FIELDS).map_err(|diagnostic| match self.output(task, field) {
                            Ok(()) if crate::closest(field, TASK_FIELDS).is_none() => diagnostic.help(format!("did you mean `outputs.{field}`?")),
                            _ => diagnostic,
                        })?;
                        read.state = true;
                    }
                }
                Ok(Found::Task { task, read, only_outcome: matches!(rest, ["status" | "success" | "error", ..]) })
            }
            ["env", name, ..] => Ok(Found::Env(name.into())),
            ["workflow" | "run"] => Ok(Found::Workflow),
            [owner @ ("workflow" | "run"), field, ..] => field_of(owner, field, &WORKFLOW_FIELDS).map(|()| Found::Workflow),
            ["current"] => Ok(Found::Current),
            ["current", field, ..] => field_of("current", field, &CURRENT_FIELDS).map(|()| Found::Current),
            // The map that would have provided the name has been reported already.
            [_, ..] if inside_broken => Ok(Found::Inputs(0..0)),
            [name, ..] => Err(self.unknown_name(name, mention.stage, false).at(at(name))),
        }
    }

    fn unknown_name(&self, name: &str, stage: Stage, as_input: bool) -> Diagnostic {
        let diagnostic = Diagnostic::error(match as_input {
            true => format!("this task has no input `{name}`"),
            false => format!("nothing here is named `{name}`"),
        });
        let (graph, Graph { parameters, .. }) = self.graph();
        if self.own().inputs.iter().any(|input| &*input.name == name) {
            diagnostic.help("an input can read only the inputs that are declared before it")
        } else if parameters.iter().any(|parameter| &*parameter.name == name) {
            diagnostic.help(format!("did you mean `parameters.{name}`?"))
        } else if self.ids.contains_key(&(graph, name.into())) {
            diagnostic.help(format!("did you mean `tasks.{name}.outputs.result`?"))
        } else if self.nearby(name, stage).is_some() {
            diagnostic.help(format!("write just `{name}`"))
        } else {
            let context = CONTEXT.into_iter().filter(|_| !as_input);
            let diagnostic = diagnostic.suggest(name, self.nearby_names(stage).chain(context));
            hint_at_brackets(diagnostic, name, "inputs", self.nearby_names(stage))
                .or_help("declare it under the task's `inputs`")
        }
    }

    fn parameter(&self, name: &str) -> Result<Found, Diagnostic> {
        let known = || self.graph().1.parameters.iter().map(|parameter| &*parameter.name);
        if known().any(|known| known == name) {
            return Ok(Found::Parameters(vec![name.into()]));
        }
        let diagnostic = Diagnostic::error(format!("no parameter is named `{name}`")).suggest(name, known());
        Err(hint_at_brackets(diagnostic, name, "parameters", known())
            .or_help("declare it under the workflow's `parameters`"))
    }

    pub fn task(&self, id: &str, span: Span, diagnostics: &Diagnostics) -> Result<NodeId, Diagnostic> {
        let (graph, Graph { tasks, .. }) = self.graph();
        self.ids.get(&(graph, id.into())).copied().ok_or_else(|| {
            let diagnostic = Diagnostic::error(format!("no task is named `{id}`"))
                .at(diagnostics.sources.narrow(span, id));
            if diagnostics.is_full() {
                return diagnostic;
            }
            let others =
                || tasks.iter().filter(|&&task| task != self.node).map(|&task| &*self.plan.nodes[task].id);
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
        let diagnostic = Diagnostic::error(format!("the task `{}` has no output `{name}`", producer.id));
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

/// All of a task's outputs, unless they depend on what it returns.
fn known_outputs(task: &Node) -> Option<Vec<&str>> {
    let mut known = vec!["result"];
    known.extend(task.outputs.iter().map(|output| &*output.name));
    match &task.body {
        Body::Map(_) => known.push("errors"),
        _ if !task.outputs.is_empty() => {}
        Body::Step(Step::Inputs) => known.extend(task.inputs.iter().map(|input| &*input.name)),
        Body::Step(Step::Shell(shell)) if shell.parser == Parser::Text => {
            known.extend(["stdout", "stderr", "exit_code"])
        }
        Body::Step(Step::Shell(shell)) if shell.parser == Parser::Lines => {}
        Body::Step(Step::Prompt(prompt))
            if prompt.parser != Parser::Json && prompt.output_schema.is_none() => {}
        _ => return None,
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
