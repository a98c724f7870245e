//! Mustache: the required modules of its specification.

use std::{collections::BTreeMap, time::Instant};

use serde::{Deserialize, Serialize};
use wf_proto::{ErrorCode, TaskError, Value, limits};

use super::TemplateError;
use crate::{expr::ReadPath, plan::Name};

const MOST_DEPTH: usize = 100;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Mustache {
    source: Name,
    partials: BTreeMap<Name, Name>,
}

enum Part<'a> {
    Text(&'a str),
    Value { name: &'a str, escapes: bool },
    Section { name: &'a str, is_inverted: bool, parts: Vec<Part<'a>> },
    Partial { name: &'a str, indent: &'a str },
}

/// A name that the template reads, and whether it stands in a section, whose value may provide it.
pub type Read = (ReadPath, bool);

fn mistake(message: String, culprit: &str) -> TemplateError {
    TemplateError {
        message,
        help: "mend the tag, or use `format: raw` to send the text as it is".into(),
        culprit: culprit.to_owned(),
    }
}

fn parse(source: &str) -> Result<Vec<Part<'_>>, TemplateError> {
    let (mut open, mut close) = ("{{", "}}");
    let (mut parts, mut outer) = (Vec::new(), Vec::new());
    let mut at = 0;
    while let Some(start) = source[at..].find(open).map(|offset| at + offset) {
        let body = &source[start + open.len()..];
        let closer = if body.starts_with('{') { format!("}}{close}") } else { close.to_owned() };
        let length = body.find(&closer).ok_or_else(|| {
            mistake("this tag is never closed".into(), source[start..].lines().next().unwrap_or(open))
        })?;
        let (tag, mut end) = (body[..length].trim(), start + open.len() + length + closer.len());
        let whole = &source[start..end];
        let sigil = tag.chars().next().filter(|sigil| "#^/!>=&{".contains(*sigil));
        let name = tag[sigil.map_or(0, char::len_utf8)..].trim();

        // A tag that prints nothing, alone on its line, takes the line with it.
        let line_start = source[..start].rfind('\n').map_or(0, |newline| newline + 1);
        let line_end = source[end..].find('\n').map_or(source.len(), |newline| end + newline + 1);
        let is_blank = |text: &str| text.trim_matches([' ', '\t', '\r', '\n']).is_empty();
        let mut indent = "";
        if !matches!(sigil, None | Some('&' | '{'))
            && line_start >= at
            && is_blank(&source[line_start..start])
            && is_blank(&source[end..line_end])
        {
            (indent, end) = (&source[line_start..start], line_end);
        }
        parts.push(Part::Text(&source[at..start - indent.len()]));
        at = end;

        match sigil {
            Some('!') => {}
            Some('>') => parts.push(Part::Partial { name, indent }),
            Some('=') => match name.trim_end_matches('=').split_whitespace().collect::<Vec<_>>()[..] {
                [left, right] => (open, close) = (left, right),
                _ => return Err(mistake("this must give two delimiters, as in `{{=<% %>=}}`".into(), whole)),
            },
            Some('#' | '^') if outer.len() >= MOST_DEPTH => {
                return Err(mistake("sections nest too deeply".into(), whole));
            }
            Some(sigil @ ('#' | '^')) => outer.push((name, sigil == '^', whole, std::mem::take(&mut parts))),
            Some('/') => {
                let opened = outer.pop().filter(|(opened, ..)| *opened == name);
                let (_, is_inverted, _, before) =
                    opened.ok_or_else(|| mistake(format!("the section `{name}` is not open here"), whole))?;
                let inner = std::mem::replace(&mut parts, before);
                parts.push(Part::Section { name, is_inverted, parts: inner });
            }
            _ => parts.push(Part::Value { name, escapes: sigil.is_none() }),
        }
    }
    parts.push(Part::Text(&source[at..]));
    outer.pop().map_or(Ok(parts), |(name, _, whole, _)| {
        Err(mistake(format!("the section `{name}` is never closed"), whole))
    })
}

