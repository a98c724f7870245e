//! Every workflow in the README and the manual is valid, every link leads somewhere, and the tutorial works as it is written.

use std::{fs, path::Path};

use crate::support::{Sandbox, own_servers::in_repository};

in_both_modes!(the_tutorial_works);

/// A block is a file that its first line names, or commands, or what those have printed.
fn the_tutorial_works(mut sandbox: Sandbox) {
    let folder = Path::new(Sandbox::WF).parent().unwrap().display();
    sandbox.env("PATH", &format!("{folder}:{}", std::env::var("PATH").unwrap())).start_nodes();
    let (page, mut printed) = (fs::read_to_string(in_repository("docs/tutorial.md")).unwrap(), String::new());
    let blocks = regex::Regex::new(r"(?s)```(\w+)\n(.*?)```").unwrap();
    for (_, [language, block]) in blocks.captures_iter(&page).map(|found| found.extract()) {
        match language {
            "sh" => {
                printed = sandbox.spawn_in(&sandbox.project(), "bash", &["-ec", block]).wait().exits(0).stdout
            }
            "text" => assert!(printed.contains(block), "expected:\n{block}\nin:\n{printed}"),
            "csv" => _ = sandbox.file("tickets.csv", block),
            _ => _ = sandbox.file(&block.lines().next().unwrap()[2..], block),
        }
    }
    // Two rows, three tries of the third, and one more after the fix.
    assert_eq!(sandbox.wf(&["status", "tickets", "--json"]).json()["usage"]["calls"], 6);
}

#[test]
fn every_link_leads_to_a_file_and_its_heading() {
    let links = regex::Regex::new(r"\]\(([\w./-]*)(?:#([\w-]+))?\)").unwrap();
    let code = regex::Regex::new(r"(?s)````.*?````|```.*?```|`[^`\n]*\]\([^`\n]*\)`").unwrap();
    let pages = fs::read_dir(in_repository("docs")).unwrap().flatten().map(|entry| entry.path());
    let mut broken = Vec::new();
    for page in pages.filter(|page| !page.ends_with("ui.png")).chain([in_repository("README.md")]) {
        for link in links.captures_iter(&code.replace_all(&fs::read_to_string(&page).unwrap(), "")) {
            let target =
                if link[1].is_empty() { page.clone() } else { page.parent().unwrap().join(&link[1]) };
            let has_heading = |anchor: regex::Match<'_>| {
                fs::read_to_string(&target).unwrap().lines().filter(|line| line.starts_with('#')).any(
                    |line| {
                        let words = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
                        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
                            == anchor.as_str()
                    },
                )
            };
            if !target.exists() || !link.get(2).is_none_or(has_heading) {
                broken.push(format!("{}: {}", page.display(), &link[0]));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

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
