//! Turns a spanned tree into plan nodes, and notes every name that they mention for `link` to resolve.
//!
//! A problem is recorded and lowering goes on, so that one load reports them all.

mod executor;
mod fields;
mod inputs;
mod map;
mod outputs;
mod policy;
mod scalars;
mod schemas;
mod task;
mod text;
mod workflow;

use std::{path::PathBuf, time::Duration};

use indexmap::IndexMap;
use wf_proto::{NodeId, Value};

use crate::{
    Diagnostics,
    diagnostic::Diagnostic,
    expr::ReadPath,
    plan::{EdgeKind, Models, Name, Node, OnError, RetryPolicy},
    source::Span,
};

pub struct Lowering {
    pub diagnostics: Diagnostics,
    pub models: Models,
    pub nodes: Vec<Node>,
    /// For each node.
    pub notes: Vec<Notes>,
    file: FileScope,
}

/// What `link` needs to know about a node beyond the node itself.
#[derive(Default)]
pub struct Notes {
    pub span: Span,
    pub mentions: Vec<Mention>,
    pub depends_on: Vec<Dependency>,
    /// Files that must exist unless an earlier task can make them.
    pub missing_files: Vec<Diagnostic>,
    /// Its executor or outputs did not lower, so what it offers is unknown.
    pub broken: bool,
}

pub struct Mention {
    pub path: ReadPath,
    pub span: Span,
    pub stage: Stage,
    pub form: Form,
}

pub struct Dependency {
    pub task: Name,
    pub span: Span,
    pub kind: Option<EdgeKind>,
}

/// The part of a node that a mention stands in.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stage {
    Gate,
    Input(usize),
    Body,
    Close,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Form {
    Template,
    Expression,
    /// `{task: …}` or `{parameter: …}`, which no input's name can hide.
    Source,
}

/// The node and part being lowered.
#[derive(Debug, Clone, Copy)]
struct At(NodeId, Stage);

/// What holds for the whole workflow file being lowered.
#[derive(Default)]
struct FileScope {
    /// Its folder, as this process can open it.
    folder: PathBuf,
    schemas: IndexMap<Name, Value>,
    retry: Option<RetryPolicy>,
    timeout: Option<Duration>,
    on_error: OnError,
}

impl Lowering {
    pub fn new(diagnostics: Diagnostics, models: Models) -> Self {
        Self { diagnostics, models, nodes: Vec::new(), notes: Vec::new(), file: FileScope::default() }
    }

    fn add_node(&mut self, parent: Option<NodeId>, span: Span) -> NodeId {
        self.nodes.push(Node { parent, place: self.diagnostics.sources.place(span), ..Node::default() });
        self.notes.push(Notes { span, ..Notes::default() });
        self.nodes.len() - 1
    }

    fn mention(&mut self, At(node, stage): At, form: Form, path: ReadPath, span: Span) {
        self.notes[node].mentions.push(Mention { path, span, stage, form });
    }

    /// Records a problem. Returns `None`, for the caller to hand on.
    fn fail<T>(&mut self, span: Span, message: impl Into<String>, help: impl Into<String>) -> Option<T> {
        self.report(Diagnostic::error(message).at(span).help(help))
    }

    fn report<T>(&mut self, diagnostic: Diagnostic) -> Option<T> {
        self.diagnostics.push(diagnostic);
        None
    }
}
