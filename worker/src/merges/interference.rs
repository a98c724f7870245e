//! Where one task's landed commit undoes another's of the same run. It needs nothing but git. All of this blocks.

use std::collections::{BTreeMap, HashMap, HashSet};

use similar::{DiffTag, TextDiff};
use wf_backend::{
    git::{FileChange, FileVersion, Git},
    merges::{RUN_TRAILER, TASK_TRAILER},
};
use wf_proto::{RunId, Timestamp, Value};

/// Workers' clocks may be behind.
const SECONDS_BEFORE: i64 = 24 * 60 * 60;

/// In letters and digits, as for git's `--color-moved`: less than this turns up anywhere by chance.
const LIGHTEST_MOVE: usize = 20;
/// Beyond so many new lines in one place, it is a rewrite.
const MOST_COMPARED: usize = 200;

pub struct Landed {
    commit: String,
    pub task: String,
}

/// A line, from 1, in the file as it was before the later commit; or after it, if that has brought it back.
type Lines = Vec<(usize, String)>;

pub struct Interference {
    later: (String, String),
    earlier: (String, String),
    file: String,
    removed: Lines,
    restored: Lines,
}

/// What the run's commits have done to one file so far.
struct History {
    last: (usize, FileChange),
    /// The commit that took a line out, by the line before it and its own text.
    removed: HashMap<(String, String), usize>,
}

fn weight(line: &str) -> usize {
    line.chars().filter(|c| c.is_alphanumeric()).count()
}

/// Whether `new` is `old` with something at its end, with another item in a list, or made public.
fn is_extended(old: &str, new: &str) -> bool {
    let (old, new) = (old.trim().trim_end_matches([',', ';']), new.trim().trim_end_matches([',', ';']));
    let same = old
        .char_indices()
        .zip(new.chars())
        .find(|((_, one), other)| one != other)
        .map_or(old.len(), |((at, _), _)| at);
    let is_public = || {
        ["pub ", "pub(crate) ", "export ", "public ", "async "]
            .iter()
            .any(|word| new.strip_prefix(word) == Some(old))
    };
    match new.get(same..).and_then(|rest| rest.strip_suffix(&old[same..])) {
        Some(added) if same == old.len() => !added.starts_with(|c: char| c.is_alphanumeric() || c == '_'),
        Some(added) => added.contains(',') || is_public(),
        None => is_public(),
    }
}

/// Those that lead to the commit that is checked out, oldest first.
pub fn landed(git: &Git, run: &RunId, since: Timestamp) -> Result<Vec<Landed>, String> {
    let trailer = |key| format!("%(trailers:key={key},valueonly,separator=%x20)");
    let format = format!("--format=%H {} {}", trailer(RUN_TRAILER), trailer(TASK_TRAILER));
    let (grep, since) = (
        format!("--grep={RUN_TRAILER}: {run}"),
        format!("--max-age={}", since.0 / 1_000_000 - SECONDS_BEFORE),
    );
    let listed = git.run(&[
        "log",
        "--reverse",
        "--topo-order",
        "--fixed-strings",
        "--no-show-signature",
        &format,
        &grep,
        &since,
        "HEAD",
        "--",
    ])?;
    let each = listed.lines().filter_map(|line| {
        let (commit, rest) = line.split_once(' ')?;
        Some(Landed {
            commit: commit.into(),
            task: rest.strip_prefix(run.as_str())?.strip_prefix(' ')?.into(),
        })
    });
    Ok(each.collect())
}

