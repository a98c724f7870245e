//! `wf agents`

use wf_client::{Error, Result, Settings, project_root};
use wf_proto::Value;
use wf_workflow::library::{AgentFile, Agents};

use super::{Invocation, here, shown};
use crate::{
    args::{AgentAction, Format},
    exit::Exit,
    terminal::{self, harmless, one_line},
};

fn source(file: &AgentFile) -> String {
    file.path.as_deref().map_or_else(|| "built in".into(), shown)
}

fn fields(file: &AgentFile) -> Vec<(&'static str, Value)> {
    let (agent, list) =
        (&file.agent, |words: &[String]| words.iter().map(|word| Value::from(word.as_str())).collect());
    vec![
        ("name", agent.name.as_str().into()),
        ("description", agent.description.as_str().into()),
        ("tool_level", agent.level.name().into()),
        ("tools", list(&agent.rights.names())),
        ("model", agent.model.as_deref().into()),
        ("max_turns", agent.max_turns.into()),
        ("tags", list(&file.tags)),
        ("source", source(file).into()),
        ("warnings", list(&file.withheld)),
    ]
}

pub fn agents(invocation: &Invocation, action: Option<AgentAction>, format: Format) -> Result<Exit> {
    let root = project_root(&here()?);
    let library = Settings::load(&root, &invocation.overrides)?.library;
    let mut agents = Agents::load(&root, &library);
    if let Some(AgentAction::Show { name }) = action {
        let file = agents.find(&name).map_err(|(cause, help)| Error::Usage(format!("{cause}; {help}")))?;
        let model = library.models.name_for(&file.agent);
        return show(file, model, format).map(|()| Exit::Done);
    }
    agents
        .unreadable
        .iter()
        .for_each(|(path, cause)| terminal::warn(format_args!("cannot read {}: {cause}", shown(path))));
    agents.all.sort_by_key(|file| file.agent.name.to_lowercase());
    if format.json {
        terminal::print_json(&agents.all.iter().map(|file| Value::object(fields(file))).collect())?;
    } else {
        let row = |file: &AgentFile| {
            let agent = &file.agent;
            vec![
                one_line(&agent.name, 40),
                agent.level.name().into(),
                one_line(&source(file), 50),
                one_line(&agent.description, 70),
            ]
        };
        let header = ["NAME", "LEVEL", "FROM", "DESCRIPTION"];
        terminal::print(terminal::headed_table(&header, agents.all.iter().map(row)))?;
    }
    Ok(Exit::Done)
}

/// `model` is wf's name for the agent's.
fn show(file: &AgentFile, model: Option<String>, format: Format) -> Result<()> {
    let agent = &file.agent;
    if format.json {
        return terminal::print_json(&Value::object(
            fields(file).into_iter().chain([("system_prompt", agent.instructions.as_str().into())]),
        ));
    }
    let facts = [
        ("Agent", agent.name.clone()),
        ("From", source(file)),
        ("About", agent.description.clone()),
        ("Level", agent.level.name().into()),
        (
            "Tools",
            Some(agent.rights.names().join(", "))
                .filter(|names| !names.is_empty())
                .unwrap_or_else(|| "none".into()),
        ),
        ("Model", model.unwrap_or_else(|| "that of the prompt or the run".into())),
        ("Turns", agent.max_turns.map(|turns| turns.to_string()).unwrap_or_default()),
        ("Tags", file.tags.join(", ")),
    ];
    let facts = facts.into_iter().chain(file.withheld.iter().map(|lack| ("Warning", lack.clone())));
    let rows: Vec<_> = facts
        .filter(|(_, text)| !text.is_empty())
        .map(|(name, text)| vec![name.into(), one_line(&text, 300)])
        .collect();
    terminal::print(format_args!("{}\n\n{}", terminal::table(&rows), harmless(&agent.instructions)))
}
