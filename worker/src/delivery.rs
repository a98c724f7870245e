//! One claimed delivery: load what it reads, execute it, and finish with one atomic write.

use std::{convert::Infallible, panic::AssertUnwindSafe, path::PathBuf, time::Duration};

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;
use wf_backend::{Announcement, Claim, Message, Result, Txn, layout, persist};
use wf_proto::{
    Delivery, ErrorCode, FileEvent, Hash, LogChunk, Outcome, OutputFile, Packer, Phase, Report, Skip,
    TaskError, Usage, Value,
    codec::DecodeError,
    environment,
    trace::{Span, SpanKind, SpanRef},
};
use wf_workflow::{
    Context, Plan, Site,
    kinds::traits,
    plan::{Input, Node, Source, Step, Tool},
};

use crate::{
    attempt::{self, Attempt},
    cache,
    log::TaskLog,
    session::Session,
    workspace::Place,
};

/// Output waits this long for more, or for the task's end, before it is stored.
const LOG_DELAY: Duration = Duration::from_millis(200);
/// It waits longer where many tasks run, or thousands of streams would flood the store.
const TASKS_PER_LOG_DELAY: usize = 250;

pub struct Claimed {
    pub message: Message,
    pub delivery: Result<Delivery, DecodeError>,
    pub claim: Claim,
    pub stop: CancellationToken,
}

/// What an execution leaves beside its outcome.
#[derive(Default)]
pub struct Yield {
    pub packer: Packer,
    /// What the scheduler has not been told of yet.
    pub usage: Usage,
    pub result: Option<Value>,
    /// The result is from the cache.
    pub is_cached: bool,
    pub for_cache: Option<(Hash, cache::Entry)>,
    pub label: Option<String>,
    pub files: Vec<OutputFile>,
    pub skips: Vec<Skip>,
    pub files_read: Vec<wf_proto::FilesRead>,
    /// Written with the report.
    pub also: Txn,
    /// Nothing in the workflow is sensitive.
    is_public: bool,
}

impl Session {
    /// `slot` is given back as soon as the work is done, so that the next claim can share the finish's write.
    pub(crate) async fn see_through(&self, claimed: Claimed, slot: impl Send) -> Result<()> {
        let Claimed { message, claim, stop, .. } = &claimed;
        let worker = &self.worker;
        let store = &worker.backend.store;
        let log = TaskLog::new(worker.executors.mask.clone());
        let attempt = claimed.delivery.as_ref().map_or(1, |delivery| delivery.attempt);
        let add_output = |txn: &mut Txn, bytes: Vec<u8>| {
            let chunk = LogChunk { task: message.token.path().to_owned(), attempt, bytes: bytes.into() };
            if !chunk.bytes.is_empty() {
                txn.append(&layout::output(&message.run), &chunk);
            }
        };
        let store_output = |bytes: Vec<u8>| {
            let mut txn = Txn { lazy: !stop.is_cancelled(), ..Txn::default() };
            add_output(&mut txn, bytes);
            store.commit(txn)
        };
        let streaming = async {
            loop {
                log.written().await;
                tokio::time::sleep(LOG_DELAY * (1 + self.running.len() / TASKS_PER_LOG_DELAY) as u32).await;
                // A log is not worth holding up its task for.
                _ = store_output(log.take()).await;
            }
        };

        let span = worker.tracer.is_on().then(|| message.parent_span.map(SpanRef::next)).flatten();
        let mut left = Yield::default();
        let executed = tokio::select! {
            biased;
            executed = AssertUnwindSafe(self.execute(&claimed, &log, span, &mut left)).catch_unwind() => executed,
            never = streaming => { let never: Infallible = never; match never {} }
        };
        drop(slot);
        let panicked =
            |_| Err(ErrorCode::Internal.because("wf failed while running this task; please report it"));
        let mut outcome = executed.unwrap_or_else(panicked).unwrap_or_else(Outcome::from);
        if let Outcome::Suspended { reason, .. } | Outcome::Asked { reason, .. } = &mut outcome {
            *reason = log.mask().text(reason);
        } else if let Outcome::Failed { error, .. } = &mut outcome {
            log.mask().error(error);
            if let Some(tail) = log.tail().filter(|_| !error.details.contains_key(TaskError::WITHHELD)) {
                error.details.insert(TaskError::LOG_TAIL.into(), tail.into());
            }
        }
        let was_stopped = stop.is_cancelled() && matches!(outcome, Outcome::Failed { .. });
        if let Some(id) = span {
            worker.tracer.record(|| self.span(id, &claimed, &outcome, was_stopped));
        }
        if let Outcome::Failed { error, .. } = &outcome
            && !was_stopped
        {
            log.note(&format!(
                "attempt {attempt} failed: {}",
                error.message.lines().next().unwrap_or_default()
            ));
        }
        let output = log.finish();
        if was_stopped {
            return if output.is_empty() { Ok(()) } else { store_output(output).await.map(drop).or(Ok(())) };
        }

        let report = Report {
            token: message.token.clone(),
            outcome,
            started_at: claim.at,
            label: left.label,
            usage: left.usage,
            is_cached: left.is_cached,
            skips: left.skips,
            files_read: left.files_read,
        };
        let is_step = claimed.delivery.as_ref().is_ok_and(|delivery| delivery.phase == Phase::Execute);
        let announced = (is_step
            && !worker.backend.is_embedded()
            && matches!(report.outcome, Outcome::Completed { .. } | Outcome::Failed { .. }))
        .then(|| report.outcome.clone());
        let mut txn = worker.backend.finishing(&message.run, claim, report);
        left.files
            .into_iter()
            .for_each(|file| txn.append(&layout::files(&message.run), &FileEvent::Written(file)));
        txn.extend(left.also);
        txn.add_packed(&message.run, left.packer);
        left.for_cache.iter().for_each(|(key, entry)| txn.cache(key, entry, &message.run, store.now()));
        add_output(&mut txn, output);
        // Refused means revoked, or already written by a try whose reply was lost. Either way it is over.
        let finishing = persist(|| store.commit(txn.clone()));
        tokio::select! {
            biased;
            finished = finishing => finished.map(|is_accepted| {
                announced.filter(|_| is_accepted).iter().for_each(|outcome| worker.queue.announce(&|| announcement(message, attempt, outcome, left.is_public)));
            }),
            () = self.shutdown.kill.cancelled(), if !worker.backend.is_embedded() => Ok(()),
        }
    }

