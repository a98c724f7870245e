//! Problems with place, cause and fix.

use std::fmt;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use wf_proto::Value;

use crate::source::{Sources, Span};

/// Past this many, more problems are only counted.
const MOST_SHOWN: usize = 100;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Diagnostic {
    pub span: Option<Span>,
    pub is_warning: bool,
    pub message: String,
    pub help: Option<String>,
    /// For programs, where a format has such.
    pub code: Option<&'static str>,
}

impl Diagnostic {
    pub fn error(message: impl Into<String>) -> Self {
        Self { span: None, is_warning: false, message: message.into(), help: None, code: None }
    }

    pub fn warning(message: impl Into<String>) -> Self {
        Self { is_warning: true, ..Self::error(message) }
    }

    #[must_use]
    pub fn at(self, span: Span) -> Self {
        Self { span: Some(span), ..self }
    }

    #[must_use]
    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    #[must_use]
    pub fn code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }

    /// Helps with the known name nearest to `name`, or else with the known names.
    #[must_use]
    pub fn suggest<'a>(self, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        const MOST_LISTED: usize = 24;
        let known: Vec<&str> = known.into_iter().collect();
        match closest(name, known.iter().copied()) {
            Some(near) => self.help(format!("did you mean `{near}`?")),
            None if (1..=MOST_LISTED).contains(&known.len()) => {
                self.help(format!("the choices are `{}`", known.join("`, `")))
            }
            None => self,
        }
    }

    #[must_use]
    pub fn or_help(self, help: impl Into<String>) -> Self {
        if self.help.is_some() { self } else { self.help(help) }
    }
}

/// The known name that `name` is probably a slip for.
pub fn closest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let most = name.len().div_ceil(4);
    let distance = |other: &str| {
        let other = other.to_lowercase();
        let shares_stem =
            name.len().min(other.len()) >= 3 && (other.starts_with(&name) || name.starts_with(&other));
        if shares_stem {
            other.len().abs_diff(name.len()).min(most)
        } else if other.len().abs_diff(name.len()) > most {
            usize::MAX
        } else {
            strsim::osa_distance(&name, &other)
        }
    };
    let scored = known.into_iter().map(|other| (distance(other), other.len(), other));
    scored.filter(|(distance, ..)| *distance <= most && *distance < name.len()).min().map(|(.., other)| other)
}

/// Problems, with the files that they point into.
#[derive(Debug, Clone, Default)]
pub struct Diagnostics {
    pub(crate) sources: Sources,
    found: Vec<Diagnostic>,
    pub(crate) errors: usize,
}

impl Diagnostics {
    /// Those that were read to find them.
    pub fn files(&self) -> impl Iterator<Item = &std::path::Path> {
        self.sources.names().map(std::path::Path::new).filter(|file| file.is_file())
    }

    pub(crate) fn push(&mut self, diagnostic: Diagnostic) {
        self.errors += usize::from(!diagnostic.is_warning);
        self.found.push(diagnostic);
    }

    /// Keeps the value, or notes the problem.
    pub(crate) fn keep<T>(&mut self, result: Result<T, Diagnostic>) -> Option<T> {
        result.map_err(|diagnostic| self.push(diagnostic)).ok()
    }

    /// Suggestions cost a pass over all names, so they stop once nobody would see them.
    pub(crate) fn is_full(&self) -> bool {
        self.found.len() > 10 * MOST_SHOWN
    }

    /// For further problems in the same files.
    pub(crate) fn emptied(&self) -> Self {
        Self { sources: self.sources.clone(), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.found.is_empty()
    }

    pub fn has_errors(&self) -> bool {
        self.errors > 0
    }

    /// Errors first, each in file order. A default that many tasks share is reported once.
    fn sorted(&self) -> Vec<&Diagnostic> {
        let mut sorted: Vec<_> = self.found.iter().collect();
        sorted.sort_by_key(|diagnostic| (diagnostic.is_warning, *diagnostic));
        sorted.dedup();
        sorted
    }

    pub fn render(&self, color: bool) -> String {
        let renderer = if color { Renderer::styled() } else { Renderer::plain() };
        let sorted = self.sorted();
        let mut parts: Vec<String> = sorted
            .iter()
            .take(MOST_SHOWN)
            .map(|diagnostic| renderer.render(&[self.group(diagnostic)]))
            .collect();
        if sorted.len() > MOST_SHOWN {
            parts.push(format!("… and {} more", sorted.len() - MOST_SHOWN));
        }
        parts.join("\n\n")
    }

    fn group<'a>(&'a self, diagnostic: &'a Diagnostic) -> Group<'a> {
        let level = if diagnostic.is_warning { Level::WARNING } else { Level::ERROR };
        let snippet = diagnostic.span.map(|span| {
            let lines = self.sources.lines(span);
            let end = span.start + self.sources.text(span).trim_end().len();
            Snippet::source(self.sources.text(lines))
                .line_start(self.sources.line(span))
                .path(&self.sources.file(span).name)
                .annotation(AnnotationKind::Primary.span(span.start - lines.start..end - lines.start))
        });
        let title = level.primary_title(&diagnostic.message);
        Group::with_title(diagnostic.code.into_iter().fold(title, |title, code| title.id(code)))
            .elements(snippet)
            .elements(diagnostic.help.iter().map(|help| Level::HELP.message(help)))
    }

    /// A list of `{severity, code, message, help, file, line, column}`.
    pub fn to_value(&self) -> Value {
        let describe = |diagnostic: &Diagnostic| {
            let span = diagnostic.span;
            Value::object([
                ("severity", if diagnostic.is_warning { "warning" } else { "error" }.into()),
                ("code", diagnostic.code.into()),
                ("message", diagnostic.message.as_str().into()),
                ("help", diagnostic.help.as_deref().into()),
                ("file", span.map(|span| self.sources.file(span).name.as_str()).into()),
                ("line", span.map(|span| self.sources.line(span)).into()),
                ("column", span.map(|span| self.sources.column(span)).into()),
            ])
        };
        self.sorted().into_iter().map(describe).collect()
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(false))
    }
}
