//! The merge queues, and a run's changesets, as users are shown them.

use wf_backend::{
    layout,
    merges::{Changeset, MergeQueue, State},
};
use wf_proto::{RunStatus, Value};

use crate::{Client, Result, Run};

/// A changeset, and what `wf queue --json` says of it, with sensitive values masked.
pub type ShownChangeset = (Changeset, Value);

impl Client {
    /// Those that hold any changeset, each with them in order.
    pub async fn merge_queues(&self) -> Result<Vec<(MergeQueue, Vec<ShownChangeset>)>> {
        let mut all = Vec::new();
        for (id, queue) in self.backend.store.table::<MergeQueue>(&layout::merge_queues()).await? {
            let mut rows = Vec::new();
            for (run, row) in self.backend.wanted_entries(&id, usize::MAX).await? {
                let shown = self.backend.mask(&run).await?.value(row.to_value(&run));
                let place =
                    [("repository", queue.repository.as_str().into()), ("position", (rows.len() + 1).into())];
                let fields = shown.fields().map(|(name, value)| (&**name, value.clone()));
                rows.push((row, Value::object(place.into_iter().chain(fields))));
            }
            all.extend((!rows.is_empty()).then_some((queue, rows)));
        }
        Ok(all)
    }

    pub async fn changesets(&self, run: &Run) -> Result<Vec<ShownChangeset>> {
        let (rows, mask) = (self.backend.changesets(&run.id).await?, self.backend.mask(&run.id).await?);
        let moves = matches!(run.state.status, RunStatus::Running | RunStatus::Waiting);
        let show = |mut row: Changeset| {
            // Its seat counts for nothing while its run stands still.
            if !moves && matches!(row.state, State::Queued(_) | State::Mending { .. }) {
                row.state = State::Kept;
            }
            let shown = mask.value(row.to_value(&run.id));
            (row, shown)
        };
        Ok(rows.into_iter().map(show).collect())
    }
}
