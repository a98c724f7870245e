//! Reading a mapping so that no key goes unnoticed: whatever nobody asked for is an error.

use super::Lowering;
use crate::{
    diagnostic::Diagnostic,
    plan::Name,
    source::Span,
    tree::{Entry, Shape, Tree},
};

/// Keys that are often put on the task itself.
const BELONGS_DEEPER: [(&[&str], &str); 7] = [
    (
        &["command", "parser", "stdin", "env", "working_dir"],
        "in the executor, beside `command` or `template`: `shell: {command: …, parser: json}`",
    ),
    (
        &[
            "template",
            "template_file",
            "model",
            "system_prompt",
            "temperature",
            "max_tokens",
            "output_schema",
        ],
        "under `prompt:`, beside `template`",
    ),
    (&["module", "args"], "under `function:`, beside `module` and `name`"),
    (&["over", "item_var", "index_var"], "under a map's `iterator:`"),
    (&["iterator", "concurrency", "fail_fast"], "on a map, which is a task with a `task:` in it"),
    (&["contract", "format", "partials"], "under `prompt:`"),
    (&["max_attempts"], "under `retry:`"),
];

pub struct Fields<'t> {
    /// "a task"
    pub what: std::borrow::Cow<'static, str>,
    pub span: Span,
    entries: &'t [Entry],
    asked: Vec<&'static str>,
}

/// One of a list of `{name: …}` mappings, or one entry of a mapping from names.
pub struct Named<'t> {
    pub name: Name,
    pub span: Span,
    pub value: &'t Tree,
    /// `value` is a mapping that has the key `name`.
    pub is_listed: bool,
}

impl<'t> Fields<'t> {
    /// A key with no value counts as left out.
    pub fn take(&mut self, key: &'static str) -> Option<&'t Tree> {
        self.take_even_null(key).filter(|value| !value.is_null())
    }

    pub fn take_even_null(&mut self, key: &'static str) -> Option<&'t Tree> {
        self.asked.push(key);
        self.entry(key).map(|entry| &entry.value)
    }

    pub fn entry(&self, key: &str) -> Option<&'t Entry> {
        self.entries.iter().find(|entry| &*entry.key == key)
    }

    /// The entries for those of `keys` that are there, in the file's order.
    pub fn take_any(&mut self, keys: &[&'static str]) -> Vec<&'t Entry> {
        self.asked.extend(keys);
        self.entries.iter().filter(|entry| keys.contains(&&*entry.key)).collect()
    }

    pub fn has_misspelled_key(&self) -> bool {
        self.entries.iter().any(|entry| {
            !self.asked.contains(&&*entry.key)
                && crate::closest(&entry.key, self.asked.iter().copied()).is_some()
        })
    }

    /// After a mistake that makes the other keys meaningless.
    pub fn abandon(&mut self) {
        self.entries = &[];
    }
}

impl Lowering {
    /// Reads a mapping with `read`, then reports the keys that it did not ask for.
    pub(super) fn mapping<'t, T>(
        &mut self,
        tree: &'t Tree,
        what: &'static str,
        read: impl FnOnce(&mut Self, &mut Fields<'t>) -> Option<T>,
    ) -> Option<T> {
        let entries = self.entries(tree, what)?;
        let span = entries.first().map_or(tree.span, |entry| entry.key_span);
        let mut fields = Fields { what: what.into(), span, entries, asked: Vec::with_capacity(24) };
        let value = read(self, &mut fields);
        let what = &*fields.what;
        let unknown = fields.entries.iter().filter(|entry| !fields.asked.contains(&&*entry.key));
        for entry in unknown.filter(|entry| !entry.key.starts_with("x-")) {
            let mut seen = std::collections::HashSet::new();
            let known = fields.asked.iter().copied().filter(|key| seen.insert(*key));
            let diagnostic =
                Diagnostic::error(format!("{what} has no key `{}`", entry.key)).at(entry.key_span);
            let fallback = "remove it, or start its name with `x-` to keep it as a note";
            let misplaced =
                BELONGS_DEEPER.iter().find(|(keys, _)| what == "a task" && keys.contains(&&*entry.key));
            self.diagnostics.push(match misplaced {
                Some((_, home)) => diagnostic.help(format!("`{}` belongs {home}", entry.key)),
                None => diagnostic.suggest(&entry.key, known).or_help(fallback),
            });
        }
        value
    }

    pub(super) fn entries<'t>(&mut self, tree: &'t Tree, what: &str) -> Option<&'t [Entry]> {
        tree.entries().or_else(|| self.wrong_shape(tree, what, "a mapping", "write it as `key: value` lines"))
    }

    pub(super) fn list<'t>(&mut self, tree: &'t Tree, what: &str) -> &'t [Tree] {
        if let Shape::List(items) = &tree.shape {
            return items;
        }
        self.wrong_shape(tree, what, "a list", "start each item with `- `, or write `[a, b]`")
            .unwrap_or_default()
    }

    pub(super) fn wrong_shape<T>(
        &mut self,
        tree: &Tree,
        what: &str,
        expected: &str,
        help: &str,
    ) -> Option<T> {
        self.fail(tree.span, format!("{what} must be {expected}, but this is {}", tree.kind()), help)
    }

    pub(super) fn require<'t>(
        &mut self,
        fields: &mut Fields<'t>,
        key: &'static str,
        example: &str,
    ) -> Option<&'t Tree> {
        let value = fields.take(key);
        value.or_else(|| {
            self.fail(
                fields.span,
                format!("{} needs `{key}`", fields.what),
                format!("add `{key}: {example}`"),
            )
        })
    }

    /// At most one of `entries` may be there.
    pub(super) fn only_one<'t>(&mut self, entries: &[&'t Entry]) -> Option<&'t Entry> {
        if let [first, second, ..] = entries {
            let message = format!("`{}` and `{}` exclude each other", first.key, second.key);
            self.fail::<()>(second.key_span, message, "keep one of them");
        }
        entries.first().copied()
    }

    /// The declarations of a list or of a mapping, without those whose name was taken before.
    pub(super) fn named<'t>(&mut self, tree: Option<&'t Tree>, what: &'static str) -> Vec<Named<'t>> {
        let mut all: indexmap::IndexMap<Name, Named<'t>> = indexmap::IndexMap::new();
        let Some(tree) = tree else { return Vec::new() };
        if let Some(entries) = tree.entries() {
            let named = |entry: &'t Entry| Named {
                name: entry.key.clone(),
                span: entry.key_span,
                value: &entry.value,
                is_listed: false,
            };
            return entries.iter().map(named).collect();
        }
        for value in self.list(tree, &format!("`{what}s`")) {
            let Some(name_tree) = value.get("name") else {
                self.fail::<()>(
                    value.span,
                    format!("this {what} has no `name`"),
                    "write it as `- name: NAME`",
                );
                continue;
            };
            let Some(name) = self.text(name_tree, "a name") else { continue };
            if all.contains_key(&name) {
                self.fail::<()>(
                    name_tree.span,
                    format!("the {what} `{name}` is declared twice"),
                    "rename one of them",
                );
            } else {
                all.insert(name.clone(), Named { name, span: name_tree.span, value, is_listed: true });
            }
        }
        all.into_values().collect()
    }
}
