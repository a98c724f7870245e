//! Words, numbers, flags, durations and sizes.

use std::time::Duration;

use wf_proto::Value;

use super::{Lowering, fields::Fields};
use crate::{
    diagnostic::Diagnostic,
    kinds::parse_duration,
    plan::Name,
    tree::{Shape, Tree},
};

impl Lowering {
    /// Where text is expected, `007` and `true` are the text that was typed.
    pub(super) fn text(&mut self, tree: &Tree, what: &str) -> Option<Name> {
        match &tree.shape {
            Shape::Scalar(Value::Text(text)) => Some(text.clone()),
            Shape::Scalar(Value::Bool(_) | Value::Number(_)) => {
                Some(self.diagnostics.sources.text(tree.span).into())
            }
            _ => self.wrong_shape(tree, what, "text", "if it is meant as text, put quotes around it"),
        }
    }

    pub(super) fn text_field(&mut self, fields: &mut Fields<'_>, key: &'static str) -> Option<Name> {
        self.text(fields.take(key)?, &format!("`{key}`"))
    }

    pub(super) fn flag(&mut self, fields: &mut Fields<'_>, key: &'static str) -> Option<bool> {
        let tree = fields.take(key)?;
        match tree.shape {
            Shape::Scalar(Value::Bool(flag)) => Some(flag),
            _ => self.wrong_shape(
                tree,
                &format!("`{key}`"),
                "true or false",
                "write `true` or `false`, without quotes",
            ),
        }
    }

    /// A whole number from 1.
    pub(super) fn count<T: TryFrom<u64>>(&mut self, fields: &mut Fields<'_>, key: &'static str) -> Option<T> {
        let tree = fields.take(key)?;
        let count =
            tree.to_value().as_u64().filter(|&count| count > 0).and_then(|count| count.try_into().ok());
        count.or_else(|| {
            self.fail(
                tree.span,
                format!("`{key}` must be a whole number, 1 or more"),
                format!("for example `{key}: 3`"),
            )
        })
    }

    pub(super) fn duration(&mut self, fields: &mut Fields<'_>, key: &'static str) -> Option<Duration> {
        let tree = fields.take(key)?;
        let text = tree.to_value().to_string();
        parse_duration(&text).or_else(|| {
            self.fail(
                tree.span,
                format!("`{text}` is not a duration"),
                "write `500ms`, `30s`, `5m`, `1h30m`, or a number of seconds",
            )
        })
    }

    pub(super) fn size(&mut self, fields: &mut Fields<'_>, key: &'static str) -> Option<u64> {
        let tree = fields.take(key)?;
        let text = tree.to_value().to_string();
        let size = text.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64());
        size.or_else(|| {
            self.fail(
                tree.span,
                format!("`{text}` is not a size"),
                "write a number of bytes, `500KB` or `10MiB`",
            )
        })
    }

    pub(super) fn choice<T: Copy>(&mut self, tree: &Tree, what: &str, choices: &[(&str, T)]) -> Option<T> {
        let word = self.text(tree, what)?;
        let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&word));
        chosen.map(|(_, choice)| *choice).or_else(|| {
            let diagnostic = Diagnostic::error(format!("`{word}` is not {what}")).at(tree.span);
            self.report(diagnostic.suggest(&word, choices.iter().map(|(name, _)| *name)))
        })
    }
}

/// The items of a list, or a lone value as its only item.
pub fn one_or_many(tree: Option<&Tree>) -> &[Tree] {
    match tree {
        Some(Tree { shape: Shape::List(items), .. }) => items,
        Some(single) => std::slice::from_ref(single),
        None => &[],
    }
}
