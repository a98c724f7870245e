//! What lands, and what becomes of the folder in which the branch is checked out.

use super::*;
use crate::support::{assert_subset, json};

in_both_modes!(
    changesets_land_one_at_a_time_and_each_is_checked_as_it_lands,
    a_failed_check_keeps_the_branch_and_a_resume_only_lands,
    a_persons_commit_during_a_check_is_built_on,
    uncommitted_work_is_never_touched,
    a_task_with_its_own_commits_lands_as_one,
    a_branch_that_is_not_checked_out_moves_alone,
    what_a_branch_was_set_back_from_stays_out,
    a_check_that_hangs_times_out,
    rows_share_one_queue,
    nothing_lands_under_a_persons_rebase,
);

fn changesets_land_one_at_a_time_and_each_is_checked_as_it_lands(sandbox: Sandbox) {
    start(
        &sandbox,
        r#"
        tasks:
          - id: each
            iterator: {over: "['a', 'b', 'c', 'd']"}
            task:
              id: "Add {{ item }}"
              shell: echo {{ item }} >part-{{ item }}; note made-{{ item }}; gate go
              merge: {check: "test -z \"$(git status --short)\"; note $(git rev-parse HEAD)"}
          - {id: after, depends_on: [each], shell: cat part-* | xargs}
        outputs: {all: $.tasks.after.outputs.stdout}
    "#,
    );
    let run = sandbox.spawn(&["run", "flow.yaml"]);
    wait_until("all have begun", || sandbox.ledger().len() == 4);
    sandbox.open_gate("go");
    assert_eq!(run.wait().json(), json!({"all": "a b c d"}));
    let landed = sh(&sandbox, "git rev-list main~4..main");
    assert!(landed.lines().all(|commit| sandbox.ledger().contains(&commit.to_owned())), "{landed}");
    assert_eq!(sandbox.ledger().len(), 8, "no check is repeated");
    assert_eq!(
        sh(&sandbox, "git log --format='%an %s' | sort | xargs"),
        "Ada Add a Ada Add b Ada Add c Ada Add d Ada Start"
    );
    assert_eq!((sh(&sandbox, "git status --short"), sandbox.read("part-c")), (String::new(), "c\n".into()));
    assert_eq!((own_branches(&sandbox).len(), queue(&sandbox)), (0, String::new()));
    assert_subset(
        &sandbox.wf(&["queue", "last", "--json"]).json()[3],
        json!({"status": "landed", "checks": 1, "commit": sh(&sandbox, "git rev-parse main")}),
    );
    assert_no_worktree(&sandbox);
}

fn a_failed_check_keeps_the_branch_and_a_resume_only_lands(sandbox: Sandbox) {
    start(
        &sandbox,
        r#"
        parameters: [{name: shunned, default: broken}]
        tasks:
          - {id: bad, shell: note bad; touch broken, merge: &merge {check: "echo looking; test ! -e {{ parameters.shunned }}"}}
          - {id: good, shell: note good; touch sound, merge: *merge}
        outputs: {bad: $.tasks.bad.outputs.changeset}
    "#,
    );
    sandbox.run().exits(1).says("the check fails on main with the changes to `broken`").says("| looking");
    let (error, branches) = (error_of(&sandbox, "bad"), own_branches(&sandbox));
    assert_subset(
        &error,
        json!({"code": "check_failed", "details": {"files": ["broken"], "branch": branches[0]}}),
    );
    assert_eq!((files_on(&sandbox, "main"), branches.len()), ("sound".into(), 1));
    assert!(files_on(&sandbox, &branches[0]).contains("broken"));

    sandbox.wf(&["resume"]).exits(1);
    let outputs = sandbox.wf(&["resume", "--reload", "--param", "shunned=other"]).json();
    let landed = json!({"landed": true, "branch": null, "files": ["broken"], "commit": sh(&sandbox, "git rev-parse main")});
    assert_subset(&outputs["bad"], landed);
    assert_eq!((sandbox.noted(), files_on(&sandbox, "main")), ("bad good".into(), "broken sound".into()));
    assert_eq!(own_branches(&sandbox), [""; 0]);
}

