//! Replaces given texts wherever they appear.

use aho_corasick::{AhoCorasick, MatchKind};
use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};

use crate::{Object, TaskError, Value};

pub(crate) const MASK: &str = "***";
/// A shorter text is masked only where it is a whole value; inside others, it would be everywhere.
const SHORTEST_SOUGHT: usize = 3;

/// A shorter line of a secret, such as `},`, tells nothing.
const SHORTEST_LINE: usize = 8;

const CUT: &str = "…";
const LONGEST_SHORTENED: usize = 2000;

/// For quoting a value in a message. By the mark that this leaves, a [`Mask`] finds a secret that was cut in two.
pub fn shorten(text: &str, most_bytes: usize) -> String {
    let kept = &text[..text.floor_char_boundary(most_bytes.min(LONGEST_SHORTENED))];
    if kept.len() < text.len() { format!("{kept}{CUT}") } else { text.to_owned() }
}

/// For quoting one message in another.
pub fn first_line(text: &str) -> String {
    shorten(text.lines().next().unwrap_or_default(), 200)
}

/// Local servers take any key, and masking one like `anything` would damage results that use the word.
fn looks_like_key(text: &str) -> bool {
    let has_marks = text.starts_with("sk-") || text.contains(|c: char| c.is_ascii_digit());
    text.len() >= 16 || (text.len() >= 8 && has_marks)
}

pub(crate) fn password_in(url: &str) -> Option<&str> {
    let authority = url.split_once("://")?.1.split('/').next()?;
    Some(authority.rsplit_once('@')?.0.split_once(':')?.1)
}

/// What a server or a driver may quote of a URL that is a secret: its password, or the path of a webhook.
fn key_in(url: &str) -> Option<&str> {
    let (scheme, rest) = url.split_once("://")?;
    let path = rest.split_once('/').map_or("", |(_, path)| path);
    password_in(url).or(scheme.starts_with("http").then_some(path)).filter(|key| looks_like_key(key))
}

#[derive(Debug, Default)]
pub struct Mask {
    secrets: std::collections::BTreeSet<String>,
    finder: Option<AhoCorasick>,
    has_numbers: bool,
    /// What it masks is only shown, so it may take more than it must.
    is_for_display: bool,
}

impl Mask {
    fn new(secrets: impl IntoIterator<Item = String>) -> Self {
        let secrets: std::collections::BTreeSet<String> =
            secrets.into_iter().filter(|secret| !secret.is_empty()).collect();
        let sought = secrets.iter().filter(|secret| secret.len() >= SHORTEST_SOUGHT);
        let finder = (!secrets.is_empty())
            .then(|| AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(sought).ok());
        Self {
            finder: finder.flatten(),
            is_for_display: false,
            has_numbers: secrets.iter().any(|secret| secret.parse::<f64>().is_ok()),
            secrets,
        }
    }

    pub fn of_keys(keys: impl IntoIterator<Item = String>) -> Self {
        Self::new(keys.into_iter().filter(|key| looks_like_key(key)))
    }

