//! Why a request was not carried out.

use wf_workflow::Diagnostics;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The workflow or its parameters.
    #[error("{0}")]
    Invalid(Diagnostics),
    /// A setting, a run's name, or something else that the user asked for.
    #[error("{0}")]
    Usage(String),
    /// The request is in order, but does not go with what is stored.
    #[error("{0}")]
    Conflict(String),
    #[error("run {0} has been pruned meanwhile")]
    Pruned(wf_proto::RunId),
    #[error("cannot write the output: {0}")]
    Output(std::io::Error),
    #[error(transparent)]
    Backend(#[from] wf_backend::Error),
}

impl From<Diagnostics> for Error {
    fn from(diagnostics: Diagnostics) -> Self {
        Self::Invalid(diagnostics)
    }
}