/// The indexes of the old lines that say something and are gone, and of the lines that are new.
fn compare(old: &[&str], new: &[&str], added_anywhere: &HashSet<&str>) -> (Vec<usize>, Vec<usize>) {
    let (mut gone, mut added, diff) = (Vec::new(), Vec::new(), TextDiff::from_slices(old, new));
    for (_, taken, given) in
        diff.ops().iter().map(|op| op.as_tag_tuple()).filter(|(tag, ..)| *tag != DiffTag::Equal)
    {
        let (near, taken): (HashSet<&str>, Vec<usize>) =
            (new[given.clone()].iter().map(|line| line.trim()).collect(), taken.collect());
        let stays = |line: &str| {
            near.contains(line.trim())
                || (near.len() <= MOST_COMPARED && near.iter().any(|other| is_extended(line, other)))
        };
        let recurs = |at: &usize| added_anywhere.contains(old[*at].trim());
        let is_moved = |run: &&[usize]| {
            recurs(&run[0]) && run.iter().map(|&at| weight(old[at])).sum::<usize>() >= LIGHTEST_MOVE
        };
        let unmoved =
            taken.chunk_by(|one, next| recurs(one) == recurs(next)).filter(|run| !is_moved(run)).flatten();
        gone.extend(unmoved.filter(|&&at| weight(old[at]) > 0 && !stays(old[at])));
        added.extend(given);
    }
    (gone, added)
}

/// The commit that each line of the file is from, as far as that is one of `range`.
fn blame(git: &Git, range: &str, file: &str) -> Result<Vec<String>, String> {
    let listed = git.run(&[
        "blame",
        "-w",
        "-M",
        "-l",
        "-s",
        "--ignore-revs-file=",
        "--no-textconv",
        range,
        "--",
        file,
    ])?;
    Ok(listed.lines().map(|line| line.split(' ').next().unwrap_or_default().to_owned()).collect())
}

fn in_place(lines: &[&str], at: usize) -> (String, String) {
    (at.checked_sub(1).map_or("", |before| lines[before]).trim().into(), lines[at].trim().into())
}

/// For what has no lines to compare.
fn undoes_whole(
    last: &FileChange,
    FileChange { old, new }: &FileChange,
    before: Option<&[u8]>,
    is_binary: bool,
) -> bool {
    let exists = |version: &FileVersion| version.mode != "000000";
    let takes_mode_back =
        exists(&last.old) && exists(new) && exists(old) && old.mode != new.mode && new.mode == last.old.mode;
    let replaces = old.blob != new.blob && (exists(old) || new.blob == last.old.blob);
    takes_mode_back || (replaces && (is_binary || (before.is_some_and(<[u8]>::is_empty) && !exists(new))))
}

/// `git` is at the top of the repository.
pub fn find(git: &Git, all: &[Landed]) -> Result<Vec<Interference>, String> {
    let changes = all.iter().map(|Landed { commit, .. }| git.changes(&format!("{commit}^"), commit, &[]));
    let (changes, mut touches) = (changes.collect::<Result<Vec<_>, _>>()?, HashMap::<&str, usize>::new());
    for FileChange { old, new } in changes.iter().flatten() {
        HashSet::from([&old.name, &new.name])
            .into_iter()
            .for_each(|name| *touches.entry(name).or_default() += 1);
    }
    let numbers: HashMap<&str, usize> =
        all.iter().enumerate().map(|(number, it)| (&*it.commit, number)).collect();
    let (mut found, mut histories) = (Vec::new(), HashMap::<String, History>::new());
    for (number, Landed { commit, task }) in all.iter().enumerate() {
        let shared: Vec<_> = changes[number]
            .iter()
            .filter(|it| touches[&*it.old.name] > 1 || touches[&*it.new.name] > 1)
            .collect();
        let patch = if shared.is_empty() {
            String::new()
        } else {
            git.run(&["diff-tree", "-r", "--patch", "--text", "--unified=0", "-M", commit])?
        };
        let added_anywhere = patch.lines().filter_map(|line| line.strip_prefix('+')).map(str::trim).collect();
        for change in shared {
            let (file, contents) = (&change.old.name, [&change.old, &change.new].map(|it| git.content(it)));
            let is_binary = contents.iter().flatten().any(|bytes| bytes.contains(&0));
            let texts = contents
                .each_ref()
                .map(|it| String::from_utf8_lossy(it.as_deref().filter(|_| !is_binary).unwrap_or_default()));
            let [old, new] = texts.each_ref().map(|text| text.lines().collect::<Vec<_>>());
            let ((gone, added), history) = (compare(&old, &new, &added_anywhere), histories.remove(file));
            let mut undone = BTreeMap::<usize, (Lines, Lines)>::new();
            if let Some(History { last, removed }) = &history {
                let origins = if gone.is_empty() {
                    Vec::new()
                } else {
                    blame(git, &format!("{}^..{commit}^", all[0].commit), file)?
                };
                for (&origin, at) in
                    gone.iter().filter_map(|&at| Some((numbers.get(&**origins.get(at)?)?, at)))
                {
                    undone.entry(origin).or_default().0.push((at + 1, old[at].into()));
                }
                for (&origin, at) in
                    added.iter().filter_map(|&at| Some((removed.get(&in_place(&new, at))?, at)))
                {
                    undone.entry(origin).or_default().1.push((at + 1, new[at].into()));
                }
                if undoes_whole(&last.1, change, contents[0].as_deref(), is_binary) {
                    undone.entry(last.0).or_default();
                }
            }
            for (origin, (removed, restored)) in
                undone.into_iter().filter(|(origin, _)| all[*origin].task != *task)
            {
                let earlier = (all[origin].task.clone(), all[origin].commit.clone());
                found.push(Interference {
                    later: (task.clone(), commit.clone()),
                    earlier,
                    file: file.clone(),
                    removed,
                    restored,
                });
            }
            let mut removed = history.map(|history| history.removed).unwrap_or_default();
            removed.extend(gone.into_iter().map(|at| (in_place(&old, at), number)));
            histories.insert(change.new.name.clone(), History { last: (number, change.clone()), removed });
        }
    }
    Ok(found)
}

