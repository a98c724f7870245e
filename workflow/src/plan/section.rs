//! What a task is in the Markdown document or graph package that it was made from.

use serde::{Deserialize, Serialize};

use super::Name;

/// What the command line has said about loading the workflow. A reload keeps it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Choices {
    /// For the steps whose agent is not named, or not defined.
    pub default_agent: Option<String>,
    /// One of a package's.
    pub workflow: Option<String>,
    pub has_no_markers: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Section {
    pub role: SectionRole,
    pub title: String,
    /// The name in its sessions.
    pub phase: String,
    /// The titles of the headings around it, outermost first.
    pub groups: Vec<String>,
    /// Its markers go under the heading of that name that has so many namesakes before it.
    pub heading: Option<(String, usize)>,
    pub agent: Option<String>,
    /// The agent that stands in for that one.
    pub ran_as: Option<String>,
    pub channel: Option<String>,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    /// Its failure halts the run.
    pub is_critical: bool,
    /// Its failure is tolerated, even if its fallback fails too.
    pub is_optional: bool,
    /// It stays failed after its fallback, which does not give its outputs.
    pub keeps_failure: bool,
    /// The task whose box a diagram shows for it.
    pub part_of: Option<Name>,
    /// The tasks that a diagram shows arrows from, each with its label.
    pub arrows: Vec<(Name, String)>,
    /// The same for the tasks that its branches lead to.
    pub branches: Vec<(Name, String)>,
    /// For each of its state's transitions. One that is `None` is not drawn.
    pub ways: Vec<Option<String>>,
    /// The error of a machine that has taken its most steps.
    pub bound: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SectionRole {
    #[default]
    Work,
    Gate,
    Decision,
    /// It only serves others, and has a session only if it fails by itself.
    Plumbing,
}

impl Choices {
    /// These, and for what they leave open those of an `earlier` load.
    #[must_use]
    pub fn or(&self, earlier: &Self) -> Self {
        Self {
            default_agent: self.default_agent.clone().or(earlier.default_agent.clone()),
            workflow: self.workflow.clone().or(earlier.workflow.clone()),
            has_no_markers: self.has_no_markers || earlier.has_no_markers,
        }
    }
}
