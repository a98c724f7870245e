//! Exit codes.

use wf_client::Error;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    /// Nothing ran.
    Invalid = 2,
    /// For a person or a signal, with nobody to ask.
    Waiting = 3,
    Unreachable = 4,
    Interrupted = 130,
}

impl Exit {
    pub fn of(error: &Error) -> Self {
        match error {
            Error::Invalid(_)
            | Error::Usage(_)
            | Error::Conflict(_)
            | Error::Backend(wf_backend::Error::BadUrl(..) | wf_backend::Error::OtherBucket(_)) => {
                Self::Invalid
            }
            Error::Backend(wf_backend::Error::Unreachable { .. } | wf_backend::Error::Full(_)) => {
                Self::Unreachable
            }
            Error::Backend(_) | Error::Output(_) | Error::Pruned(_) => Self::Failed,
        }
    }
}
