//! The steps that arrows point at, by their names.

use std::ops::Range;

use super::{Document, arrows, heading::plain, script::Script};
use crate::diagnostic::Diagnostic;

/// `None` if no heading has the name.
pub fn named(script: &Script<'_>, name: &str, from: usize) -> Option<Result<Range<usize>, Diagnostic>> {
    Some(match &script.headings.get(&plain(name))?[..] {
        [(_, only)] => Ok(only.clone()),
        several => {
            let is_sibling = |(_, steps): &&(String, Range<usize>)| {
                script.steps[steps.start].shared.groups == script.steps[from].shared.groups
            };
            match several.iter().filter(is_sibling).collect::<Vec<_>>()[..] {
                [(_, only)] => Ok(only.clone()),
                _ => {
                    Err(Diagnostic::error(format!("several steps are named `{name}`"))
                        .help("rename one of them"))
                }
            }
        }
    })
}

fn missing(document: &Document<'_>, script: &Script<'_>, name: &str) -> Diagnostic {
    let known = script.headings.values().flatten().map(|(name, _)| name.as_str());
    let near = crate::closest(name, known.filter(|_| !document.lowering.diagnostics.is_full()));
    let help = match near {
        Some(near) => format!("did you mean `{near}`?"),
        None if name.contains("[[") => {
            "put the link under a heading of its own, and name that here".to_owned()
        }
        None => format!("add a heading `## {name}`; an arrow in backticks is only text"),
    };
    Diagnostic::error(format!("no step is named `{name}`")).help(help)
}

/// Without the words that lead to a step's name, and with those.
pub fn bare(target: &str) -> (&str, String) {
    let target = arrows::before_remark(target).trim_matches(['*', '`', '"']);
    let lead = pattern!(
        r"(?i)^(?:then +)?(?:(?:proceed|go|continue|move|jump|return|skip|go back|back)(?: on)? +(?:to|with)|goto|run|repeat) +(?:the +)?(?:step +)??"
    );
    let (lead, name) = target.split_at(lead.find(target).map_or(0, |lead| lead.end()));
    (name.trim_matches(['*', '`', '"']), lead.to_lowercase())
}

/// The one step or group that `target` must name.
pub fn required(
    document: &mut Document<'_>,
    script: &Script<'_>,
    target: &str,
    from: usize,
) -> Option<Range<usize>> {
    let name = bare(target).0;
    let found = named(script, target, from).or_else(|| named(script, name, from));
    found
        .unwrap_or_else(|| Err(missing(document, script, name)))
        .map_err(|error| document.report(name, error))
        .ok()
}
