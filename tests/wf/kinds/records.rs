//! Where log entries and metrics end up.

use super::{body, echo};
use crate::{
    operations::{address_of, wait_for_metrics},
    support::{Sandbox, assert_subset, json},
};

in_both_modes!(log_entries_go_to_a_file_and_to_a_service);

fn log_entries_go_to_a_file_and_to_a_service(mut sandbox: Sandbox) {
    let server = echo(&mut sandbox);
    sandbox.env("LOG_TOKEN", "token-of-the-log").flow(
        r#"
        tasks:
          - id: each
            inputs: {items: [1, 2, 3]}
            task: {shell: "echo row {{ item }}", outputs: {log: {type: log_entries, destination: file, path: logs/run.jsonl}}}
          - id: a
            shell: echo done
            outputs: {log: {type: log_entries, destination: service, url: "{{ env.API_URL }}", secret_ref: LOG_TOKEN}}
    "#,
    );
    sandbox.run().exits(0);
    let (file, posted) = (sandbox.read("logs/run.jsonl"), &server.requests()[0]);
    assert_eq!(["row 1", "row 2", "row 3"].map(|message| file.matches(message).count()), [1, 1, 1]);
    assert_subset(&body(posted), json!([{"level": "info", "message": "done"}]));
    assert_eq!(posted.headers["authorization"], "Bearer token-of-the-log");
}

#[test]
fn a_worker_serves_the_metrics_of_its_tasks() {
    let sandbox = Sandbox::empty_cluster();
    let _scheduler = sandbox.start_node(&["scheduler"]);
    let worker = sandbox.start_node(&["worker", "--listen", "127.0.0.1:0", "--log-format", "json"]);
    sandbox.flow(
        r#"
        tasks:
          - id: each
            inputs: {items: [2, 3]}
            task: {outputs: {m: {type: metrics, measurements: [{name: orders, type: counter, value: "{{ item }}", tags: {shop: north}}]}}}
    "#,
    );
    sandbox.run().exits(0);
    wait_for_metrics(&address_of(&worker), &[r#"wf_user_orders_total{shop="north"} 5.0"#]);
}
