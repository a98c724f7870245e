//! Sends spans over OTLP/HTTP, if the standard `OTEL_*` variables ask for that.

use std::{
    sync::{Arc, OnceLock, mpsc},
    time::Duration,
};

use opentelemetry::{
    Array, InstrumentationScope, KeyValue, SpanId, TraceFlags, TraceId,
    trace::{SpanContext, SpanKind as OtelKind, Status, TraceState},
};
use opentelemetry_otlp::{OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, WithHttpConfig};
use opentelemetry_sdk::{
    Resource,
    error::{OTelSdkError, OTelSdkResult},
    trace::{
        BatchConfigBuilder, BatchSpanProcessor, Config, SamplingDecision, SpanData, SpanExporter,
        SpanProcessor,
    },
};
use wf_proto::{
    Value,
    trace::{Span, SpanKind, Tracer},
};

/// At exit, spans are sent for as long as the collector takes a batch this often.
const FLUSH_PATIENCE: Duration = Duration::from_millis(400);
/// The SDK's own defaults would drop most of a large map's spans, and show a short run five seconds late.
const QUEUE_SIZE: usize = 32_768;
const DELAY: Duration = Duration::from_millis(500);

pub struct Telemetry(Option<Exporting>);

struct Exporting {
    processor: Arc<BatchSpanProcessor>,
    /// Whether each batch arrived. `None` once all are sent.
    progress: (mpsc::SyncSender<Option<bool>>, mpsc::Receiver<Option<bool>>),
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Of the exporter. The one for traces wins over the general one.
fn setting(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or(variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

impl Telemetry {
    pub fn from_environment(service: &'static str) -> Self {
        let is =
            |name: &str, word: &str| variable(name).is_some_and(|value| value.eq_ignore_ascii_case(word));
        if is("OTEL_SDK_DISABLED", "true")
            || is("OTEL_TRACES_EXPORTER", "none")
            || !(setting("ENDPOINT").is_some() || is("OTEL_TRACES_EXPORTER", "otlp"))
        {
            return Self(None);
        }
        if let Some(protocol) = setting("PROTOCOL").filter(|protocol| protocol != "http/protobuf") {
            crate::terminal::warn(format_args!(
                "no traces are sent: wf speaks OTLP as http/protobuf (usually port 4318), not {protocol}"
            ));
            return Self(None);
        }
        let mut config = BatchConfigBuilder::default();
        if variable("OTEL_BSP_MAX_QUEUE_SIZE").is_none() {
            config = config.with_max_queue_size(QUEUE_SIZE);
        }
        if variable("OTEL_BSP_SCHEDULE_DELAY").is_none() {
            config = config.with_scheduled_delay(DELAY);
        }
        let progress = mpsc::sync_channel(1);
        let exporter = Exporter {
            service,
            inner: OnceLock::new(),
            progress: progress.0.clone(),
            warned: OnceLock::new(),
        };
        let processor =
            Arc::new(BatchSpanProcessor::builder(exporter).with_batch_config(config.build()).build());
        Self(Some(Exporting { processor, progress }))
    }

    pub fn tracer(&self) -> Tracer {
        let Some(Exporting { processor, .. }) = &self.0 else { return Tracer::default() };
        let (processor, sampler) = (processor.clone(), Config::default().sampler);
        let scope = InstrumentationScope::builder("wf").with_version(env!("CARGO_PKG_VERSION")).build();
        Tracer::new(move |span| {
            // By the trace's id alone, so that every process decides alike.
            let sampled = sampler.should_sample(
                None,
                span.id.trace.as_u128().into(),
                &span.name,
                &OtelKind::Internal,
                &[],
                &[],
            );
            if sampled.decision == SamplingDecision::RecordAndSample {
                processor.on_end(convert(span, scope.clone()));
            }
        })
    }

    pub fn flush(self) {
        let Some(Exporting { processor, progress: (done, progress) }) = self.0 else { return };
        if progress.try_iter().last() == Some(Some(false)) {
            return;
        }
        std::thread::spawn(move || {
            _ = processor.shutdown_with_timeout(Duration::from_secs(60));
            done.send(None)
        });
        while progress.recv_timeout(FLUSH_PATIENCE) == Ok(Some(true)) {}
    }
}

/// Sets itself up on the processor's thread, so that loading certificates delays no run.
#[derive(Debug)]
struct Exporter {
    service: &'static str,
    inner: OnceLock<Result<opentelemetry_otlp::SpanExporter, String>>,
    progress: mpsc::SyncSender<Option<bool>>,
    warned: OnceLock<()>,
}

impl Exporter {
    fn connect(&self) -> Result<opentelemetry_otlp::SpanExporter, String> {
        let mut builder = opentelemetry_otlp::SpanExporter::builder().with_http();
        // Loading the system's certificates takes as long as a short run.
        if setting("ENDPOINT").is_some_and(|endpoint| endpoint.starts_with("http://")) {
            let timeout = setting("TIMEOUT").and_then(|milliseconds| milliseconds.parse().ok());
            let client = reqwest::blocking::Client::builder()
                .timeout(timeout.map_or(OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, Duration::from_millis))
                .tls_certs_only([]);
            builder = builder.with_http_client(client.build().map_err(|error| error.to_string())?);
        }
        let mut exporter = builder.build().map_err(|error| error.to_string())?;
        let is_named = variable("OTEL_SERVICE_NAME").is_some()
            || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|all| all.contains("service.name="));
        let resource =
            if is_named { Resource::builder() } else { Resource::builder().with_service_name(self.service) };
        exporter.set_resource(&resource.build());
        Ok(exporter)
    }
}

impl SpanExporter for Exporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let exported = match self.inner.get_or_init(|| self.connect()) {
            Ok(exporter) => exporter.export(batch).await,
            Err(cause) => Err(OTelSdkError::InternalFailure(cause.clone())),
        };
        if exported.is_err() && self.warned.set(()).is_ok() {
            tracing::warn!(
                "traces are being lost: the collector at OTEL_EXPORTER_OTLP_ENDPOINT does not take them"
            );
        }
        _ = self.progress.try_send(Some(exported.is_ok()));
        exported
    }
}

