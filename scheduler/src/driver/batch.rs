//! What one round commits, and what it does once that is on disk.

use indexmap::IndexSet;
use wf_backend::{Error, Message, Result, Txn, Write, layout, members};
use wf_proto::{PAGE_ITEMS, RunId, RunState, RunStatus, codec, measure::Measure, trace::Span};

use super::{
    Driver,
    jobs::Pending,
    publisher::{Messages, Publisher},
    runs::Tables,
};
use crate::core::{Dispatch, Effect};

#[derive(Default)]
pub struct Batch {
    pub txn: Txn,
    pub messages: Messages,
    /// Runs whose state goes into this commit.
    changed: IndexSet<RunId>,
    /// Inboxes to trim, by index.
    pub read: IndexSet<usize>,
    pub quick_jobs: Vec<Pending>,
    /// These read blobs, which this very commit may be the one to store.
    later_jobs: Vec<Pending>,
    spans: Vec<Span>,
    measures: Vec<Measure>,
}

impl Batch {
    pub fn publish(&mut self, run: &RunId, Dispatch { token, lane, delivery, span }: Dispatch) {
        self.messages.entry(lane).or_default().push(Message {
            run: run.clone(),
            token,
            parent_span: span,
            body: codec::encode(&delivery),
        });
    }

    /// Takes in the effects, and returns the jobs among them.
    pub fn add(&mut self, run: &RunId, tables: &Tables, effects: Vec<Effect>) -> Vec<crate::core::Job> {
        let (mut jobs, mut revoked) = (Vec::new(), Vec::new());
        if !effects.is_empty() {
            self.changed.insert(run.clone());
        }
        for effect in effects {
            match effect {
                Effect::Save(path, Some(record)) => {
                    self.txn.writes.push(Write::Put(tables.tasks.clone(), path, record))
                }
                Effect::Save(path, None) => self.txn.delete(&tables.tasks, path),
                Effect::Archive(path, archived) => {
                    let key = format!("{} {path}", archived.record.ended_at.unwrap_or_default().0);
                    self.txn.put(&layout::earlier(run), key, &archived)
                }
                Effect::Files(event) => self.txn.append(&layout::files(run), &event),
                Effect::Seal(key, page) => self.txn.put(&layout::pages(run), key, &page),
                Effect::Blob(blob) => self.txn.add_blobs(run, [blob]),
                Effect::Deliver(dispatch) => {
                    self.txn.offer(&tables.deliveries, &dispatch.token);
                    self.publish(run, dispatch);
                }
                Effect::Revoke(token) => revoked.push(token),
                Effect::ChunkEnded(token, end) => self.txn.put(&layout::kept(run), token.as_str(), &end),
                Effect::Evaluate(job) => jobs.push(job),
                Effect::Span(span) => self.spans.push(span),
                Effect::Measure(measure) => self.measures.push(measure),
            }
        }
        self.txn.revoke(&tables.deliveries, &revoked);
        jobs
    }
}

impl Driver {
    pub(super) fn collect_effects(&mut self) {
        for id in self.runs.take_touched() {
            let Some(owned) = self.runs.get_mut(&id) else { continue };
            for job in self.batch.add(&id, &owned.tables, owned.run.take_effects()) {
                let pending = Pending { run: id.clone(), plan: owned.run.plan().clone(), job };
                if pending.reads_blobs() { &mut self.batch.later_jobs } else { &mut self.batch.quick_jobs }
                    .push(pending);
            }
        }
    }

    /// Stores the state of a run that has ended, and wakes those who wait for it.
    pub(super) fn retire(&mut self, id: &RunId, is_served: bool, state: &RunState) {
        self.batch.txn.put(&layout::run(id), layout::STATE, state);
        self.batch.txn.delete(&layout::live_runs(&self.env.backend.partition(id)), id.as_str());
        self.batch.txn.announce_end(id, is_served, state);
        // Only a large run has sealed pages.
        if state.progress.completed + state.progress.failed + state.progress.not_run >= PAGE_ITEMS {
            self.batch.txn.writes.push(Write::Clear(layout::pages(id)));
        }
        self.runs.remove(id);
    }

    pub(super) async fn commit(&mut self) -> Result<()> {
        for id in std::mem::take(&mut self.batch.changed) {
            let Some(owned) = self.runs.get_mut(&id) else { continue };
            match (owned.run.state(), owned.run.is_served()) {
                (state, is_served) if state.status.has_ended() => self.retire(&id, is_served, &state),
                (state, _) => {
                    self.batch.txn.put(&owned.tables.run, layout::STATE, &state);
                    if state.status == RunStatus::Waiting {
                        self.batch.txn.announce(&id, state.status);
                    }
                }
            }
        }
        let Batch { mut txn, messages, read, quick_jobs, later_jobs, spans, measures, .. } =
            std::mem::take(&mut self.batch);
        txn.writes.extend(
            read.into_iter().map(|inbox| Write::Trim(self.inboxes[inbox].0.clone(), self.inboxes[inbox].1)),
        );
        txn.guards.extend(self.member.as_deref().map(members::still_registered));
        let goes_early = Publisher::is_few(&messages) && self.runs.fit_in(|lane| self.slots.of(lane));
        if goes_early {
            self.publisher.send(messages.clone());
        }
        if !txn.writes.is_empty() && !self.env.backend.store.commit(txn).await? {
            return Err(Error::Fenced);
        }

        if goes_early {
            self.publisher.repeat_later(messages)
        } else {
            self.publisher.send(messages)
        }
        self.evaluator.evaluate_aside(quick_jobs.into_iter().chain(later_jobs));
        measures.into_iter().for_each(|measure| self.env.meter.record(measure));
        spans.into_iter().for_each(|span| self.env.tracer.record(|| span));
        Ok(())
    }
}
