//! What operators and other programs see: `wf doctor`, metrics, health, logs, and the exchange of results.

use futures_util::StreamExt;
use lapin::{Connection, options::QueueDeclareOptions};
use rustix::process::Signal;

use crate::{
    faults::start_both,
    support::{Process, Sandbox, Value, assert_subset, json, model, server::request, services, wait_until},
};

fn findings(sandbox: &Sandbox, code: i32) -> Value {
    let all: Vec<Value> =
        serde_json::from_str(&sandbox.wf(&["doctor", "--json"]).exits(code).stdout).unwrap();
    all.into_iter().map(|finding| (finding["check"].as_str().unwrap().to_owned(), finding)).collect()
}

#[test]
fn doctor_looks_at_this_machine_and_leaves_no_state() {
    let mut sandbox = Sandbox::embedded();
    assert_subset(&findings(&sandbox, 0), json!({"python": {"status": "ok"}, "keys": {"status": "warning"}}));
    assert!(!sandbox.project().join(".wf").exists());
    sandbox.env("WF_PYTHON", "/no/python").env("OPENAI_API_KEY", "hunter2");
    assert_subset(&findings(&sandbox, 0), json!({"python": {"status": "warning"}, "keys": {"status": "ok"}}));
    sandbox.wf(&["doctor"]).prints("OPENAI_API_KEY").lacks("hunter2");
}

#[test]
fn doctor_names_the_services_and_what_the_cluster_lacks() {
    let sandbox = Sandbox::empty_cluster();
    let found = findings(&sandbox, 1);
    assert_subset(
        &found,
        json!({"durability": {"status": "ok"}, "schedulers": {"status": "problem"}, "workers": {"status": "problem"}}),
    );
    for service in ["store", "broker"] {
        let (_, version) = found[service]["detail"].as_str().unwrap().split_once(", version ").unwrap();
        assert!(version.starts_with(|first: char| first.is_ascii_digit()), "{version}");
    }
    let _nodes = start_both(&sandbox);
    wait_until("all is well", || sandbox.wf(&["doctor"]).code == 0);
}

/// From its log, which must be JSON.
pub fn address_of(node: &Process) -> String {
    node.hear("metrics and health");
    let lines: Vec<Value> = node.stderr().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().all(|line| line["timestamp"].is_string() && line["level"].is_string()));
    lines.iter().find_map(|line| line["message"].as_str()?.split_once("http://")).unwrap().1.to_owned()
}

#[track_caller]
pub fn wait_for_metrics(address: &str, lines: &[&str]) {
    for line in lines {
        wait_until(line, || request("GET", address, "/metrics").1.lines().any(|known| known == *line));
    }
}

