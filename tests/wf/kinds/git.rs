//! The kinds that read code and git, and `git_change`.

use super::{commit_all, sh};
use crate::support::{Sandbox, assert_subset, json, model};

in_both_modes!(
    the_state_is_that_of_the_users_tree,
    changes_end_up_in_the_users_repository_and_its_remote,
    searches_pass_over_what_is_ignored,
    each_language_is_parsed,
    no_secret_is_committed,
);

fn the_state_is_that_of_the_users_tree(sandbox: Sandbox) {
    sandbox.file("a.txt", "one\n").file(
        "flows/state.yaml",
        r#"
        tasks:
          - id: a
            inputs:
              now: {type: git_state, include: [branch, commit, dirty, diff, remote]}
              branch: {type: git_state, include: [diff], base: main}
              log: {type: git_history, range: main..HEAD, include: [commits, diffs]}
        outputs: {got: $.tasks.a.outputs.result}
    "#,
    );
    commit_all(&sandbox);
    sh(
        &sandbox,
        "git remote add origin https://ada:hunter2@example.com/r.git; git checkout -qb work; echo two >>a.txt; git commit -qam Second; echo three >new.txt",
    );
    let got = &sandbox.wf(&["run", "flows/state.yaml"]).lacks("hunter2").json()["got"];
    let now = json!({"branch": "work", "commit": sh(&sandbox, "git rev-parse HEAD"), "dirty": true, "remote": "https://example.com/r.git"});
    assert_subset(got, json!({"now": now, "log": {"commits": [{"subject": "Second", "author": "Ada"}]}}));
    let added =
        |diff: &crate::support::Value| ["+two", "+three"].map(|line| diff.as_str().unwrap().contains(line));
    assert_eq!(
        [&got["now"]["diff"], &got["branch"]["diff"], &got["log"]["diffs"][0]["diff"]].map(added),
        [[false, true], [true, true], [true, false]]
    );
    assert_eq!(sh(&sandbox, "git status --short"), "?? new.txt");
}

fn changes_end_up_in_the_users_repository_and_its_remote(sandbox: Sandbox) {
    sandbox.file("mine.txt", "old\n").flow(
        r#"
        tasks:
          - id: a
            shell: echo 1.2 >VERSION
            outputs: {commit: {type: git_change, operation: commit, commit: {message: Release, files: [VERSION], author: "Grace <grace@example.com>"}}}
          - id: b
            depends_on: [a]
            outputs:
              tag: {type: git_change, operation: tag, tag: {name: v1.2, message: Ready}}
              branch: {type: git_change, operation: branch, branch: {name: release}}
              push: {type: git_change, operation: push}
    "#,
    );
    commit_all(&sandbox);
    sh(
        &sandbox,
        "git init -q --bare $SCRATCH/remote; git remote add origin $SCRATCH/remote; echo unfinished >mine.txt",
    );
    sandbox.run().exits(0);
    assert_eq!(
        sh(&sandbox, "git log -1 --format=%an:%s; git describe release; git status --short; cat VERSION"),
        "Grace:Release\nv1.2\n M mine.txt\n1.2"
    );
    assert_eq!(sh(&sandbox, "git -C $SCRATCH/remote describe main"), "v1.2");
}

fn searches_pass_over_what_is_ignored(mut sandbox: Sandbox) {
    let _model = model::serve(&mut sandbox, |_, _| model::text(""));
    sandbox
        .file(".gitignore", "build\n")
        .file("build/y.txt", "")
        .file("src/build/x.txt", "a.c\n")
        .file("src/.env", "a.c\n")
        .bytes("src/blob", b"a.c\0");
    sandbox.file("src/b.txt", "abc\r\na.c\r\n").file("src/deep/tea.txt", "green tea steeps\n").flow(
        r#"
        tasks:
          - id: a
            inputs:
              text: {type: code_search, path: src, query: a.c}
              regex: {type: code_search, path: src, query: ^a.c$, mode: regex}
              near: {type: code_search, path: src, query: tea, mode: semantic, limit: 1, embedding_model: openai/embedder}
              named: {type: file_tree, path: build}
              tree: {type: file_tree, path: src, max_depth: 1, include_content: true}
          - {id: many, inputs: {tree: {type: file_tree, max_files: 2}}, on_error: continue}
        outputs: {got: $.tasks.a.outputs.result, many: $.tasks.many.status}
    "#,
    );
    let got = json!({
        "text": [{"path": "src/b.txt", "line": 2, "text": "a.c"}],
        "regex": [{"line": 1}, {"line": 2}],
        "named": [{"path": "build/y.txt"}],
        "near": [{"path": "src/deep/tea.txt"}],
        "tree": [{"path": "src/b.txt", "size": 10}, {"path": "src/blob", "content": null}],
    });
    assert_subset(&sandbox.run().json(), json!({"got": got, "many": "failed"}));
}

fn each_language_is_parsed(mut sandbox: Sandbox) {
    sandbox
        .file("a.rs", "fn in_rust(a: u8, b: u8) {}")
        .file("a.js", "function inScript() {}")
        .file("a.ts", "function typed(a: number) {}");
    sandbox
        .file("a.go", "package a\nfunc InGo() {}")
        .file("tools/flowspace", "#!/bin/sh\necho \"{\\\"asked\\\": \\\"$*\\\"}\"\n");
    let path = format!("{}/tools:{}", sandbox.project().display(), std::env::var("PATH").unwrap());
    sh(sandbox.env("PATH", &path), "cp tools/flowspace copy; chmod +x copy; mv copy tools/flowspace");
    sandbox.flow(
        r#"
        tasks:
          - id: a
            inputs:
              rust: {type: ast_query, language: rust, query: "(function_item name: (_) @name)"}
              js: {type: ast_query, language: javascript, query: &functions "(function_declaration name: (_) @name)"}
              ts: {type: ast_query, language: typescript, query: *functions}
              go: {type: ast_query, language: go, query: *functions}
              all: {type: ast_query, language: rust, query: '(parameters ((parameter) @each ","?)+)'}
              other: {type: ast_query, tool: flowspace, query: src}
        outputs: {names: "tasks.a.outputs.[rust, js, ts, go].captures.name", all: "tasks.a.outputs.all[0].captures.each", other: $.tasks.a.outputs.other.asked}
    "#,
    );
    assert_eq!(
        sandbox.run().json(),
        json!({"names": ["in_rust", "inScript", "typed", "InGo"], "all": ["a: u8", "b: u8"], "other": "tree --json -- src"})
    );
}

fn no_secret_is_committed(mut sandbox: Sandbox) {
    sandbox.env("TOKEN", "hunter2-token").flow(
        r#"
        tasks:
          - id: a
            inputs: {key: {type: secret, ref: TOKEN}}
            shell: echo {{ key }} >settings
            outputs: {commit: {type: git_change, operation: commit, commit: {message: Oops}}}
    "#,
    );
    commit_all(&sandbox);
    let output = sandbox.run();
    assert_eq!(sh(&sandbox, "git log --all --format=%s; git diff --cached --name-only"), "Start");
    output.exits(1).says("`settings` holds a secret");
}
