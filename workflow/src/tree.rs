//! A document as a tree in which every part knows its place. Front ends make these.

use std::{fmt, sync::Arc};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::{Location, Spanned, UserMessageFormatter};
use wf_proto::{Object, Value};

use crate::{
    diagnostic::Diagnostic,
    source::{Sources, Span},
};

#[derive(Debug, Clone)]
pub struct Tree {
    pub span: Span,
    pub shape: Shape,
}

#[derive(Debug, Clone)]
pub enum Shape {
    Scalar(Value),
    List(Vec<Tree>),
    Mapping(Vec<Entry>),
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub key: Arc<str>,
    pub key_span: Span,
    pub value: Tree,
}

impl Tree {
    pub fn from_yaml(sources: &Sources, file: Span) -> Result<Self, Diagnostic> {
        let text = sources.text(file);
        // The file's size is limited already. What is left to bound is what aliases expand to.
        let most = 100_000 + 8 * text.len();
        let options = serde_saphyr::options! {
            strict_booleans: true,
            allow_numeric_underscores: false,
            with_snippet: false,
            emit_comments: false,
            alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: most },
            budget: serde_saphyr::budget! {
                max_events: 2 * most,
                max_nodes: 2 * most,
                max_aliases: most,
                max_anchors: most,
                max_merge_keys: most,
                max_recorded_anchor_events: most,
                max_total_scalar_bytes: (64 << 20) + text.len(),
                max_depth: 120,
                enforce_alias_anchor_ratio: false,
            },
        };
        match serde_saphyr::from_str_with_options::<Self>(text, options) {
            Ok(mut tree) => {
                tree.place_in(file.file);
                Ok(tree)
            }
            Err(error) => Err(explain(&error, sources, file)),
        }
    }

    fn place_in(&mut self, file: usize) {
        self.span.file = file;
        match &mut self.shape {
            Shape::Scalar(_) => {}
            Shape::List(items) => items.iter_mut().for_each(|item| item.place_in(file)),
            Shape::Mapping(entries) => entries.iter_mut().for_each(|entry| {
                entry.key_span.file = file;
                entry.value.place_in(file);
            }),
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Shape::Scalar(value) = &self.shape { value.as_str() } else { None }
    }

    pub fn entries(&self) -> Option<&[Entry]> {
        if let Shape::Mapping(entries) = &self.shape { Some(entries) } else { None }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entries()?.iter().find(|entry| &*entry.key == key).map(|entry| &entry.value)
    }

    pub fn is_null(&self) -> bool {
        matches!(self.shape, Shape::Scalar(Value::Null))
    }

    pub fn kind(&self) -> &'static str {
        match &self.shape {
            Shape::Scalar(Value::Null) => "nothing",
            Shape::Scalar(value) => value.kind(),
            Shape::List(_) => "a list",
            Shape::Mapping(_) => "a mapping",
        }
    }

    pub fn to_value(&self) -> Value {
        match &self.shape {
            Shape::Scalar(value) => value.clone(),
            Shape::List(items) => items.iter().map(Self::to_value).collect(),
            Shape::Mapping(entries) => entries
                .iter()
                .map(|entry| (entry.key.clone(), entry.value.to_value()))
                .collect::<Object>()
                .into(),
        }
    }
}

fn span_of(location: Location) -> Span {
    let span = location.span();
    let start = span.byte_offset().unwrap_or_default() as usize;
    Span { file: 0, start, end: start + span.byte_len().unwrap_or_default() as usize }
}

fn explain(error: &serde_saphyr::Error, sources: &Sources, file: Span) -> Diagnostic {
    let text = sources.text(file);
    let message = error.render_with_formatter(&UserMessageFormatter);
    let message = message.split(" at line ").next().unwrap_or_default();
    // Errors of the scanner carry a line and column, but no byte offset.
    let offset = error.location().map_or(0, |location| {
        let line = (location.line() as usize).saturating_sub(1);
        let start: usize = text.split_inclusive('\n').take(line).map(str::len).sum();
        let column = (location.column() as usize).saturating_sub(1);
        start + text[start..].chars().take(column).map(char::len_utf8).sum::<usize>()
    });
    let span = Span { start: offset, end: text.ceil_char_boundary(offset + 1), ..file };
    let line = sources.text(sources.lines(span));
    let help = if error.budget_breach().is_some() || message.contains("alias") {
        "an alias needs an anchor before it, and aliases may not multiply a file's size or nest without end"
    } else if message.contains("duplicate") {
        "a key may stand only once in a mapping; remove or rename one"
    } else if message.contains("multiple") {
        "keep one YAML document in a file; remove the `---`"
    } else if line.contains('\t') {
        "indent with spaces; YAML allows no tabs there"
    } else if line.contains("{{") {
        "put quotes around a value that starts with `{{`, or that has `{{` inside `{ }` or `[ ]`"
    } else {
        "check the indentation, and put quotes around a value that holds `: `, ` #` or brackets"
    };
    Diagnostic::error(format!("this is not valid YAML: {message}")).at(span).help(help)
}

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = Spanned::<Shape>::deserialize(deserializer)?;
        Ok(Self { span: span_of(spanned.defined), shape: spanned.value })
    }
}

impl<'de> Deserialize<'de> for Shape {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ShapeVisitor)
    }
}

struct ShapeVisitor;

macro_rules! scalars {
    ($($method:ident: $source:ty),+) => {$(
        fn $method<E>(self, source: $source) -> Result<Shape, E> {
            Ok(Shape::Scalar(source.into()))
        }
    )+};
}

impl<'de> Visitor<'de> for ShapeVisitor {
    type Value = Shape;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Shape, E> {
        Ok(Shape::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Shape, E> {
        Ok(Shape::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Shape, A::Error> {
        std::iter::from_fn(|| access.next_element().transpose()).collect::<Result<_, _>>().map(Shape::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Shape, A::Error> {
        let mut entries = Vec::new();
        while let Some((key, value)) = access.next_entry::<Spanned<String>, Tree>()? {
            entries.push(Entry { key: key.value.into(), key_span: span_of(key.defined), value });
        }
        Ok(Shape::Mapping(entries))
    }
}
