//! Asks a model. A reply that does not fit is kept, and goes back with its errors in the next attempt.

use wf_connectors::model::{Ending, Failure, Reply, Request};
use wf_proto::{
    ErrorCode, Hash, Outcome, Packer, TaskError, Timestamp, Usage, Value, environment,
    trace::{Span, SpanKind},
};
use wf_workflow::{
    Plan, Schema, Templated, data,
    plan::{Modification, Node, OnError, OutputSchema, Parser, Prompt},
};

use crate::{Worker, attempt::Attempt, reply};

/// What `reduce_complexity` adds to a prompt.
const SIMPLIFY: &str =
    "Give the simplest and shortest answer that does what is asked. Leave out all that is optional.";

pub struct Conversation<'a> {
    pub worker: &'a Worker,
    pub plan: &'a Plan,
    pub node: &'a Node,
    pub prompt: &'a Prompt,
    pub attempt: &'a Attempt<'a>,
    pub is_retry: bool,
    /// Of an earlier attempt: `{reply, problem}` if its reply did not fit, or `{reply, question}` if it did
    /// and the task's outputs failed. Else null.
    pub checkpoint: Value,
}

impl Conversation<'_> {
    pub async fn ask(self, packer: &mut Packer, usage: &mut Usage) -> Result<Outcome, TaskError> {
        let computed = self.computed_schema()?;
        let schema = match &self.prompt.output_schema {
            Some(OutputSchema::Fixed(schema)) => Some(schema),
            _ => computed.as_ref(),
        };
        let request = self.request(schema)?;
        let paid_for = self.checkpoint.get("question").filter(|earlier| **earlier == question(&request));
        if let Some(reply) = paid_for.and(self.checkpoint.get("reply")) {
            return self.conclude(&request, reply.to_string(), schema, packer);
        }
        let store = &self.worker.backend.store;
        let began = store.now();
        let answer = tokio::select! {
            answer = self.worker.executors.models.call(&request) => answer,
            error = self.attempt.cut_short() => Err(error.into()),
        };
        self.record_span(&request, &answer, began);
        let reply = match answer {
            Ok(reply) => reply,
            Err(Failure::Error(error)) => return Err(error),
            Err(Failure::RateLimited { retry_after, cause }) => {
                self.attempt.log.note(&cause.message);
                return Ok(Outcome::Suspended { until: retry_after.map(|delay| store.now() + delay), cause });
            }
        };
        *usage += reply.usage;
        let text = self.worker.executors.mask.text(&reply.text);
        self.attempt.log.write(format!("{}\n", text.trim_end()).as_bytes());
        match reply.ending {
            Ending::Refused => Err(ErrorCode::Refused
                .because(format!("{} refused to answer ({})", request.model, reply.finish_reason))),
            Ending::Truncated => Err(ErrorCode::Truncated.because(format!(
                "the reply was cut off ({}) after {} tokens; raise `max_tokens` from {}, or ask for less",
                reply.finish_reason, reply.usage.output_tokens, request.max_tokens
            ))),
            Ending::Complete => self.conclude(&request, text, schema, packer),
        }
    }

    fn conclude(
        &self,
        request: &Request,
        text: String,
        schema: Option<&Schema>,
        packer: &mut Packer,
    ) -> Result<Outcome, TaskError> {
        let result = self.parse(&text, schema);
        // With a reply of the promised shape, an expression that breaks is not the model's doing.
        let has_promised_shape = result.is_ok() && (schema.is_some() || self.prompt.parser != Parser::Json);
        let (error, note) = match result.and_then(|result| self.attempt.outputs(self.node, &result, packer)) {
            Ok(outputs) => return Ok(Outcome::Completed { outputs }),
            Err(error) if has_promised_shape && error.code != ErrorCode::Validation => {
                (error, ("question", question(request)))
            }
            Err(error) => {
                let problem = ("problem", error.message.as_str().into());
                (ErrorCode::Validation.because(error.message).within("the reply does not fit"), problem)
            }
        };
        Ok(Outcome::Failed {
            error,
            checkpoint: Some(packer.pack(&Value::object([("reply", text.into()), note]))?),
        })
    }

    fn modification(&self) -> Option<&Modification> {
        if let (OnError::Modify(modification), true) = (&self.node.on_error, self.is_retry) {
            Some(modification)
        } else {
            None
        }
    }

    /// An optional field's value; null leaves it unset too.
    fn field(&self, field: Option<&Templated>, name: &str) -> Result<Option<Value>, TaskError> {
        let value = field.map_or(Ok(None), |field| field.optional(&self.attempt.context.root()));
        Ok(value.map_err(|error| error.within(format_args!("`{name}`")))?.filter(|value| !value.is_null()))
    }

    fn computed_schema(&self) -> Result<Option<Schema>, TaskError> {
        let Some(OutputSchema::Computed(computed)) = &self.prompt.output_schema else { return Ok(None) };
        let schema = self.field(Some(computed), "output_schema")?.map(Schema::new).transpose();
        schema.map_err(|cause| {
            ErrorCode::InvalidInput.because(format!("`output_schema` is not a valid schema: {cause}"))
        })
    }

    fn request(&self, schema: Option<&Schema>) -> Result<Request, TaskError> {
        let Prompt { text, model, system_prompt, temperature, max_tokens, parser, .. } = self.prompt;
        let not_a_number = |name: &str, value: Value| {
            ErrorCode::InvalidInput.because(format!("`{name}` must be a number, not {}", value.to_json()))
        };
        let modification = self.modification();
        let model = modification.and_then(|modification| modification.model.as_ref()).or(model.as_ref());
        let model = self.field(model, "model")?.map(|name| name.to_string());
        let mut system: Vec<String> =
            self.field(system_prompt.as_ref(), "system_prompt")?.iter().map(Value::to_string).collect();
        if let Some(schema) = schema {
            system.push(format!("Reply with only JSON that fits this JSON Schema:\n{}", schema.document()));
        } else if *parser == Parser::Json {
            let fields = self.node.result_fields();
            system.push(match fields.is_empty() {
                true => "Reply with only JSON.".to_owned(),
                false => {
                    format!("Reply with only a JSON object that has these fields: {}.", fields.join(", "))
                }
            });
        }
        let mut parts = vec![text.render(&self.attempt.context)?];
        if let Some(adjustment) = modification.and_then(|modification| modification.adjust_prompt.as_ref()) {
            parts.push(
                adjustment
                    .render(&self.attempt.context.root())
                    .map_err(|error| error.within("`adjust_prompt`"))?,
            );
        }
        let simplifies = modification.is_some_and(|modification| modification.reduce_complexity);
        parts.extend(simplifies.then(|| SIMPLIFY.to_owned()));
        let mut turns = vec![parts.join("\n\n")];
        let problem = self.checkpoint.get("problem").filter(|_| self.is_retry && !simplifies);
        if let (Some(reply), Some(problem)) = (self.checkpoint.get("reply"), problem) {
            // Providers refuse an empty turn.
            turns.push(
                Some(reply.to_string())
                    .filter(|reply| !reply.trim().is_empty())
                    .unwrap_or_else(|| "(nothing)".into()),
            );
            turns.push(format!(
                "That reply cannot be used: {problem}\nAnswer again, with only the corrected reply."
            ));
        }
        let temperature = self.field(temperature.as_ref(), "temperature")?;
        let max_tokens = self.field(max_tokens.as_ref(), "max_tokens")?;
        Ok(Request {
            model: self.plan.models.resolve(model.as_deref())?,
            system: Some(system.join("\n\n")).filter(|system| !system.is_empty()),
            turns,
            temperature: temperature
                .map(|value| value.as_f64().ok_or_else(|| not_a_number("temperature", value)))
                .transpose()?,
            max_tokens: max_tokens.map_or(Ok(Prompt::USUAL_MAX_TOKENS), |value| {
                value.as_u64().ok_or_else(|| not_a_number("max_tokens", value))
            })?,
            schema: schema.map(|schema| schema.document().clone()),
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

    /// By OpenTelemetry's conventions for generative AI.
    fn record_span(&self, request: &Request, answer: &Result<Reply, Failure>, start: Timestamp) {
        let Some(parent) = self.attempt.span else { return };
        let mut attributes = vec![
            ("gen_ai.operation.name", "chat".into()),
            ("gen_ai.provider.name", request.model.provider.name().into()),
            ("gen_ai.request.model", request.model.id.as_str().into()),
            ("gen_ai.request.max_tokens", request.max_tokens.into()),
            ("gen_ai.request.temperature", request.temperature.into()),
        ];
        if let Ok(reply) = answer {
            attributes.extend([
                ("gen_ai.response.model", reply.model.clone().into()),
                ("gen_ai.response.id", reply.id.clone().into()),
                ("gen_ai.response.finish_reasons", vec![reply.finish_reason.as_str().into()].into()),
                ("gen_ai.usage.input_tokens", reply.usage.input_tokens.into()),
                ("gen_ai.usage.output_tokens", reply.usage.output_tokens.into()),
            ]);
        }
        let asked = environment::variable("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT");
        if !self.plan.has_sensitive && asked.is_some_and(|asked| asked.eq_ignore_ascii_case("true")) {
            let message = |(role, text): (&str, &String)| {
                let part = Value::object([
                    ("type", "text".into()),
                    ("content", self.worker.executors.mask.text(text).into()),
                ]);
                Value::object([("role", role.into()), ("parts", vec![part].into())])
            };
            let inputs: Value =
                ["user", "assistant"].into_iter().cycle().zip(&request.turns).map(message).collect();
            let outputs: Value = answer.iter().map(|reply| message(("assistant", &reply.text))).collect();
            attributes.extend([
                ("gen_ai.input.messages", inputs.to_json().into()),
                ("gen_ai.output.messages", outputs.to_json().into()),
            ]);
        }
        self.worker.tracer.record(|| Span {
            id: parent.next(),
            parent: Some(parent.span),
            name: format!("chat {}", request.model.id),
            kind: SpanKind::Client,
            start,
            end: self.worker.backend.store.now(),
            attributes,
            error: answer
                .as_ref()
                .err()
                .map(|(Failure::Error(error) | Failure::RateLimited { cause: error, .. })| error.code.name()),
        });
    }
}

/// A digest of what was asked, without the turns that repair a reply.
fn question(Request { model, system, turns, temperature, .. }: &Request) -> Value {
    let parts = vec![
        model.to_string().into(),
        system.clone().into(),
        turns.first().cloned().into(),
        (*temperature).into(),
    ];
    Hash::of(Value::from(parts).to_json().as_bytes()).as_str().into()
}
