//! The Markdown files: one for each node, and `workflow.md`, which has the state that a run starts in.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use indexmap::{IndexMap, IndexSet};
use serde_json::json;

use super::{
    Codes, Named, Package,
    files::inside,
    graph::{Graph, Node},
    paths, shapes,
};
use crate::{diagnostic::Diagnostic, markdown, source::Span, tree::Tree};

const STEP_CODES: Codes = ["STEP_FILE_PATH_INVALID", "STEP_FILE_NOT_FOUND", "STEP_FILE_READ_FAILED"];

pub struct Page {
    pub fields: Tree,
    pub text: String,
}

pub struct Step {
    pub page: Page,
    /// Files of the project, from its root, with placeholders.
    pub inputs: IndexSet<String>,
    pub outputs: IndexSet<String>,
    /// The package's own files that it names, each with its text.
    pub assets: IndexMap<String, String>,
}

fn page(package: &mut Package<'_>, whole: Span, shape: &shapes::Shape, code: &'static str) -> Option<Page> {
    let diagnostics = &mut package.lowering.diagnostics;
    let text = diagnostics.sources.text(whole);
    if markdown::has_open_front_matter(text) {
        let open = Diagnostic::error("this front matter is never closed").help("end it with a line of `---`");
        return package.report(code, Some(whole.part(0..0)), open);
    }
    let Some((fields, rest)) =
        markdown::split_front_matter(text).filter(|(fields, _)| !fields.trim().is_empty())
    else {
        return Some(Page { fields: Tree::at(whole.part(0..0), json!({})), text: text.trim().to_owned() });
    };
    let (parsed, text) =
        (Tree::from_yaml(&diagnostics.sources, whole.of_slice(text, fields)), text[rest..].trim().to_owned());
    let mut fields = diagnostics.keep(parsed.map_err(|error| error.code(code)))?;
    fields.span = whole.part(0..0);
    package.check(&fields, shape, code).then_some(Page { fields, text })
}

/// A graph on its own needs none.
pub fn read_document(package: &mut Package<'_>, file: &Named) -> Option<Page> {
    if inside(&file.path).is_some() && !package.files.has(&file.path) {
        file.at.into_iter().for_each(|at| {
            package.warn(
                at,
                format!("File not found: {}", file.path),
                "a run starts at the entry node, with no variables",
            )
        });
        return Some(Page { fields: Tree::at(Span::default(), json!({})), text: String::new() });
    }
    let whole = package.read(file, ["PACKAGE_PATH_INVALID", "PACKAGE_INVALID", "PACKAGE_INVALID"])?;
    page(package, whole, &shapes::DOCUMENT, "PACKAGE_INVALID")
}

fn project_path(package: &mut Package<'_>, tree: &Tree) -> Option<String> {
    let typed = tree.as_str()?.trim();
    let is_open =
        |path: &PathBuf| path != Path::new("") && paths::is_open_to_packages(&package.lowering.root, path);
    paths::project_path(typed).filter(is_open).map(|path| path.to_string_lossy().into_owned()).or_else(|| {
        let help = "name a file in the project, such as `artifacts/plan.md`, that is none of git's, wf's or the package's, no `.env`, and no link to one of those";
        package.report("STEP_FILE_PATH_INVALID", Some(tree.span), Diagnostic::error(format!("a step cannot use `{typed}`")).help(help))
    })
}

/// The package's own files that a step's text names, with their text.
fn mentioned(package: &mut Package<'_>, text: &str, whole: Span, assets: &[String]) -> Vec<(String, String)> {
    let mut paths: IndexSet<&str> =
        assets.iter().map(String::as_str).filter(|path| text.contains(path)).collect();
    for rest in text.split("@pkg/").skip(1).filter(|rest| !assets.iter().any(|path| rest.starts_with(path))) {
        let path = rest
            .split(|c: char| !c.is_alphanumeric() && !"._-/".contains(c))
            .next()
            .unwrap_or(rest)
            .trim_end_matches('.');
        if package.files.has(path) {
            paths.insert(path);
        } else if Path::new(path).extension().is_some() {
            let at = package.lowering.diagnostics.sources.narrow(whole, path);
            package.warn(
                at,
                format!("File not found: {path}"),
                "the step is not given it; paths start at the package's root",
            );
        }
    }
    paths.into_iter().filter_map(|path| Some((path.to_owned(), package.files.read(path).ok()?))).collect()
}

