//! `worktree` and `merge`.

use wf_proto::{NodeId, Value};

use super::{At, Lowering, Role, Stage, fields::Fields};
use crate::{
    Templated,
    kinds::OutputKind,
    plan::{Cache, Merge, Worktree},
    tree::Tree,
};

impl Lowering {
    pub(super) fn worktree(&mut self, node: NodeId, fields: &mut Fields<'_>) -> Option<Worktree> {
        let wanted = self.flag(fields, "worktree");
        let merge = fields.take_even_null("merge").filter(|tree| tree.to_value() != Value::Bool(false));
        let span = match (merge, wanted) {
            (Some(_), _) => fields.entry("merge")?.key_span,
            (None, Some(true)) => fields.entry("worktree")?.key_span,
            _ => return None,
        };
        let merge = merge.and_then(|tree| self.merge(node, tree));
        let task = &self.nodes[node];
        let is_cached = fields.entry("cache").is_some() && task.cache != Some(Cache::Off);
        let (cause, help) = match task.kind() {
            _ if self.notes[node].broken => return None,
            _ if wanted == Some(false) => ("`merge` needs a worktree".into(), "remove `worktree: false`"),
            kind if task.step().is_none() => (
                format!("a {kind} runs nothing by itself, so it has no worktree"),
                "move this to each task in it that changes files",
            ),
            _ if is_cached && task.prompt().is_none_or(|prompt| prompt.agency.is_none()) => {
                ("the cache would not bring back what this task changes".into(), "remove `cache`")
            }
            _ if task.has_output(OutputKind::GitChange) => (
                "wf commits for a task in a worktree, so it has no `git_change`".into(),
                "move that output to a task after this one",
            ),
            _ if task.streams() => {
                ("an `on_chunk` could not see this worktree".into(), "use a map over the stream's value")
            }
            _ if task.outputs.iter().any(|output| &*output.name == Worktree::OUTPUT) => {
                ("a task in a worktree has the output `changeset` already".into(), "rename your own")
            }
            _ => return Some(Worktree { merge }),
        };
        self.fail(span, cause, help)
    }

    fn merge(&mut self, node: NodeId, tree: &Tree) -> Option<Merge> {
        let usual = Merge {
            into: None,
            remote: None,
            check: None,
            on_conflict: None,
            checks_at_once: 1,
            parameters: Default::default(),
        };
        if tree.to_value() == Value::Bool(true) {
            return Some(usual);
        } else if tree.entries().is_none() {
            let help = "write `merge: {into: main, check: make test}`, or `merge: true`";
            return self.wrong_shape(tree, "`merge`", "a mapping", help);
        }
        let at = At(node, Stage::Merge);
        self.mapping(tree, "`merge`", |this, fields| {
            let (into, remote) = (this.git_name(at, fields, "into"), this.git_name(at, fields, "remote"));
            let check = fields.take("check").and_then(|tree| this.inline_template(at, tree, true));
            if let Some(task) = fields.take("on_conflict").filter(|tree| tree.as_str() != Some("fail")) {
                this.refer(node, Role::OnConflict, task);
            }
            let at_once = this.count(fields, "checks_at_once");
            let checks_at_once = match (at_once, fields.entry("check").is_some()) {
                (None, has_check) => [1, Merge::USUAL_CHECKS_AT_ONCE][usize::from(has_check)],
                (Some(count), true) if count <= Merge::MOST_CHECKS_AT_ONCE => count,
                (_, has_check) => {
                    let (span, most) = (fields.entry("checks_at_once")?.key_span, Merge::MOST_CHECKS_AT_ONCE);
                    return match has_check {
                        true => this.fail(span, format!("at most {most} checks run at once"), "lower it"),
                        false => this.fail(span, "there is no `check` to run", "add one, or remove this"),
                    };
                }
            };
            Some(Merge { into, remote, check, checks_at_once, ..usual })
        })
    }

    fn git_name(&mut self, at: At, fields: &mut Fields<'_>, key: &'static str) -> Option<Templated> {
        let tree = fields.take(key)?;
        let name = self.text(tree, &format!("`{key}`"))?;
        let login = name.split_once("://").and_then(|(_, rest)| rest.split_once('@')).map(|(user, _)| user);
        if login
            .is_some_and(|login| !login.contains("{{") && (login.contains(':') || name.starts_with("http")))
        {
            let help = "name a remote, and let git's credential helper or ssh log in";
            return self.fail(tree.span, "this URL would be stored with the run, login and all", help);
        }
        self.templated_text(at, tree)
    }
}
