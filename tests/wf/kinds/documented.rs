//! The manual has an entry for every kind that names all its fields, and each entry's example gives what it says.

use std::fs;

use wf_workflow::kinds::{Field, InputKind, Kind, OutputKind, Shape};

use super::{commit_all, echo, pdf, sh, sqlite};
use crate::support::{Sandbox, assert_subset, json, model, own_servers::in_repository};

in_both_modes!(the_examples_of_inputs_run, the_examples_of_outputs_run);

const WIKI_SERVER: &str = r#"
    import json, sys
    for request in map(json.loads, sys.stdin):
        params = request.get("params", {})
        if request["method"] == "initialize":
            result = {"protocolVersion": params["protocolVersion"], "capabilities": {"resources": {}}, "serverInfo": {"name": "s", "version": "1"}}
        elif request["method"] == "resources/read":
            result = {"contents": [{"uri": params["uri"], "text": "All about " + params["uri"].split("/")[-1]}]}
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"#;

/// Each kind's name, and its text.
fn entries(page: &str) -> Vec<(String, String)> {
    let text = fs::read_to_string(in_repository(page)).unwrap();
    let each = text
        .split("\n### `")
        .skip(1)
        .map(|entry| entry.split("\n## ").next().unwrap().split_once('`').unwrap());
    each.map(|(name, text)| (name.to_owned(), text.to_owned())).collect()
}

fn block<'t>(entry: &'t str, language: &str) -> Option<&'t str> {
    entry.split_once(&format!("```{language}\n"))?.1.split("```").next()
}

fn field_names(fields: &[Field]) -> Vec<&'static str> {
    let inner = |field: &Field| {
        if let Shape::Record(inner) | Shape::Records(inner) = field.shape {
            field_names(inner)
        } else {
            Vec::new()
        }
    };
    fields.iter().flat_map(|field| [vec![field.name], inner(field)].concat()).collect()
}

fn check_page<K: Kind>(page: &str, own: &[&str], count: usize) {
    let entries = entries(page);
    let names = own.iter().copied().chain(K::ALL.iter().map(|kind| kind.name()));
    assert_eq!((names.clone().count(), entries.len()), (count, count));
    for name in names {
        let (_, entry) = entries
            .iter()
            .find(|(known, _)| known == name)
            .unwrap_or_else(|| panic!("{page} has no `{name}`"));
        assert!(
            block(entry, "yaml").is_some_and(|example| example.contains(&format!("type: {name}"))),
            "`{name}` has no example"
        );
    }
    // Some are explained once for a group of kinds, or for both pages.
    let manual = ["docs/inputs.md", "docs/outputs.md", "docs/failures.md"]
        .map(|page| fs::read_to_string(in_repository(page)).unwrap())
        .concat();
    let words: Vec<&str> = manual
        .split('`')
        .skip(1)
        .step_by(2)
        .flat_map(|code| code.split(|c: char| !c.is_alphanumeric() && c != '_'))
        .collect();
    for kind in K::ALL {
        field_names(kind.fields())
            .iter()
            .chain(kind.gives())
            .for_each(|field| assert!(words.contains(field), "`{field}` of `{}`", kind.name()));
    }
}

#[test]
fn every_kind_has_an_entry_with_an_example() {
    check_page::<InputKind>(
        "docs/inputs.md",
        &["literal", "parameter", "task_output", "expression", "file"],
        34,
    );
    check_page::<OutputKind>("docs/outputs.md", &["data", "file"], 34);
}

fn run_page(mut sandbox: Sandbox, page: &str) {
    let _api = echo(&mut sandbox);
    let _model = model::script(&mut sandbox, |asked| match asked.text {
        "What is in the notes?" if asked.results.is_empty() => {
            model::call("read", json!({"path": "notes/tea.md"}))
        }
        "Is seven prime?" => model::text(
            "<thinking>1. Read it\n2. Answer it\nConfidence: 0.9</thinking>\nYou said: Is seven prime?",
        ),
        text => model::text(format!("You said: {text}")),
    });
    sandbox.env("APP_REGION", "north").env("API_TOKEN", "token-of-the-manual");
    sandbox
        .file("notes/tea.md", "Green tea steeps for two minutes.\n")
        .file("notes/cats.md", "Cats sleep all day.\n");
    sandbox
        .file("src/shop.py", "def total(prices):\n    return sum(prices)\n")
        .file("wiki_server.py", WIKI_SERVER);
    sandbox.bytes("terms.pdf", &pdf("Pay within 30 days")).bytes("logo.png", b"\x89PNG\r\n\x1a\n");
    sqlite(
        &sandbox,
        "CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT); INSERT INTO customers VALUES (1, 'Ada'), (2, 'Grace');",
    );
    commit_all(&sandbox);
    for (name, entry) in entries(page) {
        println!("{name}");
        sandbox
            .file("wf.toml", block(&entry, "toml").unwrap_or_default())
            .flow(block(&entry, "yaml").unwrap());
        assert_eq!(sandbox.wf(&["validate", "flow.yaml"]).exits(0).stderr, "");
        let mut output = sandbox.run();
        if let Some(commands) = block(&entry, "sh") {
            output.exits(3);
            sh(&sandbox, commands);
            output = sandbox.wf(&["resume"]);
        }
        assert_subset(&output.json(), serde_json::from_str(block(&entry, "json").unwrap()).unwrap());
    }
}

fn the_examples_of_inputs_run(sandbox: Sandbox) {
    run_page(sandbox, "docs/inputs.md");
}

fn the_examples_of_outputs_run(sandbox: Sandbox) {
    run_page(sandbox, "docs/outputs.md");
}
