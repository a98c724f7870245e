//! Agent definitions: Markdown files whose front matter says what the agent may do.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use wf_proto::limits;

use super::{Library, files_under, front_matter::Document};
use crate::{
    plan::{Agent, McpGrant, Rights, Tool, ToolLevel},
    read_text,
};

const PROJECT_FOLDERS: [&str; 3] = [".wf/agents", ".tavern/agents", ".claude/agents"];
const BUILT_IN: [(&str, &str); 8] = [
    ("architect", include_str!("agents/architect.md")),
    ("codebase-analyzer", include_str!("agents/codebase-analyzer.md")),
    ("codebase-locator", include_str!("agents/codebase-locator.md")),
    ("codebase-pattern-finder", include_str!("agents/codebase-pattern-finder.md")),
    ("planner", include_str!("agents/planner.md")),
    ("researcher", include_str!("agents/researcher.md")),
    ("reviewer", include_str!("agents/reviewer.md")),
    ("tester", include_str!("agents/tester.md")),
];

pub struct AgentFile {
    pub agent: Arc<Agent>,
    /// `None` if it is built in.
    pub path: Option<PathBuf>,
    /// The file's name, which finds the agent too.
    stem: String,
    pub tags: Vec<String>,
    /// What it asks for and does not get, each with the reason.
    pub withheld: Vec<String>,
}

#[derive(Default)]
pub struct Agents {
    /// One for each name: from the project, else from the user's folders, else built in.
    pub all: Vec<AgentFile>,
    /// With the reason.
    pub unreadable: Vec<(PathBuf, String)>,
}

fn stem_of(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().trim_end_matches(".agent").to_owned()
}

impl Agents {
    pub fn load(root: &Path, library: &Library) -> Self {
        let mut agents = Self::default();
        let folders =
            PROJECT_FOLDERS.iter().map(|folder| root.join(folder)).chain(library.agent_folders.clone());
        let files = folders.flat_map(|folder| files_under(&folder, &["md"]));
        for path in files.filter(|path| !stem_of(path).eq_ignore_ascii_case("readme")) {
            match read_text(&path, &limits::FILE_BYTES) {
                Ok(text) if text.trim().is_empty() => agents.unreadable.push((path, "it is empty".into())),
                Ok(text) => agents.all.push(AgentFile::parse(stem_of(&path), &text, Some(path), library)),
                Err(cause) => agents.unreadable.push((path, cause)),
            }
        }
        // A file that cannot be read still hides the built-in agent that it is meant to replace.
        let built_in = BUILT_IN.into_iter().filter(|(name, _)| agents.why_unreadable(name).is_none());
        let built_in: Vec<_> =
            built_in.map(|(name, text)| AgentFile::parse(name.into(), text, None, library)).collect();
        agents.all.extend(built_in);
        let mut seen = std::collections::HashSet::new();
        agents.all.retain(|file| seen.insert(file.agent.name.to_lowercase()));
        agents
    }

    fn why_unreadable(&self, name: &str) -> Option<String> {
        let (path, cause) =
            self.unreadable.iter().find(|(path, _)| stem_of(path).eq_ignore_ascii_case(name))?;
        Some(format!("cannot read {}: {cause}", path.display()))
    }

    /// The error has the cause and the fix.
    pub fn find(&self, name: &str) -> Result<&AgentFile, (String, String)> {
        let by_name = self.all.iter().find(|file| file.agent.name.eq_ignore_ascii_case(name));
        by_name.or_else(|| self.all.iter().find(|file| file.stem.eq_ignore_ascii_case(name))).ok_or_else(
            || {
                let near = crate::closest(name, self.all.iter().map(|file| file.agent.name.as_str()));
                let usual = format!("`wf agents list` shows them; a new one goes in .wf/agents/{name}.md");
                let help = self.why_unreadable(name).or(near.map(|near| format!("did you mean `{near}`?")));
                (format!("no agent is named `{name}`"), help.unwrap_or(usual))
            },
        )
    }
}

