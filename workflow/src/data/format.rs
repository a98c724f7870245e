//! A value as a file's content.

use std::path::Path;

use base64::Engine;
use indexmap::IndexSet;
use wf_proto::Value;

use crate::plan::Encoding;

/// Text is written as it is, and other values by the file's extension.
pub fn to_file(value: &Value, path: &Path, encoding: Encoding) -> Result<Vec<u8>, String> {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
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
        (Value::Text(text), _) => text.to_string(),
        (Value::List(rows), "jsonl" | "ndjson") => rows.iter().map(|row| row.to_json() + "\n").collect(),
        (_, "jsonl" | "ndjson") => value.to_json() + "\n",
        (_, "csv") => return table(value, b','),
        (_, "tsv") => return table(value, b'\t'),
        (_, "yaml" | "yml") => serde_saphyr::to_string(value).map_err(|error| error.to_string())?,
        _ => serde_json::to_string_pretty(value).map_err(|error| error.to_string())? + "\n",
    };
    Ok(text.into_bytes())
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        // A spreadsheet would run it as a formula.
        Value::Text(text)
            if text.starts_with(['=', '+', '-', '@', '\t', '\r']) && text.parse::<f64>().is_err() =>
        {
            format!("'{text}")
        }
        other => other.to_string(),
    }
}

fn table(value: &Value, separator: u8) -> Result<Vec<u8>, String> {
    let rows =
        value.as_list().filter(|rows| rows.iter().all(|row| row.is_null() || row.as_object().is_some()));
    let rows = rows.ok_or("a table is made from a list of objects")?;
    let columns: IndexSet<_> = rows.iter().filter_map(Value::as_object).flat_map(|row| row.keys()).collect();
    let mut writer = csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
    let header = columns.iter().map(|name| cell(&(*name).clone().into())).collect::<Vec<_>>();
    let body = rows
        .iter()
        .map(|row| columns.iter().map(|name| row.get(name).map(cell).unwrap_or_default()).collect());
    std::iter::once(header)
        .chain(body)
        .filter(|_| !columns.is_empty())
        .try_for_each(|record| writer.write_record(record))
        .map_err(|error| error.to_string())?;
    writer.into_inner().map_err(|error| error.to_string())
}
