//! Headings, flows and the graph that they make.

use crate::support::{Sandbox, Value, json, model};

/// The tasks of a run in which a model gives whatever it is asked for.
fn tasks_of(text: &str, more: &[&str]) -> Value {
    let mut sandbox = Sandbox::embedded();
    let _model = model::obliging(&mut sandbox);
    sandbox.document(text).run_document(&[&["--default-agent", "researcher"], more].concat()).exits(0);
    sandbox.status()["tasks"].clone()
}

#[test]
fn a_heading_is_a_step_with_its_annotations() {
    for (heading, id, name, metadata) in [
        ("Process File", "process-file", "Process File", json!({"critical": false})),
        (
            "Validate Cart @cart-service",
            "validate-cart",
            "Validate Cart",
            json!({"agent": "cart-service", "critical": false}),
        ),
        (
            "Validate Cart  @ cart-service  ",
            "validate-cart",
            "Validate Cart",
            json!({"agent": "cart-service", "critical": false}),
        ),
        (
            "Review Changes #code-review",
            "review-changes",
            "Review Changes",
            json!({"channel": "code-review", "critical": false}),
        ),
        (
            "Deploy Service @k8s-operator #production",
            "deploy-service",
            "Deploy Service",
            json!({"agent": "k8s-operator", "channel": "production", "critical": false}),
        ),
        (
            "Process Payment @payment-service !",
            "process-payment",
            "Process Payment",
            json!({"agent": "payment-service", "critical": true}),
        ),
        ("Deploy Staging ?", "deploy-staging", "Deploy Staging", json!({"critical": false})),
        (
            "Fix #12 for a@b.c in `@x`! ##",
            "fix-12-for-a-b-c-in-x",
            "Fix #12 for a@b.c in `@x`!",
            json!({"critical": false}),
        ),
    ] {
        let tasks = tasks_of(&format!("## {heading}\n"), &[]);
        assert_eq!((&tasks[id]["name"], &tasks[id]["metadata"]), (&json!(name), &metadata), "{tasks}");
    }
}

#[test]
fn nesting_groups_steps_and_hands_down_annotations() {
    let text = "# Title\n## Build Pipeline @builder !\nAbout it.\n### Quick Filter\n### Parse ?\n#### Deep\n### Store @clerk\n## Summary\nAll went well.\n";
    let tasks = tasks_of(text, &[]);
    let of = |id: &str| tasks[id]["metadata"].clone();
    assert_eq!(tasks.as_object().unwrap().len(), 3, "{tasks}");
    assert_eq!(of("quick-filter"), json!({"agent": "builder", "group": "Build Pipeline", "critical": true}));
    assert_eq!(of("deep"), json!({"agent": "builder", "group": "Build Pipeline / Parse", "critical": false}));
    assert_eq!(of("store")["agent"], "clerk");
    let sandbox = Sandbox::embedded();
    sandbox
        .document(text)
        .wf(&["visualize", "flow.md"])
        .prints("subgraph g0[\"Build Pipeline\"]")
        .lacks("Title");
    sandbox
        .run_document(&["--dry-run", "--default-agent", "researcher"])
        .exits(0)
        .prints("Title: 3 tasks in 3 waves");
}

#[test]
fn a_flow_names_inputs_and_outputs() {
    let sandbox = Sandbox::embedded();
    for (flow, input, output) in [
        ("file.md → parsed_content", "file.md", "parsed_content"),
        ("a -> b", "a", "b"),
        ("project_config::Config → schema.sql::SQL", "project_config", "schema.sql"),
        ("file.md → AST → enriched_blocks → database", "file.md", "database"),
        (
            "Takes input → creates:\n- output_a\n- output_b::Type\n- output_c",
            "input",
            "output_a output_b output_c",
        ),
        ("Takes a → creates:\n\n1. `b`: the first\n2. **c** (the second)", "a", "b c"),
        ("- `a`, b and c → d::X[], e.", "a b c", "d e"),
        ("Queries the index for matching papers → paper_list::JSON", "", "paper_list"),
        ("Write of {{ topic }}, not of `{{ this }}`.", "topic", ""),
        ("Checks file hash → skips if unchanged.", "", ""),
        ("Keep `a -> b` and x --> y.\n```\nc → d\n## Not a step\n```\n<!-- e → f -->\n| g → h |", "", ""),
    ] {
        let mut sandbox = Sandbox::embedded();
        let _model = model::obliging(&mut sandbox);
        let given: Vec<String> = input.split_whitespace().map(|name| format!("--param={name}=x")).collect();
        sandbox
            .document(&format!("## Step\n{flow}\n"))
            .run_document(&Vec::from_iter(given.iter().map(String::as_str)))
            .exits(0);
        let [session] = &sandbox.sessions(&[])[..] else { panic!("{flow}") };
        let names = ["input", "output", "status"].map(|field| session[field].as_str().unwrap_or_default());
        assert_eq!(names, [input, output, "success"], "{flow}");
    }
    sandbox.document("## A\nfile.md → AST → enriched_blocks → database\n## B\nAST → x\n## C\nenriched_blocks, database → y\n");
    assert_eq!(sandbox.arrows("flow.md"), ["A -AST-> B", "A -enriched_blocks, database-> C"]);
}

