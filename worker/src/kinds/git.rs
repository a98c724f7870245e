//! `git_state` and `git_history`

use wf_backend::git::Git;
use wf_proto::{ErrorCode, TaskError, Value};
use wf_workflow::kinds::Given;

use super::{Done, aside};
use crate::attempt::Attempt;

/// Without a `range`.
const USUAL_COMMITS: &str = "--max-count=20";
const PLAIN_DIFF: [&str; 5] =
    ["--no-color", "--no-ext-diff", "--no-textconv", "--src-prefix=a/", "--dst-prefix=b/"];

pub async fn with_git<T: Send + 'static>(
    git: Git,
    work: impl FnOnce(&Git) -> Result<T, String> + Send + 'static,
) -> Result<T, TaskError> {
    aside(move || {
        git.run(&["rev-parse", "--git-dir"]).map_err(|cause| {
            match cause.contains("not a git repository") {
                true => ErrorCode::NotFound.because("there is no git repository here"),
                false => ErrorCode::Execution.because(cause),
            }
        })?;
        work(&git).map_err(|cause| ErrorCode::Execution.because(cause))
    })
    .await
}

/// A value must not pass for an option.
pub fn name(text: &str) -> Result<&str, String> {
    if text.starts_with('-') {
        Err(format!("`{text}` cannot name a revision, branch, tag or remote"))
    } else {
        Ok(text)
    }
}

/// Of all that is not committed, new files too.
fn diff(git: &Git, base: Option<&str>) -> Result<String, String> {
    let from = match (base, git.head()) {
        (Some(base), _) => git.run(&["merge-base", name(base)?, "HEAD"])?,
        (None, Some(head)) => head,
        (None, None) => git.run(&["mktree"])?,
    };
    // On a copy of the index, so that the user's is left as it is.
    let folder = tempfile::tempdir().map_err(|error| error.to_string())?;
    let (own, copy) = (
        git.run(&["rev-parse", "--path-format=absolute", "--git-path", "index"])?,
        folder.path().join("index"),
    );
    _ = std::fs::copy(own, &copy);
    let git = git.clone().with("GIT_INDEX_FILE", copy.to_string_lossy());
    git.run(&[&["add", "--intent-to-add", "--"][..], &EVERYTHING].concat())?;
    let text = git.run(&[&["diff"][..], &PLAIN_DIFF, &[&from, "--", "."]].concat())?;
    Ok(if text.is_empty() { text } else { text + "\n" })
}

/// The folder, but for what holds secrets.
pub const EVERYTHING: [&str; 3] = [".", ":(exclude,glob)**/.env", ":(exclude,glob)**/.env.*"];

fn state(git: &Git, given: &Given) -> Result<Value, String> {
    let git = &match given.maybe("path") {
        Some(_) => git.clone(),
        None => Git::at(git.run(&["rev-parse", "--show-toplevel"])?.as_ref()),
    };
    let usual = ["branch", "commit", "dirty", "remote", "diff"];
    let part = |part: &str| {
        Ok::<Value, String>(match part {
            "branch" => git.branch().into(),
            "commit" => git.head().into(),
            "dirty" => (!git.run(&["status", "--porcelain", "--", "."])?.is_empty()).into(),
            "diff" => diff(git, given.maybe("base"))?.into(),
            _ => {
                let remotes = git.run(&["remote"])?;
                let remote = remotes.lines().min_by_key(|remote| *remote != "origin");
                remote
                    .map(|remote| git.run(&["remote", "get-url", remote]))
                    .transpose()?
                    .map(|url| wf_backend::git::without_login(&url))
                    .into()
            }
        })
    };
    let parts = given
        .texts_or("include", &usual[..4 + usize::from(given.value("base").is_some())])
        .into_iter()
        .map(|name| Ok((name, part(name)?)));
    Ok(Value::object(parts.collect::<Result<Vec<_>, String>>()?))
}

