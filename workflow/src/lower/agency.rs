//! A prompt's `agent`, `tool_level`, `tools` and `max_turns`.

use std::{rc::Rc, sync::Arc};

use wf_proto::{NodeId, limits};

use super::{Lowering, Reference, Role, fields::Fields, scalars::one_or_many};
use crate::{
    Template, Templated,
    diagnostic::Diagnostic,
    library::Agents,
    plan::{
        Agency, Agent, Body, Input, McpGrant, Parser, Prompt, PromptText, SPAWN_SESSION, Source, Step, Tool,
        ToolLevel,
    },
    tree::Tree,
};

impl Lowering {
    /// Read when a workflow first needs one.
    pub(super) fn agents(&mut self) -> Rc<Agents> {
        self.agents.get_or_insert_with(|| Agents::load(&self.root, &self.library).into()).clone()
    }

    pub(super) fn agency(&mut self, node: NodeId, fields: &mut Fields<'_>) -> Option<Box<Agency>> {
        let (named, listed) = (fields.take("agent"), fields.take("tools"));
        let agent = named.and_then(|tree| self.agent(tree)).or(self.translated(fields, "persona"));
        let stated =
            fields.take("tool_level").and_then(|tree| self.choice(tree, "a tool level", &ToolLevel::ALL));
        let max_turns = self.count::<usize>(fields, "max_turns");
        let is_agent = named.is_some() || agent.is_some() || listed.is_some() || stated.is_some();
        if let Some((turns, entry)) = max_turns.zip(fields.entry("max_turns")) {
            if let Err(refusal) = limits::AGENT_TURNS.check(turns) {
                self.fail::<()>(entry.value.span, refusal.message, "lower it, or split the work");
            } else if !is_agent {
                self.fail::<()>(
                    entry.key_span,
                    "a prompt with no tools has one turn",
                    "add `agent` or `tools`, or remove this",
                );
            }
        }

        let mut agency = Agency {
            rights: agent.as_ref().map(|agent| agent.rights.clone()).unwrap_or_default(),
            max_turns: max_turns.or(agent.as_ref().and_then(|agent| agent.max_turns)),
            lists_tools: listed.is_some(),
            ..Agency::default()
        };
        if let Some(level) = stated {
            agency.rights.tools = level.tools();
        }
        let ceiling = stated.or(agent.as_ref().map(|agent| agent.level));
        listed
            .into_iter()
            .for_each(|tree| self.listed_tools(node, one_or_many(Some(tree)), ceiling, &mut agency));
        (agency.level, agency.agent) = (ceiling.unwrap_or(agency.rights.level()), agent);
        if agency.rights.tools.contains(&Tool::SpawnSession) {
            self.add_session(node, &agency);
        }
        is_agent.then(|| agency.into())
    }

    fn agent(&mut self, tree: &Tree) -> Option<Arc<Agent>> {
        let (name, agents) = (self.text(tree, "an agent's name")?, self.agents());
        if name.contains("{{") {
            return self.fail(
                tree.span,
                "an agent is read before the run starts, so its name cannot be a template",
                "name the agent itself",
            );
        }
        let file =
            agents.find(&name).map(Some).unwrap_or_else(|(cause, help)| self.fail(tree.span, cause, help))?;
        for lack in &file.withheld {
            let diagnostic = Diagnostic::warning(format!("the agent `{name}`: {lack}")).at(tree.span);
            self.diagnostics.push(diagnostic.help(format!("`wf agents show '{name}'` tells what it gets")));
        }
        Some(file.agent.clone())
    }

    /// Built-in tools that are listed take the place of the agent's. Other tools add to them.
    fn listed_tools(
        &mut self,
        node: NodeId,
        listed: &[Tree],
        ceiling: Option<ToolLevel>,
        agency: &mut Agency,
    ) {
        let mut built_in = Vec::new();
        for tree in listed {
            let name = tree.as_str().unwrap_or_default();
            let meant =
                if self.file.tool_like_ids.iter().any(|id| id == name) { &[] } else { Tool::meant_by(name) };
            let allowed = || meant.iter().filter(|tool| ceiling.is_none_or(|level| tool.level() <= level));
            match (meant.first(), McpGrant::parse(name)) {
                (Some(tool), _) if allowed().next().is_none() => {
                    let cause =
                        format!("the level `{}` does not allow `{name}`", ceiling.unwrap_or_default().name());
                    self.fail::<()>(
                        tree.span,
                        cause,
                        format!("remove it, or set `tool_level: {}` on this prompt", tool.level().name()),
                    );
                }
                (Some(_), _) => {
                    built_in.extend(allowed());
                    self.notes[node].references.push(Reference {
                        task: name.into(),
                        span: tree.span,
                        role: Role::BuiltInTool,
                    });
                }
                (_, Some(grant)) if self.library.mcp.contains_key(&grant.server) => {
                    _ = agency.rights.mcp.insert(grant)
                }
                (_, Some(McpGrant { server, .. })) => {
                    let diagnostic =
                        Diagnostic::error(format!("wf.toml has no MCP server `{server}`")).at(tree.span);
                    let diagnostic = diagnostic.suggest(&server, self.library.mcp.keys().map(String::as_str));
                    self.diagnostics.push(
                        diagnostic
                            .or_help(format!("add `[mcp.{server}]` there, with `command = […]` or `url`")),
                    );
                }
                _ => agency.tasks.extend(self.refer(node, Role::Tool, tree)),
            }
        }
        if !built_in.is_empty() || listed.is_empty() {
            agency.rights.tools = built_in.into_iter().collect();
        }
    }

    /// The node that all sub-agents of `parent` run as.
    fn add_session(&mut self, parent: NodeId, agency: &Agency) {
        let session = self.add_node(Some(parent), self.notes[parent].span);
        let input = |name: &str| {
            Template::parse(&format!("{{{{ {name} }}}}"), false).ok().map(|(template, _)| template)
        };
        let names = ["agent", "task", "model", "max_tokens"];
        let [Some(agent), Some(task), Some(model), Some(max_tokens)] = names.map(input) else { return };
        let prompt = Prompt {
            model: Some(Templated::Text(model)),
            max_tokens: Some(Templated::Text(max_tokens)),
            agency: Some(
                Agency { agent: None, tasks: Vec::new(), is_session: true, ..agency.clone() }.into(),
            ),
            ..Prompt::plain(PromptText::Jinja(task), Parser::Text)
        };
        let (pool, timeout) =
            (self.nodes[parent].pool.clone(), self.nodes[parent].timeout.or(self.file.timeout));
        let cache = self.nodes[parent].cache;
        let node = &mut self.nodes[session];
        (node.id, node.label, node.pool, node.timeout) =
            (SPAWN_SESSION.into(), Some(agent.into()), pool, timeout);
        node.inputs = names.map(|name| Input::new(name.into(), Source::Argument)).into();
        (node.body, node.cache) = (Body::Step(Step::Prompt(prompt.into())), cache);
        self.nodes[parent].calls.push(session);
        self.spawnable = self.agents().all.iter().map(|file| file.agent.clone()).collect();
    }
}
