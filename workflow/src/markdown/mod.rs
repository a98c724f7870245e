//! Workflows that are written as Markdown, and the session markers in them.
//!
//! `outline` finds the headings, `steps` reads the work under them, `control` and `wiring` resolve their names,
//! `order` settles what waits for what, and `tasks` writes all that down as the tree of a YAML workflow.

mod arrows;
mod conditions;
mod control;
mod data;
mod decisions;
mod executors;
mod flows;
mod front_matter;
mod heading;
mod links;
mod loops;
pub mod markers;
mod mentions;
mod order;
mod outline;
mod prose;
mod requirements;
mod script;
mod spec_blocks;
mod steps;
mod targets;
mod tasks;
mod wiring;

use std::path::Path;

pub(crate) use self::outline::{has_open_front_matter, split_front_matter};
use self::{front_matter::FrontMatter, outline::Outline};
pub use self::{heading::plain, outline::unclosed_comment, requirements::Spec};
use crate::{diagnostic::Diagnostic, lower::Lowering, source::Span, tree::Tree};

pub fn is_markdown(file: &Path) -> bool {
    file.extension().is_some_and(|end| end.eq_ignore_ascii_case("md") || end.eq_ignore_ascii_case("markdown"))
}

/// The file being read. What is read from it stays a slice of its text, and so knows its place.
struct Document<'t> {
    file: &'t Path,
    text: &'t str,
    whole: Span,
    lowering: &'t mut Lowering,
}

impl Document<'_> {
    fn span(&self, slice: &str) -> Span {
        self.whole.of_slice(self.text, slice)
    }

    fn report(&mut self, place: &str, diagnostic: Diagnostic) {
        let span = self.span(place);
        self.lowering.diagnostics.push(diagnostic.at(span));
    }

    fn fail(&mut self, place: &str, message: impl Into<String>, help: impl Into<String>) {
        self.report(place, Diagnostic::error(message).help(help));
    }

    fn warn(&mut self, place: &str, message: impl Into<String>, help: impl Into<String>) {
        self.report(place, Diagnostic::warning(message).help(help));
    }

    fn folder(&self) -> &Path {
        crate::library::templates::working_folder(self.file)
    }
}

pub(crate) fn translate(lowering: &mut Lowering, file: &Path, named_at: Option<Span>) -> Option<Tree> {
    let whole = lowering.read_file(file, named_at)?;
    let text = lowering.diagnostics.sources.text(whole).to_owned();
    let (mut document, outline) = (Document { file, text: &text, whole, lowering }, Outline::of(&text));
    if text.contains('\r') && !text.contains('\n') {
        document.fail(&text[..0], "the lines of this file end with CR alone", "save it with LF or CRLF");
        return None;
    }
    markers::read_all(&outline).1.into_iter().for_each(|problem| {
        document.warn(
            problem.place,
            problem.message,
            "the workflow runs all the same; mend the marker, or remove it",
        )
    });
    if let Some(fence) = outline.unclosed_fence {
        document.fail(
            fence,
            "this fence is never closed, and hides the headings after it",
            "close it with a line of ```",
        );
    }
    if let Some(comment) = unclosed_comment(&text) {
        document.fail(
            comment,
            "this comment is not closed, and hides what follows it",
            "close it with `-->`",
        );
    }
    for line in outline.misspelled_gates() {
        let help =
            "write `> [!gate]` with plain spaces and no indent, or put it in backticks if it is only text";
        document.fail(line, "this is not read as a gate, so the step would run unasked", help);
    }
    if has_open_front_matter(&text) {
        document.fail(&text[..0], "this front matter is never closed", "end it with a line of `---`");
    }
    let front = FrontMatter::read(&mut document, outline.front_matter);
    let mut script = steps::read(&mut document, &outline, outline.is_later_dialect());
    if script.steps.is_empty() {
        let help = "a step is a heading such as `## Summarize`, with its prompt below";
        document.fail(&text[..0], format!("{} has no steps", file.display()), help);
        return None;
    } else if let Err(refusal) = wf_proto::limits::TASKS.check(script.steps.len()) {
        document.fail(&text[..0], refusal.message, "split the workflow");
        return None;
    }
    links::resolve(&mut document, &mut script.steps);
    let control = control::resolve(&mut document, &mut script, &front);
    let mut wiring = wiring::connect(&mut document, &mut script, &control, &front);
    let order = order::settle(&script, &control, &mut wiring);
    Some(tasks::workflow(&mut document, &script, &control, &wiring, &order, &front))
}
