//! `cron`

use std::{convert::Infallible, time::Duration};

use wf_workflow::plan::Schedule;

use super::{Armed, Firing};
use crate::{Error, Result};

/// A timer stands still while a laptop sleeps, and the clock does not.
const LONGEST_SLEEP: Duration = Duration::from_secs(15);

impl Armed {
    pub(super) async fn follow_clock(&self, pattern: &str, timezone: &str) -> Result<Infallible> {
        let (schedule, backend) =
            (Schedule::new(pattern, timezone).map_err(Error::Usage)?, &self.client().backend);
        loop {
            let (mut held, now) = (self.hold().await?, backend.store.now());
            let first = schedule.next_after(held.state.ticked_until);
            let Some(tick) = schedule.latest(held.state.ticked_until, now) else {
                tokio::time::sleep(first.map_or(LONGEST_SLEEP, |next| next.since(now).min(LONGEST_SLEEP)))
                    .await;
                continue;
            };
            held.state.ticked_until = tick;
            let id = self.run_id(&tick.to_string());
            if backend.run(&id).await?.is_some() {
                self.save(held).await?;
            } else if let Some(busy) = self.busy_with(&held.state).await? {
                self.skip(held, tick, format!("run {busy} has not ended")).await?;
            } else {
                let missed = first.filter(|first| *first < tick);
                let note = missed.map(|first| format!("it makes up for the ticks since {first}"));
                self.fire(&self.served, held, Firing { at: tick, run: Some(id), note }, None).await?;
            }
        }
    }
}
