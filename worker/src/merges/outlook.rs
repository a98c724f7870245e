//! What is ahead of a task in its merge queue: a file for commands, and a tool for agents.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use serde_json::json;
use tokio::process::Command;
use wf_backend::{
    files::write_whole,
    git::{Git, PLACE_VARIABLES},
    layout,
    merges::{Changeset, Verdict, Work, name_files},
};
use wf_proto::{ErrorCode, RunId, TaskError, Value, model::ToolSpec};

use super::{
    Tree,
    checkout::Checkout,
    rebase::{own_middles, rebase},
    target::Target,
};
use crate::attempt::{Attempt, stopped};

const MOST_SHOWN: usize = 64;
const REWRITTEN_EVERY: Duration = Duration::from_millis(500);
const FOLLOW_FOR: Duration = Duration::from_secs(10);

pub(super) fn file_in(checkout: &Checkout) -> PathBuf {
    checkout.records.join("wf-queue.json")
}

/// For a command that is to run in a worktree.
pub fn prepare(command: &mut Command, file: Option<&Path>) {
    PLACE_VARIABLES.into_iter().for_each(|name| _ = command.env_remove(name));
    command.envs(file.map(|file| ("WF_MERGE_QUEUE", file)));
}

impl Tree {
    pub fn prepare(&self, command: &mut Command) {
        prepare(command, self.queue_file.as_deref());
    }

    /// `None` if its changes are not to land.
    pub fn tool(&self, may_write: bool) -> Option<ToolSpec> {
        let (mut actions, mut description) = (
            vec!["list", "diff"],
            "Your changes will land through a merge queue. `list` gives the changesets that will land before yours, and `diff` what they change.".to_owned(),
        );
        if may_write && self.is_own {
            actions.push("rebase");
            description += " `rebase` puts your changes on top of all of them, so that you can mend conflicts and test the whole.";
        }
        let properties = json!({"action": {"type": "string", "enum": actions}});
        let parameters = json!({"type": "object", "properties": properties, "required": ["action"], "additionalProperties": false});
        self.queue_file.as_ref().map(|_| ToolSpec {
            name: "merge_queue".into(),
            description,
            parameters: parameters.into(),
        })
    }
}

