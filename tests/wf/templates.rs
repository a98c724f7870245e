//! The built-in templates, and the thoughts that they leave.

use crate::support::{
    Sandbox, assert_subset, json,
    model::{self, call, text},
};

const BUILT_IN: &str = "create_plan draft-workflow gang-of-experts implement_plan parallel-implement research_codebase rule-of-five verification-layers verify-spec";

in_both_modes!(research_leads_to_a_plan_and_the_plan_to_a_change);

fn research_leads_to_a_plan_and_the_plan_to_a_change(mut sandbox: Sandbox) {
    let _model = model::script(&mut sandbox, |asked| match (&asked.text[..9], &asked.results[..]) {
        ("Write one", _) => text("# Findings"),
        ("What woul", []) => call("thoughts", json!({"action": "read", "name": "retries"})),
        ("What woul", [read]) => text(read),
        ("Plan this", _) => text(format!("Edit a.txt; research seen: {}", asked.text.contains("# Findings"))),
        ("Carry out", []) if asked.text.contains("seen: true") => {
            call("edit", json!({"path": "a.txt", "old_string": "old", "new_string": "new"}))
        }
        ("An agent ", []) => call("read", json!({"path": "a.txt"})),
        (_, results) => text(format!("notes {}", results.concat())),
    });
    sandbox.file(".gitignore", ".wf").file("a.txt", "old");
    let saved = sandbox
        .wf(&["run", "research_codebase", "-p", "topic=Retries: \"why\"/how?"])
        .lacks("warning")
        .json();
    assert!(sandbox.read(saved["research"].as_str().unwrap()).ends_with("---\n\n# Findings\n"));
    let plan = sandbox.wf(&["run", "create_plan", "-p", "topic=Make it new"]).lacks("warning").json()["plan"]
        .as_str()
        .unwrap()
        .to_owned();
    sandbox.wf(&["test", "--from", "last"]).exits(0);
    sandbox.wf(&["test"]).exits(0);
    assert_subset(
        &sandbox.wf(&["thoughts", "--json"]).json(),
        json!([{"kind": "research", "title": "Retries: \"why\"/how?"}, {"kind": "plans", "path": plan, "agent": "planner"}]),
    );
    let done = sandbox.wf(&["run", "implement_plan", "-p", &format!("plan={plan}")]).lacks("warning").json();
    assert_eq!((sandbox.read("a.txt"), &done["review"]), ("new".into(), &json!("notes 1\tnew\n")));
    sandbox.wf(&["resume", "--changed"]).exits(0).says("0 finished tasks are stale");
}

#[test]
fn a_copy_wins_and_runs_in_the_projects_root() {
    let sandbox = Sandbox::embedded();
    let built_in = |name: &str| json!({"name": name, "source": "built in", "valid": true});
    assert_subset(
        &sandbox.wf(&["templates", "list", "--json"]).json(),
        json!(BUILT_IN.split_whitespace().map(built_in).collect::<Vec<_>>()),
    );
    sandbox
        .wf(&["templates", "info", "create_plan"])
        .exits(0)
        .prints("agent planner")
        .prints("wf run create_plan --param topic=");
    sandbox.wf(&["templates", "info", "plan"]).exits(2).says("there are `create_plan`");
    sandbox.wf(&["templates", "copy", "create_plan"]).exits(0);
    sandbox.wf(&["validate", ".wf/templates/create_plan.yaml"]).exits(0);
    sandbox.file("here.txt", "root").file(
        ".wf/templates/create_plan.yaml",
        "tasks: [{id: a, shell: cat here.txt}]\noutputs: {a: $.tasks.a.outputs.stdout}",
    );
    sandbox.wf(&["templates", "copy", "create_plan"]).exits(2).says("is there already");
    assert_eq!(sandbox.wf(&["run", "create_plan"]).json(), json!({"a": "root"}));
    sandbox.flow("tasks: [{id: a, workflow: {ref: create_plan}}, {id: b, inputs: {topic: x}, workflow: {ref: research_codebase}}]").wf(&["validate", "flow.yaml"]).exits(0);
}
