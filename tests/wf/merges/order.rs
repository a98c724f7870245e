//! The order of a queue, who sees it, and checks that run ahead.

use super::*;
use crate::support::{assert_subset, json};

in_both_modes!(
    the_order_holds_across_runs_and_is_visible_to_all,
    checks_run_ahead_and_start_again_if_one_beneath_fails,
    a_cancelled_run_blocks_nobody_and_queues_anew,
);

/// Each check notes the files that it sees, and ends at the gate of its own name.
const GATED: &str = r#"
    parameters: [{name: name}, {name: at_once, default: 8}]
    tasks:
      - id: add
        shell: "touch part-{{ parameters.name }}; cp $WF_MERGE_QUEUE $SCRATCH/seen-{{ parameters.name }}"
        merge: {check: "note $(ls part-* | cut -c6- | xargs); gate {{ parameters.name }}; test ! -e part-bad"}
"#;

fn submit(sandbox: &Sandbox, name: &str) -> crate::support::Process {
    sandbox.spawn(&["run", "flow.yaml", "--run-id", name, "--param", &format!("name={name}")])
}

fn the_order_holds_across_runs_and_is_visible_to_all(sandbox: Sandbox) {
    start(&sandbox, GATED);
    let first = submit(&sandbox, "z");
    sandbox.wait_for_note("z");
    let second = submit(&sandbox, "a");
    sandbox.open_gate("a");
    wait_for_queue(&sandbox, "add:checking add:passed");
    let listed = sandbox.wf(&["queue", "--json"]).json();
    let expected = json!([{"position": 1, "run_id": "z", "into": "main"}, {"position": 2, "run_id": "a", "files": ["part-a"]}]);
    assert_subset(&listed, expected);
    sandbox.wf(&["queue"]).prints(": 2 changesets").prints("part-z");
    let seen: Value = serde_json::from_slice(&std::fs::read(sandbox.scratch("seen-a")).unwrap()).unwrap();
    assert_subset(
        &seen,
        json!({"into": "main", "ahead": [{"run_id": "z", "files": ["part-z"], "commit": listed[0]["commit"]}]}),
    );
    wait_until("it says why it waits", || {
        sandbox.status()["tasks"]["add"]["reason"] == "it is number 2 in the merge queue of main"
    });
    assert_eq!((&sandbox.status()["status"], files_on(&sandbox, "main")), (&json!("running"), String::new()));

    sandbox.open_gate("z");
    [first, second].into_iter().for_each(|run| _ = run.wait().exits(0));
    assert_eq!(
        (files_on(&sandbox, "main~"), files_on(&sandbox, "main")),
        ("part-z".into(), "part-a part-z".into())
    );
    assert_eq!(sandbox.ledger(), ["z", "a z"]);
}

fn checks_run_ahead_and_start_again_if_one_beneath_fails(sandbox: Sandbox) {
    start(&sandbox, GATED);
    let runs = [("bad", "bad"), ("c", "bad c"), ("d", "bad c d")].map(|(name, sees)| {
        let run = submit(&sandbox, name);
        sandbox.wait_for_note(sees);
        run
    });
    sandbox.open_gate("c");
    wait_for_queue(&sandbox, "add:checking add:failing add:checking");
    sandbox.wait_for_note("bad d");
    sandbox.open_gate("bad");
    sandbox.wait_for_note("c d");
    sandbox.open_gate("d");
    assert_eq!(runs.map(|run| run.wait().code), [1, 0, 0]);
    assert_eq!(files_on(&sandbox, "main"), "part-c part-d");
    assert_no_worktree(&sandbox);
}

fn a_cancelled_run_blocks_nobody_and_queues_anew(sandbox: Sandbox) {
    start(&sandbox, GATED);
    let first = submit(&sandbox, "a");
    sandbox.wait_for_note("a");
    let second = submit(&sandbox, "b");
    sandbox.open_gate("b");
    wait_for_queue(&sandbox, "add:checking add:passed");
    sandbox.wf(&["cancel", "a"]).exits(0);
    assert_eq!([first, second].map(|run| run.wait().code), [1, 0]);
    assert_eq!((files_on(&sandbox, "main"), own_branches(&sandbox).len()), ("part-b".into(), 1));
    sandbox.open_gate("a");
    sandbox.wf(&["resume", "a"]).exits(0);
    assert_eq!((files_on(&sandbox, "main"), own_branches(&sandbox).len()), ("part-a part-b".into(), 0));
}

#[test]
fn a_turn_takes_no_slot_and_none_of_an_outer_timeout() {
    let sandbox = Sandbox::embedded();
    sandbox.file(
        "other.yaml",
        r#"
        tasks:
          - {id: each, timeout: 5s, iterator: {over: "[1..3]"}, task: {shell: "touch other-{{ item }}", merge: {check: note late, checks_at_once: 1}}}
    "#,
    );
    start(&sandbox, GATED);
    let first = submit(&sandbox, "a");
    sandbox.wait_for_note("a");
    let second = sandbox.spawn(&["run", "other.yaml", "--slots", "shell=1"]);
    wait_for_queue(&sandbox, "add:checking each[0]:waiting each[1]:waiting each[2]:waiting");
    std::thread::sleep(std::time::Duration::from_secs(5));
    assert_eq!(sandbox.ledger(), ["a"]);
    sandbox.open_gate("a");
    [first, second].into_iter().for_each(|run| _ = run.wait().exits(0));
}
