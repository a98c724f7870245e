//! Markdown that starts with fields between two lines of dashes. People write those by hand, and often not as valid YAML.

use std::path::Path;

use wf_proto::{Object, Value};

use crate::{source::Sources, tree::Tree};

const QUOTES: [char; 8] = ['"', '\'', '`', '“', '”', '„', '‘', '’'];

pub struct Document {
    /// Under keys in lower case, without `_` and `-`.
    fields: Object,
    pub body: String,
}

fn is_rule(line: &str) -> bool {
    line.trim_end().len() >= 3 && line.trim_end().bytes().all(|byte| byte == b'-')
}

fn plain(key: &str) -> String {
    key.to_lowercase().replace(['_', '-'], "")
}

fn as_yaml(text: &str) -> Option<Object> {
    let mut sources = Sources::default();
    let whole = sources.add(Path::new(""), text);
    Tree::from_yaml(&sources, whole).ok()?.to_value().as_object().cloned()
}

/// Each field by itself: as YAML if it is that, and else as the text after its colon.
fn field_by_field(lines: &[&str]) -> Vec<(String, Value)> {
    fn key_of(line: &str) -> Option<&str> {
        let is_word = |key: &&str| {
            !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        };
        line.split_once(':').map(|(key, _)| key).filter(is_word)
    }
    let fields = lines.chunk_by(|_, next| key_of(next).is_none()).filter_map(|lines| {
        let (key, text) = (key_of(lines[0])?, lines.join("\n"));
        let value = as_yaml(&text).and_then(|mut field| field.swap_remove(key));
        Some((key.to_owned(), value.unwrap_or_else(|| text[key.len() + 1..].trim().into())))
    });
    fields.collect()
}

impl Document {
    pub fn parse(text: &str) -> Self {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let lines: Vec<&str> = text.trim_start().lines().collect();
        let is_title =
            |line: &&&str| line.trim().is_empty() || line.starts_with('#') || line.starts_with("<!--");
        // Below a title, dashes may be mere rules. Only a name shows that they hold fields.
        let title_end = lines.iter().take_while(is_title).count();
        let document = Self::of_lines(&lines[title_end..]);
        if title_end == 0 || document.get("name").is_some() { document } else { Self::of_lines(&lines) }
    }

    fn of_lines(lines: &[&str]) -> Self {
        let (head, body) = match lines.split_first() {
            Some((first, rest)) if is_rule(first) => {
                let end = rest.iter().position(|line| is_rule(line));
                let end =
                    end.or_else(|| rest.iter().position(|line| line.trim().is_empty())).unwrap_or(rest.len());
                (&rest[..end], rest.get(end + 1..).unwrap_or_default())
            }
            _ => (&[][..], lines),
        };
        let found = match as_yaml(&head.join("\n")) {
            Some(fields) => fields.into_iter().map(|(key, value)| (key.to_string(), value)).collect(),
            None => field_by_field(head),
        };
        // The first of a key wins: a later one is likely part of an example in a description.
        let fields = found.into_iter().rev().map(|(key, value)| (plain(&key).into(), value)).collect();
        Self { fields, body: body.join("\n").trim().to_owned() }
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.fields.get(plain(key).as_str()).filter(|value| !value.is_null())
    }

    pub fn text(&self, key: &str) -> Option<String> {
        self.get(key).map(|value| value.to_string().trim().to_owned()).filter(|text| !text.is_empty())
    }

    /// A list, the keys of a mapping that are true, or a text with commas or spaces between its words.
    pub fn words(&self, key: &str) -> Option<Vec<String>> {
        let text = match self.get(key)? {
            Value::List(items) => {
                return Some(
                    items.iter().map(|item| item.to_string().trim_matches(QUOTES).to_owned()).collect(),
                );
            }
            Value::Object(fields) => {
                return Some(
                    fields
                        .iter()
                        .filter(|(_, on)| **on == Value::Bool(true))
                        .map(|(word, _)| word.to_string())
                        .collect(),
                );
            }
            other => other.to_string(),
        };
        // `Bash(git diff, git log)` is one word.
        let mut depth = 0;
        let words = text.split(|c: char| {
            depth += i32::from(c == '(') - i32::from(c == ')');
            depth <= 0 && (",;".contains(c) || c.is_whitespace())
        });
        let words = words
            .map(|word| word.trim_matches(['[', ']']).trim_matches(QUOTES))
            .filter(|word| !word.is_empty());
        Some(words.map(str::to_owned).collect())
    }
}
