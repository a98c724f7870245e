//! Turns a spanned tree into plan nodes, and notes every name that they mention for `link` to resolve.
//!
//! A problem is recorded and lowering goes on, so that one load reports them all.

mod agency;
mod branches;
mod contract;
mod executor;
mod fields;
mod files;
mod front_ends;
mod inputs;
mod kind_placing;
mod kind_rules;
mod kinds;
mod outputs;
mod parameters;
mod policy;
mod prompt;
mod repeat;
mod scalars;
mod schemas;
mod spending;
mod task;
mod test_file;
mod text;
mod triggers;
mod workflow;
mod worktree;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    rc::Rc,
    time::Duration,
};

use indexmap::IndexMap;
use wf_proto::{NodeId, Value};

pub use self::{prompt::RAW_ADVICE, test_file::TestFile, workflow::LIBRARY};
use crate::{
    Diagnostics, Expression, Library,
    diagnostic::Diagnostic,
    expr::ReadPath,
    library::Agents,
    plan::{Agent, EdgeKind, Name, Node, RetryPolicy},
    source::Span,
    tree::Tree,
};

pub struct Lowering {
    pub diagnostics: Diagnostics,
    pub library: Library,
    /// The agents that `spawn_session` may start.
    pub spawnable: Vec<std::sync::Arc<Agent>>,
    agents: Option<Rc<Agents>>,
    pub nodes: Vec<Node>,
    /// For each node.
    pub notes: Vec<Notes>,
    pub has_sensitive: bool,
    /// As in the plan.
    pub secrets: BTreeMap<Name, Vec<NodeId>>,
    pub retention: Option<Duration>,
    /// The names of those that the task being lowered has so far.
    secret_inputs: Vec<Name>,
    /// The input being lowered may be missing.
    is_dispensable: bool,
    pub root: PathBuf,
    file: FileScope,
    /// The workflow files being lowered, outermost first: each with links resolved, and as it was named.
    open_files: Vec<(PathBuf, PathBuf)>,
    /// The same for those that a front end is reading.
    pub translating: Vec<(PathBuf, PathBuf)>,
    /// Those that have been reported.
    undefined_agents: std::collections::HashSet<String>,
    /// The files read so far, so that a problem in one is reported once.
    texts: std::collections::HashMap<PathBuf, Span>,
    trees: std::collections::HashMap<PathBuf, Option<Rc<Tree>>>,
}

/// What `link` needs to know about a node beyond the node itself.
#[derive(Default)]
pub struct Notes {
    pub span: Span,
    /// For each input that the task declares.
    pub input_spans: Vec<Span>,
    pub output_spans: Vec<Span>,
    pub mentions: Vec<Mention>,
    pub depends_on: Vec<Dependency>,
    pub references: Vec<Reference>,
    /// Files that must exist unless an earlier task can make them.
    pub missing_files: Vec<Diagnostic>,
    /// Its executor or outputs did not lower, so what it offers is unknown.
    pub broken: bool,
    /// There is an error anywhere in its text.
    pub has_errors: bool,
    /// Paths that are compared with a fixed text.
    pub compared: Vec<(ReadPath, String, Span)>,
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
    pub condition: Option<Expression>,
}

/// A task that this one names, other than to depend on it.
pub struct Reference {
    pub task: Name,
    pub span: Span,
    pub role: Role,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    SkipOn,
    /// Of a conditional.
    Target,
    /// Of a parallel.
    Branch,
    Fallback,
    /// One that `defaults` names, which is not its own fallback.
    DefaultFallback,
    Tool,
    /// No task, but one of that name would be taken for meant.
    BuiltInTool,
    OnChunk,
    OnConflict,
    /// By a `skip` output.
    Skipped,
    OnStart,
    OnComplete,
    OnFailure,
}

/// The part of a node that a mention stands in.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stage {
    /// The condition of a dependency.
    Conditions,
    /// The `outputs` of a dependency, which are checked and not read.
    Listed,
    Gate,
    Input(usize),
    Body,
    /// `adjust_prompt`
    Retry,
    /// The fields of the output with that index.
    Output(usize),
    /// `merge`
    Merge,
    /// `on_error.notify`
    Notice,
    /// Between the steps of a sequence.
    Turn,
    /// A workflow's outputs.
    Close,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Form {
    Template,
    Expression,
    /// `{task: …}` or `{parameter: …}`, which no input's name can hide.
    Source,
    /// In Mustache, where an unknown name prints nothing.
    Mustache,
    /// In a Mustache section, where it may be a field of the section's value.
    MustacheSection,
}

/// The node and part being lowered.
#[derive(Debug, Clone, Copy)]
struct At(NodeId, Stage);

/// What holds for the whole workflow file being lowered.
#[derive(Default)]
struct FileScope {
    /// Its folder, as this process can open it.
    folder: PathBuf,
    /// It is no YAML.
    is_translated: bool,
    schemas: IndexMap<Name, Value>,
    /// The ids of its tasks that are also other programs' names for tools, such as `search`.
    tool_like_ids: Vec<String>,
    retry: Option<RetryPolicy>,
    timeout: Option<Duration>,
    /// Lowered for each task, as it may mention the task's own inputs.
    on_error: Option<Rc<Tree>>,
}

impl Lowering {
    pub fn new(root: &Path, library: Library) -> Self {
        Self {
            diagnostics: Diagnostics::default(),
            library,
            spawnable: Vec::new(),
            agents: None,
            nodes: Vec::new(),
            notes: Vec::new(),
            has_sensitive: false,
            secrets: BTreeMap::new(),
            retention: None,
            secret_inputs: Vec::new(),
            is_dispensable: false,
            root: root.to_owned(),
            file: FileScope::default(),
            open_files: Vec::new(),
            translating: Vec::new(),
            undefined_agents: Default::default(),
            texts: Default::default(),
            trees: Default::default(),
        }
    }

    fn add_node(&mut self, parent: Option<NodeId>, span: Span) -> NodeId {
        self.nodes.push(Node { parent, place: self.diagnostics.sources.place(span), ..Node::default() });
        self.notes.push(Notes { span, ..Notes::default() });
        self.nodes.len() - 1
    }

    fn mention(&mut self, At(node, stage): At, form: Form, path: ReadPath, span: Span) {
        self.notes[node].mentions.push(Mention { path, span, stage, form });
    }

    /// A task's id, bare or as `{task_ref: ID}`.
    fn refer(&mut self, node: NodeId, role: Role, tree: &Tree) -> Option<Name> {
        let (task, span) = match tree.entries() {
            None => (self.text(tree, "a task's id")?, tree.span),
            Some(_) => self.mapping(tree, "a reference to a task", |this, fields| {
                let id = this.require(fields, "task_ref", "ID").or_else(|| {
                    fields.abandon();
                    None
                })?;
                Some((this.text(id, "a task's id")?, id.span))
            })?,
        };
        self.notes[node].references.push(Reference { task: task.clone(), span, role });
        Some(task)
    }

    /// Records a problem. Returns `None`, for the caller to hand on.
    pub(crate) fn fail<T>(
        &mut self,
        span: Span,
        message: impl Into<String>,
        help: impl Into<String>,
    ) -> Option<T> {
        self.report(Diagnostic::error(message).at(span).help(help))
    }

    pub(crate) fn report<T>(&mut self, diagnostic: Diagnostic) -> Option<T> {
        self.diagnostics.push(diagnostic);
        None
    }
}
