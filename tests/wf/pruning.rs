//! `wf prune`

use crate::support::{Sandbox, json};

in_both_modes!(only_runs_that_have_ended_go_and_only_the_blobs_that_were_theirs, an_each_goes_as_a_whole);

fn only_runs_that_have_ended_go_and_only_the_blobs_that_were_theirs(sandbox: Sandbox) {
    sandbox.flow(
        r#"
        parameters: {name: string}
        tasks:
          - {id: shared, shell: seq 5000}
          - {id: own, shell: "seq 5000; echo {{ parameters.name }}"}
          - {id: held, depends_on: [shared, own], shell: "note {{ parameters.name }}; gate {{ parameters.name }}"}
        outputs: {size: $length(tasks.shared.outputs.stdout & tasks.own.outputs.stdout)}
    "#,
    );
    let start = |name: &str| {
        sandbox.spawn(&["run", "flow.yaml", "--run-id", name, "--param", &format!("name={name}")])
    };
    sandbox.open_gate("done");
    let outputs = start("done").wait().json();
    let live = start("live");
    sandbox.wait_for_note("live");

    sandbox.wf(&["prune"]).exits(0).prints("Removed 0 runs");
    sandbox.wf(&["prune", "live"]).exits(2).says("cancel it first");
    assert_eq!(
        sandbox.wf(&["prune", "--older-than", "0s", "--dry-run", "--json"]).json()["runs"],
        json!(["done"])
    );
    sandbox.wf(&["status", "done"]).exits(0);
    let pruned = sandbox.wf(&["prune", "--older-than", "0s", "--json"]).json();
    assert!(pruned["runs"] == json!(["done"]) && pruned["blobs"].as_u64() > Some(0), "{pruned}");
    sandbox.wf(&["status", "done"]).exits(2).says("there is no run");

    sandbox.open_gate("live");
    assert_eq!(live.wait().json(), outputs);
    sandbox.wf(&["status", "live", "--json"]).exits(0).prints("4999");
    sandbox.wf(&["prune", "live"]).exits(0).prints("Removed 1 run");
    assert_eq!(sandbox.wf(&["list", "--json"]).json(), json!([]));
    // What processes have cached must not stand in for what is gone from the store.
    assert_eq!(start("done").wait().json(), outputs);
    sandbox.wf(&["status", "done", "--json"]).exits(0).prints("4999");
}

fn an_each_goes_as_a_whole(sandbox: Sandbox) {
    sandbox.file("rows.csv", "n\n1\n2\n").flow("parameters: {n: integer}\ntasks: [{id: a, shell: 'true'}]");
    sandbox.wf(&["run", "flow.yaml", "--each", "rows.csv", "--run-id", "both"]).exits(0);
    let row = sandbox.status()["run_id"].as_str().unwrap().to_owned();
    sandbox.wf(&["prune", &row]).exits(2).says("as a whole");
    sandbox.wf(&["prune", "both"]).exits(0).prints("Removed 2 runs");
    sandbox.wf(&["status", "both"]).exits(2);
}

#[test]
fn an_each_is_spared_until_its_rows_are_printed() {
    use rustix::process::Signal;
    let sandbox = Sandbox::cluster();
    sandbox
        .file("rows.csv", "n\n1\n")
        .flow("parameters: {n: integer}\ntasks: [{id: a, shell: 'note a; gate go'}]");
    let client = sandbox.spawn(&["run", "flow.yaml", "--each", "rows.csv"]);
    sandbox.wait_for_note("a");
    client.signal(Signal::STOP);
    sandbox.open_gate("go");
    sandbox.wf(&["wait", "last"]).exits(0);
    sandbox.wf(&["prune", "--older-than", "0s"]).exits(0).prints("Removed 0 runs");
    client.signal(Signal::CONT);
    client.wait().exits(0).prints("completed");
    sandbox.wf(&["prune", "--older-than", "0s"]).exits(0).prints("Removed 1 run");
}
