//! Which folder is the project.

use std::path::{Path, PathBuf};

pub use wf_backend::STATE_DIR;
use wf_workflow::{library::templates, package};

pub const SETTINGS_FILE: &str = "wf.toml";

pub fn is_marked(folder: &Path) -> bool {
    folder.join(SETTINGS_FILE).is_file() || folder.join(".git").exists()
}

/// The nearest folder at or above the absolute `folder` that holds `wf.toml` or `.git`, else `folder`.
pub fn project_root(folder: &Path) -> PathBuf {
    folder.ancestors().find(|folder| is_marked(folder)).unwrap_or(folder).to_owned()
}

/// The root of the project that the workflow `file` is in. A package is a tool, and works on the one that it is started in.
pub fn project_of(file: &Path) -> PathBuf {
    let own = project_root(&templates::real_working_folder(&package::root_of(file)));
    let Some(here) = std::env::current_dir().ok().filter(|_| package::is_package(file)) else { return own };
    match project_root(&here) {
        around if !is_marked(&around) && is_marked(&own) && own.starts_with(&here) => own,
        around => around,
    }
}

/// `typed` itself, unless that is no file and the name of a template.
pub fn workflow_file(typed: &Path) -> PathBuf {
    let template = || {
        let (name, here) = (typed.to_str().filter(|_| !typed.is_file())?, std::env::current_dir().ok()?);
        let file = templates::all(&project_root(&here)).remove(name)?;
        Some(file.strip_prefix(here).unwrap_or(&file).to_owned())
    };
    template().unwrap_or_else(|| typed.to_owned())
}

/// The project whose runs a command in `folder` means. After `wf run jobs/flow.yaml` with nothing to mark
/// a root, that is `jobs`, provided that no other folder nearby has runs too.
pub fn state_project(folder: &Path) -> PathBuf {
    let has_state = |folder: &Path| folder.join(STATE_DIR).is_dir();
    if let Some(above) = folder.ancestors().find(|folder| is_marked(folder) || has_state(folder)) {
        return above.to_owned();
    }
    let below = ignore::WalkBuilder::new(folder).max_depth(Some(2)).build().flatten().take(2000);
    let found: Vec<PathBuf> =
        below.map(ignore::DirEntry::into_path).filter(|below| has_state(below)).take(2).collect();
    if let [only] = &found[..] { only.clone() } else { folder.to_owned() }
}
