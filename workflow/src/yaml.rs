//! YAML 1.2's core schema, with anchors and `<<`, as a [`Tree`].
//!
//! It is built straight from the parser's events: through serde, the places alone took a quarter of a load.

use std::collections::{HashMap, HashSet};

use serde_saphyr::granit_parser::{self, Event, Parser, ScalarStyle, StrInput, Tag};
use wf_proto::Value;

use crate::{
    diagnostic::Diagnostic,
    source::{Sources, Span},
    tree::{Entry, Shape, Tree},
};

const DEEPEST: usize = 120;
/// Up to this many keys, looking through them is quicker than hashing them.
const FEW_KEYS: usize = 16;
const ALIAS_ADVICE: &str =
    "an alias needs an anchor before it, and aliases may not multiply a file's size or nest without end";
const QUOTE_ADVICE: &str = "put quotes around it if it is text";

type Step<'t> = (Event<'t>, Span);

struct Composer<'t> {
    parser: Parser<'t, StrInput<'t>>,
    sources: &'t Sources,
    file: Span,
    anchors: HashMap<usize, Tree>,
    /// The parts, and the bytes of text, that anchors and aliases may still copy.
    room: (usize, usize),
}

fn invalid(span: Span, message: impl std::fmt::Display, help: &str) -> Diagnostic {
    Diagnostic::error(format!("this is not valid YAML: {message}")).at(span).help(help)
}

impl Tree {
    pub fn from_yaml(sources: &Sources, file: Span) -> Result<Self, Diagnostic> {
        let text = sources.text(file);
        let options = granit_parser::options! { emit_comments: false };
        let (parser, room) =
            (Parser::new_from_str_with_options(text, options), (100_000 + 8 * text.len(), 64 << 20));
        let (mut composer, mut root) =
            (Composer { parser, sources, file, anchors: HashMap::new(), room }, None);
        loop {
            match composer.next()? {
                (Event::StreamEnd { .. }, _) => {
                    return Ok(
                        root.unwrap_or(Self { span: file.part(0..0), shape: Shape::Scalar(Value::Null) })
                    );
                }
                (Event::DocumentStart { .. }, span) if root.is_some() => {
                    return Err(invalid(
                        span,
                        "it has multiple documents",
                        "keep one YAML document in a file; remove the `---`",
                    ));
                }
                step if step.0.is_node() => root = Some(composer.node(step, 0)?),
                _ => {}
            }
        }
    }
}

