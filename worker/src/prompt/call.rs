//! One call of a model: it waits for its turn, reserves its cost, and settles for what it has used.

use std::time::{Duration, Instant};

use wf_backend::{Hold, Refusal};
use wf_connectors::model::{Ending, Failure, Reply};
use wf_proto::{
    Budget, ErrorCode, Hash, Outcome, Provider, TaskError, Timestamp, Usage, format_duration, model::Request,
};
use wf_workflow::plan::Mock;

use super::Caller;
use crate::{
    attempt::{Attempt, stopped},
    kinds::Done,
};

struct Permit {
    turn: Hold,
    budgets: Vec<Hold>,
}

impl Attempt<'_> {
    /// A call for an input or output, and not of the task's own conversation.
    pub async fn call_aside(&self, key: &Hash, request: &Request) -> Done<Reply> {
        let mut usage = Usage::default();
        let called =
            Box::pin(Caller { attempt: self, agency: None, is_aside: true }.call(request, 0, &mut usage))
                .await;
        self.pending().usage += usage;
        Ok(self.try_call(key, None, true, async { Ok(called?) }).await??)
    }
}

impl Caller<'_> {
    /// `turn` counts the calls before it in this conversation. The inner error is a suspension.
    pub(super) async fn call(
        &self,
        request: &Request,
        turn: usize,
        usage: &mut Usage,
    ) -> Result<Result<Reply, Outcome>, TaskError> {
        if self.attempt.plan.mocks.is_some() {
            usage.calls += 1;
            return self.mocked(request, turn).map(Ok);
        }
        if request.model.provider != Provider::Command {
            wf_connectors::model::prepare(&request.model)?;
        }
        let (mut refused, mask) = (String::new(), self.attempt.log.mask());
        if !self.is_aside {
            self.attempt.pending().transcript.set_request(request, &mask);
        }
        loop {
            let permit = match self
                .attempt
                .stop
                .run_until_cancelled(Box::pin(self.permit(request)))
                .await
                .ok_or_else(stopped)??
            {
                Ok(permit) => permit,
                Err((until, cause)) => {
                    return Ok(Err(self.suspension(request, until, &format!("{cause}{refused}"))));
                }
            };
            let (began, clock, mut reply) = (self.attempt.now(), Instant::now(), Reply::default());
            let answered = self.send(request, &mut reply).await;
            self.attempt.log.end_line();
            let is_billed = answered.as_ref().err().is_none_or(|failure| failure.may_be_billed);
            // A call whose tokens are not told is not free: its cost is unknown.
            let price = request.model.price.filter(|price| reply.usage.tokens() > 0 || price.input.is_none());
            reply.usage = Usage { calls: is_billed.into(), ..reply.usage }.priced(price.as_ref());
            *usage += reply.usage;
            self.record_call(request, turn, &reply, answered.as_ref().err(), began);

            let is_told = request.model.provider == Provider::Command
                || (answered.is_ok() && reply.usage.input_tokens > 0);
            let (used, took, limits) =
                (Some(reply.usage).filter(|_| is_told || !is_billed), clock.elapsed(), request.model.limits);
            let pause = answered.as_ref().err().filter(|failure| failure.error.code == ErrorCode::RateLimit);
            let spending = futures_util::future::try_join_all(
                permit.budgets.into_iter().map(|hold| hold.spend(used, took)),
            );
            let ending = async {
                match pause {
                    Some(failure) => permit.turn.pause(failure.retry_after).await,
                    None => permit.turn.end_call(limits, reply.usage, took).await,
                }
            };
            self.attempt
                .briefly_after_stop(Box::pin(async { tokio::try_join!(spending, ending) }))
                .await
                .transpose()?;
            match answered {
                Ok(()) => {
                    if !self.is_aside {
                        self.attempt.pending().transcript.add_answer(&reply.answer, &mask);
                    }
                    return Ok(Ok(self.noted(request, self.masked(reply), took)));
                }
                Err(Failure { error, .. }) if error.code == ErrorCode::RateLimit => {
                    self.attempt.log.note(&error.message);
                    refused = format!(" ({})", wf_proto::first_line(&error.message));
                }
                Err(failure) => return Err(failure.error),
            }
        }
    }

    /// The inner error says until when the call must wait, and why.
    async fn permit(
        &self,
        request: &Request,
    ) -> Result<Result<Permit, (Timestamp, &'static str)>, TaskError> {
        let Attempt { worker, plan, run, delivery, .. } = self.attempt;
        let mut permit = match worker.ledgers.admit(request).await? {
            Ok(turn) => Permit { turn, budgets: Vec::new() },
            Err(Refusal::Until(time, cause)) => return Ok(Err((time, cause))),
            Err(Refusal::Exhausted(_)) => {
                return Err(ErrorCode::Internal.because("a rate limit is never exhausted"));
            }
        };
        for (name, budget) in plan.budgets(delivery.node) {
            let most = request.largest_usage();
            match worker.ledgers.reserve(run, &name, budget, most).await? {
                Ok(hold) => permit.budgets.push(hold),
                Err(Refusal::Until(time, cause)) => return Ok(Err((time, cause))),
                Err(Refusal::Exhausted(spent)) => return Err(exhausted(&name, budget, spent, most)),
            }
        }
        if permit.turn.start_at > self.attempt.now() {
            tokio::time::sleep(permit.turn.start_at.since(self.attempt.now())).await;
        }
        Ok(Ok(permit))
    }

    fn suspension(&self, request: &Request, until: Timestamp, cause: &str) -> Outcome {
        let delay = format_duration(until.since(self.attempt.now()));
        Outcome::Suspended {
            until,
            reason: format!("it waits to call {}: {cause}; it asks again after {delay}", request.model),
        }
    }

    async fn send(&self, request: &Request, reply: &mut Reply) -> Result<(), Failure> {
        if request.model.provider == Provider::Command {
            reply.answer.text = Box::pin(self.ask_command(request)).await?;
            (reply.ending, reply.finish_reason) = (Some(Ending::Complete), "stop".into());
            return Ok(());
        }
        let (began, chunks) = (Instant::now(), self.attempt.live_chunks());
        let on_text = |text: &str| {
            if !self.is_aside && !text.is_empty() {
                self.attempt.log.write(text.as_bytes());
                self.attempt.said().first_text_ms.get_or_insert(began.elapsed().as_millis() as u64);
                chunks.iter().for_each(|chunks| chunks.say(text));
            }
        };
        let calling = self
            .attempt
            .in_time(Box::pin(self.attempt.worker.executors.models.call(request, reply, &on_text)));
        calling.await.unwrap_or_else(|error| Err(Failure { may_be_billed: true, ..error.into() }))
    }

    /// For the outputs that tell of the reply.
    fn noted(&self, request: &Request, reply: Reply, took: Duration) -> Reply {
        if !self.is_aside && self.attempt.delivers() {
            let said = &mut *self.attempt.said();
            let thoughts = reply
                .answer
                .reasoning
                .items()
                .iter()
                .filter_map(|piece| piece.as_str().or(piece.at("thinking").as_str()));
            said.thinking.extend(thoughts);
            (said.model, said.finish_reason) =
                (reply.model.clone().or(Some(request.model.id.clone())), reply.finish_reason.clone());
            said.total_ms += took.as_millis() as u64;
            said.usage += reply.usage;
        }
        reply
    }

    fn masked(&self, mut reply: Reply) -> Reply {
        let (mask, answer) = (self.attempt.log.mask(), &mut reply.answer);
        for text in answer.calls.iter_mut().map(|call| &mut call.arguments).chain([&mut answer.text]) {
            *text = mask.text(text);
        }
        answer.reasoning = mask.value(std::mem::take(&mut answer.reasoning));
        reply
    }

    fn mocked(&self, request: &Request, turn: usize) -> Result<Reply, TaskError> {
        let Attempt { plan, delivery, site, log, .. } = self.attempt;
        let replies = if let Some(Mock::Replies(replies)) = plan.mock(delivery.node, site.path) {
            &replies[..]
        } else {
            &[]
        };
        let answer = replies.get(turn + site.attempt as usize - 1).or(replies.last()).ok_or_else(|| {
            let (model, path) = (&request.model, site.path);
            ErrorCode::Unmocked.because(format!(
                "it would call {model}; add `\"{path}\": {{reply: …}}` to the test's `mocks`"
            ))
        })?;
        log.write(answer.text.as_bytes());
        log.end_line();
        Ok(Reply { answer: answer.clone(), ending: Some(Ending::Complete), ..Reply::default() })
    }
}

/// `name` is empty for the run's own budget.
fn exhausted(name: &str, budget: Budget, spent: Usage, most: Usage) -> TaskError {
    let tokens = budget.tokens.filter(|tokens| spent.tokens().saturating_add(most.tokens()) > *tokens);
    let state = match (tokens, budget.usd.unwrap_or_default()) {
        (Some(all), _) => format!(
            "{} of {all} tokens are used, and the next call may take {}",
            spent.tokens(),
            most.tokens()
        ),
        (_, all) => format!("{} of {all} is spent, and the next call may cost {}", spent.cost, most.cost),
    };
    let owner = name.split('<').next().filter(|id| !id.is_empty()).map(|id| format!(" of `{id}`"));
    let fix = match owner.is_none() && tokens.is_none() {
        true => "raise it with `wf resume --budget USD`",
        false => "raise `budget` in the workflow, and resume with --reload",
    };
    ErrorCode::Budget.because(format!("the budget{} is exhausted: {state}; {fix}", owner.unwrap_or_default()))
}