fn compare_with_graph(package: &mut Package<'_>, id: &str, node: &Node<'_>, fields: &Tree) {
    for (key, own) in [("nodeId", Some(id)), ("type", node.tree.text("type"))] {
        if let Some(stated) = fields.get(key).filter(|stated| stated.as_str() != own) {
            package.warn(
                stated.span,
                format!("in the graph, this is `{}`", own.unwrap_or_default()),
                "the graph wins; make them agree",
            );
        }
    }
    let Some(transitions) = fields.get("transitions").filter(|all| !all.items().is_empty()) else { return };
    let stated: BTreeSet<&str> =
        transitions.items().iter().filter_map(|transition| transition.text("to")).collect();
    if stated != node.exits.iter().map(|(exit, _)| &*exit.to).collect() {
        package.warn(
            transitions.items()[0].span,
            format!("the graph gives `{id}` other edges than these"),
            "the graph wins; make them agree",
        );
    }
}

fn step(package: &mut Package<'_>, id: &str, node: &Node<'_>, assets: &[String]) -> Option<Step> {
    let file = Named::of(node.tree, "file")?;
    if inside(&file.path).is_some_and(|path| !markdown::is_markdown(&path)) {
        let unsupported = Diagnostic::error(format!("`{}` is no Markdown file", file.path))
            .help("a step's file ends in `.md`");
        return package.report("STEP_FILE_UNSUPPORTED", file.at, unsupported);
    }
    let whole = package.read(&file, STEP_CODES)?;
    let page = page(package, whole, &shapes::STEP, "STEP_FILE_INVALID")?;
    compare_with_graph(package, id, node, &page.fields);
    let listed = |key: &'static str| {
        let all =
            [node.tree, &page.fields].into_iter().filter_map(move |tree| tree.get(key)).flat_map(Tree::items);
        // The state is wf's to keep.
        all.filter(|path| {
            path.as_str()
                .is_some_and(|path| !["", "workflow.md", "@state/workflow.md"].contains(&path.trim()))
        })
    };
    let own = |path: &str| {
        path.strip_prefix("@pkg/")
            .or(Some(path).filter(|path| assets.iter().any(|own| own == path)))
            .map(str::to_owned)
    };
    let (mut inputs, mut embedded) = (IndexSet::new(), IndexMap::new());
    for input in listed("inputs") {
        match own(input.as_str()?) {
            Some(path) => {
                let text = package.read(&Named { path: path.clone(), at: Some(input.span) }, STEP_CODES);
                embedded.extend(
                    text.map(|text| (path, package.lowering.diagnostics.sources.text(text).to_owned())),
                );
            }
            None => inputs.extend(project_path(package, input)),
        }
    }
    embedded.extend(mentioned(package, &page.text, whole, assets));
    let (patterns, files): (Vec<_>, Vec<_>) = listed("outputs")
        .partition(|output| output.as_str().is_some_and(|path| path.ends_with('/') || path.contains('*')));
    for pattern in patterns {
        package.warn(
            pattern.span,
            "this names no single file, so the step is not asked for it",
            "its agent can write there with its tools",
        );
    }
    let outputs = files.into_iter().filter_map(|output| project_path(package, output)).collect();
    Some(Step { page, inputs, outputs, assets: embedded })
}

/// For each node. `None` for one that has a problem.
pub fn read(package: &mut Package<'_>, graph: &Graph<'_>, assets: &str) -> Vec<Option<Step>> {
    let assets = package.files.under(assets);
    graph.nodes.iter().map(|(id, node)| step(package, id, node, &assets)).collect()
}
