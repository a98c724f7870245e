//! The other files that a workflow names.

use std::{
    path::{Path, PathBuf},
    rc::Rc,
};

use wf_proto::limits;

use super::Lowering;
use crate::{diagnostic::Diagnostic, library::templates, source, source::Span, tree::Tree};

impl Lowering {
    /// The file that `tree` names, as this process can open it.
    pub(super) fn path(&mut self, tree: &Tree) -> Option<PathBuf> {
        let name = self.text(tree, "a file's path")?;
        if name.contains("{{") {
            return self.fail(
                tree.span,
                "this file is read before the run starts, so its path cannot be a template",
                "name the file itself",
            );
        }
        Some(self.file.folder.join(&*name))
    }

    /// Adds a file to the sources, and returns its span. `named_at` is where it is asked for.
    pub(crate) fn read_file(&mut self, path: &Path, named_at: Option<Span>) -> Option<Span> {
        if let Some(&known) = self.texts.get(path) {
            return Some(known);
        }
        let built_in = templates::in_place_of(path).map(|text| Ok(text.to_owned()));
        let text =
            built_in.unwrap_or_else(|| source::read_text(path, &limits::FILE_BYTES)).map_err(|cause| {
                let diagnostic = Diagnostic::error(format!("cannot read {}: {cause}", path.display()));
                named_at.into_iter().fold(diagnostic, |diagnostic, span| {
                    diagnostic.at(span).help("paths are relative to the workflow's folder")
                })
            });
        let text = self.diagnostics.keep(text)?;
        Some(*self.texts.entry(path.to_owned()).or_insert(self.diagnostics.sources.add(path, &text)))
    }

    pub(super) fn read_yaml(&mut self, path: &Path, named_at: Option<Span>) -> Option<Rc<Tree>> {
        if let Some(known) = self.trees.get(path) {
            return known.clone();
        }
        let whole = self.read_file(path, named_at)?;
        let tree = self.diagnostics.keep(Tree::from_yaml(&self.diagnostics.sources, whole)).map(Rc::new);
        self.trees.insert(path.to_owned(), tree.clone());
        tree
    }

    /// The way from the project's root to the folder of `file`, which may lead out of the project.
    pub(super) fn folder_from_root(&self, file: &Path) -> PathBuf {
        let folder = templates::real_working_folder(file);
        folder.strip_prefix(&self.root).map_or_else(|_| folder.clone(), Path::to_owned)
    }
}