    async fn execute(
        &self,
        claimed: &Claimed,
        log: &TaskLog,
        span: Option<SpanRef>,
        left: &mut Yield,
    ) -> Result<Outcome, TaskError> {
        let Claimed { message, claim, stop, .. } = claimed;
        let worker = &self.worker;
        let unreadable = |cause: &dyn std::fmt::Display| {
            ErrorCode::Internal.because(format!("a worker cannot read this task's message: {cause}"))
        };
        let delivery = claimed.delivery.as_ref().map_err(|error| unreadable(error))?;
        worker.executors.forget_code_before(delivery.reloaded_at);
        let loading = persist(|| async {
            let plan = worker.plans.get(&delivery.plan).await?;
            let scope = worker.backend.values.unpack(&delivery.scope).await?;
            let checkpoint = match &delivery.checkpoint {
                Some(checkpoint) => worker.backend.values.unpack(checkpoint).await?,
                None => Value::Null,
            };
            let needs_files =
                plan.nodes.get(delivery.node).is_some_and(|node| needs_files(&plan, node, &delivery.phase));
            let place = if needs_files {
                worker.workspaces.place(&message.run, &delivery.project, plan.has_files).await?
            } else {
                Place::default()
            };
            Ok((plan, scope, checkpoint, place))
        });
        let (plan, scope, checkpoint, place) =
            stop.run_until_cancelled(loading).await.ok_or_else(attempt::stopped)??;
        let node = plan.nodes.get(delivery.node).ok_or_else(|| unreadable(&"its task is not in its plan"))?;
        let Place { code, work, .. } = &place;
        left.is_public = !plan.has_sensitive;
        let folder: PathBuf = work.join(plan.folder(delivery.node));
        let site = Site {
            path: message.token.path(),
            attempt: delivery.attempt,
            key_seed: delivery.key_seed,
            folder: &folder,
            env: environment::variable,
        };

        if let Phase::Check { finished } = &delivery.phase {
            // Boxed here and elsewhere, or every delivery would be as large as its rarest part.
            let checking = worker.executors.check(
                &plan,
                plan.pool_to_check().filter(|_| !worker.backend.is_embedded()),
                finished,
                code,
                work,
            );
            return stop
                .run_until_cancelled(Box::pin(checking))
                .await
                .ok_or_else(attempt::stopped)?
                .map(|()| Outcome::Passed)
                .map_err(|mut error| {
                    if code != work && error.message.contains("No module named") {
                        error.message += "\nworkers get no file that .gitignore or .wfignore lists";
                    }
                    error
                });
        }
        if !plan.secrets.is_empty() {
            log.set_mask(worker.executors.mask_for(&plan));
        }
        // A chunk that fails stops its stream, and that is still reported.
        let own_stop = node.streams().then(|| stop.child_token());
        if own_stop.is_some() {
            left.also.delete(&layout::kept(&message.run), message.token.as_str());
        }
        let tree = Default::default();
        let mut attempt = Attempt {
            worker,
            run: &message.run,
            token: &message.token,
            claim,
            delivery,
            plan: &plan,
            node,
            context: Context::before_inputs(node, &delivery.phase, scope, site),
            site,
            place: &place,
            log,
            stop: own_stop.as_ref().unwrap_or(stop),
            span,
            files: Default::default(),
            environment: None,
            elapsed: Default::default(),
            kept: Default::default(),
            pending: Default::default(),
            said: Default::default(),
            chunks: Default::default(),
            tree: &tree,
        };
        attempt.perform(checkpoint, left).await
    }

