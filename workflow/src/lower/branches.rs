//! `conditional` and `parallel`

use wf_proto::NodeId;

use super::{At, Lowering, Role, fields::Fields, scalars::one_or_many};
use crate::{
    plan::{Branch, Join},
    tree::Tree,
};

impl Lowering {
    fn branches<'t>(&mut self, fields: &mut Fields<'t>, example: &str) -> Option<&'t [Tree]> {
        let tree = self.require(fields, "branches", example)?;
        Some(one_or_many(Some(tree)))
            .filter(|branches| !branches.is_empty())
            .or_else(|| self.fail(tree.span, "there are no branches", format!("write `branches: {example}`")))
    }

    pub(super) fn conditional(&mut self, at: At, fields: &mut Fields<'_>) -> Option<Vec<Branch>> {
        let mut has_default = false;
        let mut branch = |this: &mut Self, fields: &mut Fields<'_>| {
            let when = match (fields.take("when"), this.flag(fields, "default") == Some(true)) {
                (Some(when), false) => this.expression(at, when).map(Some),
                (None, true) if !std::mem::replace(&mut has_default, true) => Some(None),
                (None, true) => {
                    this.fail(fields.span, "there is a default branch already", "keep one of them")
                }
                _ => this.fail(
                    fields.span,
                    "a branch needs either `when` or `default: true`",
                    "give it one of the two",
                ),
            };
            let targets = one_or_many(this.require(fields, "then", "ID"));
            let targets =
                targets.iter().filter_map(|target| this.refer(at.0, Role::Target, target)).collect();
            Some(Branch { when: when?, targets })
        };
        let trees = self.branches(fields, "[{when: CONDITION, then: ID}]")?;
        let branches: Vec<Option<Branch>> =
            trees.iter().map(|tree| self.mapping(tree, "a branch", &mut branch)).collect();
        branches.into_iter().collect()
    }

    /// `link` fills in the branches.
    pub(super) fn parallel(&mut self, node: NodeId, fields: &mut Fields<'_>) -> Option<Join> {
        let join = fields.take("join");
        let trees = self.branches(fields, "[{task_ref: ID}]")?;
        for tree in trees {
            self.refer(node, Role::Branch, tree);
        }
        let Some(join) = join else { return Some(Join::default()) };
        self.mapping(join, "`join`", |this, fields| {
            this.nodes[node].timeout = this.timeout(fields).into_iter().chain(this.nodes[node].timeout).min();
            let n: Option<usize> = this.count(fields, "n");
            let strategies = ["all", "any", "n_of_m"].map(|strategy| (strategy, strategy));
            let strategy =
                fields.take("strategy").map_or(Some(if n.is_some() { "n_of_m" } else { "all" }), |tree| {
                    this.choice(tree, "a join strategy", &strategies)
                })?;
            let span = fields.take("n").map_or(fields.span, |n| n.span);
            let enough = match (strategy, n) {
                ("n_of_m", Some(n)) if n <= trees.len() => Some(n),
                ("n_of_m", _) => {
                    return this.fail(
                        span,
                        format!("`n_of_m` needs an `n` from 1 to {}, the number of branches", trees.len()),
                        "correct `n`",
                    );
                }
                (_, Some(_)) => {
                    return this.fail(
                        span,
                        format!("`n` means nothing to `{strategy}`"),
                        "remove it, or use `n_of_m`",
                    );
                }
                _ => (strategy == "any").then_some(1),
            };
            Some(Join { branches: Vec::new(), enough })
        })
    }
}
