//! Retry policies and timeouts.

use rustix::process::Signal;

use crate::support::{Sandbox, assert_subset, json, wait_until};

in_both_modes!(
    a_policy_decides_what_is_retried,
    each_attempt_has_the_whole_timeout,
    a_map_s_timeout_covers_all_its_items
);

fn a_policy_decides_what_is_retried(sandbox: Sandbox) {
    sandbox.flow(r#"
        defaults: {retry: {max_attempts: 4, initial_delay: 1ms}}
        tasks:
          - {id: third-time, shell: "note $WF_IDEMPOTENCY_KEY; [ {{ current.attempt }} = 3 ]"}
          - {id: by-default, shell: exit 1}
          - {id: replaced, retry: {initial_delay: 1ms}, shell: exit 1}
          - {id: other-type, retry: {initial_delay: 1ms, retry_on: [{error_type: timeout}]}, shell: exit 1}
          - {id: pattern, retry: {initial_delay: 1ms, retry_on: [{error_pattern: 'HTTP 5\d\d'}]}, shell: echo HTTP 503 >&2; exit 1}
          - {id: aborted, retry: {initial_delay: 1ms, abort_on: [validation]}, shell: {command: echo nope, parser: json}}
    "#);
    sandbox.run().exits(1);
    assert_subset(
        &sandbox.status()["tasks"],
        json!({
            "third-time": {"status": "completed", "attempts": 3, "error": null},
            "by-default": {"status": "failed", "attempts": 4},
            "replaced": {"attempts": 3},
            "other-type": {"attempts": 1},
            "pattern": {"attempts": 3},
            "aborted": {"attempts": 1},
        }),
    );
    let keys = sandbox.ledger();
    assert_eq!(keys, vec![keys[0].clone(); 3]);
}

fn each_attempt_has_the_whole_timeout(sandbox: Sandbox) {
    sandbox.flow(r#"
        defaults: {timeout: 2s}
        tasks: [{id: a, retry: {initial_delay: 1ms}, shell: "[ {{ current.attempt }} = 2 ] || gate never; sleep 0.1"}]
    "#);
    sandbox.run().exits(0);
    sandbox.wf(&["logs", "last", "a"]).prints("attempt 1 failed: timed out after 2s");
}

fn a_map_s_timeout_covers_all_its_items(sandbox: Sandbox) {
    sandbox
        .flow("tasks: [{id: each, timeout: 500ms, inputs: {all: [1, 2]}, task: {shell: gate never}}]")
        .run()
        .exits(1)
        .says("timed out after 500ms");
    assert_subset(&sandbox.status()["tasks"], json!({"each": {"error": {"code": "timeout"}}}));
}

#[test]
fn a_delay_holds_no_slot_and_outlasts_the_process() {
    let sandbox = Sandbox::embedded();
    sandbox.flow(
        r#"
        tasks:
          - {id: flaky, retry: {initial_delay: 1h}, shell: note flaky; exit 1}
          - {id: other, shell: note other}
    "#,
    );
    let run = sandbox.spawn(&["run", "flow.yaml", "--slots", "shell=1"]);
    sandbox.wait_for_note("other");
    wait_until("both results are stored", || sandbox.status()["progress"]["completed"] == 1);
    run.signal(Signal::KILL);
    run.wait();
    let resumed = sandbox.spawn(&["resume", "last"]);
    wait_until("the delay is shown", || resumed.stderr().contains("flaky: attempt 1 of 3 failed"));
    assert_eq!(sandbox.noted(), "flaky other");
}
