//! Schedulers and workers as processes that come, go and die.

use std::net::TcpListener;

use rustix::process::Signal;
use wf_backend::{Queue, drivers::Rabbit};
use wf_proto::SlotKind;

use crate::support::{Sandbox, assert_subset, json, services, wait_until};

const THREE_STEPS: &str = r#"
    tasks:
      - {id: paid, shell: note paid}
      - id: held
        depends_on: [paid]
        retry: {max_attempts: 1}
        shell: echo $$ >>$SCRATCH/pids; note held; gate go; echo kept
      - {id: end, shell: "note end; echo {{ tasks.held.outputs.stdout }}"}
    outputs: {text: $.tasks.end.outputs.stdout}
"#;

fn start_run(sandbox: &Sandbox) {
    sandbox.flow(THREE_STEPS).wf(&["run", "flow.yaml", "--detach"]).exits(0);
}

#[track_caller]
fn assert_completes(sandbox: &Sandbox, noted: &str) {
    sandbox.open_gate("go");
    assert_eq!(sandbox.wf(&["wait", "last"]).json(), json!({"text": "kept"}));
    assert_eq!(sandbox.noted(), noted);
    assert_subset(&sandbox.status(), json!({"tasks": {"held": {"attempts": 1}}}));
}

#[test]
fn a_killed_worker_takes_its_processes_along_and_costs_no_attempt() {
    let sandbox = Sandbox::empty_cluster();
    let (_scheduler, worker) = (sandbox.start_node(&["scheduler"]), sandbox.start_node(&["worker"]));
    start_run(&sandbox);
    sandbox.wait_for_note("held");
    drop(worker);
    sandbox.wait_for_deaths(1);
    let _worker = sandbox.start_node(&["worker"]);
    assert_completes(&sandbox, "end held held paid");
}

#[test]
fn a_standby_takes_over_from_a_killed_scheduler_and_nothing_reruns() {
    let sandbox = Sandbox::empty_cluster();
    let (scheduler, _worker) = (sandbox.start_node(&["scheduler"]), sandbox.start_node(&["worker"]));
    start_run(&sandbox);
    sandbox.wait_for_note("held");
    let _standby = sandbox.start_node(&["scheduler"]);
    drop(scheduler);
    assert_completes(&sandbox, "end held paid");
}

#[test]
fn a_worker_that_stood_still_for_a_lease_is_fenced_and_joins_anew() {
    let sandbox = Sandbox::empty_cluster();
    let (scheduler, worker) = (sandbox.start_node(&["scheduler"]), sandbox.start_node(&["worker"]));
    start_run(&sandbox);
    sandbox.wait_for_note("held");
    worker.signal(Signal::STOP);
    wait_until("the worker counts as lost", || scheduler.stderr().contains("counts as lost"));
    worker.signal(Signal::CONT);
    wait_until("the task runs again", || sandbox.noted() == "held held paid");
    assert_completes(&sandbox, "end held held paid");
}

#[test]
fn sigterm_drains_a_worker_and_stops_a_scheduler_without_loss() {
    let sandbox = Sandbox::empty_cluster();
    let (scheduler, worker) = (sandbox.start_node(&["scheduler"]), sandbox.start_node(&["worker"]));
    start_run(&sandbox);
    sandbox.wait_for_note("held");
    scheduler.signal(Signal::TERM);
    scheduler.wait().exits(0);
    worker.signal(Signal::TERM);
    wait_until("the worker drains", || worker.stderr().contains("finishing"));
    sandbox.open_gate("go");
    worker.wait().exits(0);
    assert_eq!(sandbox.noted(), "held paid");
    let _nodes = [sandbox.start_node(&["scheduler"]), sandbox.start_node(&["worker"])];
    assert_completes(&sandbox, "end held paid");
}

