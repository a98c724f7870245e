//! Clients of outside services, and readers of their formats. Nothing here knows of runs or tasks.

pub mod buckets;
pub mod chat;
mod http;
pub mod mcp;
pub mod model;
pub mod pdf;
pub mod secrets;
pub mod sql;
pub mod syntax;
pub mod web;

/// A variable of the environment, unless it is empty.
fn setting(variable: &str) -> Option<String> {
    let value = wf_proto::environment::variable(variable).map(|value| value.trim().to_owned());
    value.filter(|value| !value.is_empty())
}
