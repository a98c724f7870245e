//! Workflows that run by name, in the project's root. A built-in one is read as if it stood in the project's folder of templates.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use super::files_under;

const FOLDER: &str = ".wf/templates";
const TAVERN: &str = ".tavern";
/// Of two templates with one name, that in the later folder wins.
const FOLDERS: [&str; 4] = [TAVERN, ".tavern/workflows", ".tavern/templates", FOLDER];
const BUILT_IN: [(&str, &str); 9] = [
    ("create_plan", include_str!("templates/create_plan.yaml")),
    ("draft-workflow", include_str!("templates/draft-workflow.yaml")),
    ("gang-of-experts", include_str!("templates/gang-of-experts.yaml")),
    ("implement_plan", include_str!("templates/implement_plan.yaml")),
    ("parallel-implement", include_str!("templates/parallel-implement.yaml")),
    ("research_codebase", include_str!("templates/research_codebase.yaml")),
    ("rule-of-five", include_str!("templates/rule-of-five.yaml")),
    ("verification-layers", include_str!("templates/verification-layers.yaml")),
    ("verify-spec", include_str!("templates/verify-spec.yaml")),
];

/// Each template's file, which need not exist for a built-in one.
pub fn all(root: &Path) -> BTreeMap<String, PathBuf> {
    let own = FOLDERS.map(|folder| root.join(folder)).into_iter().flat_map(|folder| {
        files_under(&folder, &["yaml", "yml"]).into_iter().filter(move |file| file.parent() == Some(&folder))
    });
    let own = own.filter_map(|file| {
        Some((file.file_stem()?.to_str().filter(|stem| !stem.ends_with(".test"))?.to_owned(), file))
    });
    let built_in =
        BUILT_IN.map(|(name, _)| (name.to_owned(), root.join(FOLDER).join(format!("{name}.yaml"))));
    built_in.into_iter().chain(own).collect()
}

/// A project that has a `.tavern` keeps its templates there.
pub fn folder_for_new(root: &Path) -> PathBuf {
    root.join(if root.join(TAVERN).is_dir() { ".tavern/templates" } else { FOLDER })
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
    let known = FOLDERS.into_iter().find(|known| folder.ends_with(known));
    known.and_then(|known| folder.ancestors().nth(known.split('/').count())).unwrap_or(folder)
}

/// The same with links resolved. If the folder is missing, loading the file says so.
pub fn real_working_folder(file: &Path) -> PathBuf {
    let folder = Path::new(".").join(working_folder(file));
    folder.canonicalize().unwrap_or(folder)
}