impl AgentFile {
    fn parse(stem: String, text: &str, path: Option<PathBuf>, library: &Library) -> Self {
        let (document, mut withheld) = (Document::parse(text), Vec::new());
        let ceiling = document.text("tool_level").map(|word| {
            let is_meant =
                |(name, _): &(&str, ToolLevel)| word.replace(['-', '_', ' '], "").eq_ignore_ascii_case(name);
            ToolLevel::ALL.into_iter().find(is_meant).map(|(_, level)| level).unwrap_or_else(|| {
                withheld.push(format!("`{word}` is no level, so it is readonly"));
                ToolLevel::Readonly
            })
        });
        let mut rights = match document.words("tools") {
            Some(names) => listed_rights(&names, ceiling, library, &mut withheld),
            None => Rights { tools: ceiling.unwrap_or_default().tools(), ..Rights::default() },
        };
        // A tool that is forbidden in part, as in `Bash(rm *)`, can only be taken away whole.
        for name in document.words("disallowed_tools").unwrap_or_default() {
            withheld.extend(
                name.contains('(')
                    .then(|| format!("wf cannot forbid just `{name}`, so it forbids the whole tool")),
            );
            let name = name.split('(').next().unwrap_or_default();
            rights.tools.retain(|tool| !Tool::meant_by(name).contains(tool));
            if let Some(McpGrant { server, tool }) = McpGrant::parse(name) {
                rights.mcp.retain(|grant| {
                    !(grant.server == server && (tool.is_none() || grant.covers(&server, tool.as_deref())))
                });
            }
        }
        let agent = Agent {
            name: document.text("name").unwrap_or_else(|| stem.clone()),
            description: document.text("description").unwrap_or_default(),
            model: document.text("model").filter(|model| !model.eq_ignore_ascii_case("inherit")),
            level: ceiling.unwrap_or(rights.level()),
            rights,
            max_turns: document
                .text("max_turns")
                .and_then(|turns| turns.parse().ok())
                .filter(|turns| *turns > 0),
            instructions: document.body.clone(),
            file_limits: Default::default(),
        };
        if let Some(unknown) = agent.model.as_ref().filter(|_| library.models.name_for(&agent).is_none()) {
            withheld.push(format!("`{unknown}` is no model or alias, so it uses the run's"));
        }
        Self { agent: agent.into(), path, stem, tags: document.words("tags").unwrap_or_default(), withheld }
    }
}

fn listed_rights(
    names: &[String],
    ceiling: Option<ToolLevel>,
    library: &Library,
    withheld: &mut Vec<String>,
) -> Rights {
    let (mut rights, mut unknown, mut above) = (Rights::default(), Vec::new(), Vec::new());
    for name in names {
        let meant = Tool::meant_by(name);
        let allowed: Vec<_> =
            meant.iter().filter(|tool| ceiling.is_none_or(|level| tool.level() <= level)).collect();
        match McpGrant::parse(name).filter(|grant| library.mcp.contains_key(&grant.server)) {
            Some(grant) => _ = rights.mcp.insert(grant),
            None if meant.is_empty() => unknown.push(name.as_str()),
            None if allowed.is_empty() => above.push(name.as_str()),
            None => rights.tools.extend(allowed),
        }
    }
    for (names, cause) in
        [(unknown, "neither wf nor an MCP server in wf.toml has"), (above, "its level does not allow")]
    {
        withheld.extend((!names.is_empty()).then(|| format!("{cause} `{}`", names.join("`, `"))));
    }
    rights
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> Arc<Agent> {
        AgentFile::parse("file".into(), text, None, &Library::default()).agent
    }

    #[test]
    fn front_matter_is_read_as_people_write_it() {
        for text in [
            "---\nname: a\ntools: Read, Bash\n---\nUse {{ this }}.",
            "\n---\r\nName: a\r\ndescription: When: never\r\n  user: hi\r\ntools:\r\n  - read\r\n  - shell\r\n------\r\n\r\nUse {{ this }}.\r\n",
            "---\rname: a\rtools: Read, Bash\r---\rUse {{ this }}.",
            "<!-- ours -->\n# Title\n\n---\nname: a\ntools: Read, Bash\n---\nUse {{ this }}.",
            "--- \nname: 'a'\ntools: [Read, \"Bash\", WebFetch\n\nUse {{ this }}.",
            "---\nname: a\ntools: {read: true, bash: true, write: false}\nname: b\n---\nUse {{ this }}.",
            "---\nname: a\ntools: Read Bash Edit\ndisallowedTools: Edit(secrets/*)\n---\nUse {{ this }}.",
        ] {
            let agent = parsed(text);
            assert_eq!((&*agent.name, &*agent.instructions), ("a", "Use {{ this }}."), "{text}");
            assert_eq!(
                (agent.rights.names(), agent.level),
                (vec!["read".into(), "shell".into()], ToolLevel::Minimal),
                "{text}"
            );
        }
    }

    #[test]
    fn rules_below_a_title_stay_in_the_text() {
        let text = "# Title\n---\nRole: critic\n---\nBe brief.";
        assert_eq!(parsed(text).instructions, text);
    }

    #[test]
    fn what_is_unclear_gives_fewer_rights() {
        for (head, tools) in [
            ("", "read glob grep thoughts"),
            ("tool_level: lisp-developer", "read glob grep thoughts"),
            ("tool_level: Read-Only\ntools: Read, Write", "read"),
            ("tools: Read, Bash(git diff, bash x)", "read"),
            ("tools: []", ""),
        ] {
            let agent = parsed(&format!("---\n{head}\n---\n"));
            assert_eq!(
                (&*agent.name, agent.level, agent.rights.names().join(" ")),
                ("file", ToolLevel::Readonly, tools.into())
            );
        }
    }

    #[test]
    fn no_damage_to_a_file_lifts_it_above_its_level() {
        let pieces = [
            "---\n",
            "\n",
            ": ",
            "tools: *\n",
            "é",
            "- ",
            "[",
            "(",
            "\"",
            "&a ",
            "|\n",
            "  ",
            "name:",
            "\r\n",
            "Bash",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let damage: String =
                (0..random.usize(..12)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let agent = parsed(&format!("---\ntool_level: planner\n{damage}\n---\nBody"));
            assert!(agent.rights.level() <= ToolLevel::Planner, "{damage:?}");
        }
    }
}
