//! The templates for many agents, the users' own, and those that a model proposes.

use super::*;
use crate::support::{
    assert_subset, json,
    model::{self, call, text},
};

in_both_modes!(
    five_agents_refine_one_text_in_turn,
    a_gate_that_fails_blocks_those_after_it,
    a_rework_starts_the_gates_again,
    each_expert_has_its_own_prompt_and_users_can_change_it,
    agents_implement_side_by_side_and_the_whole_is_verified,
    a_proposal_is_mended_and_saved_but_not_run,
);

fn five_agents_refine_one_text_in_turn(mut sandbox: Sandbox) {
    let server = model::serve(&mut sandbox, |asked, before| {
        let last = asked.split_once("<last_version>\n").and_then(|(_, rest)| rest.lines().next());
        text(format!("{}+{}", last.unwrap_or("ode"), before + 1))
    });
    let outputs = sandbox.wf(&["run", "rule-of-five", "-p", "prompt=Write an ode"]).lacks("warning").json();
    assert_eq!((&outputs["text"], &outputs["passes"][1]), (&json!("ode+1+2+3+4+5"), &json!("ode+1+2")));
    let bodies = model::bodies(&server);
    assert!(
        bodies.len() == 5
            && bodies
                .iter()
                .all(|body| body.to_string().contains("Write an ode")
                    && model::tools_in(body).contains("read"))
    );
}

fn verdict(has_passed: bool, findings: &str) -> model::Reply {
    text(json!({"passed": has_passed, "findings": findings}))
}

fn a_gate_that_fails_blocks_those_after_it(mut sandbox: Sandbox) {
    let server = model::serve(&mut sandbox, |asked, _| {
        verdict(!asked.contains("the architecture of tangle"), "a cycle")
    });
    let run = |lint: &str, subject: &str| {
        sandbox.wf(&[
            "run",
            "verification-layers",
            "-p",
            &format!("lint={lint}"),
            "-p",
            &format!("subject={subject}"),
        ])
    };
    run("echo 'exit status 0'; echo unused import >&2; false", "it")
        .exits(1)
        .says("the lint gate has failed")
        .says("unused import");
    assert_eq!(server.requests().len(), 0);
    run("true", "tangle").exits(1).says("the architecture gate has failed: a cycle");
    assert_eq!(server.requests().len(), 2);
    let gates = ["lint", "structure", "architecture", "performance"]
        .map(|gate| json!({"gate": gate, "passed": true}));
    assert_subset(&run("true", "it").lacks("warning").json(), json!({"gates": gates, "reworks": 0}));

    // How long each step takes, and how often it fails, across those runs.
    let groups = sandbox.wf(&["sessions", "--group-by", "status", "--avg", "duration_ms", "--json"]).json();
    assert!(
        groups.as_array().unwrap().iter().any(|group| group["status"] == "failed" && group["count"] == 2),
        "{groups}"
    );
}

fn a_rework_starts_the_gates_again(mut sandbox: Sandbox) {
    let _server = model::script(&mut sandbox, |asked| match (&asked.text[..18], asked.results.len()) {
        ("Mend what the lint", 0) => call("shell", json!({"command": "echo x >>mended"})),
        ("Mend what the lint", _) => text("Mended"),
        _ => verdict(true, ""),
    });
    let run = |lines: usize| {
        let lint = format!("lint=note lint; test $(cat mended | wc -l) = {lines}");
        sandbox.wf(&["run", "verification-layers", "-p", &lint, "-p", "reworks=2"])
    };
    let gates = ["lint", "rework", "lint", "rework", "lint", "structure", "architecture", "performance"];
    assert_subset(&run(2).json(), json!({"gates": gates.map(|gate| json!({"gate": gate})), "reworks": 2}));
    run(9).exits(1).says("the lint gate has failed");
    assert_eq!(sandbox.ledger().len(), 6);
}

fn each_expert_has_its_own_prompt_and_users_can_change_it(mut sandbox: Sandbox) {
    let server = model::serve(&mut sandbox, |asked, before| {
        text(if asked == "the parser" { format!("view {before}") } else { asked.into() })
    });
    sandbox.file(".tavern/agents/tester.md", "You test only on Tuesdays.");
    let outputs = sandbox.wf(&["run", "gang-of-experts", "-p", "task=the parser"]).lacks("warning").json();
    for expert in ["reviewer", "tester", "architect"] {
        assert!(
            outputs["feedback"]
                .as_str()
                .unwrap()
                .contains(&format!("<{expert}>\n{}", outputs[expert].as_str().unwrap()))
        );
    }
    let mut prompts: Vec<String> = model::bodies(&server)[..3]
        .iter()
        .map(|body| body["messages"][0]["content"].as_str().unwrap()[..20].to_owned())
        .collect();
    prompts.sort();
    assert_eq!(prompts, ["You judge the design", "You review code in t", "You test only on Tue"]);
}

