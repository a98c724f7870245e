//! The specification's own examples and public agent files, unchanged, if `WF_TEST_CORPUS` names a folder that holds them.

use std::path::Path;

use crate::support::{Sandbox, json, model};

in_both_modes!(the_first_and_third_examples_run);

fn has_corpus(sandbox: &Sandbox) -> bool {
    let corpus = std::env::var_os("WF_TEST_CORPUS");
    corpus
        .inspect(|corpus| crate::examples::copy(&Path::new(corpus).join("yaml"), &sandbox.project()))
        .is_some()
}

fn the_first_and_third_examples_run(mut sandbox: Sandbox) {
    if !has_corpus(&sandbox) {
        return;
    }
    let _model = model::serve(&mut sandbox, |asked, before| match asked.split(' ').next() {
        Some("Extract") => model::text(json!({"entities": ["Ada"], "topics": []})),
        Some("Stage") => model::text(json!({"saw": asked.lines().last(), "call": before})),
        _ => model::text("prose"),
    });
    assert_eq!(
        sandbox.wf(&["run", "simple-enrichment.yaml", "-p", "raw_input=Ada"]).json(),
        json!({"enriched_output": "prose"})
    );
    let stages = r#"enrichment_stages=[{"name": "a", "prompt": "Stage a"}, {"name": "b", "prompt": "Stage b", "output_schema": {"type": "object"}}]"#;
    let result = sandbox
        .wf(&["run", "generic-enrichment.yaml", "-p", "input_data={\"seed\": 1}", "-p", stages])
        .json();
    assert!(
        result["final_result"]["call"] == 4 && result["final_result"]["saw"].to_string().contains("seed"),
        "{result}"
    );
}

#[test]
fn the_second_example_s_errors_are_reported_at_their_lines() {
    let sandbox = Sandbox::embedded();
    if !has_corpus(&sandbox) {
        return;
    }
    let source = std::fs::read_to_string(sandbox.project().join("planning-workflow.yaml")).unwrap();
    let place = |text| {
        format!(
            "planning-workflow.yaml:{}:",
            source.lines().position(|line| line.contains(text)).unwrap() + 1
        )
    };
    sandbox
        .wf(&["validate", "planning-workflow.yaml"])
        .exits(2)
        .says(&place("tasks.implement."))
        .says(&place("flowspace.tree"))
        .says("prompts/plan-");
}

#[test]
fn every_public_agent_file_loads() {
    let Some(corpus) = std::env::var_os("WF_TEST_CORPUS") else { return };
    let sandbox = Sandbox::embedded();
    crate::examples::copy(&Path::new(&corpus).join("agents"), &sandbox.project().join(".claude/agents"));
    let listed = sandbox.wf(&["agents", "list", "--json"]).lacks("warning:").json();
    let own: Vec<_> =
        listed.as_array().unwrap().iter().filter(|agent| agent["source"] != "built in").collect();
    assert_eq!(own.len(), 36);
    for agent in own {
        let name = agent["name"].as_str().unwrap();
        let shown = sandbox.wf(&["agents", "show", name, "--json"]).json();
        assert!(
            shown["system_prompt"]
                .as_str()
                .is_some_and(|text| text.len() > 100 && !text.starts_with("name:")),
            "{name}"
        );
        assert!(shown["description"] != "" || name == "sdd-spec-writer", "{name}");
        sandbox
            .flow(&json!({"tasks": [{"id": "a", "prompt": {"agent": name, "template": "Go"}}]}).to_string());
        sandbox.wf(&["validate", "flow.yaml"]).exits(0);
    }
}
