//! An agent's loop: the model answers, its calls are made, and it hears their results, until it calls nothing.

use wf_proto::{
    Call, Calls, ErrorCode, Outcome, Packer, Provider, TaskError, Value, limits,
    model::{ToolCall, ToolResult},
};
use wf_workflow::plan::{Agency, ToolLevel};

use super::{Conversation, journal::Journal, whole};
use crate::{
    delivery::Yield,
    tools::{Toolbox, Use, changes::Watch, fit_for_model},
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
        let has_own_tools = start.model.provider == Provider::Command;
        if !has_own_tools {
            start.tools = self.attempt.in_time(Box::pin(toolbox.open())).await??;
        }
        let mut journal = Journal::open(self.attempt, conversation, start).await?;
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
            request.messages.append(&mut repair);
            let watch = Watch::start(self.attempt, has_own_tools && agency.level >= ToolLevel::Planner).await;
            let called = self.call(&request, journal.turns(), &mut left.usage).await;
            journal.add_files(&watch.changed().await).await?;
            let answer = match called? {
                Ok(reply) => whole(&request, reply)?,
                Err(suspended) => return Ok(suspended),
            };
            if answer.calls.is_empty() {
                return self.conclude(answer.text, left);
            }
            journal.add_turn(answer, left.usage).await?;
            left.usage = Default::default();
        }
    }

    /// Makes the last turn's open calls in order. Returns those that are tasks, which then run side by side.
    async fn make_calls(
        &self,
        journal: &mut Journal<'_>,
        toolbox: &Toolbox<'_>,
        conversation: u64,
        packer: &mut Packer,
    ) -> Result<Vec<Call>, TaskError> {
        let (mut pending, log) = (Vec::new(), self.attempt.log);
        for (index, number, call) in journal.open_calls() {
            let (said, changed) = match self.ended_call(conversation, number) {
                Some(said) => (said, Vec::new()),
                None => {
                    log.note(&format!(
                        "{} {}",
                        call.name,
                        wf_proto::shorten(&call.arguments.replace('\n', " "), 300)
                    ));
                    let began = self.now();
                    match Box::pin(toolbox.use_tool(&call)).await? {
                        Use::Task { task, arguments } => {
                            pending.push(Call { number, task, arguments: packer.pack(&arguments)? });
                            continue;
                        }
                        Use::Done { said, changed } => {
                            self.record_tool(&call, journal.turns(), said.is_err(), began);
                            (said, changed)
                        }
                    }
                }
            };
            journal.add_result(index, self.result_of(call, said), &changed).await?;
        }
        Ok(pending)
    }

    /// How the task that was called has ended, if it has.
    fn ended_call(&self, conversation: u64, number: usize) -> Option<Result<String, String>> {
        let is = |holder: &Value, field: &str, wanted: u64| {
            holder.get(field).and_then(Value::as_u64) == Some(wanted)
        };
        let all =
            self.checkpoint.get("ended").filter(|_| is(&self.checkpoint, "conversation", conversation))?;
        let ended = all.as_list()?.iter().find(|ended| is(ended, "number", number as u64))?;
        Some(
            ended
                .get("value")
                .map(Value::to_string)
                .ok_or_else(|| ended.get("error").map(Value::to_string).unwrap_or_default()),
        )
    }

    fn result_of(&self, call: ToolCall, said: Result<String, String>) -> ToolResult {
        if let Err(cause) = &said {
            self.attempt.log.note(&format!(
                "{} failed: {}",
                call.name,
                wf_proto::shorten(cause.lines().next().unwrap_or_default(), 300)
            ));
        }
        let (is_error, Ok(text) | Err(text)) = (said.is_err(), said);
        ToolResult {
            call_id: call.id,
            text: fit_for_model(self.attempt.worker.executors.mask.text(&text)),
            is_error,
        }
    }
}

fn out_of_turns(most: usize) -> TaskError {
    if most == limits::AGENT_TURNS.get() {
        return limits::AGENT_TURNS.refusal();
    }
    let advice = "raise `max_turns`, and `wf resume --reload` goes on from there";
    ErrorCode::Limit.because(format!("the agent has no answer after {most} turns; {advice}"))
}
