//! `merge.remote`

use super::*;

in_both_modes!(a_persons_push_is_built_on_and_the_checkout_follows, a_refused_push_keeps_the_branch);

fn a_persons_push_is_built_on_and_the_checkout_follows(sandbox: Sandbox) {
    start(
        &sandbox,
        r#"
        tasks:
          - id: each
            iterator: {over: "[1..3]"}
            task: {shell: "touch part-{{ item }}", merge: {remote: origin, into: main, check: note checking; gate go}}
          - {id: after, depends_on: [each], shell: cat theirs part-*}
    "#,
    );
    add_remote(&sandbox);
    let run = sandbox.spawn(&["run", "flow.yaml"]);
    sandbox.wait_for_note("checking");
    sh(
        &sandbox,
        "cd $SCRATCH; git clone -q remote.git grace; cd grace; touch theirs; git add theirs; git -c user.name=Grace -c user.email=g@example.com commit -qm Theirs; git push -q",
    );
    sandbox.open_gate("go");
    run.wait().exits(0);
    assert_eq!(sh(&sandbox, "git -C $SCRATCH/remote.git rev-parse main"), sh(&sandbox, "git rev-parse main"));
    assert_eq!(
        (files_on(&sandbox, "main"), files_on(&sandbox, "main~3")),
        ("part-1 part-2 part-3 theirs".into(), "theirs".into())
    );
    assert_eq!(sh(&sandbox, "git status --short"), "");
}

fn a_refused_push_keeps_the_branch(sandbox: Sandbox) {
    start(&sandbox, "tasks: [{id: a, shell: note a; touch new, merge: {remote: origin}}]");
    add_remote(&sandbox);
    let hook = "$SCRATCH/remote.git/hooks/pre-receive";
    sh(
        &sandbox,
        &format!(
            "printf '#!/bin/sh\\necho main is frozen; exit 1' >{hook}; chmod +x {hook}; touch mine; git add mine; git commit -qm Unpushed"
        ),
    );
    sandbox.run().exits(1).says("main is frozen").says("The work is on the branch wf/");
    assert_eq!(files_on(&sandbox, &own_branches(&sandbox)[0]), "new");
    sh(&sandbox, &format!("rm {hook}"));
    sandbox.wf(&["resume"]).exits(0);
    assert_eq!(
        (sh(&sandbox, "git -C $SCRATCH/remote.git log --format=%s | xargs"), sandbox.noted()),
        ("Run a of flow Start".into(), "a".into())
    );
    assert_eq!(files_on(&sandbox, "main"), "mine");
}
