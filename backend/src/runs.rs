//! Submitting, steering and reading runs.

use std::collections::BTreeMap;

use wf_proto::{
    Command, Hash, Inbound, Mask, Packer, RunId, RunSpec, RunState, RunStatus, TaskRecord, Timestamp, Value,
    codec,
};

use crate::{Backend, Guard, Result, Txn, Write, layout};

/// A run that takes longer than this from its `created_at` into the store is listed among the revisions.
pub const LATE_SUBMIT: std::time::Duration = std::time::Duration::from_secs(2);

impl Txn {
    /// Wakes those who wait for the run.
    pub fn announce(&mut self, run: &RunId, status: RunStatus) {
        self.append(&layout::events(run), &status);
        run.batch().iter().for_each(|batch| self.append(&layout::batch_events(batch), run));
    }

    pub fn announce_end(&mut self, run: &RunId, is_served: bool, state: &RunState) {
        if is_served {
            self.append(&layout::served_ends(), &(run, &state.outputs))
        } else {
            self.announce(run, state.status)
        }
    }

    /// What values that were packed for `run` need stored with them.
    pub fn add_packed(&mut self, run: &RunId, Packer { blobs, sensitive }: Packer) {
        self.add_blobs(run, blobs);
        for value in sensitive {
            self.put(&layout::sensitive(run), Hash::of(value.to_json().as_bytes()).as_str(), &value);
        }
    }
}

impl Backend {
    /// One write that stores the run and tells its scheduler. False if the id is taken, or a guard of `txn` fails.
    /// A served run is on disk only once it has moved, or after [`Backend::flush`].
    pub async fn submit(
        &self,
        run: &RunId,
        spec: RunSpec,
        checked: bool,
        packer: Packer,
        mut txn: Txn,
    ) -> Result<bool> {
        let table = layout::run(run);
        txn.guards.push(Guard::Absent(table.clone(), layout::SPEC.into()));
        txn.lazy = spec.is_served;
        txn.add_packed(run, packer);
        txn.put(&table, layout::SPEC, &spec);
        txn.put(&table, layout::STATE, &RunState::default());
        txn.writes.push(Write::Index(layout::run_ids(), run.to_string()));
        txn.writes.push(Write::Index(layout::run_times(), layout::run_time_key(spec.created_at, run)));
        if spec.listens {
            txn.put(&layout::listening(), run.as_str(), &spec.workflow);
        }
        let (nonce, created_at) = (spec.nonce, spec.created_at);
        let start = Inbound::Start { run: run.clone(), spec: Box::new(spec), checked };
        txn.append(&layout::inbox(&self.partition(run)), &start);
        let is_new = self.store.commit(txn).await?
            || self.run(run).await?.is_some_and(|(stored, _)| stored.nonce == nonce);
        if is_new && self.store.now().since(created_at) > LATE_SUBMIT {
            let mut late = Txn::default();
            late.append(&layout::revisions(), run);
            self.store.commit(late).await?;
        }
        Ok(is_new)
    }

    /// Puts the lazy writes on disk.
    pub async fn flush(&self) -> Result<()> {
        if self.is_embedded() { self.store.commit(Txn::default()).await.map(drop) } else { Ok(()) }
    }

    /// Sending the same `id` again does nothing.
    pub async fn send(&self, run: &RunId, id: &str, command: Command, packer: Packer) -> Result<()> {
        let mut txn = self.sending(run, id, command);
        txn.add_packed(run, packer);
        self.store.commit(txn).await.map(drop)
    }

    pub fn sending(&self, run: &RunId, id: &str, command: Command) -> Txn {
        let (table, key) = (layout::run(run), layout::command_key(id));
        let mut txn = Txn::guarded([
            Guard::Absent(table.clone(), key.clone()),
            Guard::Present(table.clone(), layout::SPEC.into()),
        ]);
        txn.put(&table, key, &false);
        txn.append(
            &layout::inbox(&self.partition(run)),
            &Inbound::Command { run: run.clone(), id: id.into(), command },
        );
        txn
    }

    /// Keeps the payload for the run's tasks, in place of an earlier one of that name, and wakes those that wait.
    pub fn signalling(&self, run: &RunId, id: &str, name: &str, payload: &Value) -> Txn {
        let mut txn = self.sending(run, id, Command::Signalled);
        txn.put(&layout::signals(run), name, payload);
        txn
    }

