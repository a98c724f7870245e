//! Working on a branch of one's own, and the mistakes that are found before that.

use super::*;
use crate::support::{assert_subset, json};

in_both_modes!(
    a_worktree_leaves_a_branch_that_later_tasks_see,
    a_command_that_failed_starts_over_and_its_last_try_is_kept,
    functions_side_by_side_each_have_their_own_folder,
    secrets_are_not_committed,
    a_declared_file_that_git_ignores_is_refused_before_the_work,
    no_work_is_lost_in_other_repositories_unsaid,
    an_approval_between_the_work_and_its_landing_repeats_nothing,
);

fn a_declared_file_that_git_ignores_is_refused_before_the_work(sandbox: Sandbox) {
    start(
        sandbox.file(".gitignore", "out/\n"),
        "tasks: [{id: a, merge: true, shell: note ran, outputs: {it: {type: file, source: $, path: out/a.md}}}]",
    );
    sandbox.run().exits(1).says("`out/a.md` is ignored by git");
    assert_eq!(sandbox.noted(), "");
}

fn a_worktree_leaves_a_branch_that_later_tasks_see(sandbox: Sandbox) {
    sandbox.file("flows/old", "old\n").file(".gitignore", "*.log\n").file("flows/own.yaml", r#"
        tasks:
          - id: a
            worktree: true
            inputs: {idea: {file: idea.txt}}
            shell: test ! -e idea.txt; echo {{ idea }} >new; rm old; touch x.log; git branch --show-current
          - {id: b, shell: "git show {{ tasks.a.outputs.changeset.branch }}:flows/new"}
        outputs: {changeset: $.tasks.a.outputs.changeset, on: $.tasks.a.outputs.stdout, read: $.tasks.b.outputs.stdout}
    "#);
    commit_all(&sandbox);
    let outputs = sandbox.file("flows/idea.txt", "uncommitted").wf(&["run", "flows/own.yaml"]).json();
    let branch = own_branches(&sandbox).remove(0);
    let changeset = json!({"branch": branch, "landed": false, "files": ["flows/new", "flows/old"], "base": sh(&sandbox, "git rev-parse main")});
    assert_subset(&outputs, json!({"changeset": changeset, "on": branch, "read": "uncommitted"}));
    assert_eq!(sh(&sandbox, "git status --short; git rev-list --count main"), "?? flows/idea.txt\n1");
    assert_no_worktree(&sandbox);
}

fn a_command_that_failed_starts_over_and_its_last_try_is_kept(sandbox: Sandbox) {
    start(
        &sandbox,
        r#"tasks: [{id: a, retry: {max_attempts: 2, initial_delay: 0}, shell: "echo {{ current.attempt }} >>tries; test -e $SCRATCH/go", merge: true}]"#,
    );
    sandbox.run().exits(1);
    assert_eq!(sh(&sandbox, &format!("git show {}:tries", own_branches(&sandbox)[0])), "2");
    sandbox.open_gate("go");
    sandbox.wf(&["resume"]).exits(0);
    assert_eq!((sandbox.read("tries"), own_branches(&sandbox).len()), ("3\n".into(), 0));
}

fn functions_side_by_side_each_have_their_own_folder(sandbox: Sandbox) {
    sandbox.file("steps.py", "import asyncio\nasync def add(n):\n    await asyncio.sleep(0.3)\n    open(f'part-{n}', 'w').close()\n");
    start(
        &sandbox,
        r#"tasks: [{id: each, iterator: {over: "[1..4]"}, task: {function: "steps:add", inputs: {n: "{{ item }}"}, merge: true}}]"#,
    );
    sandbox.run().exits(0);
    for changeset in sandbox.wf(&["queue", "last", "--json"]).json().as_array().unwrap() {
        let index: usize = changeset["task"].as_str().unwrap()[5..6].parse().unwrap();
        assert_eq!(changeset["files"], json!([format!("part-{}", index + 1)]));
    }
}

fn secrets_are_not_committed(mut sandbox: Sandbox) {
    sandbox.env("SOME_API_KEY", "sk-0123456789abcdefghij").file("leaked", "sk-0123456789abcdefghij\n");
    start(
        &sandbox,
        r#"
        tasks:
          - {id: env, shell: echo A=1 >.env; echo A= >.env.example; rm leaked, merge: true}
          - {id: key, shell: echo $SOME_API_KEY >config; touch harmless, merge: true}
          - {id: commits, shell: echo $SOME_API_KEY >other; git add other; git commit -qm Other, merge: true}
    "#,
    );
    sandbox
        .run()
        .exits(1)
        .says("there is a secret in `config`")
        .says("has added a secret to git")
        .lacks("0123456789");
    assert_eq!(
        sh(&sandbox, "git log --all --format= --name-only | sort -u | xargs"),
        ".env.example flow.yaml harmless leaked wf.toml"
    );
    assert_eq!(files_on(&sandbox, "main"), ".env.example");
    sandbox.wf(&["logs", "last", "env"]).prints("not committed, as such files hold secrets: `.env`");
}

fn no_work_is_lost_in_other_repositories_unsaid(sandbox: Sandbox) {
    sandbox.file(".gitmodules", "[submodule \"lib\"]\npath = lib\nurl = ../lib\n");
    start(
        &sandbox,
        r#"
        tasks:
          - {id: inner, shell: git init -q made; touch made/file outer, merge: true}
          - {id: submodule, shell: touch lib/patch beside, merge: true}
          - {id: strays, shell: git switch -q side, merge: {into: side}}
    "#,
    );
    sh(
        &sandbox,
        "git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),lib; git commit -qm Lib; mkdir lib; git branch side",
    );
    sandbox
        .run()
        .exits(1)
        .says("inside the submodule `lib` cannot be kept")
        .says("has checked out side itself");
    assert_eq!(files_on(&sandbox, "main"), ".gitmodules lib made/file outer");
    assert!(files_on(&sandbox, &own_branches(&sandbox)[0]).contains("beside"));
}

#[test]
fn a_sparse_checkout_and_a_branch_that_a_person_has_taken_stay_theirs() {
    let sandbox = Sandbox::embedded();
    sandbox.file("x/1", "").file("y/1", "");
    start(
        &sandbox,
        "tasks: [{id: a, shell: mkdir z; cp y/1 z; test -e $SCRATCH/go, merge: {into: main, check: test -e y/1}}]",
    );
    sh(&sandbox, "git sparse-checkout set x");
    sandbox.run().exits(1);
    let branch = own_branches(&sandbox).remove(0);
    sh(&sandbox, &format!("git switch -q {branch}; touch mine; git add mine; git commit -qm Mine"));
    sandbox.open_gate("go");
    sandbox.wf(&["resume"]).exits(0);
    assert_eq!((files_on(&sandbox, "main"), own_branches(&sandbox)), ("x/1 y/1 z/1".into(), vec![branch]));
    assert_eq!(sh(&sandbox, "git status --short; git log -1 --format=%s"), "Mine");
}

fn an_approval_between_the_work_and_its_landing_repeats_nothing(sandbox: Sandbox) {
    start(
        &sandbox,
        "tasks: [{id: a, shell: note a; touch new, merge: true, outputs: {review: {type: approval_request}}}]",
    );
    sandbox.run().exits(3);
    assert_eq!(
        (files_on(&sandbox, &own_branches(&sandbox)[0]), files_on(&sandbox, "main")),
        ("new".into(), String::new())
    );
    sandbox.wf(&["approve", "last"]).exits(0);
    sandbox.wf(&["resume"]).exits(0);
    assert_eq!(
        (sandbox.noted(), files_on(&sandbox, "main"), own_branches(&sandbox).len()),
        ("a".into(), "new".into(), 0)
    );
}

#[test]
fn a_project_may_be_a_folder_of_its_repository_and_wf_may_be_started_by_a_hook() {
    let sandbox = Sandbox::embedded();
    sandbox.file("app/wf.toml", "").file(
        "app/flow.yaml",
        "tasks: [{id: a, shell: touch new; git add new, merge: {check: test -e new}}]",
    );
    commit_all(&sandbox);
    sh(&sandbox, "export GIT_DIR=$PWD/.git GIT_INDEX_FILE=$PWD/.git/index; wf run app/flow.yaml");
    assert_eq!(sh(&sandbox, "git status --short; git show --format= --name-only"), "app/new");
}

#[test]
fn mistakes_are_found_before_any_task_runs() {
    let sandbox = Sandbox::embedded();
    let refuses = |task: &str, cause: &str| {
        sandbox
            .flow(&format!("tasks: [{{id: first, shell: note first}}, {{id: a, {task}}}]"))
            .run()
            .exits(2)
            .says(cause)
            .says("flow.yaml:1");
    };
    refuses("shell: x, worktree: true", "needs a git repository");
    sh(&sandbox, "git init -qb main");
    refuses("shell: x, merge: true", "has no commit");
    commit_all(&sandbox);
    for (task, cause) in [
        ("shell: x, merge: {into: mian}", "no branch `mian`; did you mean `main`?"),
        ("shell: x, merge: {remote: origin}", "no remote `origin`"),
        ("shell: x, merge: {remote: 'https://ada:pw@example.com/r.git'}", "login and all"),
        ("shell: x, merge: main", "merge: {into: main"),
        ("shell: x, merge: {chek: x}", "did you mean `check`?"),
        ("shell: x, merge: {check: '{{ nothing }}'}", "nothing here is named `nothing`"),
        ("shell: x, merge: {on_conflict: frist}", "did you mean `first`?"),
        ("shell: x, merge: {on_conflict: a}", "is this very task"),
        ("shell: x, merge: {checks_at_once: 2}", "there is no `check`"),
        ("shell: x, merge: true, worktree: false", "needs a worktree"),
        ("shell: x, merge: true, cache: true", "remove `cache`"),
        ("iterator: {over: '[1]'}, task: {shell: x}, merge: true", "a map runs nothing by itself"),
        (
            "shell: x, worktree: true}, {id: b, shell: '{{ tasks.a.outputs.changeset.brunch }}'",
            "did you mean `branch`?",
        ),
        ("shell: x, merge: {on_conflict: b}}, {id: b, shell: '{{ conflict.file }}'", "did you mean `files`?"),
    ] {
        refuses(task, cause);
    }
    sh(&sandbox, "git switch -q --detach");
    refuses("shell: x, merge: true", "no branch is checked out");
    assert_eq!(sandbox.noted(), "");
}
