//! Redis and RabbitMQ as people set them up: with TLS and passwords, under Sentinel, or unsafely.

use std::process::Command;

use crate::{
    faults::{STAGES, assert_ends_with_no_rerun, reach, start_both, submit},
    support::{
        Sandbox,
        own_servers::{Rabbit, Redis, free_port},
        wait_until,
    },
};

const CERTIFICATES: &str = "
    key='-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2'
    openssl req -x509 $key -subj /CN=authority -keyout ca.key -out ca.pem
    openssl req -x509 $key -subj /CN=stranger -keyout stranger.key -out stranger.pem
    openssl req -x509 $key -subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \\
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";

#[test]
fn both_services_are_reached_over_tls_with_passwords() {
    let mut sandbox = Sandbox::empty_cluster();
    let made =
        Command::new("sh").args(["-ec", CERTIFICATES]).current_dir(sandbox.scratch("")).output().unwrap();
    assert!(made.status.success(), "{made:?}");
    let [authority, stranger, certificate, key] = ["ca.pem", "stranger.pem", "server.pem", "server.key"]
        .map(|name| sandbox.scratch(name).display().to_string());
    let (redis_port, amqp_port) = (free_port(), free_port());
    let _redis = Redis::start(&format!(
        "tls-port {redis_port}\ntls-cert-file {certificate}\ntls-key-file {key}\ntls-auth-clients no\n\
         user default off\nuser wf on >hunter/2 ~wf:* +@all -@admin -@dangerous +info"
    ));
    let _rabbit = Rabbit::start(
        &format!(
            "listeners.ssl.1 = 127.0.0.1:{amqp_port}\nssl_options.certfile = {certificate}\nssl_options.keyfile = {key}\n\
             ssl_options.verify = verify_none\ndefault_user = wf\ndefault_pass = hunter/2\ndefault_vhost = flows"
        ),
        "",
    );
    let urls = [
        ("WF_REDIS_URL", format!("rediss://wf:hunter%2F2@127.0.0.1:{redis_port}"), "Redis"),
        ("WF_AMQP_URL", format!("amqps://wf:hunter%2F2@127.0.0.1:{amqp_port}/flows"), "RabbitMQ"),
    ];
    urls.iter().for_each(|(variable, url, _)| _ = sandbox.env(variable, url));
    sandbox.env("SSL_CERT_FILE", &authority).flow(STAGES);
    wait_until("both answer", || sandbox.wf(&["doctor"]).code != 4);
    let run_with =
        |name, value| sandbox.spawn_with(&sandbox.project(), &[(name, value)], &["run", "flow.yaml"]).wait();
    let wrong = urls.map(|(variable, url, product)| (variable, url.replace("%2F2", "3"), product));
    for (variable, url, product) in &wrong {
        run_with(*variable, url)
            .exits(4)
            .says(&format!("{product} at 127.0.0.1"))
            .says("password")
            .lacks("hunter");
    }
    run_with("SSL_CERT_FILE", &stranger)
        .exits(4)
        .says("cannot reach Redis")
        .says("cannot reach RabbitMQ")
        .says("SSL_CERT_FILE");

    let _nodes = start_both(&sandbox);
    submit(&sandbox);
    assert_ends_with_no_rerun(&sandbox);
}

/// Also returns the primary, the replica and the Sentinel.
fn under_sentinel() -> (Sandbox, [Redis; 3]) {
    const PASSWORDS: &str = "requirepass hunter2\nmasterauth hunter2\nrepl-diskless-sync-delay 0\n";
    let primary = Redis::start(PASSWORDS);
    let replica = Redis::start(&format!("{PASSWORDS}replicaof 127.0.0.1 {}", primary.port));
    wait_until("the replica follows", || {
        primary.ask("AUTH hunter2\nINFO replication").contains("state=online")
    });
    let sentinel = Redis::sentinel(&format!(
        "requirepass watchword\nsentinel monitor main 127.0.0.1 {} 1\nsentinel auth-pass main hunter2\n\
         sentinel down-after-milliseconds main 3000\nsentinel failover-timeout main 5000",
        primary.port
    ));
    wait_until("the sentinel knows it", || {
        sentinel.ask("AUTH watchword\nSENTINEL REPLICAS main").contains("master-link-status\n$2\nok")
    });
    let mut sandbox = Sandbox::empty_cluster();
    let hosts = format!("127.0.0.1:{},127.0.0.1:{}", free_port(), sentinel.port);
    sandbox
        .env("WF_REDIS_URL", &format!("redis+sentinel://:hunter2@{hosts}/main?sentinel_password=watchword"));
    (sandbox, [primary, replica, sentinel])
}

