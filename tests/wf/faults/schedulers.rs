//! Schedulers that die, stand still, or are replaced.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use rustix::process::Signal;
use wf_backend::{Backend, Txn, Write, layout};

use super::*;
use crate::support::{
    assert_subset,
    proxy::{self, Fate, Flag},
    services, wait_until,
};

fn is_about_a_run(txn: &str) -> bool {
    txn.contains(":run/")
}

#[test]
fn one_killed_just_before_or_after_a_commit_reruns_nothing() {
    // The commits that offer the first task, the map's items and the last task, and the one that ends the run.
    let moments = ["\none@", "\ntwo[0]@", "\nthree@", "/events"];
    side_by_side(
        moments.into_iter().flat_map(|moment| [(moment, Fate::Lost), (moment, Fate::Unanswered)]),
        |(moment, fate)| {
            let (sandbox, came) = (Sandbox::empty_cluster(), Flag::default());
            let comes = came.clone();
            let url = proxy::redis(&services::get().redis_url, move |txn| {
                if txn.contains(moment) && comes.raise() { fate } else { Fate::Passes }
            });
            let (scheduler, _worker) = (
                sandbox.start_node_with(&[("WF_REDIS_URL", &url)], &["scheduler"]),
                sandbox.start_node(&["worker"]),
            );
            open_gates(&sandbox);
            submit(&sandbox);
            came.wait();
            drop(scheduler);
            let _next = sandbox.start_node(&["scheduler"]);
            assert_ends_with_no_rerun(&sandbox);
        },
    );
}

#[test]
fn one_killed_between_its_commit_and_its_publish_reruns_nothing() {
    let (sandbox, came) = (Sandbox::empty_cluster(), Flag::default());
    let comes = came.clone();
    let url = proxy::rabbit(&services::get().amqp_url, move |headers, _| {
        let is_swallowed = headers.contains("two[1]@");
        usize::from(
            !is_swallowed || {
                comes.raise();
                false
            },
        )
    });
    let (scheduler, _worker) =
        (sandbox.start_node_with(&[("WF_AMQP_URL", &url)], &["scheduler"]), sandbox.start_node(&["worker"]));
    submit(&sandbox);
    sandbox.open_gate("one");
    came.wait();
    sandbox.wait_for_note("two-3");
    drop(scheduler);
    let _next = sandbox.start_node(&["scheduler"]);
    assert_ends_with_no_rerun(&sandbox);
}

#[test]
fn one_that_gets_no_reply_to_any_commit_reruns_nothing() {
    let sandbox = Sandbox::empty_cluster();
    let url = proxy::redis(&services::get().redis_url, |txn| {
        // Only those that apply something, as each reload makes a commit of its own.
        if is_about_a_run(txn) && txn.contains("\r\nXTRIM\r\n") { Fate::Cut } else { Fate::Passes }
    });
    let (scheduler, _worker) =
        (sandbox.start_node_with(&[("WF_REDIS_URL", &url)], &["scheduler"]), sandbox.start_node(&["worker"]));
    submit(&sandbox);
    assert_ends_with_no_rerun(&sandbox);
    assert!(scheduler.stderr().matches("reloading").count() >= 3, "{}", scheduler.stderr());
}

#[test]
fn the_late_commit_of_one_that_stood_still_for_two_leases_is_refused() {
    let (sandbox, release) = (Sandbox::empty_cluster(), Flag::default());
    let (url, held) = proxy::holding(&services::get().redis_url, &release, |txn| txn.contains("\ntwo[0]@"));
    let (stale, _worker) =
        (sandbox.start_node_with(&[("WF_REDIS_URL", &url)], &["scheduler"]), sandbox.start_node(&["worker"]));
    submit(&sandbox);
    sandbox.open_gate("one");
    held.wait();
    stale.signal(Signal::STOP);
    let _next = sandbox.start_node(&["scheduler"]);
    sleep_leases(2);
    reach(&sandbox, "three");

    // Were it applied, it would set the map's items back to where they wait for a worker.
    release.raise();
    stale.signal(Signal::CONT);
    stale.hear("reloading");
    wait_until("it has joined anew", || {
        sandbox.members("scheduler").iter().map(|member| &member["partitions"]).eq([8, 8].iter())
    });
    assert_ends_with_no_rerun(&sandbox);
    assert_subset(&sandbox.status(), json!({"tasks": {"two[0]": {"status": "completed"}}}));
}

