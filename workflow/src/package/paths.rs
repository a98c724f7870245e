//! The files of the project that a package's steps may use. A package may be a stranger's.

use std::path::{Path, PathBuf};

use super::files::inside;

fn is_off_limits(path: &Path) -> bool {
    path.iter()
        .map(|name| name.to_string_lossy().to_lowercase())
        .any(|name| [".git", ".wf", "wf.toml", ".env"].contains(&&*name) || name.starts_with(".env."))
}

/// From the project's root. A run's own files, `@state/`, go among its artifacts.
pub fn project_path(typed: &str) -> Option<PathBuf> {
    let path = match typed.strip_prefix("@state/") {
        Some(own) => inside(&format!("artifacts/state/{own}")),
        None => inside(if typed == "@project" { "" } else { typed.trim_start_matches("@project/") }),
    };
    path.filter(|path| !typed.starts_with("@pkg/") && !is_off_limits(path))
}

/// Also where links lead. The file need not be there yet.
pub fn is_open_to_packages(root: &Path, path: &Path) -> bool {
    let (whole, root) =
        (Path::new(".").join(root).join(path), Path::new(".").join(root).canonicalize().unwrap_or_default());
    let real = whole
        .ancestors()
        .find(|outer| outer.symlink_metadata().is_ok())
        .and_then(|there| there.canonicalize().ok());
    !is_off_limits(path)
        && real.is_some_and(|real| real.strip_prefix(root).is_ok_and(|inside| !is_off_limits(inside)))
}
