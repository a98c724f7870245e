//! `event`: the events of other runs, and the signals that they send to a workflow by its name.

use std::{convert::Infallible, time::Duration};

use wf_backend::{Entry, Name, layout};
use wf_proto::{Value, codec};
use wf_workflow::plan::path_matches;

use super::{Armed, Firing};
use crate::Result;

const FOLLOW_FOR: Duration = Duration::from_secs(10);

pub fn logs() -> [Name; 2] {
    [layout::emitted(), layout::broadcasts()]
}

impl Armed {
    pub(super) async fn follow_events(&self, name: &str) -> Result<Infallible> {
        let (store, mut cursors) = (&self.client().backend.store, self.hold().await?.state.cursors);
        loop {
            for entry in store.follow(logs().into_iter().zip(cursors).collect(), FOLLOW_FOR).await? {
                let event: Value = codec::decode(&entry.bytes).unwrap_or_default();
                let addressee = event.at("workflow").as_str().unwrap_or("*");
                if event.at("event_type").as_str() == Some(name)
                    && path_matches(addressee, self.served.plan.name())
                {
                    self.take(&entry, &event).await?;
                }
                cursors[entry.log] = entry.cursor;
            }
        }
    }

    /// The workflows that have led to the event, its own last.
    async fn chain_of(&self, event: &Value) -> Result<Vec<String>> {
        let Ok(sender) = event.at("run_id").to_string().parse() else { return Ok(Vec::new()) };
        let Some((spec, _)) = self.client().backend.run(&sender).await? else { return Ok(Vec::new()) };
        Ok(spec.cause.into_iter().flat_map(|cause| cause.chain).chain([spec.workflow]).collect())
    }

    /// Returns when this server or another has dealt with it.
    async fn take(&self, entry: &Entry, event: &Value) -> Result<()> {
        let (backend, chain) = (&self.client().backend, self.chain_of(event).await?);
        let id = self.run_id(&format!("{} {}", event.at("run_id"), event.at("id")));
        loop {
            let (mut held, at) = (self.hold().await?, backend.store.now());
            if std::mem::replace(&mut held.state.cursors[entry.log], entry.cursor) >= entry.cursor {
                return Ok(());
            } else if backend.run(&id).await?.is_some() {
                self.save(held).await?;
            } else if chain.iter().any(|earlier| earlier == self.served.plan.name()) {
                let note = format!(
                    "its own run has led to this event, so it would never end: {}",
                    chain.join(" → ")
                );
                self.skip(held, at, note).await?;
            } else {
                let firing = Firing {
                    at,
                    run: Some(id.clone()),
                    note: Some(format!("from run {}", event.at("run_id"))),
                };
                self.fire(&self.served, held, firing, Some((event.at("payload"), chain.clone()))).await?;
            }
        }
    }
}
