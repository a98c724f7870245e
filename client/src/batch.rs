//! `--each`: one run for each row, a window of them at a time.
//!
//! A row's run is named after its parameters, so that the same batch finds it again wherever the row has moved.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use wf_backend::{Cursor, Guard, Txn, layout};
use wf_proto::{
    Batch, Blob, Command, Dollars, ErrorCode, Hash, Object, PAGE_ITEMS, Packer, Resume, RunId, RunSpec,
    RunStatus, Timestamp, Usage, Value, codec,
};
use wf_workflow::{Plan, plan::ROOT};

use crate::{Client, Result, Run, Submission, submit};

/// So long after its command has died, `wf prune` may take a batch.
const ATTEND_FOR: Duration = Duration::from_secs(10 * 60);
const FOLLOW_FOR: Duration = Duration::from_secs(5);

pub type Row = (RunId, Object);

pub struct BatchRun<'a> {
    client: &'a Client,
    pub id: RunId,
    pub spec: RunSpec,
    pub plan: Arc<Plan>,
    pub rows: Vec<Row>,
    /// For the rows that have a run already. With `reload`, they take this batch's workflow.
    pub request: Resume,
    /// The rows that are under way, by run, each with the command that it has yet to obey.
    active: HashMap<RunId, (usize, Option<String>)>,
    has_ended: Vec<bool>,
    started: usize,
    reported: usize,
    cursor: Cursor,
    /// It was cancelled, or a row has failed in a way that all others would.
    is_halted: bool,
    attended_until: Timestamp,
    pub completed: usize,
    pub failed: usize,
    /// For a person or a signal.
    pub waiting: usize,
    /// Of the rows that have been reported.
    pub usage: Usage,
}

/// A row that has ended, and its line of the output.
pub struct RowEvent {
    pub run: Run,
    pub line: Value,
}

impl Client {
    /// Stores the batch, in place of any earlier one of that id. `ids` are those that its rows had, on a reload.
    pub async fn submit_batch(
        &self,
        id: RunId,
        submission: Submission,
        ids: Option<Vec<RunId>>,
    ) -> Result<BatchRun<'_>> {
        let mut packer = Packer::default();
        let spec = self.stage(&id, &submission, &mut packer).await?;
        let mut seen: HashMap<u64, usize> = HashMap::new();
        let mut name = |row: &Object| {
            let digest = Hash::short(&codec::encode(row));
            match *seen.entry(digest).and_modify(|count| *count += 1).or_insert(1) {
                1 => id.row(&format!("{digest:016x}")),
                count => id.row(&format!("{digest:016x}-{count}")),
            }
        };
        let ids = ids.unwrap_or_else(|| submission.rows.iter().map(&mut name).collect());
        let rows: Vec<Row> = ids.into_iter().zip(submission.rows).collect();
        let pages = rows
            .chunks(PAGE_ITEMS)
            .map(|page| packer.blobs.push_mut(Blob::new(codec::encode(&page))).hash.clone());
        let batch = Batch { pages: pages.collect(), spec };
        let mut txn = Txn::default();
        txn.add_blobs(&id, packer.blobs);
        txn.put(&layout::batches(), id.as_str(), &batch);
        txn.put(&layout::attended(), id.as_str(), &(self.backend.store.now() + ATTEND_FOR));
        self.backend.store.commit(txn).await?;
        self.batch_run(id, batch.spec, rows).await
    }

    /// `name` is a batch's id, or `last` if the newest run is a row.
    pub async fn batch(&self, name: &str) -> Result<Option<BatchRun<'_>>> {
        let id = if name == "last" {
            self.backend.newest_runs(1).await?.pop().and_then(|run| run.batch())
        } else {
            name.parse().ok()
        };
        let Some(id) = id else { return Ok(None) };
        let Some(batch) = self.backend.store.get::<Batch>(&layout::batches(), id.as_str()).await? else {
            return Ok(None);
        };
        let pages =
            try_join_all(batch.pages.iter().map(|page| self.backend.values.decode::<Vec<Row>>(page))).await?;
        self.batch_run(id, self.backend.settled(batch.spec), pages.concat()).await.map(Some)
    }

    async fn batch_run(&self, id: RunId, spec: RunSpec, rows: Vec<Row>) -> Result<BatchRun<'_>> {
        Ok(BatchRun {
            client: self,
            plan: self.plans.get(&spec.plan).await?,
            cursor: self.backend.store.end_of(&layout::batch_events(&id)).await?,
            has_ended: vec![false; rows.len()],
            request: Resume { checked: spec.project.is_in_place(), ..Resume::default() },
            active: HashMap::new(),
            started: 0,
            reported: 0,
            is_halted: false,
            attended_until: Timestamp::default(),
            completed: 0,
            failed: 0,
            waiting: 0,
            usage: Usage::default(),
            id,
            spec,
            rows,
        })
    }
}

