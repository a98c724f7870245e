//! Asks a model. A reply that does not fit is kept, and goes back with its errors in the next attempt.

use wf_connectors::model::{Ending, Failure, Reply, Request};
use wf_proto::{
    ErrorCode, Outcome, Packed, Packer, TaskError, Timestamp, Usage, Value,
    trace::{Span, SpanKind},
};
use wf_workflow::{
    Schema, Templated, data,
    plan::{Models, Node, OutputSchema, Parser, Prompt},
};

use crate::{Worker, attempt::Attempt, reply};

const USUAL_MAX_TOKENS: u64 = 4096;

pub struct Conversation<'a> {
    pub worker: &'a Worker,
    pub prompt: &'a Prompt,
    pub models: &'a Models,
    pub attempt: &'a Attempt<'a>,
    /// `{reply, problem}` of the last attempt whose reply did not fit, or null.
    pub checkpoint: Value,
}

impl Conversation<'_> {
    pub async fn ask(
        self,
        node: &Node,
        packer: &mut Packer,
        usage: &mut Usage,
    ) -> Result<Outcome, TaskError> {
        let computed = self.computed_schema()?;
        let schema = match &self.prompt.output_schema {
            Some(OutputSchema::Fixed(schema)) => Some(schema),
            _ => computed.as_ref(),
        };
        let request = self.request(node, schema)?;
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
            Ending::Complete => Ok(match self.outputs(node, &text, schema, packer) {
                Ok(outputs) => Outcome::Completed { outputs },
                Err(error) => {
                    let checkpoint =
                        Value::object([("reply", text.into()), ("problem", error.message.as_str().into())]);
                    Outcome::Failed {
                        error: error.within("the reply does not fit"),
                        checkpoint: Some(packer.pack(&checkpoint)?),
                    }
                }
            }),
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

    fn request(&self, node: &Node, schema: Option<&Schema>) -> Result<Request, TaskError> {
        let Prompt { template, model, system_prompt, temperature, max_tokens, parser, .. } = self.prompt;
        let not_a_number = |name: &str, value: Value| {
            ErrorCode::InvalidInput.because(format!("`{name}` must be a number, not {}", value.to_json()))
        };
        let model = self.field(model.as_ref(), "model")?.map(|name| name.to_string());
        let mut system: Vec<String> =
            self.field(system_prompt.as_ref(), "system_prompt")?.iter().map(Value::to_string).collect();
        if let Some(schema) = schema {
            system.push(format!("Reply with only JSON that fits this JSON Schema:\n{}", schema.document()));
        } else if *parser == Parser::Json {
            let fields = node.result_fields();
            system.push(match fields.is_empty() {
                true => "Reply with only JSON.".to_owned(),
                false => {
                    format!("Reply with only a JSON object that has these fields: {}.", fields.join(", "))
                }
            });
        }
        let mut turns = vec![template.render(&self.attempt.context.root())?];
        if let (Some(reply), Some(problem)) = (self.checkpoint.get("reply"), self.checkpoint.get("problem")) {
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
            model: self.models.resolve(model.as_deref())?,
            system: Some(system.join("\n\n")).filter(|system| !system.is_empty()),
            turns,
            temperature: temperature
                .map(|value| value.as_f64().ok_or_else(|| not_a_number("temperature", value)))
                .transpose()?,
            max_tokens: max_tokens.map_or(Ok(USUAL_MAX_TOKENS), |value| {
                value.as_u64().ok_or_else(|| not_a_number("max_tokens", value))
            })?,
            schema: schema.map(|schema| schema.document().clone()),
        })
    }

    fn outputs(
        &self,
        node: &Node,
        text: &str,
        schema: Option<&Schema>,
        packer: &mut Packer,
    ) -> Result<Packed, TaskError> {
        let unfit = |cause: String| ErrorCode::Validation.because(cause);
        let result = match self.prompt.parser {
            Parser::Text if schema.is_none() => text.into(),
            Parser::Lines => data::lines(text),
            _ => {
                let candidates = reply::json_candidates(text)
                    .map_err(|cause| unfit(format!("it is not JSON: {cause}")))?;
                let fit = |candidate: &Value| schema.map_or(Ok(()), |schema| schema.check(candidate));
                let best = candidates
                    .iter()
                    .find(|candidate| fit(candidate).is_ok())
                    .or(candidates.first())
                    .cloned()
                    .unwrap_or_default();
                fit(&best).map_err(unfit)?;
                best
            }
        };
        node.pack_outputs(&result, packer)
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
        let asked = crate::environment::variable("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT");
        if asked.is_some_and(|asked| asked.eq_ignore_ascii_case("true")) {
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
