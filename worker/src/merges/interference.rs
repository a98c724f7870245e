//! Where one task's landed commit undoes another's of the same run. It needs nothing but git. All of this blocks.

use std::collections::{BTreeMap, HashMap, HashSet};

use similar::{DiffTag, TextDiff};
use wf_backend::{
    git::Git,
    merges::{RUN_TRAILER, TASK_TRAILER},
};
use wf_proto::{RunId, Timestamp, Value};

/// Workers' clocks may be behind.
const SECONDS_BEFORE: i64 = 24 * 60 * 60;

struct Landed {
    commit: String,
    task: String,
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
#[derive(Default)]
struct History {
    last: usize,
    /// By its text, with the commit that took it out.
    removed: HashMap<String, usize>,
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// As when an item joins a list. A line that is commented out starts otherwise.
fn is_extended(old: &str, new: &str) -> bool {
    let mut rest = words(new);
    old.trim_start().chars().next() == new.trim_start().chars().next()
        && words(old).next() == words(new).next()
        && words(new).count() > words(old).count()
        && words(old).all(|word| rest.any(|other| other == word))
}

/// Oldest first.
fn landed(git: &Git, run: &RunId, since: Timestamp) -> Result<Vec<Landed>, String> {
    let trailer = |key| format!("%(trailers:key={key},valueonly,separator=%x20)");
    let format = format!("--format=%H {} {}", trailer(RUN_TRAILER), trailer(TASK_TRAILER));
    let (grep, since) = (
        format!("--grep={RUN_TRAILER}: {run}"),
        format!("--max-age={}", since.0 / 1_000_000 - SECONDS_BEFORE),
    );
    let all = [
        "log",
        "--reverse",
        "--topo-order",
        "--fixed-strings",
        "--no-show-signature",
        &format,
        &grep,
        &since,
    ];
    let listed = git.run(&[&all[..], &["HEAD", "--exclude=wf/*", "--branches", "--"]].concat())?;
    let each = listed.lines().filter_map(|line| {
        let (commit, rest) = line.split_once(' ')?;
        Some(Landed {
            commit: commit.into(),
            task: rest.strip_prefix(run.as_str())?.strip_prefix(' ')?.into(),
        })
    });
    Ok(each.collect())
}

/// The old and new name of each file that the commit changes.
fn changed(git: &Git, commit: &str) -> Result<Vec<(String, String)>, String> {
    let (mut parts, mut files) = (
        git.names(&["diff-tree", "-r", "-z", "-M", "--name-status", "--no-commit-id", commit])?.into_iter(),
        Vec::new(),
    );
    while let Some((status, old)) = parts.next().zip(parts.next()) {
        files.push((
            old.clone(),
            if status.starts_with('R') { parts.next().unwrap_or_default() } else { old },
        ));
    }
    Ok(files)
}

/// The lines that say something and are gone, and those that are new.
fn compare(before: &str, after: &str, added_anywhere: &HashSet<&str>) -> (Lines, Lines) {
    let (old, new): (Vec<&str>, Vec<&str>) = (before.lines().collect(), after.lines().collect());
    let (mut gone, mut added, known) =
        (Lines::new(), Lines::new(), old.iter().map(|line| line.trim()).collect::<HashSet<_>>());
    for (_, taken, given) in TextDiff::from_slices(&old, &new)
        .ops()
        .iter()
        .map(|op| op.as_tag_tuple())
        .filter(|(tag, ..)| *tag != DiffTag::Equal)
    {
        let stays = |line: &str| {
            added_anywhere.contains(line.trim())
                || new[given.clone()].iter().any(|other| is_extended(line, other))
        };
        gone.extend(
            taken
                .filter(|&at| words(old[at]).next().is_some() && !stays(old[at]))
                .map(|at| (at + 1, old[at].to_owned())),
        );
        added.extend(
            given
                .clone()
                .filter(|&at| !known.contains(new[at].trim()))
                .map(|at| (at + 1, new[at].to_owned())),
        );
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

/// `git` is at the top of the repository.
pub fn find(git: &Git, run: &RunId, since: Timestamp) -> Result<Vec<Interference>, String> {
    let all = landed(git, run, since)?;
    let (mut found, mut histories) = (Vec::new(), HashMap::<String, History>::new());
    let files: Vec<_> = all.iter().map(|landed| changed(git, &landed.commit)).collect::<Result<_, _>>()?;
    let mut touches = HashMap::<&str, usize>::new();
    for (old, new) in files.iter().flatten() {
        HashSet::from([old, new]).into_iter().for_each(|name| *touches.entry(name).or_default() += 1);
    }
    let numbers: HashMap<&str, usize> =
        all.iter().enumerate().map(|(number, it)| (&*it.commit, number)).collect();
    for (number, Landed { commit, task }) in all.iter().enumerate() {
        let shared: Vec<_> =
            files[number].iter().filter(|(old, new)| touches[&**old] > 1 || touches[&**new] > 1).collect();
        if shared.is_empty() {
            continue;
        }
        let patch = git.run(&["diff-tree", "-r", "--patch", "--unified=0", "-M", commit])?;
        let added_anywhere = patch.lines().filter_map(|line| line.strip_prefix('+')).map(str::trim).collect();
        for (old, new) in shared {
            let read = |revision: String| git.feed(&["cat-file", "blob", &revision], &[]).ok();
            let (before, after) = (read(format!("{commit}^:{old}")), read(format!("{commit}:{new}")));
            let is_binary = [&before, &after].into_iter().flatten().any(|bytes| bytes.contains(&0));
            let [old_text, new_text] = [&before, &after]
                .map(|it| String::from_utf8_lossy(it.as_deref().filter(|_| !is_binary).unwrap_or_default()));
            let (gone, added) = compare(&old_text, &new_text, &added_anywhere);
            let mut undone = BTreeMap::<usize, (Lines, Lines)>::new();
            let mut history = histories.remove(old);
            if let Some(History { last, removed }) = &history {
                let range = format!("{}^..{commit}^", all[0].commit);
                let origins = if gone.is_empty() { Vec::new() } else { blame(git, &range, old)? };
                for line in &gone {
                    let origin = origins.get(line.0 - 1).and_then(|origin| numbers.get(&**origin));
                    origin
                        .into_iter()
                        .for_each(|&origin| undone.entry(origin).or_default().0.push(line.clone()));
                }
                for line in added {
                    removed
                        .get(line.1.trim())
                        .into_iter()
                        .for_each(|&origin| undone.entry(origin).or_default().1.push(line.clone()));
                }
                // A file with no lines to compare counts as a whole.
                if before.as_ref().is_some_and(|bytes| {
                    (is_binary && before != after) || (bytes.is_empty() && after.is_none())
                }) {
                    undone.entry(*last).or_default();
                }
            }
            for (origin, (removed, restored)) in
                undone.into_iter().filter(|(origin, _)| all[*origin].task != *task)
            {
                let earlier = (all[origin].task.clone(), all[origin].commit.clone());
                found.push(Interference {
                    later: (task.clone(), commit.clone()),
                    earlier,
                    file: old.clone(),
                    removed,
                    restored,
                });
            }
            let mut history = history.take().unwrap_or_default();
            history.last = number;
            history.removed.extend(gone.into_iter().map(|(_, line)| (line.trim().to_owned(), number)));
            histories.insert(new.clone(), history);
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
            ([], []) => format!("`{later}` has replaced or removed `{file}`, which `{earlier}` had written"),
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