#[test]
fn metrics_and_health_follow_the_work() {
    let mut sandbox = Sandbox::empty_cluster();
    let _model = model::serve(&mut sandbox, |_, before| model::text(["unfit", "{}"][before]));
    sandbox.env("WF_LISTEN", "127.0.0.1:0").env("WF_LOG_FORMAT", "json").flow(
        r#"
        tasks:
          - {id: ask, prompt: {template: anything, parser: json}}
          - {id: each, depends_on: ask, iterator: {over: "[1..100]"}, task: {shell: "gate go"}}
    "#,
    );
    sandbox.file("wf.toml", "[models.'openai/stand-in']\nprice = {call = 0.25}");
    let (scheduler, worker) =
        (sandbox.start_node(&["scheduler"]), sandbox.start_node(&["worker", "--slots", "shell=2"]));
    let (of_scheduler, of_worker) = (address_of(&scheduler), address_of(&worker));
    let client = sandbox.spawn(&["run", "flow.yaml"]);
    wait_for_metrics(
        &of_scheduler,
        &[
            r#"wf_tasks_waiting{pool="default",kind="shell"} 98"#,
            r#"wf_tasks_running{pool="default",kind="shell"} 2"#,
            r#"wf_slots{pool="default",kind="shell"} 2"#,
            r#"wf_queue_depth{pool="default",kind="prompt"} 0"#,
            "wf_runs_active 1",
            "wf_partitions 16",
            "wf_retries_total 1",
            r#"wf_model_tokens_total{direction="input"} 20"#,
            r#"wf_model_cached_tokens_total{direction="read"} 6"#,
            "wf_model_cost_usd_total 0.5",
        ],
    );
    wait_for_metrics(
        &of_worker,
        &[
            r#"wf_worker_busy_slots{pool="default",kind="shell"} 2"#,
            r#"wf_dispatch_latency_seconds_count{pool="default",kind="shell"} 2"#,
        ],
    );
    assert_eq!(request("GET", &of_worker, "/readyz").0, 200);
    worker.signal(Signal::TERM);
    wait_until("it is not ready", || request("GET", &of_worker, "/readyz") == (503, "stopping\n".into()));
    assert_eq!(request("GET", &of_worker, "/healthz").0, 200);
    wait_until("it is shown as draining", || sandbox.members("worker")[0]["draining"] == true);

    drop(worker);
    sandbox.open_gate("go");
    let _worker = sandbox.start_node(&["worker"]);
    client.wait().exits(0);
    wait_for_metrics(
        &of_scheduler,
        &[
            "wf_workers_lost_total 1",
            r#"wf_runs_total{status="completed"} 1"#,
            r#"wf_run_duration_seconds_count{status="completed"} 1"#,
            r#"wf_tasks_total{type="shell",status="completed"} 100"#,
            r#"wf_task_duration_seconds_count{type="shell"} 100"#,
            r#"wf_tasks_waiting{pool="default",kind="shell"} 0"#,
        ],
    );
    sandbox
        .wf(&["scheduler", "--listen", &of_scheduler])
        .exits(2)
        .says(r#""level":"ERROR""#)
        .says("cannot listen");
}

#[tokio::test(flavor = "multi_thread")]
async fn results_are_published_for_whoever_binds_to_them() {
    let sandbox = Sandbox::cluster();
    sandbox.start_nodes();
    wait_until("a worker is there", || !sandbox.members("worker").is_empty());
    let connection = Connection::connect(&services::get().amqp_url, Default::default()).await.unwrap();
    let channel = connection.create_channel().await.unwrap();
    let queue = channel
        .queue_declare(
            "".into(),
            QueueDeclareOptions { exclusive: true, ..Default::default() },
            Default::default(),
        )
        .await
        .unwrap();
    let namespace = sandbox.namespace.as_ref().unwrap();
    channel
        .queue_bind(
            queue.name().clone(),
            "wf.results".into(),
            format!("{namespace}.#").into(),
            Default::default(),
            Default::default(),
        )
        .await
        .unwrap();
    let mut results = channel
        .basic_consume(queue.name().clone(), "".into(), Default::default(), Default::default())
        .await
        .unwrap();
    let mut assert_next = async |key: &str, expected| {
        let message =
            tokio::time::timeout(crate::support::PATIENCE, results.next()).await.unwrap().unwrap().unwrap();
        assert_eq!(message.routing_key.as_str(), format!("{namespace}.{key}"));
        assert_subset(&serde_json::from_slice(&message.data).unwrap(), expected);
    };

    sandbox.flow("tasks: [{id: a, shell: echo hi}]").wf(&["run", "flow.yaml", "--run-id", "good"]).exits(0);
    assert_next(
        "completed.good",
        json!({"run_id": "good", "task": "a", "attempt": 1, "outputs": {"result": {"stdout": "hi"}}}),
    )
    .await;
    sandbox.flow("tasks: [{id: a, shell: echo 7, outputs: {e: {type: event, event_type: sold, routing_key: orders.eu}}}]");
    sandbox.wf(&["run", "flow.yaml", "--run-id", "emits"]).exits(0);
    assert_next("event.orders.eu", json!({"event_type": "sold", "payload": "7"})).await;
    assert_next("completed.emits", json!({"task": "a"})).await;
    sandbox.flow("tasks: [{id: a, shell: exit 3}]").wf(&["run", "flow.yaml", "--run-id", "bad"]).exits(1);
    assert_next("failed.bad", json!({"status": "failed", "error": {"code": "execution"}})).await;
    sandbox.flow(
        "parameters: [{name: word, sensitive: true}]\ntasks: [{id: a, shell: 'echo {{ parameters.word }}'}]",
    );
    sandbox.wf(&["run", "flow.yaml", "--run-id", "quiet", "--param", "word=hunter2"]).exits(0);
    assert_next("completed.quiet", json!({"outputs": null})).await;
}
