//! Graph packages, made from the one in `examples/`.

use std::{io::Write, path::Path};

use zip::write::SimpleFileOptions;

use crate::support::{Sandbox, Value, json, model};

in_both_modes!(
    a_graph_runs_by_its_conditions_and_the_model_s_choices,
    a_step_asks_the_user,
    a_zip_brings_its_assets
);

const GRAPH: &str = "pack/workflow.graph.json";

fn with_package(sandbox: &Sandbox) -> &Sandbox {
    crate::examples::copy(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/triage"),
        &sandbox.project().join("pack"),
    );
    sandbox
}

fn change(sandbox: &Sandbox, file: &str, change: impl FnOnce(&mut Value)) {
    let mut value: Value = serde_json::from_str(&sandbox.read(file)).unwrap();
    change(&mut value);
    sandbox.bytes(file, serde_json::to_string_pretty(&value).unwrap().as_bytes());
}

/// `pack.bmad`, of the package's files under `prefix`, and what `more` adds.
fn zip(sandbox: &Sandbox, prefix: &str, more: impl FnOnce(&mut zip::ZipWriter<std::fs::File>)) {
    let (folder, mut zip) = (
        sandbox.project().join("pack"),
        zip::ZipWriter::new(std::fs::File::create(sandbox.project().join("pack.bmad")).unwrap()),
    );
    for file in ignore::Walk::new(&folder).flatten().filter(|entry| entry.path().is_file()) {
        zip.start_file(
            format!("{prefix}{}", file.path().strip_prefix(&folder).unwrap().display()),
            SimpleFileOptions::default(),
        )
        .unwrap();
        zip.write_all(&std::fs::read(file.path()).unwrap()).unwrap();
    }
    more(&mut zip);
    zip.finish().unwrap();
}

fn codes(sandbox: &Sandbox, arguments: &[&str]) -> String {
    let output = sandbox.wf(&[&["validate", "--json"], arguments].concat());
    let report: Value = serde_json::from_str(&output.stdout).unwrap();
    let errors =
        report[0]["diagnostics"].as_array().unwrap().iter().filter(|found| found["severity"] == "error");
    let codes: Vec<&str> =
        errors.map(|error| error["code"].as_str().unwrap_or_else(|| panic!("{error}"))).collect();
    assert_eq!(output.code, if codes.is_empty() { 0 } else { 2 });
    codes.join(" ")
}

fn step_of(asked: &str) -> &str {
    asked.split("<step id=\"").nth(1).unwrap().split('"').next().unwrap()
}

/// Each reply has what the schema asks for, and what `own` gives for the step and the number of calls before it.
fn model_with(
    sandbox: &mut Sandbox,
    own: impl Fn(&str, usize) -> Value + Send + Sync + 'static,
) -> crate::support::server::Server {
    model::script(sandbox, move |asked| {
        let mut reply = model::fitting(&asked.schema);
        reply
            .as_object_mut()
            .unwrap()
            .extend(own(step_of(asked.text), asked.before).as_object().unwrap().clone());
        model::text(reply)
    })
}

