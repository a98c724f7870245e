//! Session markers: TOON tables in `session-toon` fences. They are read, and added without touching anything else.

use std::collections::HashMap;

use toon_format::{DecodeOptions, Indent, ToonError};
use wf_proto::{Object, Value};

use super::{
    heading::{self, Heading},
    outline::{MARKER_FENCE, Outline, Piece},
};
use crate::{Diagnostics, diagnostic::Diagnostic};

const REQUIRED: [&str; 2] = ["phase", "status"];

pub(super) struct Problem<'t> {
    pub place: &'t str,
    pub message: String,
}

/// A marker that is to go under the heading of that name that has so many namesakes before it.
#[derive(Clone)]
pub struct Addition {
    pub heading: (String, usize),
    pub fields: Object,
}

/// The content of a marker. Rows may be indented by one space. The error has its line and column, counted from 1.
pub fn decode(toon: &str) -> Result<Value, (usize, usize, String)> {
    let (number, header) =
        (1..).zip(toon.lines()).find(|(_, line)| !line.trim().is_empty()).unwrap_or((1, ""));
    if let Some(open) = pattern!(r#"^\s*[\w.]*\[\d+:?[|\t]?(?:\{|:?\s*$)"#).find(header) {
        return Err((
            number,
            open.as_str().chars().count(),
            "`]` is missing after the number of rows".into(),
        ));
    }
    let has_single =
        toon.lines().any(|line| line.starts_with(' ') && !line.starts_with("  ") && !line.trim().is_empty());
    let options = DecodeOptions::new().with_indent(Indent::Spaces(if has_single { 1 } else { 2 }));
    toon_format::decode::<serde_json::Value>(toon, &options).map(Value::from).map_err(|error| match error {
        ToonError::ParseError { line, column, message, .. } => (line, column, message),
        other => (number, 1, other.to_string()),
    })
}

/// The rows of all tables in a marker.
fn rows(marker: &Value) -> Vec<&Object> {
    let tables = marker.fields().map(|(_, table)| table).chain([marker]).filter_map(Value::as_list);
    tables.flatten().filter_map(Value::as_object).collect()
}

pub(super) fn read_all<'t>(outline: &Outline<'t>) -> (Vec<Object>, Vec<Problem<'t>>) {
    let (mut records, mut problems) = (Vec::new(), Vec::new());
    for part in &outline.parts {
        for piece in &part.pieces {
            let Piece::Marker(fence, toon) = piece else { continue };
            let mut complain = |line: usize, column: usize, message: String| {
                let typed = fence.lines().nth(line).or(fence.lines().last()).unwrap_or(fence);
                // The fence may be indented, as in a list.
                let own = toon.lines().nth(line.saturating_sub(1)).map_or(typed.len(), str::len);
                let rest = &typed[typed.floor_char_boundary(typed.len().saturating_sub(own))..];
                let place =
                    rest.char_indices().nth(column.saturating_sub(1)).map_or(rest, |(at, _)| &rest[at..]);
                problems.push(Problem { place, message });
            };
            match decode(toon) {
                Err((line, column, cause)) => {
                    complain(line, column, format!("this session marker cannot be read: {cause}"))
                }
                Ok(marker) => {
                    let rows = rows(&marker);
                    let lacks = |field: &&str| {
                        rows.iter().any(|row| {
                            row.get(*field).is_none_or(|value| value.is_null() || value.as_str() == Some(""))
                        })
                    };
                    if let Some(field) = REQUIRED.into_iter().find(lacks) {
                        complain(1, 1, format!("a row of this session marker has no `{field}`"));
                    } else if rows.is_empty() && !toon.contains("[0") && !toon.contains("[]") {
                        complain(
                            1,
                            1,
                            "this session marker has no table, such as `execution[1]{phase,status}:`".into(),
                        );
                    }
                    records.extend(rows.into_iter().map(|row| {
                        let mut record = row.clone();
                        record.entry("phase".into()).or_insert_with(|| {
                            heading::phase(&Heading::parse(part.heading, false).name).into()
                        });
                        record
                    }));
                }
            }
        }
    }
    (records, problems)
}

