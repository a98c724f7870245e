//! Workflows that run by name, in the project's root. A built-in one is read as if it stood in the project's folder of templates.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use super::files_under;

pub const FOLDER: &str = ".wf/templates";
const BUILT_IN: [(&str, &str); 3] = [
    ("create_plan", include_str!("templates/create_plan.yaml")),
    ("implement_plan", include_str!("templates/implement_plan.yaml")),
    ("research_codebase", include_str!("templates/research_codebase.yaml")),
];

/// Each template's file, which need not exist for a built-in one.
pub fn all(root: &Path) -> BTreeMap<String, PathBuf> {
    let folder = root.join(FOLDER);
    let own =
        files_under(&folder, &["yaml", "yml"]).into_iter().filter(|file| file.parent() == Some(&folder));
    let own = own.filter_map(|file| {
        Some((file.file_stem()?.to_str().filter(|stem| !stem.ends_with(".test"))?.to_owned(), file))
    });
    BUILT_IN
        .into_iter()
        .map(|(name, _)| (name.to_owned(), folder.join(format!("{name}.yaml"))))
        .chain(own)
        .collect()
}

fn built_in(name: &str) -> Option<&'static str> {
    BUILT_IN.into_iter().find(|(known, _)| *known == name).map(|(_, text)| text)
}

/// The text that stands in for a missing `file`.
pub fn in_place_of(file: &Path) -> Option<&'static str> {
    built_in(file.file_stem()?.to_str()?)
        .filter(|_| file.parent().is_some_and(|folder| folder.ends_with(FOLDER)) && !file.exists())
}

/// The folder that the paths in the workflow `file` are relative to.
pub fn working_folder(file: &Path) -> &Path {
    if file.is_dir() {
        return file;
    }
    let folder = file.parent().unwrap_or(Path::new(""));
    folder.ancestors().nth(2).filter(|_| folder.ends_with(FOLDER)).unwrap_or(folder)
}

/// The same with links resolved. If the folder is missing, loading the file says so.
pub fn real_working_folder(file: &Path) -> PathBuf {
    let folder = Path::new(".").join(working_folder(file));
    folder.canonicalize().unwrap_or(folder)
}
