//! Everything in `examples/` runs.

use std::{fs, path::Path};

use crate::support::{Sandbox, json, model};

in_both_modes!(quickstart, enrich);

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().flatten() {
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy(&entry.path(), &target)
        } else {
            _ = fs::copy(entry.path(), target).unwrap()
        }
    }
}

fn with_examples(sandbox: &Sandbox) -> &Sandbox {
    copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("examples"), &sandbox.project().join("examples"));
    sandbox
}

#[test]
fn every_example_has_a_test() {
    let examples = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("examples")).unwrap().flatten();
    for name in
        examples.map(|entry| entry.file_name().into_string().unwrap()).filter(|name| name.ends_with(".yaml"))
    {
        assert!(include_str!("examples.rs").contains(&format!("\"examples/{name}\"")), "nothing runs {name}");
    }
}

fn quickstart(sandbox: Sandbox) {
    let report = with_examples(&sandbox).wf(&["run", "examples/quickstart.yaml"]).json();
    assert!(report["files"].as_u64() > Some(3), "{report}");
    sandbox
        .file("src/a b.py", "# one\n\nx = 1\ny = 2\n")
        .file("src/.hidden/c.py", "z = 3\n")
        .file("src/notes.txt", "text\n");
    let report =
        sandbox.wf(&["run", "examples/quickstart.yaml", "-p", "folder=../src", "-p", "pattern=*.py"]).json();
    assert_eq!(
        report,
        json!({"files": 1, "lines": {"code": 2, "comment": 1, "blank": 1}, "largest": {"../src/a b.py": 2}})
    );
}

fn enrich(mut sandbox: Sandbox) {
    let _model = model::serve(&mut sandbox, |asked, _| match asked.contains("offline") {
        true => model::text(r#"{"topic": "billing", "urgency": "high"}"#),
        false => model::text(r#"{"topic": "other", "urgency": "low"}"#),
    });
    let arguments = [
        "run",
        "examples/enrich.yaml",
        "--param",
        "tickets=@examples/data/tickets.csv",
        "--model",
        "claude-haiku",
    ];
    assert_eq!(
        with_examples(&sandbox).wf(&arguments).json(),
        json!({"by_topic": {"other": 5, "billing": 1}, "urgent": [105]})
    );
}
