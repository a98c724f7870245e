//! Real processes under real faults. Each test checks a ledger of executions, the run's value, and that the run ends.

mod commands;
mod embedded;
mod own_servers;
mod schedulers;
mod workers;

use std::time::Duration;

use wf_backend::members::LEASE;

use crate::support::{Process, Sandbox, json};

/// Three stages. Each notes its start, and then waits at the gate of its name.
pub const STAGES: &str = r#"
    tasks:
      - {id: one, shell: "note one; gate one; echo 100"}
      - id: two
        iterator: {over: "[1..3]"}
        task:
          shell:
            command: "note two-{{ item }}; gate two; expr {{ item }} + {{ tasks.one.outputs.stdout }}"
            parser: json
      - id: three
        inputs: {sum: {expression: "$sum(tasks.two.outputs.result)"}}
        shell: "note three; gate three; echo {{ sum }}"
    outputs: {sum: $.tasks.three.outputs.stdout}
"#;
const EACH_ONCE: &str = "one three two-1 two-2 two-3";

pub fn submit(sandbox: &Sandbox) {
    sandbox.flow(STAGES).wf(&["run", "flow.yaml", "--detach"]).exits(0);
}

/// Opens the gates before `stage`, and waits until all of its tasks have begun.
#[track_caller]
pub fn reach(sandbox: &Sandbox, stage: &str) {
    ["one", "two"]
        .into_iter()
        .take_while(|earlier| *earlier != stage)
        .for_each(|gate| sandbox.open_gate(gate));
    match stage {
        "two" => ["two-1", "two-2", "two-3"].into_iter().for_each(|word| sandbox.wait_for_note(word)),
        word => sandbox.wait_for_note(word),
    }
}

fn open_gates(sandbox: &Sandbox) {
    ["one", "two", "three"].into_iter().for_each(|gate| sandbox.open_gate(gate));
}

#[track_caller]
fn assert_ends(sandbox: &Sandbox, noted: &str) {
    open_gates(sandbox);
    assert_eq!(sandbox.wf(&["wait", "last"]).json(), json!({"sum": "306"}));
    assert_eq!(sandbox.noted(), noted);
}

#[track_caller]
pub fn assert_ends_with_no_rerun(sandbox: &Sandbox) {
    assert_ends(sandbox, EACH_ONCE);
}

pub fn start_both(sandbox: &Sandbox) -> [Process; 2] {
    [sandbox.start_node(&["scheduler"]), sandbox.start_node(&["worker"])]
}

fn sleep_leases(count: u32) {
    std::thread::sleep(LEASE * count + Duration::from_millis(500));
}

/// Cases that each wait for a lease, side by side.
fn side_by_side<T: Send + std::fmt::Debug>(cases: impl IntoIterator<Item = T>, test: impl Fn(T) + Sync) {
    std::thread::scope(|scope| {
        for case in cases {
            std::thread::Builder::new().name(format!("{case:?}")).spawn_scoped(scope, || test(case)).unwrap();
        }
    });
}

fn is_claim(txn: &str) -> bool {
    txn.contains("/deliveries") && !is_finish(txn)
}

/// Among a worker's writes. A client's commands look the same.
fn is_finish(txn: &str) -> bool {
    txn.contains(":inbox/")
}
