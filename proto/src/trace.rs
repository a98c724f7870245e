//! Spans as plain data. The binary decides where they go.
//!
//! A span is recorded whole when it ends, from ids and times that are stored or derived, so a run's
//! trace stays in one piece when the process that began a span is not the one that ends it.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{Hash, Timestamp, Value};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TraceId(pub u64, pub u64);

impl TraceId {
    pub fn as_u128(self) -> u128 {
        u128::from(self.0) << 64 | u128::from(self.1)
    }
}

impl fmt::Display for TraceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.as_u128())
    }
}

/// A run's one trace.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct RunTrace {
    pub id: TraceId,
    /// The submitting command's span, if it recorded one.
    pub root: Option<u64>,
}

impl RunTrace {
    /// The span of the task at `path`. A resume opens new spans.
    pub fn task(&self, path: &str, resumes: u32) -> SpanRef {
        let name = [&self.id.as_u128().to_be_bytes()[..], &resumes.to_be_bytes(), path.as_bytes()].concat();
        SpanRef { trace: self.id, span: Hash::short(&name) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SpanRef {
    pub trace: TraceId,
    pub span: u64,
}

impl SpanRef {
    pub fn new_trace() -> Self {
        Self { trace: TraceId(fastrand::u64(1..), fastrand::u64(..)), span: fastrand::u64(1..) }
    }

    /// Another span of the same trace.
    #[must_use]
    pub fn next(self) -> Self {
        Self { span: fastrand::u64(1..), ..self }
    }

    /// As the W3C `traceparent` header.
    pub fn to_header(self) -> String {
        format!("00-{}-{:016x}-01", self.trace, self.span)
    }

    pub fn from_header(header: &str) -> Option<Self> {
        let hex = |range| u64::from_str_radix(header.get(range)?, 16).ok();
        Some(Self { trace: TraceId(hex(3..19)?, hex(19..35)?), span: hex(36..52)? })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SpanKind {
    Internal,
    Client,
    Producer,
    Consumer,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Span {
    pub id: SpanRef,
    pub parent: Option<u64>,
    pub name: String,
    pub kind: SpanKind,
    pub start: Timestamp,
    pub end: Timestamp,
    pub attributes: Vec<(&'static str, Value)>,
    pub custom: Option<Box<CustomSpan>>,
    /// The error's code. Messages stay out, as they may quote prompts and replies.
    pub error: Option<&'static str>,
}

/// What a `trace_span` output adds.
#[derive(Debug, Clone, PartialEq)]
pub struct CustomSpan {
    /// An object.
    pub attributes: Value,
    /// Each with its name and attributes.
    pub events: Vec<(Timestamp, String, Value)>,
}

/// Takes finished spans. The default drops them, and costs nothing.
#[derive(Clone, Default)]
pub struct Tracer(Option<Arc<dyn Fn(Span) + Send + Sync>>);

impl Tracer {
    pub fn new(sink: impl Fn(Span) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(sink)))
    }

    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    pub fn record(&self, span: impl FnOnce() -> Span) {
        if let Some(sink) = &self.0 {
            sink(span());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_survives_its_header() {
        let span = SpanRef::new_trace();
        assert_eq!(SpanRef::from_header(&span.to_header()), Some(span));
        assert_eq!(SpanRef::from_header("00-short"), None);
    }
}