fn agents_implement_side_by_side_and_the_whole_is_verified(mut sandbox: Sandbox) {
    let server = model::script(&mut sandbox, |asked| {
        let run = |command: &str| call("shell", json!({"command": command}));
        let part = |name: &str| json!({"title": format!("Add {name}"), "instructions": format!("[{name}]")});
        match (&asked.text[..9], asked.results.len()) {
            ("Split thi", _) => text(json!({"parts": [part("tea"), part("cake")]})),
            ("Make your", 0) => {
                let name = if asked.text.contains("[tea]") { "tea" } else { "cake" };
                run(&format!("echo {name} >>menu; note began; gate go"))
            }
            ("Mend the ", 0) => run("sed -i '/^[<=>]/d' menu"),
            ("Does this", 0) => call("read", json!({"path": "menu"})),
            ("Does this", _) => {
                text(json!({"passed": !asked.text.contains("coffee"), "evidence": asked.results[0]}))
            }
            _ => text("Done"),
        }
    });
    commit_all(
        sandbox.file("menu", "water\n").file("SPEC.md", "- Has tea. Check: `grep tea menu`\n- Has cake\n"),
    );
    let start = |check: &str, more: &[&str]| {
        sandbox.spawn(&[&["run", "parallel-implement", "-p", &format!("check={check}")], more].concat())
    };
    start("touch junk; false", &["-p", "goal=Tea"]).wait().exits(1).says("`baseline` failed");
    assert_eq!((server.requests().len(), own_branches(&sandbox).len()), (0, 0));

    let run = start("grep water menu", &["-p", "goal=Tea and cake", "-p", "spec=@SPEC.md"]);
    wait_until("both have begun", || sandbox.ledger().len() == 2);
    sandbox.open_gate("go");
    let requirements =
        json!([{"passed": true, "evidence": "tea\n\nexit status 0"}, {"passed": true, "command": null}]);
    assert_subset(
        &run.wait().lacks("warning").json()["verification"],
        json!({"passed": true, "requirements": requirements}),
    );
    assert_eq!(
        sh(&sandbox, "sort menu | xargs; git log --format=%s | sort | xargs"),
        "cake tea water\nAdd cake Add tea Start"
    );
    start("true", &["-p", "goal=Serve\n\n## Which\ncoffee"])
        .wait()
        .exits(1)
        .says("all has landed, but it fails the verification");
    start("true", &["-p", "goal=Tea", "-p", "spec=SPEC.md"]).wait().exits(1).says("write `@SPEC.md`");
}

fn a_proposal_is_mended_and_saved_but_not_run(mut sandbox: Sandbox) {
    let _server = model::serve(&mut sandbox, |asked, _| match asked.trim() {
        "Greet" => text(
            "Here it is:\n```yaml\nmetadata: {name: Rule of five}\ntasks: [{id: a, shel: note ran}]\n```",
        ),
        _ if asked.contains("did you mean `shell`?") => {
            text("metadata: {name: Rule of five}\ntasks: [{id: a, shell: note ran}]")
        }
        _ if asked.contains("hunter2") => text("tasks: [{id: leaked}]"),
        _ => text("tasks: [{id: a, workflow: private.yaml}]"),
    });
    let proposed =
        sandbox.wf(&["templates", "propose", "Greet", "--json"]).says("The checker refuses draft 1").json();
    assert_eq!(
        proposed,
        json!({"name": "rule-of-five-2", "path": ".wf/templates/rule-of-five-2.yaml", "valid": true, "drafts": 2})
    );
    assert_eq!(sandbox.noted(), "");
    sandbox.wf(&["run", "rule-of-five-2"]).exits(0);
    assert_eq!(sandbox.noted(), "ran");

    sandbox.file(".tavern/README.md", "").file("private.yaml", "hunter2: x");
    sandbox
        .wf(&["templates", "propose", "Pry", "--name", "pry"])
        .exits(1)
        .prints(".tavern/templates/pry.yaml.draft")
        .says("5 drafts");
    assert_eq!(sh(&sandbox, "ls -A .tavern/templates"), "pry.yaml.draft");
    sandbox.wf(&["templates", "propose", "Greet", "--name", "verify-spec"]).exits(2).says("already");
}

#[test]
fn the_example_that_the_model_is_shown_is_valid() {
    let template = include_str!("../../../workflow/src/library/templates/draft-workflow.yaml");
    let example = template.split_once("the language:\n").unwrap().1.split_once("\n\n").unwrap().0;
    let sandbox = Sandbox::embedded();
    assert_eq!(sandbox.flow(example).wf(&["validate", "flow.yaml"]).exits(0).stderr, "");
}

#[test]
fn templates_persist_in_the_tavern_and_nest_without_cycles() {
    let sandbox = Sandbox::embedded();
    sandbox.file("here.txt", "root").file(
        ".tavern/inner.yaml",
        "tasks: [{id: a, shell: cat here.txt}]\noutputs: {a: $.tasks.a.outputs.stdout}",
    );
    sandbox.file(
        ".tavern/templates/rule-of-five.yaml",
        "tasks: [{id: b, workflow: {ref: inner}}]\noutputs: {b: $.tasks.b.outputs.a}",
    );
    sandbox.wf(&["templates"]).prints(".tavern/inner.yaml");
    assert_eq!(sandbox.wf(&["run", "rule-of-five"]).json(), json!({"b": "root"}));
    sandbox.file(".tavern/inner.yaml", "tasks: [{id: a, workflow: {ref: rule-of-five}}]");
    sandbox.wf(&["run", "rule-of-five"]).exits(2).says("cycle");
}

#[test]
fn a_machine_takes_no_transition_that_it_lacks_and_shows_where_it_stands() {
    let sandbox = Sandbox::embedded();
    let machine = |to: &str| {
        format!(
            "tasks: [{{id: m, initial: a, states: {{a: {{task: {{shell: note a; gate go}}, next: [{{when: 'false', to: {to}}}]}}, b: null}}}}, {{id: after, depends_on: [m]}}]"
        )
    };
    sandbox.flow(&machine("c")).run().exits(2).says("`c`");
    let run = sandbox.flow(&machine("b")).spawn(&["run", "flow.yaml"]);
    sandbox.wait_for_note("a");
    assert_subset(
        &sandbox.status()["tasks"],
        json!({"m[0]": {"status": "running"}, "after": {"status": "waiting"}}),
    );
    sandbox.open_gate("go");
    run.wait().exits(1);
    assert_subset(
        &sandbox.status()["tasks"],
        json!({"m": {"status": "failed"}, "after": {"status": "aborted"}}),
    );
}
