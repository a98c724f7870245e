//! Redis and RabbitMQ themselves fail.

use rustix::process::Signal;

use super::*;
use crate::support::{
    own_servers::{Rabbit, Redis},
    wait_until,
};

fn on(variable: &str, url: &str) -> Sandbox {
    let mut sandbox = Sandbox::empty_cluster();
    sandbox.env(variable, url);
    sandbox
}

fn ids(sandbox: &Sandbox) -> Vec<crate::support::Value> {
    sandbox.members("worker").iter().map(|worker| worker["id"].clone()).collect()
}

#[test]
fn results_outlast_all_processes_and_the_broker_s_data() {
    let rabbit = Rabbit::start("", "");
    let sandbox = on("WF_AMQP_URL", &rabbit.url());
    let [scheduler, worker] = start_both(&sandbox);
    submit(&sandbox);
    reach(&sandbox, "two");
    scheduler.signal(Signal::TERM);
    scheduler.wait().exits(0);
    sandbox.open_gate("two");
    wait_until("the results are stored", || sandbox.members("worker")[0]["running"] == 0);
    drop(worker);
    rabbit.wipe();
    let _nodes = start_both(&sandbox);
    assert_ends_with_no_rerun(&sandbox);
}

#[test]
fn three_outages_of_redis_of_three_leases_each_lose_no_worker() {
    let mut redis = Redis::start("");
    let sandbox = on("WF_REDIS_URL", &redis.url());
    let nodes = [start_both(&sandbox), start_both(&sandbox)];
    let client = sandbox.flow(STAGES).spawn(&["run", "flow.yaml"]);
    wait_until("all have joined", || ids(&sandbox).len() == 2 && sandbox.members("scheduler").len() == 2);
    let workers = ids(&sandbox);
    for stage in ["one", "two", "three"] {
        reach(&sandbox, stage);
        redis.kill();
        // The tasks of the first two stages end during the outage, and the last runs through it.
        if stage != "three" {
            sandbox.open_gate(stage);
        }
        sleep_leases(3);
        redis.restart();
    }
    sleep_leases(1);
    assert_eq!(ids(&sandbox), workers);
    assert_ends_with_no_rerun(&sandbox);
    client.wait().exits(0).says("waiting up to");
    nodes.iter().flatten().for_each(|node| assert!(!node.stderr().contains("lost"), "{}", node.stderr()));
}

#[test]
fn a_result_that_redis_has_lost_is_made_again() {
    let mut redis = Redis::start("appendonly no\nsave 3600 1000000");
    let sandbox = on("WF_REDIS_URL", &redis.url());
    let [scheduler, _worker] = start_both(&sandbox);
    submit(&sandbox);
    reach(&sandbox, "three");
    scheduler.signal(Signal::TERM);
    scheduler.wait().exits(0);
    redis.ask("SAVE");
    sandbox.open_gate("three");
    wait_until("the result is stored", || sandbox.members("worker")[0]["running"] == 0);
    redis.kill();
    redis.restart();
    wait_until("Redis is back", || sandbox.wf(&["list"]).code == 0);
    let _scheduler = sandbox.start_node(&["scheduler"]);
    assert_ends(&sandbox, "one three three two-1 two-2 two-3");
}

#[test]
fn an_each_goes_on_starting_rows_after_an_outage_of_redis() {
    let mut redis = Redis::start("");
    let sandbox = on("WF_REDIS_URL", &redis.url());
    let _nodes = start_both(&sandbox);
    let numbers: Vec<String> = (1000..1400).map(|number| number.to_string()).collect();
    sandbox.file("rows.csv", &format!("n\n{}\n", numbers.join("\n")));
    sandbox.flow("parameters: {n: integer}\ntasks: [{id: a, shell: 'note {{ parameters.n }}; gate go'}]");
    let client = sandbox.spawn(&["run", "flow.yaml", "--each", "rows.csv"]);
    wait_until("a row runs", || !sandbox.ledger().is_empty());
    redis.kill();
    client.hear("waiting up to");
    sandbox.open_gate("go");
    redis.restart();
    assert_eq!((client.wait().exits(0).stdout.lines().count(), sandbox.noted()), (400, numbers.join(" ")));
}

#[test]
fn a_run_outlasts_all_that_can_happen_to_rabbitmq() {
    let rabbit = Rabbit::start("consumer_timeout = 1000", "{channel_tick_interval, 200}");
    let sandbox = on("WF_AMQP_URL", &rabbit.url());
    let queue = format!("wf.{}.default.shell", sandbox.namespace.as_ref().unwrap());
    let wait_for_a_message = || {
        let depths = || rabbit.control(&["list_queues", "--silent", "name", "messages"]);
        wait_until("a message waits", || {
            depths().lines().any(|line| line.starts_with(&queue) && !line.ends_with("\t0"))
        });
    };
    let _scheduler = sandbox.start_node(&["scheduler"]);
    submit(&sandbox);
    for harm in ["purge_queue", "delete_queue"] {
        wait_for_a_message();
        rabbit.control(&[harm, &queue]);
    }
    let _worker = sandbox.start_node(&["worker", "--slots", "shell=3"]);
    reach(&sandbox, "one");
    // The task outlasts the broker's timeout, and then the queue goes from under its consumer.
    std::thread::sleep(Duration::from_secs(3));
    rabbit.control(&["delete_queue", &queue]);

    rabbit.control(&["set_vm_memory_high_watermark", "absolute", "1"]);
    sandbox.open_gate("one");
    wait_until("a publisher is blocked", || {
        rabbit.control(&["list_connections", "--silent", "state"]).contains("blocked")
    });
    // For longer than a publish waits.
    sleep_leases(1);
    rabbit.control(&["set_vm_memory_high_watermark", "0.6"]);
    reach(&sandbox, "two");
    std::thread::sleep(Duration::from_secs(3));

    rabbit.kill();
    sandbox.open_gate("two");
    wait_until("the results are taken in without it", || {
        sandbox.status()["tasks"]["two"]["status"] == "completed"
    });
    rabbit.restart();
    assert_ends_with_no_rerun(&sandbox);
}

#[test]
fn a_full_redis_is_named_and_the_run_goes_on_once_there_is_room() {
    let redis = Redis::start("");
    let sandbox = on("WF_REDIS_URL", &redis.url());
    let nodes = start_both(&sandbox);
    sandbox
        .file("old.yaml", "tasks: [{id: a, shell: 'true'}]")
        .wf(&["run", "old.yaml", "--run-id", "old"])
        .exits(0);
    let client = sandbox.flow(STAGES).spawn(&["run", "flow.yaml"]);
    reach(&sandbox, "two");
    redis.ask("CONFIG SET maxmemory 1");
    sandbox.open_gate("two");
    client.hear("is full");
    sandbox.run().exits(4).says("is full").says("wf prune");
    sandbox.wf(&["doctor"]).exits(1).prints("is full");
    sandbox.wf(&["prune", "old"]).exits(0).prints("Removed 1 run");
    sleep_leases(1);

    redis.ask("CONFIG SET maxmemory 0");
    assert_ends_with_no_rerun(&sandbox);
    client.wait().exits(0);
    nodes.iter().for_each(|node| assert!(!node.stderr().contains("lost"), "{}", node.stderr()));
}
