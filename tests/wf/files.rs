//! File inputs, and the snapshot that takes a project to workers.

use crate::support::{Sandbox, json};

in_both_modes!(
    files_and_globs_are_read,
    a_file_that_breaks_its_terms_fails_the_task,
    paths_are_relative_to_the_workflow
);

fn files_and_globs_are_read(sandbox: Sandbox) {
    sandbox
        .file(".gitignore", "notes/\n")
        .file("notes/b.md", "bee")
        .file("notes/a.md", "\u{feff}ay")
        .file("notes/.hidden.md", "no");
    sandbox.bytes("logo[1].bin", &[0, 255]).flow(r#"
        parameters: {folder: {default: notes}}
        tasks:
          - id: read
            inputs:
              - {name: one, type: file, path: notes/b.md, max_size: 1KB, checksum: 62cb81b5904a262ffaeed02abef36bfc540b09f964b8b0b636662f77ffce6714}
              - {name: all, source: {file: "{{ parameters.folder }}/*.md"}}
              - {name: binary, source: {input: {type: file, path: "logo[1].bin", encoding: base64}}}
              - {name: absent, source: {file: none.txt}, required: false}
              - {name: spare, source: {file: "none/*"}, default: []}
          - {id: each, inputs: {names: [a, b]}, task: {inputs: {text: {file: "notes/{{ item }}.md"}}, outputs: {text: $.text}}}
          - {id: over-files, inputs: {files: {file: notes/*.md}}, task: {shell: "echo {{ item.content }}", outputs: {text: $.stdout}}}
        outputs: {read: $.tasks.read.outputs.result, each: $.tasks.each.outputs.result, over: $.tasks.over-files.outputs.result}
    "#);
    let all = json!([{"path": "notes/a.md", "content": "ay"}, {"path": "notes/b.md", "content": "bee"}]);
    let read = json!({"one": "bee", "all": all, "binary": "AP8=", "absent": null, "spare": []});
    assert_eq!(sandbox.run().json(), json!({"read": read, "each": ["ay", "bee"], "over": ["ay", "bee"]}));
}

fn a_file_that_breaks_its_terms_fails_the_task(sandbox: Sandbox) {
    sandbox.bytes("latin.txt", b"caf\xe9");
    for (source, said) in [
        ("{file: latin.txt}", "line 1 is not UTF-8"),
        ("{file: latin.txt, max_size: 3}", "it has 4 bytes, and `max_size` allows 3"),
        ("{file: latin.txt, checksum: abc}", "not the `checksum` abc"),
        ("{file: \"{{ 'gone' }}/*.md\"}", "no file matches `gone/*.md`"),
    ] {
        sandbox
            .flow(&format!("tasks: [{{id: a, inputs: {{x: {source}}}, shell: note ran}}]"))
            .run()
            .exits(1)
            .says(said);
    }
    assert_eq!(sandbox.noted(), "");
}

fn paths_are_relative_to_the_workflow(sandbox: Sandbox) {
    sandbox
        .file("common/words.txt", "shared")
        .file("jobs/sub/here.txt", "inner")
        .file("toplevel.py", "NAME = 'root module'");
    sandbox.file(
        "jobs/lib.py",
        "import toplevel\ndef read(): return [open('sub/here.txt').read(), toplevel.NAME]",
    );
    sandbox.file("jobs/flow.yaml", r#"
        tasks:
          - {id: a, inputs: {words: {file: ../common/words.txt}}, shell: {command: "echo {{ words }} $(cat here.txt)", working_dir: sub}}
          - {id: b, function: "lib:read"}
        outputs: {a: $.tasks.a.outputs.stdout, b: $.tasks.b.outputs.result}
    "#);
    assert_eq!(
        sandbox.wf(&["run", "jobs/flow.yaml"]).json(),
        json!({"a": "shared inner", "b": ["inner", "root module"]})
    );
}

#[test]
fn a_snapshot_leaves_out_secrets_and_ignored_files() {
    let sandbox = Sandbox::cluster();
    for name in [
        ".env",
        "sub/.env.local",
        "built/big.o",
        "draft.txt",
        ".git/HEAD",
        "venv/pyvenv.cfg",
        "kept/file.txt",
    ] {
        sandbox.file(name, "x");
    }
    sandbox
        .file(".gitignore", "built/\n")
        .file(".wfignore", "draft.txt\n")
        .file("tool", "#!/bin/sh\necho tool\n");
    sandbox
        .spawn_in(&sandbox.project(), "sh", &["-c", "chmod +x tool; ln -s kept link; mkdir empty"])
        .wait()
        .exits(0);
    sandbox.flow(r#"
        tasks: [{id: look, shell: {command: "./tool; cat link/file.txt; echo; find . -mindepth 1 | LC_ALL=C sort; touch left-behind", parser: lines}}]
        outputs: {seen: $.tasks.look.outputs.result}
    "#);
    let seen = [
        "tool",
        "x",
        "./.gitignore",
        "./.wfignore",
        "./empty",
        "./flow.yaml",
        "./kept",
        "./kept/file.txt",
        "./link",
        "./sub",
        "./tool",
        "./wf.toml",
    ];
    // Three times, so that some worker sees the project again: no run finds what another has left.
    for _ in 0..3 {
        assert_eq!(sandbox.run().json(), json!({"seen": seen}));
    }
}

#[test]
fn a_snapshot_refuses_what_workers_could_not_be_given() {
    let mut sandbox = Sandbox::empty_cluster();
    sandbox.file(".env", "TOKEN=1").file("../outside.txt", "x");
    sandbox
        .flow("tasks: [{id: a, inputs: {x: {file: .env}}}]")
        .run()
        .exits(2)
        .says("flow.yaml:1")
        .says("never leaves this machine");
    sandbox
        .flow("tasks: [{id: a, inputs: {x: {file: ../outside.txt}}}]")
        .run()
        .exits(2)
        .says("outside the project");
    sandbox.env("WF_MAX_SNAPSHOT_MIB", "1").bytes("large.bin", &vec![0; 2 << 20]);
    sandbox.flow("tasks: [{id: a}]").run().exits(2).says("WF_MAX_SNAPSHOT_MIB").says(".wfignore");
    assert_eq!(sandbox.wf(&["list", "--json"]).json(), json!([]));
}
