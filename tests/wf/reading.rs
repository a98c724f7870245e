//! `wf status`, `list`, `logs`, `--dry-run`, and live progress.

use crate::support::{Sandbox, assert_subset, json, model, wait_until};

in_both_modes!(
    status_says_why_each_task_waits,
    runs_are_listed_and_found_by_prefix,
    logs_are_followed_while_a_task_runs,
    a_terminal_shows_live_progress
);

fn status_says_why_each_task_waits(sandbox: Sandbox) {
    sandbox.flow(
        r#"
        metadata: {name: waits, description: Three ways to wait., tags: [demo]}
        tasks:
          - {id: busy, name: The busy one, tags: slow, metadata: {owner: ops}, shell: note busy; gate go}
          - {id: blocked, depends_on: busy, shell: "true"}
          - {id: flaky, retry: {initial_delay: 1h, jitter: false}, shell: exit 1}
    "#,
    );
    let _run = sandbox.spawn(&["run", "flow.yaml"]);
    sandbox.wait_for_note("busy");
    wait_until("the retry is stored", || sandbox.status()["tasks"]["flaky"]["status"] == "retrying");
    assert_subset(
        &sandbox.status(),
        json!({"workflow": "waits", "status": "running", "description": "Three ways to wait.", "tags": ["demo"], "tasks": {
            "busy": {"status": "running", "attempts": 1, "name": "The busy one", "tags": ["slow"], "metadata": {"owner": "ops"}},
            "blocked": {"status": "waiting", "reason": "it waits for `busy`"},
            "flaky": {"reason": "attempt 1 of 3 failed (the command exited with status 1); the next follows after 1h00m"},
        }}),
    );
    sandbox.wf(&["status"]).exits(0).prints("of waits").prints("it waits for `busy`");
}

fn runs_are_listed_and_found_by_prefix(sandbox: Sandbox) {
    assert_eq!(sandbox.wf(&["list", "--json"]).json(), json!([]));
    sandbox.wf(&["status", "last"]).exits(2).says("no run");
    sandbox.flow("tasks: [{id: a}]");
    for id in ["nightly-2", "night", "nightly-1"] {
        sandbox.wf(&["run", "flow.yaml", "--run-id", id]).exits(0);
    }
    let newest =
        json!([{"run_id": "nightly-1", "workflow": "flow", "status": "completed"}, {"run_id": "night"}]);
    assert_subset(&sandbox.wf(&["list", "--json", "--limit", "2"]).json(), newest);
    sandbox.wf(&["list"]).prints("nightly-2  flow      completed  1/1");
    for (name, id) in [("last", "nightly-1"), ("night", "night"), ("nightly-2", "nightly-2")] {
        assert_eq!(sandbox.wf(&["status", name, "--json"]).json()["run_id"], id);
    }
    sandbox.wf(&["status", "nightl"]).exits(2).says("nightly-2, nightly-1");
    sandbox.wf(&["status", "day"]).exits(2).says("there is no run `day`");
    sandbox.wf(&["run", "flow.yaml", "--run-id", "../x"]).exits(2);
}

fn logs_are_followed_while_a_task_runs(sandbox: Sandbox) {
    sandbox.flow(
        r#"
        tasks:
          - {id: build, shell: "echo early; note started; gate go; printf 'late \\xff' >&2"}
          - {id: build-more, depends_on: build, shell: echo other}
    "#,
    );
    sandbox.wf(&["run", "flow.yaml", "--detach"]).exits(0);
    let following = sandbox.spawn(&["logs", "last", "build", "-f"]);
    wait_until("the first line shows", || following.stdout() == "early\n");
    sandbox.open_gate("go");
    assert_eq!(following.wait().exits(0).stdout, "early\nlate \u{fffd}\n");
    sandbox.wf(&["logs", "last"]).prints("build | early\n").prints("build-more | other\n");
    assert_eq!(
        sandbox.wf(&["logs", "last", "build-more", "--json"]).json(),
        json!({"task": "build-more", "attempt": 1, "text": "other"})
    );
    sandbox.wf(&["logs", "last", "biuld"]).exits(2).says("did you mean `build`?");
}

fn a_terminal_shows_live_progress(mut sandbox: Sandbox) {
    let _model = model::serve(&mut sandbox, |_, _| model::text("hello"));
    sandbox.env("TERM", "xterm").env("NO_COLOR", "1").flow(r#"
        tasks:
          - {id: ask, prompt: Hello}
          - {id: each, depends_on: ask, iterator: {over: "[1..400]"}, concurrency: 1, task: {shell: "[ -e $SCRATCH/go ] || sleep 0.2"}}
    "#).start_nodes();
    let on_terminal = "import pty, sys; sys.exit(pty.spawn(sys.argv[1:]))";
    let run = sandbox.spawn_in(
        &sandbox.project(),
        "python3",
        &["-uc", on_terminal, Sandbox::WF, "run", "flow.yaml"],
    );
    for shown in ["10 tokens in (3 cached), 5 out", "1 running", "running: each[", "/400 ETA "] {
        wait_until(&format!("the screen shows {shown:?}"), || run.stdout().contains(shown));
    }
    sandbox.open_gate("go");
    run.wait().exits(0).prints("402 tasks done");
}

#[test]
fn a_dry_run_shows_the_waves_and_leaves_nothing() {
    let sandbox = Sandbox::embedded();
    sandbox.flow(
        r#"
        tasks:
          - {id: end, depends_on: [left, right, start], shell: note ran}
          - {id: left, shell: "note {{ tasks.start.outputs.stdout }}"}
          - {id: right, inputs: {all: ["{{ tasks.start.outputs.stdout }}"]}, concurrency: 2, task: {function: "lib:missing"}}
          - {id: start, shell: note ran}
    "#,
    );
    assert_eq!(
        sandbox.wf(&["run", "flow.yaml", "--dry-run", "--json"]).json()["waves"],
        json!([["start"], ["left", "right"], ["end"]])
    );
    sandbox
        .wf(&["run", "flow.yaml", "--dry-run"])
        .prints("4 tasks in 3 waves")
        .prints("wave 2  left")
        .prints("map, 2 at once, each: function lib:missing");
    assert_eq!(sandbox.noted(), "");
    assert!(!sandbox.project().join(".wf").exists());
}
