//! Values stay data in a URL, a path and a query.

use std::path::Path;

use wf_proto::{ErrorCode, Query, TaskError, Value, percent_encode};

use super::{Piece, Template};

fn refuse<T>(cause: String) -> Result<T, TaskError> {
    Err(ErrorCode::InvalidInput.because(cause))
}

/// Only HTTP keeps an encoded `/` apart from a plain one.
fn climbs(url: &str, value: &str) -> bool {
    match url.starts_with("http") && url.contains("://") {
        true => value == ".." && !url.contains('?'),
        false => value.split('/').any(|part| part == ".."),
    }
}

impl Template {
    /// A value at the very start is the base, and stays as it is.
    pub fn url(&self, context: &Value) -> Result<String, TaskError> {
        let mut url = String::new();
        for piece in self.pieces(context)? {
            match piece {
                Piece::Data(text) if url.is_empty() => url += text.trim(),
                Piece::Data(text) if climbs(&url, &text) => {
                    return refuse("the value `..` would lead out of its place in the URL".into());
                }
                Piece::Data(text) => url += &percent_encode(&text),
                Piece::Code(text) => url += &text,
            }
        }
        Ok(url)
    }

    /// Of a file that is written.
    pub fn path(&self, context: &Value) -> Result<String, TaskError> {
        self.confined(context, false)
    }

    /// Of a file that is read: a value at the very start is the base, as in a URL.
    pub fn source_path(&self, context: &Value) -> Result<String, TaskError> {
        self.confined(context, true)
    }

    fn confined(&self, context: &Value, takes_base: bool) -> Result<String, TaskError> {
        let (mut path, mut folders) = (String::new(), Vec::new());
        for piece in self.pieces(context)? {
            let (is_value, Piece::Data(text) | Piece::Code(text)) = (matches!(piece, Piece::Data(_)), piece);
            let is_confined = is_value && !(takes_base && path.is_empty());
            folders.extend(is_confined.then(|| path.rfind('/').map_or(0, |slash| slash + 1)));
            // As people on Windows type it.
            path += &if is_value { text } else { text.replace('\\', "/") };
        }
        let leaves = |&start: &usize| {
            path[start..].starts_with('/') || crate::normalize(Path::new(&path[start..])).is_none()
        };
        // An empty value leaves no piece.
        folders.extend((!takes_base && self.source.starts_with("{{") && self.raw.is_empty()).then_some(0));
        match folders.into_iter().find(leaves) {
            Some(_) => refuse(format!(
                "a value leads `{path}` out of its folder; `| raw` allows that for a value that you trust"
            )),
            None => Ok(path),
        }
    }

    /// `params` are named as `:name`, or by position as `$1` or `?`.
    pub fn query(&self, context: &Value, params: &Value) -> Result<Query, TaskError> {
        let mut splitter = Splitter { query: Query::new(""), params, within: Within::Sql, marks: 0 };
        for piece in self.pieces(context)? {
            match piece {
                Piece::Code(code) => splitter.code(&code)?,
                Piece::Data(json) => {
                    splitter.value(Value::from_json(json.as_bytes()).unwrap_or_else(|_| json.into()))?
                }
            }
        }
        match splitter.within {
            Within::Text { .. } | Within::Name(_) => {
                refuse("the query has a quote that is never closed".into())
            }
            _ => Ok(splitter.query),
        }
    }
}

enum Within {
    Sql,
    /// A literal, which is bound whole if a value is in it.
    Text {
        text: String,
        has_value: bool,
    },
    Name(char),
    Comment(&'static str),
    /// PostgreSQL's `$$…$$`.
    Dollars,
}

struct Splitter<'a> {
    query: Query,
    params: &'a Value,
    within: Within,
    /// How many `?` there were.
    marks: usize,
}

