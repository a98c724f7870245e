//! `log_entries`, `metrics`, `trace_span` and `audit_record`. They show no sensitive value.

use std::{io::Write, time::Duration};

use wf_backend::{Txn, memory::AuditRecord};
use wf_connectors::web::Call;
use wf_proto::{
    ErrorCode, Value,
    measure::{Measure, MetricKind},
    trace::{CustomSpan, Span, SpanKind, SpanRef, TraceId},
};
use wf_workflow::kinds::{Given, Kind};

use super::{Done, invalid, outputs::Parcel, unfit};
use crate::attempt::Attempt;

impl Attempt<'_> {
    /// The records of the list `field`, or else those that the output's value has. `loose` makes them of a value that is none.
    fn records(
        &self,
        parcel: &Parcel<'_>,
        field: &str,
        loose: impl Fn(&Value) -> Option<Value>,
    ) -> Done<Vec<Given>> {
        let shape =
            parcel.used.kind.fields().iter().find(|known| known.name == field).map(|known| known.shape);
        let records = match (parcel.given.value(field), shape) {
            (None, Some(shape)) => {
                let value = parcel.value.get(field).unwrap_or(&parcel.value);
                shape.plain(&loose(value).unwrap_or(value.clone())).or_else(unfit)?
            }
            (given, _) => given.cloned().unwrap_or_default(),
        };
        Ok(records.items().iter().map(|record| self.masked(&Given(record.clone()))).collect())
    }

    pub(super) async fn log_entries(&self, parcel @ Parcel { given, key, mask, .. }: &Parcel<'_>) -> Done {
        let stamp = |entry: Given| {
            Value::object([
                (
                    "timestamp",
                    entry.maybe("timestamp").map_or_else(|| self.now().to_string(), str::to_owned).into(),
                ),
                ("level", entry.maybe("level").unwrap_or("info").into()),
                ("message", mask.value(entry.at("message").clone())),
                ("context", mask.value(entry.at("context").clone())),
            ])
        };
        let entries: Value = self
            .records(parcel, "entries", |value| value.as_str().map(wf_workflow::data::lines))?
            .into_iter()
            .map(stamp)
            .collect();
        let (destination, lines) = (
            given.maybe("destination").unwrap_or("stdout"),
            entries.items().iter().map(|entry| entry.to_json() + "\n").collect::<String>(),
        );
        let value = Value::object([("entries", entries.clone()), ("destination", destination.into())]);
        let target = given
            .maybe("path")
            .filter(|_| destination == "file")
            .map(|path| self.locate(path))
            .transpose()?;
        let writing = || async {
            match (&target, destination) {
                (Some(target), _) => {
                    let folder = target.on_disk.parent().map_or(Ok(()), std::fs::create_dir_all);
                    let file = folder.and_then(|()| {
                        std::fs::File::options().create(true).append(true).open(&target.on_disk)
                    });
                    let written = file.and_then(|mut file| {
                        file.write_all(lines.as_bytes()).and_then(|()| file.sync_data())
                    });
                    written.map_err(|error| {
                        ErrorCode::Execution.because(format!("`{}`: {error}", target.as_typed))
                    })?;
                }
                (_, "service") => {
                    let call = Call::new("POST", given.text("url"))
                        .json(&entries)
                        .header("idempotency-key", parcel.id(self));
                    let call = match given.maybe("secret_ref") {
                        Some(reference) => call.bearer(&self.secret(reference).await?),
                        None => call,
                    };
                    self.try_call(key, None, false, call.send()).await?;
                }
                (_, "file") => return invalid("`destination: file` needs a `path`"),
                _ => {
                    self.log.end_line();
                    self.log.write(lines.as_bytes());
                }
            }
            Ok((value.clone(), Txn::default()))
        };
        self.change_file(key, target.as_ref().map(|target| &*target.on_disk), writing).await
    }

    pub(super) fn metrics(&self, parcel: &Parcel<'_>) -> Done {
        // `{rows: 3}` is a gauge named `rows`.
        let by_name = |value: &Value| {
            let is_plain =
                value.as_object().is_some() && value.fields().all(|(_, value)| value.as_f64().is_some());
            is_plain.then(|| {
                value
                    .fields()
                    .map(|(name, value)| {
                        Value::object([("name", name.clone().into()), ("value", value.clone())])
                    })
                    .collect()
            })
        };
        let measured = self.records(parcel, "measurements", by_name)?;
        if measured.iter().any(|each| each.text("type") == "counter" && each.at("value").as_f64() < Some(0.0))
        {
            return unfit("a counter only goes up; use `type: gauge`");
        }
        let record = |each: Given| {
            let (kind, tags) = (
                each.maybe("type").unwrap_or("gauge"),
                parcel.mask.value(each.value("tags").cloned().unwrap_or(Value::object([]))),
            );
            self.worker.meter.record(Measure::Custom {
                name: each.text("name").into(),
                kind: match kind {
                    "counter" => MetricKind::Counter,
                    "histogram" => MetricKind::Histogram,
                    _ => MetricKind::Gauge,
                },
                value: each.at("value").as_f64().unwrap_or_default(),
                tags: tags.fields().map(|(name, value)| (name.to_string(), value.to_string())).collect(),
            });
            let timestamp = each.time("timestamp").unwrap_or(self.now()).to_string();
            Value::object([
                ("name", each.at("name").clone()),
                ("value", each.at("value").clone()),
                ("type", kind.into()),
                ("tags", tags),
                ("timestamp", timestamp.into()),
            ])
        };
        Ok(Value::object([("measurements", measured.into_iter().map(record).collect())]))
    }

    pub(super) fn trace_span(&self, Parcel { output, given, mask, .. }: &Parcel<'_>) -> Done {
        let id = |field: &str, digits: usize| match given.maybe(field) {
            None => Ok(None),
            Some(hex) => match u128::from_str_radix(hex, 16) {
                Ok(id @ 1..) if hex.len() == digits => Ok(Some(id)),
                _ => invalid(format!("`{field}` must be {digits} hexadecimal digits")),
            },
        };
        let (trace, around) = (
            id("trace_id", 32)?.map(|id| TraceId((id >> 64) as u64, id as u64)),
            self.span.unwrap_or_else(SpanRef::new_trace),
        );
        let own = SpanRef {
            trace: trace.unwrap_or(around.trace),
            span: id("span_id", 16)?.map_or(around.next().span, |id| id as u64),
        };
        let parent = id("parent_span_id", 16)?
            .map(|id| id as u64)
            .or(self.span.filter(|span| span.trace == own.trace).map(|span| span.span));
        let (start, end) =
            (given.time("start_time").unwrap_or(self.claim.at), given.time("end_time").unwrap_or(self.now()));
        let (name, attributes) = (
            mask.text(given.maybe("operation").unwrap_or(&output.name)),
            mask.value(given.at("attributes").clone()),
        );
        let event = |event: Given| {
            (
                event.time("timestamp").unwrap_or(end),
                mask.text(event.text("name")),
                mask.value(event.at("attributes").clone()),
            )
        };
        let custom = CustomSpan {
            attributes: attributes.clone(),
            events: given.records("events").into_iter().map(event).collect(),
        };
        let error = (given.text("status") == "error").then_some("error");
        self.worker.tracer.record(|| Span {
            id: own,
            parent,
            name: name.clone(),
            kind: SpanKind::Internal,
            start,
            end,
            attributes: Vec::new(),
            custom: Some(custom.into()),
            error,
        });
        Ok(Value::object([
            ("trace_id", own.trace.to_string().into()),
            ("span_id", format!("{:016x}", own.span).into()),
            ("parent_span_id", parent.map(|id| format!("{id:016x}")).into()),
            ("operation", name.into()),
            ("start_time", start.to_string().into()),
            ("end_time", end.to_string().into()),
            ("attributes", attributes),
            ("events", given.at("events").items().to_vec().into()),
            ("status", error.unwrap_or("ok").into()),
        ]))
    }

    pub(super) fn add_audit(&self, txn: &mut Txn, fields: Value, retention: Option<Duration>) {
        let at = self.now();
        txn.audit(&AuditRecord {
            at,
            expires_at: retention.map(|retention| at + retention),
            run: self.run.clone(),
            task: self.site.path.into(),
            fields,
        });
    }

    pub(super) async fn audit_record(&self, Parcel { given, key, mask, .. }: &Parcel<'_>) -> Done {
        let field = |name| match given.value(name) {
            None if name == "actor" => (name, self.site.path.into()),
            value => (name, mask.value(value.cloned().into())),
        };
        let ([action, actor, resource, before, after, justification], mut txn) =
            (["action", "actor", "resource", "before", "after", "justification"].map(field), Txn::default());
        let fields = [
            action,
            actor,
            resource,
            before,
            after,
            justification,
            ("timestamp", self.now().to_string().into()),
        ];
        self.add_audit(&mut txn, Value::object(fields[..6].to_vec()), given.duration("retention"));
        self.delivered(key, fields, txn).await
    }
}
