//! Agents, and what they are allowed to do.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};

use super::Name;

/// The id of the task that a sub-agent runs as, and the name of the tool that starts it.
pub const SPAWN_SESSION: &str = "spawn_session";

/// As providers accept it.
pub fn tool_name(name: &str) -> String {
    name.chars().take(64).map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tool {
    Read,
    Glob,
    Grep,
    /// Lists and reads them.
    Thoughts,
    WriteThoughts,
    Write,
    Edit,
    Shell,
    SpawnSession,
}

/// Each allows all that those before it do.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ToolLevel {
    #[default]
    Readonly,
    Researcher,
    Planner,
    Minimal,
    Orchestrator,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Rights {
    pub tools: BTreeSet<Tool>,
    pub mcp: BTreeSet<McpGrant>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct McpGrant {
    pub server: String,
    /// `None` for all of them.
    pub tool: Option<String>,
}

/// A table under `[mcp]`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct McpServer {
    pub command: Option<Vec<String>>,
    pub url: Option<String>,
    /// The variable that holds the bearer token for `url`.
    pub api_key_env: Option<String>,
}

/// An agent's definition.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Agent {
    pub name: String,
    pub description: String,
    /// As the file has it.
    pub model: Option<String>,
    pub level: ToolLevel,
    pub rights: Rights,
    pub max_turns: Option<usize>,
    /// Text, and no template.
    pub instructions: String,
    /// The largest files that its tools read and write, in bytes.
    #[serde(default, skip_serializing_if = "wf_proto::is_default")]
    pub file_limits: (Option<u64>, Option<u64>),
}

/// What makes a prompt an agent.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Agency {
    pub agent: Option<Arc<Agent>>,
    pub level: ToolLevel,
    pub rights: Rights,
    /// The ids of the workflow's tasks that it may call.
    pub tasks: Vec<Name>,
    pub max_turns: Option<usize>,
    /// The prompt has a `tools` list of its own.
    pub lists_tools: bool,
    /// It is a sub-agent, which its inputs name. `rights` are those of its parent.
    pub is_session: bool,
}

impl Tool {
    pub const ALL: [Self; 9] = [
        Self::Read,
        Self::Glob,
        Self::Grep,
        Self::Thoughts,
        Self::WriteThoughts,
        Self::Write,
        Self::Edit,
        Self::Shell,
        Self::SpawnSession,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Glob => "glob",
            Self::Grep => "grep",
            Self::Thoughts | Self::WriteThoughts => "thoughts",
            Self::Write => "write",
            Self::Edit => "edit",
            Self::Shell => "shell",
            Self::SpawnSession => SPAWN_SESSION,
        }
    }

    /// The lowest that allows it.
    pub fn level(self) -> ToolLevel {
        match self {
            Self::Read | Self::Glob | Self::Grep | Self::Thoughts => ToolLevel::Readonly,
            Self::WriteThoughts => ToolLevel::Planner,
            Self::Write | Self::Edit | Self::Shell => ToolLevel::Minimal,
            Self::SpawnSession => ToolLevel::Orchestrator,
        }
    }

    pub(crate) fn is_foreign_name(name: &str) -> bool {
        Self::meant_by(name).iter().any(|tool| tool.name() != name)
    }

    /// What a name in a `tools` list stands for: wf's own, or that of Claude Code or Copilot.
    pub fn meant_by(name: &str) -> &'static [Self] {
        match name.to_lowercase().replace(['_', '-'], "").as_str() {
            "*" => &Self::ALL,
            "read" | "readfile" | "read/readfile" | "notebookread" | "view" => &[Self::Read],
            "glob" | "ls" => &[Self::Glob],
            "grep" => &[Self::Grep],
            "search" => &[Self::Glob, Self::Grep],
            "codebase" | "search/codebase" => &[Self::Read, Self::Glob, Self::Grep],
            "thoughts" => &[Self::Thoughts, Self::WriteThoughts],
            "write" => &[Self::Write],
            "edit" | "multiedit" => &[Self::Edit],
            "editfiles" | "edit/editfiles" => &[Self::Write, Self::Edit],
            "shell" | "bash" | "execute" | "runcommands" | "runinterminal" => &[Self::Shell],
            "spawnsession" | "task" | "agent" => &[Self::SpawnSession],
            _ => &[],
        }
    }
}

impl ToolLevel {
    pub const ALL: [(&str, Self); 5] = [
        ("readonly", Self::Readonly),
        ("researcher", Self::Researcher),
        ("planner", Self::Planner),
        ("minimal", Self::Minimal),
        ("orchestrator", Self::Orchestrator),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].0
    }

    pub fn tools(self) -> BTreeSet<Tool> {
        Tool::ALL.into_iter().filter(|tool| tool.level() <= self).collect()
    }

    /// What the level adds to an agent's instructions.
    pub(crate) fn focus(self) -> Option<&'static str> {
        match self {
            Self::Researcher => Some(
                "You research and change nothing. Back each finding with a file and line, and say what you could not confirm.",
            ),
            Self::Planner => Some("You plan and do not implement. Thoughts are all that you may write."),
            _ => None,
        }
    }
}

impl McpGrant {
    /// `SERVER/TOOL`, `SERVER/*`, `mcp__SERVER__TOOL` or `mcp__SERVER`.
    pub fn parse(name: &str) -> Option<Self> {
        let (server, tool) = match name.strip_prefix("mcp__") {
            Some(rest) => rest.split_once("__").unwrap_or((rest, "*")),
            None => name.split_once('/')?,
        };
        Some(Self { server: server.into(), tool: (tool != "*").then(|| tool.into()) })
    }

    pub fn covers(&self, server: &str, tool: Option<&str>) -> bool {
        self.server == server && (self.tool.is_none() || self.tool.as_deref() == tool)
    }
}

impl Rights {
    /// The lowest that allows them.
    pub fn level(&self) -> ToolLevel {
        self.tools.iter().map(|tool| tool.level()).max().unwrap_or_default()
    }

    pub fn names(&self) -> Vec<String> {
        let mut names: Vec<String> = self.tools.iter().map(|tool| tool.name().to_owned()).collect();
        names.dedup();
        names.extend(
            self.mcp.iter().map(|grant| format!("{}/{}", grant.server, grant.tool.as_deref().unwrap_or("*"))),
        );
        names
    }

    fn shared_with(&self, other: &Self) -> Self {
        let is_in = |grant: &McpGrant, rights: &Self| {
            rights.mcp.iter().any(|wider| wider.covers(&grant.server, grant.tool.as_deref()))
        };
        let grants = self.mcp.union(&other.mcp).filter(|grant| is_in(grant, self) && is_in(grant, other));
        Self { tools: &self.tools & &other.tools, mcp: grants.cloned().collect() }
    }
}

impl Agency {
    /// `agent` as this session: with no right that either lacks, and none to start others.
    pub(crate) fn as_session_of(&self, agent: &Arc<Agent>) -> Self {
        let mut rights = self.rights.shared_with(&agent.rights);
        rights.tools.remove(&Tool::SpawnSession);
        let max_turns = self.max_turns.into_iter().chain(agent.max_turns).min();
        Self {
            agent: Some(agent.clone()),
            level: self.level.min(agent.level),
            rights,
            max_turns,
            ..self.clone()
        }
    }
}
