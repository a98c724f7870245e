//! Large graphs: every task runs once, and after its parents.

use std::collections::HashMap;

use crate::support::{Sandbox, Value, json};

in_both_modes!(each_task_runs_once_and_after_its_parents);

/// A generated graph, and those in `$WF_TEST_CORPUS/dags` if that is set. Each is `{tasks: [{id, parents}]}`.
fn graphs() -> Vec<Value> {
    let mut random = fastrand::Rng::with_seed(1);
    let task = |index: usize| {
        let parents: std::collections::BTreeSet<_> =
            (0..random.usize(..4).min(index)).map(|_| format!("t.{}", random.usize(..index))).collect();
        json!({"id": format!("t.{index}"), "parents": parents})
    };
    let generated = json!({"tasks": (0..600).rev().map(task).collect::<Vec<_>>()});
    let corpus = std::env::var_os("WF_TEST_CORPUS")
        .map(|corpus| std::fs::read_dir(std::path::Path::new(&corpus).join("dags")).unwrap());
    let files = corpus
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| path.extension().is_some_and(|end| end == "json"));
    files
        .map(|file| serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap())
        .chain([generated])
        .collect()
}

fn each_task_runs_once_and_after_its_parents(sandbox: Sandbox) {
    sandbox.file(
        "lib.py",
        r#"
        import os

        def visit(name):
            with open(os.environ["SCRATCH"] + "/ledger", "a") as ledger:
                ledger.write(name + "\n")
    "#,
    );
    for graph in graphs() {
        let tasks = graph["tasks"].as_array().unwrap();
        let declare = |task: &Value| json!({"id": task["id"], "depends_on": task["parents"], "function": "lib:visit", "inputs": {"name": task["id"]}});
        sandbox
            .flow(&json!({"tasks": tasks.iter().map(declare).collect::<Vec<_>>()}).to_string())
            .run()
            .exits(0);

        let ledger = sandbox.ledger();
        let order: HashMap<&str, usize> = ledger.iter().map(String::as_str).zip(0..).collect();
        assert_eq!((ledger.len(), order.len()), (tasks.len(), tasks.len()), "{}", graph["name"]);
        for task in tasks {
            let position = |id: &Value| order[id.as_str().unwrap()];
            assert!(
                task["parents"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .all(|parent| position(parent) < position(&task["id"])),
                "{task}"
            );
        }
        std::fs::remove_file(sandbox.scratch("ledger")).unwrap();
    }
}
