//! `wf validate`, and what a broken file does to `wf run`. The `workflow` crate tests each mistake.

use crate::support::{Sandbox, assert_subset, json};

const BROKEN: &str = r#"
    tasks:
      - {id: build, shell: note ran, timeuot: 5s}
      - id: ship
        depends_on: [biuld]
        shell: note ran
"#;

#[test]
fn every_problem_is_shown_with_its_place_and_a_fix() {
    let sandbox = Sandbox::embedded();
    let expected = "\
error: a task has no key `timeuot`
 --> flow.yaml:2:34
  |
2 |   - {id: build, shell: note ran, timeuot: 5s}
  |                                  ^^^^^^^
  |
  = help: did you mean `timeout`?

error: no task is named `biuld`
 --> flow.yaml:4:18
  |
4 |     depends_on: [biuld]
  |                  ^^^^^
  |
  = help: did you mean `build`?
";
    let output = sandbox.flow(BROKEN).run().exits(2);
    assert_eq!((&*output.stdout, &*output.stderr), ("", expected));
    assert_eq!(sandbox.noted(), "");
}

#[test]
fn several_files_are_each_reported() {
    let sandbox = Sandbox::embedded();
    sandbox.flow(BROKEN).file("good.yaml", "tasks: [{id: a}]");
    sandbox.wf(&["validate", "good.yaml"]).exits(0).prints("good.yaml: valid, 1 task");
    sandbox
        .wf(&["validate", "none.yaml", "good.yaml"])
        .exits(2)
        .says("cannot read none.yaml: there is no such file")
        .prints("good.yaml: valid");
    let report =
        serde_json::from_str(&sandbox.wf(&["validate", "flow.yaml", "good.yaml", "--json"]).exits(2).stdout)
            .unwrap();
    let first = json!({"severity": "error", "file": "flow.yaml", "line": 2, "column": 34, "help": "did you mean `timeout`?"});
    assert_subset(
        &report,
        json!([{"valid": false, "diagnostics": [first, {"line": 4}]}, {"file": "good.yaml", "valid": true, "diagnostics": []}]),
    );
}

#[test]
fn a_file_past_a_limit_is_refused_with_the_setting_that_raises_it() {
    let mut sandbox = Sandbox::embedded();
    sandbox.env("WF_MAX_FILE_MIB", "1").env("WF_MAX_TASKS", "1");
    sandbox
        .flow(&format!("# {}", "x".repeat(2 << 20)))
        .run()
        .exits(2)
        .says("limited to 1 MiB; WF_MAX_FILE_MIB");
    sandbox.flow("tasks: [{id: a}, {id: b}]").run().exits(2).says("WF_MAX_TASKS");
}