    fn span(&self, id: SpanRef, claimed: &Claimed, outcome: &Outcome, was_stopped: bool) -> Span {
        let Claimed { message, claim, delivery, .. } = claimed;
        let attempt = delivery.as_ref().map_or(1, |delivery| delivery.attempt);
        Span {
            id,
            parent: message.parent_span.map(|parent| parent.span),
            name: match delivery.as_ref().map(|delivery| &delivery.phase) {
                Ok(Phase::Check { .. }) => "check".to_owned(),
                Ok(Phase::Notify(_)) => "notify".to_owned(),
                Ok(Phase::Gate | Phase::Open) => "resolve inputs".to_owned(),
                _ => format!("attempt {attempt}"),
            },
            kind: SpanKind::Consumer,
            start: claim.at,
            end: self.worker.backend.store.now(),
            attributes: vec![
                ("wf.run.id", message.run.as_str().into()),
                ("wf.task", message.token.path().into()),
                ("wf.attempt", attempt.into()),
                ("wf.worker", self.id.as_str().into()),
            ],
            custom: None,
            error: match outcome {
                _ if was_stopped => Some("stopped"),
                Outcome::Failed { error, .. } => Some(error.code.name()),
                _ => None,
            },
        }
    }
}

pub fn runs_code(node: &Node) -> bool {
    let agency = node.prompt().and_then(|prompt| prompt.agency.as_ref());
    matches!(node.step(), Some(Step::Shell(_) | Step::Function(_)))
        || node.merge().is_some_and(|merge| merge.check.is_some())
        || agency.is_some_and(|agency| agency.rights.tools.contains(&Tool::Shell))
}

fn needs_files(plan: &Plan, node: &Node, phase: &Phase) -> bool {
    matches!(phase, Phase::Check { .. })
        || node.has(traits::FILES)
        || node.worktree.is_some()
        || node.prompt().is_some_and(|prompt| prompt.agency.is_some() || plan.models.has_commands())
        || runs_code(node)
        || node.inputs.iter().flat_map(Input::and_inner).any(|input| matches!(input.source, Source::File(_)))
        || node.outputs.iter().any(|output| output.file.is_some())
}

/// Large values stay in the store, and sensitive ones out of the broker.
fn announcement(message: &Message, attempt: u32, outcome: &Outcome, is_public: bool) -> Announcement {
    let (status, key, value) = match outcome {
        Outcome::Completed { outputs } => {
            ("completed", "outputs", outputs.unpack(&mut std::iter::empty()).ok().filter(|_| is_public))
        }
        Outcome::Failed { error, .. } if is_public => ("failed", "error", Some(error.to_value())),
        _ => ("failed", "error", None),
    };
    let fields = [
        ("run_id", message.run.as_str().into()),
        ("task", message.token.path().into()),
        ("attempt", attempt.into()),
        ("status", status.into()),
        (key, value.into()),
    ];
    Announcement { topic: format!("{status}.{}", message.run), json: Value::object(fields).to_json() }
}
