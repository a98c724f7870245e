//! The arguments of `wf server`.

use std::{net::SocketAddr, path::PathBuf};

use clap::Args;

use super::{Loading, SlotArgs, address};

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
