//! Every workflow in the README and the manual is valid.

use std::{fs, path::Path};

use crate::support::Sandbox;

#[test]
fn the_markdown_in_the_docs_validates() {
    let (page, sandbox) = (include_str!("../../docs/markdown.md"), Sandbox::embedded());
    let blocks = regex::Regex::new(r"(?s)````markdown\n(.*?)\n````|```markdown\n(.*?)\n```").unwrap();
    assert!(blocks.find_iter(page).count() > 3);
    for (_, [block]) in blocks.captures_iter(page).map(|found| found.extract()) {
        let output = sandbox.bytes("flow.md", block.as_bytes()).wf(&["validate", "flow.md"]);
        assert_eq!((output.code, &*output.stderr), (0, ""), "{block}");
    }
}

#[test]
fn the_yaml_in_the_docs_validates() {
    let (root, sandbox) = (Path::new(env!("CARGO_MANIFEST_DIR")), Sandbox::embedded());
    let pages = fs::read_dir(root.join("docs"))
        .unwrap()
        .flatten()
        .map(|entry| entry.path())
        .filter(|page| page.extension().is_some_and(|end| end == "md"))
        // These need a project around them, and are run.
        .filter(|page| !page.ends_with("inputs.md") && !page.ends_with("outputs.md"))
        .chain([root.join("README.md")]);
    let text: String = pages.map(|page| fs::read_to_string(page).unwrap()).collect();
    let blocks: Vec<&str> =
        text.split("```yaml\n").skip(1).filter_map(|block| block.split("\n```").next()).collect();
    assert!(blocks.len() > 5);
    for block in blocks {
        let output = sandbox.bytes("flow.yaml", block.as_bytes()).wf(&["validate", "flow.yaml"]);
        assert_eq!((output.code, &*output.stderr), (0, ""), "{block}");
    }
}
