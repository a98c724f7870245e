//! `git_state`, `git_history` and `git_change`

use std::path::{Path, PathBuf};

use wf_backend::{Guard, Txn, git::Git, layout};
use wf_proto::{ErrorCode, Mask, Packer, TaskError, Value, codec};
use wf_workflow::kinds::Given;

use super::{Done, aside, outputs::Parcel, texts};
use crate::attempt::Attempt;

/// Without a `range`.
const USUAL_COMMITS: &str = "--max-count=20";
const PLAIN_DIFF: [&str; 5] =
    ["--no-color", "--no-ext-diff", "--no-textconv", "--src-prefix=a/", "--dst-prefix=b/"];

async fn with_git<T: Send + 'static>(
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
fn name(text: &str) -> Result<&str, String> {
    if text.starts_with('-') {
        Err(format!("`{text}` cannot name a revision, branch, tag or remote"))
    } else {
        Ok(text)
    }
}

fn branch(git: &Git) -> Option<String> {
    git.run(&["symbolic-ref", "--short", "--quiet", "HEAD"]).ok()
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
const EVERYTHING: [&str; 3] = [".", ":(exclude,glob)**/.env", ":(exclude,glob)**/.env.*"];

fn state(git: &Git, given: &Given) -> Result<Value, String> {
    let git = &match given.maybe("path") {
        Some(_) => git.clone(),
        None => Git::at(git.run(&["rev-parse", "--show-toplevel"])?.as_ref()),
    };
    let usual = ["branch", "commit", "dirty", "remote", "diff"];
    let part = |part: &str| {
        Ok::<Value, String>(match part {
            "branch" => branch(git).into(),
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

fn to_commit(given: &Given) -> Vec<&str> {
    let named = given.texts("commit.files");
    if named.is_empty() || named == ["all"] { EVERYTHING.to_vec() } else { named }
}

/// Before anything is staged, since that too leaves an object in the repository.
fn refuse_secrets(git: &Git, folder: &Path, given: &Given, mask: &Mask) -> Result<(), String> {
    let unstaged = ["ls-files", "-z", "--modified", "--others", "--exclude-standard", "--"];
    for listing in [&unstaged[..], &["diff", "--cached", "--name-only", "--relative", "-z", "--"]] {
        let holds_secret =
            |name: &String| std::fs::read(folder.join(name)).is_ok_and(|bytes| mask.occurs_in(&bytes));
        if let Some(name) = git.names(&[listing, &to_commit(given)].concat())?.into_iter().find(holds_secret)
        {
            return Err(format!(
                "`{name}` holds a secret; leave it out of `commit.files`, or list it in .gitignore"
            ));
        }
    }
    Ok(())
}

/// Each operation can be done twice, as a crash may ask for.
fn change(git: &Git, given: &Given) -> Result<Value, String> {
    let has_identity = git
        .clone()
        .with("GIT_CONFIG_PARAMETERS", "'user.useConfigOnly=true'")
        .run(&["var", "GIT_COMMITTER_IDENT"])
        .is_ok();
    let git = &if has_identity {
        git.clone()
    } else {
        git.clone().with("GIT_CONFIG_PARAMETERS", "'user.name=wf' 'user.email=wf@localhost'")
    };
    let resolve = |revision: &str| {
        git.run(&["rev-parse", "--verify", "--quiet", &format!("{revision}^{{commit}}")]).ok()
    };
    let (operation, mut own) = (given.text("operation"), Vec::new());
    let (changed, commit) = match operation {
        "commit" => {
            let files = to_commit(given);
            git.run(&[&["add", "--all", "--"][..], &files].concat())?;
            let staged = git.names(
                &[&["diff", "--cached", "--name-only", "--no-renames", "--relative", "-z", "--"][..], &files]
                    .concat(),
            )?;
            if !staged.is_empty() {
                let author = given.maybe("commit.author").map(|author| {
                    format!("--author={author}{}", if author.contains('<') { "" } else { " <>" })
                });
                let arguments = ["commit", "--quiet", "--cleanup=whitespace", "--file=-"]
                    .into_iter()
                    .chain(author.as_deref())
                    .chain(["--"])
                    .chain(files);
                git.feed(&arguments.collect::<Vec<_>>(), given.text("commit.message").as_bytes())?;
            }
            let changed = !staged.is_empty();
            own.push(("files", texts(staged)));
            (changed, git.head())
        }
        "branch" => {
            let (branch, from) =
                (name(given.text("branch.name"))?, name(given.maybe("branch.from").unwrap_or("HEAD"))?);
            let is_new = resolve(&format!("refs/heads/{branch}")).is_none_or(|at| Some(at) != resolve(from));
            is_new.then(|| git.run(&["branch", "--no-track", branch, from])).transpose()?;
            given
                .flag("branch.checkout", false)
                .then(|| git.run(&["switch", "--quiet", branch]))
                .transpose()?;
            own.push(("branch", branch.into()));
            (is_new, resolve(from))
        }
        "tag" => {
            let tag = name(given.text("tag.name"))?;
            let is_new = resolve(&format!("refs/tags/{tag}")).is_none_or(|at| Some(at) != git.head());
            let note = if given.value("tag.message").is_some() {
                &["--annotate", "--cleanup=whitespace", "--file=-"][..]
            } else {
                &[]
            };
            is_new
                .then(|| git.feed(&[&["tag"], note, &[tag]].concat(), given.text("tag.message").as_bytes()))
                .transpose()?;
            own.push(("tag", tag.into()));
            (is_new, git.head())
        }
        _ => {
            let (remote, what) = (
                name(given.maybe("push.remote").unwrap_or("origin"))?,
                name(given.maybe("push.ref").unwrap_or("HEAD"))?,
            );
            if what.contains([':', '+']) {
                return Err(format!("`{what}` is no branch or tag"));
            }
            let force = given.flag("push.force", false).then_some("--force");
            let said = git.run(
                &["push", "--porcelain", "--follow-tags"]
                    .into_iter()
                    .chain(force)
                    .chain([remote, what])
                    .collect::<Vec<_>>(),
            )?;
            own.push(("remote", wf_backend::git::without_login(remote).into()));
            (said.lines().any(|line| line.starts_with(['*', ' ', '+'])), resolve(what))
        }
    };
    let usual = [
        ("operation", operation.into()),
        ("commit", commit.into()),
        ("branch", branch(git).into()),
        ("tag", Value::Null),
        ("remote", Value::Null),
        ("files", Vec::new().into()),
        ("changed", changed.into()),
    ];
    Ok(Value::object(usual.into_iter().chain(own)))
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

    /// From the project's root.
    pub(super) async fn uncommitted_files(&self) -> Done<Vec<PathBuf>> {
        let listing = |git: &Git| {
            git.names(&["ls-files", "-z", "--modified", "--deleted", "--others", "--exclude-standard"])
        };
        Ok(with_git(Git::at(&self.place.work), listing).await?.into_iter().map(PathBuf::from).collect())
    }

    /// Brings a copy of the project up to the commits of the run's other tasks, and returns how many changes there were.
    pub async fn catch_up_git(&self) -> Result<usize, TaskError> {
        if !self.place.is_copy() {
            return Ok(0);
        }
        Ok(self.worker.backend.take_in_git(self.run, &self.place.work).await?.0)
    }

    pub(super) async fn git_change(&self, Parcel { given, key, .. }: &Parcel<'_>) -> Done {
        let (_alone, root) = (self.worker.editing.lock().await, Git::at(&self.place.work));
        if given.text("operation") == "commit" {
            let (folder, given, mask) = (self.site.folder.to_owned(), given.clone(), self.log.mask());
            with_git(Git::at(&folder), move |git| refuse_secrets(git, &folder, &given, &mask)).await?;
        }
        loop {
            let (known, mut txn, given) = (self.catch_up_git().await?, Txn::default(), given.clone());
            let before = with_git(root.clone(), Git::refs).await?;
            let value = self
                .log
                .mask()
                .value(with_git(Git::at(self.site.folder), move |git| change(git, &given)).await?);
            if !self.place.is_copy() {
                return self.keep_with(key, &value, txn).await.map(|_| value).map_err(Into::into);
            }
            let ((mut change, pack), mut packer) =
                (with_git(root.clone(), move |git| git.change_since(&before)).await?, Packer::default());
            let (table, count) = (layout::run(self.run), (known > 0).then(|| codec::encode(&known)));
            if !change.moves.is_empty() {
                change.pack = packer.pack_file(&pack);
                txn.guards.push(Guard::unchanged(&table, layout::GIT_CHANGES, count));
                txn.put(&table, layout::GIT_CHANGES, &(known + 1));
                txn.append(&layout::git(self.run), &change);
                txn.add_packed(self.run, packer);
            }
            if self.keep_with(key, &value, txn).await? {
                return Ok(value);
            }
            // Another worker was first. The change is made again on top of that one's.
            with_git(root.clone(), move |git| git.take_back(&change)).await?;
        }
    }
}
