//! CSV as spreadsheets and people save it. What cannot be read with certainty is refused by name.

use std::{borrow::Cow, sync::Arc};

use csv::StringRecord;
use wf_proto::{Object, Value};

use crate::schema::SchemaPart;

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
const SAMPLE_ROWS: usize = 50;

/// The line, and what is wrong there.
type Problem = (usize, String);

struct Row {
    line: usize,
    cells: StringRecord,
}

impl Row {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.trim().is_empty()).count()
    }
}

fn rows(text: &str, separator: u8) -> impl Iterator<Item = Row> {
    let reader = csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    // The text is UTF-8 and rows may differ in length, so no record can fail.
    let rows = reader.into_records().flatten().map(|cells| {
        // A record's position is that of the blank lines before it.
        let (line, byte) = cells.position().map_or((1, 0), |position| (position.line(), position.byte()));
        let blank = text
            .bytes()
            .skip(byte as usize)
            .take_while(|byte| b"\r\n".contains(byte))
            .filter(|byte| *byte == b'\n');
        Row { line: line as usize + blank.count(), cells }
    });
    rows.filter(|row| row.filled() > 0)
}

/// The separator under which the most rows have the same number of cells, and more than one.
fn separator(text: &str) -> u8 {
    let agreement = |separator: &u8| {
        let widths: Vec<usize> =
            rows(text, *separator).take(SAMPLE_ROWS).map(|row| row.cells.len()).collect();
        let scores = widths.iter().take(5).filter(|width| **width > 1);
        scores.map(|width| (widths.iter().filter(|other| *other == width).count(), *width)).max()
    };
    SEPARATORS.into_iter().rev().max_by_key(agreement).unwrap_or(b',')
}

/// A list of objects. Cells are text, unless `row_schema` gives their column a type.
pub fn parse(text: &str, row_schema: Option<SchemaPart<'_>>) -> Result<Value, Problem> {
    // Excel names the separator in a first line of its own.
    let stated =
        text.lines().next().and_then(|line| line.strip_prefix("sep=")).filter(|stated| stated.len() == 1);
    let separator = match stated {
        Some(stated) => stated.as_bytes()[0],
        None => separator(text),
    };
    check_quotes(text, separator)?;
    let mut rows = rows(text, separator).filter(|row| stated.is_none() || row.line > 1);
    let known: Vec<&str> = row_schema.iter().flat_map(|schema| schema.property_names()).collect();
    let mut start: Vec<Row> = rows.by_ref().take(SAMPLE_ROWS).collect();
    if start.is_empty() {
        return Ok(Vec::new().into());
    }
    let header = start
        .drain(..=header_index(&start, &known))
        .next_back()
        .ok_or((1, "there is no header".to_owned()))?;
    let mut names = column_names(&header, &known)?;
    // pandas and R leave the column of row labels unnamed.
    if names[0].is_empty() && !start.is_empty() && start.iter().all(|row| !row.cells[0].trim().is_empty()) {
        names[0] = "row_label".into();
    }
    let is_spaced = header.cells.len() > 1 && header.cells.iter().skip(1).all(|cell| cell.starts_with(' '));
    let types: Vec<Vec<&str>> = names
        .iter()
        .map(|name| {
            row_schema.and_then(|schema| schema.property(name)).map(SchemaPart::types).unwrap_or_default()
        })
        .collect();

    let read_row = |row: Row| {
        let stray =
            row.cells.iter().enumerate().any(|(at, cell)| {
                names.get(at).is_none_or(|name| name.is_empty()) && !cell.trim().is_empty()
            });
        if stray || names.iter().skip(row.cells.len()).any(|name| !name.is_empty()) {
            let (cells, named) = (row.cells.len(), names.iter().filter(|name| !name.is_empty()).count());
            return Err((
                row.line,
                format!(
                    "this row has {cells} cell(s), but the header on line {} names {named} column(s); name every column, \
                 remove any title or footnote, and put quotes around a cell that holds {:?}",
                    header.line,
                    char::from(separator)
                ),
            ));
        }
        let mut object = Object::with_capacity(names.len());
        for ((name, types), cell) in
            names.iter().zip(&types).zip(&row.cells).filter(|((name, _), _)| !name.is_empty())
        {
            let cell = &*if is_spaced { unspaced(cell) } else { cell.into() };
            // Where `;` separates, `,` is usually the decimal mark.
            if separator == b';'
                && types.contains(&"number")
                && pattern!(r"^-?[1-9][0-9]{0,2}\.[0-9]{3}$").is_match(cell.trim())
            {
                let cause = "may be a decimal or thousands; write it without the `.`, or with one more digit after it";
                return Err((row.line, format!("column `{name}`: `{}` {cause}", cell.trim())));
            }
            if !cell.trim().is_empty() || types.is_empty() || types.contains(&"string") {
                let value = super::from_text(cell, types)
                    .map_err(|cause| (row.line, format!("column `{name}`: {cause}")))?;
                object.insert(name.clone(), value);
            } else if types.contains(&"null") {
                object.insert(name.clone(), Value::Null);
            }
        }
        Ok(Value::from(object))
    };
    // Files that were joined each bring their header.
    let is_header = |row: &Row| {
        header.filled() > 1
            && row.cells.iter().map(|cell| cell.trim_start_matches('\u{feff}')).eq(&header.cells)
    };
    start.into_iter().chain(rows).filter(|row| !is_header(row)).map(read_row).collect()
}

