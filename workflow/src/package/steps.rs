//! The Markdown files: one for each node, and `workflow.md`, which has the state that a run starts in.

use std::{collections::BTreeSet, path::Path};

use indexmap::{IndexMap, IndexSet};
use serde_json::json;

use super::{
    Codes, Named, Package,
    files::inside,
    graph::{Graph, Node},
    shapes,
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
    let Some((fields, rest)) = markdown::split_front_matter(text) else {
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

/// From the project's root. A run's own files, `@state/`, go among its artifacts.
fn project_path(package: &mut Package<'_>, tree: &Tree) -> Option<String> {
    let typed = tree.as_str()?.trim();
    let path = typed.strip_prefix("@state/").map_or_else(
        || typed.trim_start_matches("@project/").to_owned(),
        |own| format!("artifacts/state/{own}"),
    );
    let is_kept = |path: &Path| {
        path.iter().any(|name| {
            name.eq_ignore_ascii_case(".git")
                || name == ".wf"
                || name == "wf.toml"
                || name.as_encoded_bytes().starts_with(b".env")
        })
    };
    match inside(&path).filter(|path| !typed.starts_with("@pkg/") && !is_kept(path) && path != Path::new(""))
    {
        Some(path) => Some(path.to_string_lossy().into_owned()),
        None => {
            let help = "name a file in the project, such as `artifacts/plan.md`, that is none of git's, wf's or the package's, and no `.env`";
            package.report(
                "STEP_FILE_PATH_INVALID",
                Some(tree.span),
                Diagnostic::error(format!("a step cannot use `{typed}`")).help(help),
            )
        }
    }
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

fn step(package: &mut Package<'_>, id: &str, node: &Node<'_>, assets: &str) -> Option<Step> {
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
    let folder = format!("{}/", assets.trim_start_matches("./").trim_end_matches('/'));
    let own = |package: &Package<'_>, path: &str| {
        path.strip_prefix("@pkg/")
            .or(Some(path).filter(|path| path.starts_with(&folder) && package.files.has(path)))
            .map(str::to_owned)
    };
    let (mut inputs, mut embedded) = (IndexSet::new(), IndexMap::new());
    for input in listed("inputs") {
        match own(package, input.as_str()?) {
            Some(path) => {
                let text = package.read(&Named { path: path.clone(), at: Some(input.span) }, STEP_CODES);
                embedded.extend(
                    text.map(|text| (path, package.lowering.diagnostics.sources.text(text).to_owned())),
                );
            }
            None => inputs.extend(project_path(package, input)),
        }
    }
    let words = page
        .text
        .split(|c: char| c.is_whitespace() || "`'\"()[],".contains(c))
        .map(|word| word.trim_end_matches(['.', ':', ';']));
    let mentioned: IndexSet<String> = words.filter_map(|word| own(package, word)).collect();
    embedded.extend(
        mentioned.into_iter().filter_map(|path| Some((path.clone(), package.files.read(&path).ok()?))),
    );
    let outputs = listed("outputs").filter_map(|output| project_path(package, output)).collect();
    Some(Step { page, inputs, outputs, assets: embedded })
}

/// For each node. `None` for one that has a problem.
pub fn read(package: &mut Package<'_>, graph: &Graph<'_>, assets: &str) -> Vec<Option<Step>> {
    graph.nodes.iter().map(|(id, node)| step(package, id, node, assets)).collect()
}
