//! `If`, `Otherwise` and `while`.

use crate::support::{Sandbox, json, model};

in_both_modes!(an_expression_chooses_a_branch, a_model_judges_any_other_condition, a_loop_repeats_its_steps);

/// What ran, of steps that each note their name. `text` has a step on each line, as `Name | line | line`.
fn ran(text: &str, value: &str) -> String {
    let sandbox = Sandbox::embedded();
    let step = |line: &str| {
        let (name, lines) = line.trim().split_once(" | ").unwrap_or((line.trim(), ""));
        let word = name.trim_start_matches('#').trim();
        match word.starts_with("Group") {
            true => format!("## {word}\n"),
            false => format!(
                "##{}{word}\n{}\n$ note {word}; echo {word}\n",
                if name.starts_with('#') { "# " } else { " " },
                lines.replace(" | ", "\n")
            ),
        }
    };
    sandbox.document(&format!(
        "---\nparameters: {{n: integer}}\n---\n{}",
        text.lines().map(step).collect::<String>()
    ));
    sandbox.run_document(&["-p", &format!("n={value}")]).exits(0).lacks("warning");
    sandbox.noted()
}

#[test]
fn a_branch_takes_its_followers_and_the_next_step_joins() {
    for (text, when_one, when_two) in [
        ("A | If n == 1 → B | Otherwise → D\nB\nC\nD\nE", "A B C E", "A D E"),
        ("A | If n == 1 → B\nB\nC", "A B C", "A C"),
        ("A | If n == 1 → B, C\nB\nC\nD", "A B C D", "A D"),
        ("A | If n == 1 → stop\nB\nC | n → c", "A", "A B C"),
        ("A | If n == 1 → proceed to B | Otherwise → skip to next file\nB\nC", "A B C", "A"),
        ("A | If n == 1 → skip to D\nB\nC\nD", "A D", "A B C D"),
        ("A | If n == 1 → Group | Otherwise → D\nGroup\n#B | n → b\n#C | n → c\nD\nE", "A B C E", "A D E"),
        (
            "A | n → a | If n == 1 → B | Otherwise → C\nB | a → b\nC | a → c\nD | a, b → d\nE | b, c → e\nF | a, b? → f",
            "A B D E F",
            "A C E F",
        ),
        (
            "A | If n > 0 → B | Otherwise → E\nB | If n == 1 → C | Otherwise → D\nC\nD\nE\nF",
            "A B C F",
            "A B D F",
        ),
        ("A | If n > 5 → stop\nB | If not n == 1 → stop\nC", "A B C", "A B"),
        ("A | If n == 2 → B | If n > 0 → C\nB\nC", "A C", "A B"),
    ] {
        assert_eq!([ran(text, "1"), ran(text, "2")], [when_one, when_two], "{text}");
    }
}

fn an_expression_chooses_a_branch(sandbox: Sandbox) {
    sandbox.document(
        r#"
        ## Measure
        size → order
        If order.total > 10 and not rush → Split
        Otherwise → Send
        $ echo "{\"total\": $size}"
        ## Split
        order, rush → way
        $ echo split
        ## Send
        order → way
        $ echo send
        ## Tell
        way → told
        $ cat
        "#,
    );
    for (size, way, decision) in [
        ("size=11", "split", "order.total > 10 and not rush → Split"),
        ("size=9", "send", "otherwise → Send"),
    ] {
        assert_eq!(
            sandbox.run_document(&["-p", size, "-p", "rush=false"]).lacks("warning").json()["told"],
            way
        );
        assert_eq!(sandbox.sessions(&["--phase", "MeasureDecision"]).last().unwrap()["decision"], decision);
    }
    // With its data missing, neither branch is known to be right.
    assert_eq!(
        sandbox.run_document(&["-p", "size=}", "-p", "rush=false"]).says("`Measure` failed").json()["told"],
        json!(null)
    );
}

