//! Working on a branch of one's own, and the mistakes that are found before that.

use super::*;
use crate::support::{assert_subset, json};

in_both_modes!(
    a_worktree_leaves_a_branch_that_later_tasks_see,
    a_command_that_failed_starts_over_and_its_last_try_is_kept,
    functions_side_by_side_each_have_their_own_folder,
    secrets_are_not_committed,
    an_approval_between_the_work_and_its_landing_repeats_nothing,
);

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
    sandbox.env("SOME_API_KEY", "sk-0123456789abcdefghij").file(".env.example", "A=\n");
    start(
        &sandbox,
        r#"
        tasks:
          - {id: env, shell: echo A=1 >.env; echo B= >>.env.example, merge: true}
          - {id: key, shell: echo $SOME_API_KEY >config, merge: true}
    "#,
    );
    sandbox.run().exits(1).says("there is a secret in `config`").lacks("0123456789");
    assert_eq!(
        sh(&sandbox, "git log --all --format= --name-only -1; git log --all --oneline -Ssk-0123"),
        ".env.example"
    );
    sandbox.wf(&["logs", "last", "env"]).prints("not committed, as such files hold secrets: `.env`");
    assert_eq!(own_branches(&sandbox), [""; 0]);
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