fn a_graph_runs_by_its_conditions_and_the_model_s_choices(mut sandbox: Sandbox) {
    let model = model_with(&mut sandbox, |step, before| match (step, before) {
        ("sort", _) => json!({"variables": {"kind": "bug"}, "summary": "sorted"}),
        ("answer", _) => json!({"outputs": {"out/triage/<kind>-answer.md": format!("answer {before}")}}),
        ("review", 3) => json!({"next": "sort"}),
        ("review", 4) => json!({"next": "answer", "reason": "too long"}),
        ("review", _) => json!({"next": null}),
        _ => json!({}),
    });
    let outputs =
        with_package(&sandbox).wf(&["run", "pack", "-p", "request=It {{ crashes }}"]).lacks("warning").json();
    let ways = outputs["decisionLog"]
        .as_array()
        .unwrap()
        .iter()
        .map(|way| format!("{}: {}", way["label"].as_str().unwrap(), way["reason"].as_str().unwrap()));
    assert_eq!(
        ways.collect::<Vec<_>>(),
        [r#"bug: {"==":[{"var":"kind"},"bug"]} holds"#, "again: too long", "good: it is the default"]
    );
    assert_eq!(outputs["stepsCompleted"], json!(["sort", "reproduce", "answer", "review", "done"]));
    assert_eq!(
        (&outputs["variables"], &outputs["artifacts"]),
        (&json!({"kind": "bug"}), &json!(["out/triage/steps.md", "out/triage/bug-answer.md"]))
    );
    assert_eq!(sandbox.read("out/triage/bug-answer.md"), "answer 5");
    let bodies = model::bodies(&model);
    for expected in [
        "Support engineer",
        "It {{ crashes }}",
        "sorted",
        "bug-answer.md\\\">\\nanswer 2",
        "It misses the point",
    ] {
        assert!(bodies[3].to_string().contains(expected), "{expected}: {}", bodies[3]);
    }
    // An edge that does not exist is sent back.
    assert!(bodies[4].to_string().contains("That reply cannot be used"));
    assert_eq!(model::tools_in(&bodies[0]), "ask_user");
    let history = sandbox.wf(&["history", GRAPH, "--json"]).json();
    assert_eq!(
        (history.as_array().unwrap().len(), &history[1]["decision"], &history[1]["agent"]),
        (7, &json!("good → done"), &json!("support"))
    );
    sandbox.wf(&["resume", "last", "--changed"]).exits(0);
    assert_eq!(model.requests().len(), 8);
}

fn a_step_asks_the_user(mut sandbox: Sandbox) {
    let model = model::script(&mut sandbox, |asked| match (step_of(asked.text), &asked.results[..]) {
        ("sort", []) => model::call("ask_user", json!({"question": "What is wrong?"})),
        ("sort", [answer]) => model::text(json!({"summary": "", "variables": {"kind": answer}})),
        _ => model::text(model::fitting(&asked.schema)),
    });
    with_package(&sandbox).wf(&["run", GRAPH]).exits(3).says("What is wrong?");
    let task = sandbox.status()["questions"][0]["task"].as_str().unwrap().to_owned();
    sandbox.wf(&["answer", "last", &task, "idea"]).exits(0);
    assert_eq!(
        sandbox.wf(&["resume", "last"]).json()["stepsCompleted"],
        json!(["sort", "answer", "review", "done"])
    );
    assert_eq!(model.requests().len(), 5);
    assert!(sandbox.project().join("out/triage/idea-answer.md").is_file());
}

fn a_zip_brings_its_assets(mut sandbox: Sandbox) {
    let model = model::obliging(&mut sandbox);
    with_package(&sandbox)
        .file("pack/assets/tone.md", "Be {{ kind }}.")
        .file("pack/steps/done.md", "Follow [it](../assets/tone.md).");
    zip(&sandbox, "zipped folder/", |_| {});
    std::fs::remove_dir_all(sandbox.project().join("pack")).unwrap();
    sandbox.wf(&["run", "pack.bmad"]).exits(0).says("of triage");
    assert!(model::bodies(&model).last().unwrap().to_string().contains("Be {{ kind }}."));
    assert!(sandbox.project().join("out/triage/text-answer.md").is_file());
}

#[test]
fn it_is_drawn_as_its_graph() {
    assert_eq!(
        with_package(&Sandbox::embedded()).arrows("pack"),
        [
            "Draft an answer -next-> Review it",
            "List the steps -next-> Draft an answer",
            "Review it -again-> Draft an answer",
            "Review it -good (default)-> Sum up",
            "Sort the report -bug-> List the steps",
            "Sort the report -other (default)-> Draft an answer",
        ]
    );
}

#[test]
fn each_fault_has_its_code() {
    let set = |file: &'static str, pointer: &'static str, value: Value| -> Box<dyn Fn(&Sandbox)> {
        Box::new(move |sandbox| {
            change(sandbox, file, |all| {
                let (outer, key) = pointer.rsplit_once('/').unwrap();
                let outer = all.pointer_mut(outer).unwrap().as_object_mut().unwrap();
                if value.is_null() {
                    outer.remove(key)
                } else {
                    outer.insert(key.into(), value.clone())
                };
            })
        })
    };
    let write = |file: &'static str, bytes: &'static [u8]| -> Box<dyn Fn(&Sandbox)> {
        Box::new(move |sandbox| _ = sandbox.bytes(file, bytes))
    };
    let link = |file: &'static str| -> Box<dyn Fn(&Sandbox)> {
        Box::new(move |sandbox| {
            std::fs::rename(sandbox.project().join(file), sandbox.project().join("outside.md")).unwrap();
            std::os::unix::fs::symlink(sandbox.project().join("outside.md"), sandbox.project().join(file))
                .unwrap();
        })
    };
    for (number, (damage, expected)) in [
        (set("pack/bmad.json", "/entry/graph", json!("../graph.json")), "GRAPH_PATH_INVALID"),
        (link(GRAPH), "GRAPH_PATH_INVALID"),
        (set("pack/bmad.json", "/entry/graph", json!("gone.json")), "GRAPH_NOT_FOUND"),
        (set("pack/bmad.json", "/entry", json!(null)), "PACKAGE_INVALID"),
        (write(GRAPH, b"{\"a\": 1,}"), "GRAPH_JSON_INVALID"),
        (write(GRAPH, b""), "GRAPH_JSON_INVALID"),
        (set(GRAPH, "/schemaVersion", json!("1.0")), "GRAPH_SCHEMA_INVALID"),
        (set(GRAPH, "/nodes/0/file", json!(null)), "GRAPH_SCHEMA_INVALID"),
        (set(GRAPH, "/nodes/0/type", json!("fork")), "GRAPH_SCHEMA_INVALID"),
        (set(GRAPH, "/edges/0/lable", json!("x")), "GRAPH_SCHEMA_INVALID"),
        (
            set(GRAPH, "/edges/0/conditionExpr", json!({"or": [true, {"equals": [1, 1]}]})),
            "GRAPH_SCHEMA_INVALID",
        ),
        (set(GRAPH, "/entryNodeId", json!("nowhere")), "GRAPH_INTEGRITY_INVALID"),
        (set(GRAPH, "/edges/2/to", json!("nowhere")), "GRAPH_INTEGRITY_INVALID"),
        (set(GRAPH, "/edges/0/isDefault", json!(true)), "GRAPH_INTEGRITY_INVALID"),
        (set(GRAPH, "/edges/4/to", json!("sort")), "GRAPH_INTEGRITY_INVALID"),
        (set(GRAPH, "/nodes/0/agentId", json!("suport")), "GRAPH_INTEGRITY_INVALID"),
        (set(GRAPH, "/nodes/0/file", json!("agents.json")), "STEP_FILE_UNSUPPORTED"),
        (set(GRAPH, "/nodes/0/file", json!("steps/../../secret.md")), "STEP_FILE_PATH_INVALID"),
        (set(GRAPH, "/nodes/0/file", json!("/etc/hostname")), "STEP_FILE_PATH_INVALID"),
        (link("pack/steps/done.md"), "STEP_FILE_PATH_INVALID"),
        (
            set(GRAPH, "/nodes/1/outputs", json!(["../x.md", ".git/config"])),
            "STEP_FILE_PATH_INVALID STEP_FILE_PATH_INVALID",
        ),
        (set(GRAPH, "/nodes/1/inputs", json!(["@pkg/../wf.toml"])), "STEP_FILE_PATH_INVALID"),
        (set(GRAPH, "/nodes/4/file", json!("steps/gone.md")), "STEP_FILE_NOT_FOUND"),
        (write("pack/steps/done.md", b"\xff\xff"), "STEP_FILE_READ_FAILED"),
        (write("pack/steps/done.md", b"---\nnodeId: done\ntype: end\n---\n"), "STEP_FILE_INVALID"),
        (set("pack/agents.json", "/agents/0/persona", json!(null)), "AGENTS_INVALID"),
        (set(GRAPH, "/nodes/0/file", json!(".\\steps\\sort.md")), ""),
    ]
    .into_iter()
    .enumerate()
    {
        let sandbox = Sandbox::embedded();
        damage(with_package(&sandbox));
        assert_eq!(codes(&sandbox, &["pack"]), expected, "case {number}");
    }
    let sandbox = Sandbox::embedded();
    for missing in ["gone", "gone.bmad", "."] {
        assert_eq!(codes(&sandbox, &[missing]), "PACKAGE_NOT_FOUND");
    }
    assert_eq!(codes(&sandbox, &["workflow.graph.json"]), "GRAPH_NOT_FOUND");
    std::fs::remove_file(with_package(&sandbox).project().join("pack/steps/done.md")).unwrap();
    sandbox
        .wf(&["run", "pack"])
        .exits(2)
        .says("error[STEP_FILE_NOT_FOUND]: File not found: steps/done.md")
        .says("pack/workflow.graph.json:9:");
}

