//! JSON as a [`Tree`].

use indexmap::IndexMap;
use serde_json::value::RawValue;

use crate::{
    diagnostic::Diagnostic,
    source::{Sources, Span},
    tree::{Entry, Shape, Tree},
};

pub fn tree(sources: &Sources, whole: Span) -> Result<Tree, Diagnostic> {
    let text = sources.text(whole);
    // This also bounds the depth.
    let checked =
        serde_json::from_str::<serde_json::Value>(text).and_then(|_| part(text, whole, text.trim()));
    checked.map_err(|error| {
        let line: usize = text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
        let start = text.floor_char_boundary(line + error.column().saturating_sub(1));
        let cause = error.to_string();
        Diagnostic::error(format!(
            "this is not valid JSON: {}",
            cause.split(" at line ").next().unwrap_or_default()
        ))
        .at(whole.part(start..text.ceil_char_boundary(start + 1)))
        .help("JSON has double quotes, no comments, and no comma after the last item")
    })
}

fn part(text: &str, whole: Span, raw: &str) -> serde_json::Result<Tree> {
    let span = whole.of_slice(text, raw);
    let shape = if raw.starts_with('{') {
        let entry = |(key, value): (String, &RawValue)| {
            let value = part(text, whole, value.get())?;
            let end = text[..value.span.start - whole.start].rfind('"').unwrap_or_default();
            let start = text[..end].rfind('"').unwrap_or(end);
            Ok(Entry { key: key.into(), key_span: whole.part(start..end + 1), value })
        };
        let fields: IndexMap<String, &RawValue> = serde_json::from_str(raw)?;
        Shape::Mapping(fields.into_iter().map(entry).collect::<serde_json::Result<_>>()?)
    } else if raw.starts_with('[') {
        let items: Vec<&RawValue> = serde_json::from_str(raw)?;
        Shape::List(items.into_iter().map(|item| part(text, whole, item.get())).collect::<Result<_, _>>()?)
    } else {
        Shape::Scalar(serde_json::from_str(raw)?)
    };
    // Of a whole mapping or list, a message shows only the start.
    let end = if matches!(shape, Shape::Scalar(_)) { span.end } else { span.start + 1 };
    Ok(Tree { span: Span { end, ..span }, shape })
}
