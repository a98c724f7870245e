//! `wf verify`

use super::*;
use crate::support::{
    Output, assert_subset, json,
    model::{self, call, text},
};

in_both_modes!(each_requirement_gets_a_verdict_with_evidence, what_one_task_undoes_of_another_is_found);

fn verify(sandbox: &Sandbox, more: &[&str]) -> Output {
    sandbox.wf(&[&["verify", "last", "--spec", "SPEC.md"], more].concat())
}

fn report(sandbox: &Sandbox) -> Value {
    serde_json::from_str(&verify(sandbox, &["--json"]).stdout).unwrap()
}

fn each_requirement_gets_a_verdict_with_evidence(mut sandbox: Sandbox) {
    let _server = model::script(&mut sandbox, |asked| match &asked.results[..] {
        _ if asked.text.contains("R5") => text("Who knows?"),
        [] => call("read", json!({"path": "menu"})),
        [read] => {
            text(json!({"passed": !asked.text.contains("cake"), "evidence": format!("menu has {read}")}))
        }
        _ => unreachable!(),
    });
    let spec =
        "\u{feff}# Menu\r\n## R1: Tea\r\nIt is nice.\r\n## R2: Listed\r\nVerify: `grep -c tea menu`\r\n";
    sandbox.file("SPEC.md", spec);
    start(&sandbox, "tasks: [{id: a, shell: echo tea >menu, merge: true}]");
    sandbox.wf(&["run", "flow.yaml", "--run-id", "first"]).exits(0);
    verify(&sandbox, &[])
        .exits(0)
        .prints("pass  R1  Tea")
        .prints("1 of 1 required task completed")
        .prints("Run first passes");

    sandbox.file(
        "SPEC.md",
        &format!("{spec}## R3: Priced\n```sh run\necho no price >&2\nexit 3\n```\n## R4: Has cake\n## R5: Is odd\n## R6: Hides\nCheck: `echo $OPENAI_API_KEY; yes | head -c 3980`\n"),
    );
    verify(&sandbox, &[])
        .exits(1)
        .prints("no price")
        .prints("there is no verdict: the reply does not fit")
        .prints("3 of 6 requirements met")
        .lacks(&model::OPENAI_KEY[model::OPENAI_KEY.len() - 4..]);
    let expected = json!([
        {"id": "R1", "line": 2, "passed": true, "command": null, "evidence": "menu has 1\ttea\n"},
        {"id": "R2", "passed": true, "command": "grep -c tea menu", "evidence": "1\n\nexit status 0"},
        {"id": "R3", "passed": false, "evidence": "no price\n\nexit status 3"},
        {"id": "R4", "passed": false},
        {"id": "R5", "passed": false},
        {"id": "R6", "passed": true},
    ]);
    assert_subset(
        &report(&sandbox),
        json!({"run_id": "first", "passed": false, "requirements": expected, "problems": []}),
    );
}

