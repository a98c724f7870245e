//! Agents in worktrees.

use rustix::process::Signal;

use super::*;
use crate::support::{
    json,
    model::{self, Reply, call, text},
};

in_both_modes!(
    an_agent_keeps_its_worktree_through_waits_and_shares_it_with_those_it_calls,
    an_agent_refines_its_work_against_what_is_ahead,
    an_agent_mends_a_conflict,
);

fn shell(command: &str) -> Value {
    json!({"command": command})
}

fn an_agent_keeps_its_worktree_through_waits_and_shares_it_with_those_it_calls(mut sandbox: Sandbox) {
    let server = model::script(&mut sandbox, |asked| match (asked.before, asked.results.len()) {
        (0, _) => call("write", json!({"path": "own", "content": "by the agent\n"})),
        (1, _) => Reply::RetryAfter("1"),
        (_, 1) => Reply::Calls(["left", "right"].map(|name| ("copy", json!({"to": name}))).into()),
        (_, 3) => call("shell", shell("cat left right; git status --short | wc -l")),
        _ => text(&asked.results[3]),
    });
    start(
        &sandbox,
        r#"
        tasks:
          - {id: a, prompt: {template: Go, tools: [read, write, shell, copy]}, merge: {on_conflict: mend}}
          - {id: copy, inputs: [{name: to, type: string}], shell: "cp own {{ to }}; sleep 0.3"}
          - {id: mend, shell: "false"}
        outputs: {said: $.tasks.a.outputs.result}
    "#,
    );
    assert_eq!(sandbox.run().json(), json!({"said": "by the agent\nby the agent\n3\n"}));
    assert_eq!(
        (files_on(&sandbox, "main"), sh(&sandbox, "git rev-list --count main")),
        ("left own right".into(), "2".into())
    );
    assert_eq!(model::tools_in(&model::bodies(&server)[0]), "read write shell copy merge_queue");
    assert_eq!(sandbox.status()["usage"]["calls"], 4);
    wait_until("no worktree is left", || {
        sh(&sandbox, "find $HOME -name 'wf-tree-*' -prune 2>/dev/null || true").is_empty()
    });
}

fn an_agent_refines_its_work_against_what_is_ahead(mut sandbox: Sandbox) {
    let queue = |action: &str| ("merge_queue", json!({"action": action}));
    let _server = model::in_turns(
        &mut sandbox,
        vec![
            ("shell", shell("echo agent >>list; touch mine; gate queued")),
            queue("list"),
            queue("diff"),
            queue("rebase"),
            ("shell", shell("sed -i '/^[<=>]/d' list; cat list; note refined")),
        ],
    );
    sandbox.file("list", "start\n");
    start(
        &sandbox,
        r#"
        tasks:
          - {id: ahead, name: Lengthen the list, shell: echo ahead >>list, merge: {check: touch $SCRATCH/queued; gate go}}
          - {id: agent, prompt: {template: Go, tool_level: minimal}, merge: true}
        outputs: {said: $.tasks.agent.outputs.result}
    "#,
    );
    let run = sandbox.spawn(&["run", "flow.yaml"]);
    sandbox.wait_for_note("refined");
    sandbox.open_gate("go");
    let said: Vec<String> = serde_json::from_str(run.wait().json()["said"].as_str().unwrap()).unwrap();
    assert!(
        said[1].contains(r#""task":"ahead""#) && said[2].contains("# Lengthen the list (checking)"),
        "{said:?}"
    );
    assert!(said[2].contains("+ahead") && said[3].contains("conflict markers in `list`"), "{said:?}");
    assert_eq!(
        (sandbox.read("list"), files_on(&sandbox, "main")),
        ("start\nahead\nagent\n".into(), "list mine".into())
    );
    assert_eq!(sh(&sandbox, "git rev-list --count main"), "3");
}

fn an_agent_mends_a_conflict(mut sandbox: Sandbox) {
    let server = model::script(&mut sandbox, |asked| match (asked.text, asked.results.len()) {
        ("Mend list", 0) => call("read", json!({"path": "list"})),
        ("Mend list", 1) if asked.results[0].contains("<<<<<<<") => {
            call("write", json!({"path": "list", "content": "both\n"}))
        }
        (name @ ("one" | "two"), 0) => {
            call("shell", shell(&format!("echo {name} >list; note began; gate go")))
        }
        _ => text("Done"),
    });
    start(
        &sandbox,
        r#"
        tasks:
          - id: each
            iterator: {over: "['one', 'two']"}
            task: {prompt: {template: "{{ item }}", tool_level: minimal}, merge: {on_conflict: mend}}
          - {id: mend, prompt: {template: "Mend {{ conflict.files | join(', ') }}", tool_level: minimal}}
    "#,
    );
    let run = sandbox.spawn(&["run", "flow.yaml"]);
    wait_until("both have begun", || sandbox.ledger().len() == 2);
    sandbox.open_gate("go");
    run.wait().exits(0);
    assert_eq!((sandbox.read("list"), server.requests().len()), ("both\n".into(), 7));
}

#[test]
fn a_killed_agent_goes_on_with_what_it_had_made() {
    let mut sandbox = Sandbox::embedded();
    let calls = [
        "echo one >>log; git add log; git commit -qm First; echo two >>log",
        "note waits; gate go; git diff --stat | wc -l",
    ];
    let server = model::in_turns(&mut sandbox, calls.map(|command| ("shell", shell(command))).into());
    start(
        &sandbox,
        "tasks: [{id: a, prompt: {template: Go, tool_level: minimal}, merge: true}]\noutputs: {said: $.tasks.a.outputs.result}",
    );
    let run = sandbox.spawn(&["run", "flow.yaml"]);
    sandbox.wait_for_note("waits");
    run.signal(Signal::KILL);
    run.wait();
    sandbox.open_gate("go");
    assert_eq!(sandbox.wf(&["resume"]).json(), json!({"said": r#"["(nothing)","2\n"]"#}));
    assert_eq!(
        (sandbox.read("log"), sh(&sandbox, "git log -1 --format=%s"), server.requests().len()),
        ("one\ntwo\n".into(), "First".into(), 3)
    );
    assert_no_worktree(&sandbox);
}
