//! An agent's loop: the model answers, its calls are made, and it hears their results, until it calls nothing.

use wf_backend::Txn;
use wf_connectors::model::Reply;
use wf_proto::{Calls, ErrorCode, Outcome, Provider, TaskError, Usage, limits, model::Request};
use wf_workflow::plan::Agency;

use super::{Conversation, journal::Journal, tool_calls::conflict, whole};
use crate::{
    cache::Entry,
    delivery::Yield,
    tools::{Toolbox, changes::Watch},
};

impl Conversation<'_> {
    pub(super) async fn act(&self, agency: &Agency, left: &mut Yield) -> Result<Outcome, TaskError> {
        let mut toolbox = Toolbox::new(self.attempt, agency, &self.question);
        let outcome = self.take_turns(agency, &mut toolbox, left).await;
        toolbox.close().await;
        outcome
    }

    async fn take_turns(
        &self,
        agency: &Agency,
        toolbox: &mut Toolbox<'_>,
        left: &mut Yield,
    ) -> Result<Outcome, TaskError> {
        let (mut start, conversation) = (self.question.request.clone(), self.digest());
        if start.model.provider != Provider::Command {
            start.tools = self.attempt.in_time(Box::pin(toolbox.open())).await??;
        }
        let mut journal = Journal::open(self.attempt, conversation, start).await?;
        self.attempt.said().usage = journal.usage;
        let most_turns = agency.max_turns.unwrap_or(usize::MAX).min(limits::AGENT_TURNS.get());
        let mut repair = self.repair();
        loop {
            let pending = self.make_calls(&mut journal, toolbox, conversation, &mut left.packer).await?;
            if !pending.is_empty() {
                return Ok(Outcome::Called(Calls { conversation, pending }));
            } else if journal.turns() >= most_turns {
                return Err(out_of_turns(most_turns));
            }
            let mut request = journal.next_request();
            let (key, cached) = match self.attempt.cached_answer(&request).await? {
                Ok(found) => found,
                Err(suspended) => return Ok(suspended),
            };
            left.is_cached = cached.is_some();
            request.messages.append(&mut repair);
            let answer = match cached {
                Some(answer) => answer,
                None => match self.call_for_turn(&request, &mut journal, &mut left.usage).await? {
                    Ok(reply) => whole(&request, reply)?,
                    Err(suspended) => return Ok(suspended),
                },
            };
            let entry = key.filter(|_| !left.is_cached).map(|key| (key, Entry::of_answer(&answer)));
            if answer.calls.is_empty() {
                self.attempt.said().calls = journal.calls();
                let outcome = self.conclude(answer.text, left)?;
                left.for_cache = entry.filter(|_| matches!(outcome, Outcome::Completed { .. }));
                return Ok(outcome);
            }
            let mut also = Txn::default();
            entry
                .iter()
                .for_each(|(key, entry)| also.cache(key, entry, self.attempt.run, self.attempt.now()));
            journal.add_turn(answer, left.usage, also).await?;
            (left.usage, left.is_cached) = (Usage::default(), false);
        }
    }

    /// A program that is the model may change files by itself.
    async fn call_for_turn(
        &self,
        request: &Request,
        journal: &mut Journal<'_>,
        usage: &mut Usage,
    ) -> Result<Result<Reply, Outcome>, TaskError> {
        if request.model.provider != Provider::Command {
            return self.caller().call(request, journal.turns(), usage).await;
        }
        let (_writing, watch) = (
            self.attempt.begin_writing().await?,
            Watch::start(self.attempt, self.attempt.plan.has_files).await,
        );
        let (called, changed) =
            (self.caller().call(request, journal.turns(), usage).await, watch.changed().await);
        let newer = if changed.is_empty() { Vec::new() } else { journal.add_result(None, &changed).await? };
        if newer.is_empty() { called } else { Err(ErrorCode::Execution.because(conflict(&newer))) }
    }
}

fn out_of_turns(most: usize) -> TaskError {
    if most == limits::AGENT_TURNS.get() {
        return limits::AGENT_TURNS.refusal();
    }
    let advice = "raise `max_turns`, and `wf resume --reload` goes on from there";
    ErrorCode::Limit.because(format!("the agent has no answer after {most} turns; {advice}"))
}
