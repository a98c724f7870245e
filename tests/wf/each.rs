//! `wf run --each`

use rustix::process::Signal;

use crate::support::{Sandbox, Value, assert_subset, json, wait_until};

in_both_modes!(
    lines_come_in_row_order_as_soon_as_they_can,
    failed_rows_alone_run_again_after_a_fix,
    an_interrupted_batch_repeats_no_finished_row,
    a_cancel_stops_all_rows,
);

const FLOW: &str = r#"
    parameters: {n: integer, wait: {default: .}}
    tasks: [{id: a, shell: "note {{ parameters.n }}; gate {{ parameters.wait }}; echo $((12 / {{ parameters.n }}))"}]
    outputs: {share: $.tasks.a.outputs.stdout}
"#;

fn lines(stdout: &str) -> Value {
    stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect()
}

fn shares(stdout: &str) -> Value {
    lines(stdout).as_array().unwrap().iter().map(|line| line["outputs"]["share"].clone()).collect()
}

fn lines_come_in_row_order_as_soon_as_they_can(sandbox: Sandbox) {
    sandbox
        .flow(FLOW)
        .file("rows.jsonl", "{\"n\": 1}\n{\"n\": 2, \"wait\": \"go\"}\n\n{\"n\": 3}\n{\"n\": 1}\n");
    let running = sandbox.spawn(&["run", "flow.yaml", "--each", "rows.jsonl"]);
    wait_until("all rows have started, and the first is printed", || {
        sandbox.ledger().len() == 4 && running.stdout().ends_with('\n')
    });
    assert_eq!(shares(&running.stdout()), json!(["12"]));
    sandbox.open_gate("go");
    assert_eq!(shares(&running.wait().exits(0).stdout), json!(["12", "6", "4", "12"]));
}

fn failed_rows_alone_run_again_after_a_fix(sandbox: Sandbox) {
    sandbox.flow(FLOW).file("rows.csv", "\u{feff}n;remark\r\n4;fine\r\n0;odd\r\n");
    let first = sandbox
        .wf(&["run", "flow.yaml", "--each", "rows.csv", "--run-id", "b"])
        .exits(1)
        .says("1 row completed, 1 failed")
        .says("wf resume b");
    assert_subset(
        &lines(&first.stdout),
        json!([{"status": "completed", "error": null}, {"status": "failed", "outputs": null, "error": {"code": "task_failed"}}]),
    );
    sandbox.wf(&["status", lines(&first.stdout)[1]["run_id"].as_str().unwrap()]).prints("division by 0");
    sandbox.wf(&["status", "b"]).prints("Row 2").prints("division by 0");
    assert_eq!(sandbox.wf(&["status", "b", "--json"]).json()["counts"], json!({"completed": 1, "failed": 1}));
    sandbox.wf(&["logs", "b"]).exits(2).says("is a whole `--each`");
    sandbox.flow(&FLOW.replace("12 /", "12 +"));
    assert_eq!(shares(&sandbox.wf(&["resume", "last", "--reload"]).exits(0).stdout), json!(["3", "12"]));
    assert_eq!(sandbox.noted(), "0 0 4");
}

fn an_interrupted_batch_repeats_no_finished_row(sandbox: Sandbox) {
    let arguments = ["run", "flow.yaml", "--each", "rows.csv", "--run-id", "b"];
    let running = sandbox.flow(FLOW).file("rows.csv", "n,wait\n1,.\n2,go\n").spawn(&arguments);
    wait_until("the first row is printed", || running.stdout().ends_with('\n'));
    running.signal(Signal::KILL);
    running.wait();
    sandbox.open_gate("go");
    sandbox.file("rows.csv", "n,wait\n3,.\n1,.\n2,go\n");
    assert_eq!(shares(&sandbox.wf(&arguments).exits(0).stdout), json!(["4", "12", "6"]));
    assert_eq!(sandbox.ledger().iter().filter(|n| *n == "1").count(), 1);
}

fn a_cancel_stops_all_rows(sandbox: Sandbox) {
    let rows: String = (1..2000).map(|n| format!("{n},{n},never\n")).collect();
    let running = sandbox.flow(FLOW).file("rows.csv", &format!(",n,wait\n{rows}")).spawn(&[
        "run",
        "flow.yaml",
        "--each",
        "rows.csv",
    ]);
    wait_until("a row runs", || !sandbox.ledger().is_empty());
    sandbox.wf(&["cancel", "last"]).exits(0);
    running.wait().exits(1).prints("\"cancelled\"").says("to go");
}

#[test]
fn a_bad_row_is_found_before_any_runs() {
    let sandbox = Sandbox::embedded();
    let each = |name: &str, text: &str| {
        sandbox.flow(FLOW).file(name, text).wf(&["run", "flow.yaml", "--each", name])
    };
    each("rows.jsonl", "{\"n\": 1}\n{\"n\": \"two\"}\n").exits(2).says("row 2 of rows.jsonl: parameter `n`");
    each("rows.csv", "n\n1\ntwo\n").exits(2).says("rows.csv:3");
    assert_eq!((each("rows.jsonl", "").exits(0).stdout, sandbox.noted()), ("".into(), "".into()));
}