impl Interference {
    pub fn describe(&self) -> String {
        let Self { later: (later, _), earlier: (earlier, _), file, .. } = self;
        let numbers = |lines: &Lines| {
            let spans = lines.chunk_by(|(one, _), (next, _)| one + 1 == *next).map(|span| match span {
                [(first, _), .., (last, _)] => format!("{first}-{last}"),
                _ => span[0].0.to_string(),
            });
            format!(
                "line{} {}",
                if lines.len() == 1 { "" } else { "s" },
                spans.collect::<Vec<_>>().join(", ")
            )
        };
        match (&self.removed[..], &self.restored[..]) {
            ([], []) => format!("`{later}` has undone what `{earlier}` did to `{file}`"),
            (_, []) => format!(
                "`{later}` has removed what `{earlier}` added to `{file}`, at {}",
                numbers(&self.removed)
            ),
            ([], _) => format!(
                "`{later}` has brought back what `{earlier}` removed from `{file}`, at {}",
                numbers(&self.restored)
            ),
            _ => format!(
                "`{later}` has reverted what `{earlier}` changed in `{file}`, at {}",
                numbers(&self.removed)
            ),
        }
    }

    pub fn to_value(&self) -> Value {
        let lines = |lines: &Lines| {
            lines
                .iter()
                .map(|(line, text)| Value::object([("line", (*line).into()), ("text", text.as_str().into())]))
                .collect()
        };
        Value::object([
            ("task", self.later.0.as_str().into()),
            ("commit", self.later.1.as_str().into()),
            ("undone_task", self.earlier.0.as_str().into()),
            ("undone_commit", self.earlier.1.as_str().into()),
            ("file", self.file.as_str().into()),
            ("removed", lines(&self.removed)),
            ("restored", lines(&self.restored)),
        ])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_only_grows_is_still_there() {
        for (old, new, stays) in [
            (r#""a": 1"#, r#""a": 1,"#, true),
            ("all = [a]", "all = [a, b]", true),
            ("fn a() {", "pub fn a() {", true),
            ("size = 2", "  size = 2  # in cm", true),
            ("size = 2", "size = 20", false),
            ("log()", "# log()", false),
            ("if admin:", "if not admin:", false),
            ("secure = True", "secure = False  # was True", false),
            ("é = [ä]", "é", false),
        ] {
            assert_eq!(is_extended(old, new), stays, "{new}");
        }
    }
}
