//! Values from text and from data files: JSON, JSONL, CSV, YAML or plain text.

mod format;
mod markdown;
mod table;

use std::path::Path;

use wf_proto::{Value, limits};

pub use self::{format::to_file, markdown::markdown};
use crate::{Diagnostics, schema::SchemaPart, source, tree::Tree};

/// Converts text to the first of the JSON `types` that it can be. With none, it stays text.
pub(crate) fn from_text(text: &str, types: &[&str]) -> Result<Value, String> {
    let trimmed = text.trim();
    let integer =
        |text: &str| text.parse::<i64>().map(Value::from).or(text.parse::<u64>().map(Value::from)).ok();
    let convert = |name: &&str| match *name {
        // As pandas writes a column that has a blank. More zeros could be thousands.
        "integer" => integer(trimmed.strip_suffix(".0").unwrap_or(trimmed)),
        "number" => integer(trimmed).or(trimmed
            .parse::<f64>()
            .ok()
            .filter(|number| number.is_finite())
            .map(Value::from)),
        "boolean" => match trimmed.to_lowercase().as_str() {
            "true" | "yes" | "1" => Some(true.into()),
            "false" | "no" | "0" => Some(false.into()),
            _ => None,
        },
        "null" => (trimmed == "null").then_some(Value::Null),
        "array" | "object" => {
            Value::from_json(text.as_bytes()).ok().filter(|value| crate::schema::type_of(value) == *name)
        }
        _ => None,
    };
    types
        .iter()
        .find_map(convert)
        .or_else(|| (types.is_empty() || types.contains(&"string")).then(|| text.into()))
        .ok_or_else(|| {
            let expected = match types[0] {
                "integer" => "a 64-bit integer",
                "number" => "a number with `.` as its decimal mark and no other separator",
                "boolean" => "true or false",
                "array" => "a JSON list",
                "object" => "a JSON object",
                other => other,
            };
            format!("{} is not {expected}", Value::from(wf_proto::shorten(text, 80)).to_json())
        })
}

fn read_text(path: &Path) -> Result<(String, String), String> {
    let text = source::read_text(path, &limits::VALUE_BYTES)
        .map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
    Ok((text, path.extension().unwrap_or_default().to_string_lossy().to_lowercase()))
}

/// Reads a file by its extension. Where only text is wanted, any file is text.
pub(crate) fn read(path: &Path, types: &[&str], schema: Option<SchemaPart<'_>>) -> Result<Value, String> {
    let (text, extension) = read_text(path)?;
    let located = |(line, cause): (usize, String)| format!("{}:{line}: {cause}", path.display());
    match extension.as_str() {
        _ if types == ["string"] => Ok(text.into()),
        "json" => parse_json(&text).map_err(located),
        "jsonl" | "ndjson" => parse_json_lines(&text).map_err(located),
        "csv" | "tsv" => table::parse(&text, schema.and_then(SchemaPart::items)).map_err(located),
        "yaml" | "yml" => parse_yaml(path, &text),
        _ => from_text(&text, types).map_err(|cause| {
            format!("{}: {cause}; wf also reads .jsonl, .csv and .yaml files", path.display())
        }),
    }
}

/// Reads a list of rows: by its extension, and else as JSONL.
pub(crate) fn read_rows(path: &Path, schema: SchemaPart<'_>) -> Result<Vec<Value>, String> {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let rows = match extension.as_str() {
        "json" | "jsonl" | "csv" | "tsv" | "yaml" | "yml" => read(path, &[], Some(schema))?,
        _ => parse_json_lines(&read_text(path)?.0).map_err(|(line, cause)| {
            format!("{}:{line}: {cause}; a table needs the ending .csv", path.display())
        })?,
    };
    rows.as_list()
        .map(<[Value]>::to_vec)
        .ok_or_else(|| format!("{} holds {}, not a list of rows", path.display(), rows.kind()))
}

/// Reads JSON, or YAML under any other extension.
pub(crate) fn read_document(path: &Path) -> Result<Value, String> {
    match read_text(path)? {
        (text, extension) if extension == "json" => {
            parse_json(&text).map_err(|(line, cause)| format!("{}:{line}: {cause}", path.display()))
        }
        (text, _) => parse_yaml(path, &text),
    }
}

fn not_json(error: &serde_json::Error) -> String {
    let message = error.to_string();
    format!(
        "this is not JSON: {} (column {})",
        message.split(" at line ").next().unwrap_or_default(),
        error.column()
    )
}

fn parse_json(text: &str) -> Result<Value, (usize, String)> {
    Value::from_json(text.as_bytes()).map_err(|error| (error.line().max(1), not_json(&error)))
}

fn parse_json_lines(text: &str) -> Result<Value, (usize, String)> {
    let rows = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    rows.collect::<Result<_, _>>().map_err(|error| (error.line(), not_json(&error)))
}

pub(crate) fn parse_yaml(path: &Path, text: &str) -> Result<Value, String> {
    let mut sources = Diagnostics::default().sources;
    let whole = sources.add(path, text);
    let tree = Tree::from_yaml(&sources, whole).map_err(|problem| {
        format!(
            "{}: {}; {}",
            sources.place(problem.span.unwrap_or(whole)),
            problem.message,
            problem.help.unwrap_or_default()
        )
    })?;
    Ok(tree.to_value())
}

/// The lines of `text` that are not blank, for `parser: lines`.
pub fn lines(text: &str) -> Value {
    text.lines().filter(|line| !line.trim().is_empty()).map(Value::from).collect()
}
