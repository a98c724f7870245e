//! `{{ name }}` in a step's prose or command, and `$name` in a command.

use super::{conditions::known_start, data::key_of};
use crate::{link::CONTEXT, template::literal};

/// A name that is known, or one in a template that looks as if it were meant to be.
pub enum Mention<'t> {
    Known(&'t str),
    Unknown(&'t str),
}

fn tags(text: &str) -> impl Iterator<Item = (regex::Match<'_>, regex::Match<'_>)> {
    let all = pattern!(r"\{\{-?\s*(\w(?:[\w./-]*\w)?)[^{}\n]*\}\}").captures_iter(text);
    all.filter_map(|found| found.get(0).zip(found.get(1)))
}

fn is_context(word: &str) -> bool {
    word.split_once('.').is_some_and(|(root, _)| CONTEXT.contains(&root))
}

/// `{{ parameters.NAME }}` is `{{ NAME }}`.
fn own_name<'w>(word: &'w str, is_known: &dyn Fn(&str) -> bool) -> Option<(&'w str, usize)> {
    let start =
        ["parameters.", "inputs."].iter().find(|lead| word.starts_with(**lead)).map_or(0, |lead| lead.len());
    let is_hidden =
        start == 0 && ["env.", "run.", "current.", "workflow."].iter().any(|lead| word.starts_with(lead));
    known_start(&word[start..], is_known).filter(|_| !is_hidden).map(|name| (name, start + name.len()))
}

pub fn mentions<'t>(text: &'t str, is_known: &dyn Fn(&str) -> bool) -> Vec<Mention<'t>> {
    let each = tags(text).filter_map(|(_, word)| match own_name(word.as_str(), is_known) {
        Some((name, _)) => Some(Mention::Known(name)),
        None => (!is_context(word.as_str())).then(|| Mention::Unknown(word.as_str())),
    });
    each.collect()
}

/// The names that stand alone in a tag, outside backticks.
pub fn bare_names(text: &str) -> impl Iterator<Item = &str> {
    let all = text
        .contains("{{")
        .then(|| pattern!(r"`[^`]*`|\{\{ *([A-Za-z_][A-Za-z0-9_-]*) *\}\}").captures_iter(text));
    all.into_iter().flatten().filter_map(|found| Some(found.get(1)?.as_str()))
}

/// The names after `$` in a command, and those in its arithmetic.
pub fn variables(command: &str) -> Vec<&str> {
    let uses = pattern!(r"\(\(.*\)\)|\$\{?#?[A-Za-z0-9_]+").find_iter(command);
    let names = uses.flat_map(|found| pattern!(r"[A-Za-z_][A-Za-z0-9_]*").find_iter(found.as_str()));
    names.map(|name| name.as_str()).collect::<indexmap::IndexSet<_>>().into_iter().collect()
}

/// In prose, only a tag with a known name is one. In a command, all of Jinja holds.
pub fn template(text: &str, is_command: bool, is_known: &dyn Fn(&str) -> bool) -> String {
    let between = |text: &str| if is_command { text.to_owned() } else { literal(text) };
    let (mut template, mut at) = (String::new(), 0);
    for (tag, word) in tags(text) {
        let rewritten = match own_name(word.as_str(), is_known) {
            Some((name, length)) => {
                let (before, after) =
                    (&text[tag.start()..word.start()], &text[word.start() + length..tag.end()]);
                // What a failed step has left missing is empty, as in `$name`.
                let or_empty = if is_command && after.trim() == "}}" { " | default('')" } else { "" };
                format!("{before}inputs['{}']{or_empty}{after}", key_of(name))
            }
            None if is_context(word.as_str()) => tag.as_str().to_owned(),
            None => continue,
        };
        template += &(between(&text[at..tag.start()]) + &rewritten);
        at = tag.end();
    }
    template + &between(&text[at..])
}
