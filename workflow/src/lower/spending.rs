//! `budget` and `cache`.

use wf_proto::{Budget, NodeId, Value};

use super::{Lowering, fields::Fields};
use crate::plan::Cache;

impl Lowering {
    pub(super) fn budget(&mut self, fields: &mut Fields<'_>) -> Option<Budget> {
        const EXAMPLE: &str = "write `budget: {usd: 5}` or `budget: {tokens: 100000}`";
        let tree = fields.take("budget")?;
        if tree.entries().is_none_or(<[_]>::is_empty) {
            return self.fail(tree.span, "a budget needs `usd`, `tokens` or both", EXAMPLE);
        }
        self.mapping(tree, "a budget", |this, fields| {
            let usd = fields.take_even_null("usd").and_then(|tree| {
                let dollars = tree.to_value().to_string().parse().map(Some);
                dollars.unwrap_or_else(|help| this.fail(tree.span, "`usd` is no sum of money", help))
            });
            Some(Budget { usd, tokens: this.count(fields, "tokens") })
        })
    }

    /// Its own, or that of the task around it.
    pub(super) fn cache(&mut self, parent: NodeId, fields: &mut Fields<'_>) -> Option<Cache> {
        match fields.take("cache").map(|tree| tree.to_value()) {
            None => self.nodes[parent].cache,
            Some(Value::Bool(is_on)) => Some(if is_on { Cache::Forever } else { Cache::Off }),
            Some(_) => self.duration(fields, "cache").map(Cache::For),
        }
    }
}
