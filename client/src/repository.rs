//! The part of a git repository that a snapshot holds when the plan uses git: its history, and nothing that runs or logs in.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use tempfile::TempDir;
use wf_backend::git::{Git, without_login};
use wf_proto::SnapshotEntry;

/// The settings that decide what a commit is, and where it is pushed.
const SETTINGS: &str = r"^(core\.(repositoryformatversion|filemode|autocrlf|eol|symlinks|ignorecase)|extensions\.(objectformat|refstorage)|user\.(name|email)|remote\..*\.(url|pushurl|fetch)|branch\..*\.(remote|merge))$";
const SHARED: [&str; 6] = ["objects", "refs", "reftable", "packed-refs", "shallow", "info/exclude"];

/// Files by their place in the snapshot, each with where it is read from. Some are in the folder that is returned.
pub type Sources = BTreeMap<PathBuf, PathBuf>;

/// `None` if there is no repository. `entries` are the project's own files.
pub fn files(
    root: &Path,
    entries: &BTreeMap<PathBuf, SnapshotEntry>,
) -> Result<Option<(Sources, TempDir)>, String> {
    let git = Git::at(root);
    let Ok(found) =
        git.run(&["rev-parse", "--path-format=absolute", "--show-toplevel", "--git-common-dir", "--git-dir"])
    else {
        return Ok(None);
    };
    let [top, common, own] = <[&str; 3]>::try_from(found.lines().collect::<Vec<_>>())
        .map_err(|_| "git does not tell where its files are")?
        .map(Path::new);
    if top != root {
        return Err(format!(
            "workers get the history only of a project that is a whole repository; move wf.toml to {}",
            top.display()
        ));
    }
    let made = TempDir::new().map_err(|error| error.to_string())?;
    let (index, config) = (made.path().join("index"), made.path().join("config").display().to_string());
    for setting in git.names(&["config", "--null", "--get-regexp", SETTINGS])? {
        let (key, value) = setting.split_once('\n').unwrap_or((&setting, "true"));
        // A remote that is a folder is named as from here.
        let place = Some(root.join(value)).filter(|place| key.ends_with("url") && place.is_dir());
        git.run(&[
            "config",
            "--file",
            &config,
            "--add",
            key,
            &place.map_or_else(|| without_login(value), |place| place.display().to_string()),
        ])?;
    }
    // A tracked file that the snapshot leaves out must not look deleted.
    if std::fs::copy(own.join("index"), &index).is_ok() {
        let is_left_out = |name: &&String| {
            !entries.contains_key(Path::new(name)) && root.join(name).symlink_metadata().is_ok()
        };
        let left_out: String = git
            .names(&["ls-files", "-z"])?
            .iter()
            .filter(is_left_out)
            .map(|name| format!("{name}\0"))
            .collect();
        let git = git.with("GIT_INDEX_FILE", index.display().to_string());
        git.feed(
            &["update-index", "--no-split-index", "--skip-worktree", "-z", "--stdin"],
            left_out.as_bytes(),
        )?;
    }
    // Another git may be at work.
    let lasts = |entry: &ignore::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        !["tmp_obj", "tmp_pack", "tmp_idx"].iter().any(|start| name.starts_with(start))
            && !name.ends_with(".lock")
    };
    let shared = SHARED.iter().flat_map(|name| {
        ignore::WalkBuilder::new(common.join(name))
            .standard_filters(false)
            .filter_entry(lasts)
            .build()
            .flatten()
    });
    let shared = shared
        .filter_map(|entry| Some((entry.path().strip_prefix(common).ok()?.to_owned(), entry.into_path())));
    let others = [("HEAD", own.join("HEAD")), ("index", index), ("config", config.into())]
        .map(|(name, from)| (name.into(), from));
    let all = shared
        .chain(others)
        .filter(|(_, from)| from.exists())
        .map(|(name, from)| (Path::new(".git").join(name), from));
    Ok(Some((all.collect(), made)))
}
