//! `worktree` and `merge`: a task that works on a branch of its own.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use wf_proto::{NodeId, Packed};

use super::{Called, Local, Name, Node, Plan};
use crate::{Template, Templated};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Worktree {
    pub merge: Option<Merge>,
}

/// None of this is in the task's fingerprint, so that an edit to it repeats only the landing.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Merge {
    pub into: Option<Templated>,
    pub remote: Option<Templated>,
    pub check: Option<Template>,
    pub on_conflict: Option<NodeId>,
    /// Its check starts once fewer changesets than this are ahead of it.
    pub checks_at_once: usize,
    /// Those that nothing else in the task reads.
    pub parameters: BTreeSet<Name>,
}

/// The submitter's.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Repository {
    /// Tells this clone from all others.
    pub id: u64,
    pub folder: String,
    /// The one that was checked out at the submit.
    pub branch: Option<String>,
}

impl Worktree {
    /// The output that tells of the task's branch.
    pub const OUTPUT: &str = "changeset";
    pub const OUTPUT_FIELDS: [&str; 5] = ["branch", "base", "commit", "files", "landed"];
    /// What an `on_conflict` task sees.
    pub const CONFLICT: &str = "conflict";
    pub const CONFLICT_FIELDS: [&str; 4] = ["files", "into", "task", "title"];
}

impl Merge {
    pub const USUAL_CHECKS_AT_ONCE: usize = 8;
    pub const MOST_CHECKS_AT_ONCE: usize = 64;
}

impl Node {
    pub fn merge(&self) -> Option<&Merge> {
        self.worktree.as_ref()?.merge.as_ref()
    }

    pub fn on_conflict(&self) -> Option<NodeId> {
        self.merge()?.on_conflict
    }

    /// Those of its `calls` that its result may rest on.
    pub fn tools(&self) -> impl Iterator<Item = NodeId> {
        self.calls.iter().copied().filter(|&task| Some(task) != self.on_conflict())
    }

    pub fn reads_only_to_merge(&self, parameter: &str) -> bool {
        self.merge().is_some_and(|merge| merge.parameters.contains(parameter))
    }

    /// Of the task's scope, what its work rests on: neither what only `merge` reads, nor the error of its last attempt.
    pub fn given_in(&self, mut scope: Packed) -> Packed {
        let (Some(_), Packed::Object(parts)) = (&self.worktree, &mut scope) else { return scope };
        parts.retain_mut(|(part, fields)| {
            let Packed::Object(fields) = fields else { return true };
            fields.retain(|(name, _)| match &**part {
                "parameters" => !self.reads_only_to_merge(name),
                "locals" => self.reads.start.locals.get(name) != Some(&Local::Error),
                _ => true,
            });
            !fields.is_empty()
        });
        scope
    }
}

impl Plan {
    /// Whether the task is another's `on_conflict`.
    pub fn mends_conflicts(&self, task: NodeId) -> bool {
        let Some(Called::Tool { callers, .. }) = &self.nodes[task].called else { return false };
        callers.iter().any(|&caller| self.nodes[caller].on_conflict() == Some(task))
    }
}
