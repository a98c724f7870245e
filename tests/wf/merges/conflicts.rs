//! Conflicts, and who mends them.

use super::*;
use crate::support::{Output, assert_subset, json};

in_both_modes!(
    a_conflict_keeps_the_branch_and_a_person_mends_it_there,
    on_conflict_works_in_the_conflicted_tree,
    markers_never_land,
    every_one_of_many_rivals_lands_once_mended,
);

const RETITLE: &str =
    "{id: retitle, shell: echo from the task >title.txt; touch extra; note edited; gate go, merge: MERGE}";

/// A colleague changes the title while the task does.
fn run_against_rival(sandbox: &Sandbox, merge: &str, other_task: &str) -> Output {
    sandbox.file("title.txt", "original\n");
    start(sandbox, &format!("tasks: [{}, {other_task}]", RETITLE.replace("MERGE", merge)));
    let run = sandbox.spawn(&["run", "flow.yaml"]);
    sandbox.wait_for_note("edited");
    sh(sandbox, "echo from a colleague >title.txt; git commit -qam Rival");
    sandbox.open_gate("go");
    run.wait()
}

fn a_conflict_keeps_the_branch_and_a_person_mends_it_there(sandbox: Sandbox) {
    let later = "{id: later, shell: touch later, merge: true, depends_on: [{task: retitle, type: optional}]}";
    run_against_rival(&sandbox, "{into: main}", later)
        .exits(1)
        .says("the changes conflict with main in `title.txt`");
    assert_subset(
        &error_of(&sandbox, "retitle"),
        json!({"code": "conflict", "details": {"files": ["title.txt"]}}),
    );
    let branch = own_branches(&sandbox).remove(0);
    assert_eq!(
        sh(&sandbox, &format!("git show main:title.txt {branch}:title.txt")),
        "from a colleague\nfrom the task"
    );
    assert_eq!(files_on(&sandbox, "main"), "later title.txt");
    sandbox.wf(&["queue", "last"]).prints("refused").prints(&branch);

    sh(
        &sandbox,
        &format!("git switch -q {branch}; git merge -q main || git commit -qam Unmended; git switch -q main"),
    );
    sandbox.wf(&["resume"]).exits(1).says("conflict markers are left in `title.txt`");
    sh(
        &sandbox,
        &format!(
            "git switch -q {branch}; echo from both >title.txt; git commit -qam Mended; git switch -q main"
        ),
    );
    sandbox.wf(&["resume"]).exits(0);
    assert_eq!(
        (sandbox.read("title.txt"), files_on(&sandbox, "main")),
        ("from both\n".into(), "extra later title.txt".into())
    );
    assert_eq!((sandbox.noted(), own_branches(&sandbox).len()), ("edited".into(), 0));
}

fn on_conflict_works_in_the_conflicted_tree(sandbox: Sandbox) {
    let mend = r#"{id: mend, inputs: {text: {file: "{{ conflict.files[0] }}"}}, shell: "grep -c '^=======' <<<{{ text }}; note {{ conflict.task }} {{ conflict.into }} $(git status --short); git checkout --theirs title.txt; git show :2:title.txt >>title.txt"}"#;
    run_against_rival(&sandbox, r#"{on_conflict: mend, check: "note checked $(wc -l <title.txt)"}"#, mend)
        .exits(0);
    assert_eq!(sandbox.ledger(), ["edited", "retitle main A extra UU title.txt", "checked 2"]);
    assert_eq!(sandbox.read("title.txt"), "from the task\nfrom a colleague\n");
    assert_eq!(sandbox.status()["tasks"]["retitle/call:0:mend"]["status"], "completed");
    assert_eq!((sh(&sandbox, "git rev-list --count main"), own_branches(&sandbox).len()), ("3".into(), 0));
    assert_no_worktree(&sandbox);
}

fn markers_never_land(sandbox: Sandbox) {
    sandbox.file(".gitattributes", "title.txt -diff\n");
    let mend = |command: &str| format!(r#"{{id: mend, shell: "{command}"}}"#);
    run_against_rival(&sandbox, "{on_conflict: mend}", &mend("git commit -qam Done"))
        .exits(1)
        .says("after `mend`, conflict markers are left in `title.txt`");
    let resume_with = |command: &str| {
        sandbox.flow(&format!(
            "tasks: [{}, {}]",
            RETITLE.replace("MERGE", "{on_conflict: mend}"),
            mend(command)
        ));
        sandbox.wf(&["resume", "--reload"])
    };
    resume_with("git reset -q --hard").exits(1).says("has undone all of them");

    resume_with("sed -i '/^[<>]/d' title.txt").exits(1).says("conflict markers are left");
    resume_with("echo no >&2; false")
        .exits(1)
        .says("and `mend` failed: the command exited with status 1: no");
    assert_eq!(sh(&sandbox, &format!("git show {}:title.txt", own_branches(&sandbox)[0])), "from the task");
    assert_eq!(sandbox.read("title.txt"), "from a colleague\n");
    resume_with("sed -i '/^[<=>]/d' title.txt").exits(0);
    assert_eq!(
        (sandbox.noted(), sandbox.read("title.txt")),
        ("edited".into(), "from a colleague\nfrom the task\n".into())
    );
}

fn every_one_of_many_rivals_lands_once_mended(sandbox: Sandbox) {
    sandbox.file("NEWS", "Changes\n=======\n");
    start(
        &sandbox,
        r#"
        tasks:
          - id: each
            iterator: {over: "[1..4]"}
            task: {shell: "echo {{ item }} >>NEWS; note began; gate go", merge: {check: "true", on_conflict: both}}
          - {id: both, shell: "git checkout --ours NEWS; echo {{ item }} >>NEWS"}
    "#,
    );
    let run = sandbox.spawn(&["run", "flow.yaml"]);
    wait_until("all have begun", || sandbox.ledger().len() == 4);
    sandbox.open_gate("go");
    run.wait().exits(0);
    assert_eq!(
        sh(&sandbox, "LC_ALL=C sort NEWS | xargs; git rev-list --count main"),
        "1 2 3 4 ======= Changes\n5"
    );
}

#[test]
fn markers_that_a_task_writes_land_only_where_git_is_told_of_them() {
    let sandbox = Sandbox::embedded();
    start(
        &sandbox,
        r#"tasks: [{id: a, shell: "printf '<<<<<<< a\\r\\n=======\\r\\n>>>>>>> b\\r\\n' >sample", merge: true}]"#,
    );
    sandbox.run().exits(1).says("conflict markers are left in `sample`");
    let allow =
        "echo 'sample conflict-marker-size=32' >.gitattributes; git add .gitattributes; git commit -qm Allow";
    sh(&sandbox, &format!("git switch -q {}; {allow}; git switch -q main", own_branches(&sandbox)[0]));
    sandbox.wf(&["resume"]).exits(0);
    assert_eq!(sh(&sandbox, "git log -1 --format=%B | head -3"), "Run a of flow\n\nAllow");
}
