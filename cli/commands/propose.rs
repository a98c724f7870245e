//! `wf templates propose`: a model drafts a workflow, and mends it until the checker accepts it. Nothing of it is run.

use std::{io::Write, path::Path};

use wf_client::{Error, Result, Submission, project_root};
use wf_proto::Value;
use wf_workflow::{
    Diagnostics, data,
    library::{templates, thoughts::slug},
};

use super::{Invocation, here, run::run_template, shown};
use crate::{
    args::Format,
    exit::Exit,
    terminal::{self, count, harmless, say},
};

pub const TEMPLATE: &str = "draft-workflow";
const MOST_DRAFTS: usize = 5;
const WORDS_IN_NAME: usize = 5;

/// Models put a fence around it, and talk.
fn without_talk(reply: &str) -> String {
    let parsed = data::markdown(reply);
    let blocks = parsed.at("code_blocks").items().iter().filter_map(|block| block.at("code").as_str());
    let is_bare = reply
        .lines()
        .find(|line| line.starts_with("tasks:") || line.starts_with("```"))
        .is_none_or(|line| line.starts_with('t'));
    let text = blocks
        .filter(|code| !is_bare && code.contains("tasks"))
        .max_by_key(|code| code.len())
        .unwrap_or(reply);
    format!("{}\n", text.trim_matches('\n'))
}

/// A draft may name any file, so the model is told nothing of what other files hold.
fn for_model(problems: &Diagnostics, draft: &Path) -> String {
    let describe = |problem: &Value| match problem.at("file").as_str() {
        Some(file) if Path::new(file).file_name() != draft.file_name() => {
            format!("{file} cannot be used in this way")
        }
        _ => format!(
            "line {}: {}; {}",
            problem.at("line"),
            problem.at("message"),
            problem.at("help").as_str().unwrap_or("mend it")
        ),
    };
    problems.to_value().items().iter().map(describe).collect::<Vec<_>>().join("\n")
}

pub async fn propose(
    invocation: &Invocation,
    request: &str,
    name: Option<&str>,
    format: Format,
) -> Result<Exit> {
    let root = project_root(&here()?);
    let (folder, taken) = (templates::folder_for_new(&root), templates::all(&root));
    let unwritable =
        |error: std::io::Error| Error::Usage(format!("cannot write in {}: {error}", shown(&folder)));
    match name {
        _ if request.trim().is_empty() => return Err(Error::Usage("say what the workflow is to do".into())),
        Some(name) if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c)) => {
            return Err(Error::Usage(format!(
                "`{name}` cannot name a template; use letters, digits, `-` and `_`"
            )));
        }
        Some(name) if taken.contains_key(name) => {
            return Err(Error::Usage(format!("there is a template `{name}` already; choose another name")));
        }
        _ => {}
    }
    std::fs::create_dir_all(&folder).map_err(unwritable)?;
    // Its paths are from where it will be saved, and it is hidden until then.
    let trial = tempfile::Builder::new()
        .prefix(".draft-")
        .suffix(".yaml")
        .tempfile_in(&folder)
        .map_err(unwritable)?;
    let (mut draft, mut problems, mut drafts, mut own_name) = (String::new(), String::new(), 0, None);
    while own_name.is_none() && drafts < MOST_DRAFTS {
        let given = [("request", request), ("draft", &draft), ("problems", &problems)]
            .map(|(name, text)| (name, text.into()));
        draft = match run_template(invocation, TEMPLATE, given).await? {
            Ok(outputs) => without_talk(&outputs.at("text").to_string()),
            Err(exit) if drafts == 0 => return Ok(exit),
            Err(_) => break,
        };
        drafts += 1;
        std::fs::write(trial.path(), &draft).map_err(unwritable)?;
        match Submission::load(shown(trial.path()).as_ref(), &invocation.overrides) {
            Ok((loaded, ..)) => own_name = Some(loaded.plan.name().to_owned()),
            Err(Error::Invalid(found)) => {
                problems = for_model(&found, trial.path());
                say(format_args!("The checker refuses draft {drafts}:\n{}", harmless(&problems)));
            }
            Err(error) => return Err(error),
        }
    }
    let is_valid = own_name.is_some();
    let from_request = || request.split_whitespace().take(WORDS_IN_NAME).collect::<Vec<_>>().join(" ");
    let wanted = name.map_or_else(
        || slug(&own_name.filter(|name| !name.starts_with(".draft-")).unwrap_or_else(from_request)),
        str::to_owned,
    );
    let wanted = if wanted.is_empty() { "proposal".into() } else { wanted };
    // One that is not valid is no template yet.
    let file_of = |name: &String| folder.join(format!("{name}.yaml{}", if is_valid { "" } else { ".draft" }));
    let names = (1..).map(|number| if number == 1 { wanted.clone() } else { format!("{wanted}-{number}") });
    let name = names
        .into_iter()
        .find(|name| !taken.contains_key(name) && !file_of(name).exists())
        .unwrap_or_default();
    let file = file_of(&name);
    std::fs::File::create_new(&file)
        .and_then(|mut new| new.write_all(draft.as_bytes()))
        .map_err(unwritable)?;
    let path = shown(&file);
    match format.json {
        true => terminal::print_json(&Value::object([
            ("name", name.as_str().into()),
            ("path", path.as_str().into()),
            ("valid", is_valid.into()),
            ("drafts", drafts.into()),
        ]))?,
        false => terminal::print(&path)?,
    }
    if !is_valid {
        say(format_args!(
            "The last of {} is not valid. Mend it, and take `.draft` off its name.",
            count(drafts, "draft")
        ));
        return Ok(Exit::Failed);
    }
    say(format_args!(
        "A model wrote this, and nothing of it has run. Read it first, since it can run any command. Then: wf run {name}"
    ));
    Ok(Exit::Done)
}