#[test]
fn a_zip_that_leads_out_or_is_too_large_is_refused() {
    let (mut sandbox, options) = (Sandbox::embedded(), SimpleFileOptions::default());
    with_package(sandbox.env("WF_MAX_PACKAGE_MIB", "1"));
    for name in ["../out.md", "/tmp/out.md", "a\\..\\..\\out.md"] {
        zip(&sandbox, "", |zip| zip.start_file(name, options).unwrap());
        assert_eq!(codes(&sandbox, &["pack.bmad"]), "PACKAGE_PATH_INVALID", "{name}");
    }
    zip(&sandbox, "", |zip| zip.add_symlink("link.md", "/etc/hostname", options).unwrap());
    assert_eq!(codes(&sandbox, &["pack.bmad"]), "PACKAGE_PATH_INVALID");
    zip(&sandbox, "", |zip| {
        zip.start_file("zeros", options).and_then(|()| Ok(zip.write_all(&vec![0; 2 << 20])?)).unwrap()
    });
    sandbox.wf(&["validate", "pack.bmad"]).exits(2).says("PACKAGE_TOO_LARGE").says("WF_MAX_PACKAGE_MIB");
    assert_eq!(codes(sandbox.file("pack.bmad", "no zip"), &["pack.bmad"]), "PACKAGE_INVALID");
}

