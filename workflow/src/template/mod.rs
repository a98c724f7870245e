//! Jinja templates. A value is never rendered again, and in a command it stays data.

pub mod dialects;
mod jinja;
mod mustache;
mod places;
mod script;
mod syntax;
mod templated;

use std::{
    ops::Range,
    sync::{Arc, OnceLock},
};

use minijinja::{Environment, OutputSpanKind};
use serde::{Deserialize, Serialize};
use wf_proto::{ErrorCode, TaskError, Value, is_default, limits};

use self::script::Piece;
pub use self::{mustache::Mustache, script::Script, syntax::TemplateError, templated::Templated};
use crate::expr::Mentions;

const NAME: &str = "template";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Template {
    source: Arc<str>,
    #[serde(default, skip_serializing_if = "is_default")]
    is_command: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    is_query: bool,
    /// Where its `{{ … | raw }}` are.
    #[serde(default, skip_serializing_if = "is_default")]
    raw: Vec<Range<usize>>,
    /// The expression, if the template is exactly one `{{ … }}`.
    #[serde(default, skip_serializing_if = "is_default")]
    whole: Option<Range<usize>>,
    #[serde(skip)]
    text: OnceLock<Arc<Result<Environment<'static>, minijinja::Error>>>,
    #[serde(skip)]
    expression: OnceLock<Arc<Result<minijinja::Expression<'static, 'static>, minijinja::Error>>>,
}

/// The template that prints just `text`, also when a tag follows it.
pub(crate) fn literal(text: &str) -> String {
    let mut pieces = text.split('{');
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |all, piece| {
        all + if piece.is_empty() || piece.starts_with(['%', '#']) { "{{ '{' }}" } else { "{" } + piece
    })
}

impl Template {
    /// Also returns what the template reads.
    pub(crate) fn parse(source: &str, is_command: bool) -> Result<(Self, Mentions), TemplateError> {
        let source = syntax::quote_task_ids(source);
        let found =
            if has_tags(&source) { syntax::analyse(&source, is_command)? } else { Default::default() };
        let template = Self {
            source: source.into(),
            is_command,
            is_query: false,
            raw: found.raw,
            whole: found.whole,
            text: OnceLock::new(),
            expression: OnceLock::new(),
        };
        Ok((template, Mentions { reads: found.reads, compared: found.compared }))
    }

    pub(crate) fn for_query(self) -> Self {
        Self { is_query: true, ..self }
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    /// What stands in the braces, if the template is exactly one `{{ … }}`.
    pub(crate) fn whole(&self) -> Option<&str> {
        self.source.get(self.whole.clone()?)
    }

    /// The text, if there is nothing to fill in.
    pub fn fixed(&self) -> Option<&str> {
        (!has_tags(&self.source)).then_some(&self.source)
    }

    pub fn render(&self, context: &Value) -> Result<String, TaskError> {
        match self.fixed() {
            Some(text) => Ok(text.to_owned()),
            None => self.with_compiled(|template| template.render(jinja::wrap(context))),
        }
    }

    /// Exactly one `{{ … }}` keeps its value's type, and gives `None` for a missing property.
    pub fn evaluate(&self, context: &Value) -> Result<Option<Value>, TaskError> {
        let Some(whole) = self.whole() else {
            return self.render(context).map(|text| Some(text.into()));
        };
        let compile = || Arc::new(jinja::environment(false).compile_expression_owned(whole.to_owned()));
        let expression = self.expression.get_or_init(compile).as_ref().as_ref();
        let value = expression.map_err(|error| explain(error, whole))?.eval(jinja::wrap(context));
        match value.map_err(|error| explain(&error, whole))? {
            value if value.is_undefined() => Ok(None),
            value => jinja::unwrap(&value).map(Some).map_err(|error| explain(&error, whole)),
        }
    }

    /// Renders a command for bash, with every value moved out into a variable.
    pub fn script(&self, context: &Value) -> Result<Script, TaskError> {
        Script::assemble(self.pieces(context)?)
    }

    /// What it renders to, with the values told from its own text.
    fn pieces(&self, context: &Value) -> Result<Vec<Piece>, TaskError> {
        if let Some(text) = self.fixed() {
            return Ok(vec![Piece::Code(text.to_owned())]);
        }
        let (text, spans) =
            self.with_compiled(|template| template.render_with_spans(jinja::wrap(context)))?;
        let pieces = spans.iter().map(|span| {
            let piece = text[span.output_range()].replace(jinja::empty_marker(), "");
            let is_raw = self.raw.iter().any(|raw| raw.contains(&span.source_range().start));
            match span.kind() {
                OutputSpanKind::Raw => Piece::Code(piece),
                _ if is_raw && self.is_query => {
                    Piece::Code(Value::from_json(piece.as_bytes()).map_or(piece, |value| value.to_string()))
                }
                _ if is_raw => Piece::Code(piece),
                _ => Piece::Data(piece),
            }
        });
        Ok(pieces.collect())
    }

    fn with_compiled<T>(
        &self,
        render: impl FnOnce(minijinja::Template<'_, '_>) -> Result<T, minijinja::Error>,
    ) -> Result<T, TaskError> {
        let compile = || {
            let mut environment = jinja::environment(self.is_command).clone();
            if self.is_query {
                jinja::print_as_json(&mut environment);
            }
            Arc::new(environment.add_template_owned(NAME, self.source.to_string()).map(|()| environment))
        };
        let environment = self.text.get_or_init(compile).as_ref().as_ref();
        let template = environment.map_err(|error| explain(error, &self.source))?.get_template(NAME);
        jinja::PRINTED.set(0);
        template.and_then(render).map_err(|error| explain(&error, &self.source))
    }
}

pub(crate) fn has_tags(source: &str) -> bool {
    ["{{", "{%", "{#"].iter().any(|tag| source.contains(tag))
}

fn explain(error: &minijinja::Error, source: &str) -> TaskError {
    let culprit = error.range().and_then(|range| {
        let start = source.get(..range.start)?.rfind(['{', '\n']).map_or(0, |at| at + 1);
        Some(source.get(start..range.end)?.trim_matches(['%', '-', ' ']))
    });
    let culprit = culprit.unwrap_or(source);
    match error.kind() {
        minijinja::ErrorKind::OutOfFuel => limits::EVALUATION_MILLIS.refusal(),
        minijinja::ErrorKind::UndefinedError => no_value(culprit),
        kind => {
            let cause = error.detail().map_or_else(|| kind.to_string(), str::to_owned);
            ErrorCode::InvalidInput.because(format!("`{culprit}`: {cause}"))
        }
    }
}

fn no_value(culprit: &str) -> TaskError {
    ErrorCode::InvalidInput.because(format!(
        "`{culprit}` has no value; correct the name, or add `| default(…)` if it may be missing"
    ))
}