#[tokio::test]
async fn a_rolling_restart_with_skewed_clocks_and_corrupt_messages_reruns_nothing() {
    static CORRUPTED: AtomicUsize = AtomicUsize::new(0);
    let mut sandbox = Sandbox::empty_cluster();
    let (preload, mended) = (sandbox.preload(), sandbox.scratch("mended"));
    let broker = proxy::rabbit(&services::get().amqp_url, move |headers, body| {
        if headers.contains("victim@") && !mended.exists() {
            body[1..].fill(0xc1);
            CORRUPTED.fetch_add(1, SeqCst);
        }
        1
    });
    sandbox.env("WF_AMQP_URL", &broker).flow(
        r#"
        tasks:
          - {id: victim, shell: note victim}
          - id: each
            iterator: {over: "[1..40]"}
            concurrency: 4
            task:
              timeout: 10m
              retry: {max_attempts: 2, initial_delay: 300ms}
              shell:
                command: "note {{ item }}-{{ current.attempt }}; sleep 0.1; test {{ current.attempt }} = 2; test {{ item }} -lt 37 || gate go; echo {{ item }}"
                parser: json
        outputs: {sum: $sum(tasks.each.outputs.result)}
    "#,
    );
    let start =
        |role, skew| sandbox.start_node_with(&[("LD_PRELOAD", &preload), ("CLOCK_SKEW", skew)], &[role]);
    let mut nodes = std::collections::VecDeque::from([
        start("scheduler", "86400"),
        start("worker", "-3600"),
        start("scheduler", "-86400"),
        start("worker", "3600"),
    ]);
    let client = sandbox.spawn_with(
        &sandbox.project(),
        &[("LD_PRELOAD", &preload), ("CLOCK_SKEW", "-900000")],
        &["run", "flow.yaml"],
    );

    let backend =
        Backend::cluster(&services::get().redis_url, sandbox.namespace.as_ref().unwrap()).await.unwrap();
    let garbage = Backend::leased_partitions()
        .map(|partition| Write::Append(layout::inbox(&partition), b"\x01\xc1".as_slice().into()));
    backend.store.commit(Txn { writes: garbage.collect(), ..Txn::default() }).await.unwrap();
    let mut leaving = Vec::new();
    for (step, (role, skew)) in
        [("scheduler", "-86400"), ("worker", "86400"), ("scheduler", "7200"), ("worker", "-7200")]
            .into_iter()
            .enumerate()
    {
        sandbox.wait_for_note(&format!("{}-1", 4 + 8 * step));
        nodes.push_back(start(role, skew));
        nodes.back().unwrap().hear("is up");
        leaving.push_mut(nodes.pop_front().unwrap()).signal(Signal::TERM);
    }
    sandbox.open_gate("go");
    client.wait().exits(1).says("cannot read this task's message");
    leaving.into_iter().for_each(|node| _ = node.wait().exits(0).lacks("counts as lost"));
    assert!(CORRUPTED.load(SeqCst) > 0);

    sandbox.open_gate("mended");
    assert_eq!(sandbox.wf(&["resume", "last"]).json(), json!({"sum": 820}));
    let mut expected: Vec<String> = (1..=40)
        .flat_map(|item| [format!("{item}-1"), format!("{item}-2")])
        .chain(["victim".into()])
        .collect();
    expected.sort();
    assert_eq!(sandbox.noted(), expected.join(" "));
    // All times are the store's.
    let status = sandbox.status();
    let (start, end) = (status["started_at"].as_str().unwrap(), status["ended_at"].as_str().unwrap());
    let time = |text: &str| humantime::parse_rfc3339(text).unwrap();
    assert!(time(start).elapsed().unwrap() < Duration::from_secs(3000));
    for task in status["tasks"].as_object().unwrap().values() {
        assert!((time(start)..=time(end)).contains(&time(task["ended_at"].as_str().unwrap())), "{task}");
    }
}
