//! `signal`, `event`, `error` and `skip`

use wf_backend::{Announcement, Txn, layout};
use wf_proto::{ErrorCode, RunId, Skip, TaskError, Value};
use wf_workflow::{
    kinds::{ALL_DOWNSTREAM, Given, OutputKind},
    plan::path_matches,
};

use super::{Done, missing, outputs::Parcel, texts};
use crate::attempt::Attempt;

/// A routing key holds 255 bytes.
const LONGEST_KEY: usize = 200;

/// Whether a `source` says yes.
pub fn is_set(value: &Value) -> bool {
    let is_empty = value.as_str().is_some_and(str::is_empty) || value.as_list().is_some_and(<[_]>::is_empty);
    !matches!(value, Value::Null | Value::Bool(false)) && !is_empty && value.as_f64() != Some(0.0)
}

pub fn skip(Parcel { output, given, value, .. }: &Parcel<'_>, skips: &mut Vec<Skip>) -> Value {
    let (applies, named) =
        (output.source.is_none() || is_set(value), given.texts_or("skip_tasks", &[ALL_DOWNSTREAM]));
    let reason = given
        .maybe("reason")
        .or(value.as_str().filter(|_| output.source.is_some()))
        .unwrap_or("no reason was given");
    let tasks = named.iter().filter(|id| **id != ALL_DOWNSTREAM).map(|id| (*id).into()).collect();
    skips.extend((applies && !named.is_empty()).then(|| Skip { tasks, reason: reason.into() }));
    Value::object([
        ("skipped", applies.into()),
        ("reason", applies.then_some(reason).into()),
        ("skip_tasks", texts(named)),
    ])
}

fn described(mut error: TaskError, name: &str, given: &Given) -> TaskError {
    let earlier = error.details.get(TaskError::OUTPUTS).cloned().unwrap_or_default();
    let all = Value::object(
        earlier.fields().map(|(name, own)| (&**name, own.clone())).chain([(name, given.0.clone())]),
    );
    error
        .details
        .extend(given.value("recoverable").map(|flag| (TaskError::RECOVERABLE.into(), flag.clone())));
    error.with(TaskError::OUTPUTS, all)
}

/// The failure that an `error` output with a `when` or a `source` makes of a result.
pub fn raised(Parcel { output, given, value, .. }: &Parcel<'_>) -> TaskError {
    let code = match given.text("category") {
        "transient" => ErrorCode::Transient,
        "validation" => ErrorCode::Validation,
        "timeout" => ErrorCode::Timeout,
        _ => ErrorCode::Execution,
    };
    let usual =
        output.when.as_ref().map_or_else(|| value.to_string(), |when| format!("`{}` holds", when.source()));
    let parts = [given.maybe("code"), Some(given.maybe("message").unwrap_or(&usual))];
    let advice = given.maybe("suggested_action").map(|action| format!("; {action}")).unwrap_or_default();
    let error = described(
        code.because(parts.into_iter().flatten().collect::<Vec<_>>().join(": ") + &advice),
        &output.name,
        given,
    );
    if given.text("category") == "permanent" && given.value("recoverable").is_none() {
        error.with(TaskError::RECOVERABLE, false)
    } else {
        error
    }
}

impl Attempt<'_> {
    /// Adds to a failure what the `error` outputs that raise nothing say of it.
    pub fn describe_failure(&self, mut error: TaskError) -> TaskError {
        // That advice is for YAML.
        if self.node.section.is_some() {
            error.message = error.message.replace("; `optional: true` allows that", "");
        }
        let describing = self
            .node
            .outputs_of_kind(OutputKind::Error)
            .filter(|(output, _)| output.when.is_none() && output.source.is_none());
        let root = || self.context.root_for_output(self.node, &[("error", error.to_value())]);
        let set = describing.filter_map(|(output, used)| {
            Some((output, used.given(&root()).ok().filter(|given| given.0.fields().next().is_some())?))
        });
        set.fold(error.clone(), |error, (output, given)| described(error, &output.name, &given))
    }

    pub(super) async fn signal(&self, parcel @ Parcel { given, key, value, .. }: &Parcel<'_>) -> Done {
        let (backend, table, name) = (&self.worker.backend, layout::listening(), given.text("signal_name"));
        let (pattern, payload) = (given.maybe("target.workflow"), given.value("payload").unwrap_or(value));
        let named = given.maybe("target.run_id").or(pattern.is_none().then_some(self.run.as_str()));
        let candidates: Vec<String> = match named {
            Some(id) => vec![id.into()],
            None => self
                .stored(|| backend.store.table::<String>(&table))
                .await?
                .into_iter()
                .filter(|(_, workflow)| path_matches(pattern.unwrap_or("*"), workflow))
                .map(|(id, _)| id)
                .collect(),
        };
        let (mut txn, mut reached) = (Txn::default(), Vec::new());
        if let Some(pattern) = pattern.filter(|_| named.is_none()) {
            let fields = [
                ("id", parcel.id(self).into()),
                ("event_type", name.into()),
                ("payload", parcel.mask.value(payload.clone())),
                ("run_id", self.run.as_str().into()),
                ("workflow", pattern.into()),
            ];
            txn.emit(layout::broadcasts(), &Value::object(fields));
        }
        for id in candidates.iter().filter_map(|id| id.parse::<RunId>().ok()) {
            match self.stored(|| backend.run(&id)).await? {
                // It keeps the payload that started it; this one starts another run.
                Some((spec, _))
                    if named.is_none()
                        && spec.cause.as_ref().is_some_and(|cause| cause.signal.as_deref() == Some(name)) => {
                }
                Some((spec, state))
                    if pattern.is_none_or(|pattern| path_matches(pattern, &spec.workflow))
                        && (named.is_some() || !state.status.has_ended()) =>
                {
                    txn.writes.extend(
                        backend
                            .for_served(spec.is_served)
                            .signalling(&id, &parcel.id(self), name, payload)
                            .writes,
                    );
                    reached.push(id.to_string());
                }
                Some((_, state)) if state.status == wf_proto::RunStatus::Completed => {
                    txn.delete(&table, id.as_str())
                }
                _ => {}
            }
        }
        if let Some(id) = named.filter(|_| reached.is_empty()) {
            return missing(format!(
                "there is no run `{id}`{}",
                pattern.map(|pattern| format!(" of `{pattern}`")).unwrap_or_default()
            ));
        }
        self.delivered(
            key,
            [("signal_name", name.into()), ("payload", payload.clone()), ("runs", texts(reached))],
            txn,
        )
        .await
    }

    pub(super) async fn event(&self, parcel @ Parcel { given, key, value, mask, .. }: &Parcel<'_>) -> Done {
        let routing_key = given.maybe("routing_key").unwrap_or(given.text("event_type"));
        if routing_key.len() > LONGEST_KEY {
            return super::invalid(format!("a `routing_key` has at most {LONGEST_KEY} bytes"));
        }
        let fields = [
            ("id", parcel.id(self).into()),
            ("event_type", given.at("event_type").clone()),
            ("payload", mask.value(given.value("payload").unwrap_or(value).clone())),
            ("routing_key", routing_key.into()),
            ("run_id", self.run.as_str().into()),
            ("task", self.site.path.into()),
            ("timestamp", self.now().to_string().into()),
        ];
        let mut txn = Txn::default();
        txn.emit(layout::emitted(), &Value::object(fields.clone()));
        let event = self.delivered(key, fields, txn).await?;
        self.worker
            .queue
            .announce(&|| Announcement { topic: format!("event.{routing_key}"), json: event.to_json() });
        Ok(event)
    }
}
