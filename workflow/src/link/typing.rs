//! Follows types from producers to consumers: a field that cannot be there, a value that cannot fit.

use std::collections::HashMap;

use wf_proto::NodeId;

use super::{
    Resolved,
    names::{Found, Names},
    types::{Doubt, Type},
};
use crate::{
    Diagnostics, Expression, Plan, Templated,
    diagnostic::Diagnostic,
    expr::ITEM,
    lower::{Form, Mention, Notes, Stage},
    plan::{Aggregate, Body, Input, Local, Name, Output, OutputSchema, Parser, Source, Step, Worktree},
    source::Span,
};

struct Typing<'a> {
    plan: &'a Plan,
    notes: &'a [Notes],
    diagnostics: &'a mut Diagnostics,
    results: HashMap<NodeId, Type>,
    /// Of the nodes checked so far, which include those around the current one.
    inputs: Vec<Vec<Type>>,
    items: HashMap<NodeId, Type>,
}

pub fn check(plan: &Plan, notes: &[Notes], resolved: &Resolved<'_>, diagnostics: &mut Diagnostics) {
    let mut typing = Typing {
        plan,
        notes,
        diagnostics,
        results: HashMap::new(),
        inputs: Vec::new(),
        items: HashMap::new(),
    };
    resolved.iter().enumerate().for_each(|(node, resolved)| typing.check_node(node, resolved));
}

/// The names, if a template is nothing but `{{ a.b }}`.
fn only_names(literal: &Templated) -> Option<Vec<String>> {
    let Templated::Text(template) = literal else { return None };
    let names: Vec<String> = template.whole()?.trim().split('.').map(str::to_owned).collect();
    names.iter().all(|name| name.chars().all(|c| c.is_alphanumeric() || c == '_')).then_some(names)
}

