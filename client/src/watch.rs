//! Waiting for a run, and following its output.

use std::time::Duration;

use wf_backend::{Cursor, layout};
use wf_proto::{LogChunk, RunId, RunState, RunStatus, codec};

use crate::{Client, Error, Result, Run};

/// Nothing announces that an embedded run's process has died, so its lock is looked at this often.
const LOOK_EVERY: Duration = Duration::from_millis(250);

impl Client {
    /// Returns when the run is `interrupted`, or when `command` has been applied and `is_enough` holds.
    pub async fn wait(
        &self,
        id: &RunId,
        command: Option<&str>,
        is_enough: impl Fn(&RunState) -> bool,
    ) -> Result<Run> {
        let mut logs = vec![(layout::events(id), Cursor::default())];
        if self.backend.is_for_served() {
            logs.push((layout::served_ends(), self.backend.store.end_of(&layout::served_ends()).await?));
        }
        let wait = if self.backend.is_embedded() { LOOK_EVERY } else { 20 * LOOK_EVERY };
        loop {
            if let Some(run) = self.look(id, command, &is_enough).await? {
                return Ok(run);
            }
            for entry in self.backend.store.follow(logs.clone(), wait).await? {
                logs[entry.log].1 = entry.cursor;
            }
        }
    }

    pub(crate) async fn is_applied(&self, id: &RunId, command: Option<&str>) -> Result<bool> {
        match command {
            Some(command) => Ok(self.backend.is_applied(id, command).await?),
            None => Ok(true),
        }
    }

    /// An embedded run's engine has taken up the other interrupted runs of its partition too: those that have yet to end.
    pub async fn company_of(&self, id: &RunId) -> Result<Vec<RunId>> {
        let live = self.backend.store.table::<()>(&layout::live_runs(&self.backend.partition(id))).await?;
        Ok(live.keys().filter_map(|other| other.parse().ok()).collect())
    }

    async fn look(
        &self,
        id: &RunId,
        command: Option<&str>,
        is_enough: impl Fn(&RunState) -> bool,
    ) -> Result<Option<Run>> {
        let was_ownerless = self.backend.is_ownerless(id);
        let is_applied = self.is_applied(id, command).await?;
        let mut run = self.run(id).await?.ok_or_else(|| Error::Pruned(id.clone()))?;
        // With no process, a deadline passes unseen.
        let is_stuck =
            run.state.status == RunStatus::Waiting && !is_enough(&run.state) && self.backend.is_ownerless(id);
        if was_ownerless && (!is_applied || is_stuck) {
            run.state.status = RunStatus::Interrupted;
        }
        let is_over = run.state.status == RunStatus::Interrupted || (is_applied && is_enough(&run.state));
        Ok(is_over.then_some(run))
    }

    /// The next pieces of what the run's tasks have printed. With `wait`, it waits a little for some.
    pub async fn output(&self, id: &RunId, cursor: &mut Cursor, wait: bool) -> Result<Vec<LogChunk>> {
        let wait = if wait { LOOK_EVERY } else { Duration::ZERO };
        let entries = self.backend.store.follow(vec![(layout::output(id), *cursor)], wait).await?;
        *cursor = entries.last().map_or(*cursor, |entry| entry.cursor);
        Ok(entries
            .iter()
            .map(|entry| codec::decode(&entry.bytes))
            .collect::<Result<_, _>>()
            .map_err(wf_backend::Error::from)?)
    }

    /// The paths of the tasks that workers hold, the longest-held first.
    pub async fn running_tasks(&self, id: &RunId) -> Result<Vec<String>> {
        let deliveries = self.backend.deliveries(id).await?;
        let mut claimed: Vec<_> =
            deliveries.into_iter().filter_map(|(token, claim)| Some((claim?.at, token))).collect();
        claimed.sort();
        let paths =
            claimed.into_iter().map(|(_, token)| wf_proto::Token::from(token.as_str()).path().to_owned());
        Ok(paths.filter(|path| !path.is_empty()).collect())
    }
}