impl Mustache {
    /// Also returns what it reads, and the partials that it names but was not given.
    pub fn parse(
        source: &str,
        partials: BTreeMap<Name, Name>,
    ) -> Result<(Self, Vec<Read>, Vec<String>), TemplateError> {
        fn collect(parts: &[Part<'_>], in_section: bool, reads: &mut Vec<Read>, used: &mut Vec<String>) {
            for part in parts {
                if let Part::Value { name, .. } | Part::Section { name, .. } = part
                    && *name != "."
                {
                    reads.push((name.split('.').map(str::to_owned).collect(), in_section));
                }
                match part {
                    Part::Section { parts, is_inverted, .. } => {
                        collect(parts, in_section || !is_inverted, reads, used)
                    }
                    Part::Partial { name, .. } => used.push((*name).to_owned()),
                    _ => {}
                }
            }
        }
        let (mut reads, mut used) = (Vec::new(), Vec::new());
        collect(&parse(source)?, false, &mut reads, &mut used);
        for partial in partials.values() {
            collect(&parse(partial)?, true, &mut reads, &mut used);
        }
        used.retain(|name| !partials.contains_key(name.as_str()));
        Ok((Self { source: source.into(), partials }, reads, used))
    }

    pub fn render(&self, context: &Value) -> Result<String, TaskError> {
        let mut renderer = Renderer {
            partials: &self.partials,
            stack: vec![context],
            output: String::new(),
            began: Instant::now(),
        };
        renderer.source(&self.source, 0)?;
        Ok(renderer.output)
    }
}

struct Renderer<'a> {
    partials: &'a BTreeMap<Name, Name>,
    stack: Vec<&'a Value>,
    output: String,
    began: Instant,
}

impl<'a> Renderer<'a> {
    fn source(&mut self, source: &str, depth: usize) -> Result<(), TaskError> {
        self.parts(&parse(source).map_err(|error| ErrorCode::InvalidInput.because(error.message))?, depth)
    }

    fn look_up(&self, name: &str) -> Option<&'a Value> {
        if name == "." {
            return self.stack.last().copied();
        }
        let mut names = name.split('.');
        let first = names.next()?;
        names.try_fold(self.stack.iter().rev().find_map(|context| context.get(first))?, |value, name| {
            value.get(name)
        })
    }

    fn parts(&mut self, parts: &[Part<'_>], depth: usize) -> Result<(), TaskError> {
        limits::EVALUATION_MILLIS.check(self.began.elapsed().as_millis() as usize)?;
        limits::VALUE_BYTES.check(self.output.len())?;
        if depth > 2 * MOST_DEPTH {
            return Err(ErrorCode::InvalidInput.because("the partials include each other without end"));
        }
        for part in parts {
            match part {
                Part::Text(text) => self.output.push_str(text),
                Part::Value { name, escapes } => {
                    let text = self
                        .look_up(name)
                        .filter(|value| !value.is_null())
                        .map(Value::to_string)
                        .unwrap_or_default();
                    let escaped = || {
                        text.replace('&', "&amp;")
                            .replace('"', "&quot;")
                            .replace('<', "&lt;")
                            .replace('>', "&gt;")
                    };
                    self.output.push_str(&if *escapes { escaped() } else { text.clone() });
                }
                Part::Section { name, is_inverted, parts } => {
                    let values = match self.look_up(name) {
                        None | Some(Value::Null | Value::Bool(false)) => &[],
                        Some(Value::Text(text)) if text.is_empty() => &[],
                        Some(value) => value.as_list().unwrap_or(std::slice::from_ref(value)),
                    };
                    if *is_inverted && values.is_empty() {
                        self.parts(parts, depth + 1)?;
                    }
                    for value in values.iter().filter(|_| !is_inverted) {
                        self.stack.push(value);
                        self.parts(parts, depth + 1)?;
                        self.stack.pop();
                    }
                }
                Part::Partial { name, indent } => {
                    let lines = self
                        .partials
                        .get(*name)
                        .into_iter()
                        .flat_map(|partial| partial.split_inclusive('\n'));
                    self.source(&lines.flat_map(|line| [indent, line]).collect::<String>(), depth + 1)?;
                }
            }
        }
        Ok(())
    }
}
