//! How tools are described to a model.

use serde_json::json;
use wf_proto::{Object, Value, first_line, model::ToolSpec};
use wf_workflow::{
    Plan,
    library::thoughts::KINDS,
    plan::{Node, Source, Tool},
};

fn closed(properties: serde_json::Value, required: &[&str]) -> serde_json::Value {
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

pub fn of_built_in(tool: Tool, plan: &Plan) -> ToolSpec {
    let text = |description: &str| json!({"type": "string", "description": description});
    let count = |description: &str| json!({"type": "integer", "minimum": 1, "description": description});
    let (path, within) =
        (text("From the project's root"), text("A folder or file to look in; the whole project if left out"));
    let (description, parameters) = match tool {
        Tool::Read => (
            "Read a text file of the project. Each line comes after its number and a tab.".into(),
            closed(json!({"path": path, "offset": count("The first line, from 1"), "limit": count("How many lines")}), &["path"]),
        ),
        Tool::Glob => (
            "List the project's files whose paths match a pattern. Files that git ignores are left out.".into(),
            closed(json!({"pattern": text("Such as `src/**/*.rs`; one without `/` matches names in any folder"), "path": within}), &["pattern"]),
        ),
        Tool::Grep => (
            "Find the lines in the project's files that match a regular expression.".into(),
            closed(json!({"pattern": text("Start it with `(?i)` to ignore case"), "path": within, "glob": text("Only files that match, such as `*.py`")}), &["pattern"]),
        ),
        Tool::Thoughts => (
            "List or read thoughts: the research and plans that earlier work has left.".into(),
            closed(json!({"action": {"type": "string", "enum": ["list", "read"]}, "name": text("For `read`, as `list` gives it")}), &["action"]),
        ),
        Tool::WriteThoughts => (
            "List, read or write thoughts: research and plans that are kept for later work.".into(),
            closed(
                json!({
                    "action": {"type": "string", "enum": ["list", "read", "write"]},
                    "name": text("For `read`, as `list` gives it. With `write`, the thought to replace; leave it out for a new one"),
                    "kind": {"type": "string", "enum": KINDS, "description": "For a new one"},
                    "title": text("For `write`"),
                    "content": text("For `write`: Markdown, without front matter"),
                }),
                &["action"],
            ),
        ),
        Tool::Write => (
            "Create a file in the project, or replace all of one.".into(),
            closed(json!({"path": path, "content": text("All of its text")}), &["path", "content"]),
        ),
        Tool::Edit => (
            "Replace a piece of text in a file of the project.".into(),
            closed(
                json!({"path": path, "old_string": text("Exactly as it stands, without line numbers. It must occur once"), "new_string": text("What takes its place"), "replace_all": {"type": "boolean", "description": "Replace it wherever it occurs"}}),
                &["path", "old_string", "new_string"],
            ),
        ),
        Tool::Shell => (
            "Run a bash command in the project's root, and get what it prints. Nothing carries over to the next command but files.".into(),
            closed(json!({"command": text("It has no terminal"), "timeout": count("In seconds; 600 if left out")}), &["command"]),
        ),
        Tool::SpawnSession => {
            let names: Vec<&str> = plan.agents.iter().map(|agent| agent.name.as_str()).collect();
            let listed: String = plan.agents.iter().map(|agent| format!("\n- {}: {}", agent.name, first_line(&agent.description))).collect();
            (
                format!("Give a task to another agent, and get its answer. Several calls in one turn run side by side. The agents:{listed}"),
                closed(json!({"agent": {"type": "string", "enum": names}, "task": text("All that it needs to know: it sees nothing of this conversation")}), &["agent", "task"]),
            )
        }
    };
    ToolSpec { name: tool.name().into(), description, parameters: parameters.into() }
}

/// Its arguments are the inputs that have no source.
pub fn of_task(node: &Node) -> ToolSpec {
    let arguments = || node.inputs.iter().filter(|input| matches!(input.source, Source::Argument));
    let mut definitions = Object::new();
    let properties = arguments().map(|input| {
        let mut schema = input
            .schema
            .as_ref()
            .and_then(|schema| schema.document().as_object().cloned())
            .unwrap_or_default();
        // References are from the top of the whole schema.
        definitions
            .extend(schema.shift_remove("$defs").iter().filter_map(Value::as_object).flat_map(Object::clone));
        schema.extend(input.description.clone().map(|text| ("description".into(), text.into())));
        (input.name.clone(), Value::from(schema))
    });
    let properties = Value::from(properties.collect::<Object>()).to_serde();
    let required: Vec<&str> = arguments().filter(|input| !input.optional).map(|input| &*input.name).collect();
    let mut parameters = closed(properties, &required);
    if !definitions.is_empty() {
        parameters["$defs"] = Value::from(definitions).to_serde();
    }
    let description =
        ["description", "name"].iter().find_map(|key| node.about.get(key)).map(Value::to_string);
    ToolSpec {
        name: node.id.to_string(),
        description: description.unwrap_or_else(|| format!("Run `{}`.", node.id)),
        parameters: parameters.into(),
    }
}