#[test]
fn one_of_several_workflows_is_picked() {
    let mut sandbox = Sandbox::embedded();
    let _model = model::obliging(&mut sandbox);
    let graph = json!({"schemaVersion": "1.1", "entryNodeId": "done", "nodes": [{"id": "done", "type": "end", "file": "steps/done.md"}], "edges": []});
    with_package(&sandbox)
        .file("pack/workflows/short/workflow.graph.json", &graph.to_string())
        .file("pack/workflows/short/workflow.md", "Short.");
    change(&sandbox, "pack/bmad.json", |manifest| {
        manifest["workflows"] = json!([{"id": "short", "workflow": "workflows/short/workflow.md", "graph": "workflows/short/workflow.graph.json"}]);
    });
    for named in [&["pack", "--workflow", "short"][..], &["pack/workflows/short/workflow.graph.json"]] {
        assert_eq!(
            sandbox.wf(&[&["run"], named].concat()).says("of short").json()["stepsCompleted"],
            json!(["done"])
        );
        assert_eq!(sandbox.wf(&["resume", "last", "--changed"]).json()["stepsCompleted"], json!(["done"]));
    }
    sandbox.wf(&["run", "pack"]).exits(0).says("of triage");
    assert_eq!(codes(&sandbox, &["pack", "--workflow", "shrot"]), "WORKFLOW_NOT_FOUND");
}

#[test]
fn a_loop_is_bounded_and_a_variable_cannot_steer_a_path() {
    let mut sandbox = Sandbox::embedded();
    let model = model_with(&mut sandbox, |step, before| match (step, before) {
        ("answer", ..4) => json!({"variables": {"kind": "../../x"}}),
        ("review", _) => json!({"next": "answer"}),
        _ => json!({}),
    });
    change(with_package(&sandbox), GRAPH, |graph| graph["metadata"] = json!({"maxSteps": 6}));
    sandbox.wf(&["run", "pack"]).exits(1).says("cannot be `../../x`");
    sandbox.wf(&["run", "pack"]).exits(1).says("the graph has not ended after 6 steps");
    assert_eq!(model.requests().len(), 10);
}

