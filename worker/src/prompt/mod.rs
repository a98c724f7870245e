//! A conversation with a model: one call, or for an agent as many turns as its tools take.
//!
//! A reply that does not fit is kept, and goes back with its errors in the next attempt.

mod call;
mod command;
mod journal;
mod reply;
mod spans;
mod tool_calls;
mod turns;

use wf_connectors::model::{Ending, Reply};
use wf_proto::{
    ErrorCode, Hash, Outcome, TaskError, Value, codec,
    model::{Answer, Message, Request},
};
use wf_workflow::{
    Question, Schema, data,
    kinds::OutputKind,
    plan::{Agency, Parser, Prompt},
};

pub use self::command::{check_program, is_on_path};
use crate::{attempt::Attempt, delivery::Yield, kinds::Said};

pub struct Conversation<'a> {
    attempt: &'a Attempt<'a>,
    prompt: &'a Prompt,
    question: Question<'a>,
    /// What an earlier delivery has left: `{reply, problem}` if its reply did not fit, `{reply, question}` if it did
    /// and the task's outputs failed, or how the tasks that it called have ended. Else null.
    checkpoint: Value,
}

/// What makes calls of models for a task.
struct Caller<'a> {
    attempt: &'a Attempt<'a>,
    agency: Option<&'a Agency>,
    /// Its calls are for an input or output.
    is_aside: bool,
}

impl<'a> Conversation<'a> {
    fn caller(&self) -> Caller<'_> {
        Caller { attempt: self.attempt, agency: self.question.agency.as_deref(), is_aside: false }
    }

    pub fn open(attempt: &'a Attempt<'a>, prompt: &'a Prompt, checkpoint: Value) -> Result<Self, TaskError> {
        let Attempt { plan, delivery, context, .. } = attempt;
        let mut question = plan.question(delivery.node, prompt, context, delivery.is_retry)?;
        question.request.repeats |= attempt.run.batch().is_some();
        Ok(Self { attempt, prompt, question, checkpoint })
    }

    pub async fn hold(self, left: &mut Yield) -> Result<Outcome, TaskError> {
        let paid_for =
            self.checkpoint.get("question").filter(|earlier| earlier.as_u64() == Some(self.digest()));
        if let Some(reply) = paid_for.and(self.checkpoint.get("reply")) {
            return self.conclude(reply.to_string(), left);
        }
        if let Some(agency) = &self.question.agency {
            return Box::pin(self.act(agency, left)).await;
        }
        let mut request = self.question.request.clone();
        request.messages.extend(self.repair());
        match self.caller().call(&request, 0, &mut left.usage).await? {
            Ok(reply) => self.conclude(whole(&request, reply)?.text, left),
            Err(suspended) => Ok(suspended),
        }
    }

    /// Of what is asked. An agent may change the files that its own prompt quotes, so its digest leaves their text out.
    fn digest(&self) -> u64 {
        let (Attempt { site, delivery, node, .. }, request) = (self.attempt, &self.question.request);
        let model = request.model.identity();
        Hash::short(&match &self.question.agency {
            None => codec::encode(&(
                model,
                &request.system,
                &request.messages,
                request.temperature,
                &request.extras,
            )),
            Some(agency) => {
                let instructions = agency.agent.as_ref().map(|agent| &agent.instructions);
                let texts = (&self.prompt.text, &self.prompt.system_prompt, instructions, &request.schema);
                let is_modified = delivery.is_retry && node.modification().is_some();
                let given = (&delivery.scope, &node.inputs, node.fingerprint.1);
                codec::encode(&(model, site.idempotency_key(), texts, given, is_modified))
            }
        })
    }

    /// The last attempt's reply, and what is wrong with it.
    fn repair(&self) -> Vec<Message> {
        let problem = self
            .checkpoint
            .get("problem")
            .filter(|_| self.attempt.delivery.is_retry && !self.question.simplifies);
        let Some((reply, problem)) = self.checkpoint.get("reply").zip(problem) else { return Vec::new() };
        // Providers refuse an empty turn.
        let text = Some(reply.to_string())
            .filter(|reply| !reply.trim().is_empty())
            .unwrap_or_else(|| "(nothing)".into());
        // Small models heed the last message more than the system prompt.
        let form = self
            .question
            .schema
            .as_ref()
            .map(|schema| format!(" It must be JSON that fits {}", schema.document()))
            .unwrap_or_default();
        vec![
            Message::Model(Answer { text, ..Answer::default() }),
            Message::User(format!(
                "That reply cannot be used: {problem}\nAnswer again, with only the corrected reply.{form}"
            )),
        ]
    }

    fn conclude(&self, text: String, left: &mut Yield) -> Result<Outcome, TaskError> {
        let schema = self.question.schema.as_deref();
        let thinks = self.attempt.node.has_output(OutputKind::Reasoning);
        let result = self.parse(if thinks { Said::split_thinking(&text).1 } else { &text }, schema);
        self.attempt.said().text = self.attempt.delivers().then(|| text.clone());
        // With a reply of the promised shape, an expression that breaks is not the model's doing.
        let has_promised_shape = result.is_ok() && (schema.is_some() || self.prompt.parser != Parser::Json);
        let result = self.prompt.route.iter().fold(result, |reply, route| {
            let before = self.attempt.context.inputs().get("state").cloned().unwrap_or_default();
            route.follow(&reply?, &before, self.attempt.site.folder, &self.attempt.said().calls)
        });
        let (error, note) = match result.and_then(|result| self.attempt.complete(result, left)) {
            Ok(completed) => return Ok(completed),
            Err(error) if has_promised_shape && error.code != ErrorCode::Validation => {
                (error, ("question", self.digest().into()))
            }
            Err(error) => {
                let problem = ("problem", error.message.as_str().into());
                (ErrorCode::Validation.because(error.message).within("the reply does not fit"), problem)
            }
        };
        Ok(Outcome::Failed {
            error,
            checkpoint: Some(left.packer.pack(&Value::object([("reply", text.into()), note]))?),
        })
    }

    fn parse(&self, text: &str, schema: Option<&Schema>) -> Result<Value, TaskError> {
        let fit = |candidate: &Value| schema.map_or(Ok(()), |schema| schema.check(candidate));
        match self.prompt.parser {
            Parser::Text if schema.is_none() => Ok(text.into()),
            Parser::Lines => Ok(data::lines(text)),
            Parser::Markdown => Ok(data::markdown(text)),
            _ => reply::json_in(text, fit).map_err(|cause| ErrorCode::Validation.because(cause)),
        }
    }
}

/// The model's answer, if it has said all that it meant to.
pub fn whole(request: &Request, reply: Reply) -> Result<Answer, TaskError> {
    let (model, reason) = (&request.model, &reply.finish_reason);
    match reply.ending {
        Some(Ending::Refused) => {
            Err(ErrorCode::Refused.because(format!("{model} refused to answer ({reason})")))
        }
        Some(Ending::Truncated) if reason == "model_context_window_exceeded" => Err(ErrorCode::Truncated
            .because(format!("the reply was cut off, as it has filled the context of {model}; send less"))),
        Some(Ending::Truncated) => Err(ErrorCode::Truncated.because(format!(
            "the reply was cut off ({reason}) after {} tokens; raise `max_tokens` from {}, or ask for less",
            reply.usage.output_tokens, request.max_tokens
        ))),
        _ if request.tools.is_empty() && reply.answer.text.is_empty() && !reply.answer.calls.is_empty() => {
            Err(ErrorCode::Validation
                .because(format!("{model} called `{}`, but has no tools", reply.answer.calls[0].name)))
        }
        _ => Ok(reply.answer),
    }
}