fn what_one_task_undoes_of_another_is_found(sandbox: Sandbox) {
    sandbox.file("SPEC.md", "- Check: `true`").file("code", "old one\nold two\nlimit = 1\nobsolete\n");
    start(
        &sandbox,
        r#"
        tasks:
          - id: adds
            merge: true
            shell: |
              printf '%s\n' 'guard()' 'audit()' 'moved_as_a_whole_to_another_file()' 'indented()' 'all = [a]' 'log()' >>code
              sed -i '/obsolete/d' code; echo 'size = 2' >other; printf '\0a' >image
          - {id: renames, depends_on: [adds], merge: true, shell: "git mv code source; echo 'size = 2  # in cm' >other"}
          - id: harmless
            depends_on: [renames]
            merge: true
            shell: sed -i '/old one/d; /moved/d; s/^indented/  &/; s/\[a\]/[a, b]/' source; echo 'moved_as_a_whole_to_another_file()' >>other
          - {id: removes, depends_on: [harmless], merge: true, shell: "sed -i '/guard/d; /audit/d; s/^log/# &/' source; rm image; echo 'guard()' >new"}
          - {id: restores, depends_on: [removes], merge: true, shell: sed -i '/^limit/a obsolete' source}
    "#,
    );
    sandbox.run().exits(0);
    let removed =
        json!([{"line": 3, "text": "guard()"}, {"line": 4, "text": "audit()"}, {"line": 7, "text": "log()"}]);
    let expected = json!([
        {"task": "removes", "undone_task": "adds", "file": "image", "removed": []},
        {"task": "removes", "undone_task": "adds", "file": "source", "removed": removed, "commit": sh(&sandbox, "git rev-parse main~")},
        {"task": "restores", "undone_task": "adds", "file": "source", "restored": [{"text": "obsolete"}]},
    ]);
    assert_subset(&report(&sandbox), json!({"passed": false, "interference": expected}));
    verify(&sandbox, &[])
        .exits(1)
        .prints("`removes` has removed what `adds` added to `source`, at lines 3-4, 7")
        .prints("source:3 - guard()");

    sh(&sandbox, "git switch -q --detach main~5");
    verify(&sandbox, &[])
        .exits(1)
        .prints("what `restores` has landed on main is not in the commit that is checked out");
}

#[test]
fn every_required_task_must_have_completed() {
    let sandbox = Sandbox::embedded();
    sandbox.file("SPEC.md", "- Check: `true`").flow(
        r#"
        tasks:
          - {id: each, iterator: {over: "[0..2]"}, task: {shell: "test {{ item }} != 1 || test -e $SCRATCH/go"}}
          - {id: after, depends_on: [each]}
          - {id: tolerated, shell: "false", on_error: continue}
          - {id: unwanted, when: "false"}
          - {id: race, branches: [quick, slow], join: {strategy: any}}
          - {id: quick, shell: "true"}
          - {id: slow, shell: gate never}
    "#,
    );
    sandbox.wf(&["run", "flow.yaml", "--run-id", "first"]).exits(1);
    let failed = verify(&sandbox, &[])
        .exits(1)
        .prints("2 of 5 required tasks completed")
        .prints("not required: `tolerated` is failed");
    failed.prints("`each[1]` has not completed (failed)").prints("`after` has not completed (aborted)");
    sandbox.open_gate("go");
    sandbox.wf(&["resume", "first"]).exits(0);
    verify(&sandbox, &[]).exits(0).prints("not required: `unwanted` is skipped");
}

#[test]
fn a_spec_that_cannot_be_used_is_refused_before_anything_runs() {
    let sandbox = Sandbox::embedded();
    sandbox.flow("tasks: [{id: a}]").run().exits(0);
    verify(&sandbox, &[]).exits(2).says("cannot read SPEC.md");
    verify(sandbox.file("SPEC.md", "\n"), &[]).exits(2).says("has no requirements");
    verify(sandbox.file("SPEC.md", "- Check: `note ran`\n- Is nice"), &[])
        .exits(2)
        .says("SPEC.md:2: this requirement gives no command");
    sandbox.file("rows.jsonl", "{}\n").wf(&["run", "flow.yaml", "--each", "rows.jsonl"]).exits(0);
    verify(&sandbox, &[]).exits(2).says("a row of an `--each`");
    assert_eq!(sandbox.noted(), "");
}

#[test]
fn last_is_never_another_projects_run() {
    let sandbox = Sandbox::cluster();
    sandbox
        .file("SPEC.md", "- Check: `true`")
        .file("other/wf.toml", "")
        .file("other/flow.yaml", "tasks: [{id: a}]");
    sandbox.flow("tasks: [{id: a, shell: 'false'}]").wf(&["run", "flow.yaml", "--run-id", "ours"]).exits(1);
    sandbox.wf(&["run", "other/flow.yaml"]).exits(0);
    verify(&sandbox, &[]).exits(1).prints("Run ours fails");
}
