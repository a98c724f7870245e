//! Requests to stop.

use tokio::signal::unix::{Signal, SignalKind, signal};
use wf_client::{Error, Result};

/// From its creation on, SIGINT and SIGTERM no longer end the process by themselves.
pub struct StopSignals(Signal, Signal);

impl StopSignals {
    pub fn listen() -> Result<Self> {
        let listen =
            |kind| signal(kind).map_err(|error| Error::Usage(format!("cannot listen for signals: {error}")));
        Ok(Self(listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?))
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
        }
    }
}
