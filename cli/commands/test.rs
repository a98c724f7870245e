//! `wf test`

use std::path::{Path, PathBuf};

use wf_client::{Client, Error, Result, Submission};
use wf_proto::{ErrorCode, RunId, Value};
use wf_workflow::{TestFile, closest, data, library::templates, plan::Encoding};

use super::{Invocation, shown};
use crate::{
    args::TestArgs,
    engine::Engine,
    exit::Exit,
    signals::StopSignals,
    terminal::{self, count, harmless, paint, say},
};

const ENDINGS: [&str; 2] = [".test.yaml", ".test.yml"];

pub async fn test(invocation: &Invocation, args: TestArgs) -> Result<Exit> {
    if let Some(run) = &args.from {
        return record(invocation, run, &args).await;
    }
    let (files, mut signals) = (find(&args.paths)?, StopSignals::listen()?);
    let (mut reports, mut failed, mut is_invalid) = (Vec::new(), 0, false);
    for file in &files {
        let problems = match run(file, &mut signals).await {
            Ok(Some(problems)) => problems,
            Ok(None) => return Ok(Exit::Interrupted),
            Err(error) if Exit::of(&error) == Exit::Invalid => {
                is_invalid = true;
                vec![error.to_string()]
            }
            Err(error) => return Err(error),
        };
        failed += usize::from(!problems.is_empty());
        if args.format.json {
            let listed = problems.iter().map(|problem| Value::from(problem.as_str())).collect();
            reports.push(Value::object([
                ("file", file.to_str().into()),
                ("passed", problems.is_empty().into()),
                ("problems", listed),
            ]));
        } else {
            let details: String =
                harmless(&problems.join("\n")).lines().map(|line| format!("\n    {line}")).collect();
            terminal::print(format_args!(
                "{} {}{details}",
                paint(if problems.is_empty() { "ok" } else { "failed" }),
                file.display()
            ))?;
        }
    }
    match args.format.json {
        true => terminal::print_json(&reports.into())?,
        false => say(format_args!("{} passed, {failed} failed", count(files.len() - failed, "test"))),
    }
    Ok(match failed {
        0 => Exit::Done,
        _ if is_invalid => Exit::Invalid,
        _ => Exit::Failed,
    })
}

fn find(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in if paths.is_empty() { vec![PathBuf::from(".")] } else { paths.to_vec() } {
        let mut walker = ignore::WalkBuilder::new(&path);
        walker.hidden(false).filter_entry(|entry| entry.file_name() != ".git").sort_by_file_name(Ord::cmp);
        let found = walker.build().flatten().map(ignore::DirEntry::into_path);
        let is_test = |file: &PathBuf| {
            file.is_file()
                && (*file == path
                    || ENDINGS.iter().any(|end| file.to_string_lossy().to_lowercase().ends_with(end)))
        };
        let before = files.len();
        files.extend(found.filter(is_test).map(|file| file.strip_prefix(".").unwrap_or(&file).to_owned()));
        if files.len() == before {
            return Err(Error::Usage(format!(
                "there is no *.test.yaml at `{}`; `wf test --from last` makes one of a run",
                path.display()
            )));
        }
    }
    Ok(files)
}

/// What is not as the test expects. `None` if a signal came first.
async fn run(file: &Path, signals: &mut StopSignals) -> Result<Option<Vec<String>>> {
    let test = TestFile::read(file)?;
    let state = tempfile::tempdir()
        .map_err(|error| Error::Usage(format!("cannot make a temporary folder: {error}")))?;
    let submission = Submission::of_test(file, &test, state.path())?;
    let (client, id) = (Client::connect(&submission.settings, Default::default()).await?, RunId::random());
    let _lock = client.backend.lock(&id)?;
    client.submit(&id, &submission, true).await?;
    let ending = async {
        tokio::select! {
            ended = client.wait(&id, None, |state| state.status.has_ended()) => ended.map(Some),
            () = signals.next() => Ok(None),
        }
    };
    let Some(run) = Engine::new(&submission.settings).drive(&client, &id, true, ending).await? else {
        return Ok(None);
    };
    let (error, mut problems) = (run.state.error.clone(), Vec::new());
    if error.as_ref().is_none_or(|error| error.code != ErrorCode::Unmocked) {
        compare("", &test.expect, &client.status_json(run).await?, &mut problems);
    }
    let is_unexpected = |code| code == ErrorCode::Unmocked || !problems.is_empty();
    let cause =
        error.filter(|error| is_unexpected(error.code)).map(|error| format!("the run failed: {error}"));
    Ok(Some(problems.into_iter().chain(cause).collect()))
}

