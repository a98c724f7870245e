//! A step whose outputs have kinds: its result is kept, and then they are delivered in order, each at most once.

use wf_backend::Txn;
use wf_proto::{ErrorCode, Hash, Mask, Outcome, TaskError, Value};
use wf_workflow::{
    Gathering,
    kinds::{Given, Kind, OutputKind, Use, traits},
    plan::{Mock, Output, Parser, Step},
};

use super::{Done, Halt, digest};
use crate::{attempt::Attempt, delivery::Yield};

/// An output of a kind, as it is being delivered.
pub struct Parcel<'a> {
    pub output: &'a Output,
    pub used: &'a Use<OutputKind>,
    pub given: Given,
    pub result: &'a Value,
    /// Of its `source`, or else the result.
    pub value: Value,
    /// The file at its `path` was there before the task, which has left it alone.
    pub is_untouched: bool,
    /// The same each time that it is tried.
    pub key: Hash,
    /// Hides the run's sensitive values.
    pub mask: &'a Mask,
}

impl Parcel<'_> {
    /// For a service to know a repeat by.
    pub fn id(&self, attempt: &Attempt<'_>) -> String {
        digest(&(attempt.site.idempotency_key(), &self.key)).as_str()[..32].to_owned()
    }
}

impl Attempt<'_> {
    /// Whether [`Attempt::run_and_deliver`] makes its outputs.
    pub fn delivers(&self) -> bool {
        self.node.outputs.iter().any(|output| output.kind.is_some() || output.when.is_some())
    }

    fn result_key(&self) -> Hash {
        let print = self.node.fingerprint;
        digest(&("result", print.0, print.1, self.delivery.scope.field("tasks")))
    }

    pub async fn run_and_deliver(&self, step: &Step, checkpoint: Value, left: &mut Yield) -> Done<Outcome> {
        let has_effects = self.node.has(traits::ONCE) || self.node.streams();
        let earlier = if has_effects { self.recall(&self.result_key()).await? } else { None };
        let making = async {
            if let Some(earlier) = earlier {
                self.lay_out_kept_files().await?;
                *self.said() = super::Said::from_value(earlier.at("said"));
                self.pending().untouched = earlier.at("untouched").clone();
                return Ok(earlier.at("result").clone());
            }
            let before = self.files_before().await?;
            let result = match (self.run(step, checkpoint, left).await?, left.result.clone()) {
                (Outcome::Completed { .. }, Some(result)) => result,
                (other, _) => return Err(other.into()),
            };
            let files = self.left_files(&result).await?;
            let untouched = before.into_iter().filter(|(_, file, stamp)| {
                file.metadata().is_ok_and(|about| wf_backend::files::stamp_of(&about) == *stamp)
            });
            let untouched = super::texts(untouched.map(|(output, ..)| output));
            self.pending().untouched = untouched.clone();
            if has_effects {
                let said = self.said().to_value();
                self.keep_files(&files).await?;
                self.pin().await?;
                let key = self.result_key();
                let made =
                    Value::object([("result", result.clone()), ("said", said), ("untouched", untouched)]);
                self.save_tree(|txn| self.keep_with(&key, &made, txn)).await?;
            }
            Ok(result)
        };
        let result = self.with_stream(making).await?;
        left.result = Some(result.clone());
        let (mut all, mut has_delivered) = (Gathering::of(&result), false);
        for output in &self.node.outputs {
            let found = match self.value_for(output, &all, &result, left).await {
                Ok(found) => found,
                Err(Halt::Failed(error)) => {
                    // Another try can do better only with another result.
                    let is_raised = output.of_kind(OutputKind::Error).is_some();
                    if has_effects && (is_raised || (error.code == ErrorCode::Validation && !has_delivered)) {
                        self.forget(&self.result_key()).await?;
                        self.keep(Txn::default()).await?;
                    }
                    let error = if is_raised { error } else { output.at_fault(error) };
                    return Err(error.with(TaskError::AT, output.name.clone()).into());
                }
                Err(ends) => return Err(ends),
            };
            has_delivered |= output.has(traits::ONCE);
            all.add(output, Ok(found), &mut left.packer)?;
        }
        Ok(Outcome::Completed { outputs: all.pack(&mut left.packer)? })
    }

    /// What a kind takes without a `source`: the result, or what a command has printed.
    pub(super) fn usual_value(&self, result: &Value) -> Value {
        let prints = matches!(self.node.step(), Some(Step::Shell(shell)) if shell.parser == Parser::Text);
        result.get("stdout").filter(|_| prints).unwrap_or(result).clone()
    }

    async fn value_for(
        &self,
        output: &Output,
        all: &Gathering,
        result: &Value,
        left: &mut Yield,
    ) -> Done<Option<Value>> {
        if !all.wants(output, &self.context.root())? {
            return Ok(Some(Value::Null));
        }
        let Some(used) = output.kind.as_deref() else {
            return Ok(self.plain_output(output, all, &mut left.packer)?);
        };
        let value = match (&output.source, used.kind) {
            (None, _) => self.usual_value(result),
            (_, OutputKind::Skip | OutputKind::Error) => all.find(output)?.unwrap_or_default(),
            _ => match all.find(output)?.filter(|value| !(output.optional && value.is_null())) {
                Some(value) => value,
                None => return Ok(None),
            },
        };
        if used.kind == OutputKind::Error
            && output.when.is_none()
            && !(output.source.is_some() && super::control::is_set(&value))
        {
            return Ok(None);
        }
        left.packer.sensitive.extend(output.sensitive.then(|| value.clone()));
        let late = [
            ("result", result.clone()),
            ("outputs", all.earlier()),
            ("value", value.clone()),
            ("error", Value::Null),
        ];
        let given = used.given(&self.context.root_for_output(self.node, &late))?;
        let is_wire = matches!(
            used.kind,
            OutputKind::ApiResponse
                | OutputKind::WebhookSent
                | OutputKind::DatabaseRows
                | OutputKind::LogEntries
        );
        let given = if is_wire { given } else { self.masked(&given) };
        match self.plan.part_mock(self.site.path, "outputs", &output.name) {
            Some(Mock::Result(value)) => return Ok(Some(value.clone())),
            Some(Mock::Error(error)) => return Err(error.clone().into()),
            _ if self.plan.mocks.is_some() && reaches_outside(used, &given) => {
                return Ok(Some(self.log.mask().value(as_unsent(used.kind, given, value))));
            }
            _ => {}
        }
        let key = digest(&("output", output, result));
        let is_once = used.kind.has(traits::ONCE) && used.kind != OutputKind::Artifact;
        if is_once && let Some(delivered) = self.recall(&key).await? {
            return Ok(Some(delivered));
        }
        let mask = self.sensitive_mask(&left.packer.sensitive).await?;
        let is_untouched = self.pending().untouched.items().contains(&output.name.clone().into());
        let parcel = Parcel { output, used, given, result, value, is_untouched, key, mask: &mask };
        match (Box::pin(self.deliver(&parcel, left)).await, as_failed(&parcel)) {
            (Err(Halt::Failed(error)), Some(failed)) if output.optional && !self.stop.is_cancelled() => {
                self.log.note(&format!("the optional output `{}` was not delivered: {error}", output.name));
                Ok(Some(self.log.mask().value(failed)))
            }
            (delivered, _) => delivered.map(Some),
        }
    }

    /// With secrets masked.
    pub(super) fn masked(&self, given: &Given) -> Given {
        Given(self.log.mask().value(given.0.clone()))
    }

    pub async fn sensitive_mask(&self, own: &[Value]) -> Result<Mask, TaskError> {
        if !self.plan.has_sensitive {
            return Ok(Mask::default());
        }
        self.hide(own.to_vec()).await?;
        self.stored(|| self.worker.backend.mask(self.run)).await
    }

    /// A kind that is delivered once keeps its own value, with whatever else it writes to the store.
    async fn deliver(&self, parcel: &Parcel<'_>, left: &mut Yield) -> Done {
        match parcel.used.kind {
            OutputKind::Stream => self.whole_stream(parcel),
            OutputKind::Reference => self.reference(parcel).await,
            OutputKind::Files => self.files_output(parcel, &mut left.packer).await,
            OutputKind::Directory => self.directory_output(parcel, &mut left.packer),
            OutputKind::Artifact => self.store_artifact(parcel, &mut left.packer).await,
            OutputKind::CacheEntry => self.cache_entry(parcel).await,
            OutputKind::ScratchpadEntry => self.scratchpad_entry(parcel).await,
            OutputKind::VectorEmbedding => self.once(&parcel.key, self.embed_documents(parcel)).await,
            OutputKind::DatabaseRows => self.write_rows(parcel).await,
            OutputKind::GitChange => self.git_change(parcel).await,
            OutputKind::ApiResponse => self.once(&parcel.key, self.api_response(parcel)).await,
            OutputKind::WebhookSent => self.once(&parcel.key, self.send_webhook(parcel)).await,
            OutputKind::Notification => self.notification(parcel).await,
            OutputKind::ApprovalRequest => self.approval_request(parcel).await,
            OutputKind::LogEntries => self.log_entries(parcel).await,
            OutputKind::Metrics => self.once(&parcel.key, async { self.metrics(parcel) }).await,
            OutputKind::TraceSpan => self.once(&parcel.key, async { self.trace_span(parcel) }).await,
            OutputKind::AuditRecord => self.audit_record(parcel).await,
            OutputKind::Signal => self.signal(parcel).await,
            OutputKind::Event => self.event(parcel).await,
            OutputKind::Error => Err(super::control::raised(parcel).into()),
            OutputKind::Skip => Ok(super::control::skip(parcel, &mut left.skips)),
            OutputKind::BranchDecision => Ok(Value::Null),
            OutputKind::Response
            | OutputKind::Structured
            | OutputKind::Reasoning
            | OutputKind::ToolCalls
            | OutputKind::Citations
            | OutputKind::Usage => self.of_reply(parcel),
            OutputKind::SchemaResult => super::checks::schema_result(parcel),
            OutputKind::TestResult => self.test_result(parcel),
            OutputKind::Diff => Ok(super::checks::diff(parcel)),
        }
    }
}

/// For the kinds whose value can tell that they were not delivered.
fn as_failed(Parcel { used, given, .. }: &Parcel<'_>) -> Option<Value> {
    let status = match used.kind {
        OutputKind::WebhookSent => ("delivery", Value::object([("status", "failed".into())])),
        OutputKind::Notification => ("delivery_status", "failed".into()),
        _ => return None,
    };
    Some(Value::object(used.kind.gives().iter().map(|name| (*name, given.at(name).clone())).chain([status])))
}

fn reaches_outside(used: &Use<OutputKind>, given: &Given) -> bool {
    used.kind.has(traits::OUTSIDE)
        || used.kind == OutputKind::GitChange
        || given.maybe("storage").is_some_and(|storage| storage != "local")
        || given.text("destination") == "service"
        || (given.flag("dereference", false) && given.text("target") != "file")
}

/// In a test nothing is sent, and the output shows what would have been.
fn as_unsent(kind: OutputKind, given: Given, value: Value) -> Value {
    let blank = kind.gives().iter().map(|name| (*name, Value::Null));
    let set = given.0.fields().map(|(name, value)| (&**name, value.clone()));
    Value::object(blank.chain(set).chain(kind.has(traits::TAKES).then_some(("value", value))))
}
