//! Applies inbox entries, and brings runs into memory.

use std::time::Duration;

use wf_backend::{Cursor, Entry, Error, Result, Write, layout};
use wf_proto::{Command, ErrorCode, Inbound, Resume, RunId, RunSpec, RunState, RunStatus, codec};

use super::{Driver, runs::Tables};
use crate::core::{self, Event, Run, Stored};

/// How a run comes into memory.
enum Arrival {
    Started(Box<RunSpec>, bool),
    TakenOver,
    Resumed(Box<Resume>),
}

impl Driver {
    /// Loads the partitions' live runs, and applies what their inboxes hold before anything is dispatched.
    pub async fn adopt(&mut self, partitions: Vec<String>) -> Result<()> {
        for partition in partitions {
            let live = self.env.backend.store.table::<()>(&layout::live_runs(&partition)).await?;
            for id in live.keys().filter_map(|id| id.parse().ok()) {
                self.bring_in(&id, Arrival::TakenOver).await?;
            }
            self.inboxes.push((layout::inbox(&partition), Cursor::default()));
            self.partitions.push(partition);
        }
        self.drain_inboxes().await
    }

    pub(super) async fn drain_inboxes(&mut self) -> Result<()> {
        if self.inboxes.is_empty() {
            return Ok(());
        }
        let entries = self.env.backend.store.follow(self.inboxes.clone(), Duration::ZERO).await?;
        self.read_inbox(entries).await
    }

    pub(super) async fn read_inbox(&mut self, entries: Vec<Entry>) -> Result<()> {
        for Entry { log, cursor, bytes } in entries {
            match codec::decode(&bytes) {
                Ok(Inbound::Report { run, report }) => {
                    self.runs.apply(&run, Event::Reported(*report), self.env.backend.store.now())
                }
                Ok(Inbound::Wake { run, task }) => {
                    self.runs.apply(&run, Event::News(Some(task)), self.env.backend.store.now())
                }
                Ok(Inbound::Used { run, token, usage }) => {
                    self.runs.apply(&run, Event::Used(token, usage), self.env.backend.store.now())
                }
                Ok(Inbound::Chunk { run, token, call }) => {
                    self.runs.apply(&run, Event::Chunk(token, call), self.env.backend.store.now())
                }
                Ok(Inbound::Start { run, spec, checked }) => {
                    self.bring_in(&run, Arrival::Started(spec, checked)).await?
                }
                Ok(Inbound::Command { run, id, command }) => self.obey(&run, &id, command).await?,
                Err(error) => tracing::error!("dropped an entry of {}: {error}", self.inboxes[log].0),
            }
            self.inboxes[log].1 = cursor;
            self.batch.read.insert(log);
        }
        Ok(())
    }

    async fn obey(&mut self, run: &RunId, id: &str, command: Command) -> Result<()> {
        // It was pruned just as the command was sent.
        if self.runs.get_mut(run).is_none() && self.env.backend.run(run).await?.is_none() {
            return Ok(());
        }
        match command {
            Command::Cancel => self.runs.apply(run, Event::Cancel, self.env.backend.store.now()),
            Command::Answered(path) => {
                self.runs.apply(run, Event::News(Some(path)), self.env.backend.store.now())
            }
            Command::Signalled => self.runs.apply(run, Event::News(None), self.env.backend.store.now()),
            Command::Resume(request) => {
                // A resume works on the records, so the store must first hold all that memory does.
                self.collect_effects();
                self.commit().await?;
                self.runs.remove(run);
                self.bring_in(run, Arrival::Resumed(request)).await?;
            }
        }
        self.batch.txn.put(&layout::run(run), layout::command_key(id), &true);
        self.batch.txn.announce(run, RunStatus::Running);
        Ok(())
    }

    /// A run that cannot be read fails, and stops nothing else.
    async fn bring_in(&mut self, id: &RunId, arrival: Arrival) -> Result<()> {
        match self.load(id, arrival).await {
            Err(error @ Error::Unreadable(_)) => {
                tracing::error!("run {id}: {error}");
                let (error, ended_at) =
                    (ErrorCode::Internal.because(error.to_string()), self.env.backend.store.now());
                let state = RunState {
                    status: RunStatus::Failed,
                    error: Some(error),
                    ended_at: Some(ended_at),
                    ..RunState::default()
                };
                self.retire(id, false, &state);
                Ok(())
            }
            loaded => loaded,
        }
    }

    async fn load(&mut self, id: &RunId, arrival: Arrival) -> Result<()> {
        let backend = &self.env.backend;
        let mut stored = if let Arrival::Started(spec, checked) = &arrival {
            let state = RunState { checked: *checked, ..RunState::default() };
            Stored::new(id.clone(), (**spec).clone(), state, Default::default())
        } else {
            let Some((spec, state)) = backend.run(id).await? else { return Ok(()) };
            let is_takeover = matches!(arrival, Arrival::TakenOver);
            let pages =
                if is_takeover { backend.store.table(&layout::pages(id)).await? } else { Default::default() };
            let mut stored = Stored::new(id.clone(), spec, state, pages);
            backend
                .store
                .scan(&layout::tasks(id), |path, bytes| Ok(stored.add_record(path, &bytes)?))
                .await?;
            (stored.was_taken_over, self.has_loaded) = (is_takeover, true);
            stored
        };
        let request = if let Arrival::Resumed(request) = &arrival { Some(request) } else { None };
        let reloaded = request.and_then(|request| request.reload.as_ref());
        let plan = self.env.plans.get(&reloaded.unwrap_or(&stored.spec).plan).await?;
        if let Some(request) = request {
            if stored.state.status == RunStatus::Completed && !request.redoes_work() {
                return Ok(());
            }
            let effects = core::reopen(&mut stored, &plan, request, fastrand::u32(1..));
            self.batch.txn.writes.push(Write::Clear(layout::pages(id)));
            self.batch.txn.append(&layout::revisions(), id);
            self.batch.add(id, &Tables::of(id), effects);
            reloaded.iter().for_each(|spec| self.batch.txn.put(&layout::run(id), layout::SPEC, spec));
        }
        self.batch.txn.put(&layout::live_runs(&backend.partition(id)), id.as_str(), &());
        self.runs.insert(
            id,
            Run::new(stored, plan, backend.store.now(), fastrand::u64(..), self.env.tracer.is_on()),
        );
        Ok(())
    }
}
