//! `git_change`

use std::path::{Path, PathBuf};

use wf_backend::{Guard, Txn, git::Git, layout};
use wf_proto::{Mask, Packer, TaskError, Value, codec};
use wf_workflow::kinds::Given;

use super::{
    Done,
    git::{EVERYTHING, name, with_git},
    outputs::Parcel,
    texts,
};
use crate::attempt::Attempt;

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
    let git = &git.clone().with_identity();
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
        ("branch", git.branch().into()),
        ("tag", Value::Null),
        ("remote", Value::Null),
        ("files", Vec::new().into()),
        ("changed", changed.into()),
    ];
    Ok(Value::object(usual.into_iter().chain(own)))
}

impl Attempt<'_> {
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
