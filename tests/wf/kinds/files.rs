//! Outputs that write or read files.

use crate::support::{Sandbox, json, model};

in_both_modes!(
    an_artifact_is_the_new_value_and_its_uri_keeps_it,
    an_old_report_is_no_test_result,
    no_table_holds_a_formula,
    files_that_clash_are_refused_before_any_is_written,
);

fn an_artifact_is_the_new_value_and_its_uri_keeps_it(mut sandbox: Sandbox) {
    let server = model::serve(&mut sandbox, |_, _| model::text("paid for"));
    sandbox.file("r.txt", "old").flow(
        r#"
        tasks:
          - {id: a, shell: echo one, outputs: &out {f: {type: artifact, path: r.txt, overwrite: true}}}
          - {id: b, depends_on: a, shell: echo printed; printf written >r.txt, outputs: *out}
          - {id: c, inputs: {a: {type: artifact, uri: "{{ tasks.a.outputs.f.uri }}"}, b: {type: artifact, uri: "{{ tasks.b.outputs.f.uri }}"}}}
        outputs: {got: $.tasks.c.outputs.result}
    "#,
    );
    assert_eq!(sandbox.run().json(), json!({"got": {"a": "one", "b": "written"}}));
    sandbox
        .flow("tasks: [{id: a, prompt: Write, outputs: {f: {type: artifact, path: r.txt}}}]")
        .run()
        .exits(1)
        .says("overwrite");
    assert_eq!((&*sandbox.read("r.txt"), server.requests().len()), ("written", 0));
}

fn an_old_report_is_no_test_result(sandbox: Sandbox) {
    let flow = "tasks: [{id: a, shell: 'true', outputs: {t: {type: test_result, path: junit.xml}}}]\noutputs: {passed: $.tasks.a.outputs.t.passed}";
    sandbox.file("junit.xml", "<testsuite><testcase name='a'/><error message='setup'/></testsuite>");
    sandbox.flow(flow).run().exits(1).says("older than this task");
    assert_eq!(sandbox.flow(&flow.replace("shell: 'true', ", "")).run().json(), json!({"passed": false}));
}

fn no_table_holds_a_formula(sandbox: Sandbox) {
    sandbox.flow(
        r#"
        tasks:
          - id: a
            inputs: {all: {value: {text.csv: "a,b\n=1+1,-2\n", lists.csv: [["@x", 1]], one.tsv: {a: +x}, plain.csv: "\"a\",b\r\n"}}}
            outputs: {written: {type: files, source: $.all}}
    "#,
    );
    sandbox.run().exits(0);
    let written = ["text.csv", "lists.csv", "one.tsv", "plain.csv"].map(|name| sandbox.read(name));
    assert_eq!(written, ["a,b\n'=1+1,-2\n", "'@x,1\n", "a\n'+x\n", "\"a\",b\r\n"]);
}

fn files_that_clash_are_refused_before_any_is_written(sandbox: Sandbox) {
    for other in ["./a", "a/b"] {
        let files = format!("{{value: {{a: one, {other}: two}}}}");
        sandbox.flow(&format!(
            "tasks: [{{id: t, inputs: {{all: {files}}}, outputs: {{f: {{type: files, source: $.all}}}}}}]"
        ));
        sandbox.run().exits(1).says("`a` is named twice");
        assert!(!sandbox.project().join("a").exists());
    }
}