impl<'t> Composer<'t> {
    fn next(&mut self) -> Result<Step<'t>, Diagnostic> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => {
                let bytes = span.byte_range().unwrap_or_default();
                Ok((event, self.file.part(bytes)))
            }
            Some(Err(error)) => Err(self.explain(&error)),
            None => Err(invalid(self.file, "it ends too early", "close what is open")),
        }
    }

    fn explain(&self, error: &granit_parser::ScanError) -> Diagnostic {
        let (text, message) = (self.sources.text(self.file), error.info());
        let start = text.char_indices().nth(error.marker().index()).map_or(text.len(), |(at, _)| at);
        let span = self.file.part(start..text.ceil_char_boundary(start + 1));
        let help = match self.sources.text(self.sources.lines(span)) {
            _ if message.contains("alias") || message.contains("anchor") => ALIAS_ADVICE,
            line if line.contains('\t') => "indent with spaces; YAML allows no tabs there",
            line if line.contains("{{") => {
                "put quotes around a value that starts with `{{`, or that has `{{` inside `{ }` or `[ ]`"
            }
            _ => "check the indentation, and put quotes around a value that holds `: `, ` #` or brackets",
        };
        invalid(span, message, help)
    }

    fn node(&mut self, (event, span): Step<'t>, depth: usize) -> Result<Tree, Diagnostic> {
        let anchor = event.anchor_id();
        let shape = match event {
            _ if depth > DEEPEST => {
                return Err(invalid(
                    span,
                    format_args!("it nests deeper than {DEEPEST} levels"),
                    "flatten it",
                ));
            }
            Event::Alias { anchor_id, .. } => {
                let target =
                    self.anchors.get(&anchor_id).filter(|target| fits(target, depth, &mut self.room));
                return target
                    .cloned()
                    .ok_or_else(|| invalid(span, "this alias is recursive, or too large", ALIAS_ADVICE));
            }
            Event::Scalar { value, style, tag, .. } => Shape::Scalar(
                scalar(&value, style, tag.as_deref()).map_err(|cause| invalid(span, cause, QUOTE_ADVICE))?,
            ),
            Event::MappingStart { .. } => Shape::Mapping(self.entries(depth + 1)?),
            _ => {
                let mut items = Vec::new();
                while let Some(step) = Some(self.next()?).filter(|(event, _)| event.is_node()) {
                    items.push(self.node(step, depth + 1)?);
                }
                Shape::List(items)
            }
        };
        let tree = Tree { span, shape };
        if let Some(anchor) = anchor.filter(|_| fits(&tree, depth, &mut self.room)) {
            self.anchors.insert(anchor, tree.clone());
        }
        Ok(tree)
    }

    fn entries(&mut self, depth: usize) -> Result<Vec<Entry>, Diagnostic> {
        let (mut entries, mut merged, mut keys) = (Vec::<Entry>::new(), Vec::new(), HashSet::new());
        while let Some((event, key_span)) = Some(self.next()?).filter(|(event, _)| event.is_node()) {
            let is_merge = event.scalar().is_some_and(|(text, style)| text == "<<" && style.is_plain());
            // A key is text as it is written, whatever it would be as a value.
            let key = match event.scalar().filter(|_| event.anchor_id().is_none()) {
                Some((text, _)) => text.into(),
                None => match self.node((event, key_span), depth)?.shape {
                    Shape::Scalar(value) => value.to_string().into(),
                    _ => {
                        return Err(invalid(
                            key_span,
                            "a key must be text",
                            "put quotes around a value that starts with `{{`, or that has `{{` inside `{ }` or `[ ]`",
                        ));
                    }
                },
            };
            let step = self.next()?;
            let value = self.node(step, depth)?;
            if is_merge {
                for source in if let Shape::List(sources) = value.shape { sources } else { vec![value] } {
                    let Shape::Mapping(more) = source.shape else {
                        return Err(invalid(
                            key_span,
                            "`<<` takes a mapping, or a list of them",
                            "write `<<: *NAME`",
                        ));
                    };
                    merged.extend(more);
                }
            } else if !add(&mut entries, &mut keys, Entry { key, key_span, value }) {
                let message = format!("duplicate key `{}`", self.sources.text(key_span));
                return Err(invalid(
                    key_span,
                    message,
                    "a key may stand only once in a mapping; remove or rename one",
                ));
            }
        }
        merged.into_iter().for_each(|entry| _ = add(&mut entries, &mut keys, entry));
        Ok(entries)
    }
}

/// False if its key is taken. `keys` are those of the entries beyond the first few.
fn add(entries: &mut Vec<Entry>, keys: &mut HashSet<std::sync::Arc<str>>, entry: Entry) -> bool {
    let is_new = entries.iter().take(FEW_KEYS).all(|other| other.key != entry.key)
        && (entries.len() < FEW_KEYS || keys.insert(entry.key.clone()));
    entries.extend(is_new.then_some(entry));
    is_new
}