fn history(git: &Git, given: &Given) -> Result<Value, String> {
    let (include, author) = (
        given.texts_or("include", &["commits"]),
        given.maybe("author").map(|author| format!("--author={author}")),
    );
    let (range, path) = (given.maybe("range").map(name).transpose()?, given.maybe("path").unwrap_or(":/"));
    let log = |options: &[&str]| {
        let filters = ["--fixed-strings", "--regexp-ignore-case", "--no-show-signature"]
            .into_iter()
            .chain(author.as_deref());
        let arguments: Vec<&str> = ["log"]
            .iter()
            .chain(options)
            .copied()
            .chain(filters)
            .chain([range.unwrap_or(USUAL_COMMITS), "--", path])
            .collect();
        if git.head().is_none() { Ok(String::new()) } else { git.run(&arguments) }
    };
    // Each commit starts with a NUL, and so does each field after its first.
    let records = |text: String, fields: &[&'static str]| -> Value {
        let parts: Vec<&str> = text.split('\0').skip(1).collect();
        parts
            .chunks(fields.len())
            .map(|parts| {
                Value::object(
                    fields.iter().copied().zip(parts.iter().map(|part| part.trim_matches('\n').into())),
                )
            })
            .collect()
    };
    let part = |part: &str| match part {
        "commits" => Ok(records(
            log(&["--format=%x00%H%x00%an%x00%ae%x00%aI%x00%s%x00%b"])?,
            &["commit", "author", "email", "date", "subject", "body"],
        )),
        "diffs" => Ok(records(
            log(&[&["--format=%x00%H%x00", "--patch"][..], &PLAIN_DIFF].concat())?,
            &["commit", "diff"],
        )),
        _ => blame(git, given.maybe("path").ok_or("`blame` needs a `path`")?, range),
    };
    Ok(Value::object(
        include.into_iter().map(|name| Ok((name, part(name)?))).collect::<Result<Vec<_>, String>>()?,
    ))
}

/// Of the files as the range's end has them.
fn blame(git: &Git, path: &str, range: Option<&str>) -> Result<Value, String> {
    let end = range
        .and_then(|range| range.rsplit("..").next())
        .map(|end| end.trim_start_matches('.'))
        .filter(|end| !end.is_empty())
        .unwrap_or("HEAD");
    let mut lines = Vec::new();
    for file in git.names(&["ls-tree", "-r", "-z", "--name-only", name(end)?, "--", path])? {
        let (mut fields, mut number) = (Vec::new(), 0);
        for line in git.run(&["blame", "--line-porcelain", end, "--", &file])?.split('\n') {
            match (line.strip_prefix('\t'), line.split_once(' ')) {
                (Some(text), _) => {
                    number += 1;
                    let place = [("path", file.as_str().into()), ("line", number.into())];
                    lines.push(Value::object(
                        place
                            .into_iter()
                            .chain(fields.drain(..))
                            .chain([("text", text.trim_end_matches('\r').into())]),
                    ));
                }
                (_, Some((commit, _))) if fields.is_empty() => fields.push(("commit", commit.into())),
                (_, Some(("author", author))) => fields.push(("author", author.into())),
                (_, Some(("author-time", seconds))) => fields.push((
                    "date",
                    seconds
                        .parse::<i64>()
                        .ok()
                        .map(|seconds| wf_proto::Timestamp(seconds.saturating_mul(1_000_000)).to_string())
                        .into(),
                )),
                _ => {}
            }
        }
    }
    Ok(lines.into())
}

impl Attempt<'_> {
    pub(super) async fn git_state(&self, given: &Given) -> Done {
        let (folder, given) = (self.site.folder.join(given.text("path")), given.clone());
        Ok(self.in_time(with_git(Git::at(&folder), move |git| state(git, &given))).await??)
    }

    pub(super) async fn git_history(&self, given: &Given) -> Done {
        let given = given.clone();
        Ok(self.in_time(with_git(Git::at(self.site.folder), move |git| history(git, &given))).await??)
    }
}
