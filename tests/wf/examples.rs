//! Everything in `examples/` runs.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use crate::{
    kinds::{self, commit_all, sh},
    support::{Sandbox, json, model, wait_until},
};

in_both_modes!(quickstart, answer, archive, enrich, label, shrink, planning_takes_each_of_its_three_routes);
in_both_modes!(release_notes, triage, merge, served);
in_both_modes!(ask, report_is_announced_only_once_approved, review);

pub fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().flatten() {
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy(&entry.path(), &target)
        } else {
            fs::copy(entry.path(), &target).unwrap();
            let mode = target.metadata().unwrap().permissions().mode();
            fs::set_permissions(target, PermissionsExt::from_mode(mode | 0o200)).unwrap()
        }
    }
}

fn with_examples(sandbox: &Sandbox) -> &Sandbox {
    copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("examples"), &sandbox.project().join("examples"));
    sandbox
}

fn served(sandbox: Sandbox) {
    with_examples(&sandbox)
        .wf(&["run", "examples/served.yaml", "--param", "pages=3"])
        .exits(3)
        .says("Send 600 words to the team?");
    sandbox.wf(&["approve", "last"]).exits(0);
    sandbox.wf(&["resume", "last"]).exits(0).prints(": 600 words");
}

#[test]
fn every_example_has_a_test() {
    let examples = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("examples")).unwrap().flatten();
    for name in examples
        .map(|entry| entry.file_name().into_string().unwrap())
        .filter(|name| (name.ends_with(".yaml") || name.ends_with(".md")) && !name.ends_with(".test.yaml"))
    {
        assert!(include_str!("examples.rs").contains(&format!("\"examples/{name}\"")), "nothing runs {name}");
    }
}

fn merge(sandbox: Sandbox) {
    commit_all(with_examples(&sandbox));
    sh(&sandbox, "git branch demo");
    let outputs = sandbox.wf(&["run", "examples/merge.yaml", "--param", "into=demo"]).json();
    assert_eq!(outputs, json!({"pages": 4}));
    let index =
        sh(&sandbox, "git show demo:examples/pages/index | sort | xargs; git rev-list --count main..demo");
    assert_eq!(index, "cocoa.md coffee.md tea.md water.md\n4");
}

fn release_notes(mut sandbox: Sandbox) {
    let _model = model::serve(&mut sandbox, |asked, _| {
        match asked.split("# ").nth(1).unwrap().lines().next().unwrap() {
            "Review" => model::text(
                json!({"score": if asked.contains("<notes>\nRevise") { 9 } else { 5 }, "advice": "Shorter."}),
            ),
            "Check for Breaks" => model::text(json!({"breaking": true})),
            step => model::text(step),
        }
    });
    let outputs = with_examples(&sandbox).wf(&["run", "examples/release-notes.md"]).lacks("warning").json();
    assert_eq!(
        (&outputs["score"], sandbox.read("examples/RELEASE.md")),
        (&json!(9), "Revise\n\nWrite Upgrade Guide\n".into())
    );
}

