//! The specification's own examples and public agent files, unchanged, if `WF_TEST_CORPUS` names a folder that holds them.

use std::path::Path;

use crate::support::{Sandbox, json, model};

in_both_modes!(the_first_and_third_examples_run, whole_documents_and_packages_run);

fn has_corpus(sandbox: &Sandbox) -> bool {
    let corpus = std::env::var_os("WF_TEST_CORPUS");
    corpus
        .inspect(|corpus| crate::examples::copy(&Path::new(corpus).join("yaml"), &sandbox.project()))
        .is_some()
}

fn has_documents(sandbox: &Sandbox) -> bool {
    let folders = [
        "markdown/markup",
        "markdown/later-dialect",
        "markdown/not-a-workflow",
        "bmad",
        "bmad/reconstructed",
    ];
    let copy = |corpus: &std::ffi::OsString| {
        folders
            .iter()
            .for_each(|folder| crate::examples::copy(&Path::new(corpus).join(folder), &sandbox.project()));
    };
    std::env::var_os("WF_TEST_CORPUS").inspect(copy).is_some()
}

fn whole_documents_and_packages_run(mut sandbox: Sandbox) {
    if !has_documents(&sandbox) {
        return;
    }
    let _model = model::obliging(&mut sandbox);
    sandbox.file("raw_data.csv", "a,b\n1,2\n");
    for (file, parameter, steps, arrows) in [
        ("build-pipeline.md", None, 2, 1),
        ("ecommerce-pipeline.md", Some("cart_items=[]"), 3, 2),
        ("literature-review.md", None, 4, 3),
        ("multi-output.md", Some("product_spec=A shop"), 1, 0),
        ("simple-pipeline.md", None, 4, 3),
        ("software-development.md", Some("stakeholder_input=A shop"), 21, 27),
        ("add-export-feature.md", None, 11, 10),
        ("basic.md", None, 8, 7),
        ("deploy-new-feature.md", None, 6, 5),
        ("hello-branch", None, 4, 5),
        ("create-story-micro", None, 6, 5),
    ] {
        assert_eq!(sandbox.arrows(file).len(), arrows, "{file}");
        let given = parameter.into_iter().flat_map(|parameter| ["-p", parameter]);
        let mut output = sandbox
            .wf(&["run", file, "--default-agent", "researcher"].into_iter().chain(given).collect::<Vec<_>>());
        while output.code == 3 {
            sandbox.wf(&["approve", "last"]).exits(0);
            output = sandbox.wf(&["resume", "last"]);
        }
        output.exits(0).lacks("warning");
        let run = format!("run_id={}", sandbox.status()["run_id"].as_str().unwrap());
        assert_eq!(sandbox.sessions(&["--field", &run, "--status", "success"]).len(), steps, "{file}");
    }
    assert_eq!(sandbox.read("artifacts/stories/text.md"), "text");
}

#[test]
fn the_documents_markers_are_read_and_an_excerpt_lacks_its_step() {
    let sandbox = Sandbox::embedded();
    if has_documents(&sandbox) {
        let counts = ["simple-pipeline.md", "software-development.md", "markup-readme.md"]
            .map(|file| sandbox.sessions(&[file]).len());
        assert_eq!(counts, [9, 26, 0]);
        sandbox.wf(&["validate", "check-cache.md"]).exits(2).says("no step is named `Parse`");
    }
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
