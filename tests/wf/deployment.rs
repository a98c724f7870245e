//! The commands, settings and queries in `compose/` and `ops/`, run as local processes.

use std::{collections::BTreeSet, fs, process::Command};

use crate::{
    faults::{assert_ends_with_no_rerun, submit},
    support::{
        Process, Sandbox, Value,
        own_servers::{Daemon, Rabbit, free_port, in_repository},
        server::request,
        wait_until,
    },
};

fn read(path: &str) -> String {
    fs::read_to_string(in_repository(path)).unwrap()
}

fn words(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|word| word.as_str().unwrap()).collect()
}

/// With its password filled in, and its services at these ports of this machine.
fn compose_services(redis: u16, rabbit: u16) -> Value {
    let text = regex::Regex::new(r"\$\{WF_PASSWORD[^}]*\}")
        .unwrap()
        .replace_all(&read("compose/compose.yaml"), "hunter2")
        .into_owned();
    let local = [
        ("@redis:6379", format!("@127.0.0.1:{redis}")),
        ("redis-cli", format!("redis-cli -p {redis}")),
        (
            "[redis-server, /etc/wf/redis.conf",
            format!("[redis-server, {:?}", in_repository("ops/redis.conf")),
        ),
        ("@rabbitmq:5672", format!("@127.0.0.1:{rabbit}")),
        ("127.0.0.1/5672", format!("127.0.0.1/{rabbit}")),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "UNUSED".into()),
    ];
    let text = local.iter().fold(text, |text, (from, to)| text.replace(from, to));
    serde_saphyr::from_str::<Value>(&text).unwrap()["services"].take()
}

fn environment(service: &Value) -> Vec<(&str, &str)> {
    let all = service["environment"].as_object().unwrap();
    all.iter().filter_map(|(name, value)| Some((name.as_str(), value.as_str()?))).collect()
}

fn is_healthy(service: &Value) -> bool {
    let test = match &words(&service["healthcheck"]["test"])[..] {
        ["CMD-SHELL", script] => vec!["sh", "-c", script],
        test => test[1..].to_vec(),
    };
    Command::new(test[0]).args(&test[1..]).envs(environment(service)).output().unwrap().status.success()
}

/// Returns it once the image's health check passes, with its address.
fn start_as_in_the_image(sandbox: &Sandbox, arguments: &[&str]) -> (Process, String) {
    let (image, address) = (read("compose/Dockerfile"), format!("127.0.0.1:{}", free_port()));
    let line = |start: &str| image.lines().find_map(|line| line.strip_prefix(start)).unwrap();
    let variables = line("ENV ").split(' ').map(|pair| pair.split_once('=').unwrap());
    let variables: Vec<_> = variables.chain([("WF_LISTEN", address.as_str())]).collect();
    let (node, check) =
        (sandbox.start_node_with(&variables, arguments), serde_json::from_str(line("    CMD ")).unwrap());
    let check = words(&check);
    wait_until("it is healthy", || {
        Command::new(check[0]).args(&check[1..]).envs(variables.clone()).output().unwrap().status.success()
    });
    (node, address)
}

#[test]
fn what_compose_and_kubernetes_start_runs_a_workflow_on_own_servers() {
    let (mut sandbox, port) = (Sandbox::empty_cluster(), free_port());
    let rabbit = Rabbit::start_with("", "", &environment(&compose_services(0, 0)["rabbitmq"]));
    let services = compose_services(port, rabbit.port);
    let redis = words(&services["redis"]["command"]);
    let _redis = Daemon::start(
        Command::new(redis[0]).args(&redis[1..]).args(["--bind", "127.0.0.1", "--port", &port.to_string()]),
        &sandbox.scratch(""),
    );
    wait_until("both are healthy", || is_healthy(&services["redis"]) && is_healthy(&services["rabbitmq"]));
    environment(&services["worker"]).into_iter().for_each(|(name, value)| _ = sandbox.env(name, value));

    let mut nodes = Vec::new();
    for role in ["scheduler", "worker"] {
        let manifests: Vec<Value> =
            serde_saphyr::from_multiple(&read(&format!("ops/kubernetes/{role}.yaml"))).unwrap();
        let container = &manifests[0]["spec"]["template"]["spec"]["containers"][0];
        for arguments in [&services[role]["command"], &container["args"]] {
            let (_, address) = nodes.push_mut(start_as_in_the_image(&sandbox, &words(arguments)));
            for probe in ["livenessProbe", "readinessProbe"] {
                assert_eq!(
                    request("GET", address, container[probe]["httpGet"]["path"].as_str().unwrap()).0,
                    200
                );
            }
        }
    }
    submit(&sandbox);
    assert_ends_with_no_rerun(&sandbox);
    sandbox.wf(&["doctor"]).exits(0).prints("every commit is synced").lacks("hunter2");

    let queries =
        ["ops/alerts.yaml", "ops/dashboard.json", "ops/kubernetes/autoscaling.yaml", "docs/monitoring.md"]
            .map(read)
            .concat();
    let names = regex::Regex::new(r"\bwf_[a-z_]+").unwrap();
    let mut missing: BTreeSet<&str> = names.find_iter(&queries).map(|name| name.as_str()).collect();
    wait_until("every metric that is used is there", || {
        let metrics: String =
            nodes.iter().map(|(_, address)| request("GET", address, "/metrics").1).collect();
        names.find_iter(&metrics).for_each(|name| _ = missing.remove(name.as_str()));
        missing.is_empty()
    });
}

#[test]
fn the_servers_of_compose_and_kubernetes_start_and_are_healthy() {
    let (sandbox, compose) = (Sandbox::cluster(), compose_services(0, 0));
    crate::examples::copy(&in_repository("examples"), &sandbox.project());
    let manifest: Value = serde_saphyr::from_str(&read("ops/kubernetes/server.yaml")).unwrap();
    let container = &manifest["spec"]["template"]["spec"]["containers"][0];
    for arguments in [&compose["server"]["command"], &container["args"]] {
        let address = format!("127.0.0.1:{}", free_port());
        let local = |list: &Value| -> Vec<String> {
            words(list)
                .iter()
                .map(|word| word.replace("0.0.0.0", "127.0.0.1").replace("127.0.0.1:8400", &address))
                .collect()
        };
        let (arguments, probe) = (local(arguments), local(&container["readinessProbe"]["exec"]["command"]));
        let server = sandbox.spawn(&Vec::from_iter(arguments.iter().map(String::as_str)));
        server.hear("Log in: ");
        assert!(Command::new(&probe[0]).args(&probe[1..]).status().unwrap().success());
    }
}

#[test]
fn compose_publishes_ports_on_loopback_only_and_none_of_a_worker() {
    let services = compose_services(0, 0);
    for (name, service) in services.as_object().unwrap() {
        let ports = service.get("ports").map(words).unwrap_or_default();
        assert!(ports.iter().all(|port| port.starts_with("127.0.0.1:") && name != "worker"), "{name}");
    }
}
