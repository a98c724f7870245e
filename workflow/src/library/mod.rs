//! What workflows draw on beside their own files: settings, agents, templates and thoughts.

mod agents;
mod front_matter;
pub mod templates;
pub mod thoughts;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

pub use self::agents::{AgentFile, Agents};
use crate::plan::{Choices, Connections, McpServer, Models};

/// The part of the settings that a load needs.
#[derive(Debug, Clone, Default)]
pub struct Library {
    pub models: Models,
    pub mcp: BTreeMap<String, McpServer>,
    pub connections: Connections,
    /// By namespace.
    pub config: BTreeMap<String, wf_proto::Object>,
    /// The user's own folders of agents.
    pub agent_folders: Vec<PathBuf>,
    pub choices: Choices,
    /// The workflow is to run, so what only a run needs must be there.
    pub is_for_run: bool,
}

/// The files under `folder` with one of `extensions`, sorted.
fn files_under(folder: &Path, extensions: &[&str]) -> Vec<PathBuf> {
    let pattern = format!("{}/**/*", glob::Pattern::escape(&folder.to_string_lossy()));
    let is_wanted = |path: &PathBuf| {
        let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        let extension = path.extension().unwrap_or_default();
        !is_hidden && extensions.iter().any(|wanted| extension.eq_ignore_ascii_case(wanted)) && path.is_file()
    };
    glob::glob(&pattern).into_iter().flatten().flatten().filter(is_wanted).collect()
}