fn convert(span: Span, instrumentation_scope: InstrumentationScope) -> SpanData {
    let error_type = span.error.map(|code| ("error.type", code.into()));
    let mut attributes = Vec::with_capacity(span.attributes.len() + 1);
    let attribute = |(key, value): (opentelemetry::Key, Value)| {
        let value: opentelemetry::Value = match value {
            Value::Null => return None,
            Value::Bool(flag) => flag.into(),
            Value::Text(text) => text.into(),
            Value::Number(number) => number.as_i64().map(Into::into).or(number.as_f64().map(Into::into))?,
            Value::List(items) => opentelemetry::Value::Array(Array::String(
                items.iter().map(|item| item.to_string().into()).collect(),
            )),
            other => other.to_string().into(),
        };
        Some(KeyValue::new(key, value))
    };
    attributes.extend(
        span.attributes
            .into_iter()
            .chain(error_type)
            .map(|(key, value)| (key.into(), value))
            .filter_map(attribute),
    );
    let of_object = |object: &Value| {
        object
            .fields()
            .filter_map(|(key, value)| attribute((key.clone().into(), value.clone())))
            .collect::<Vec<_>>()
    };
    let mut events = opentelemetry_sdk::trace::SpanEvents::default();
    if let Some(custom) = span.custom {
        attributes.extend(of_object(&custom.attributes));
        events.events.extend(
            custom
                .events
                .into_iter()
                .map(|(at, name, own)| opentelemetry::trace::Event::new(name, at.into(), of_object(&own), 0)),
        );
    }
    SpanData {
        span_context: SpanContext::new(
            TraceId::from(span.id.trace.as_u128()),
            SpanId::from(span.id.span),
            TraceFlags::SAMPLED,
            false,
            TraceState::NONE,
        ),
        parent_span_id: span.parent.map_or(SpanId::INVALID, SpanId::from),
        parent_span_is_remote: span.kind == SpanKind::Consumer,
        span_kind: match span.kind {
            SpanKind::Internal => OtelKind::Internal,
            SpanKind::Client => OtelKind::Client,
            SpanKind::Producer => OtelKind::Producer,
            SpanKind::Consumer => OtelKind::Consumer,
        },
        name: span.name.into(),
        start_time: span.start.into(),
        end_time: span.end.into(),
        attributes,
        dropped_attributes_count: 0,
        events,
        links: Default::default(),
        status: span.error.map_or(Status::Unset, Status::error),
        instrumentation_scope,
    }
}