#[test]
fn a_run_follows_sentinel_to_the_new_primary() {
    let (sandbox, [mut primary, replica, sentinel]) = under_sentinel();
    let list_with = |url: String| {
        sandbox
            .spawn_with(&sandbox.project(), &[("WF_REDIS_URL", &url)], &["doctor"])
            .wait()
            .lacks("watchword")
            .lacks("hunter2")
    };
    list_with(format!("redis+sentinel://:hunter2@127.0.0.1:{}/main", sentinel.port))
        .exits(4)
        .prints("sentinel_password");
    list_with(format!("redis+sentinel://127.0.0.1:{}/main?pasword=watchword", sentinel.port))
        .prints("not a valid URL");
    list_with(format!("redis://:hunter2@127.0.0.1:{}", replica.port)).exits(1).prints("is a replica");

    let nodes = start_both(&sandbox);
    let client = sandbox.flow(STAGES).spawn(&["run", "flow.yaml"]);
    reach(&sandbox, "two");
    primary.kill();
    reach(&sandbox, "three");
    assert!(replica.ask("AUTH hunter2\nROLE").contains("master"));
    // It comes back believing that it is still the primary.
    primary.restart();
    assert_ends_with_no_rerun(&sandbox);
    client.wait().exits(0).lacks("hunter2");
    nodes.iter().for_each(|node| assert!(!node.stderr().contains("lost"), "{}", node.stderr()));
}

#[test]
fn a_planned_failover_under_load_reruns_nothing() {
    let (sandbox, [primary, _replica, sentinel]) = under_sentinel();
    let _nodes = [start_both(&sandbox), start_both(&sandbox)];
    sandbox.flow(
        r#"
        tasks:
          - {id: each, iterator: {over: "[100..299]"}, concurrency: 8, task: {shell: "note {{ item }}; sleep 0.2"}}
          - {id: end, depends_on: each, shell: gate go}
    "#,
    );
    let client = sandbox.spawn(&["run", "flow.yaml"]);
    sandbox.wait_for_note("120");
    wait_until("the failover starts", || {
        !sentinel.ask("AUTH watchword\nSENTINEL FAILOVER main").contains('-')
    });
    wait_until("the old primary has dropped its own writes", || {
        primary.ask("AUTH hunter2\nINFO replication").contains("master_link_status:up")
    });
    sandbox.open_gate("go");
    client.wait().exits(0);
    assert_eq!(sandbox.noted(), (100..300).map(|item| item.to_string()).collect::<Vec<_>>().join(" "));
}

#[test]
fn a_redis_that_can_lose_the_state_is_refused() {
    let (redis, mut sandbox) = (Redis::start("maxmemory-policy allkeys-lru"), Sandbox::empty_cluster());
    sandbox.env("WF_REDIS_URL", &redis.url()).flow(STAGES);
    let assert_refused = |sandbox: &Sandbox, fix: &str| {
        for command in [&["scheduler"][..], &["worker"], &["run", "flow.yaml"]] {
            sandbox.wf(command).exits(2).says(fix);
        }
        sandbox.wf(&["doctor"]).exits(1).prints(fix);
    };
    assert_refused(&sandbox, "maxmemory-policy noeviction");
    redis.ask("CONFIG SET maxmemory-policy noeviction appendonly no");
    assert_refused(&sandbox, "WF_ACCEPT_VOLATILE_REDIS");

    sandbox.env("WF_ACCEPT_VOLATILE_REDIS", "1");
    let _nodes = start_both(&sandbox);
    submit(&sandbox);
    assert_ends_with_no_rerun(&sandbox);
    sandbox.wf(&["doctor"]).exits(0).prints("nothing is kept on disk");
    redis.ask("CONFIG SET appendonly yes appendfsync everysec");
    sandbox.wf(&["doctor"]).exits(0).prints("appendfsync always");
}
