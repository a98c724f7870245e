//! `map`

use super::{At, Lowering, fields::Fields};
use crate::plan::Map;

impl Lowering {
    pub(super) fn map(&mut self, at: At, fields: &mut Fields<'_>) -> Option<Map> {
        let mut map = Map {
            item_var: "item".into(),
            concurrency: self.count(fields, "concurrency"),
            fail_fast: self.flag(fields, "fail_fast").unwrap_or(false),
            ..Map::default()
        };
        let iterator = fields.take("iterator");
        if let Some(iterator) = iterator {
            self.mapping(iterator, "an iterator", |this, fields| {
                map.over = fields.take("over").and_then(|over| this.expression(at, over));
                map.item_var = this.text_field(fields, "item_var").unwrap_or(map.item_var.clone());
                map.index_var = this.text_field(fields, "index_var");
                if map.index_var.as_ref() == Some(&map.item_var) {
                    this.fail::<()>(
                        fields.span,
                        "the item and its index have the same name",
                        "rename one of them",
                    );
                }
                this.refuse_unavailable(fields, &["accumulator"]);
                Some(())
            });
        }
        if iterator.and_then(|iterator| iterator.get("over")).is_none() && self.nodes[at.0].inputs.is_empty()
        {
            let help = "give it a list as its first input, or add `iterator: {over: EXPRESSION}`";
            self.fail::<()>(self.notes[at.0].span, "this map has nothing to go over", help);
        }
        let body = self.require(fields, "task", "{shell: …}")?;
        map.task = self.task(body, at.0, false)?;
        Some(map)
    }
}