/// Takes the room for a copy of `tree` at `depth`.
fn fits(tree: &Tree, depth: usize, room: &mut (usize, usize)) -> bool {
    let keys = tree.entries().unwrap_or_default().iter().map(|entry| entry.key.len());
    let bytes = keys.chain(tree.as_str().map(str::len)).sum();
    let left = room.0.checked_sub(1).zip(room.1.checked_sub(bytes)).filter(|_| depth <= DEEPEST);
    left.map(|left| *room = left).is_some()
        && match &tree.shape {
            Shape::Scalar(_) => true,
            Shape::List(items) => items.iter().all(|item| fits(item, depth + 1, room)),
            Shape::Mapping(entries) => entries.iter().all(|entry| fits(&entry.value, depth + 1, room)),
        }
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value, String> {
    let Some(tag) = tag else {
        return if style.is_plain() { plain(text) } else { Ok(text.into()) };
    };
    match (tag.core_suffix(), plain(text)) {
        (Some("str"), _) => Ok(text.into()),
        _ if tag.original() == "!" => Ok(text.into()),
        (Some("null"), Ok(value @ Value::Null)) | (Some("bool"), Ok(value @ Value::Bool(_))) => Ok(value),
        (Some("int"), Ok(Value::Number(number))) if !number.is_f64() => Ok(Value::Number(number)),
        (Some("float"), Ok(Value::Number(number))) => Ok(number.as_f64().into()),
        _ => Err(format!("the tag `{}` is unknown, or does not fit its value", tag.original())),
    }
}

fn plain(text: &str) -> Result<Value, String> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (digits, radix) = [("0x", 16), ("0o", 8)]
        .into_iter()
        .find_map(|(mark, radix)| Some((text.strip_prefix(mark)?, radix)))
        .unwrap_or((unsigned, 10));
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" => true.into(),
        "false" | "False" | "FALSE" => false.into(),
        _ if !unsigned.starts_with(|first: char| first.is_ascii_digit() || first == '.') => text.into(),
        _ if !digits.is_empty() && digits.chars().all(|digit| digit.is_digit(radix)) => {
            let number = i128::from_str_radix(digits, radix)
                .ok()
                .map(|size| if text.starts_with('-') { -size } else { size });
            Value::Number(
                number.and_then(serde_json::Number::from_i128).ok_or("this integer does not fit 64 bits")?,
            )
        }
        _ => match text.parse::<f64>() {
            Ok(number) if number.is_finite() => number.into(),
            Err(_) if ![".inf", ".Inf", ".INF", ".nan", ".NaN", ".NAN"].contains(&unsigned) => text.into(),
            _ => return Err(format!("`{text}` is not a finite number")),
        },
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    fn read(text: &str) -> Result<serde_json::Value, String> {
        crate::data::parse_yaml("a.yaml".as_ref(), text).map(|value| value.to_serde())
    }

    #[test]
    fn scalars_follow_the_core_schema() {
        let numbers =
            "[010, 0o17, 0x1F, +5, -7, 1e3, 1., -.5, 18446744073709551615, !!int '5', !!float 5, TRUE, ~]";
        assert_eq!(
            read(numbers).unwrap(),
            json!([10, 15, 31, 5, -7, 1000.0, 1.0, -0.5, u64::MAX, 5, 5.0, true, null])
        );
        for text in
            ["no", "on", "1_000", "1:30", "2024-01-01", "inf", "nan", "1e", ".", "-.", "0x", "1.2.3", "tRue"]
        {
            assert_eq!(
                read(&format!("[{text}, '{text}', !!str {text}]")).unwrap(),
                json!([text, text, text])
            );
        }
        for text in [".inf", "-.inf", ".nan", "1e999", "99999999999999999999", "!!bool yes", "!include a"] {
            assert!(read(&format!("# é\nkey: {text}")).unwrap_err().starts_with("a.yaml:2"), "{text}");
        }
    }

    #[test]
    fn a_key_stands_once_and_wins_over_those_that_are_merged_in() {
        let merged =
            read("[&b {a: 1, z: 2}, &c {a: 5, y: 2}, {<<: [*b, *c], z: 9}, {'<<': 1, 1.50: }]").unwrap();
        assert_eq!(
            (&merged[2], &merged[3]),
            (&json!({"z": 9, "a": 1, "y": 2}), &json!({"<<": 1, "1.50": null}))
        );
        let many: String = (0..40).map(|key| format!("k{key}: 1\n")).collect();
        for repeated in [0, 15, 16, 39] {
            assert!(
                read(&format!("{many}k{repeated}: 2"))
                    .unwrap_err()
                    .contains("a.yaml:41: this is not valid YAML: duplicate")
            );
        }
    }

    #[test]
    fn what_has_no_end_or_no_json_form_is_refused() {
        let (open, close) = ("[".repeat(100), "]".repeat(100));
        for text in [
            "&x [*x]",
            "*y",
            "{[1]: 2}",
            "{<<: 1}",
            "a\n---\nb",
            "[1",
            &format!("[&a {open}{close}, {open}*a{close}]"),
            &"[".repeat(9999),
        ] {
            assert!(read(text).is_err(), "{text}");
        }
    }
}
