//! The arguments of `wf history` and `wf sessions`.

use std::path::PathBuf;

use clap::Args;
use wf_proto::Timestamp;

use super::Format;

#[derive(Args)]
pub struct Paging {
    /// How many a page has [default: 50; 1000 for `wf sessions --json`]
    #[arg(long, value_name = "N")]
    pub limit: Option<std::num::NonZeroUsize>,
    #[arg(long, value_name = "N", default_value = "1")]
    pub page: std::num::NonZeroUsize,
    /// All of them, on one page
    #[arg(long, conflicts_with_all = ["limit", "page"])]
    pub all: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("sums").multiple(true).conflicts_with_all(["limit", "page", "all"]))]
pub struct SessionArgs {
    /// Only those of this workflow
    pub file: Option<PathBuf>,
    #[arg(long, value_name = "NAME")]
    pub agent: Option<String>,
    /// A step's heading or a task's id; spaces, hyphens and letter case do not count
    #[arg(long, value_name = "NAME")]
    pub phase: Option<String>,
    #[arg(long, value_name = "NAME")]
    pub channel: Option<String>,
    /// Such as success, failed, skipped, timeout or cancelled
    #[arg(long)]
    pub status: Option<String>,
    /// A day or a time, in UTC unless it has an offset; or how long ago, as in 7d
    #[arg(long, value_name = "TIME", value_parser = |text: &str| time(text, false))]
    pub since: Option<Timestamp>,
    /// Likewise. A day is included
    #[arg(long, value_name = "TIME", value_parser = |text: &str| time(text, true))]
    pub until: Option<Timestamp>,
    /// A test of any field, as in feature=search or 'tokens_used>1000'; repeat it for several
    #[arg(long = "field", visible_alias = "where", value_name = "FIELD=VALUE")]
    pub fields: Vec<wf_backend::sessions::Filter>,
    /// One row for each value of these fields, with the sum, average, least and most of duration and tokens
    #[arg(long, value_name = "FIELD", value_delimiter = ',', group = "sums")]
    pub group_by: Vec<String>,
    /// Show the sum of this field, in place of those
    #[arg(long, value_name = "FIELD", value_delimiter = ',', group = "sums")]
    pub sum: Vec<String>,
    /// Likewise its average
    #[arg(long, value_name = "FIELD", value_delimiter = ',', group = "sums")]
    pub avg: Vec<String>,
    /// Likewise its least value
    #[arg(long, value_name = "FIELD", value_delimiter = ',', group = "sums")]
    pub min: Vec<String>,
    /// Likewise its greatest value
    #[arg(long, value_name = "FIELD", value_delimiter = ',', group = "sums")]
    pub max: Vec<String>,
    #[command(flatten)]
    pub paging: Paging,
}

/// With `is_end`, the first moment after it.
fn time(text: &str, is_end: bool) -> Result<Timestamp, &'static str> {
    let length = match text.contains(':') {
        true => std::time::Duration::from_micros(1),
        false => std::time::Duration::from_hours(24),
    };
    let stated = wf_backend::sessions::parse_time(text).map(|time| if is_end { time + length } else { time });
    let ago =
        || Some(std::time::SystemTime::now().checked_sub(humantime::parse_duration(text).ok()?)?.into());
    stated
        .or_else(ago)
        .ok_or("give a day or a time, as in 2030-01-31 or 2030-01-31T17:00:00Z, or a duration such as 7d")
}
