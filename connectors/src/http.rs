//! The one HTTP client.

use std::{
    error::Error,
    sync::LazyLock,
    time::{Duration, SystemTime},
};

use reqwest::{Client, header::HeaderMap, redirect::Policy};
use wf_proto::{ErrorCode, TaskError};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// A model may think in silence for a long time.
const READ_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// Built at its first use: loading the system's certificates would slow every run.
pub fn client() -> Result<&'static Client, TaskError> {
    static CLIENT: LazyLock<Result<Client, String>> = LazyLock::new(|| {
        Client::builder()
            // A redirect would carry the key to another host.
            .redirect(Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT)
            .user_agent(concat!("wf/", env!("CARGO_PKG_VERSION")))
            .build()
            .map_err(|error| root_cause(&error))
    });
    CLIENT.as_ref().map_err(|cause| ErrorCode::Internal.because(format!("cannot set up HTTP: {cause}")))
}

pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.last().map(ToString::to_string).unwrap_or_default()
}

pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name: &str| headers.get(name)?.to_str().ok();
    let seconds = |name: &str, scale: f64| {
        Duration::try_from_secs_f64(header(name)?.trim().parse::<f64>().ok()? * scale).ok()
    };
    seconds("retry-after-ms", 0.001).or_else(|| seconds("retry-after", 1.0)).or_else(|| {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(header("retry-after")?).ok()?;
        SystemTime::try_from(date).ok()?.duration_since(SystemTime::now()).ok()
    })
}
