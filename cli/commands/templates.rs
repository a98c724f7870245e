//! `wf templates`

use std::{io::Write, path::Path};

use wf_client::{Error, Result, Submission, project_root};
use wf_proto::Value;
use wf_workflow::{
    Plan,
    library::templates,
    plan::{Parameter, ROOT},
};

use super::{Invocation, here, propose::propose, shown};
use crate::{
    args::{Format, TemplateAction},
    exit::Exit,
    terminal::{self, one_line},
};

fn source(file: &Path) -> String {
    if file.exists() { shown(file) } else { "built in".into() }
}

fn description(plan: &Plan) -> String {
    plan.nodes[ROOT]
        .about
        .get("description")
        .map(|text| text.to_string().trim().to_owned())
        .unwrap_or_default()
}

/// `plan` is none for a template that is not valid.
fn to_json(name: &str, file: &Path, plan: Option<&Plan>) -> Value {
    let describe = |parameter: &Parameter| {
        Value::object([
            ("name", parameter.name.clone().into()),
            ("required", parameter.required.into()),
            ("default", parameter.default.clone()),
            ("description", parameter.description.as_deref().into()),
        ])
    };
    Value::object([
        ("name", name.into()),
        ("source", source(file).into()),
        ("valid", plan.is_some().into()),
        ("description", plan.map(description).into()),
        ("parameters", plan.iter().flat_map(|plan| &plan.root().parameters).map(describe).collect()),
    ])
}

pub async fn templates(
    mut invocation: Invocation,
    action: Option<TemplateAction>,
    format: Format,
) -> Result<Exit> {
    if let Some(TemplateAction::Propose { model, .. }) = &action {
        invocation.overrides.model.clone_from(model);
    }
    let all = templates::all(&project_root(&here()?));
    let load = |file: &Path| {
        Submission::load(Path::new(&shown(file)), &invocation.overrides).map(|(loaded, ..)| loaded.plan)
    };
    let find = |name: &str| {
        let known = || all.keys().map(String::as_str).collect::<Vec<_>>().join("`, `");
        all.get(name)
            .ok_or_else(|| Error::Usage(format!("there is no template `{name}`; there are `{}`", known())))
    };
    match action.unwrap_or(TemplateAction::List) {
        TemplateAction::Propose { request, name, .. } => {
            return propose(&invocation, &request, name.as_deref(), format).await;
        }
        TemplateAction::Copy { name } => copy(&name, find(&name)?)?,
        TemplateAction::Info { name } => {
            let (file, plan) = find(&name).and_then(|file| Ok((file, load(file)?)))?;
            if format.json {
                terminal::print_json(&to_json(&name, file, Some(&plan)))?
            } else {
                terminal::print(info(&name, file, &plan))?
            }
        }
        TemplateAction::List if format.json => terminal::print_json(
            &all.iter().map(|(name, file)| to_json(name, file, load(file).ok().as_ref())).collect(),
        )?,
        TemplateAction::List => {
            let rows = all.iter().map(|(name, file)| {
                let about = load(file).map_or_else(
                    |_| format!("not valid; `wf validate {name}` says why"),
                    |plan| description(&plan),
                );
                vec![name.clone(), source(file), one_line(&about, 110)]
            });
            let header = ["NAME", "FROM", "DESCRIPTION"];
            terminal::print(terminal::headed_table(&header, rows))?
        }
    }
    Ok(Exit::Done)
}

fn info(name: &str, file: &Path, plan: &Plan) -> String {
    let graph = plan.root();
    let parameters = graph.parameters.iter().map(|parameter| {
        let optional = if parameter.required { "" } else { "Optional. " };
        vec![
            "parameter".into(),
            parameter.name.to_string(),
            one_line(&format!("{optional}{}", parameter.description.as_deref().unwrap_or_default()), 100),
        ]
    });
    let tasks = graph
        .tasks
        .iter()
        .map(|&task| vec!["task".into(), plan.nodes[task].id.to_string(), wf_client::describe(plan, task)]);
    let required: String = graph
        .parameters
        .iter()
        .filter(|parameter| parameter.required)
        .map(|parameter| format!(" --param {}=…", parameter.name))
        .collect();
    let table = terminal::table(&parameters.chain(tasks).collect::<Vec<_>>());
    format!(
        "{name} ({})\n{}\n\n{table}\n\nTo run it: wf run {name}{required}",
        source(file),
        description(plan)
    )
}

fn copy(name: &str, file: &Path) -> Result<()> {
    let text = templates::in_place_of(file).ok_or_else(|| {
        Error::Usage(format!("{} is there already; edit it, or move it away for a fresh copy", shown(file)))
    })?;
    std::fs::create_dir_all(file.parent().unwrap_or(file))
        .and_then(|()| std::fs::File::create_new(file)?.write_all(text.as_bytes()))
        .map_err(|error| Error::Usage(format!("cannot write {}: {error}", shown(file))))?;
    terminal::say(format_args!("Created {}, which `wf run {name}` now runs", shown(file)));
    Ok(())
}
