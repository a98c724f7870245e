//! `agents.json`: personas, and the tools that each may use.

use indexmap::IndexMap;

use super::{Named, Package, shapes};
use crate::{
    diagnostic::Diagnostic,
    plan::{Agent, McpGrant, Rights, Tool},
    tree::Tree,
};

const FILE_TOOLS: [Tool; 5] = [Tool::Read, Tool::Glob, Tool::Grep, Tool::Write, Tool::Edit];

fn listed(title: &str, items: Option<&Tree>, line: impl Fn(&Tree) -> String) -> Option<String> {
    let lines: Vec<String> = items?.items().iter().map(|item| format!("- {}", line(item))).collect();
    let text = items?.as_str().map_or_else(|| lines.join("\n"), str::to_owned);
    (!text.is_empty()).then(|| format!("{title}:\n{text}"))
}

fn instructions(agent: &Tree) -> String {
    let text = |part: &str, key: &str| agent.get(part).and_then(|part| part.text(key)).unwrap_or_default();
    let plain = |item: &Tree| item.to_value().to_string();
    let persona = [
        Some(format!("You are {}, {}.", text("metadata", "name"), text("metadata", "title"))),
        Some(format!(
            "Role: {}\nIdentity: {}\nStyle: {}",
            text("persona", "role"),
            text("persona", "identity"),
            text("persona", "communication_style")
        )),
        listed("Principles", agent.get("persona").and_then(|persona| persona.get("principles")), plain),
        listed("Always", agent.get("critical_actions"), plain),
    ];
    let own = agent.text("systemPrompt").map_or(persona.into(), |stated| vec![Some(stated.to_owned())]);
    let prompt = |item: &Tree| {
        format!("{}: {}", item.text("id").unwrap_or_default(), item.text("content").unwrap_or_default())
    };
    let at_hand = [
        listed("Prompts that a step may name", agent.get("prompts"), prompt),
        listed("What you know", agent.get("conversational_knowledge"), plain),
    ];
    own.into_iter().chain(at_hand).flatten().collect::<Vec<_>>().join("\n\n")
}

fn agent(package: &mut Package<'_>, tree: &Tree) -> Agent {
    let setting = |tool: &str, key: &str| tree.get("tools")?.get(tool)?.get(key);
    let is_on = |tool: &str| setting(tool, "enabled").map(|flag| flag.to_value() == true.into());
    let mut rights = Rights::default();
    rights.tools.extend(FILE_TOOLS.into_iter().filter(|_| is_on("fs").unwrap_or(true)));
    for server in
        setting("mcp", "allowedServers").filter(|_| is_on("mcp") == Some(true)).map_or(&[][..], Tree::items)
    {
        let name = server.to_value().to_string();
        if package.lowering.library.mcp.contains_key(&name) {
            rights.mcp.insert(McpGrant { server: name, tool: None });
        } else {
            package.warn(
                server.span,
                format!("wf.toml has no MCP server `{name}`, so the agent lacks its tools"),
                "add it there, under `[mcp]`",
            );
        }
    }
    if let Some(template) =
        tree.get("userPromptTemplate").filter(|_| tree.text("userPromptTemplate").is_some())
    {
        package.warn(
            template.span,
            "this template is for chatting with the agent, and no step uses it",
            "put what steps must hear in `systemPrompt`",
        );
    }
    let limit = |key: &str| setting("fs", key).and_then(|bytes| bytes.to_value().as_u64());
    Agent {
        name: tree.text("id").unwrap_or_default().to_owned(),
        level: rights.level(),
        rights,
        instructions: instructions(tree),
        file_limits: (limit("maxReadBytes"), limit("maxWriteBytes")),
        ..Agent::default()
    }
}

/// By id. A graph on its own needs none.
pub fn read(package: &mut Package<'_>, file: &Named) -> Option<IndexMap<String, Agent>> {
    let mut agents = IndexMap::new();
    if file.at.is_none() && !package.files.has(&file.path) {
        return Some(agents);
    }
    let codes = ["PACKAGE_PATH_INVALID", "AGENTS_INVALID", "AGENTS_INVALID"];
    let tree = package.read_json(file, codes, &shapes::AGENTS, ["AGENTS_INVALID"; 2])?;
    for tree in tree.get("agents")?.items() {
        let agent = agent(package, tree);
        if let Some(earlier) = agents.insert(agent.name.clone(), agent) {
            let taken = Diagnostic::error(format!("the id `{}` is already taken", earlier.name))
                .help("give each agent its own");
            package.report::<()>("AGENTS_INVALID", tree.get("id").map(|id| id.span), taken);
        }
    }
    Some(agents)
}