    pub async fn is_applied(&self, run: &RunId, command_id: &str) -> Result<bool> {
        Ok(self.store.get(&layout::run(run), &layout::command_key(command_id)).await? == Some(true))
    }

    /// A stored spec, with the paths that hold where its project is now.
    pub fn settled(&self, spec: RunSpec) -> RunSpec {
        self.project().into_iter().fold(spec, RunSpec::moved_to)
    }

    pub async fn run(&self, run: &RunId) -> Result<Option<(RunSpec, RunState)>> {
        match &self.store.get_all(&layout::run(run), vec![layout::SPEC.into(), layout::STATE.into()]).await?[..]
        {
            [Some(spec), Some(state)] => {
                Ok(Some((self.settled(codec::decode(spec)?), codec::decode(state)?)))
            }
            _ => Ok(None),
        }
    }

    pub async fn tasks(&self, run: &RunId) -> Result<BTreeMap<String, TaskRecord>> {
        self.store.table(&layout::tasks(run)).await
    }

    /// Of the tasks at `paths`, those that have a record.
    pub async fn some_tasks(&self, run: &RunId, paths: Vec<String>) -> Result<BTreeMap<String, TaskRecord>> {
        let found = self.store.get_all(&layout::tasks(run), paths.clone()).await?;
        let rows = paths.into_iter().zip(found).filter_map(|(path, bytes)| Some((path, bytes?)));
        rows.map(|(path, bytes)| Ok((path, codec::decode(&bytes)?))).collect()
    }

    /// Hides the run's `sensitive` values. Read it after what it is to be applied to.
    pub async fn mask(&self, run: &RunId) -> Result<Mask> {
        Ok(Mask::of_values(self.store.table::<Value>(&layout::sensitive(run)).await?.values()))
    }

    pub async fn task(&self, run: &RunId, path: &str) -> Result<Option<TaskRecord>> {
        self.store.get(&layout::tasks(run), path).await
    }

    /// A cluster's runs that have started and not ended.
    pub async fn live_runs(&self) -> Result<Vec<RunId>> {
        let tables: Vec<_> =
            Self::leased_partitions().map(|partition| layout::live_runs(&partition)).collect();
        let live =
            futures_util::future::try_join_all(tables.iter().map(|table| self.store.table::<()>(table)))
                .await?;
        Ok(live.iter().flat_map(|runs| runs.keys()).filter_map(|id| id.parse().ok()).collect())
    }

    pub async fn runs_starting_with(&self, prefix: &str, limit: usize) -> Result<Vec<RunId>> {
        let ids = self.store.range(&layout::run_ids(), prefix, limit).await?;
        Ok(ids.iter().filter_map(|id| id.parse().ok()).collect())
    }

    /// It tells this store from others, and from itself before runs were pruned.
    pub async fn epoch(&self) -> Result<u64> {
        let table = layout::settings();
        loop {
            if let Some(epoch) = self.store.get(&table, layout::EPOCH).await? {
                return Ok(epoch);
            }
            let mut txn = Txn::guarded([Guard::Absent(table.clone(), layout::EPOCH.into())]);
            txn.put(&table, layout::EPOCH, &fastrand::u64(1..));
            self.store.commit(txn).await?;
        }
    }

    /// Those that were submitted at `time` or later.
    pub async fn runs_since(&self, time: Timestamp) -> Result<Vec<RunId>> {
        let (oldest, mut limit) = (format!("{:020}", time.0), 64);
        loop {
            let mut keys = self.store.range(&layout::run_times(), "", limit).await?;
            keys.retain(|key| *key >= oldest);
            if keys.len() < limit {
                return Ok(runs_of(&keys));
            }
            limit *= 8;
        }
    }

    /// Newest first.
    pub async fn newest_runs(&self, limit: usize) -> Result<Vec<RunId>> {
        let keys = self.store.range(&layout::run_times(), "", limit).await?;
        Ok(runs_of(&keys))
    }
}

/// From keys of [`layout::run_times`].
fn runs_of(keys: &[String]) -> Vec<RunId> {
    keys.iter().filter_map(|key| key.split_once(' ')?.1.parse().ok()).collect()
}
