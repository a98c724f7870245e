//! Commits all that a worktree holds, without the task seeing any of that. All of this blocks.

use std::fs;

use wf_backend::{
    files::holds_secrets,
    git::{Git, name_files},
    merges::Work,
};
use wf_proto::{ErrorCode, Mask, TaskError};

use super::checkout::Checkout;

/// Such a file only shows which variables there are.
const SAMPLES: [&str; 4] = [".example", ".sample", ".template", ".dist"];

pub struct Snapshot {
    pub work: Work,
    /// For the log.
    pub notes: Vec<String>,
    /// Why a part of what the task has done is not in `work`. It may still mend that.
    pub fault: Option<TaskError>,
}

/// The new files, with those of any repository that the task has made inside; and such repositories.
fn untracked(git: &Git) -> Result<(Vec<String>, Vec<String>), String> {
    let listed = git.names(&["ls-files", "-z", "--others", "--exclude-standard"])?;
    let (inner, mut files): (Vec<String>, _) = listed.into_iter().partition(|name| name.ends_with('/'));
    for folder in &inner {
        let its = Git::at(&git.folder().join(folder)).names(&[
            "ls-files",
            "-z",
            "--cached",
            "--others",
            "--exclude-standard",
        ])?;
        let is_file = |name: &String| git.folder().join(name).symlink_metadata().is_ok_and(|it| !it.is_dir());
        files.extend(its.iter().map(|name| format!("{folder}{name}")).filter(is_file));
    }
    Ok((files, inner))
}

/// Their files would go with the worktree.
fn changed_submodules(git: &Git) -> Result<Vec<String>, String> {
    if !git.folder().join(".gitmodules").exists() {
        return Ok(Vec::new());
    }
    let listed = git.names(&["ls-files", "-z", "--stage"])?;
    let all = listed
        .iter()
        .filter(|entry| entry.starts_with("160000"))
        .filter_map(|entry| Some(entry.split_once('\t')?.1));
    let is_changed = |name: &&str| match git.folder().join(name) {
        folder if folder.join(".git").exists() => {
            let inner = Git::at(&folder);
            [&["status", "--porcelain"][..], &["rev-list", "-1", "HEAD", "--not", "--remotes", "--tags"]]
                .iter()
                .any(|asking| inner.run(asking).is_ok_and(|said| !said.is_empty()))
        }
        folder => folder.read_dir().is_ok_and(|mut inside| inside.next().is_some()),
    };
    Ok(all.filter(is_changed).map(str::to_owned).collect())
}

/// In a line or a message that the task's commits add.
fn commits_a_secret(git: &Git, work: &Work, mask: &Mask) -> Result<bool, String> {
    let range = format!("{}..{}", work.base, work.head);
    let plainly = [
        "--first-parent",
        "--patch",
        "--unified=0",
        "--text",
        "--no-ext-diff",
        "--no-textconv",
        "--format=%B",
    ];
    let log = git.feed(&[&["log"][..], &plainly, &["--output-indicator-old=\u{1}", &range]].concat(), &[])?;
    Ok(log
        .split(|byte| *byte == b'\n')
        .any(|line| !line.starts_with(&[1]) && !line.starts_with(b"@@ -") && mask.occurs_in(line)))
}

impl Checkout {
    /// The inner error is for a secret that the task has committed itself. Nothing of that may be kept.
    pub fn snapshot(
        &self,
        earlier: &Work,
        title: &str,
        mask: &Mask,
    ) -> Result<Result<Snapshot, TaskError>, String> {
        let (top, (mut new, inner)) = (self.git.folder(), untracked(&self.git)?);
        let is_private = |name: &mut String| {
            holds_secrets(&top.join(&name)) && !SAMPLES.iter().any(|end| name.ends_with(end))
        };
        let (private, mut leaking): (Vec<String>, _) = (new.extract_if(.., is_private).collect(), Vec::new());
        if !mask.is_empty() {
            leaking = [self.git.names(&["ls-files", "-z", "--modified"])?, new.clone()].concat();
            let had_one = |name: &String| {
                self.git
                    .feed(&["cat-file", "blob", &format!("{}:{name}", earlier.base)], &[])
                    .is_ok_and(|old| mask.occurs_in(&old))
            };
            leaking.retain(|name| {
                top.join(name).is_file()
                    && fs::read(top.join(name)).is_ok_and(|bytes| mask.occurs_in(&bytes))
                    && !had_one(name)
            });
        }
        // A link keeps the index's time, by which git tells a file that has changed within the same second.
        let index = self.records.join("wf-index");
        _ = fs::remove_file(&index);
        _ = fs::hard_link(self.records.join("index"), &index);
        let git = self.git.clone().with("GIT_INDEX_FILE", index.to_string_lossy());
        let spared: String = private
            .iter()
            .chain(&leaking)
            .chain(&inner)
            .map(|name| format!(":(exclude,literal){name}\0"))
            .collect();
        git.run_on(
            &["add", "--all", "--pathspec-from-file=-", "--pathspec-file-nul"],
            &format!(".\0{spared}"),
        )?;
        let mut notes = Vec::from_iter(
            (!private.is_empty())
                .then(|| format!("not committed, as such files hold secrets: {}", name_files(&private))),
        );
        if !inner.is_empty() {
            let files: String =
                new.iter().filter(|name| !leaking.contains(name)).map(|name| format!("{name}\0")).collect();
            git.run_on(&["update-index", "--add", "-z", "--stdin"], &files)?;
            notes.push(format!(
                "committed as plain files, without the history that they have there: {}",
                name_files(&inner)
            ));
        }
        let (tree, found) = (git.run(&["write-tree"])?, git.run(&["rev-parse", "HEAD", "HEAD^{tree}"])?);
        let (committed, committed_tree) = found.split_once('\n').unwrap_or_default();
        let mut work = earlier.clone();
        if (&*tree, committed) != (&*earlier.tree, &*earlier.committed) {
            let head =
                if tree == committed_tree { committed.into() } else { git.commit(&tree, committed, title)? };
            work = Work { base: work.base, committed: committed.into(), head, tree, ..Work::default() };
            if !mask.is_empty() && commits_a_secret(&git, &work, mask)? {
                return Ok(Err(ErrorCode::Refused
                    .because("the task has added a secret to git, so its commits are not kept")));
            }
        }
        let submodules = changed_submodules(&self.git)?;
        let fault = match (&leaking[..], &submodules[..]) {
            ([], []) => None,
            ([], _) => Some(format!(
                "changes inside the submodule {} cannot be kept; make them in its own repository",
                name_files(&submodules)
            )),
            _ => Some(format!(
                "there is a secret in {}, which is therefore not committed; leave it out, or list the file in .gitignore",
                name_files(&leaking)
            )),
        };
        Ok(Ok(Snapshot { work, notes, fault: fault.map(|cause| ErrorCode::Refused.because(cause)) }))
    }
}
