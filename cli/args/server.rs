//! The arguments of the processes that stay up.

use std::{net::SocketAddr, path::PathBuf};

use clap::{Args, ValueEnum};

use super::{Loading, SlotArgs};

#[derive(Args)]
pub struct ServerArgs {
    /// The workflows that may be submitted, which are read once. Without any, it shows and steers the runs that there are
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// An address on loopback; requests need the token in WF_TOKEN, or else the one that is printed
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8400", value_parser = address)]
    pub listen: SocketAddr,
    /// Allow another address, as in a container whose port is published on loopback or behind TLS
    #[arg(long)]
    pub expose: bool,
    /// A name by which a proxy or other machines reach the server; repeat it for several
    #[arg(long = "allow-host", value_name = "NAME", value_parser = host)]
    pub hosts: Vec<String>,
    /// Where the UI links a traced run to; the trace's id follows it
    #[arg(long, env = "WF_TRACE_URL", value_name = "URL", default_value = "http://127.0.0.1:16686/trace/", value_parser = web_url)]
    pub trace_url: String,
    /// The model for prompts that name none [env: WF_MODEL]
    #[arg(long)]
    pub model: Option<String>,
    #[command(flatten)]
    pub loading: Loading,
    #[command(flatten)]
    pub slots: SlotArgs,
}

fn host(text: &str) -> Result<String, &'static str> {
    let authority =
        text.parse::<axum::http::uri::Authority>().ok().filter(|authority| authority.host() == text);
    authority.map(|_| text.to_owned()).ok_or("give a name alone, as in wf.example.com")
}

fn web_url(text: &str) -> Result<String, &'static str> {
    let is_web = text.starts_with("http://") || text.starts_with("https://");
    is_web.then(|| text.to_owned()).ok_or("give a URL that starts with http:// or https://")
}

#[derive(Args)]
pub struct ServiceArgs {
    /// Serve /metrics, /healthz and /readyz there, as in 127.0.0.1:9464
    #[arg(long, env = "WF_LISTEN", value_name = "ADDR", value_parser = address)]
    pub listen: Option<SocketAddr>,
    #[arg(long, env = "WF_LOG_FORMAT", value_enum, default_value_t)]
    pub log_format: LogFormat,
}

#[derive(ValueEnum, Clone, Copy, Default, PartialEq)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse().map_err(|_| "give an IP address and a port, as in 127.0.0.1:8400")
}
