//! Worktrees, the merge queue, and the templates and checks that are built on them.

mod agents;
mod conflicts;
mod faults;
mod landing;
mod order;
mod patterns;
mod remotes;
mod verifying;
mod worktrees;

use crate::{
    kinds::{commit_all, sh},
    support::{Sandbox, Value, wait_until},
};

/// Commits the project with this workflow.
fn start(sandbox: &Sandbox, flow: &str) {
    sandbox.flow(flow);
    commit_all(sandbox);
}

/// A bare repository, as `origin`.
fn add_remote(sandbox: &Sandbox) {
    sh(sandbox, "git clone -q --bare . $SCRATCH/remote.git; git remote add origin $SCRATCH/remote.git");
}

fn files_on(sandbox: &Sandbox, commit: &str) -> String {
    sh(sandbox, &format!("git ls-tree -r --name-only {commit} | grep -vxE 'flow.yaml|wf.toml' | xargs"))
}

fn own_branches(sandbox: &Sandbox) -> Vec<String> {
    sh(sandbox, "git branch --list 'wf/*' --format='%(refname:short)'").lines().map(str::to_owned).collect()
}

fn error_of(sandbox: &Sandbox, task: &str) -> Value {
    sandbox.status()["tasks"][task]["error"].clone()
}

/// Each changeset's task and status, in order.
fn queue(sandbox: &Sandbox) -> String {
    let all = sandbox.wf(&["queue", "--json"]).json();
    let each =
        all.as_array().unwrap().iter().map(|it| format!("{}:{}", it["task"], it["status"]).replace('"', ""));
    each.collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn wait_for_queue(sandbox: &Sandbox, wanted: &str) {
    wait_until(&format!("the queue is `{wanted}`"), || queue(sandbox) == wanted);
}

#[track_caller]
fn assert_no_worktree(sandbox: &Sandbox) {
    assert_eq!(sh(sandbox, "git worktree list | wc -l"), "1");
    assert_eq!(sh(sandbox, "find $HOME -name 'wf-tree-*' -prune 2>/dev/null || true"), "");
}
