//! `wf thoughts`

use wf_client::{Error, Result, state_project};
use wf_proto::Value;
use wf_workflow::library::thoughts;

use super::here;
use crate::{
    args::{Format, ThoughtAction},
    exit::Exit,
    terminal::{self, harmless, one_line},
};

pub fn thoughts(action: Option<ThoughtAction>, format: Format) -> Result<Exit> {
    let root = state_project(&here()?);
    if let Some(ThoughtAction::Show { name }) = action {
        let thought = thoughts::find(&root, &name)
            .map_err(|cause| Error::Usage(format!("{cause}; `wf thoughts list` shows them")))?;
        let text = thought.read(&root).map_err(Error::Usage)?;
        match format.json {
            true => terminal::print_json(&Value::object(
                thought.describe(&text).into_iter().chain([("content", text.as_str().into())]),
            ))?,
            false => terminal::print(harmless(text.replace("\r\n", "\n").trim_end()))?,
        }
        return Ok(Exit::Done);
    }
    let describe = |thought: &thoughts::Thought| {
        Some(Value::object(thought.describe(&thought.read(&root).map_err(terminal::warn).ok()?)))
    };
    let all: Vec<Value> = thoughts::all(&root).iter().filter_map(describe).collect();
    if format.json {
        terminal::print_json(&all.into())?;
    } else if all.is_empty() {
        terminal::say("There are no thoughts yet; `wf run research_codebase --param topic=…` writes one");
    } else {
        let cell = |about: &Value, key: &str| {
            one_line(about.get(key).and_then(Value::as_str).unwrap_or_default(), 120)
        };
        let rows = all.iter().map(|about| ["name", "agent", "title"].map(|key| cell(about, key)).into());
        let header = ["NAME", "AGENT", "TITLE"];
        terminal::print(terminal::headed_table(&header, rows))?;
    }
    Ok(Exit::Done)
}