#[test]
fn named_data_makes_the_graph() {
    let sandbox = Sandbox::embedded();
    for (text, arrows) in [
        ("## Step A\ninput → output_a\n\n## Step B\noutput_a → output_b", &["Step A -output_a-> Step B"][..]),
        (
            "## Initialize\nconfig → params\n## Branch A\nparams → result_a\n## Branch B\nparams → result_b\n## Merge\nresult_a, result_b → final_output",
            &[
                "Branch A -result_a-> Merge",
                "Branch B -result_b-> Merge",
                "Initialize -params-> Branch A",
                "Initialize -params-> Branch B",
            ],
        ),
        (
            "## Step A\ninput → output_a\noutput_a → STEP b\n## Other\nx → y\n## Step B",
            &["Step A -output_a-> Step B"],
        ),
        ("## Check\nIf hash_changed → proceed to Parse\n## Parse", &["Check -if hash_changed-> Parse"]),
        ("## A\nLook. If odd → B. Otherwise → C.\n## B\n## C", &["A -if odd-> B", "A -otherwise-> C"]),
        ("## A\nIf odd → B\n## B\n## C", &["A -if odd-> B", "A -otherwise-> C", "B --> C"]),
        ("## A\nSee. <!-- not\nx → y\nread -->\n## Summary\nSummarize that.", &["A --> Summary"]),
        (
            "## Plan\nx → y\n## Mend\ny → plan, z\n## Fetch\nz → page\n## Again\nz → plan\n## Page",
            &["Fetch -page-> Page", "Mend -z-> Again", "Mend -z-> Fetch", "Plan -y-> Mend"],
        ),
        ("## Use\nlate → x\n## Make\nThinks hard → late", &["Make -late-> Use"]),
        ("## A\nx → draft\n## B\ndraft → draft\n## C\ndraft → y", &["A -draft-> B", "B -draft-> C"]),
        ("## A\nx → y\n---\n## B\nTell of it.\n---\n## C\nz → w", &["A --> B"]),
        ("A\n-\nx → y\n\nB\n-\ny → z", &["A -y-> B"]),
    ] {
        assert_eq!(sandbox.document(text).arrows("flow.md"), arrows, "{text}");
    }
}

#[test]
fn mistakes_are_reported_with_their_lines() {
    let sandbox = Sandbox::embedded();
    sandbox.file("self.md", "## Again\n[[flow]]\n");
    for (text, line, message) in [
        (
            "## Step A\ninput → middle\n## Step B\nmiddle → output\n## Step C\noutput → input",
            1,
            "cycle: Step A → Step B → Step C → Step A",
        ),
        ("## Step A\noutput_a → Stpe B\n## Step B", 2, "did you mean `Step B`?"),
        (
            "## Check ?\nIf hash_changed → proceed to Parse\nOtherwise → skip to next file",
            2,
            "no step is named `Parse`",
        ),
        ("## A\nx → y::SQL\n## B\ny::Config → z", 4, "`y` is taken as `Config`, but `A` gives it as `SQL`"),
        ("## A @one @two", 1, "a step has one agent"),
        ("## A timeout:3lightyears", 1, "duration"),
        ("## A\nOtherwise → B\n## B", 2, "no `If … →` stands before this"),
        ("## A\n## B\nIf unsure → A", 3, "while CONDITION → A"),
        ("## A\nx → n\n## B\nn → m\nwhile n < 3 → B", 5, "no step in this loop changes what it tests"),
        ("## A\non_error → Nobody", 2, "no step is named `Nobody`"),
        ("## A\n[[Nowhere]]", 2, "no workflow is named `Nowhere`"),
        ("## A\n$ echo {{ no.thing }}", 3, "`no`"),
        ("## A\n```python run\nprint(1)\n```", 2, "only shell commands"),
        ("## A\nx → flow.md", 2, "would replace the workflow itself"),
        ("## A\n[[child]](a: 1)\n[[child]](a: 2)", 3, "a step runs one workflow"),
        ("---\ntitle: T\n## A", 1, "never closed"),
        ("$ true\n## A", 1, "this command is in no step"),
        ("## A\n```\nopen\n\n## B", 2, "never closed"),
        ("---\nparameters: [\n---\n## A", 2, "not valid YAML"),
        ("---\noutputs: [zed]\n---\n## A\nx → y", 2, "no step gives `zed`"),
        ("Only prose.", 1, "has no steps"),
        ("## A [on_error:: hlat]", 1, "did you mean `halt`?"),
    ] {
        sandbox.document(text).validate_document().exits(2).says(message).says(&format!("flow.md:{line}:"));
    }
    sandbox
        .document("## A\n[[self]]")
        .validate_document()
        .exits(2)
        .says("cycle: flow.md -> self.md -> flow.md");
}