fn a_model_judges_any_other_condition(mut sandbox: Sandbox) {
    let model = model::serve(&mut sandbox, |asked, _| {
        assert!(asked.contains("holds_1: the tests pass"), "{asked}");
        model::text(json!({"reason": "so it says", "holds_1": !asked.contains("2 failed")}))
    });
    sandbox.document("## Test\nIf the tests pass → Ship\nOtherwise → Report\n$ test -e \"$SCRATCH/fixed\" || { echo 2 failed >&2; false; }\n## Ship\n$ note ship\n## Report\n$ note report\n");
    sandbox.run_document(&[]).exits(0);
    sandbox.open_gate("fixed");
    sandbox.run_document(&[]).exits(0);
    assert_eq!((sandbox.ledger().join(" "), model.requests().len()), ("report ship".into(), 2));
    assert!(
        sandbox.read("flow.md").contains("\"the tests pass: false\",so it says"),
        "{}",
        sandbox.read("flow.md")
    );
    assert_eq!(sandbox.status()["tasks"]["test.judge"]["outputs"]["decision"], "the tests pass: true");
}

fn a_loop_repeats_its_steps(sandbox: Sandbox) {
    for (text, expected) in [
        ("## Add\nn → n\nwhile n < 3 → Add\n$ echo $((n + 1))", json!({"n": 3})),
        (
            "## Check\nwhile n < 3 → Add\n## Add\nn → n\n$ echo $((n + 1))\n## Use\nn → m\n$ cat",
            json!({"n": 3, "m": "3"}),
        ),
        ("## Check\nwhile n < 0 → Add\n## Add\nn → n\n$ echo 9", json!({"n": 0})),
        (
            "## Add\nn → n::Integer\n$ echo $((n + 1))\n## Rate\nn → m\nwhile m < 5 → Add\n$ echo $((n * 2))",
            json!({"n": 3, "m": 6}),
        ),
        (
            "## Rate\nn → ok\nwhile not ok → Add\n$ [ $n = 2 ] && echo true || echo false\n## Add\nn → n\n$ echo $((n + 1))\n## End\n$ echo $n",
            json!({"ok": true, "n": "2", "end": "2"}),
        ),
        ("## Add\nn → n\nwhile n < 5 → Add\n$ [ $n != 2 ]; echo $((n + 1))", json!({"n": 2})),
    ] {
        assert_eq!(sandbox.document(text).run_document(&["-p", "n=0"]).json(), expected, "{text}");
    }
    sandbox
        .document("## Spin !\nn → n\nwhile n < 9 → repeat max:2\n$ note round; echo 1\n")
        .run_document(&["-p", "n=0"])
        .exits(1)
        .says("`n < 9` still holds after 2 more rounds");
    assert_eq!(sandbox.noted(), "round round round");
    assert_eq!(sandbox.arrows("flow.md"), ["Spin --> while n < 9", "while n < 9 -yes-> Spin"]);
}

#[test]
fn a_model_judges_a_loop_too() {
    let mut sandbox = Sandbox::embedded();
    let _model = model::serve(&mut sandbox, |asked, before| match asked.contains("holds_1") {
        true => model::text(json!({"holds_1": !asked.contains("draft 2")})),
        false => model::text(format!("draft {before}")),
    });
    sandbox.document("## Write\ntopic → text\nwhile it reads badly → Write\n");
    assert_eq!(sandbox.run_document(&["-p", "topic=tea"]).json(), json!({"text": "draft 2"}));
    assert_eq!(sandbox.outcomes(), "Write:success WriteDecision:success Write:success WriteDecision:success");
}

#[test]
fn a_judged_loop_mends_a_step_that_fails() {
    let mut sandbox = Sandbox::embedded();
    let _model =
        model::serve(&mut sandbox, |asked, _| model::text(json!({"holds_1": asked.contains("2 are red")})));
    sandbox.document("## Test\nwhile the tests fail → Fix\n$ test -e \"$SCRATCH/ok\" || { echo 2 are red >&2; false; }\n## Fix\n$ touch \"$SCRATCH/ok\"; note ${error##* }\n## Ship\n$ note ship\n");
    sandbox.run_document(&[]).exits(0);
    assert_eq!(
        sandbox.outcomes(),
        "Test:skipped TestDecision:success Fix:success Test:success TestDecision:success Ship:success"
    );
    assert_eq!(sandbox.ledger(), ["red", "ship"]);
}
