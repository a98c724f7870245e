//! Seeded property tests of Markdown and graph packages. `WF_FUZZ_SECONDS` lets the two that look for panics go on.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use fastrand::Rng;
use serde_json::{Value, json};
use wf_workflow::markdown::markers::{self, Addition};

use crate::mutations::damage;

const LINES: &str = "\
## A|## B @x #y !|### C ?|# Title|## A|#### D timeout:1s|## &E -> e|## F (parallel)|## G [type:: ralph]|## Summary|## Validation|B\n--|T\n==|\
a → b|b, c? -> d::X[]|b → b|→ c::Boolean, n|d → B|Takes a → creates:|- e|- `true` passes|x.md → y.md|a → [[other]] → e|[[other]](a: 1)|\
If c → B|If n > 1 → A, C|If it rains → skip to C|Otherwise → stop|Otherwise → D|while n < 3 → A|while unsure → C max:2|on_error → D|on_error → B|\
```|```sh run\necho $a {{ b }}\n```|~~~\n## Hidden\n~~~|```session-toon\nexecution[1]{phase,status}:\n A,ok\n```|    indented|> [!gate] Sure?|> quote|\
---|<div>|<!-- open|-->|**e** {{ a }} é||||  - deep|1. item";

fn document(random: &mut Rng) -> String {
    let lines: Vec<&str> = LINES.split('|').collect();
    let head = ["", "", "", "---\ntype: workflow\n---\n", "---\nparameters: {a: 1, n: integer}\n---\n"]
        [random.usize(..5)];
    let body: Vec<&str> = (0..random.usize(1..25)).map(|_| lines[random.usize(..lines.len())]).collect();
    format!("{head}## A\n{}{}", body.join("\n"), if random.bool() { "\n" } else { "" })
}

/// `usual` rounds, or as many as fit in the time that is asked for.
fn fuzz(usual: u64, mut round: impl FnMut(&mut Rng)) {
    let (began, seconds) =
        (Instant::now(), std::env::var("WF_FUZZ_SECONDS").ok().map(|seconds| seconds.parse().unwrap()));
    let goes_on =
        |seed: &u64| seconds.map_or(*seed < usual, |seconds| began.elapsed() < Duration::from_secs(seconds));
    let rounds = (0..).take_while(goes_on).map(|seed| round(&mut Rng::with_seed(seed))).count();
    println!("{rounds} rounds");
}

/// Whether it is valid.
fn loads_or_is_explained(file: &Path, shown: &str) -> bool {
    let root = file.parent().unwrap();
    let loading = || {
        wf_workflow::load(file, root, Default::default()).map_or_else(
            |problems| (false, problems.to_string()),
            |loaded| (true, loaded.warnings.to_string()),
        )
    };
    let (is_valid, told) =
        std::panic::catch_unwind(loading).unwrap_or_else(|_| panic!("it panics on:\n{shown}"));
    assert!(is_valid || told.contains("error"), "{shown}");
    is_valid
}

#[test]
fn a_damaged_document_loads_or_is_explained() {
    let (folder, mut valid) = (tempfile::TempDir::new().unwrap(), 0);
    fs::write(folder.path().join("other.md"), "## O\na → e\n").unwrap();
    fuzz(1500, |random| {
        let text = (0..random.usize(..3)).fold(document(random), |text, _| damage(&text, random));
        fs::write(folder.path().join("flow.md"), &text).unwrap();
        valid += usize::from(loads_or_is_explained(&folder.path().join("flow.md"), &text));
    });
    assert!(valid > 100, "only {valid} were valid");
}

/// Puts some part of `value`, or some other value, in the place of another part.
fn shuffle(value: &mut Value, random: &mut Rng) {
    fn pointers(value: &Value, at: String, all: &mut Vec<String>) {
        value
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(key, inner)| pointers(inner, format!("{at}/{key}"), all));
        value
            .as_array()
            .into_iter()
            .flatten()
            .enumerate()
            .for_each(|(index, inner)| pointers(inner, format!("{at}/{index}"), all));
        all.push(at);
    }
    let mut all = Vec::new();
    pointers(value, String::new(), &mut all);
    let [from, to] = [(); 2].map(|()| &all[random.usize(..all.len())]);
    let others = [
        json!(null),
        json!(""),
        json!([]),
        json!(-1),
        json!("../é"),
        json!({"var": []}),
        json!({"/": [1, 0]}),
    ];
    *value.pointer_mut(to).unwrap() = if random.u8(..4) > 0 {
        value.pointer(from).unwrap().clone()
    } else {
        random.choice(others).unwrap()
    };
}

