//! What can go wrong with a store or a queue.

use std::{
    fmt,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use backon::{ExponentialBuilder, Retryable};
use wf_proto::{ErrorCode, TaskError, codec::DecodeError};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// A write that ends this way may or may not have happened.
    #[error("cannot reach {service}: {cause}")]
    Unreachable { service: String, cause: String },
    #[error("{0} is full, and takes no writes; raise its `maxmemory`, or remove old runs with `wf prune`")]
    Full(String),
    #[error("cannot write {}: {cause}", path.display())]
    File { path: std::path::PathBuf, cause: String },
    #[error("{0}")]
    Git(String),
    #[error("the large values of these runs are in {0}; set WF_BLOB_URL to that")]
    OtherBucket(String),
    #[error("{0} is not a valid URL; it looks like {1}")]
    BadUrl(&'static str, &'static str),
    #[error("cannot use the state in {place}: {cause}")]
    Local { place: String, cause: String },
    #[error("this process was silent for a whole lease, and the cluster has gone on without it")]
    Fenced,
    #[error("cannot read stored state: {0}")]
    Unreadable(#[from] DecodeError),
}

impl Error {
    pub(crate) fn local(place: &std::path::Path, cause: impl fmt::Display) -> Self {
        Self::Local { place: place.display().to_string(), cause: cause.to_string() }
    }

    /// Adds the fix, where the cause is one of setting up.
    pub(crate) fn unreachable(service: &str, cause: impl fmt::Display) -> Self {
        let cause = cause.to_string();
        let is = |words: &[&str]| words.iter().any(|word| cause.contains(word));
        let cause = if is(&["ACCESS_REFUSED - Login", "WRONGPASS", "NOAUTH", "authentication failed"]) {
            "it refuses the user or password in its URL; percent-encode any of `/:@#?%` in them".to_owned()
        } else if is(&["UnknownIssuer"]) {
            "its certificate is from an unknown authority; name that one's certificate in SSL_CERT_FILE"
                .to_owned()
        } else {
            cause
        };
        Self::Unreachable { service: service.to_owned(), cause }
    }

    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::Full(_))
    }
}

impl From<Error> for TaskError {
    fn from(error: Error) -> Self {
        let code = if matches!(error, Error::Git(_)) { ErrorCode::Execution } else { ErrorCode::Internal };
        code.because(error.to_string())
    }
}

/// "Redis at 127.0.0.1:6379". Only host and port are kept, as the rest may hold a password.
pub(crate) fn service_name(product: &str, url: &str, usual_port: u16) -> String {
    match url::Url::parse(url) {
        Ok(url) if url.has_host() => {
            format!(
                "{product} at {}:{}",
                url.host_str().unwrap_or_default(),
                url.port().unwrap_or(usual_port)
            )
        }
        _ => product.to_owned(),
    }
}

/// Repeats `operation` until its service answers. It must be safe to repeat.
pub async fn persist<T, F: Future<Output = Result<T>>>(operation: impl FnMut() -> F) -> Result<T> {
    const LONGEST: Duration = Duration::from_secs(1);
    let backoff = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(20))
        .with_max_delay(LONGEST)
        .without_max_times();
    // One for all the operations that wait.
    static WARNED_AT: Mutex<Option<Instant>> = Mutex::new(None);
    let notify = |error: &Error, delay: Duration| {
        let mut warned_at = WARNED_AT.lock().unwrap_or_else(PoisonError::into_inner);
        if delay >= LONGEST && warned_at.is_none_or(|at| at.elapsed() > 10 * LONGEST) {
            *warned_at = Some(Instant::now());
            tracing::warn!("{error}; trying again until it answers");
        }
    };
    operation.retry(backoff).when(Error::is_transient).notify(notify).await
}
