//! Who gets which work: pools, slots, namespaces, and the schedulers' shares.

use rustix::process::Signal;

use crate::{
    faults::{assert_ends_with_no_rerun, reach, start_both, submit},
    support::{Sandbox, assert_subset, json, wait_until},
};

const POOLED: &str = r#"
    tasks:
      - {id: plain, shell: echo $WHO}
      - {id: each, pool: gpu, iterator: {over: "[1, 2]"}, task: {shell: "note {{ item }}; gate go; echo $WHO"}}
    outputs: {plain: $.tasks.plain.outputs.stdout, each: tasks.each.outputs.result.stdout}
"#;

#[test]
fn a_task_waits_for_a_worker_of_its_pool_and_says_so() {
    let sandbox = Sandbox::empty_cluster();
    let _nodes =
        [sandbox.start_node(&["scheduler"]), sandbox.start_node_with(&[("WHO", "usual")], &["worker"])];
    let client = sandbox.flow(POOLED).spawn(&["run", "flow.yaml"]);
    client.hear("wf worker --pool gpu");
    sandbox.wf(&["status", "last"]).prints("no worker in the pool `gpu`");
    sandbox.wf(&["doctor"]).exits(1).prints("no worker: `gpu`");

    let _special = sandbox
        .start_node_with(&[("WHO", "special")], &["worker", "--pool", "gpu,big", "--slots", "shell=1"]);
    sandbox.wait_for_note("1");
    assert_subset(
        &sandbox.status(),
        json!({"tasks": {"each[1]": {"status": "ready", "reason": "it waits for a free slot"}}}),
    );
    assert_subset(
        &sandbox.members("worker")[1],
        json!({"pools": ["big", "gpu"], "slots": {"shell": 1}, "running": 1, "draining": false}),
    );
    sandbox.wf(&["workers"]).prints("big,gpu").prints("1 task").prints("16 partitions");
    sandbox.open_gate("go");
    assert_eq!(client.wait().json(), json!({"plain": "usual", "each": ["special", "special"]}));
}

#[test]
fn an_embedded_run_serves_every_pool() {
    let mut sandbox = Sandbox::embedded();
    sandbox.env("WHO", "me").flow(POOLED).open_gate("go");
    assert_eq!(sandbox.run().json(), json!({"plain": "me", "each": ["me", "me"]}));
    sandbox.flow(&POOLED.replace("gpu", "a.b")).run().exits(2).says("flow.yaml:3");
    sandbox.wf(&["workers"]).exits(2).says("only a cluster");
}

#[test]
fn namespaces_share_nothing() {
    let (ours, theirs) = (Sandbox::empty_cluster(), Sandbox::cluster());
    submit(&ours);
    theirs.flow("tasks: [{id: a, shell: note theirs}]").run().exits(0);
    assert_eq!((ours.members("worker").len(), &*ours.noted(), &*theirs.noted()), (0, "", "theirs"));
    theirs.wf(&["status", ours.status()["run_id"].as_str().unwrap()]).exits(2).says("there is no run");
}

#[test]
fn schedulers_share_the_partitions_as_they_come_and_go() {
    let sandbox = Sandbox::empty_cluster();
    let wait_for_shares = |expected: &[u64]| {
        wait_until(&format!("the shares are {expected:?}"), || {
            let mut shares: Vec<_> = sandbox
                .members("scheduler")
                .iter()
                .map(|member| member["partitions"].as_u64().unwrap())
                .collect();
            shares.sort();
            shares == expected
        })
    };
    let [first, _worker] = start_both(&sandbox);
    // Enough runs that every partition that moves is likely to hold some.
    let rows: String = (0..12).map(|row| format!("{{\"n\": {row}}}\n")).collect();
    sandbox.file("rows.jsonl", &rows).file(
        "row.yaml",
        "parameters: {n: integer}\ntasks: [{id: a, shell: 'echo >>$SCRATCH/rows; gate three'}]",
    );
    let rows = sandbox.spawn(&["run", "row.yaml", "--each", "rows.jsonl"]);
    let started = || std::fs::read(sandbox.scratch("rows")).unwrap_or_default().len();
    wait_until("the rows run", || started() == 12);
    submit(&sandbox);
    reach(&sandbox, "one");

    let [second, _third] = [(); 2].map(|()| sandbox.start_node(&["scheduler"]));
    wait_for_shares(&[5, 5, 6]);
    reach(&sandbox, "two");
    first.signal(Signal::TERM);
    first.wait().exits(0);
    wait_for_shares(&[8, 8]);
    drop(second);
    assert_ends_with_no_rerun(&sandbox);
    assert_eq!((rows.wait().exits(0).stdout.lines().count(), started()), (12, 12));
    wait_for_shares(&[16]);
}