impl BatchRun<'_> {
    /// The run of each row, if it has one.
    pub async fn runs(&self) -> Result<Vec<Option<Run>>> {
        let mut runs = Vec::with_capacity(self.rows.len());
        for page in self.rows.chunks(PAGE_ITEMS) {
            runs.extend(try_join_all(page.iter().map(|(id, _)| self.client.run(id))).await?);
        }
        Ok(runs)
    }

    /// For the rows that have yet to run, and for those that are resumed.
    pub async fn set_budget(&mut self, budget: Dollars) -> Result<()> {
        let (store, mut packer) = (&self.client.backend.store, Packer::default());
        let Some(spec) = self.client.with_budget(&self.spec, budget, &mut packer).await? else {
            return Ok(());
        };
        let stored = store.get::<Batch>(&layout::batches(), self.id.as_str()).await?;
        let batch = Batch { spec, ..stored.ok_or_else(|| crate::Error::Pruned(self.id.clone()))? };
        let mut txn = Txn::default();
        txn.add_packed(&self.id, packer);
        txn.put(&layout::batches(), self.id.as_str(), &batch);
        store.commit(txn).await?;
        (self.plan, self.spec) = (self.client.plans.get(&batch.spec.plan).await?, batch.spec);
        Ok(())
    }

    /// [`Client::count_earlier_calls`] for all rows.
    pub async fn count_earlier_calls(&self) -> Result<()> {
        if self.plan.budgets(ROOT).is_empty() {
            return Ok(());
        }
        let used = self.runs().await?.iter().flatten().map(|run| run.state.usage).sum();
        self.client.count_earlier_calls(&self.id, &self.plan, used).await
    }

    /// Tells whoever starts its rows to stop, and cancels those that run. Returns their number.
    pub async fn cancel(&self) -> Result<usize> {
        let mut txn = Txn::default();
        txn.append(&layout::batch_events(&self.id), &self.id);
        self.client.backend.store.commit(txn).await?;
        self.cancel_runs(self.runs().await?).await
    }

    async fn cancel_runs(&self, runs: Vec<Option<Run>>) -> Result<usize> {
        let running = runs
            .iter()
            .flatten()
            .filter(|run| matches!(run.state.status, RunStatus::Running | RunStatus::Waiting));
        Ok(try_join_all(running.map(|run| self.client.send(run, Command::Cancel, Packer::default())))
            .await?
            .len())
    }

    /// Keeps up to `window` rows under way, and returns the next ones in order that have ended, if any.
    /// `None` once there is nothing more to wait for.
    pub async fn advance(&mut self, window: usize) -> Result<Option<Vec<RowEvent>>> {
        self.attend().await?;
        let room = if self.is_halted { 0 } else { window.saturating_sub(self.active.len()) };
        let fresh = self.started..self.rows.len().min(self.started + room);
        self.started = fresh.end;
        for (index, started) in
            fresh.clone().zip(try_join_all(fresh.map(|index| self.start(&self.rows[index]))).await?)
        {
            match started {
                Started::Completed => (self.has_ended[index], self.completed) = (true, self.completed + 1),
                Started::UnderWay(command) => {
                    drop(self.active.insert(self.rows[index].0.clone(), (index, command)))
                }
            }
        }
        if self.has_ended.get(self.reported) != Some(&true) {
            if self.active.is_empty() {
                return Ok(None);
            }
            self.listen().await?;
        }
        let ready = self.has_ended[self.reported..].iter().take(window).take_while(|ended| **ended).count();
        self.reported += ready;
        let ended = try_join_all(
            self.rows[self.reported - ready..self.reported].iter().map(|(id, _)| self.report(id)),
        )
        .await?;
        self.usage += ended.iter().map(|row| row.run.state.usage).sum();
        Ok(Some(ended))
    }

    /// Keeps `wf prune` from rows that have yet to be printed.
    async fn attend(&mut self) -> Result<()> {
        let (store, id) = (&self.client.backend.store, self.id.as_str());
        if self.attended_until.since(store.now()) < ATTEND_FOR * 3 / 4 {
            self.attended_until = store.now() + ATTEND_FOR;
            let mut txn = Txn { lazy: true, ..Txn::guarded([Guard::Present(layout::batches(), id.into())]) };
            txn.put(&layout::attended(), id, &self.attended_until);
            if !store.commit(txn).await? {
                return Err(crate::Error::Pruned(self.id.clone()));
            }
        }
        Ok(())
    }

    /// After the last [`BatchRun::advance`].
    pub async fn leave(&self) -> Result<()> {
        let mut txn = Txn { lazy: true, ..Txn::default() };
        txn.delete(&layout::attended(), self.id.as_str());
        Ok(self.client.backend.store.commit(txn).await.map(drop)?)
    }

    async fn start(&self, (id, parameters): &Row) -> Result<Started> {
        let (client, mut packer) = (self.client, Packer::default());
        let parameters = submit::pack_parameters(&self.plan, parameters, &mut packer)?;
        let Some((spec, state)) = client.backend.run(id).await? else {
            let spec = RunSpec { parameters, created_at: client.backend.store.now(), ..self.spec.clone() };
            return client
                .start(id, spec, self.request.checked, packer, Default::default())
                .await
                .map(|_| Started::UnderWay(None));
        };
        let redoes_finished =
            self.request.changed || self.request.all_failed || self.request.from_task.is_some();
        match state.status {
            RunStatus::Completed if !redoes_finished => return Ok(Started::Completed),
            RunStatus::Running if !self.request.redoes_work() => return Ok(Started::UnderWay(None)),
            _ => {}
        }
        let reload = match (&self.request.reload, self.plan.flags.budget) {
            (Some(_), _) => Some(submit::reloaded(&spec, &self.spec, parameters)),
            (None, Some(budget)) => client.with_budget(&spec, budget, &mut packer).await?,
            (None, None) => None,
        };
        let command = Command::Resume(Box::new(Resume { reload, ..self.request.clone() }));
        client
            .send(&Run { id: id.clone(), spec, state }, command, packer)
            .await
            .map(|command| Started::UnderWay(Some(command)))
    }

    async fn listen(&mut self) -> Result<()> {
        let client = self.client;
        let entries = client
            .backend
            .store
            .follow(vec![(layout::batch_events(&self.id), self.cursor)], FOLLOW_FOR)
            .await?;
        self.cursor = entries.last().map_or(self.cursor, |entry| entry.cursor);
        let ids: Vec<RunId> = entries.iter().filter_map(|entry| codec::decode(&entry.bytes).ok()).collect();
        if ids.contains(&self.id) {
            self.is_halted = true;
            self.cancel_runs(try_join_all(self.active.keys().map(|id| client.run(id))).await?).await?;
        }
        let heard = ids.iter().filter_map(|id| self.active.get_key_value(id));
        let looks = heard.map(|(id, (_, command))| async move {
            let is_applied = client.is_applied(id, command.as_deref()).await?;
            Ok::<_, crate::Error>(
                client
                    .backend
                    .run(id)
                    .await?
                    .filter(|(_, state)| is_applied && state.rests(client.backend.store.now()))
                    .map(|(_, state)| (id.clone(), state)),
            )
        });
        for (id, state) in try_join_all(looks).await?.into_iter().flatten() {
            let Some((index, _)) = self.active.remove(&id) else { continue };
            self.has_ended[index] = true;
            *match state.status {
                RunStatus::Completed => &mut self.completed,
                RunStatus::Waiting => &mut self.waiting,
                _ => &mut self.failed,
            } += 1;
            // All rows have the same keys and imports.
            self.request.checked |= state.checked;
            self.is_halted |=
                state.error.is_some_and(|error| error.code.halts() || error.code == ErrorCode::Setup);
        }
        Ok(())
    }

    async fn report(&self, id: &RunId) -> Result<RowEvent> {
        let run = self.client.find(id.as_str()).await?;
        let line = self.client.result(&run).await?;
        Ok(RowEvent { run, line })
    }
}

enum Started {
    Completed,
    /// With the command that resumes it, if it needed one.
    UnderWay(Option<String>),
}