/// An object may have more keys than are expected. A list must have just those items.
fn compare(place: &str, expected: &Value, actual: &Value, problems: &mut Vec<String>) {
    match (expected, actual) {
        (Value::Object(expected), Value::Object(actual)) => {
            for (key, expected) in expected.iter() {
                let place = if place.is_empty() { key.to_string() } else { format!("{place}.{key}") };
                let advice = || {
                    closest(key, actual.keys().map(|key| &**key))
                        .map(|near| format!("; did you mean `{near}`?"))
                };
                match actual.get(key) {
                    Some(actual) => compare(&place, expected, actual, problems),
                    None => problems
                        .push(format!("{place}: there is no such value{}", advice().unwrap_or_default())),
                }
            }
        }
        (Value::List(expected), Value::List(actual)) if expected.len() == actual.len() => {
            for (index, (expected, actual)) in expected.iter().zip(actual.iter()).enumerate() {
                compare(&format!("{place}[{index}]"), expected, actual, problems);
            }
        }
        (Value::Number(one), Value::Number(other))
            if (one.is_f64() || other.is_f64()) && one.as_f64() == other.as_f64() => {}
        _ if expected == actual => {}
        _ => {
            let [expected, actual] = [expected, actual].map(|value| wf_proto::shorten(&value.to_json(), 400));
            problems.push(format!("{place}: expected {expected}, got {actual}"));
        }
    }
}

async fn record(invocation: &Invocation, name: &str, args: &TestArgs) -> Result<Exit> {
    let (_, client, run) = invocation.find(name).await?;
    let (workflow, plan) = (run.spec.file.clone(), client.plans.get(&run.spec.plan).await?);
    let stem = workflow.file_stem().unwrap_or_default().to_string_lossy();
    let folder = workflow
        .parent()
        .filter(|_| workflow.is_dir())
        .unwrap_or_else(|| templates::working_folder(&workflow));
    let target = args.output.clone().unwrap_or_else(|| folder.join(format!("{stem}{}", ENDINGS[0])));
    let named = match Some(folder) == workflow.parent() {
        true => relative(&workflow, &std::path::absolute(&target).unwrap_or_default().with_file_name("")),
        false => PathBuf::from(&*stem),
    };
    let test = Value::object(
        [
            ("workflow", named.to_str()),
            ("workflow_id", plan.choices.workflow.as_deref()),
            ("default_agent", plan.choices.default_agent.as_deref()),
        ]
        .into_iter()
        .filter_map(|(key, text)| Some((key, text?.into())))
        .chain(client.record_test(run, args.mock_all).await?),
    );
    let text = data::to_file(&test, Path::new("test.yaml"), Encoding::Text).map_err(Error::Usage)?;
    if target == Path::new("-") {
        return terminal::print_bytes(&text).map(|()| Exit::Done);
    } else if target.metadata().is_ok_and(|about| about.len() > 0) {
        return Err(Error::Usage(format!(
            "{} is there already; move it away, or name another with --output",
            shown(&target)
        )));
    }
    std::fs::write(&target, text)
        .map_err(|error| Error::Usage(format!("cannot write {}: {error}", shown(&target))))?;
    say(format_args!("Created {}; `wf test` runs it", shown(&target)));
    if !args.mock_all && plan.nodes.iter().any(|node| matches!(node.kind(), "shell" | "function")) {
        say("It runs the workflow's commands and functions for real; --mock-all mocks those too");
    }
    Ok(Exit::Done)
}

/// The way from `folder` to `file`. Both are absolute.
fn relative(file: &Path, folder: &Path) -> PathBuf {
    let [file, folder] = [file, folder].map(|path| path.canonicalize().unwrap_or_else(|_| path.to_owned()));
    let mut ways = folder.ancestors().enumerate();
    ways.find_map(|(ups, outer)| Some(Path::new(&"../".repeat(ups)).join(file.strip_prefix(outer).ok()?)))
        .unwrap_or(file)
}
