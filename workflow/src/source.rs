//! The files that a load has read, and positions in them.

use std::{ops::Range, path::Path};

use wf_proto::limits::Limit;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub file: usize,
    pub start: usize,
    pub end: usize,
}

#[derive(Debug, Clone)]
pub struct SourceFile {
    pub name: String,
    pub text: String,
    line_starts: Vec<usize>,
}

#[derive(Debug, Clone, Default)]
pub struct Sources(Vec<SourceFile>);

impl Span {
    pub fn range(self) -> Range<usize> {
        self.start..self.end
    }

    /// The place of `slice`, which is part of this span's `text`.
    #[must_use]
    pub fn of_slice(self, text: &str, slice: &str) -> Self {
        let start = slice.as_ptr().addr().wrapping_sub(text.as_ptr().addr());
        self.part(if start < text.len() { start..start + slice.len() } else { 0..0 })
    }

    /// `range` counts from its start.
    #[must_use]
    pub fn part(self, range: Range<usize>) -> Self {
        Self { start: self.start + range.start, end: self.start + range.end, ..self }
    }
}

impl Sources {
    /// Returns the span of the whole file.
    pub fn add(&mut self, path: &Path, text: &str) -> Span {
        let text = text.replace("\r\n", "\n");
        let span = Span { file: self.0.len(), start: 0, end: text.len() };
        let line_starts = std::iter::once(0).chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        self.0.push(SourceFile { name: path.display().to_string(), text, line_starts });
        span
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|file| file.name.as_str())
    }

    pub fn file(&self, span: Span) -> &SourceFile {
        &self.0[span.file]
    }

    pub fn text(&self, span: Span) -> &str {
        self.file(span).text.get(span.range()).unwrap_or_default()
    }

    /// Counted from 1.
    pub fn line(&self, span: Span) -> usize {
        self.file(span).line_starts.partition_point(|&start| start <= span.start)
    }

    /// Counted from 1, in characters.
    pub fn column(&self, span: Span) -> usize {
        let start = self.file(span).line_starts[self.line(span) - 1];
        self.text(Span { start, end: span.start, ..span }).chars().count() + 1
    }

    /// The whole lines that `span` touches.
    pub fn lines(&self, span: Span) -> Span {
        let file = self.file(span);
        let last = self.line(Span { start: span.end, ..span });
        let end = file.line_starts.get(last).map_or(file.text.len(), |next| next - 1);
        Span { start: file.line_starts[self.line(span) - 1], end, ..span }
    }

    /// `flow.yaml:7`
    pub fn place(&self, span: Span) -> String {
        format!("{}:{}", self.file(span).name, self.line(span))
    }

    /// The first `needle` inside `span`, or all of `span` if quoting or folding hides it.
    pub fn narrow(&self, span: Span, needle: &str) -> Span {
        let text = self.text(span);
        let inside_word = |at: usize| {
            let is_word = |c: char| c.is_alphanumeric() || c == '_';
            text[..at].ends_with(is_word) || text[at + needle.len()..].starts_with(is_word)
        };
        let found = text.match_indices(needle).map(|(at, _)| at).min_by_key(|&at| inside_word(at));
        match found {
            Some(at) if !needle.is_empty() => {
                Span { start: span.start + at, end: span.start + at + needle.len(), ..span }
            }
            _ => span,
        }
    }
}

/// Reads a whole file, unless it is past `limit`. The error completes "cannot read FILE: ".
pub fn read_bytes(path: &Path, limit: &Limit) -> Result<Vec<u8>, String> {
    use std::io::Read;
    let explain = |error: std::io::Error| match error.kind() {
        std::io::ErrorKind::NotFound => "there is no such file".to_owned(),
        std::io::ErrorKind::IsADirectory => "it is a folder".to_owned(),
        _ => error.to_string(),
    };
    let file = std::fs::File::open(path).map_err(explain)?;
    let size = file.metadata().map_err(explain)?.len();
    limit.check(size.try_into().unwrap_or(usize::MAX)).map_err(|error| error.message)?;
    // A pipe has no size to check beforehand.
    let mut bytes = Vec::new();
    file.take((limit.get() as u64).saturating_add(1)).read_to_end(&mut bytes).map_err(explain)?;
    limit.check(bytes.len()).map_err(|error| error.message)?;
    Ok(bytes)
}

pub fn decode_text(bytes: &[u8]) -> Result<String, String> {
    let (text, _, damaged) = encoding_rs::UTF_8.decode(bytes);
    if damaged {
        let line = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default().split('\n').count();
        return Err(format!("line {line} is not UTF-8 text; save the file as UTF-8"));
    }
    Ok(text.into_owned())
}

pub fn read_text(path: &Path, limit: &Limit) -> Result<String, String> {
    decode_text(&read_bytes(path, limit)?)
}
