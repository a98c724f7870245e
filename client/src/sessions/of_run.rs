//! The sessions of a run, from the records of its tasks.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use wf_backend::layout;
use wf_proto::{
    Archived, ErrorCode, Mask, NodeId, Object, TaskError, TaskRecord, TaskStatus, Usage, Value, shorten,
};
use wf_workflow::{
    Plan,
    plan::{Node, SectionRole},
};

use crate::{Client, Error, Result, Run};

const LONGEST_TEXT: usize = 1000;

pub struct Ended {
    pub plan: Arc<Plan>,
    /// No resume has replaced it.
    pub is_current: bool,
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
        (path, record, usage): (&str, &TaskRecord, Usage),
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
            ("tokens_used", usage.tokens().into()),
            ("timestamp", ended.to_string().into()),
            ("run_id", run.id.as_str().into()),
            ("task", path.into()),
        ];
        let told = |text: &str| Value::from(shorten(&mask.text(text), LONGEST_TEXT).to_string());
        let error = record.error.as_ref();
        let trace = error.and_then(|error| {
            error.details.get(TaskError::TRACEBACK).or(error.details.get(TaskError::LOG_TAIL))
        });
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
            ("cost_usd", usage.known_cost().filter(|_| usage.calls > 0).map(|cost| cost.as_f64()).into()),
            ("error_code", error.map(|error| error.code.name()).into()),
            ("error", error.map(|error| told(&error.message)).into()),
            ("trace", trace.into()),
            ("reason", record.reason.as_deref().map(told).into()),
        ];
        for name in
            TaskRecord::NOTES.into_iter().filter(|_| node.is(|section| section.role != SectionRole::Work))
        {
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
    ) -> Result<Vec<Ended>> {
        let (plan, mut records) = (self.plans.get(&run.spec.plan).await?, self.backend.tasks(&run.id).await?);
        let earlier: BTreeMap<String, Archived> = self.backend.store.table(&layout::earlier(&run.id)).await?;
        let (mask, mut all) = (self.backend.mask(&run.id).await?, Vec::new());
        // By path, the attempts and usage that the next record has counted on from.
        let mut counted: HashMap<String, (u32, Usage)> = HashMap::new();
        let mut add = async |plan: &Arc<Plan>,
                             path: &str,
                             records: &BTreeMap<_, _>,
                             before: Option<&(u32, Usage)>,
                             is_current| {
            let (record, node): (&TaskRecord, _) =
                (&records[path], plan.locate(path, records).and_then(|mut chain| chain.pop()));
            if let Some((_, node)) =
                node.filter(|(_, node)| has_session(&plan.nodes[*node], record) && is_wanted(path, record))
            {
                let before =
                    before.filter(|(attempts, _)| *attempts < record.attempts).map(|(_, usage)| *usage);
                let usage = record.usage.less(before.unwrap_or_default());
                let fields = self.session(run, &plan.nodes[node], (path, record, usage), &mask).await?;
                all.push((record.ended_at, Ended { plan: plan.clone(), node, fields, is_current }));
            }
            Ok::<_, Error>(())
        };
        for (key, Archived { record, plan, is_counted_on }) in earlier {
            let path = key.split_once(' ').map_or("", |(_, path)| path).to_owned();
            // A resume may have found it unchanged after all.
            if records.get(&path).is_none_or(|now| now.ended_at != record.ended_at) {
                let own = if is_counted_on { (record.attempts, record.usage) } else { Default::default() };
                let (before, now) = (counted.insert(path.clone(), own), records.insert(path.clone(), record));
                add(&self.plans.get(&plan).await?, &path, &records, before.as_ref(), false).await?;
                match now {
                    Some(now) => records.insert(path, now),
                    None => records.remove(&path),
                };
            }
        }
        for (path, _) in
            records.iter().filter(|(path, record)| record.status.has_ended() && is_wanted(path, record))
        {
            add(&plan, path, &records, counted.get(path), true).await?;
        }
        all.sort_by_key(|(ended, _)| *ended);
        Ok(all.into_iter().map(|(_, ended)| ended).collect())
    }
}
