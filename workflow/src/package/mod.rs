//! Graph packages: a state machine in `workflow.graph.json`, with a Markdown file for each step and the agents who do them.

mod agents;
mod files;
mod graph;
mod json;
mod manifest;
mod nodes;
mod paths;
mod shapes;
mod steps;
mod tasks;
mod variables;

use std::path::{Path, PathBuf};

use self::files::{Files, Unread};
pub use self::paths::{is_open_to_packages, project_path};
use crate::{diagnostic::Diagnostic, lower::Lowering, source::Span, tree::Tree};

const MANIFEST: &str = "bmad.json";
const GRAPH: &str = "workflow.graph.json";

fn is_zip(file: &Path) -> bool {
    file.extension().is_some_and(|end| end.eq_ignore_ascii_case("bmad") || end.eq_ignore_ascii_case("zip"))
        && !file.is_dir()
}

fn is_inner(file: &Path) -> bool {
    let name = file.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    name == MANIFEST
        || name.ends_with(".graph.json")
        || (name == "workflow.md" && file.with_file_name(GRAPH).is_file())
}

pub fn is_package(file: &Path) -> bool {
    is_zip(file) || is_inner(file) || file.is_dir() || (file.extension().is_none() && !file.exists())
}

/// Whether a folder is a package, or one of its workflows.
pub fn holds_one(folder: &Path) -> bool {
    [MANIFEST, GRAPH].iter().any(|name| folder.join(name).is_file())
}

/// The graph that `file` stands for, if it picks one.
fn graph_of(file: &Path) -> Option<PathBuf> {
    match file.is_dir() {
        true => Some(file.join(GRAPH)).filter(|graph| graph.is_file() && !file.join(MANIFEST).exists()),
        false if file.ends_with("workflow.md") => {
            Some(file.with_file_name(GRAPH)).filter(|graph| graph.is_file())
        }
        false => Some(file.to_owned()).filter(|file| is_inner(file) && !file.ends_with(MANIFEST)),
    }
}

/// The folder of the package that `file` is a part of. Else `file` itself.
pub fn root_of(file: &Path) -> PathBuf {
    let file = &graph_of(file).unwrap_or_else(|| file.to_owned());
    if !is_inner(file) {
        return file.to_owned();
    }
    let folder = Path::new(".").join(file.parent().unwrap_or(file));
    // A graph may stand in `workflows/ID/`.
    let above = folder.canonicalize().ok().and_then(|real| {
        Some(real.ancestors().take(3).find(|outer| outer.join(MANIFEST).is_file())?.to_owned())
    });
    above.filter(|_| !folder.join(MANIFEST).is_file()).unwrap_or_else(|| folder.components().collect())
}

struct Package<'l> {
    lowering: &'l mut Lowering,
    files: Files,
    /// The folder or zip, as it is named in messages.
    name: PathBuf,
}

/// A file of the package, and where that is said.
#[derive(Clone)]
struct Named {
    path: String,
    at: Option<Span>,
}

