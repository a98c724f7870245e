//! F-strings and partials, turned into plain Jinja before it is parsed.

use std::{collections::BTreeMap, sync::LazyLock};

use regex::Regex;
use wf_proto::{Value, limits};

use super::TemplateError;
use crate::plan::Name;

const MOST_DEPTH: usize = 16;

type Partials = BTreeMap<Name, Name>;

fn partial<'a>(partials: &'a Partials, name: &str, depth: usize) -> Result<&'a str, TemplateError> {
    let (message, help) = match partials.get(name) {
        Some(text) if depth < MOST_DEPTH => return Ok(text),
        Some(_) => (format!("the partial `{name}` includes itself"), "only Mustache allows that"),
        None => (format!("there is no partial `{name}`"), "add it under the prompt's `partials`"),
    };
    Err(TemplateError { message, help: help.into(), culprit: name.to_owned() })
}

fn within_limit(text: String) -> Result<String, TemplateError> {
    let refuse = |refusal: wf_proto::TaskError| TemplateError {
        message: refusal.message,
        help: "include less".into(),
        culprit: String::new(),
    };
    limits::FILE_BYTES.check(text.len()).map(|()| text).map_err(refuse)
}

/// Puts each partial in the place of its `{% include "NAME" %}`.
pub fn include_partials(source: &str, partials: &Partials, depth: usize) -> Result<String, TemplateError> {
    static INCLUDE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"\{%-? *include +["']([^"']+)["'] *-?%\}"#).expect("it is a constant"));
    let (mut output, mut copied) = (String::new(), 0);
    for found in source.contains("include").then(|| INCLUDE.captures_iter(source)).into_iter().flatten() {
        output.push_str(&source[copied..found.get_match().start()]);
        output = within_limit(
            output + &include_partials(partial(partials, &found[1], depth)?, partials, depth + 1)?,
        )?;
        copied = found.get_match().end();
    }
    Ok(output + &source[copied..])
}

/// `{name}`, `{a.b[0]}`, `{price:.2f}`, and `{{` for a brace. A partial is written as a name.
pub fn from_f_string(source: &str, partials: &Partials, depth: usize) -> Result<String, TemplateError> {
    let mut output = String::new();
    let mut rest = source;
    while let Some(at) = rest.find(['{', '}']) {
        output.push_str(&rest[..at]);
        rest = &rest[at..];
        if rest.starts_with("{{") || rest.starts_with("}}") {
            output.push_str(&format!("{{{{ '{}' }}}}", &rest[..1]));
            rest = &rest[2..];
            continue;
        }
        let field = rest.strip_prefix('{').and_then(|field| field.split_once('}')).map(|(field, _)| field);
        let Some(field) = field.filter(|field| {
            field.trim_start().starts_with(|c: char| c.is_alphabetic() || c == '_') && !field.contains('{')
        }) else {
            let culprit = rest.lines().next().unwrap_or_default().chars().take(20).collect();
            return Err(TemplateError {
                message: "this brace starts no `{name}`".into(),
                help: "write `{{` and `}}` for braces that are text".into(),
                culprit,
            });
        };
        rest = &rest[field.len() + 2..];
        output.push_str(&match field
            .rsplit_once(':')
            .filter(|(_, format)| !format.contains([']', ')', '\'', '"']))
        {
            _ if partials.contains_key(field) => {
                from_f_string(partial(partials, field, depth)?, partials, depth + 1)?
            }
            Some((value, format)) => formatted(value, format)?,
            None => match field.strip_suffix("!r") {
                Some(value) => format!("{{{{ {value} | json }}}}"),
                None => format!("{{{{ {} }}}}", field.trim_end_matches("!s")),
            },
        });
        output = within_limit(output)?;
    }
    Ok(output + rest)
}

/// `{value:format}`
fn formatted(value: &str, format: &str) -> Result<String, TemplateError> {
    let (pattern, factor) = match format.strip_suffix('%') {
        Some(fixed) => (format!("{{:{fixed}f}}%"), " * 100"),
        None => (format!("{{:{format}}}"), ""),
    };
    let call = |value: &str| format!("{}.format(({value}){factor})", Value::from(pattern.as_str()).to_json());
    let takes = |sample: &&str| {
        super::jinja::environment(false)
            .compile_expression_owned(call(sample))
            .and_then(|call| call.eval(()))
            .is_ok()
    };
    if !["1", "1.5", "'text'"].iter().any(takes) {
        let help =
            "a format looks like `.2f`, `>8`, `,` or `.1%`; write `{{` and `}}` for braces that are text"
                .into();
        return Err(TemplateError {
            message: format!("`{format}` is no format"),
            help,
            culprit: format.to_owned(),
        });
    }
    Ok(format!("{{{{ {} }}}}", call(value)))
}