#[tokio::test]
async fn a_message_that_the_broker_lost_is_published_again() {
    let sandbox = Sandbox::empty_cluster();
    let _scheduler = sandbox.start_node(&["scheduler"]);
    start_run(&sandbox);
    let broker =
        Rabbit::connect(&services::get().amqp_url, sandbox.namespace.as_ref().unwrap()).await.unwrap();
    let mut thief = broker.subscribe(&SlotKind::Shell.into(), 1).await.unwrap();
    thief.receive(1).await.unwrap();
    thief.acknowledge().await.unwrap();
    thief.close().await;
    let _worker = sandbox.start_node(&["worker"]);
    assert_completes(&sandbox, "end held paid");
}

#[tokio::test]
async fn an_unreadable_message_fails_only_its_own_task() {
    let sandbox = Sandbox::empty_cluster();
    let _scheduler = sandbox.start_node(&["scheduler"]);
    sandbox
        .flow("tasks: [{id: damaged, shell: note damaged}, {id: whole, shell: note whole}]")
        .wf(&["run", "flow.yaml", "--detach"])
        .exits(0);
    let broker =
        Rabbit::connect(&services::get().amqp_url, sandbox.namespace.as_ref().unwrap()).await.unwrap();
    let mut thief = broker.subscribe(&SlotKind::Shell.into(), 1).await.unwrap();
    let mut messages = thief.receive(1).await.unwrap();
    thief.acknowledge().await.unwrap();
    thief.close().await;
    messages[0].body = b"\x01garbage".as_slice().into();
    broker.publish(&SlotKind::Shell.into(), messages).await.unwrap();
    let _worker = sandbox.start_node(&["worker"]);
    sandbox.wf(&["wait", "last"]).exits(1).says("cannot read this task's message");
    assert_eq!(sandbox.noted(), "whole");
}

#[test]
fn a_full_worker_leaves_the_rest_to_one_that_joins_later() {
    let sandbox = Sandbox::empty_cluster();
    let _first = [sandbox.start_node(&["scheduler"]), sandbox.start_node(&["worker", "--slots", "shell=1"])];
    sandbox.flow(
        r#"tasks: [{id: each, iterator: {over: "[1, 2]"}, task: {shell: "note {{ item }}; gate go"}}]"#,
    );
    sandbox.wf(&["run", "flow.yaml", "--detach"]).exits(0);
    sandbox.wait_for_note("1");
    let _second = sandbox.start_node(&["worker"]);
    sandbox.wait_for_note("2");
    sandbox.open_gate("go");
    sandbox.wf(&["wait", "last"]).exits(0);
    assert_eq!(sandbox.noted(), "1 2");
}

#[test]
fn a_run_says_what_the_cluster_lacks_and_outlives_its_client() {
    let sandbox = Sandbox::empty_cluster();
    let client = sandbox.flow(THREE_STEPS).spawn(&["run", "flow.yaml"]);
    wait_until("the client explains", || client.stderr().contains("the cluster has no scheduler"));
    client.signal(Signal::INT);
    client.wait().exits(130).says("wf wait");
    let _nodes = [sandbox.start_node(&["scheduler"]), sandbox.start_node(&["worker"])];
    assert_completes(&sandbox, "end held paid");
}

#[test]
fn an_unreachable_service_is_named_without_its_password() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = silent.local_addr().unwrap();
    let cases = [("WF_REDIS_URL", "redis", "Redis"), ("WF_AMQP_URL", "amqp", "RabbitMQ")];
    std::thread::scope(|scope| {
        for (variable, scheme, product) in cases {
            scope.spawn(move || {
                let mut sandbox = Sandbox::empty_cluster();
                sandbox.env(variable, &format!("{scheme}://user:hunter2@{silent}")).flow(THREE_STEPS);
                let commands = [&["run", "flow.yaml"][..], &["worker"], &["scheduler"]]
                    .map(|command| sandbox.spawn(command));
                for command in commands {
                    let output = command
                        .wait()
                        .exits(4)
                        .says(&format!("cannot reach {product} at {silent}"))
                        .lacks("hunter2");
                    assert_eq!(output.stdout, "");
                }
                sandbox
                    .env(variable, "http://user:hunter2@example")
                    .run()
                    .exits(2)
                    .says(variable)
                    .lacks("hunter2");
            });
        }
    });
}