fn a_persons_commit_during_a_check_is_built_on(sandbox: Sandbox) {
    start(&sandbox, r#"tasks: [{id: a, shell: touch ours, merge: {check: "note $(ls | wc -l); gate go"}}]"#);
    let run = sandbox.spawn(&["run", "flow.yaml"]);
    sandbox.wait_for_note("3");
    sh(&sandbox, "touch theirs; git add theirs; git commit -qm Theirs");
    sandbox.open_gate("go");
    run.wait().exits(0);
    assert_eq!((sandbox.noted(), files_on(&sandbox, "main")), ("3 4".into(), "ours theirs".into()));
    assert_eq!(sh(&sandbox, "git log -1 --format=%s main~"), "Theirs");
}

fn uncommitted_work_is_never_touched(sandbox: Sandbox) {
    sandbox
        .file("shared", "old\n")
        .file("mine", "old\n")
        .file("staged", "old\n")
        .file(".gitignore", "local\n");
    start(
        &sandbox,
        r#"
        parameters: [{name: command, type: string}]
        tasks: [{id: a, shell: "{{ parameters.command | raw }}", merge: true}]
    "#,
    );
    let run = |command: &str| sandbox.wf(&["run", "flow.yaml", "--param", &format!("command={command}")]);
    sh(&sandbox, "echo new | tee mine staged local loose; git add staged");
    let state = || {
        sh(
            &sandbox,
            "git status --short --ignored | grep -v .wf; git diff; git diff --cached; cat local loose",
        )
    };
    let before = state();
    run("echo task >shared").exits(0);
    assert_eq!((sandbox.read("shared"), state()), ("task\n".into(), before.clone()));

    let tip = sh(&sandbox, "git rev-parse main");
    for (command, file) in [
        ("rm mine", "mine"),
        ("echo x >staged", "staged"),
        ("echo x >loose", "loose"),
        ("touch local; git add -f local", "local"),
    ] {
        run(command).exits(1).says("uncommitted changes to").says(&format!("`{file}`"));
        assert_eq!((sh(&sandbox, "git rev-parse main"), state()), (tip.clone(), before.clone()), "{command}");
    }
    sh(&sandbox, "git stash -qa -- mine staged loose local");
    sandbox.wf(&["resume"]).exits(0);
    assert_eq!(sandbox.read("local"), "");
}

fn a_task_with_its_own_commits_lands_as_one(sandbox: Sandbox) {
    start(
        &sandbox,
        r#"
        tasks:
          - id: a
            shell: for it in one two; do touch $it; git add $it; git commit -qm "Add $it"; done; touch 'late é'
            merge: true
          - {id: idle, shell: "true", merge: {check: "false"}}
        outputs: {idle: $.tasks.idle.outputs.changeset.landed}
    "#,
    );
    assert_eq!(sandbox.wf(&["run", "flow.yaml", "--run-id", "r:1"]).json(), json!({"idle": false}));
    assert_eq!(
        sh(&sandbox, "git log --format=%B main~..main"),
        "Add one\n\nAdd two\n\nWf-Run: r:1\nWf-Task: a"
    );
    assert_eq!(sh(&sandbox, "git rev-list --count main; ls late* one two | wc -l"), "2\n3");
    assert_eq!(own_branches(&sandbox), [""; 0]);
}

fn a_branch_that_is_not_checked_out_moves_alone(sandbox: Sandbox) {
    start(&sandbox, "tasks: [{id: a, shell: cp seed grown, merge: {into: release/1}}]");
    sh(
        &sandbox,
        "git switch -qc release/1; touch seed; git add seed; git commit -qm Seed; git switch -q main",
    );
    sandbox.run().exits(0);
    assert_eq!(
        (files_on(&sandbox, "release/1"), files_on(&sandbox, "main")),
        ("grown seed".into(), String::new())
    );
    assert_eq!(sh(&sandbox, "git status --short; ls"), "flow.yaml\nwf.toml");
}

fn what_a_branch_was_set_back_from_stays_out(sandbox: Sandbox) {
    start(&sandbox, "tasks: [{id: a, shell: touch ours; note a; gate go, merge: true}]");
    sh(&sandbox, "touch regret; git add regret; git commit -qm Regret");
    let run = sandbox.spawn(&["run", "flow.yaml"]);
    sandbox.wait_for_note("a");
    sh(&sandbox, "git reset -q --hard main~");
    sandbox.open_gate("go");
    run.wait().exits(0);
    assert_eq!(files_on(&sandbox, "main"), "ours");

    sh(&sandbox, "git reset -q --hard main~");
    sandbox.wf(&["wait", "last"]).exits(0);
    assert_eq!(files_on(&sandbox, "main"), "");
}

fn a_check_that_hangs_times_out(sandbox: Sandbox) {
    start(
        &sandbox,
        r#"tasks: [{id: a, timeout: 3s, shell: touch a, merge: {check: "echo $$ >$SCRATCH/pids; gate never"}}]"#,
    );
    sandbox.run().exits(1).says("the check fails on main with the changes to `a`: timed out after 3");
    sandbox.wait_for_deaths(1);
}

fn nothing_lands_under_a_persons_rebase(sandbox: Sandbox) {
    start(&sandbox, "tasks: [{id: a, shell: touch new, merge: {into: main}}]");
    sh(
        &sandbox,
        "git commit -qm Second --allow-empty; GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -i HEAD~",
    );
    sandbox.run().exits(1).says("main is being rebased");
    sh(&sandbox, "git rebase --abort");
    sandbox.wf(&["resume"]).exits(0);
    assert_eq!((files_on(&sandbox, "main"), own_branches(&sandbox).len()), ("new".into(), 0));
}

#[test]
fn a_checkout_that_was_cut_short_is_completed() {
    let sandbox = Sandbox::embedded();
    sandbox.file("old", "old\n").file(".gitattributes", "slow filter=slow\n");
    start(&sandbox, "tasks: [{id: a, shell: echo new | tee old new slow; note made; gate go, merge: true}]");
    let run = sandbox.spawn_in(&sandbox.project(), "setsid", &[Sandbox::WF, "run", "flow.yaml"]);
    sandbox.wait_for_note("made");
    // As after a power cut.
    sh(&sandbox, "echo new | tee old new; git config filter.slow.smudge 'note smudging; gate smudged; cat'");
    sandbox.open_gate("go");
    sandbox.wait_for_note("smudging");
    run.signal_group(rustix::process::Signal::KILL);
    run.wait();
    sandbox.open_gate("smudged");
    sandbox.wf(&["resume"]).exits(0);
    assert_eq!(
        (sh(&sandbox, "git status --short; git rev-list --count main"), sandbox.read("slow")),
        ("2".into(), "new\n".into())
    );
}

#[test]
fn a_prune_takes_commits_home_or_spares_their_run() {
    let sandbox = Sandbox::cluster();
    start(
        &sandbox,
        "tasks: [{id: a, shell: touch new, merge: true}, {id: b, shell: touch kept, worktree: true}]",
    );
    sandbox.wf(&["run", "flow.yaml", "--detach"]).exits(0);
    wait_until("it has ended", || sandbox.status()["status"] == "completed");
    sh(&sandbox, "mv .git $SCRATCH");
    sandbox.wf(&["prune", "last"]).says("kept 1 run with commits").prints("Removed 0 runs");
    sh(&sandbox, "mv $SCRATCH/.git .");
    sandbox.wf(&["prune", "last"]).prints("Removed 1 run");
    assert_eq!((files_on(&sandbox, "main"), own_branches(&sandbox).len()), ("new".into(), 1));

    sandbox.wf(&["run", "flow.yaml", "--detach"]).exits(0);
    wait_until("it has ended", || sandbox.status()["status"] == "completed");
    sh(&sandbox, "rm -r .git");
    sandbox.wf(&["prune", "last", "--discard-changes"]).prints("Removed 1 run");
}

fn rows_share_one_queue(sandbox: Sandbox) {
    sandbox.file("rows.csv", "name\nx\ny\nz\n");
    start(
        &sandbox,
        r#"{parameters: [{name: name}], tasks: [{id: a, shell: "touch {{ parameters.name }}", merge: {check: "true"}}]}"#,
    );
    sandbox.wf(&["run", "flow.yaml", "--each", "rows.csv"]).exits(0);
    assert_eq!(files_on(&sandbox, "main"), "rows.csv x y z");
}

#[test]
fn what_a_detached_run_lands_comes_back_unless_the_branch_has_moved() {
    let sandbox = Sandbox::cluster();
    start(
        &sandbox,
        r#"{parameters: [{name: name}], tasks: [{id: a, shell: "touch {{ parameters.name }}", merge: true}]}"#,
    );
    let land = |name: &str| {
        sandbox
            .wf(&["run", "flow.yaml", "--detach", "--run-id", name, "--param", &format!("name={name}")])
            .exits(0);
        wait_until("it has ended", || sandbox.status()["status"] == "completed");
    };
    land("one");
    assert_eq!(files_on(&sandbox, "main"), "");
    land("two");
    sandbox.wf(&["wait", "two"]).exits(0);
    assert_eq!(files_on(&sandbox, "main"), "one two");

    land("three");
    sh(&sandbox, "touch mine; git add mine; git commit -qm Mine");
    sandbox.wf(&["wait", "three"]).exits(1).says("main has moved or gone here").says("wf/three/landed-");
    assert_eq!(files_on(&sandbox, "main"), "mine one two");
    sh(&sandbox, &format!("git merge -q --no-edit {}", own_branches(&sandbox)[0]));
    sandbox.wf(&["wait", "three"]).exits(0);
    assert_eq!(own_branches(&sandbox), [""; 0]);
}

#[test]
fn a_test_lands_only_in_its_own_copy() {
    let sandbox = Sandbox::embedded();
    sandbox.file("flow.test.yaml", "{workflow: flow.yaml, expect: {outputs: {seen: new}}}");
    start(
        &sandbox,
        r#"
        tasks:
          - {id: a, shell: echo new >file, merge: {remote: origin, check: test -e file}}
          - {id: b, depends_on: [a], shell: cat file}
        outputs: {seen: $.tasks.b.outputs.stdout}
    "#,
    );
    add_remote(&sandbox);
    sandbox.wf(&["test"]).exits(0);
    assert_eq!(
        sh(&sandbox, "git rev-list --all --count; git -C $SCRATCH/remote.git rev-list --all --count"),
        "1\n1"
    );
}
