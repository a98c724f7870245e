//! Detaching, attaching, cancelling, interrupting and resuming.

use rustix::process::Signal;

use crate::support::{Sandbox, assert_subset, json, wait_until};

in_both_modes!(
    a_detached_run_is_waited_for,
    the_same_run_id_attaches_and_never_runs_twice,
    a_cancelled_run_is_resumed_where_it_stopped,
    a_resume_runs_only_what_has_not_finished,
    from_task_redoes_a_task_and_all_downstream,
    from_task_takes_a_running_task_back,
);

const THREE_STEPS: &str = r#"
    tasks:
      - {id: paid, shell: note paid; echo receipt}
      - {id: held, depends_on: paid, shell: "echo $$ >$SCRATCH/pids; note held; gate go"}
      - {id: end, depends_on: held, shell: "note end; echo {{ tasks.paid.outputs.stdout }}"}
    outputs: {text: $.tasks.end.outputs.stdout}
"#;

fn a_detached_run_is_waited_for(sandbox: Sandbox) {
    let id = sandbox.flow(THREE_STEPS).wf(&["run", "flow.yaml", "--detach"]).exits(0).stdout;
    assert_subset(&sandbox.status(), json!({"run_id": id.trim(), "status": "running"}));
    let waiting = sandbox.spawn(&["wait", id.trim()]);
    sandbox.open_gate("go");
    assert_eq!(waiting.wait().json(), json!({"text": "receipt"}));
    assert_eq!(sandbox.wf(&["wait", "last"]).json(), json!({"text": "receipt"}));
}

fn the_same_run_id_attaches_and_never_runs_twice(sandbox: Sandbox) {
    let arguments = ["run", "flow.yaml", "--run-id", "once"];
    let racing = [(); 3].map(|()| sandbox.flow(THREE_STEPS)).map(|sandbox| sandbox.spawn(&arguments));
    sandbox.wait_for_note("held");
    sandbox.open_gate("go");
    for run in racing.into_iter().map(|run| run.wait()).chain([sandbox.wf(&arguments).says("Attached")]) {
        assert_eq!(run.json(), json!({"text": "receipt"}));
    }
    assert_eq!(sandbox.noted(), "end held paid");
    sandbox
        .file("other.yaml", "tasks: [{id: a}]")
        .wf(&["run", "other.yaml", "--run-id", "once"])
        .says("another workflow");
}

fn a_cancelled_run_is_resumed_where_it_stopped(sandbox: Sandbox) {
    let run = sandbox.flow(THREE_STEPS).spawn(&["run", "flow.yaml"]);
    sandbox.wait_for_note("held");
    sandbox.wf(&["cancel", "last"]).exits(0).says("is cancelled");
    assert_eq!(run.wait().exits(1).says("was cancelled").stdout, "");
    sandbox.wait_for_deaths(1);
    assert_subset(
        &sandbox.status(),
        json!({"status": "cancelled", "tasks": {"paid": {"status": "completed"}, "end": {"status": "cancelled"}}}),
    );
    sandbox.wf(&["cancel", "last"]).exits(0).says("had ended already");

    sandbox.wf(&["resume", "last", "--detach"]).exits(0);
    sandbox.open_gate("go");
    assert_eq!(sandbox.wf(&["wait", "last"]).json(), json!({"text": "receipt"}));
    assert_eq!(sandbox.noted(), "end held held paid");
}