impl Typing<'_> {
    fn check_node(&mut self, id: NodeId, resolved: &[(&Mention, Found)]) {
        let (node, own) = (&self.plan.nodes[id], &self.notes[id]);
        self.inputs.push(Vec::new());
        let mut read: HashMap<&[String], Type> = HashMap::new();
        let mut of_inputs =
            resolved.iter().filter(|(mention, _)| matches!(mention.stage, Stage::Input(_))).peekable();
        for (index, input) in node.inputs.iter().enumerate() {
            read.clear();
            while let Some((mention, found)) =
                of_inputs.next_if(|(mention, _)| mention.stage == Stage::Input(index))
            {
                read.insert(&mention.path, self.type_of_mention(id, mention, found));
            }
            let span = own.input_spans.get(index).copied().unwrap_or(own.span);
            let given = self.type_of_source(input, &read, span);
            let parameter = node
                .graph()
                .and_then(|graph| graph.parameters.iter().find(|parameter| parameter.name == input.name));
            let declared = Type::of_schema(input.schema.as_ref())
                .or(|| Type::of_schema(parameter.and_then(|parameter| parameter.schema.as_ref())));
            match (
                &input.source,
                input.schema.as_ref().or(parameter.and_then(|parameter| parameter.schema.as_ref())),
            ) {
                (Source::Literal(Templated::Fixed(value)), Some(schema)) if !value.is_null() => {
                    let misfit = schema.check(value).map_err(|cause| {
                        Diagnostic::error(format!("`{}` does not fit its type: {cause}", input.name))
                    });
                    self.diagnostics
                        .keep(misfit.map_err(|misfit| misfit.at(span).help("change the value or the type")));
                }
                _ => self.fit(&given, &declared, &format!("`{}`", input.name), span),
            }
            self.inputs[id].push(declared.or(|| given));
        }
        for (mention, found) in
            resolved.iter().filter(|(mention, _)| !matches!(mention.stage, Stage::Input(_)))
        {
            read.insert(&mention.path, self.type_of_mention(id, mention, found));
        }
        let type_of = |expression: &Expression| {
            expression.only_names().and_then(|names| read.get(&names[..])).cloned().unwrap_or_default()
        };

        if let Some(when) = &node.when
            && let Some(conflict) = type_of(when).conflict_with(&Type::scalar("boolean"))
        {
            let gate = resolved
                .iter()
                .find(|(mention, _)| mention.stage == Stage::Gate)
                .map_or(own.span, |(mention, _)| mention.span);
            self.diagnostics.push(
                Diagnostic::error(format!("this condition {conflict}"))
                    .at(gate)
                    .help("compare it with something"),
            );
        }
        for (path, word, span) in &own.compared {
            let choices = read.get(&path[..]).and_then(Type::choices).unwrap_or_default();
            if !choices.is_empty() && !choices.iter().any(|choice| choice.as_str() == Some(word)) {
                let diagnostic = Diagnostic::warning(format!("`{}` is never `{word}`", path.join(".")))
                    .at(self.diagnostics.sources.narrow(*span, word));
                self.diagnostics
                    .push(diagnostic.suggest(word, choices.iter().filter_map(|choice| choice.as_str())));
            }
        }
        if let Some(map) = node.map() {
            let list = map
                .over
                .as_ref()
                .map_or_else(|| self.inputs[id].first().cloned().unwrap_or_default(), type_of);
            self.fit(
                &list,
                &Type::list(Type::default()),
                "what this map goes over",
                own.input_spans.first().filter(|_| map.over.is_none()).copied().unwrap_or(own.span),
            );
            self.items.insert(id, list.items());
        }
        let of_graph = resolved.iter().rev().filter(|_| node.graph().is_some());
        let spans: HashMap<_, _> = of_graph.map(|(mention, _)| (&mention.path, mention.span)).collect();
        for output in node.graph().into_iter().flat_map(|graph| &graph.outputs) {
            let Some(source) = &output.source else { continue };
            let span = source.only_names().and_then(|names| spans.get(names)).copied().unwrap_or(own.span);
            self.fit(
                &type_of(source),
                &Type::of_schema(output.schema.as_ref()),
                &format!("the output `{}`", output.name),
                span,
            );
        }
        for (index, (output, &span)) in node.outputs.iter().zip(&own.output_spans).enumerate() {
            let given = self.type_of_extraction(id, index, Some(span));
            self.fit(
                &given,
                &Type::of_schema(output.schema.as_ref()),
                &format!("the output `{}`", output.name),
                span,
            );
        }
    }

    fn fit(&mut self, given: &Type, wanted: &Type, what: &str, span: Span) {
        if let Some(conflict) = given.conflict_with(wanted) {
            let help = match given.describe().as_str() {
                "text" => {
                    "change the type; or have its producer parse the text, with `parser: json` or `parser: lines`"
                }
                _ => "change the type, or take another value",
            };
            self.diagnostics.push(Diagnostic::error(format!("{what} {conflict}")).at(span).help(help));
        }
    }

    /// Goes down `names`, and reports at `span` the first that is in doubt. `owner` is what leads to `from`.
    fn follow(
        &mut self,
        from: Type,
        owner: &str,
        names: &[String],
        maps_lists: bool,
        span: Option<Span>,
    ) -> Type {
        let mut here = from;
        for (depth, name) in names.iter().enumerate() {
            let doubt = match here.field(name, maps_lists) {
                Ok(field) => {
                    here = field;
                    continue;
                }
                Err(doubt) => doubt,
            };
            let named = names[..depth].iter().rfind(|name| *name != ITEM).map_or(owner, String::as_str);
            let owner = if depth > 0 && names[depth - 1] == ITEM {
                format!("{named}[…]")
            } else {
                named.to_owned()
            };
            let suggest = |diagnostic: Diagnostic, known: Vec<Name>| {
                diagnostic.suggest(name, known.iter().map(|name| &**name))
            };
            let diagnostic = match doubt {
                Doubt::Impossible(what) => {
                    Diagnostic::error(format!("`{owner}` is {what}, so it has no field `{name}`"))
                }
                Doubt::Length { is_certain } => {
                    let diagnostic = Diagnostic::error(format!(
                        "`{owner}` is a list, and `.length` does not count its items"
                    ));
                    let help = if maps_lists {
                        format!("write `length(…{owner})`")
                    } else {
                        format!("write `…{owner} | length`")
                    };
                    Diagnostic { is_warning: !is_certain, ..diagnostic.help(help) }
                }
                Doubt::RuledOut(known) => {
                    suggest(Diagnostic::error(format!("`{owner}` has no field `{name}`")), known)
                }
                Doubt::NotListed(known) => suggest(
                    Diagnostic::warning(format!("the schema of `{owner}` does not list `{name}`")),
                    known,
                ),
            };
            if let Some(span) = span {
                self.diagnostics.push(
                    diagnostic
                        .at(self.diagnostics.sources.narrow(span, name))
                        .or_help("correct the name, or the producer's schema or parser"),
                );
            }
            return Type::default();
        }
        here
    }

    fn type_of_mention(&mut self, id: NodeId, mention: &Mention, found: &Found) -> Type {
        let (path, span) = (&mention.path[..], Some(mention.span));
        let is_prefixed = path.len() > 1
            && path[0] == "inputs"
            && !self.plan.nodes[id].inputs.iter().any(|input| &*input.name == "inputs");
        let own_name = 1 + usize::from(is_prefixed);
        let (from, skipped) = match found {
            _ if matches!(mention.form, Form::Mustache | Form::MustacheSection) => return Type::default(),
            Found::Inputs(read) if read.len() == 1 && path != ["inputs"] => {
                (self.inputs[id].get(read.start).cloned(), own_name)
            }
            Found::Local(name, Local::Input(owner)) => {
                let index = self.plan.nodes[*owner].inputs.iter().position(|input| input.name == *name);
                (index.and_then(|index| self.inputs.get(*owner)?.get(index).cloned()), own_name)
            }
            Found::Local(_, Local::Item(owner)) => (self.items.get(owner).cloned(), 1),
            Found::Local(_, Local::Index(_)) => (Some(Type::scalar("integer")), 1),
            Found::Local(_, Local::Result) if self.plan.nodes[id].kind() != "machine" => {
                (self.plan.nodes[id].inner_task(None).map(|body| self.result(body)), 1)
            }
            Found::Local(_, Local::Previous(owner)) if self.plan.nodes[*owner].kind() == "loop" => {
                (self.plan.nodes[*owner].inner_task(None).map(|body| self.value(body)), 1)
            }
            Found::Local(_, Local::Error | Local::Cause(_)) => (Some(Type::error()), 1),
            Found::Local(name, Local::Argument(_)) if &**name == Worktree::CONFLICT => {
                (Some(Type::with_fields(&Worktree::CONFLICT_FIELDS)), 1)
            }
            Found::Task { .. } if path.len() > 2 && path[2] == "error" => (Some(Type::error()), 3),
            Found::Parameters(names) if path.len() > 1 => {
                let mut declared =
                    Names::new(self.plan, self.notes, id, mention.stage).graph().parameters.iter();
                (
                    declared
                        .find(|parameter| parameter.name == names[0])
                        .map(|parameter| Type::of_schema(parameter.schema.as_ref())),
                    2,
                )
            }
            Found::Task { task, .. } if path.len() > 3 && path[2] == "outputs" => {
                (Some(self.output(*task, &path[3], span)), 4)
            }
            _ => return Type::default(),
        };
        self.follow(
            from.unwrap_or_default(),
            &path[skipped - 1],
            &path[skipped..],
            mention.form == Form::Expression,
            span,
        )
    }

    fn type_of_source(&mut self, input: &Input, read: &HashMap<&[String], Type>, span: Span) -> Type {
        let named = |names: Option<&Vec<String>>| {
            names.and_then(|names| read.get(&names[..])).cloned().unwrap_or_default()
        };
        let given = match &input.source {
            Source::Literal(Templated::Fixed(value)) => Type::of_value(value),
            Source::Literal(Templated::List(_)) => Type::list(Type::default()),
            Source::Literal(Templated::Text(template)) if template.whole().is_none() => {
                Type::scalar("string")
            }
            Source::Literal(literal) => named(only_names(literal).as_ref()),
            Source::Expression(expression) => named(expression.only_names()),
            Source::Parameter { name: owner, path } | Source::TaskOutput { output: owner, path, .. } => {
                let whole = read
                    .iter()
                    .find(|(names, _)| names.last().is_some_and(|last| **last == **owner))
                    .map(|(_, known)| known.clone())
                    .unwrap_or_default();
                match path {
                    Some(path) => path
                        .only_names()
                        .map(|names| self.follow(whole, owner, names, true, Some(span)))
                        .unwrap_or_default(),
                    None => whole,
                }
            }
            Source::Kind(used) => type_of_kind(used.kind),
            Source::File(_) | Source::Argument => Type::default(),
        };
        if input.default.is_null() || Type::of_value(&input.default).conflict_with(&given).is_none() {
            given
        } else {
            Type::default()
        }
    }

    /// `span` is where to report a field of the result that is in doubt.
    fn output(&mut self, id: NodeId, name: &str, span: Option<Span>) -> Type {
        let node = &self.plan.nodes[id];
        match node.outputs.iter().position(|output| &*output.name == name) {
            Some(index) => Type::of_schema(node.outputs[index].schema.as_ref())
                .or(|| self.type_of_extraction(id, index, None)),
            None if name == "result" => self.result(id),
            None if name == "accumulator" && node.accumulator().is_some() => Type::record(
                node.accumulator().map(|accumulator| (accumulator.name.clone(), Type::default())),
            ),
            None if name == Worktree::OUTPUT && node.worktree.is_some() => {
                Type::with_fields(&Worktree::OUTPUT_FIELDS)
            }
            None if name == "errors" && node.map().is_some() => Type::default(),
            None => {
                let result = self.result(id);
                self.follow(result, &node.id, &[name.to_owned()], false, span)
            }
        }
    }

    /// What the output's source or name finds in the result.
    fn type_of_extraction(&mut self, id: NodeId, index: usize, span: Option<Span>) -> Type {
        let outputs = &self.plan.nodes[id].outputs;
        let names = match &outputs[index] {
            Output { file: Some(_), .. } => {
                let fields = [("path", "string"), ("size", "integer"), ("checksum", "string")];
                return Type::record(fields.map(|(name, kind)| (name.into(), Type::scalar(kind))));
            }
            Output { kind: Some(used), .. } => return type_of_kind(used.kind),
            Output { aggregate: Some(Aggregate::Collect), .. } => return Type::list(Type::default()),
            Output { aggregate: Some(_), .. } => None,
            Output { source: Some(source), .. } => source.only_names().cloned(),
            Output { name, .. } => {
                Some(Some(name.to_string()).into_iter().filter(|name| name != "result").collect())
            }
        };
        if let (Some([first, rest @ ..]), Some(accumulator)) =
            (names.as_deref(), self.plan.nodes[id].accumulator())
            && first == "accumulator"
        {
            return self.follow(
                Type::record([(accumulator.name.clone(), Type::default())]),
                first,
                rest,
                true,
                span,
            );
        }
        let is_of_result = |first: &String| {
            !["errors", "accumulator"].contains(&first.as_str())
                && !outputs[..index].iter().any(|earlier| *earlier.name == **first)
        };
        let Some(names) = names.filter(|names| names.first().is_none_or(is_of_result)) else {
            return Type::default();
        };
        let result = self.result(id);
        // An optional output is allowed to find nothing.
        self.follow(result, "the result", &names, true, span.filter(|_| !outputs[index].optional))
    }

    /// It never looks at another task of the same workflow, so a long chain makes no deep recursion.
    fn result(&mut self, id: NodeId) -> Type {
        if let Some(known) = self.results.get(&id) {
            return known.clone();
        }
        let (node, text) = (&self.plan.nodes[id], || Type::scalar("string"));
        let parsed = |parser| match parser {
            Parser::Text => text(),
            Parser::Lines => Type::list(text()),
            Parser::Json | Parser::Markdown => Type::default(),
        };
        let result = match &node.body {
            _ if self.notes[id].broken || node.fallback().is_some() => Type::default(),
            Body::Step(Step::Shell(shell)) if shell.parser == Parser::Text => Type::record([
                ("stdout".into(), text()),
                ("stderr".into(), text()),
                ("exit_code".into(), Type::scalar("integer")),
            ]),
            Body::Step(Step::Shell(shell)) => parsed(shell.parser),
            Body::Step(Step::Prompt(prompt)) => match &prompt.output_schema {
                // It adds to the reply.
                _ if prompt.route.is_some() => Type::default(),
                Some(OutputSchema::Fixed(schema)) => Type::of_schema(Some(schema)),
                Some(OutputSchema::Computed(_)) => Type::default(),
                None => parsed(prompt.parser),
            },
            Body::Step(Step::Inputs) => Type::record(
                node.inputs.iter().map(|input| (input.name.clone(), Type::of_schema(input.schema.as_ref()))),
            ),
            Body::Graph(graph) => Type::record(
                graph
                    .outputs
                    .iter()
                    .map(|output| (output.name.clone(), Type::of_schema(output.schema.as_ref()))),
            ),
            Body::Map(map) => Type::list(self.value(map.task)),
            Body::Machine(machine) if machine.is_loop => {
                node.inner_task(None).map(|body| self.value(body)).unwrap_or_default()
            }
            Body::Join(_) => Type::list(Type::default()),
            Body::Step(Step::Function(_)) | Body::Machine(_) | Body::Choice(_) => Type::default(),
        };
        self.results.insert(id, result.clone());
        result
    }

    /// What the task contributes to a map or loop.
    fn value(&mut self, id: NodeId) -> Type {
        match &self.plan.nodes[id].outputs[..] {
            [] => self.result(id),
            [only] => self.output(id, &only.name, None),
            several => Type::record(
                several.iter().map(|output| (output.name.clone(), self.output(id, &output.name, None))),
            ),
        }
    }
}

fn type_of_kind(kind: impl crate::kinds::Kind) -> Type {
    match kind.gives() {
        [] => Type::default(),
        fields => Type::record(fields.iter().map(|name| ((*name).into(), Type::default()))),
    }
}
