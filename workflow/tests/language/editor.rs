//! The schema for editors agrees with the loader.

use std::{fs, path::Path};

use wf_proto::{ErrorCode, Value};
use wf_workflow::{Schema, editor_schema};

fn check(source: &str) -> Result<(), String> {
    let options = serde_saphyr::options! { strict_booleans: true };
    Schema::new(editor_schema())
        .unwrap()
        .check(&serde_saphyr::from_str_with_options::<Value>(source, options).unwrap())
}

#[test]
fn it_accepts_the_examples_and_the_manual() {
    let texts = |folder: &str, extension: &'static str| {
        let files = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(folder))
            .unwrap()
            .map(|entry| entry.unwrap().path());
        files
            .filter(move |file| file.extension().is_some_and(|end| end == extension))
            .filter(|file| !file.to_string_lossy().ends_with(".test.yaml"))
            .map(|file| fs::read_to_string(file).unwrap())
    };
    let manual: String = texts("docs", "md").collect();
    let blocks =
        manual.split("```yaml\n").skip(1).filter_map(|block| Some(block.split("\n```").next()?.to_owned()));
    for source in texts("examples", "yaml").chain(blocks) {
        assert_eq!(check(&source), Ok(()), "{source}");
    }
    for code in ErrorCode::ALL {
        assert_eq!(check(&format!("tasks: [{{id: a, retry: {{retry_on: {}}}}}]", code.name())), Ok(()));
    }
}

#[test]
fn it_refuses_misspelled_keys() {
    for task in [
        "timeuot: 5",
        "shell: {comand: x}",
        "task: {prompt: {modle: x}}",
        "inputs: {x: {taks: a}}",
        "on_error: ignore",
    ] {
        assert!(check(&format!("tasks: [{{id: a, {task}}}]")).is_err(), "{task}");
    }
}