#[test]
fn all_problems_are_reported_at_once() {
    let sandbox = Sandbox::embedded();
    sandbox.document(
        "## A @x @y\nIf ok → Gone\n```session-toon\nexecution[2{phase}:\n a\n```\n## B\non_error → Lost\n",
    );
    let report: Value =
        serde_json::from_str(&sandbox.wf(&["validate", "flow.md", "--json"]).exits(2).stdout).unwrap();
    let places = report[0]["diagnostics"]
        .as_array()
        .unwrap()
        .iter()
        .map(|found| format!("{}:{}", found["severity"].as_str().unwrap(), found["line"]));
    assert_eq!(places.collect::<Vec<_>>(), ["error:1", "error:2", "error:8", "warning:1", "warning:4"]);
}

#[test]
fn likely_slips_are_warned_of() {
    let sandbox = Sandbox::embedded();
    for (text, warning) in [
        ("## A\nx → cleaned\n## B\ncleand → y", "did you mean `cleaned`?"),
        ("## A\nrows.csv → y", "there is no file `rows.csv`"),
        ("## A\nWrite of {{ no.thing }}.", "nothing is named `no.thing`"),
        ("## A\nx → n\nWhen n > 1 → B\n## B", "runs in any case"),
        ("## A\nIf it rains:\n→ B\n## B", "runs in any case"),
        ("## Deploy!", "would not halt"),
        ("## A\n##B", "this is no heading"),
        ("## A\nx → score\nIf scroe > 3 → B\n## B", "a model judges it"),
        ("## A\nWrite.\n## Summary\nIt went well.", "`Summary` is taken for a text about the workflow"),
        ("---\nparams: {a: 1}\n---\n## A", "did you mean `parameters`?"),
    ] {
        sandbox.document(text).validate_document().exits(0).says(warning);
    }
}

#[test]
fn an_agent_needs_a_definition_or_a_stand_in() {
    let mut sandbox = Sandbox::embedded();
    let model = model::obliging(&mut sandbox);
    sandbox
        .document("## Validate @cart-service\nCheck it.\n")
        .validate_document()
        .exits(0)
        .says("warning: no agent is named `cart-service`");
    sandbox
        .run_document(&[])
        .exits(2)
        .says("error: no agent is named `cart-service`")
        .says("--default-agent");
    sandbox
        .run_document(&["--default-agent", "nobody"])
        .exits(2)
        .says("--default-agent: no agent is named `nobody`");
    assert!(model.requests().is_empty());
    sandbox
        .file(".wf/agents/helper.md", "You help out.")
        .run_document(&["--default-agent", "helper"])
        .exits(0)
        .lacks("warning");
    let session = sandbox.sessions(&[]).remove(0);
    assert_eq!((&session["agent"], &session["ran_as"]), (&json!("cart-service"), &json!("helper")));
    sandbox.wf(&["resume", "last", "--reload", "--from-task", "validate"]).exits(0);
    assert!(
        model::bodies(&model).iter().map(|body| body.to_string().contains("You help out.")).eq([true, true])
    );
}

#[test]
fn a_document_reads_the_same_however_it_is_saved() {
    let text = "---\nparameters: {n: 2}\n---\n# T\n## Double\nn → twice::Integer\n```sh run\necho $((n * 2))\n```\n## Tell\ntwice → told\n```sh run\ncat\n```";
    let utf16: Vec<u8> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [
        text.into(),
        format!("\u{feff}{}\r\n", text.replace('\n', "\r\n")).into_bytes(),
        format!("\n\n{}", text.replace('→', "->")).into(),
        utf16,
    ] {
        let sandbox = Sandbox::embedded();
        sandbox.bytes("flow.md", &bytes);
        for _ in 0..2 {
            assert_eq!(sandbox.run_document(&[]).lacks("warning").json(), json!({"twice": 4, "told": "4"}));
        }
        std::fs::remove_dir_all(sandbox.project().join(".wf")).unwrap();
        assert_eq!(sandbox.sessions(&[]).len(), 4);
    }
}
