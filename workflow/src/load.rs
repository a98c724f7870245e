//! From a file to a checked plan.

use std::path::Path;

use crate::{Diagnostics, Library, Plan, diagnostic::Diagnostic, link, lower::Lowering, source::Span};

#[derive(Debug)]
pub struct Loaded {
    pub plan: Plan,
    pub warnings: Diagnostics,
    /// Where each of the workflow's parameters is declared.
    pub(crate) parameter_spans: Vec<Span>,
}

/// `root` is the project's, with links resolved. The error holds every problem found.
pub fn load(file: &Path, root: &Path, library: Library) -> Result<Loaded, Diagnostics> {
    let mut lowering = Lowering::new(root, library);
    let Some(parameter_spans) = lowering.root_workflow(file) else { return Err(lowering.diagnostics) };
    let (plan, mut diagnostics) = link::link(lowering);
    if plan.choices.default_agent.is_some() && plan.nodes.iter().all(|node| node.section.is_none()) {
        let unused = Diagnostic::error("--default-agent is for Markdown workflows and graph packages");
        diagnostics.push(unused.help("in YAML, each prompt names its `agent`"));
    }
    if diagnostics.has_errors() {
        Err(diagnostics)
    } else {
        Ok(Loaded { plan, warnings: diagnostics, parameter_spans })
    }
}