    /// For [`crate::environment::credentials`].
    pub fn of_credentials() -> &'static Self {
        static MASK: std::sync::LazyLock<Mask> = std::sync::LazyLock::new(|| {
            let found = crate::environment::credentials().filter(|value| looks_like_key(value));
            found.fold(Mask::default(), |mask, value| mask.and_secret(&value))
        });
        &MASK
    }

    /// Also masks `secret`, line by line and field by field too, and as JSON, a URL or Base64 spell it.
    #[must_use]
    pub fn and_secret(&self, secret: &str) -> Self {
        let json = Value::from(secret).to_json();
        let spellings = [
            secret.to_owned(),
            json[1..json.len() - 1].to_owned(),
            crate::percent_encode(secret),
            BASE64_STANDARD_NO_PAD.encode(secret),
        ];
        let whole = Value::from_json(secret.as_bytes()).unwrap_or_default();
        let fields =
            whole.fields().filter_map(|(_, field)| field.as_str()).filter(|field| looks_like_key(field));
        let lines = [secret]
            .into_iter()
            .chain(fields)
            .flat_map(str::lines)
            .map(str::trim)
            .filter(|line| line.len() >= SHORTEST_LINE);
        Self::new(
            self.secrets
                .iter()
                .cloned()
                .chain(spellings)
                .chain(lines.chain(key_in(secret)).map(str::to_owned)),
        )
    }

    /// Masks every text and number in the values, also line by line and as JSON or Mustache spell it.
    pub fn of_values<'a>(values: impl IntoIterator<Item = &'a Value>) -> Self {
        fn collect(value: &Value, found: &mut Vec<String>) {
            match value {
                Value::Text(text) => {
                    let json = value.to_json();
                    found.extend([text.to_string(), json[1..json.len() - 1].to_owned()]);
                    found.push(
                        text.replace('&', "&amp;")
                            .replace('"', "&quot;")
                            .replace('<', "&lt;")
                            .replace('>', "&gt;"),
                    );
                    found.extend(text.lines().map(|line| line.trim().to_owned()));
                }
                Value::Number(number) => found.push(number.to_string()),
                Value::List(items) => items.iter().for_each(|item| collect(item, found)),
                Value::Object(fields) => fields.values().for_each(|field| collect(field, found)),
                Value::Null | Value::Bool(_) => {}
            }
        }
        let mut found = Vec::new();
        values.into_iter().for_each(|value| collect(value, &mut found));
        Self { is_for_display: true, ..Self::new(found) }
    }

    pub fn is_empty(&self) -> bool {
        self.finder.is_none()
    }

    pub fn occurs_in(&self, bytes: &[u8]) -> bool {
        self.finder.as_ref().is_some_and(|finder| finder.is_match(bytes))
    }

    fn finds(&self, text: &str) -> bool {
        self.finder.as_ref().is_some_and(|finder| {
            self.secrets.contains(text)
                || finder.is_match(text)
                || (self.is_for_display && text.contains(CUT))
        })
    }

    pub fn text(&self, text: &str) -> String {
        let mut bytes = text.as_bytes().to_vec();
        self.bytes(&mut bytes);
        if self.secrets.contains(text) {
            MASK.to_owned()
        } else {
            String::from_utf8_lossy(&bytes).into_owned()
        }
    }

    pub fn bytes(&self, bytes: &mut Vec<u8>) {
        if let Some(finder) = self.finder.as_ref().filter(|finder| finder.is_match(bytes.as_slice())) {
            let mut masked = Vec::with_capacity(bytes.len());
            finder.replace_all_with_bytes(bytes, &mut masked, |_, _, masked| {
                masked.extend_from_slice(MASK.as_bytes());
                true
            });
            *bytes = masked;
        }
        if let Some(text) =
            str::from_utf8(bytes).ok().filter(|text| self.is_for_display && text.contains(CUT))
        {
            *bytes = self.without_starts(text).into_bytes();
        }
    }

    /// Masks what [`shorten`] has left of a secret.
    fn without_starts(&self, text: &str) -> String {
        let starts_secret = |end: &str| {
            self.secrets.range(end.to_owned()..).next().is_some_and(|secret| secret.starts_with(end))
        };
        let mask = |part: &str| {
            let kept = part.strip_suffix(CUT).filter(|_| !self.secrets.is_empty())?;
            let mut starts =
                kept.len().saturating_sub(LONGEST_SHORTENED)..=kept.len().checked_sub(SHORTEST_SOUGHT)?;
            starts
                .find(|&start| kept.get(start..).is_some_and(starts_secret))
                .map(|start| format!("{}{MASK}{CUT}", &kept[..start]))
        };
        text.split_inclusive(CUT).map(|part| mask(part).unwrap_or_else(|| part.to_owned())).collect()
    }

    /// How many bytes at the end could be the start of a secret, and must wait for what follows.
    pub fn undecided(&self, bytes: &[u8]) -> usize {
        let starts = self
            .secrets
            .iter()
            .flat_map(|secret| (1..secret.len()).map(|length| &secret.as_bytes()[..length]));
        starts.filter(|start| bytes.ends_with(start)).map(<[u8]>::len).max().unwrap_or(0)
    }

    fn is_in(&self, value: &Value) -> bool {
        match value {
            Value::Text(text) => self.finds(text),
            Value::Number(number) => self.has_numbers && self.secrets.contains(&number.to_string()),
            Value::List(items) => items.iter().any(|item| self.is_in(item)),
            Value::Object(fields) => fields.iter().any(|(name, field)| self.finds(name) || self.is_in(field)),
            Value::Null | Value::Bool(_) => false,
        }
    }

    pub fn value(&self, value: Value) -> Value {
        match &value {
            _ if self.finder.is_none() || !self.is_in(&value) => value,
            Value::Text(text) => self.text(text).into(),
            Value::List(items) => items.iter().map(|item| self.value(item.clone())).collect(),
            Value::Object(fields) => self.fields(fields).into(),
            _ => MASK.into(),
        }
    }

    fn fields(&self, fields: &Object) -> Object {
        let name = |name: &std::sync::Arc<str>| {
            if name.len() >= SHORTEST_SOUGHT && self.finds(name) {
                self.text(name).into()
            } else {
                name.clone()
            }
        };
        fields.iter().map(|(key, field)| (name(key), self.value(field.clone()))).collect()
    }

    pub fn error(&self, error: &mut TaskError) {
        error.message = self.without_starts(&self.text(&error.message));
        *error.details = self.fields(&error.details);
    }
}
