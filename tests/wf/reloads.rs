//! Resuming after an edit, and what a resume redoes downstream.

use crate::support::{Sandbox, json};

in_both_modes!(
    a_reload_keeps_finished_tasks_and_changed_redoes_only_what_changes,
    an_edited_module_file_or_parameter_counts_as_a_change,
    what_was_built_on_a_failure_is_redone_once_that_is_mended,
    a_map_that_gave_up_tries_other_items_first,
    edited_outputs_are_made_from_the_stored_result,
);

fn a_reload_keeps_finished_tasks_and_changed_redoes_only_what_changes(sandbox: Sandbox) {
    let flow = |words: &str, last: &str| {
        format!(
            r#"
            tasks:
              - {{id: words, shell: {{command: note words; printf '%s\n' {words}, parser: lines}}}}
              - {{id: each, inputs: {{all: {{task: words}}}}, task: {{shell: "note {{{{ item }}}}"}}}}
              - {{id: last, depends_on: each, shell: {last}}}
            outputs: {{words: $.tasks.words.outputs.result}}
        "#
        )
    };
    sandbox.flow(&flow("a b", "exit 1")).run().exits(1);
    sandbox.flow(&flow("a c", "note last")).wf(&["resume"]).exits(1);
    assert_eq!(
        sandbox.wf(&["resume", "--reload"]).says("1 finished task is stale, and kept: words").json(),
        json!({"words": ["a", "b"]})
    );
    assert_eq!(sandbox.noted(), "a b last words");
    assert_eq!(sandbox.wf(&["resume", "--changed"]).json(), json!({"words": ["a", "c"]}));
    assert_eq!(sandbox.noted(), "a b c last words words");
    sandbox.wf(&["resume", "--changed"]).exits(0).says("0 finished tasks are stale");
    sandbox.flow("tasks: [{id: a, shel: x}]").wf(&["resume", "--changed"]).exits(2).says("flow.yaml:1");
    assert_eq!(
        (sandbox.noted(), &sandbox.status()["status"]),
        ("a b c last words words".into(), &json!("completed"))
    );
}

fn an_edited_module_file_or_parameter_counts_as_a_change(sandbox: Sandbox) {
    sandbox.file("lib.py", "def f():\n    return 1\n").file("data.txt", "one").flow(
        r#"
        parameters: {p: {default: x}}
        tasks:
          - {id: f, function: "lib:f"}
          - {id: read, inputs: {text: {file: data.txt}}}
          - {id: echo, shell: "note {{ parameters.p }}"}
        outputs: {both: "[tasks.f.outputs.result, tasks.read.outputs.text]"}
    "#,
    );
    assert_eq!(sandbox.run().json(), json!({"both": [1, "one"]}));
    sandbox.file("lib.py", "def f():\n    return 22\n").file("data.txt", "two");
    assert_eq!(
        sandbox.wf(&["resume", "--changed"]).says("redone: f, read").json(),
        json!({"both": [22, "two"]})
    );
    sandbox.wf(&["resume", "--changed", "-p", "p=y"]).exits(0);
    sandbox.wf(&["resume", "--changed"]).exits(0);
    assert_eq!(sandbox.ledger(), ["x", "y"]);
}

fn what_was_built_on_a_failure_is_redone_once_that_is_mended(sandbox: Sandbox) {
    sandbox.flow(
        r#"
        tasks:
          - {id: flaky, shell: test -e $SCRATCH/mended; echo real}
          - {id: use, inputs: {text: {task: flaky, output: stdout, default: spare}}, shell: "note {{ text }}"}
    "#,
    );
    sandbox.run().exits(1);
    sandbox.wf(&["resume"]).exits(1);
    sandbox.open_gate("mended");
    sandbox.wf(&["resume"]).exits(0);
    assert_eq!(sandbox.ledger(), ["spare", "real"]);
}

fn a_map_that_gave_up_tries_other_items_first(sandbox: Sandbox) {
    sandbox.flow("tasks: [{id: each, iterator: {over: '[1..25]'}, concurrency: 1, task: {shell: 'test {{ item }} -gt 21', on_error: continue}}]");
    sandbox.run().exits(1).says("none succeeded");
    sandbox.wf(&["resume"]).exits(0).says("5 tasks done, 21 failed");
}

fn edited_outputs_are_made_from_the_stored_result(sandbox: Sandbox) {
    let flow = |source: &str| {
        format!(
            "tasks: [{{id: a, shell: note ran; echo abc, outputs: {{v: '{source}'}}}}]\noutputs: {{v: tasks.a.outputs.v}}"
        )
    };
    assert_eq!(sandbox.flow(&flow("stdout")).run().json(), json!({"v": "abc"}));
    assert_eq!(sandbox.flow(&flow("length(stdout)")).wf(&["resume", "--changed"]).json(), json!({"v": 3}));
    sandbox.wf(&["resume", "--changed"]).says("0 finished tasks are stale");
    assert_eq!(sandbox.noted(), "ran");
    sandbox.flow(&flow("stdout + 1")).wf(&["resume", "--changed"]).exits(1).says("output `v`");
}
