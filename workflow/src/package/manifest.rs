//! `bmad.json`: which files make the workflow that was asked for.

use std::path::Path;

use super::{GRAPH, MANIFEST, Named, Package, files, shapes};
use crate::{diagnostic::Diagnostic, tree::Tree};

/// The files of one workflow.
pub struct Entry {
    pub name: Option<String>,
    pub description: Option<String>,
    pub graph: Named,
    pub document: Named,
    pub agents: Named,
    pub assets: String,
}

impl Package<'_> {
    /// `graph` is the one that was named on its own, from the package's root.
    pub fn entry(&mut self, graph: Option<String>, wanted: Option<String>) -> Option<Entry> {
        let beside = |name: &str| {
            Named::usual(&Path::new(graph.as_deref().unwrap_or(GRAPH)).with_file_name(name).to_string_lossy())
        };
        let mut entry = Entry {
            name: None,
            description: None,
            graph: Named::usual(graph.as_deref().unwrap_or(GRAPH)),
            document: beside("workflow.md"),
            agents: Named::usual("agents.json"),
            assets: "assets/".into(),
        };
        let manifest = match self.files.has(MANIFEST) {
            true => Some(self.read_json(
                &Named::usual(MANIFEST),
                ["PACKAGE_PATH_INVALID", "PACKAGE_INVALID", "PACKAGE_INVALID"],
                &shapes::MANIFEST,
                ["PACKAGE_INVALID"; 2],
            )?),
            false => None,
        };
        let (main, listed) = (
            manifest.as_ref().and_then(|manifest| manifest.get("entry")),
            manifest.as_ref().and_then(|manifest| manifest.get("workflows")),
        );
        let (listed, own_name) = (
            listed.map_or(&[][..], Tree::items),
            manifest.as_ref().and_then(|manifest| manifest.text("name")),
        );
        let has_graph = |tree: &&Tree, path: &str| {
            tree.text("graph").is_some_and(|own| files::inside(own) == files::inside(path))
        };
        let with_graph = |path: &str| listed.iter().chain(main).find(|tree| has_graph(tree, path));
        let chosen = match (wanted.as_deref(), &graph) {
            (Some(id), _) => match listed
                .iter()
                .find(|tree| tree.text("id") == Some(id))
                .or(main.filter(|_| own_name == Some(id)))
            {
                None => {
                    let unknown =
                        Diagnostic::error(format!("{} has no workflow `{id}`", self.name.display()));
                    let known = listed
                        .iter()
                        .filter_map(|tree| tree.text("id"))
                        .chain(own_name.filter(|_| listed.is_empty()));
                    return self.report(
                        "WORKFLOW_NOT_FOUND",
                        None,
                        unknown.suggest(id, known).or_help("leave out --workflow"),
                    );
                }
                found => found,
            },
            (_, Some(graph)) => with_graph(graph),
            _ => main.and_then(|main| with_graph(main.text("graph")?)).or(main),
        };
        if let Some(digest) = manifest.as_ref().and_then(|manifest| manifest.get("integrity")?.get("sha256"))
        {
            self.warn(
                digest.span,
                "this digest is not checked: it is of the zip, and so of itself",
                "compare the zip with a digest that came by another way",
            );
        }
        if let Some((main, manifest)) = main.zip(manifest.as_ref()) {
            entry.agents = Named::of(main, "agents")?;
            entry.assets = main.text("assetsDir").map_or(entry.assets, str::to_owned);
            entry.name = chosen.and_then(|chosen| chosen.text("id")).or(own_name).map(str::to_owned);
            entry.description = chosen
                .and_then(|chosen| chosen.text("description"))
                .or(manifest.text("description"))
                .map(str::to_owned);
        }
        if let Some(chosen) = chosen {
            (entry.graph, entry.document) = (Named::of(chosen, "graph")?, Named::of(chosen, "workflow")?);
        }
        Some(entry)
    }
}