pub struct Markers {
    /// The workflow's name, if the document states one.
    pub title: Option<String>,
    pub records: Vec<Object>,
    pub warnings: Diagnostics,
}

pub fn read(file: &std::path::Path, text: &str) -> Markers {
    let mut warnings = Diagnostics::default();
    let whole = warnings.sources.add(file, text);
    let text = warnings.sources.text(whole).to_owned();
    let outline = Outline::of(&text);
    let (records, problems) = read_all(&outline);
    for Problem { place, message } in problems {
        warnings.push(
            Diagnostic::warning(message)
                .at(whole.of_slice(&text, place))
                .help("mend the marker, or remove it"),
        );
    }
    Markers { title: outline.title(), records, warnings }
}

fn fence(fields: &Object, line_end: &str) -> Option<String> {
    let table = Value::object([("execution", vec![Value::from(fields.clone())].into())]);
    let toon = toon_format::encode_default(&table).ok()?;
    Some(format!("```{MARKER_FENCE}\n{toon}\n```").replace('\n', line_end))
}

/// Where a marker ends up below what a heading has: after its last text, but before a rule that closes it.
fn end_of_body(text: &str, part: &super::outline::Part<'_>) -> usize {
    let last = part.pieces.iter().rev().find_map(|piece| match piece {
        Piece::Line(line) => Some(*line).filter(|line| !line.trim().is_empty()),
        Piece::Code(source)
        | Piece::Foreign(source)
        | Piece::Command(source, _)
        | Piece::Marker(source, _)
        | Piece::Gate(source) => Some(*source),
        Piece::Blank => None,
    });
    let end = last.map_or(part.body.start, |last| last.as_ptr().addr() - text.as_ptr().addr() + last.len());
    if text[..end].ends_with('\n') {
        end
    } else {
        text[end..].find('\n').map_or(text.len(), |rest| end + rest + 1)
    }
}

/// What a document means, as far as a marker in the wrong place could change that.
fn skeleton<'t>(outline: &Outline<'t>) -> (Vec<&'t str>, usize) {
    let markers =
        outline.parts.iter().flat_map(|part| &part.pieces).filter(|piece| matches!(piece, Piece::Marker(..)));
    (outline.parts.iter().map(|part| part.heading).collect(), markers.count())
}

/// `text` with whole lines added, and the indexes of the additions that have no place in it.
pub fn add(text: &str, additions: &[Addition]) -> (String, Vec<usize>) {
    let (outline, mut places) = (Outline::of(text), HashMap::<String, Vec<usize>>::new());
    let is_later_dialect = outline.is_later_dialect();
    for (index, part) in outline.parts.iter().enumerate().skip(1) {
        places.entry(Heading::parse(part.heading, is_later_dialect).name).or_default().push(index);
    }
    let line_end =
        if text.split('\n').next().is_some_and(|line| line.ends_with('\r')) { "\r\n" } else { "\n" };
    let (mut placed, mut homeless) = (Vec::new(), Vec::new());
    for (index, Addition { heading: (name, namesakes), fields }) in additions.iter().enumerate() {
        match places.get(name).and_then(|parts| parts.get(*namesakes)).zip(fence(fields, line_end)) {
            Some((&part, fence)) => placed.push((&outline.parts[part], fence)),
            None => homeless.push(index),
        }
    }
    placed.sort_by_key(|(part, _)| part.body.start);
    let (headings, count) = skeleton(&outline);
    // An open fence or a block of HTML would swallow it. Right below the heading, nothing can.
    for is_at_top in [false, true] {
        let (mut marked, mut at) = (String::new(), 0);
        for (part, fence) in &placed {
            let end = if is_at_top { part.body.start } else { end_of_body(text, part) };
            let lines = if text[..end].ends_with('\n') { [fence, line_end] } else { [line_end, fence] };
            marked.extend([&text[at..end]].into_iter().chain(lines));
            at = end;
        }
        marked += &text[at..];
        if skeleton(&Outline::of(&marked)) == (headings.clone(), count + placed.len()) {
            return (marked, homeless);
        }
    }
    (text.to_owned(), (0..additions.len()).collect())
}