fn a_resume_runs_only_what_has_not_finished(sandbox: Sandbox) {
    sandbox.flow(r#"
        tasks:
          - {id: first, shell: note first}
          - {id: flaky, depends_on: first, retry: {max_attempts: 2, initial_delay: 1ms}, shell: "note $WF_IDEMPOTENCY_KEY; test -e $SCRATCH/mended"}
          - {id: if-fine, when: $.tasks.flaky.success, shell: echo fine}
        outputs: {text: $.tasks.if-fine.outputs.stdout}
    "#);
    sandbox.run().exits(1);
    // The run keeps the workflow that it was started with.
    sandbox.flow("tasks: []").wf(&["resume", "last"]).exits(1).says("after 4 attempts");
    sandbox.open_gate("mended");
    for _ in 0..2 {
        assert_eq!(sandbox.wf(&["resume", "last"]).json(), json!({"text": "fine"}));
    }
    let ledger = sandbox.ledger();
    assert_eq!(ledger[1..], vec![ledger[1].clone(); 5]);
}

fn from_task_redoes_a_task_and_all_downstream(sandbox: Sandbox) {
    sandbox.flow(r#"
        tasks:
          - {id: list, shell: {command: "note list; echo a; echo b", parser: lines}}
          - {id: each, inputs: {all: {task: list}}, task: {shell: "note {{ item }}; echo $WF_IDEMPOTENCY_KEY"}}
          - {id: each-end, depends_on: each, shell: note end}
          - {id: apart, shell: note apart}
        outputs: {keys: $.tasks.each.outputs.result.stdout}
    "#);
    let first = sandbox.run().json();
    let second = sandbox.wf(&["resume", "last", "--from-task", "each[1]"]).json();
    assert_eq!(sandbox.noted(), "a apart b b end end list");
    assert!(
        first["keys"][0] == second["keys"][0] && first["keys"][1] != second["keys"][1],
        "{first} {second}"
    );
    let third = sandbox.wf(&["resume", "last", "--from-task", "list"]).json();
    assert_eq!(sandbox.noted(), "a a apart b b b end end end list list");
    assert_ne!(third["keys"][0], first["keys"][0]);
    sandbox.wf(&["resume", "last", "--from-task", "lsit"]).exits(2).says("did you mean `list`?");
    sandbox.wf(&["resume", "last", "--from-task", "each[2]"]).exits(2).says("`each` has 2 items");
}

fn from_task_takes_a_running_task_back(sandbox: Sandbox) {
    let run = sandbox.flow(THREE_STEPS).spawn(&["run", "flow.yaml"]);
    sandbox.wait_for_note("held");
    let first = std::fs::read_to_string(sandbox.scratch("pids")).unwrap();
    let resumed = sandbox.spawn(&["resume", "last", "--from-task", "paid"]);
    wait_until("both run again", || {
        sandbox.noted() == "held held paid paid" && !crate::support::is_alive(first.trim())
    });
    sandbox.open_gate("go");
    assert_eq!([run.wait().json(), resumed.wait().json()], [(); 2].map(|()| json!({"text": "receipt"})));
    assert_eq!(sandbox.noted(), "end held held paid paid");
}

fn interrupt(sandbox: &Sandbox, signal: Signal) -> crate::support::Output {
    let run = sandbox.flow(THREE_STEPS).spawn(&["run", "flow.yaml", "--run-id", "r1"]);
    sandbox.wait_for_note("held");
    run.signal(signal);
    let output = run.wait();
    sandbox.wait_for_deaths(1);
    assert_subset(
        &sandbox.status(),
        json!({"status": "interrupted", "tasks": {"paid": {"status": "completed"}, "held": {"status": "ready"}}}),
    );
    output
}

#[test]
fn ctrl_c_leaves_a_run_that_the_same_command_continues() {
    let sandbox = Sandbox::embedded();
    interrupt(&sandbox, Signal::INT).exits(130).says("wf resume r1");
    sandbox.wf(&["wait", "r1"]).exits(130).says("wf resume r1");
    sandbox.open_gate("go");
    assert_eq!(sandbox.wf(&["run", "flow.yaml", "--run-id", "r1"]).json(), json!({"text": "receipt"}));
    assert_eq!(sandbox.noted(), "end held held paid");
}

#[test]
fn after_kill_9_racing_resumes_repeat_nothing_and_use_no_attempt() {
    let sandbox = Sandbox::embedded();
    interrupt(&sandbox, Signal::KILL);
    let resumes = [(); 3].map(|()| sandbox.spawn(&["resume", "r1"]));
    sandbox.open_gate("go");
    resumes.into_iter().for_each(|resume| assert_eq!(resume.wait().json(), json!({"text": "receipt"})));
    assert_eq!(sandbox.noted(), "end held held paid");
    assert_eq!(sandbox.status()["tasks"]["held"]["attempts"], 1);
}

#[test]
fn a_run_with_no_process_is_cancelled_without_running_anything() {
    let sandbox = Sandbox::embedded();
    interrupt(&sandbox, Signal::KILL);
    sandbox.wf(&["cancel", "r1"]).exits(0).says("is cancelled");
    assert_eq!(sandbox.status()["status"], "cancelled");
    assert_eq!(sandbox.noted(), "held paid");
}
