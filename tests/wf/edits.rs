//! After an edit, a resume pays for what has changed and for nothing else.

use crate::support::{Sandbox, json};

in_both_modes!(
    items_keep_their_results_when_they_move,
    identical_items_share_no_result,
    an_item_whose_file_was_edited_is_redone_alone,
    edited_deliveries_need_no_new_call,
    an_edited_script_or_import_makes_its_task_stale
);

const MODEL: &str = "model = 'm'\n[models.m]\ncommand = ['sh', '-c', 'note call; tr a-z A-Z']";

fn items_keep_their_results_when_they_move(sandbox: Sandbox) {
    sandbox.flow(
        r#"
        parameters: {rows: array}
        tasks:
          - id: each
            iterator: {over: parameters.rows}
            task:
              shell: note {{ item }}; echo $WF_IDEMPOTENCY_KEY >>$SCRATCH/keys; test {{ item }} != bad; echo {{ item }}
              outputs: {it: $.stdout}
        outputs: {all: $.tasks.each.outputs.result}
    "#,
    );
    sandbox.wf(&["run", "flow.yaml", "-p", r#"rows=["a", "bad", "b", "c"]"#]).exits(1);
    for (flag, rows) in [
        ("--reload", json!(["a", "b", "c"])),
        ("--changed", json!(["z", "a", "b", "c"])),
        ("--changed", json!(["c", "b", "y", "a"])),
    ] {
        assert_eq!(sandbox.wf(&["resume", flag, "-p", &format!("rows={rows}")]).json()["all"], rows);
    }
    assert_eq!(sandbox.noted(), "a b bad c y z");
    let keys = std::fs::read_to_string(sandbox.scratch("keys")).unwrap();
    assert_eq!(keys.lines().collect::<std::collections::HashSet<_>>().len(), 6, "{keys}");
}

fn an_item_whose_file_was_edited_is_redone_alone(sandbox: Sandbox) {
    sandbox.file("in/a", "a1").file("in/b", "b1").flow(
        r#"
        parameters: {rows: {default: [a, b]}}
        tasks:
          - id: each
            iterator: {over: parameters.rows}
            task: {inputs: {text: {file: "in/{{ item }}"}}, shell: "note {{ text }}; echo {{ text }}", outputs: {it: $.stdout}}
        outputs: {all: $.tasks.each.outputs.result}
    "#,
    );
    sandbox.run().exits(0);
    let resumed = sandbox.file("in/b", "b2").file("in/c", "c1").wf(&[
        "resume",
        "--changed",
        "-p",
        r#"rows=["c", "a", "b"]"#,
    ]);
    assert_eq!(resumed.json()["all"], json!(["c1", "a1", "b2"]));
    sandbox.file("in/a", "a2").wf(&["resume", "--changed"]).says("will be redone: each[1]").exits(0);
    assert_eq!(sandbox.noted(), "a1 a2 b1 b2 c1");
}

fn identical_items_share_no_result(sandbox: Sandbox) {
    sandbox.flow("parameters: {n: integer}\ntasks: [{id: each, iterator: {over: '[1..parameters.n]'}, task: {shell: note x}}]");
    sandbox.wf(&["run", "flow.yaml", "-p", "n=2"]).exits(0);
    sandbox.wf(&["resume", "--changed", "-p", "n=5"]).exits(0);
    assert_eq!(sandbox.noted(), "x x x x x");
}

fn edited_deliveries_need_no_new_call(sandbox: Sandbox) {
    let flow = |path: &str| {
        let page = format!("{{type: file, source: $, path: '{path}{{{{ item }}}}.txt'}}");
        format!(
            "tasks: [{{id: each, iterator: {{over: '[1, 2]'}}, task: {{prompt: 'hi {{{{ item }}}}', outputs: {{page: {page}}}}}}}]"
        )
    };
    sandbox.file("wf.toml", MODEL).flow(&flow("one")).run().exits(0);
    sandbox.flow(&flow("two")).wf(&["resume", "--changed"]).exits(0);
    assert_eq!((&*sandbox.read("two2.txt"), &*sandbox.noted()), ("HI 2", "call call"));
    sandbox.flow(&flow("two").replace("hi", "ho")).wf(&["resume", "--changed"]).exits(0);
    assert_eq!((&*sandbox.read("two2.txt"), sandbox.ledger().len()), ("HO 2", 4));
}

fn an_edited_script_or_import_makes_its_task_stale(sandbox: Sandbox) {
    sandbox.file("sub/keep", "").file("steps.py", "import helper\ndef get(): return helper.N").flow(
        r#"
        tasks:
          - {id: a, shell: "true && bash -e make.sh"}
          - {id: b, function: "steps:get"}
          - {id: c, shell: note c; wc -l make.sh}
          - {id: d, shell: "note d; cd sub && X=1 timeout 60 python3 -W ignore ../steps.py"}
          - {id: e, shell: note e; python3 -m steps}
        outputs: {a: $.tasks.a.outputs.stdout, b: $.tasks.b.outputs.result}
    "#,
    );
    sandbox.file("make.sh", "echo 1").file("helper.py", "N = 1").run().exits(0);
    let resumed = sandbox.file("make.sh", "echo 22").file("helper.py", "N = 22").wf(&["resume", "--changed"]);
    assert_eq!((resumed.json(), &*sandbox.noted()), (json!({"a": "22", "b": 22}), "c d d e e"));
}

#[test]
fn the_next_command_is_the_one_that_helps() {
    let sandbox = Sandbox::embedded();
    sandbox.flow("tasks: [{id: a, shell: 'false', on_error: continue}]").run().exits(0).says("--all-failed");
    sandbox.wf(&["resume", "--all-failed"]).exits(0).lacks("has been edited");
    sandbox.flow("tasks: [{id: a, shell: 'true', on_error: continue}]");
    sandbox.wf(&["resume", "--all-failed"]).says("has been edited since");
    sandbox.wf(&["resume", "--all-failed", "--reload"]).exits(0).lacks("failed");
}