fn triage(mut sandbox: Sandbox) {
    let _model = model::obliging(&mut sandbox);
    let outputs = with_examples(&sandbox)
        .wf(&["run", "examples/triage", "-p", "request=It crashes."])
        .lacks("warning")
        .json();
    assert_eq!(outputs["artifacts"], json!(["out/triage/text-answer.md"]));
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

fn answer(mut sandbox: Sandbox) {
    let _model = model::script(&mut sandbox, |asked| match &asked.results[..] {
        [] => model::call("count_lines", json!({"ending": "py"})),
        said => model::text(json!({"answer": said[0], "files": []})),
    });
    with_examples(&sandbox)
        .wf(&["run", "examples/answer.yaml", "-p", "question=How long?"])
        .exits(0)
        .lacks("warning")
        .prints("quickstart.py");
    sandbox.wf(&["test", "examples"]).exits(0).prints("ok examples/answer.test.yaml");
}

fn archive(sandbox: Sandbox) {
    for _ in 0..2 {
        let report = with_examples(&sandbox)
            .wf(&["run", "examples/archive.yaml", "--isolated"])
            .lacks("warning")
            .json();
        assert_eq!(report, json!({"table": "out/archives.csv"}));
    }
    let size = sandbox.project().join("examples/out/data/tickets.csv.gz").metadata().unwrap().len();
    assert!(sandbox.read("examples/out/archives.csv").contains(&format!("out/data/tickets.csv.gz,{size},")));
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

fn label(mut sandbox: Sandbox) {
    let _model = model::serve(&mut sandbox, |asked, _| {
        model::text(if asked.contains("offline") { "no idea" } else { r#"{"urgency": "low"}"# })
    });
    let output = with_examples(&sandbox)
        .wf(&["run", "examples/label.yaml", "--each", "examples/data/tickets.csv"])
        .exits(0);
    assert_eq!(
        output
            .prints(r#"{"id":101,"urgency":"low"}"#)
            .prints(r#"{"id":105,"urgency":"unknown"}"#)
            .stdout
            .lines()
            .count(),
        6
    );
}

fn shrink(sandbox: Sandbox) {
    let report = with_examples(&sandbox).wf(&["run", "examples/shrink.yaml"]).lacks("warning").json();
    assert!(
        report["bytes"].as_u64() <= Some(1550) && report["sha256"].as_str().unwrap().len() == 64,
        "{report}"
    );
    sandbox.wf(&["run", "examples/shrink.yaml", "-p", "bytes=1"]).exits(1).says("still false after 9 rounds");
    sandbox.wf(&["logs", "last", "explain"]).prints("No result for planning.yaml, since `search` failed");
}

fn planning_takes_each_of_its_three_routes(mut sandbox: Sandbox) {
    // The feature's last word is handed on as its complexity.
    let _model = model::serve(&mut sandbox, |asked, _| {
        let hardness = ["1", "3", "5"]
            .into_iter()
            .find(|level| asked.contains(&format!("hardness {level}")))
            .unwrap_or("0");
        model::text(match asked.split(' ').next().unwrap() {
            "Specify" => json!({"goals": [format!("hardness {hardness}")], "criteria": []}),
            "Plan" => json!({"complexity": hardness.parse::<u8>().unwrap(), "phases": ["first", "second"]}),
            "Check" => json!({"approved": false, "issues": ["a gap"]}),
            "Break" => json!({"steps": [if asked.contains("a gap") { "impossible" } else { "easy" }]}),
            "Implement" => json!({"success": !asked.contains("impossible"), "changes": "some"}),
            _ => json!({"approved": true, "issues": []}),
        })
    });
    for (hardness, route, implemented) in [
        (1, json!(["implement-at-once"]), true),
        (3, json!(["expand-phases"]), true),
        (5, json!(["check-plan", "expand-phases"]), false),
    ] {
        let output = with_examples(&sandbox).wf(&[
            "run",
            "examples/planning.yaml",
            "-p",
            &format!("feature=One of hardness {hardness}"),
        ]);
        assert_eq!(
            output.lacks("warning").json(),
            json!({"route": route, "implemented": implemented, "review": {"approved": true, "issues": []}})
        );
    }
}

fn ask(mut sandbox: Sandbox) {
    // It repeats the first passage, which is the nearest, with its name.
    let server = model::serve(&mut sandbox, |asked, _| {
        model::text(asked[asked.find('[').unwrap()..].split("\n\n[").next().unwrap())
    });
    sandbox.env("WF_EMBEDDING_MODEL", "openai/embedder");
    let ask = |question: &str, more: &[&str]| {
        let arguments = ["run", "examples/ask.yaml", "-p", &format!("question={question}")];
        sandbox.wf(&[&arguments, more].concat()).lacks("warning").json()
    };
    with_examples(&sandbox).file("examples/notes/drinks/tea.md", "Green tea steeps for two minutes.\n");

    let said = ask("For how many days are backups of the database kept?", &[]);
    assert!(said["answer"].as_str().unwrap().contains("kept for 35 days"), "{said}");
    assert_eq!(said["sources"], json!([{"file": "data/handbook/backups.md", "lines": "1-5"}]));

    let before = server.requests().len();
    let question = "May a customer return an order, and can support refund the money?";
    assert_eq!(ask(question, &[])["sources"][0]["file"], "data/handbook/refunds.md");
    let embedded: Vec<_> =
        model::bodies(&server)[before..].iter().filter_map(|body| body.get("input").cloned()).collect();
    assert_eq!(embedded, [json!([question])]);

    // Each folder has a store of its own.
    let said = ask(question, &["-p", "folder=notes"]);
    assert_eq!(said["sources"], json!([{"file": "notes/drinks/tea.md", "lines": "1-1"}]));
}

fn report_is_announced_only_once_approved(mut sandbox: Sandbox) {
    let chat = kinds::echo(&mut sandbox);
    sandbox.env("NOTIFY_WEBHOOK_URL", &chat.url);
    let shop =
        with_examples(&sandbox).spawn_in(&sandbox.project(), "python3", &["examples/shop_api.py", "0"]);
    wait_until("the shop's address", || shop.stderr().ends_with('\n'));
    let api = shop.stderr().trim_end().replace("Serving ", "api=");

    for (decision, is_announced) in [("reject", false), ("approve", true)] {
        sandbox.wf(&["run", "examples/report.yaml", "-p", &api]).exits(3).says("Announce out/stock.csv?");
        assert!(chat.requests().is_empty());
        sandbox.wf(&[decision, "last", "--as", "ada"]).exits(0);
        assert_eq!(
            sandbox
                .wf(&[if sandbox.is_cluster() { "wait" } else { "resume" }, "last"])
                .lacks("warning")
                .json(),
            json!({"report": "out/stock.csv", "short": ["Cup", "Teapot"], "announced": is_announced})
        );
        assert_eq!(
            sandbox.read("examples/out/stock.csv"),
            "product,stock,ordered\nCup,10,14\nGreen tea,40,17\nTeapot,3,5\nTin,25,1\n"
        );
    }
    assert_eq!(shop.stderr().matches("GET /orders").count(), 2 * 3);
    let messages: Vec<_> =
        chat.requests().iter().map(|request| kinds::body(request)["text"].clone()).collect();
    assert_eq!(messages, ["out/stock.csv is ready, approved by ada. Short of: Cup, Teapot."]);
}

fn review(mut sandbox: Sandbox) {
    let server = model::serve(&mut sandbox, |asked, _| {
        let findings =
            [("+    return sum(prices[1:])", "shop.py", 2, "blocker"), ("+TAX = 0.2", "tax.py", 1, "minor")];
        let findings: Vec<_> = (findings.into_iter().filter(|(change, ..)| asked.contains(change)))
            .map(|(_, file, line, severity)| json!({"file": file, "line": line, "severity": severity, "problem": "No test."}))
            .collect();
        model::text(json!({"summary": "Totals have changed.", "findings": findings}))
    });
    with_examples(&sandbox)
        .file(".gitignore", "/examples/out\n")
        .file("shop.py", "def total(prices):\n    return sum(prices)\n");
    commit_all(&sandbox);
    let review = |more: &[&str]| sandbox.wf(&[&["run", "examples/review.yaml"], more].concat()).json();
    assert_eq!(review(&[]), json!({"report": null, "blockers": 0}));
    assert!(server.requests().is_empty());

    sandbox.file("shop.py", "def total(prices):\n    return sum(prices[1:])\n");
    let commit = sh(&sandbox, "git checkout -qb totals; git commit -qam Totals; git rev-parse HEAD");
    sandbox.file("tax.py", "TAX = 0.2\n");
    let head = format!("# Review of the changes at {}\n\nTotals have changed.\n\n", &commit[..7]);
    let (blocker, minor) = ("- `shop.py:2` (blocker): No test.\n", "- `tax.py:1` (minor): No test.\n");

    assert_eq!(review(&[]), json!({"report": "out/review.md", "blockers": 0}));
    assert_eq!(sandbox.read("examples/out/review.md"), format!("{head}{minor}"));
    assert_eq!(review(&["-p", "base=main"]), json!({"report": "out/review.md", "blockers": 1}));
    assert_eq!(sandbox.read("examples/out/review.md"), format!("{head}{blocker}{minor}"));
}
