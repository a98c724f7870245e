//! Clients of outside services. Nothing here knows of runs or tasks.

mod http;
pub mod mcp;
pub mod model;
