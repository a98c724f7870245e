//! A value as a file's content.

use std::path::Path;

use base64::Engine;
use indexmap::IndexSet;
use wf_proto::Value;

use crate::plan::Encoding;

/// Text is written as it is, and other values by the file's extension.
pub fn to_file(value: &Value, path: &Path, encoding: Encoding) -> Result<Vec<u8>, String> {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let cell = if encoding == Encoding::Verbatim { cell } else { inert_cell };
    let text = match (value, extension.as_str()) {
        _ if encoding == Encoding::Base64 => {
            let text = value
                .as_str()
                .ok_or_else(|| format!("this encoding needs text in Base64, not {}", value.kind()))?;
            let decoded =
                base64::prelude::BASE64_STANDARD.decode(text.split_whitespace().collect::<String>());
            return decoded.map_err(|error| format!("its value is not Base64: {error}"));
        }
        (Value::Text(text), "json") if Value::from_json(text.as_bytes()).is_err() => value.to_json() + "\n",
        (_, "csv") => return table(value, b',', cell),
        (_, "tsv") => return table(value, b'\t', cell),
        (Value::Text(text), _) => text.to_string(),
        (Value::List(rows), "jsonl" | "ndjson") => rows.iter().map(|row| row.to_json() + "\n").collect(),
        (_, "jsonl" | "ndjson") => value.to_json() + "\n",
        (_, "yaml" | "yml") => serde_saphyr::to_string(value).map_err(|error| error.to_string())?,
        _ => serde_json::to_string_pretty(value).map_err(|error| error.to_string())? + "\n",
    };
    Ok(text.into_bytes())
}

type Cell = fn(&Value) -> String;

fn cell(value: &Value) -> String {
    if value.is_null() { String::new() } else { value.to_string() }
}

fn inert_cell(value: &Value) -> String {
    match value {
        // A spreadsheet would run it as a formula.
        Value::Text(text)
            if text.starts_with(['=', '+', '-', '@', '\t', '\r']) && text.parse::<f64>().is_err() =>
        {
            format!("'{text}")
        }
        other => cell(other),
    }
}

fn table(value: &Value, separator: u8, cell: Cell) -> Result<Vec<u8>, String> {
    if let Some(text) = value.as_str() {
        return without_formulas(text, separator, cell);
    }
    let rows = value.items();
    if let Some(lists) = rows.iter().map(Value::as_list).collect::<Option<Vec<_>>>() {
        return write_rows(lists.iter().map(|row| row.iter().map(cell).collect()), separator);
    } else if !rows.iter().all(|row| row.is_null() || row.as_object().is_some()) {
        return Err("a table's rows are all objects, or all lists; give a `source` that has those".into());
    }
    let columns: IndexSet<_> = rows.iter().filter_map(Value::as_object).flat_map(|row| row.keys()).collect();
    let header = columns.iter().map(|name| cell(&(*name).clone().into())).collect::<Vec<_>>();
    let body = rows
        .iter()
        .map(|row| columns.iter().map(|name| row.get(name).map(cell).unwrap_or_default()).collect());
    write_rows(std::iter::once(header).chain(body).filter(|_| !columns.is_empty()), separator)
}

/// A table that is text already stays as it is, unless a cell must change.
fn without_formulas(text: &str, separator: u8, cell: Cell) -> Result<Vec<u8>, String> {
    let mut reader = csv::ReaderBuilder::new();
    let reader = reader.delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes());
    let rows: Vec<_> = reader.into_records().collect::<Result<_, _>>().map_err(|error| error.to_string())?;
    let safe = |text: &str| cell(&text.into());
    match rows.iter().flatten().all(|text| safe(text) == text) {
        true => Ok(text.into()),
        false => write_rows(rows.iter().map(|row| row.iter().map(safe).collect()), separator),
    }
}

fn write_rows(mut rows: impl Iterator<Item = Vec<String>>, separator: u8) -> Result<Vec<u8>, String> {
    let mut writer = csv::WriterBuilder::new().delimiter(separator).flexible(true).from_writer(Vec::new());
    rows.try_for_each(|row| writer.write_record(row)).map_err(|error| error.to_string())?;
    writer.into_inner().map_err(|error| error.to_string())
}
