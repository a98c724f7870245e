//! `--param`, `--params` and `@FILE`.

use crate::support::{Sandbox, assert_subset, json};

const FLOW: &str = r#"
    parameters:
      - {name: copies, type: {type: integer, minimum: 1}, description: How many to print.}
      - {name: code, type: string, default: 007}
      - {name: loud, type: boolean, default: false}
      - {name: ratio, default: 0.5}
      - {name: mode, type: {enum: [simple, full]}, default: full}
      - {name: tags, type: array, required: false}
      - name: rows
        default: []
        type: {type: array, items: {properties: {id: {type: integer}, full_name: {type: string}, paid: {type: boolean}}}}
    tasks: [{id: work, shell: note ran}]
    outputs: {all: $.parameters}
"#;

fn run(sandbox: &Sandbox, arguments: &[&str]) -> crate::support::Output {
    sandbox.flow(FLOW).wf(&[&["run", "flow.yaml"], arguments].concat())
}

#[test]
fn text_is_converted_by_the_declared_type() {
    let sandbox = Sandbox::embedded();
    let defaults = json!({"copies": 2, "code": "007", "loud": false, "ratio": 0.5, "mode": "full", "tags": null, "rows": []});
    assert_eq!(run(&sandbox, &["--param", "copies=2"]).json()["all"], defaults);
    let given = [
        "-p",
        "copies=03",
        "-p",
        "code=@@a=b {{ c }}",
        "-p",
        "loud=TRUE",
        "-p",
        "ratio=2",
        "-p",
        "tags=[1, \"a\"]",
    ];
    assert_subset(
        &run(&sandbox, &given).json()["all"],
        json!({"copies": 3, "code": "@a=b {{ c }}", "loud": true, "ratio": 2, "tags": [1, "a"]}),
    );
}

#[test]
fn flags_win_over_files() {
    let sandbox = Sandbox::embedded();
    sandbox
        .file("a.json", "\u{feff}{\"copies\": 1, \"loud\": true, \"mode\": \"full\"}")
        .file("b.yaml", "mode: simple\r\ncode: no\r\n");
    let all = run(&sandbox, &["--param", "copies=5", "--params", "a.json", "--params", "b.yaml"]).json();
    assert_subset(&all["all"], json!({"copies": 5, "loud": true, "mode": "simple", "code": "no"}));
}

#[test]
fn a_bad_parameter_is_explained_and_nothing_runs() {
    let sandbox = Sandbox::embedded();
    sandbox
        .file("list.json", "[1]")
        .file("typo.json", "{\"copys\": 1}")
        .file("broken.json", "{\n\"copies\": 1,\n}");
    for (arguments, said) in [
        (&[][..], &["`copies`: it is required", "flow.yaml:2", "--param copies=1", "How many to print."][..]),
        (
            &["-p", "copies=many", "-p", "mode=fast"],
            &["\"many\" is not a 64-bit integer", "flow.yaml:6", "\"simple\""],
        ),
        (&["-p", "copies=0"], &["less than the minimum of 1"]),
        (&["-p", "copies=1.5"], &["not a 64-bit integer"]),
        (&["-p", "copies"], &["`--param copies=VALUE`"]),
        (&["-p", "copeis=1"], &["did you mean `copies`?"]),
        (&["-p", "copies=1", "-p", "tags=a,b"], &["not a JSON list"]),
        (&["-p", "copies=@none.txt"], &["cannot read none.txt", "`@@`"]),
        (&["--params", "list.json"], &["not a mapping", "NAME=@list.json"]),
        (&["--params", "typo.json"], &["typo.json:1 sets `copys`", "did you mean `copies`?"]),
        (&["--params", "broken.json"], &["broken.json:3: this is not JSON"]),
    ] {
        let output = said.iter().fold(run(&sandbox, arguments).exits(2), |output, text| output.says(text));
        assert_eq!(output.stdout, "");
    }
    assert_eq!(sandbox.noted(), "");
    assert!(!sandbox.project().join(".wf").exists());
}

#[test]
fn rows_read_the_same_however_they_were_saved() {
    let sandbox = Sandbox::embedded();
    let utf16: Vec<u8> = "\u{feff}id\tfull_name\tpaid\r\n1\tÉve, A\ttrue\r\n2\t007\t\r\n"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for (name, bytes) in [
        ("clean.csv", "id,full_name,paid\n1,\"Éve, A\",true\n2,007,\n".as_bytes()),
        ("EXCEL.CSV", "\u{feff}sep=;\r\nID; Full Name ;Paid;\r\n1;Éve, A;TRUE;\r\n;;;\r\n\r\n2;007;;\r\n".as_bytes()),
        ("titled.csv", "Customers in March\nid,full_name,paid\n1,\"Éve, A\",yes\n2,007,".as_bytes()),
        ("unicode.tsv", &utf16),
        ("rows.jsonl", "{\"id\": 1, \"full_name\": \"Éve, A\", \"paid\": true}\r\n\r\n{\"id\": 2, \"full_name\": \"007\"}".as_bytes()),
        ("rows.yaml", "- {id: 1, full_name: 'Éve, A', paid: true}\n- {id: 2, full_name: '007'}".as_bytes()),
    ] {
        let all = run(sandbox.bytes(name, bytes), &["-p", "copies=1", "-p", &format!("rows=@{name}")]).json();
        assert_eq!(all["all"]["rows"], json!([{"id": 1, "full_name": "Éve, A", "paid": true}, {"id": 2, "full_name": "007"}]), "{name}");
    }
}

#[test]
fn rows_that_could_be_misread_are_refused_by_line() {
    let sandbox = Sandbox::embedded();
    for (bytes, said) in [
        (&b"id,full_name\n1,a\n\n2,b,c\n"[..], "rows.csv:4: this row has 3 cell(s)"),
        (b"id,full_name\n1,a\nTotal\n", "rows.csv:3: this row has 1 cell(s)"),
        (b"id,full_name\n\"1,000\",a\n", "rows.csv:2: column `id`"),
        (b"id,ID\n1,2\n", "two columns are named `id`"),
        (b"id,full_name\n1,caf\xe9\n", "line 2 is not UTF-8"),
        (b"id,full_name\n1,\"open\n2,b\n", "rows.csv:2: a quote"),
    ] {
        run(sandbox.bytes("rows.csv", bytes), &["-p", "copies=1", "-p", "rows=@rows.csv"])
            .exits(2)
            .says(said);
    }
}

#[test]
fn a_file_is_text_where_text_is_declared() {
    let sandbox = Sandbox::embedded();
    sandbox.file("code.json", "{\"a\": 1}\n").file("count.txt", "12\n");
    let all = run(&sandbox, &["-p", "copies=@count.txt", "-p", "code=@code.json"]).json();
    assert_subset(&all["all"], json!({"copies": 12, "code": "{\"a\": 1}\n"}));
}