#[test]
fn a_run_starts_in_the_document_s_state_with_the_agent_s_own_prompt_and_limits() {
    let mut sandbox = Sandbox::embedded();
    let model = model::script(&mut sandbox, |asked| match asked.results.len() {
        0 => model::call("read", json!({"path": "pack/bmad.json"})),
        1 => model::call("write", json!({"path": "long.md", "content": "more than five"})),
        _ => model::text(json!({"summary": asked.results.join("; ")})),
    });
    with_package(&sandbox).file(
        "pack/workflow.md",
        "---\ncurrentNodeId: done\nstepsCompleted: [sort]\nvariables: {kind: idea, tries: 1}\n---\n",
    );
    change(&sandbox, "pack/agents.json", |all| {
        all["agents"][0]["systemPrompt"] = json!("Only this.");
        all["agents"][0]["tools"] = json!({"fs": {"maxReadBytes": 9, "maxWriteBytes": 5}});
    });
    let outputs = sandbox.wf(&["run", "pack", "-p", "tries=2"]).json();
    assert_eq!(
        (&outputs["stepsCompleted"], &outputs["variables"]),
        (&json!(["sort", "done"]), &json!({"kind": "idea", "tries": 2}))
    );
    assert!(
        ["limited to 9", "limited to 5"]
            .iter()
            .all(|refusal| outputs["summary"].to_string().contains(refusal)),
        "{outputs}"
    );
    let body = model::bodies(&model)[0].to_string();
    assert!(body.contains("Only this.") && !body.contains("Support engineer"), "{body}");
}

/// A bare graph of `a`, which has the front matter `fields`, and the ends `yes` and `no`.
fn with_graph(sandbox: &Sandbox, fields: &str, edges: Value) {
    let nodes = [("a", "step"), ("yes", "end"), ("no", "end")]
        .map(|(id, kind)| json!({"id": id, "type": kind, "file": format!("{id}.md")}));
    sandbox.file(
        GRAPH,
        &json!({"schemaVersion": "1.1", "entryNodeId": "a", "nodes": nodes, "edges": edges}).to_string(),
    );
    sandbox
        .file("pack/a.md", &format!("---\nschemaVersion: '1.1'\nnodeId: a\ntype: step\n{fields}\n---\nGo."));
    sandbox.file("pack/yes.md", "Yes.").file("pack/no.md", "No.");
}

#[test]
fn conditions_are_json_logic() {
    for (name, rule, value, taken) in [
        ("v", json!({"var": "v"}), json!("False"), "no"),
        ("v", json!({"!!": {"var": "v"}}), json!(["x"]), "yes"),
        ("v", json!({"if": [{"var": "variables.v"}, true, false]}), json!("false"), "no"),
        ("v", json!({"<": [1, {"var": "v"}, 3]}), json!(2), "yes"),
        ("v", json!({"in": [{"var": "v"}, ["a", "b"]]}), json!("c"), "no"),
        ("review.ok", json!({"==": [{"var": "review.ok"}, true]}), json!(true), "yes"),
    ] {
        let mut sandbox = Sandbox::embedded();
        let _model = model_with(&mut sandbox, move |_, _| json!({"variables": {name: value}}));
        let edges = json!([{"from": "a", "to": "yes", "label": "y", "conditionExpr": rule}, {"from": "a", "to": "no", "label": "n", "isDefault": true}]);
        with_graph(&sandbox, &format!("setsVariables: [{name}]"), edges);
        assert_eq!(
            sandbox.wf(&["run", "pack"]).lacks("warning").json()["stepsCompleted"][1],
            taken,
            "{rule}"
        );
    }
}

#[test]
fn edges_to_one_node_are_told_apart_and_no_model_is_pressed_to_fit_a_condition() {
    let mut sandbox = Sandbox::embedded();
    let model = model_with(&mut sandbox, |_, _| json!({"next": "yes: reject", "variables": {"n": 2}}));
    with_graph(
        &sandbox,
        "",
        json!([{"from": "a", "to": "yes", "label": "approve"}, {"from": "a", "to": "yes", "label": "reject"}]),
    );
    assert_eq!(sandbox.wf(&["run", "pack"]).json()["decisionLog"][0]["label"], "reject");
    with_graph(
        &sandbox,
        "",
        json!([{"from": "a", "to": "yes", "label": "y", "conditionExpr": {"==": [{"var": "n"}, 1]}}]),
    );
    sandbox
        .wf(&["run", "pack"])
        .exits(1)
        .says("fails if none of its conditions holds")
        .says("none of these holds");
    assert_eq!(model.requests().len(), 3);
}

