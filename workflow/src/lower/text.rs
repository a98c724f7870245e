//! Templates and expressions, and the names that they mention.

use wf_proto::Value;

use super::{At, Form, Lowering, fields::Fields};
use crate::{
    Expression, Template, Templated,
    diagnostic::Diagnostic,
    expr::Mentions,
    plan::Name,
    source::Span,
    template::TemplateError,
    tree::{Shape, Tree},
};

/// The first five are how a task can have ended.
const STATUSES: [&str; 10] = [
    "completed",
    "failed",
    "skipped",
    "aborted",
    "cancelled",
    "pending",
    "waiting",
    "ready",
    "running",
    "retrying",
];

impl Lowering {
    pub(super) fn template(
        &mut self,
        at: At,
        source: &str,
        span: Span,
        is_command: bool,
    ) -> Option<Template> {
        let (template, mentions) = Template::parse(source, is_command)
            .map(Some)
            .unwrap_or_else(|error| self.template_error(span, error))?;
        self.note_mentions(at, Form::Template, mentions, span);
        Some(template)
    }

    pub(super) fn template_error<T>(&mut self, span: Span, error: TemplateError) -> Option<T> {
        self.fail(self.diagnostics.sources.narrow(span, &error.culprit), error.message, error.help)
    }

    pub(super) fn note_mentions(
        &mut self,
        at: At,
        form: Form,
        Mentions { reads, compared }: Mentions,
        span: Span,
    ) {
        reads.into_iter().for_each(|path| self.mention(at, form, path, span));
        let is_status =
            |path: &[String]| matches!(path, [tasks, _, field] if tasks == "tasks" && field == "status");
        for (_, word) in
            compared.iter().filter(|(path, word)| is_status(path) && !STATUSES.contains(&word.as_str()))
        {
            let diagnostic = Diagnostic::error(format!("no status is `{word}`"))
                .at(self.diagnostics.sources.narrow(span, word));
            self.diagnostics.push(match word.to_lowercase().as_str() {
                "success" | "succeeded" | "successful" | "ok" | "done" => {
                    diagnostic.help("did you mean `completed`? `tasks.ID.success` says the same")
                }
                _ => diagnostic.suggest(word, STATUSES[..5].iter().copied()),
            });
        }
        self.notes[at.0].compared.extend(compared.into_iter().map(|(path, word)| (path, word, span)));
    }

    /// A value in which every string is a template.
    pub(super) fn templated(&mut self, at: At, tree: &Tree) -> Option<Templated> {
        fn holds_tags(tree: &Tree) -> bool {
            match &tree.shape {
                Shape::Scalar(value) => value.as_str().is_some_and(crate::template::has_tags),
                Shape::List(items) => items.iter().any(holds_tags),
                Shape::Mapping(entries) => entries.iter().any(|entry| holds_tags(&entry.value)),
            }
        }
        match &tree.shape {
            _ if !holds_tags(tree) => Some(Templated::Fixed(tree.to_value())),
            Shape::Scalar(text) => self.template(at, text.as_str()?, tree.span, false).map(Templated::Text),
            Shape::List(items) => {
                Some(Templated::List(items.iter().filter_map(|item| self.templated(at, item)).collect()))
            }
            Shape::Mapping(_) => Some(Templated::Object(self.templated_entries(at, Some(tree), "a value"))),
        }
    }

    /// As `templated`, where a plain scalar is the text that was typed.
    pub(super) fn templated_text(&mut self, at: At, tree: &Tree) -> Option<Templated> {
        match tree.shape {
            Shape::Scalar(Value::Bool(_) | Value::Number(_)) => {
                Some(Templated::Fixed(self.text(tree, "this")?.into()))
            }
            _ => self.templated(at, tree),
        }
    }

    pub(super) fn templated_field(
        &mut self,
        at: At,
        fields: &mut Fields<'_>,
        key: &'static str,
    ) -> Option<Templated> {
        self.templated_text(at, fields.take(key)?)
    }

    pub(super) fn templated_entries(
        &mut self,
        at: At,
        tree: Option<&Tree>,
        what: &str,
    ) -> Vec<(Name, Templated)> {
        let entries = tree.and_then(|tree| self.entries(tree, what)).unwrap_or_default();
        entries
            .iter()
            .filter_map(|entry| Some((entry.key.clone(), self.templated(at, &entry.value)?)))
            .collect()
    }

    /// An expression over the run's context.
    pub(super) fn expression(&mut self, at: At, tree: &Tree) -> Option<Expression> {
        let expression = self.local_expression(tree)?;
        self.note_mentions(at, Form::Expression, expression.mentions(), tree.span);
        Some(expression)
    }

    /// An expression whose `$` is some value, so that it mentions nothing.
    pub(super) fn local_expression(&mut self, tree: &Tree) -> Option<Expression> {
        let source = self.text(tree, "an expression")?;
        if source.starts_with("$..") {
            return self.fail(
                tree.span,
                "`..` is a range here",
                "for a field at any depth, write `$.**.NAME`",
            );
        }
        let expression = match Expression::parse(&source) {
            Ok(expression) => expression,
            Err(cause) => {
                let help = match source.contains("{{") {
                    false if cause.contains("S0202") && source.contains(':') && source.contains('[') => {
                        "a slice is written `rows[[0..1]]`, with both ends included"
                    }
                    true => "an expression needs no `{{ }}`: write `$.tasks.fetch.outputs.result`",
                    false => {
                        "an expression looks like `$.tasks.fetch.outputs.count > 3`, with text in quotes"
                    }
                };
                return self.fail(tree.span, format!("this expression does not parse: {cause}"), help);
            }
        };
        for name in expression.undefined_names() {
            let help = match name.strip_prefix('$') {
                Some(bare) => format!("check its spelling; a value of the context is `$.{bare}`"),
                None => "JSONata's functions start with `$`, as in `$sum(…)`; only `length(…)` does not"
                    .to_owned(),
            };
            let span = self.diagnostics.sources.narrow(tree.span, name);
            self.fail::<()>(span, format!("there is no function or variable `{name}`"), help);
        }
        expression.undefined_names().is_empty().then_some(expression)
    }
}