/// The codes for a file that leads out of the package, is missing, or cannot be read.
type Codes = [&'static str; 3];

impl Named {
    fn usual(path: &str) -> Self {
        Self { path: path.to_owned(), at: None }
    }

    fn of(tree: &Tree, key: &str) -> Option<Self> {
        let path = tree.get(key)?;
        Some(Self { path: path.as_str()?.to_owned(), at: Some(path.span) })
    }
}

impl Package<'_> {
    fn report<T>(&mut self, code: &'static str, at: Option<Span>, diagnostic: Diagnostic) -> Option<T> {
        self.lowering.report(Diagnostic { span: at, ..diagnostic.code(code) })
    }

    fn warn(&mut self, at: Span, message: impl Into<String>, help: &str) {
        self.lowering.diagnostics.push(Diagnostic::warning(message).at(at).help(help));
    }

    /// Adds it to the sources.
    fn read(&mut self, Named { path, at }: &Named, [outside, missing, unreadable]: Codes) -> Option<Span> {
        let (code, message, help) = match self.files.read(path) {
            Ok(text) => {
                return Some(
                    self.lowering.diagnostics.sources.add(
                        &self
                            .name
                            .join(path)
                            .components()
                            .filter(|part| *part != std::path::Component::CurDir)
                            .collect::<PathBuf>(),
                        &text,
                    ),
                );
            }
            Err(Unread::Outside) => (
                outside,
                format!("`{path}` leads out of the package"),
                "name a file inside it, by its path from the package's root",
            ),
            Err(Unread::Missing) => (
                missing,
                format!("File not found: {path}"),
                "paths start at the package's root, and letter case counts",
            ),
            Err(Unread::Failed(cause)) => {
                (unreadable, format!("cannot read {path}: {cause}"), "a package's files are UTF-8 text")
            }
        };
        self.report(code, *at, Diagnostic::error(message).help(help))
    }

    /// `invalid` has the codes for what is no JSON, and for what has another shape.
    fn read_json(
        &mut self,
        file: &Named,
        codes: Codes,
        shape: &shapes::Shape,
        invalid: [&'static str; 2],
    ) -> Option<Tree> {
        let whole = self.read(file, codes)?;
        let diagnostics = &mut self.lowering.diagnostics;
        let tree = diagnostics
            .keep(json::tree(&diagnostics.sources, whole).map_err(|error| error.code(invalid[0])))?;
        self.check(&tree, shape, invalid[1]).then_some(tree)
    }

    fn check(&mut self, tree: &Tree, shape: &shapes::Shape, code: &'static str) -> bool {
        let mut problems = Vec::new();
        shape.check(tree, "the file", &mut problems);
        problems.iter().for_each(|problem| self.lowering.diagnostics.push(problem.clone().code(code)));
        problems.is_empty()
    }
}

/// Nothing of a package is used unless all of it loads.
pub(crate) fn translate(lowering: &mut Lowering, file: &Path, named_at: Option<Span>) -> Option<Tree> {
    let (root, errors) = (root_of(file), lowering.diagnostics.errors);
    let opened = Files::open(&root).map_err(|error| Diagnostic { span: named_at, ..error });
    let files = lowering.diagnostics.keep(opened)?;
    let wanted = lowering.library.choices.workflow.clone().filter(|_| named_at.is_none());
    let graph = graph_of(file).map(|file| {
        let folder = Path::new(".").join(file.parent().unwrap_or(&file)).canonicalize().unwrap_or_default();
        let inside =
            root.canonicalize().ok().and_then(|root| Some(folder.strip_prefix(root).ok()?.to_owned()));
        inside.unwrap_or_default().join(file.file_name().unwrap_or_default()).to_string_lossy().into_owned()
    });
    let mut package = Package { lowering, files, name: root };
    if graph.is_none() && !package.files.has(MANIFEST) && !package.files.has(GRAPH) {
        let what = if is_zip(file) { "zip" } else { "folder" };
        let message = format!(
            "cannot read {}: it is a {what}, and holds no {MANIFEST} or {GRAPH}",
            package.name.display()
        );
        return package.report(
            "PACKAGE_NOT_FOUND",
            named_at,
            Diagnostic::error(message).help("name a workflow's file, or a graph package"),
        );
    }
    let entry = package.entry(graph, wanted)?;
    let agents = agents::read(&mut package, &entry.agents);
    let codes = ["GRAPH_PATH_INVALID", "GRAPH_NOT_FOUND", "GRAPH_JSON_INVALID"];
    let tree = package.read_json(
        &entry.graph,
        codes,
        &shapes::GRAPH,
        ["GRAPH_JSON_INVALID", "GRAPH_SCHEMA_INVALID"],
    )?;
    let graph = graph::read(&mut package, &tree);
    let document = steps::read_document(&mut package, &entry.document);
    let steps = steps::read(&mut package, &graph, &entry.assets);
    let workflow = tasks::workflow(&mut package, &entry, &graph, &steps, &document?, &agents?);
    workflow.filter(|_| package.lowering.diagnostics.errors == errors)
}
