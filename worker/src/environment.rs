//! The environment that tasks see: the worker's, less what leads to wf's own services.

pub const HIDDEN: [&str; 3] = ["WF_AMQP_URL", "WF_REDIS_URL", "WF_TOKEN"];

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|_| !HIDDEN.contains(&name))
}
