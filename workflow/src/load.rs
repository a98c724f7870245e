//! From a file to a checked plan.

use std::path::Path;

use wf_proto::limits;

use crate::{
    Diagnostics, Plan,
    diagnostic::Diagnostic,
    link,
    lower::Lowering,
    plan::Models,
    source::{self, Span},
    tree::Tree,
};

#[derive(Debug)]
pub struct Loaded {
    pub plan: Plan,
    pub warnings: Diagnostics,
    /// Where each of the workflow's parameters is declared.
    pub(crate) parameter_spans: Vec<Span>,
}

/// `folder` is the file's folder, from the project's root. The error holds every problem found.
pub fn load(file: &Path, folder: &Path, models: Models) -> Result<Loaded, Diagnostics> {
    let mut diagnostics = Diagnostics::default();
    let Some(tree) = read_tree(file, &mut diagnostics) else { return Err(diagnostics) };
    let mut lowering = Lowering::new(diagnostics, models);
    let parameter_spans = lowering.workflow(&tree, file, folder);
    let (plan, diagnostics) = link::link(lowering);
    if diagnostics.has_errors() {
        Err(diagnostics)
    } else {
        Ok(Loaded { plan, warnings: diagnostics, parameter_spans })
    }
}

fn read_tree(file: &Path, diagnostics: &mut Diagnostics) -> Option<Tree> {
    let text = source::read_text(file, &limits::FILE_BYTES)
        .map_err(|cause| Diagnostic::error(format!("cannot read {}: {cause}", file.display())));
    let text = diagnostics.keep(text)?;
    let whole = diagnostics.sources.add(file, &text);
    let tree = Tree::from_yaml(&diagnostics.sources, whole);
    diagnostics.keep(tree)
}
