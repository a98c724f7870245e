//! `wf verify`

use wf_client::{Client, Error, Result, Run, project_of, state_project};
use wf_proto::{Value, limits};
use wf_workflow::markdown::Spec;

use super::{Invocation, here, run::run_template};
use crate::{
    args::VerifyArgs,
    exit::Exit,
    report,
    terminal::{self, count, harmless, one_line, paint},
};

const TEMPLATE: &str = "verify-spec";
const LINES_OF_EVIDENCE: usize = 12;
/// `last` looks so far back for a run that is no verification, and no draft.
const MOST_PASSED_OVER: usize = 100;

pub async fn verify(mut invocation: Invocation, args: VerifyArgs) -> Result<Exit> {
    let file = args.spec.display();
    let spec = wf_workflow::read_text(&args.spec, &limits::FILE_BYTES)
        .map_err(|cause| Error::Usage(format!("cannot read {file}: {cause}")))?;
    if let Some(comment) = wf_workflow::markdown::unclosed_comment(&spec) {
        let line = 1 + spec[..comment.as_ptr().addr() - spec.as_ptr().addr()].matches('\n').count();
        return Err(Error::Usage(format!(
            "{file}:{line}: this comment hides the requirements after it; close it with `-->`"
        )));
    }
    let Spec { requirements, passed_over } = Spec::of(&spec);
    if requirements.is_empty() {
        return Err(Error::Usage(format!(
            "{file} has no requirements; list them under a heading `## Requirements`"
        )));
    }
    let (settings, client, mut run) = invocation.find(&args.run.name).await?;
    if args.run.name == "last" {
        run = last_of_project(&client).await?;
    }
    if let Some(judged) = requirements.iter().find(|it| it.command.is_none())
        && args.model.is_none()
        && settings.library.models.default.is_none()
    {
        let fix = "set --model or WF_MODEL, or add a line such as: Verify: `make test`";
        return Err(Error::Usage(format!(
            "{file}:{}: this requirement gives no command, so a model must judge it; {fix}",
            judged.line
        )));
    }
    if run.state.status.has_ended() {
        for refusal in client.bring_back_files(&run).await? {
            terminal::warn(format_args!(
                "{refusal}, and run {}",
                report::command(&settings, "wait", &run.id)
            ));
        }
    }
    if !passed_over.is_empty() {
        terminal::say(one_line(
            &format!("No requirement is taken from these sections of {file}: {}", passed_over.join("; ")),
            500,
        ));
    }
    invocation.overrides.model = args.model;
    let outputs =
        match run_template(&invocation, TEMPLATE, [("spec", spec.into()), ("run", run.id.as_str().into())])
            .await?
        {
            Ok(outputs) => outputs,
            Err(exit) => return Ok(exit),
        };
    if outputs.at("requirements").items().is_empty() {
        return Err(Error::Usage(format!(
            "the project's own template `{TEMPLATE}` gives no `requirements`; `wf templates` shows where it is"
        )));
    }
    if args.format.json {
        terminal::print_json(&outputs)?
    } else {
        terminal::print(describe(&outputs))?
    }
    Ok(if *outputs.at("passed") == true.into() { Exit::Done } else { Exit::Failed })
}

/// A cluster also holds the runs of other projects.
async fn last_of_project(client: &Client) -> Result<Run> {
    let root = state_project(&here()?);
    let is_meant = |Run { spec, .. }: &Run| {
        let is_errand =
            spec.file.file_stem().is_some_and(|name| name == TEMPLATE || name == super::propose::TEMPLATE);
        !is_errand
            && (client.backend.is_embedded()
                || spec.home.clone().unwrap_or_else(|| project_of(&spec.file)) == root)
    };
    let run = client.list(MOST_PASSED_OVER).await?.into_iter().find(is_meant);
    match run
        .ok_or_else(|| Error::Usage("none of the newest runs is this project's work; name the run".into()))?
    {
        Run { id, .. } if id.batch().is_some() => {
            Err(Error::Usage(format!("the newest run is a row of an `--each`; name one, such as {id}")))
        }
        run => Ok(run),
    }
}

fn verdict(has_passed: bool) -> String {
    paint(if has_passed { "pass" } else { "fail" }).to_string()
}

fn indented(text: &str) -> String {
    let text = harmless(text);
    let lines: Vec<&str> = text.lines().filter(|line| !line.trim().is_empty()).collect();
    let left_out = lines.len().saturating_sub(LINES_OF_EVIDENCE);
    (left_out > 0)
        .then_some("…")
        .iter()
        .chain(&lines[left_out..])
        .map(|line| format!("\n      {line}"))
        .collect()
}

fn describe(outputs: &Value) -> String {
    let has = |value: &Value, flag: &str| *value.at(flag) == true.into();
    let (requirements, tasks, problems) =
        (outputs.at("requirements").items(), outputs.at("tasks").items(), outputs.at("problems").items());
    let mut lines = Vec::new();
    for it in requirements {
        let name = one_line(&format!("{}  {}", it.at("id"), it.at("title")), 100);
        let typed = |command: &str| {
            command
                .lines()
                .filter(|line| !["(", ")"].contains(line))
                .map(|line| format!("$ {line}\n"))
                .collect()
        };
        let how: String = it.at("command").as_str().map_or("a model's judgement:".into(), typed);
        lines.push(format!(
            "{}  {name}{}{}",
            verdict(has(it, "passed")),
            indented(&how),
            indented(&it.at("evidence").to_string())
        ));
    }
    let (required, others): (Vec<&Value>, _) = tasks.iter().partition(|task| has(task, "required"));
    let is_done = |task: &&&Value| task.at("status").as_str() == Some("completed");
    let done = required.iter().filter(is_done).count();
    lines.push(format!(
        "\n{}  {done} of {} completed",
        verdict(done == required.len()),
        count(required.len(), "required task")
    ));
    lines.extend(others.iter().filter(|task| !is_done(task)).map(|task| {
        format!(
            "      {}",
            one_line(
                &format!(
                    "not required: `{}` is {}: {}",
                    task.at("task"),
                    task.at("status"),
                    task.at("reason")
                ),
                150
            )
        )
    }));
    if outputs.at("interference").items().is_empty() {
        lines.push(format!("{}  no changeset undoes another", verdict(true)));
    }
    lines.extend(
        problems.iter().map(|problem| format!("{}  {}", verdict(false), one_line(&problem.to_string(), 300))),
    );
    for it in outputs.at("interference").items() {
        let changed = [("removed", '-'), ("restored", '+')].into_iter().flat_map(|(side, sign)| {
            it.at(side).items().iter().map(move |line| {
                format!("{}:{} {sign} {}\n", it.at("file"), line.at("line"), line.at("text"))
            })
        });
        let heading = one_line(&format!("`{}` against `{}`:", it.at("task"), it.at("undone_task")), 200);
        lines.extend(
            Some(indented(&changed.collect::<String>()))
                .filter(|it| !it.is_empty())
                .map(|it| format!("\n      {heading}{it}")),
        );
    }
    let met = requirements.iter().filter(|it| has(it, "passed")).count();
    let outcome = if has(outputs, "passed") { "passes" } else { "fails" };
    lines.push(format!(
        "\nRun {} {outcome}: {met} of {} met, {}",
        outputs.at("run_id"),
        count(requirements.len(), "requirement"),
        count(problems.len(), "other problem")
    ));
    lines.join("\n")
}
