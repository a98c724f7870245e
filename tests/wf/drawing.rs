//! `wf visualize`, `wf schema` and `wf init`

use crate::support::{Sandbox, json};

in_both_modes!(a_run_is_coloured_by_state, a_new_project_runs_as_it_is);

const FLOW: &str = r#"
    metadata: {name: '<b> "x"'}
    tasks:
      - {id: end, branches: [{when: "'<a>' = \"&\"", then: never}, {default: true, then: each}]}
      - {id: never}
      - {id: each, inputs: {codes: [0, 0, 1]}, task: {shell: "exit {{ item }}"}}
"#;

#[test]
fn a_file_is_drawn_with_its_text_as_text() {
    let sandbox = Sandbox::embedded();
    let draw = |format| {
        sandbox.flow(FLOW).wf(&["visualize", "flow.yaml", "--format", format]).exits(0).lacks("<b> \"x\"</")
    };
    draw("mermaid").prints("t0([\"end<br/>conditional\"])").prints("t0 -->|\"'#60;a#62;' = #34;#38;#34;\"|");
    draw("dot").prints(r#"digraph "<b> \"x\"" {"#).prints(r#"[label="otherwise", style=solid]"#);
    draw("svg").prints("'&lt;a&gt;' = \"&amp;\"").prints("map, each: shell");
    assert!(!sandbox.project().join(".wf").exists());
}

fn a_run_is_coloured_by_state(sandbox: Sandbox) {
    sandbox.flow(FLOW).run().exits(1);
    let drawn = sandbox
        .wf(&["visualize", "last", "--format", "dot"])
        .prints(r##"inside: 2 completed, 1 failed", style="filled", fillcolor="#ffcdd2""##);
    drawn.prints(r##"skipped", style="filled", fillcolor="#e0e0e0""##);
}

fn a_new_project_runs_as_it_is(sandbox: Sandbox) {
    sandbox.wf(&["init", "new"]).exits(0).says("wf run new/workflow.yaml");
    assert_eq!(
        sandbox.wf(&["run", "new/workflow.yaml"]).lacks("warning").json()["greetings"],
        json!(["Hello, Ada!", "Hello, world!"])
    );
    let in_project = |name: &str| std::fs::read_to_string(sandbox.project().join("new").join(name)).unwrap();
    assert_eq!(sandbox.wf(&["schema"]).stdout, in_project(".wf/workflow.schema.json"));
    sandbox.file("new/steps.py", "mine").wf(&["init", "new"]).exits(0).says("Kept new/steps.py");
    assert_eq!(in_project("steps.py"), "mine");
}
