//! Workers that get no replies, stand still, or are killed by their tasks.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
};

use rustix::process::Signal;

use super::*;
use crate::support::{
    assert_subset,
    proxy::{self, Fate},
    services, wait_until,
};

#[test]
fn dropped_replies_and_doubled_messages_leave_one_execution_each() {
    let sandbox = Sandbox::empty_cluster();
    let cut = Arc::new(Mutex::new(HashSet::new()));
    let seen = cut.clone();
    // Each delivery's first claim and first finish.
    let redis = proxy::redis(&services::get().redis_url, move |txn| {
        let tokens = txn
            .split("\r\n")
            .filter(|word| word.contains('@') && word.is_ascii() && txn.contains("/deliveries"));
        let new = tokens.filter(|token| seen.lock().unwrap().insert((is_finish(txn), token.to_string())));
        if new.count() > 0 { Fate::Cut } else { Fate::Passes }
    });
    let broker = proxy::rabbit(&services::get().amqp_url, |_, _| 2);
    let _scheduler = sandbox.start_node_with(&[("WF_AMQP_URL", &broker)], &["scheduler"]);
    let _workers = [(); 2].map(|()| sandbox.start_node_with(&[("WF_REDIS_URL", &redis)], &["worker"]));
    submit(&sandbox);
    assert_ends_with_no_rerun(&sandbox);
    for is_finish in [false, true] {
        assert!(
            cut.lock().unwrap().iter().any(|(kind, token)| *kind == is_finish && token.starts_with("three@"))
        );
    }
}

#[test]
fn the_result_of_one_that_stood_still_for_two_leases_is_refused() {
    let sandbox = Sandbox::empty_cluster();
    sandbox.flow(
        r#"
        tasks: [{id: who, retry: {max_attempts: 1}, shell: "note $WHO; gate $WHO; echo $WHO"}]
        outputs: {who: $.tasks.who.outputs.stdout}
    "#,
    );
    let release = proxy::Flag::default();
    let (url, held) =
        proxy::holding(&services::get().redis_url, &release, |txn| is_finish(txn) && txn.contains("\nwho@"));
    let (_scheduler, stale) = (
        sandbox.start_node(&["scheduler"]),
        sandbox.start_node_with(&[("WHO", "stale"), ("WF_REDIS_URL", &url)], &["worker"]),
    );
    sandbox.open_gate("stale");
    sandbox.wf(&["run", "flow.yaml", "--detach"]).exits(0);
    held.wait();
    stale.signal(Signal::STOP);
    let _fresh = sandbox.start_node_with(&[("WHO", "fresh")], &["worker"]);
    sleep_leases(2);
    sandbox.wait_for_note("fresh");

    release.raise();
    stale.signal(Signal::CONT);
    wait_until("it has joined anew", || sandbox.members("worker").len() == 2);
    assert_eq!(sandbox.status()["status"], "running");
    sandbox.open_gate("fresh");
    assert_eq!(sandbox.wf(&["wait", "last"]).json(), json!({"who": "fresh"}));
    assert_eq!(sandbox.ledger(), ["stale", "fresh"]);
    assert_subset(&sandbox.status(), json!({"tasks": {"who": {"attempts": 1}}}));
}

#[test]
fn of_200_tasks_only_the_two_that_kill_their_workers_fail() {
    let sandbox = Sandbox::empty_cluster();
    sandbox.flow(
        r#"
        tasks:
          - id: each
            iterator: {over: "[0..199]"}
            task:
              on_error: continue
              shell:
                command: "note {{ item }}; case {{ item }} in 50 | 60) kill -9 $PPID; sleep 600;; esac; sleep 0.1; echo {{ item }}"
                parser: json
        outputs: {sum: "$sum(tasks.each.outputs.result[$ != null])", failed: tasks.each.outputs.errors.index}
    "#,
    );
    let _scheduler = sandbox.start_node(&["scheduler"]);
    let (mut workers, mut deaths) = ([(); 2].map(|()| sandbox.start_node(&["worker"])), 0);
    let mut client = sandbox.spawn(&["run", "flow.yaml"]);
    wait_until("the run ends", || {
        for worker in workers.iter_mut().filter_map(|worker| worker.has_exited().then_some(worker)) {
            (*worker, deaths) = (sandbox.start_node(&["worker"]), deaths + 1);
        }
        client.has_exited()
    });
    assert_eq!(client.wait().json(), json!({"sum": 19_900 - 110, "failed": [50, 60]}));
    let failure = json!({"attempts": 1, "error": {"code": "crashed"}});
    assert_subset(&sandbox.status(), json!({"tasks": {"each[50]": failure, "each[60]": failure}}));
    let ledger = sandbox.ledger();
    assert_eq!(ledger.iter().collect::<HashSet<_>>().len(), 200);
    assert!(deaths <= 6 && ledger.len() <= 200 + 16 * deaths, "{deaths} deaths, {} executions", ledger.len());
}