impl Splitter<'_> {
    fn bind(&mut self, value: Value) {
        let before = self.query.sql.last().map(|sql| sql.trim_end().to_lowercase()).unwrap_or_default();
        let is_open = before.ends_with('(');
        let is_set = before.trim_end_matches('(').split_whitespace().next_back() == Some("in");
        let Some(items) = value.as_list().filter(|_| is_set) else {
            return self.query.bind(value);
        };
        self.query.write(if is_open { "" } else { "(" });
        self.query.write(if items.is_empty() { Query::EMPTY_SET } else { "" });
        for (index, item) in items.iter().enumerate() {
            self.query.write(if index > 0 { ", " } else { "" });
            self.query.bind(item.clone());
        }
        self.query.write(if is_open { "" } else { ")" });
    }

    fn value(&mut self, value: Value) -> Result<(), TaskError> {
        match &mut self.within {
            Within::Sql => self.bind(value),
            Within::Text { text, has_value } => (*text, *has_value) = (format!("{text}{value}"), true),
            Within::Name(_) => {
                return refuse(
                    "a value cannot be a name in SQL; `| raw` allows that for a value that you trust".into(),
                );
            }
            Within::Dollars => {
                return refuse("a value cannot be bound between `$$`; use single quotes".into());
            }
            Within::Comment(_) => {}
        }
        Ok(())
    }

    fn code(&mut self, mut rest: &str) -> Result<(), TaskError> {
        while let Some(next) = rest.chars().next() {
            let mut length = next.len_utf8();
            match &mut self.within {
                Within::Text { text, .. } if rest.starts_with("''") => {
                    text.push(next);
                    length = 2;
                }
                Within::Text { text, has_value } if next == '\'' => {
                    let (text, has_value) = (std::mem::take(text), *has_value);
                    self.within = Within::Sql;
                    if has_value {
                        self.bind(text.into())
                    } else {
                        self.query.write(&format!("'{}'", text.replace('\'', "''")))
                    }
                }
                Within::Text { text, .. } => text.push(next),
                Within::Comment(end) if rest.starts_with(*end) => {
                    (length, self.within) = (end.len(), Within::Sql);
                    self.query.write(&rest[..length]);
                }
                Within::Name(quote) if next == *quote => {
                    self.within = Within::Sql;
                    self.query.write(&rest[..length]);
                }
                Within::Dollars if rest.starts_with("$$") => {
                    (length, self.within) = (2, Within::Sql);
                    self.query.write("$$");
                }
                Within::Name(_) | Within::Comment(_) | Within::Dollars => self.query.write(&rest[..length]),
                Within::Sql => length = self.token(rest, next)?,
            }
            rest = &rest[length..];
        }
        Ok(())
    }

    /// Takes what starts `rest`, outside of quotes and comments, and returns its length.
    fn token(&mut self, rest: &str, first: char) -> Result<usize, TaskError> {
        let after = &rest[first.len_utf8()..];
        let word = &after[..after.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(after.len())];
        let (listed, mut length) = (self.params.as_list(), first.len_utf8());
        let (param, name) = match (first, listed) {
            (':', None) if word.starts_with(char::is_alphabetic) => (self.params.get(word), word),
            ('$', Some(listed)) if let Ok(number) = word.parse::<usize>() => {
                (listed.get(number.wrapping_sub(1)), word)
            }
            ('?', Some(listed)) => (listed.get(self.marks), ""),
            _ => {
                match rest.get(..2) {
                    Some("::") => length = 2,
                    Some("$$") => (self.within, length) = (Within::Dollars, 2),
                    Some("--") => self.within = Within::Comment("\n"),
                    Some("/*") => (self.within, length) = (Within::Comment("*/"), 2),
                    _ if first == '\'' => {
                        self.within = Within::Text { text: String::new(), has_value: false }
                    }
                    _ if ['"', '`'].contains(&first) => self.within = Within::Name(first),
                    _ => {}
                }
                self.query.write(if first == '\'' { "" } else { &rest[..length] });
                return Ok(length);
            }
        };
        self.marks += usize::from(first == '?');
        match param {
            Some(value) => self.bind(value.clone()),
            None => return refuse(format!("`params` has no value for `{first}{name}`")),
        }
        Ok(length + name.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn context() -> Value {
        Value::from_json(br#"{"x": "a b/'c", "n": 5, "ids": [1, 2], "up": "../x", "base": "http://h/v1"}"#)
            .unwrap()
    }

    fn parse(source: &str) -> Template {
        Template::parse(source, false).unwrap().0
    }

    #[test]
    fn a_value_is_encoded_after_the_base_of_a_url() {
        assert_eq!(
            parse("{{ base }}/{{ x }}?q={{ x | raw }}").url(&context()).unwrap(),
            "http://h/v1/a%20b%2F%27c?q=a b/'c"
        );
        assert!(parse("http://h/a/{{ '..' }}/b").url(&context()).is_err());
        assert!(parse("docs/{{ up }}").url(&context()).is_err());
    }

    #[test]
    fn a_value_cannot_leave_its_folder() {
        for (source, is_fine) in [
            ("out/{{ x }}.json", true),
            ("../out/{{ n }}", true),
            ("out/{{ up }}", false),
            ("out/{{ n }}/{{ up }}", false),
            ("out/.{{ './x' }}", false),
            ("{{ '/etc' }}/x", false),
            ("{{ '' }}/etc/x", false),
            ("out/{{ up | raw }}", true),
        ] {
            assert_eq!(parse(source).path(&context()).is_ok(), is_fine, "{source}");
        }
        assert_eq!(parse("{{ up }}/{{ n }}").source_path(&context()).unwrap(), "../x/5");
        assert!(parse("docs/{{ up }}").source_path(&context()).is_err());
    }

    #[test]
    fn a_value_is_bound_wherever_it_stands_in_a_query() {
        for (source, params, sql, values) in [
            ("a = {{ n }} and b = '{{ x }}'", "null", "a = ? and b = ?", r#"[5,"a b/'c"]"#),
            ("a like '%''{{ n }}%' -- it's {{ x }}\n", "null", "a like ? -- it's \n", r#"["%'5%"]"#),
            (
                "a in ({{ ids }}) or b IN {{ ids }} or c = {{ ids }}",
                "null",
                "a in (?, ?) or b IN (?, ?) or c = ?",
                "[1,2,1,2,[1,2]]",
            ),
            (
                "a::int = :id and b = ':id' and \"c:id\"",
                r#"{"id": null}"#,
                "a::int = ? and b = ':id' and \"c:id\"",
                "[null]",
            ),
            ("select $$it's :a$$, {{ n }}", "null", "select $$it's :a$$, ?", "[5]"),
            ("a = ? and b = ? and c = $1", "[7, 8]", "a = ? and b = ? and c = ?", "[7,8,7]"),
            ("from {{ 'people' | raw }} where a = {{ '' }}", "null", "from people where a = ?", r#"[""]"#),
        ] {
            let query = parse(source)
                .for_query()
                .query(&context(), &Value::from_json(params.as_bytes()).unwrap())
                .unwrap();
            assert_eq!(
                (query.sql.join("?"), Value::from(query.values).to_json()),
                (sql.into(), values.into())
            );
        }
        for source in ["a = :missing", "select \"{{ x }}\"", "a = 'open"] {
            assert!(parse(source).for_query().query(&context(), &Value::Null).is_err(), "{source}");
        }
    }
}