/// A quote that is not closed where its cell ends would make one cell of the rows after it.
fn check_quotes(text: &str, separator: u8) -> Result<(), Problem> {
    let (bytes, mut at) = (text.as_bytes(), 0);
    let ends_cell = |byte: &u8| *byte == separator || b"\r\n".contains(byte);
    let next_quote = |from: usize| text[from..].find('"').map(|found| from + found);
    while let Some(open) = next_quote(at) {
        at = open + 1;
        if open > 0 && !ends_cell(&bytes[open - 1]) {
            continue;
        }
        let refusal = |cause: &str| (1 + text[..open].matches('\n').count(), cause.to_owned());
        loop {
            at = 1 + next_quote(at).ok_or_else(|| refusal("a quote opens here and is never closed"))?;
            if bytes.get(at) != Some(&b'"') {
                break;
            }
            at += 1;
        }
        if bytes[at..].iter().find(|byte| **byte != b' ').is_some_and(|byte| !ends_cell(byte)) {
            return Err(refusal(
                "a quote opens here, and more text follows the next one; put quotes around the whole cell, and double those inside it",
            ));
        }
    }
    Ok(())
}

fn spelled_alike(a: &str, b: &str) -> bool {
    let letters = |text: &str| {
        let visible = text.to_lowercase().replace(['\u{200b}', '\u{feff}'], "");
        visible.split_whitespace().collect::<Vec<_>>().join("_").replace('-', "_")
    };
    letters(a) == letters(b)
}

/// Of a file with a space after each separator, whose quotes the reader has taken for text.
fn unspaced(cell: &str) -> Cow<'_, str> {
    let Some(cell) = cell.strip_prefix(' ') else { return cell.into() };
    let quoted = cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    quoted.map_or(cell.into(), |inside| inside.replace("\"\"", "\"").into())
}

/// Passes over a title. A lone cell could also head a single column, so something must set it off:
/// empty cells beside it, a blank line below it, or a header that the schema knows.
fn header_index(rows: &[Row], known: &[&str]) -> usize {
    let matches = |row: &Row| {
        known.iter().filter(|name| row.cells.iter().any(|cell| spelled_alike(cell, name))).count()
    };
    if let Some((index, 1..)) =
        rows.iter().take(10).map(matches).enumerate().rev().max_by_key(|(_, count)| *count)
    {
        return index;
    }
    match rows.iter().position(|row| row.filled() > 1) {
        Some(index @ 1..)
            if rows[index - 1].cells.len() > 1 || rows[index].line > rows[index - 1].line + 1 =>
        {
            index
        }
        _ => 0,
    }
}

/// Spelled as the schema spells them. An empty name is a column that must stay empty.
fn column_names(header: &Row, known: &[&str]) -> Result<Vec<Arc<str>>, Problem> {
    let mut names: Vec<Arc<str>> = Vec::new();
    let mut seen = std::collections::HashSet::new();
    for cell in header.cells.iter().map(unspaced) {
        let cell = cell.trim();
        let exact = known.iter().find(|name| **name == cell);
        let name: Arc<str> =
            exact.or(known.iter().find(|name| spelled_alike(cell, name))).copied().unwrap_or(cell).into();
        if !name.is_empty() && !seen.insert(name.clone()) {
            return Err((header.line, format!("two columns are named `{name}`; rename one")));
        }
        names.push(name);
    }
    Ok(names)
}
