//! `wf sessions` and `wf history`

use std::path::{Path, PathBuf};

use wf_backend::sessions::{Filter, Query, SessionIndex};
use wf_client::{Error, Result, Settings};
use wf_proto::{Object, Value, format_duration};

use super::{Invocation, here, shown};
use crate::{
    args::{Paging, SessionArgs},
    exit::Exit,
    terminal::{self, one_line, say},
};

const PAGE: usize = 50;
/// A program that asks for no page expects more than a screen.
const JSON_PAGE: usize = 1000;

/// With `files`, of the project that the first one is in.
async fn open(invocation: &Invocation, files: &[PathBuf]) -> Result<SessionIndex> {
    let around = wf_client::state_project(&here()?);
    let own = files.first().map(|file| wf_client::project_of(file));
    let root = own.filter(|own| own.join(".wf").is_dir() || !own.starts_with(&around)).unwrap_or(around);
    let settings = Settings::load(&root, &invocation.overrides)?;
    let warn = |warnings: wf_workflow::Diagnostics| say(warnings.render(console::colors_enabled_stderr()));
    wf_client::session_index(invocation.open(&settings).await?.as_ref(), (&settings, &root), files, warn)
        .await
}

fn with_whole_path(mut filter: Filter) -> Filter {
    if filter.field == "file" {
        filter.value = wf_client::file_name(Path::new(&filter.value));
    }
    filter
}

fn cell(record: &Object, name: &str) -> String {
    match (name, record.get(name).unwrap_or(&Value::Null)) {
        (_, Value::Null) => String::new(),
        ("timestamp", time) => one_line(&time.to_string().replace('T', " "), 40),
        (_, value) if let Some(millis) = value.as_f64().filter(|_| name.ends_with("duration_ms")) => {
            format_duration(std::time::Duration::try_from_secs_f64(millis / 1000.0).unwrap_or_default())
        }
        (_, value) if let Some(number) = value.as_f64().filter(|number| number.fract() != 0.0) => {
            format!("{number:.4}").trim_end_matches('0').to_owned()
        }
        (_, value) => one_line(&value.to_string(), 60),
    }
}

/// Columns that no record fills are left out.
fn print(mut records: Vec<Object>, columns: &[&str], is_json: bool) -> Result<()> {
    for file in records.iter_mut().filter_map(|record| record.get_mut("file")) {
        *file = shown(Path::new(&file.to_string())).into();
    }
    if is_json {
        return terminal::print_json(&records.into_iter().map(Value::from).collect());
    }
    let columns: Vec<&str> = columns
        .iter()
        .copied()
        .filter(|name| records.iter().any(|record| !cell(record, name).is_empty()))
        .collect();
    let title = |name: &&str| {
        name.trim_end_matches("_ms")
            .trim_end_matches("_used")
            .trim_end_matches("_id")
            .replace("timestamp", "time")
            .replace('_', " ")
            .to_uppercase()
    };
    let header: Vec<String> = columns.iter().map(|name| terminal::harmless(&title(name))).collect();
    let rows = records.iter().map(|record| columns.iter().map(|name| cell(record, name)).collect());
    terminal::print(terminal::headed_table(&Vec::from_iter(header.iter().map(String::as_str)), rows))
}

/// `None` if there is nothing to print.
fn page(index: &SessionIndex, query: &Query, paging: &Paging, usual: usize) -> Result<Option<Vec<Object>>> {
    let limit = if paging.all { usize::MAX } else { paging.limit.map_or(usual, usize::from) };
    let number = paging.page.get();
    let mut records = index.find(query, limit.saturating_mul(number - 1), limit.saturating_add(1))?;
    if records.len() > limit {
        records.truncate(limit);
        say(format_args!(
            "There are older ones: --page {} shows the next {limit}, and --all the rest too.",
            number + 1
        ));
    }

    if records.is_empty() && !paging.format.json {
        say(if number > 1 { "There is no such page." } else { "There are no such sessions." });
        return Ok(None);
    }
    Ok(Some(records))
}