impl Attempt<'_> {
    /// Those whose commits are here afterwards, in order.
    async fn ahead(&self, target: &Target, own: &Changeset) -> Result<Vec<(RunId, Changeset)>, TaskError> {
        let Some(queue) = &own.queue else { return Ok(Vec::new()) };
        let all = self.stored(|| self.worker.backend.wanted_entries(queue, MOST_SHOWN)).await?;
        let ahead: Vec<_> =
            all.into_iter().take_while(|(run, row)| (run, &row.task) != (self.run, &own.task)).collect();
        for (_, row) in &ahead {
            // Another submitter's history may be out of reach.
            _ = target.obtain_work(&row.change).await;
        }
        Ok(ahead)
    }

    async fn outlook(&self, target: &Target, own: &Changeset) -> Result<Value, TaskError> {
        let ahead = self.ahead(target, own).await?.into_iter().map(|(run, row)| row.to_value(&run));
        Ok(Value::object([("into", target.name().into()), ("ahead", ahead.collect())]))
    }

    pub(super) async fn write_outlook_to(
        &self,
        file: &Path,
        target: &Target,
        own: &Changeset,
    ) -> Result<(), TaskError> {
        let json = self.outlook(target, own).await?.to_json();
        write_whole(file, json.as_bytes(), None).map_err(|error| {
            ErrorCode::Execution.because(format!("cannot write {}: {error}", file.display()))
        })
    }

    pub(super) async fn write_outlook(&self, tree: &Tree) -> Result<(), TaskError> {
        let Some(file) = &tree.queue_file else { return Ok(()) };
        let own = tree.contents.lock().await.held.row.clone();
        self.write_outlook_to(file, &tree.target, &own).await
    }

    pub(super) async fn keep_outlook_current(&self, tree: &Tree) -> std::convert::Infallible {
        let (store, queue) = (&self.worker.backend.store, tree.contents.lock().await.held.row.queue.clone());
        let Some(news) = queue.as_deref().map(layout::merge_news) else {
            return std::future::pending().await;
        };
        loop {
            tokio::time::sleep(REWRITTEN_EVERY).await;
            // The task does not depend on this.
            let Ok(cursor) = store.end_of(&news).await else { continue };
            _ = self.write_outlook(tree).await;
            _ = store.follow(vec![(news.clone(), cursor)], FOLLOW_FOR).await;
        }
    }

    /// What the tool says, and whether it has changed files.
    pub async fn use_merge_queue(&self, tree: &Tree, action: &str) -> Result<(String, bool), TaskError> {
        let own = tree.contents.lock().await.held.row.clone();
        match action {
            "list" => Ok((self.outlook(&tree.target, &own).await?.to_json(), false)),
            "diff" => {
                let ahead = self.ahead(&tree.target, &own).await?;
                let diffs = move |git: &Git| {
                    let diff = |(_, row): (_, Changeset)| {
                        let patch = git.run(&["diff-tree", "--patch", &row.change.base, &row.change.head]);
                        format!(
                            "# {} ({})\n{}\n",
                            row.title,
                            row.status(),
                            patch.unwrap_or_else(|cause| cause)
                        )
                    };
                    Ok(ahead.into_iter().map(diff).collect())
                };
                Ok((tree.target.git().aside(diffs).await?, false))
            }
            _ => Ok((self.rebase_on_outlook(tree, &own).await?, true)),
        }
    }

    /// Only the task's own change lands in the end, whatever becomes of those beneath it.
    async fn rebase_on_outlook(&self, tree: &Tree, own: &Changeset) -> Result<String, TaskError> {
        let (target, mut ahead) = (&tree.target, self.ahead(&tree.target, own).await?);
        ahead.retain(|(_, row)| !matches!(row.trial().map(|trial| &trial.verdict), Some(Verdict::Failed(_))));
        let (tip, contents) = (target.tip().await?, &mut *tree.contents.lock().await);
        let (work, checkout) =
            (self.snapshot(contents).await?.work, contents.checkout.clone().ok_or_else(stopped)?);
        let (mut base, title) = (tip.clone(), own.title.clone());
        let rebasing = move |git: &Git| {
            let mut beneath = 0;
            for (_, row) in ahead {
                if let Some(merged) =
                    rebase(git, &row.change, &base).ok().filter(|merged| merged.files.is_empty())
                {
                    (base, beneath) = (git.commit(&merged.tree, &base, &row.title)?, beneath + 1);
                }
            }
            let (merged, known) = (rebase(git, &work, &base)?, work.tree.clone());
            // Its own commits become one, which keeps their messages.
            let said = git.messages(&work.base, &work.committed)?;
            let head = git.commit(&merged.tree, &base, if said.is_empty() { &title } else { &said })?;
            let committed = if said.is_empty() { base.clone() } else { head.clone() };
            let work = Work { committed, base, head, tree: merged.tree.clone(), ..Work::default() };
            // So that git knows of the task's new files, and takes away those that are to go.
            checkout.git.run(&["read-tree", "--reset", &known])?;
            checkout.restore(&work, None).map(|()| (work, beneath, own_middles(git, &merged)))
        };
        let (work, beneath, conflicted) = target.git().aside(rebasing).await?;
        if work.base != tip {
            let txn = target.send(&work.base, &tip).await?;
            self.keep(txn).await?;
        }
        let files: Vec<String> = conflicted.iter().map(|(file, _)| file.clone()).collect();
        contents.held.row.work = work;
        contents.held.row.conflicted.extend(conflicted);
        let outcome = match &files[..] {
            [] => "Nothing conflicts.".to_owned(),
            _ => format!("Mend the conflict markers in {}; the second version is yours.", name_files(&files)),
        };
        Ok(format!(
            "Your changes are now on top of {}, and of the changesets ahead ({beneath}). {outcome}",
            target.name()
        ))
    }
}
