//! Files as editors, spreadsheets and people leave them are read as meant, or refused by name.

use crate::support::{Sandbox, json};

#[test]
fn a_table_is_read_as_meant_or_refused() {
    let sandbox = Sandbox::embedded();
    sandbox.flow(
        r#"
        parameters:
          rows: {type: {type: array, items: {type: object, properties: {name: {type: string}, unit_price: {type: number}}}}}
        tasks: [{id: a}]
        outputs: {rows: $.parameters.rows}
    "#,
    );
    let read =
        |text: &str| sandbox.bytes("r.csv", text.as_bytes()).wf(&["run", "flow.yaml", "-p", "rows=@r.csv"]);
    for text in [
        "unit_price, name\n2, \"A\"\n",
        "name,\"Unit\nPrice\"\nA,2\n",
        "name\u{200b},Unit\u{a0}Price\nA,2\n",
        "Name,Q4 export\n\nname,unit_price\nA,2\n",
        "name,unit_price\nA,2\n\u{feff}name,unit_price\n",
    ] {
        assert_eq!(read(text).json()["rows"], json!([{"name": "A", "unit_price": 2}]), "{text}");
    }
    read("unit_price,name\n1,\"Great\n2,Bad\n3,\"Slow\" post\n").exits(2).says("r.csv:2: a quote opens here");
    read("name;unit_price\nA;1.200\n").exits(2).says("decimal or thousands");
    assert_eq!(
        read("name,unit_price\n5\" disk,1.200\n").json()["rows"],
        json!([{"name": "5\" disk", "unit_price": 1.2}])
    );
}

#[test]
fn a_document_loses_no_gate_step_or_branch() {
    let sandbox = Sandbox::embedded();
    let run = |text: &str| sandbox.bytes("flow.md", text.as_bytes()).wf(&["run", "flow.md"]);
    for gate in ["> \\[!gate\\]", ">\u{a0}[!gate]", "> **[!gate]**", "> [! gate]", "[!gate]", "\t> [!gate]"] {
        run(&format!("## Ship\n\n{gate}\n\n```sh run\nnote shipped\n```\n"))
            .exits(2)
            .says("not read as a gate");
    }
    for comment in ["<!-- later", "<!-- later –>\n## C\n<!-- fine -->"] {
        let text = format!("## A\n```sh run\ntrue\n```\n{comment}\n## B\n```sh run\ntrue\n```\n");
        run(&text).exits(2).says("flow.md:5").says("comment is not closed");
        sandbox.wf(&["verify", "--spec", "flow.md"]).exits(2).says("flow.md:5: this comment hides");
    }
    for arrow in ["–>", "—>", "-\\>", "-&gt;", "➔", "\u{F0E0}"] {
        let steps = "## Big\n```sh run\nnote big\n```\n## Small\n```sh run\nnote small\n```\n";
        run(&format!("## Count\n{arrow} n\n```sh run\necho 7\n```\nIf n > 5 {arrow} Big\n\nOtherwise {arrow} Small\n{steps}")).exits(0);
    }
    assert_eq!(sandbox.noted(), "big big big big big big");
}

#[test]
fn patterns_that_would_ignore_nothing_are_refused() {
    let sandbox = Sandbox::embedded();
    let run = |patterns: &[u8]| sandbox.bytes(".wfignore", patterns).wf(&["run", "flow.yaml", "--isolated"]);
    sandbox.file("data/raw/a", "").flow("tasks: [{id: a, shell: test ! -e data/raw}]");
    run(b"\xFF\xFEd\0a\0t\0a\0").exits(2).says("not UTF-8");
    run(b"x\rdata\r").exits(2).says("CR alone");
    run(b"data\\raw\r\n").exits(2).says("write `/`");
    run(b"\xEF\xBB\xBFdata/raw\r\n\\#x\r\n").exits(0);
}

#[test]
fn backslashes_and_curly_quotes_mean_the_usual() {
    let sandbox = Sandbox::embedded();
    sandbox.file("sub/n.txt", "found").flow(
        r"tasks: [{id: a, inputs: {n: {file: sub\n.txt}}, outputs: {copy: {type: file, source: $.n, path: out\o.txt}}}]",
    );
    sandbox.run().exits(0);
    assert_eq!(sandbox.read("out/o.txt"), "found");
    sandbox
        .file(".wf/agents/careful.md", "---\ntools: Read, Bash\ndisallowedTools: “Bash”\n---\nBe careful.");
    assert_eq!(sandbox.wf(&["agents", "show", "careful", "--json"]).json()["tools"], json!(["read"]));
}