pub async fn history(invocation: &Invocation, file: &Path, paging: &Paging) -> Result<Exit> {
    let file = wf_client::workflow_file(file);
    let index = open(invocation, std::slice::from_ref(&file)).await?;
    let query =
        Query { filters: vec![Filter::equal("file", &wf_client::file_name(&file))], ..Query::default() };
    if !file.exists() && !file.starts_with(".wf") && index.find(&query, 0, 1)?.is_empty() {
        return Err(Error::Usage(format!("there is no file {}, and no run of one", file.display())));
    }
    let columns = [
        "timestamp",
        "run_id",
        "phase",
        "agent",
        "status",
        "duration_ms",
        "tokens_used",
        "decision",
        "error",
    ];
    page(&index, &query, paging, PAGE)?
        .map_or(Ok(()), |records| print(records, &columns, paging.format.json))?;
    Ok(Exit::Done)
}

pub async fn sessions(invocation: &Invocation, args: SessionArgs) -> Result<Exit> {
    if let Some(missing) = args.file.as_ref().filter(|file| !file.exists()) {
        return Err(Error::Usage(format!("there is no file {}", missing.display())));
    }
    let (index, file) =
        (open(invocation, args.file.as_slice()).await?, args.file.as_deref().map(wf_client::file_name));
    let (agent, channel) = (
        args.agent.map(|name| name.trim_start_matches('@').to_owned()),
        args.channel.map(|name| name.trim_start_matches('#').to_owned()),
    );
    let stated = [
        ("file", &file),
        ("agent", &agent),
        ("phase", &args.phase),
        ("channel", &channel),
        ("status", &args.status),
    ];
    let filters = stated.into_iter().filter_map(|(field, value)| Some(Filter::equal(field, value.as_ref()?)));
    let query = Query {
        filters: filters.chain(args.fields.into_iter().map(with_whole_path)).collect(),
        since: args.since,
        until: args.until,
    };
    let is_json = args.paging.format.json;

    let asked = [("sum", args.sum), ("avg", args.avg), ("min", args.min), ("max", args.max)];
    let mut measures: Vec<_> = asked
        .iter()
        .flat_map(|(function, fields)| fields.iter().map(|field| (*function, field.clone())))
        .collect();
    if !args.group_by.is_empty() || !measures.is_empty() {
        let is_chosen = !measures.is_empty();
        if !is_chosen {
            measures = ["duration_ms", "tokens_used"]
                .iter()
                .flat_map(|field| asked.iter().map(|(function, _)| (*function, (*field).to_owned())))
                .collect();
        }
        let groups = index.aggregate(&query, &args.group_by, &measures)?;
        let names = groups.first().into_iter().flat_map(Object::keys);
        for name in names.filter(|name| is_chosen || args.group_by.contains(&name.to_string())) {
            if groups.iter().all(|group| group[name].is_null() && group["count"] != 0u64.into()) {
                terminal::warn(format_args!(
                    "`{name}` is empty: no such session has that field, or a number in it"
                ));
            }
        }
        let columns: Vec<String> =
            groups.first().into_iter().flat_map(Object::keys).map(|name| name.to_string()).collect();
        match groups.is_empty() && !is_json {
            true => say("There are no such sessions."),
            false => print(groups, &Vec::from_iter(columns.iter().map(String::as_str)), is_json)?,
        }
    } else if let Some(mut records) =
        page(&index, &query, &args.paging, if is_json { JSON_PAGE } else { PAGE })?
    {
        if args.status.is_some() && !is_json {
            records.sort_by_cached_key(|record| cell(record, "phase"));
        }
        let usual =
            ["timestamp", "workflow", "phase", "agent", "channel", "status", "duration_ms", "tokens_used"];
        let filtered = query
            .filters
            .iter()
            .map(|filter| &*filter.field)
            .filter(|field| !usual.contains(field) && !["file", "error"].contains(field));
        print(records, &usual.into_iter().chain(filtered).chain(["error"]).collect::<Vec<_>>(), is_json)?;
    }
    Ok(Exit::Done)
}
