//! The RabbitMQ and Redis that all tests share, each test in a namespace of its own.

use std::sync::LazyLock;

use testcontainers::{Container, GenericImage, ImageExt, core::WaitFor, runners::SyncRunner};

pub struct Services {
    pub amqp_url: String,
    pub redis_url: String,
    /// `ops/test` removes them, by their label.
    _containers: Vec<Container<GenericImage>>,
}

pub fn get() -> &'static Services {
    // On a thread of its own, as the caller may be inside a runtime.
    static SERVICES: LazyLock<Option<Services>> = LazyLock::new(|| std::thread::spawn(find).join().unwrap());
    SERVICES.as_ref().expect("the cluster tests need RabbitMQ and Redis: run `ops/test`, or set WF_TEST_AMQP_URL and WF_TEST_REDIS_URL")
}

pub fn new_namespace() -> String {
    format!("test-{}", wf_proto::RunId::random())
}

fn find() -> Option<Services> {
    if let (Ok(amqp_url), Ok(redis_url)) =
        (std::env::var("WF_TEST_AMQP_URL"), std::env::var("WF_TEST_REDIS_URL"))
    {
        return Some(Services { amqp_url, redis_url, _containers: Vec::new() });
    }
    let label = std::env::var("WF_TEST_CONTAINERS").ok()?;
    let start = |name: &str, tag: &str, port: u16, ready: &str, command: &[&str]| {
        let image = GenericImage::new(name, tag).with_wait_for(WaitFor::message_on_stdout(ready));
        // Left to itself, Docker would publish the port on every interface.
        let on_loopback = move |config: &mut testcontainers::bollard::models::HostConfig| {
            let binding = testcontainers::bollard::models::PortBinding {
                host_ip: Some("127.0.0.1".into()),
                host_port: None,
            };
            config.publish_all_ports = Some(false);
            config.port_bindings = Some([(format!("{port}/tcp"), Some(vec![binding]))].into());
        };
        let request = image
            .with_label("wf-test", &label)
            .with_cmd(command.iter().copied())
            .with_host_config_modifier(on_loopback);
        let container = request.with_startup_timeout(super::PATIENCE).start().expect("a container starts");
        (format!("127.0.0.1:{}", container.get_host_port_ipv4(port).unwrap()), container)
    };
    let durable = [
        "redis-server",
        "--appendonly",
        "yes",
        "--appendfsync",
        "always",
        "--maxmemory-policy",
        "noeviction",
    ];
    let (redis_address, redis) = start("redis", "8", 6379, "Ready to accept connections", &durable);
    let (amqp_address, rabbit) =
        start("rabbitmq", "4", 5672, "Server startup complete", &["rabbitmq-server"]);
    Some(Services {
        amqp_url: format!("amqp://{amqp_address}"),
        redis_url: format!("redis://{redis_address}"),
        _containers: vec![redis, rabbit],
    })
}
