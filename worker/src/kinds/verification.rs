//! `requirements` and `run_report`, from which a run is verified against a spec.

use std::collections::{BTreeMap, HashSet};

use wf_backend::{git::Git, merges::Changeset};
use wf_proto::{RunId, TaskRecord, TaskStatus, Value, first_line};
use wf_workflow::{
    Plan,
    kinds::Given,
    markdown::Spec,
    plan::{child_path, parent_path},
};

use super::{Done, invalid, missing, texts};
use crate::{
    attempt::Attempt,
    merges::interference::{self, Landed},
};

/// Of the items of maps and loops, only those that have not completed are listed, and so many at most.
const MOST_ITEMS: usize = 100;

pub fn requirements(given: &Given) -> Done {
    let text = given.text("text").trim_start_matches('\u{feff}');
    let found = Spec::of(text).requirements;
    if text.contains('.') && !text.trim().contains(char::is_whitespace) {
        return invalid(format!(
            "this takes the spec's text, and not its file; as a parameter, write `@{}`",
            text.trim()
        ));
    } else if found.is_empty() {
        return invalid("the spec has no requirements; list them under a heading `## Requirements`");
    }
    let each = found.into_iter().map(|it| {
        let fields = [
            ("id", it.id.into()),
            ("title", it.title.into()),
            ("text", it.text.into()),
            ("line", it.line.into()),
        ];
        Value::object(
            fields.into_iter().chain([("section", it.section.into()), ("command", it.command.into())]),
        )
    });
    Ok(each.collect())
}

/// Whether the workflow needs the task to complete: neither it nor one around it was called, skipped, or allowed to fail.
fn is_required(plan: &Plan, records: &BTreeMap<String, TaskRecord>, path: &str) -> bool {
    let has_completed =
        |path: &str| records.get(path).is_some_and(|record| record.status == TaskStatus::Completed);
    let is_spared = |&(outer, node): &(&str, _)| {
        let beside = |join: usize| child_path(parent_path(outer).unwrap_or_default(), &plan.nodes[join].id);
        let was_let_go =
            records.get(outer).is_some_and(|record| record.handled || record.status == TaskStatus::Skipped);
        let was_not_needed =
            has_completed(outer) || plan.joins_around(node).skip(1).any(|join| has_completed(&beside(join)));
        was_let_go
            || (!has_completed(path) && was_not_needed)
            || (plan.nodes[node].called.is_some() && !plan.nodes[node].is_hook())
    };
    plan.locate(path, records).is_some_and(|lineage| !lineage.iter().any(is_spared))
}

/// The tasks to show, and what is wrong with them. Of a run that asks about itself, only those that have ended count.
fn review_tasks(
    plan: &Plan,
    mut records: BTreeMap<String, TaskRecord>,
    is_own: bool,
) -> (Value, Vec<String>) {
    for &task in plan.root().tasks.iter().filter(|&&task| plan.nodes[task].called.is_none()) {
        records.entry(plan.nodes[task].id.to_string()).or_default();
    }
    let (mut shown, mut problems, mut items) = (Vec::new(), Vec::new(), 0);
    for (path, record) in
        records.iter().filter(|(path, record)| !path.is_empty() && (!is_own || record.status.has_ended()))
    {
        let (is_done, is_item) = (record.status == TaskStatus::Completed, path.contains('['));
        items += usize::from(is_item && !is_done);
        if is_item && (is_done || items > MOST_ITEMS) {
            continue;
        }
        let required = is_required(plan, &records, path);
        let reason = record
            .error
            .as_ref()
            .filter(|_| !is_done)
            .map(|error| first_line(&error.message))
            .or(record.reason.clone());
        if required && !is_done {
            let status = if record.status.has_ended() { record.status.name() } else { "unfinished" };
            problems.push(format!(
                "the task `{path}` has not completed ({status}){}",
                reason.as_ref().map(|it| format!(": {it}")).unwrap_or_default()
            ));
        }
        let fields = [
            ("task", path.as_str().into()),
            ("status", record.status.name().into()),
            ("required", required.into()),
            ("reason", reason.into()),
        ];
        shown.push(Value::object(fields));
    }
    (shown.into(), problems)
}

/// The requirements are tested on the files that are here.
fn absent_from_checkout(git: &Git, changesets: &[Changeset], here: &[Landed]) -> Vec<String> {
    // A commit that was amended keeps its trailers.
    let tasks: HashSet<&String> = here.iter().map(|landed| &landed.task).collect();
    let is_absent = |row: &&Changeset| {
        !tasks.contains(&row.task) && row.landed().is_some_and(|commit| !git.is_in(commit, "HEAD"))
    };
    let absent: BTreeMap<_, _> =
        changesets.iter().filter(is_absent).filter_map(|row| Some((row.into.as_ref()?, &row.task))).collect();
    let describe = |(into, task)| {
        format!(
            "what `{task}` has landed on {into} is not in the commit that is checked out; switch to that branch, or merge it"
        )
    };
    absent.into_iter().map(describe).collect()
}

impl Attempt<'_> {
    pub(super) async fn run_report(&self, given: &Given) -> Done {
        let backend = &self.worker.backend;
        let run: RunId = match given.text("run") {
            "" => self.run.clone(),
            name => name.parse().or_else(invalid)?,
        };
        let Some((spec, state)) = self.stored(|| backend.run(&run)).await? else {
            return missing(format!("there is no run `{run}`; give its whole id"));
        };
        let plan = self.stored(|| self.worker.plans.get(&spec.plan)).await?;
        let (tasks, mut problems) =
            review_tasks(&plan, self.stored(|| backend.tasks(&run)).await?, run == *self.run);
        if run != *self.run && state.status != wf_proto::RunStatus::Completed && problems.is_empty() {
            let cause = state.error.as_ref().map(|error| format!(": {}", first_line(&error.message)));
            problems.push(format!("the run has not completed{}", cause.unwrap_or_default()));
        }
        let (changesets, id) = (self.stored(|| backend.changesets(&run)).await?, run.clone());
        let shown: Value = changesets.iter().map(|row| row.to_value(&run)).collect();
        let reading = move |git: &Git| {
            let top = git.run(&["rev-parse", "--show-toplevel"]).ok().filter(|_| git.head().is_some());
            let here = top
                .as_ref()
                .map(|_| interference::landed(git, &id, spec.created_at))
                .transpose()?
                .unwrap_or_default();
            let found = interference::find(&Git::at(top.unwrap_or_default().as_ref()), &here)?;
            Ok((found, absent_from_checkout(git, &changesets, &here)))
        };
        let (interference, absent) = self.in_time(Git::at(&self.place.work).aside(reading)).await??;
        problems.extend(absent.into_iter().chain(interference.iter().map(|it| it.describe())));
        let outputs = state.outputs.unwrap_or_default();
        let report = Value::object([
            ("run_id", run.as_str().into()),
            ("outputs", self.stored(|| backend.values.unpack(&outputs)).await?),
            ("tasks", tasks),
            ("changesets", shown),
            ("interference", interference.iter().map(|it| it.to_value()).collect()),
            ("problems", texts(problems)),
        ]);
        Ok(self.stored(|| backend.mask(&run)).await?.value(report))
    }
}