#[test]
fn a_step_reads_and_writes_only_the_project_s_own_files() {
    let mut sandbox = Sandbox::embedded();
    let model = model::obliging(&mut sandbox);
    std::fs::write(sandbox.scratch("outside.md"), "SEKRET").unwrap();
    std::os::unix::fs::symlink(sandbox.scratch("outside.md"), sandbox.project().join("link.md")).unwrap();
    sandbox.file(".env", "KEY=SEKRET").file("docs/own.md", "ours");
    with_graph(&sandbox, "inputs: [link.md]", json!([]));
    assert_eq!(codes(&sandbox, &["pack"]), "STEP_FILE_PATH_INVALID");
    with_graph(&sandbox, "inputs: [<doc>]", json!([]));
    for doc in [".env", "link.md", "../scratch/outside.md", "*.md", "docs", "docs/own.md"] {
        sandbox.wf(&["run", "pack", "-p", &format!("doc={doc}")]).exits(0);
    }
    let sent = json!(model::bodies(&model)).to_string();
    assert!(sent.contains("ours") && !sent.contains("SEKRET"), "{sent}");

    with_graph(&sandbox, "outputs: [<name>]", json!([]));
    let _model = model_with(&mut sandbox, |_, _| json!({"variables": {"name": "wf.toml"}}));
    sandbox.wf(&["run", "pack"]).exits(1).says("a step cannot write `wf.toml`");
}

#[test]
fn an_agent_s_tools_know_the_project_and_an_old_file_is_no_output() {
    let mut sandbox = Sandbox::embedded();
    let _model = model::script(&mut sandbox, |asked| match asked.results.len() {
        _ if asked.text.contains("lazy") => {
            model::text(json!({"summary": "", "outputs": {"out/a.md": null}}))
        }
        0 => model::call("write", json!({"path": "wf.toml", "content": "x"})),
        1 => model::call("write", json!({"path": "@project/out/a.md", "content": "new"})),
        _ => model::text(json!({"summary": asked.results[0], "outputs": {"out/a.md": null}})),
    });
    with_package(&sandbox);
    change(&sandbox, "pack/agents.json", |all| all["agents"][0]["tools"] = json!({}));
    with_graph(&sandbox, "outputs: [out/a.md]", json!([]));
    assert!(
        sandbox.wf(&["run", "pack"]).json()["summary"]
            .to_string()
            .contains("none of the project's own files")
    );
    assert_eq!((sandbox.read("out/a.md"), sandbox.read("wf.toml")), ("new".into(), String::new()));
    sandbox.wf(&["run", "pack", "-p", "request=lazy"]).exits(1).says("you have not written `out/a.md`");
}

#[test]
fn a_package_elsewhere_works_on_this_project_and_its_run_becomes_a_test() {
    let mut sandbox = Sandbox::embedded();
    let _model = model::obliging(&mut sandbox);
    std::fs::rename(with_package(&sandbox).project().join("pack"), sandbox.scratch("tool")).unwrap();
    sandbox.wf(&["run", "../scratch/tool/workflow.md"]).exits(0);
    sandbox.wf(&["run", "../scratch/tool", "--workflow", "triage"]).exits(0);
    assert!(sandbox.project().join("out/triage").is_dir() && !sandbox.scratch("tool/.wf").exists());
    sandbox.wf(&["test", "--from", "last"]).exits(0);
    sandbox.wf(&["test", "../scratch/tool.test.yaml"]).exits(0);
    sandbox.flow("tasks: [{id: inner, workflow: ../scratch/tool}]").run().exits(0);
    assert_eq!(sandbox.wf(&["history", "../scratch/tool", "--json"]).json().as_array().unwrap().len(), 12);
}
