//! Putting a change on top of another commit, with no worktree. All of this blocks.

use std::collections::BTreeMap;

use wf_backend::{
    git::{FileChange, Git},
    merges::{Conflict, Work},
};

const MARKER_LENGTH: usize = 7;

/// The tree of `onto` with the change. It has markers if the conflict names any files.
pub fn rebase(git: &Git, change: &Work, onto: &str) -> Result<Conflict, String> {
    if change.base == onto {
        return Ok(Conflict { tree: change.tree.clone(), ..Conflict::default() });
    }
    // Left to git, a branch that was set back, or a guess that did not come true, would return with this change.
    let is_usual =
        git.run(&["merge-base", &change.head, onto]).is_ok_and(|common| git.is_in(&change.base, &common));
    let on_base = |commit: &str| match is_usual {
        true => Ok(commit.to_owned()),
        false => git.commit(&format!("{commit}^{{tree}}"), &change.base, commit),
    };
    let (ours, theirs) = (on_base(onto)?, on_base(&change.head)?);
    let (is_clean, printed) =
        git.ask(&["merge-tree", "--write-tree", "-z", "--no-messages", &ours, &theirs])?;
    let printed = String::from_utf8_lossy(&printed);
    let mut parts = printed.split('\0').filter(|part| !part.is_empty()).map(str::to_owned);
    let (tree, stages): (_, Vec<String>) = (parts.next().unwrap_or_default(), parts.collect());
    let mut files: Vec<String> =
        stages.iter().filter_map(|stage| Some(stage.split_once('\t')?.1.into())).collect();
    files.dedup();
    if !is_clean && files.is_empty() {
        // Such as a folder that was split up on one side, and added to on the other.
        files = git.changed_files(&change.base, &change.head)?;
    }
    Ok(Conflict { tree, files, stages })
}

#[derive(Default)]
struct Markers {
    starts: usize,
    middles: usize,
    others: usize,
}

fn markers_in(text: &str, may_be_long: bool) -> Markers {
    let mut found = Markers::default();
    for line in text.lines() {
        let Some(sign) = line.chars().next().filter(|sign| "<=|>".contains(*sign)) else { continue };
        let rest = line.trim_start_matches(sign);
        let length = line.len() - rest.len();
        if length == MARKER_LENGTH || (may_be_long && length > MARKER_LENGTH && sign != '=') {
            found.middles += usize::from(sign == '=' && rest.is_empty());
            found.starts += usize::from(sign == '<' && rest.starts_with(' '));
            found.others += usize::from("|>".contains(sign) && rest.starts_with(' '));
        }
    }
    found
}

/// For `Changeset::conflicted`. A row of seven `=` may also underline a heading.
pub fn own_middles(git: &Git, conflict: &Conflict) -> Vec<(String, usize)> {
    let count = |file: &String| {
        let text = git.run(&["cat-file", "blob", &format!("{}:{file}", conflict.tree)]).unwrap_or_default();
        let Markers { starts, middles, .. } = markers_in(&text, false);
        (file.clone(), middles.saturating_sub(starts))
    };
    conflict.files.iter().map(count).collect()
}

/// The files in which `tree` has conflict markers that `onto` has not.
pub fn marked_files(
    git: &Git,
    onto: &str,
    tree: &str,
    conflicted: &BTreeMap<String, usize>,
) -> Result<Vec<String>, String> {
    let mut files = Vec::new();
    for FileChange { old, new } in git.changes(onto, tree, &["--text", "-G^[<=|>]{7}"])? {
        let own = conflicted.get(&new.name);
        let [before, after] = [&old, &new].map(|it| {
            markers_in(&String::from_utf8_lossy(&git.content(it).unwrap_or_default()), own.is_some())
        });
        let (has_start, has_other) = (after.starts > before.starts, after.others > before.others);
        // That attribute is git's way to say that a file has such lines on purpose.
        let attribute =
            |git: &Git| git.run(&["check-attr", "--cached", "conflict-marker-size", "--", &new.name]);
        let is_marked = match own {
            Some(&own) => has_start || has_other || after.middles > own.max(before.middles),
            None => {
                (has_start || (has_other && after.middles > before.middles))
                    && git.with_index_of(tree, attribute)?.ends_with("unspecified")
            }
        };
        files.extend(is_marked.then_some(new.name));
    }
    Ok(files)
}