#[test]
fn a_damaged_package_loads_or_is_explained() {
    let (example, folder) = (
        Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/triage")),
        tempfile::TempDir::new().unwrap(),
    );
    let paths = [example.to_owned(), example.join("steps")]
        .into_iter()
        .flat_map(|folder| folder.read_dir().unwrap())
        .map(|entry| entry.unwrap().path());
    let mut files: Vec<(PathBuf, String)> = paths
        .filter_map(|path| {
            Some((path.strip_prefix(example).ok()?.to_owned(), fs::read_to_string(&path).ok()?))
        })
        .collect();
    files.sort();
    let mut valid = 0;
    fuzz(600, |random| {
        let (mut zip, damaged) =
            (zip::ZipWriter::new(std::io::Cursor::new(Vec::new())), random.usize(..files.len()));
        let mut shown = String::new();
        for (index, (path, text)) in files.iter().enumerate() {
            let is_hit = index == damaged || (path.ends_with("workflow.graph.json") && random.bool());
            let text = match serde_json::from_str::<Value>(text) {
                _ if !is_hit => text.clone(),
                Ok(mut value) if random.u8(..4) > 0 => (shuffle(&mut value, random), value.to_string()).1,
                _ => damage(text, random),
            };
            shown += if is_hit { &text } else { "" };
            zip.start_file(
                path.to_str().unwrap(),
                zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored),
            )
            .unwrap();
            std::io::Write::write_all(&mut zip, text.as_bytes()).unwrap();
        }
        let mut bytes = zip.finish().unwrap().into_inner();
        for _ in 0..random.usize(..12).saturating_sub(8) {
            let at = bytes.len() - 1 - random.usize(..800);
            bytes[at] = random.u8(..);
        }
        fs::write(folder.path().join("pack.bmad"), bytes).unwrap();
        valid += usize::from(loads_or_is_explained(&folder.path().join("pack.bmad"), &shown));
    });
    assert!(valid > 50, "only {valid} were valid");
}

#[test]
fn removing_the_added_markers_gives_back_the_original_bytes() {
    let added =
        regex::Regex::new(r"```session-toon\r?\nexecution\[1\]\{added,note\}:\r?\n[^\n]*\n```").unwrap();
    let mut placed = 0;
    fuzz(1500, |random| {
        let original =
            damage(&document(random), random).replace('\n', if random.bool() { "\n" } else { "\r\n" });
        let (mut text, mut notes) = (original.clone(), Vec::new());
        for _ in 0..random.usize(1..4) {
            let mut addition = |_| Addition {
                heading: (random.choice(["A", "B", "C", "Summary"]).unwrap().into(), random.usize(..5) / 4),
                fields: [
                    ("added".into(), true.into()),
                    ("note".into(), damage("a\n```\n## b, \"c\"\r", random).into()),
                ]
                .into(),
            };
            let additions = [0, 1].map(&mut addition);
            let homeless;
            (text, homeless) = markers::add(&text, &additions);
            notes.extend(
                (0..2)
                    .filter(|index| !homeless.contains(index))
                    .map(|index| additions[index].fields["note"].to_string()),
            );
        }
        let records = markers::read("".as_ref(), &text)
            .records
            .into_iter()
            .filter(|record| record.contains_key("added"));
        let mut read: Vec<String> = records.map(|record| record["note"].to_string()).collect();
        [&mut read, &mut notes].into_iter().for_each(|all| all.sort());
        assert_eq!(read, notes, "{text}");
        placed += notes.len();
        while let Some(found) = added.find_iter(&text).last() {
            // Each is whole lines. At the end of a file with no final newline, the line break before it is its own.
            let line_end = if found.as_str().contains("toon\r") { 2 } else { 1 };
            let range = if found.end() == text.len() {
                found.start() - line_end..found.end()
            } else {
                found.start()..found.end() + line_end
            };
            text.replace_range(range, "");
        }
        assert_eq!(text, original);
    });
    assert!(placed > 1000, "only {placed} were placed");
}
