//! The spans of model calls and tool calls, by OpenTelemetry's conventions for generative AI.

use wf_connectors::model::{Failure, Reply};
use wf_proto::{
    Timestamp, Value, environment,
    model::{Answer, Message, Request, ToolCall},
    trace::{Span, SpanKind},
};

use super::Caller;

type Attributes = Vec<(&'static str, Value)>;

fn text_part(text: &str) -> Value {
    Value::object([("type", "text".into()), ("content", text.into())])
}

fn message(role: &str, parts: impl IntoIterator<Item = Value>) -> Value {
    Value::object([("role", role.into()), ("parts", parts.into_iter().collect())])
}

fn answer_message(answer: &Answer) -> Value {
    let calls = answer.calls.iter().map(|call| {
        let named = [("id", &call.id), ("name", &call.name), ("arguments", &call.arguments)]
            .map(|(key, text)| (key, text.as_str().into()));
        Value::object([("type", "tool_call".into())].into_iter().chain(named))
    });
    message("assistant", [text_part(&answer.text)].into_iter().chain(calls))
}

fn input_message(said: &Message) -> Value {
    match said {
        Message::User(text) => message("user", [text_part(text)]),
        Message::Model(answer) => answer_message(answer),
        Message::Results(results) => message(
            "tool",
            results.iter().map(|result| {
                let (id, response) = (result.call_id.as_str().into(), result.text.as_str().into());
                Value::object([("type", "tool_call_response".into()), ("id", id), ("response", response)])
            }),
        ),
    }
}

impl Caller<'_> {
    /// `turn` counts from 0.
    pub(super) fn record_call(
        &self,
        request: &Request,
        turn: usize,
        reply: &Reply,
        failure: Option<&Failure>,
        start: Timestamp,
    ) {
        if self.attempt.span.is_none() {
            return;
        }
        let operation = if request.extras.embeds { "embeddings" } else { "chat" };
        let mut attributes = vec![
            ("gen_ai.operation.name", operation.into()),
            ("gen_ai.provider.name", request.model.provider.name().into()),
            ("gen_ai.request.model", request.model.id.as_str().into()),
            ("gen_ai.request.max_tokens", request.max_tokens.into()),
            ("gen_ai.request.temperature", request.temperature.into()),
        ];
        let usage = reply.usage;
        if usage.calls > 0 {
            attributes.extend([
                ("gen_ai.response.model", reply.model.clone().into()),
                ("gen_ai.response.id", reply.id.clone().into()),
                ("gen_ai.response.finish_reasons", vec![reply.finish_reason.as_str().into()].into()),
                ("gen_ai.usage.input_tokens", usage.input_tokens.into()),
                ("gen_ai.usage.output_tokens", usage.output_tokens.into()),
                ("gen_ai.usage.cache_read.input_tokens", usage.cache_read_tokens.into()),
                ("gen_ai.usage.cache_creation.input_tokens", usage.cache_write_tokens.into()),
                ("wf.usage.cost_usd", usage.known_cost().map(|cost| cost.as_f64()).into()),
            ]);
        }
        let asked = environment::variable("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT");
        if !self.attempt.plan.has_sensitive && asked.is_some_and(|asked| asked.eq_ignore_ascii_case("true")) {
            let masked = |messages: Value| self.attempt.log.mask().value(messages).to_json().into();
            attributes.extend([
                ("gen_ai.input.messages", masked(request.messages.iter().map(input_message).collect())),
                (
                    "gen_ai.output.messages",
                    masked(failure.is_none().then(|| answer_message(&reply.answer)).into_iter().collect()),
                ),
            ]);
        }
        let error = failure.map(|failure| failure.error.code.name());
        self.record(
            (format!("{operation} {}", request.model.id), SpanKind::Client),
            turn + 1,
            attributes,
            error,
            start,
        );
    }

    pub(super) fn record_tool(&self, call: &ToolCall, turn: usize, has_failed: bool, start: Timestamp) {
        let attributes = vec![
            ("gen_ai.operation.name", "execute_tool".into()),
            ("gen_ai.tool.name", call.name.as_str().into()),
            ("gen_ai.tool.call.id", call.id.as_str().into()),
        ];
        let name = format!("execute_tool {}", wf_workflow::plan::tool_name(&call.name));
        self.record((name, SpanKind::Internal), turn, attributes, has_failed.then_some("tool_error"), start);
    }

    fn record(
        &self,
        (name, kind): (String, SpanKind),
        turn: usize,
        mut attributes: Attributes,
        error: Option<&'static str>,
        start: Timestamp,
    ) {
        let Some(parent) = self.attempt.span else { return };
        if let Some(agency) = self.agency {
            let agent = agency.agent.as_ref().map(|agent| agent.name.as_str());
            attributes.extend([("gen_ai.agent.name", agent.into()), ("wf.agent.turn", turn.into())]);
        }
        let (id, parent, end) = (parent.next(), Some(parent.span), self.attempt.now());
        self.attempt.worker.tracer.record(|| Span {
            id,
            parent,
            name,
            kind,
            start,
            end,
            attributes,
            custom: None,
            error,
        });
    }
}
