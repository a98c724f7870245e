//! Waiting for any number of served runs, by following one log.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::sync::watch;
use wf_backend::{Cursor, Txn, Write, layout, persist};
use wf_proto::{Packed, RunId, codec};

use crate::{Client, Result};

const FOLLOW_FOR: Duration = Duration::from_secs(10);
/// So many entries are left for other servers that have yet to read them.
const KEPT: usize = 4096;

/// The outputs, if the run has completed.
type Ending = Option<Packed>;

#[derive(Default)]
pub struct Endings(Mutex<HashMap<RunId, watch::Sender<Ending>>>);

/// Hears of an end that comes after it was made.
pub struct Listener<'a> {
    endings: &'a Endings,
    run: RunId,
    ending: watch::Receiver<Ending>,
}

impl Endings {
    fn listeners(&self) -> MutexGuard<'_, HashMap<RunId, watch::Sender<Ending>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn listen(&self, run: &RunId) -> Listener<'_> {
        Listener {
            endings: self,
            run: run.clone(),
            ending: self.listeners().entry(run.clone()).or_default().subscribe(),
        }
    }

    /// Where [`Endings::follow`] starts. Take it before the first submit.
    pub async fn start(client: &Client) -> Result<Cursor> {
        Ok(client.backend.store.end_of(&layout::served_ends()).await?)
    }

    /// Returns only if the store fails for good.
    pub async fn follow(&self, client: &Client, mut cursor: Cursor) -> Result<std::convert::Infallible> {
        let (store, log) = (&client.backend.store, layout::served_ends());
        let (mut unneeded, mut read_since) = (cursor, 0);
        loop {
            for entry in persist(|| store.follow(vec![(log.clone(), cursor)], FOLLOW_FOR)).await? {
                (cursor, read_since) = (entry.cursor, read_since + 1);
                if let Ok((run, ending)) = codec::decode::<(RunId, Ending)>(&entry.bytes) {
                    self.listeners().get(&run).map(|listeners| listeners.send_replace(ending));
                }
            }
            if read_since > KEPT {
                _ = store
                    .commit(Txn {
                        writes: vec![Write::Trim(log.clone(), unneeded)],
                        lazy: true,
                        ..Txn::default()
                    })
                    .await;
                (unneeded, read_since) = (cursor, 0);
            }
        }
    }
}

impl Listener<'_> {
    pub async fn next(&mut self) -> Ending {
        // The sender lives as long as any listener does.
        _ = self.ending.changed().await;
        self.ending.borrow_and_update().clone()
    }
}

impl Drop for Listener<'_> {
    fn drop(&mut self) {
        let mut listeners = self.endings.listeners();
        if listeners.get(&self.run).is_some_and(|sender| sender.receiver_count() == 1) {
            listeners.remove(&self.run);
        }
    }
}
