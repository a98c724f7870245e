//! The sessions of a run, from the records of its tasks.

use std::{collections::BTreeMap, sync::Arc};

use wf_backend::layout;
use wf_proto::{ErrorCode, Mask, NodeId, Object, TaskError, TaskRecord, TaskStatus, Value, shorten};
use wf_workflow::{
    Plan,
    plan::{Node, SectionRole},
};

use crate::{Client, Result, Run};

const LONGEST_TEXT: usize = 1000;

pub struct Ended {
    pub node: NodeId,
    pub fields: Object,
}

fn has_session(node: &Node, record: &TaskRecord) -> bool {
    let failed_by_itself = record.error.as_ref().is_some_and(|error| error.code != ErrorCode::TaskFailed);
    // The entry that mirrors a fallback has no fingerprint.
    let has_run = record.attempts > 0 && record.fingerprint != Default::default();
    let was_stopped_early =
        matches!(record.status, TaskStatus::Aborted | TaskStatus::Cancelled) && record.started_at.is_none();
    has_run
        && !was_stopped_early
        && match &node.section {
            Some(section) => section.role != SectionRole::Plumbing || failed_by_itself,
            None => node.step().is_some(),
        }
}

fn status(node: &Node, record: &TaskRecord) -> &'static str {
    match (record.status, record.error.as_ref().map(|error| error.code)) {
        (TaskStatus::Completed, _) => "success",
        (TaskStatus::Failed, _) if record.handled && node.section.is_some() => "skipped",
        (TaskStatus::Failed, Some(ErrorCode::Timeout)) if node.section.is_none() => "timeout",
        (TaskStatus::Aborted, _) => "cancelled",
        (other, _) => other.name(),
    }
}

/// All items of a map share one.
fn phase_of(path: &str, record: &TaskRecord) -> String {
    let names =
        path.split('/').map(|part| part.split('[').next().unwrap_or(part).rsplit(':').next().unwrap_or(part));
    names.chain(record.state.as_deref()).collect::<Vec<_>>().join("/")
}

impl Client {
    async fn session(
        &self,
        run: &Run,
        node: &Node,
        (path, record): (&str, &TaskRecord),
        mask: &Mask,
    ) -> Result<Object> {
        let (section, ended) = (node.section.as_deref(), record.ended_at.unwrap_or_default());
        let agent = section
            .and_then(|section| section.agent.clone())
            .or_else(|| Some(node.prompt()?.agent()?.name.clone()));
        let listed = |names: Option<&Vec<String>>| {
            Value::from(names.map(|names| names.join(" ")).filter(|names| !names.is_empty()))
        };
        let standard = [
            ("phase", section.map_or_else(|| phase_of(path, record), |section| section.phase.clone()).into()),
            ("agent", agent.clone().into()),
            ("channel", section.and_then(|section| section.channel.as_deref()).into()),
            ("input", listed(section.map(|section| &section.inputs))),
            ("output", listed(section.map(|section| &section.outputs))),
            ("duration_ms", (ended.since(record.started_at.unwrap_or(ended)).as_millis() as u64).into()),
            ("status", status(node, record).into()),
            ("tokens_used", record.usage.tokens().into()),
            ("timestamp", ended.to_string().into()),
            ("run_id", run.id.as_str().into()),
            ("task", path.into()),
        ];
        let told = |text: &str| Value::from(shorten(&mask.text(text), LONGEST_TEXT).to_string());
        let error = record.error.as_ref();
        let trace =
            error.and_then(|error| error.details.get("traceback").or(error.details.get(TaskError::LOG_TAIL)));
        // The end of a log says most.
        let trace = trace
            .map(|trace| mask.text(&trace.to_string()))
            .map(|text| text[text.ceil_char_boundary(text.len().saturating_sub(LONGEST_TEXT))..].to_owned());
        let mut further: Vec<(&str, Value)> = vec![
            (
                "ran_as",
                section
                    .and_then(|section| section.ran_as.as_deref())
                    .filter(|own| Some(*own) != agent.as_deref())
                    .into(),
            ),
            (
                "cost_usd",
                record.usage.known_cost().filter(|_| record.usage.calls > 0).map(|cost| cost.as_f64()).into(),
            ),
            ("error_code", error.map(|error| error.code.name()).into()),
            ("error", error.map(|error| told(&error.message)).into()),
            ("trace", trace.into()),
            ("reason", record.reason.as_deref().map(told).into()),
        ];
        for name in section.into_iter().flat_map(|section| &section.notes) {
            let value = self.unpack(record.outputs.as_ref().and_then(|outputs| outputs.field(name))).await?;
            further.push((name, value.as_str().map(told).into()));
        }
        let further = further.into_iter().filter(|(_, value)| !value.is_null());
        Ok(standard.into_iter().chain(further).map(|(name, value)| (name.into(), value)).collect())
    }

    /// Oldest first, with those whose records a resume has replaced. `is_wanted` has a task's path and record.
    pub(super) async fn sessions_of(
        &self,
        run: &Run,
        is_wanted: impl Fn(&str, &TaskRecord) -> bool,
    ) -> Result<(Arc<Plan>, Vec<Ended>)> {
        let (plan, mut records) = (self.plans.get(&run.spec.plan).await?, self.backend.tasks(&run.id).await?);
        let earlier: BTreeMap<String, TaskRecord> =
            self.backend.store.table(&layout::earlier(&run.id)).await?;
        let (mask, mut all) = (self.backend.mask(&run.id).await?, Vec::new());
        let locate = |path: &str, records: &BTreeMap<_, _>| Some(plan.locate(path, records)?.pop()?.1);
        for (path, record) in
            records.iter().filter(|(path, record)| record.status.has_ended() && is_wanted(path, record))
        {
            if let Some(node) = locate(path, &records).filter(|&node| has_session(&plan.nodes[node], record))
            {
                all.push((
                    record.ended_at,
                    Ended {
                        node,
                        fields: self.session(run, &plan.nodes[node], (path, record), &mask).await?,
                    },
                ));
            }
        }
        for (key, record) in earlier {
            let path = key.split_once(' ').map_or("", |(_, path)| path);
            // A resume may have found it unchanged after all.
            if records.get(path).is_some_and(|now| now.ended_at == record.ended_at)
                || !is_wanted(path, &record)
            {
                continue;
            }
            let now = records.insert(path.to_owned(), record.clone());
            if let Some(node) = locate(path, &records).filter(|&node| has_session(&plan.nodes[node], &record))
            {
                all.push((
                    record.ended_at,
                    Ended {
                        node,
                        fields: self.session(run, &plan.nodes[node], (path, &record), &mask).await?,
                    },
                ));
            }
            records.extend(now.map(|now| (path.to_owned(), now)));
        }
        all.sort_by_key(|(ended, _)| *ended);
        Ok((plan, all.into_iter().map(|(_, ended)| ended).collect()))
    }
}
