//! `[[Other Workflow]]`: finding its file, and matching the step's data with its parameters and outputs.

use std::path::{Path, PathBuf};

use wf_proto::limits;

use super::{
    Document, arrows,
    data::{Datum, key_of},
    heading::plain,
    is_markdown,
    outline::Outline,
    script::{Step, Work},
};
use crate::{diagnostic::Diagnostic, lower::LIBRARY, package, tree::Tree};

#[derive(Default, Clone)]
pub struct Link<'t> {
    pub name: &'t str,
    /// `(name: value, …)`, without the brackets.
    arguments: Option<&'t str>,
    /// From the document's folder. `None` if it cannot be read.
    pub file: Option<PathBuf>,
    /// Each parameter's name, and whether it is required.
    pub parameters: Vec<(String, bool)>,
    pub outputs: Vec<String>,
    pub given: Vec<(String, Tree)>,
}

fn first(text: &str) -> Option<(Link<'_>, usize)> {
    let found = pattern!(r"`[^`]*`|\[\[(?<name>[^\]|]+)(?:\|[^\]]*)?\]\](?:\((?<arguments>[^)]*)\))?")
        .captures_iter(text)
        .find(|found| found.name("name").is_some())?;
    let (name, arguments) =
        (found.name("name")?.as_str().trim(), found.name("arguments").map(|all| all.as_str()));
    Some((Link { name, arguments, ..Link::default() }, found.get(0)?.start()))
}

/// A link that a line starts with, or tells to run. Any other is only a mention.
pub fn in_line(line: &str) -> Option<Link<'_>> {
    let text = Some(line).filter(|line| line.contains("[[")).map(arrows::unlisted)?;
    let (link, start) = first(text)?;
    let verb = pattern!(
        r"(?i)^(?:(?:then )?(?:runs?|calls?|uses?|starts?|executes?|invokes?|delegates? to)(?: the)?(?: (?:sub-?)?workflow)?:? *)?$"
    );
    // A bare link in a list is one to further reading.
    (verb.is_match(&text[..start]) && (start > 0 || !arrows::is_item(line))).then_some(link)
}

fn title_of(file: &Path) -> Option<String> {
    Outline::of(&crate::read_text(file, &limits::FILE_BYTES).ok()?).title()
}

/// Beside the document, then in the project's library: by the file's name, then by its title.
fn find(document: &Document<'_>, name: &str) -> Result<PathBuf, Diagnostic> {
    let (folder, library) = (Path::new(".").join(document.folder()), document.lowering.root.join(LIBRARY));
    let is_workflow = |file: &Path| {
        let is_yaml = file.extension().is_some_and(|end| end == "yaml" || end == "yml");
        (file.is_file() && (is_yaml || is_markdown(file) || package::is_package(file)))
            || package::holds_one(file)
    };
    let exact = ["", ".md", ".yaml", ".yml"].map(|end| PathBuf::from(format!("{name}{end}")));
    if let Some(file) = exact.into_iter().find(|file| is_workflow(&folder.join(file))) {
        return Ok(file);
    }
    let mut known = Vec::new();
    for place in [&folder, &library] {
        let mut files: Vec<PathBuf> =
            place.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
        files.retain(|file| is_workflow(file));
        files.sort();
        let stem = |file: &PathBuf| file.file_stem().map(|stem| stem.to_string_lossy().into_owned());
        let title =
            |file: &PathBuf| Some(file).filter(|file| is_markdown(file)).and_then(|file| title_of(file));
        for naming in [&stem as &dyn Fn(&PathBuf) -> Option<String>, &title] {
            let found: Vec<_> = files
                .iter()
                .filter(|file| naming(file).is_some_and(|own| plain(&own) == plain(name)))
                .collect();
            match found[..] {
                [] => {}
                [file] => return Ok(file.strip_prefix(&folder).unwrap_or(file).to_owned()),
                [one, other, ..] => {
                    let message = format!("`{name}` may be {} or {}", one.display(), other.display());
                    return Err(Diagnostic::error(message).help("link to it by its whole file name"));
                }
            }
        }
        known.extend(files.iter().filter_map(stem));
    }
    let help = crate::closest(name, known.iter().map(String::as_str)).map_or_else(
        || format!("save it beside this file or in {LIBRARY}, as `{name}.md`"),
        |near| format!("did you mean `{near}`?"),
    );
    Err(Diagnostic::error(format!("no workflow is named `{name}`")).help(help))
}

/// The names in a list of `{name: …}`, or in a mapping, each with what is said of it.
fn declared<'w>(workflow: &'w Tree, key: &str) -> Vec<(&'w str, &'w Tree)> {
    let Some(all) = workflow.get(key) else { return Vec::new() };
    let mapped = all.entries().unwrap_or_default().iter().map(|entry| (&*entry.key, &entry.value));
    mapped.chain(all.items().iter().filter_map(|item| Some((item.text("name")?, item)))).collect()
}

fn open(document: &mut Document<'_>, link: &mut Link<'_>) -> Option<()> {
    let span = document.span(link.name);
    let file = find(document, link.name).map_err(|missing| document.report(link.name, missing)).ok()?;
    let path = document.folder().join(&file);
    let workflow = document.lowering.read_workflow(&path, Some(span))?;
    let is_required = |about: &Tree| {
        about.get("default").is_none()
            && about.get("required").is_none_or(|flag| flag.to_value() != false.into())
    };
    link.parameters = declared(&workflow, "parameters")
        .into_iter()
        .map(|(name, about)| (name.to_owned(), is_required(about)))
        .collect();
    link.outputs = declared(&workflow, "outputs").into_iter().map(|(name, _)| name.to_owned()).collect();
    for argument in
        link.arguments.into_iter().flat_map(|all| pattern!(r#"(?:"[^"]*"|'[^']*'|[^,])+"#).find_iter(all))
    {
        let Some((name, value)) = argument.as_str().split_once([':', '=']) else {
            document.fail(
                argument.as_str(),
                "this gives no parameter a value",
                "write `[[Deploy]](env: production)`",
            );
            continue;
        };
        let (span, diagnostics) = (document.span(value.trim()), &mut document.lowering.diagnostics);
        link.given.extend(
            diagnostics
                .keep(Tree::from_yaml(&diagnostics.sources, span))
                .map(|value| (name.trim().to_owned(), value)),
        );
    }
    link.file = Some(file);
    Some(())
}

pub fn resolve<'t>(document: &mut Document<'_>, steps: &mut [Step<'t>]) {
    for step in steps.iter_mut().filter(|step| !matches!(step.work, Work::Gate(_))) {
        let mut found: Vec<Link<'t>> = first(step.place).map(|(link, _)| link).into_iter().collect();
        for &(line, _) in step.prose.iter().filter(|(line, is_line)| *is_line && line.contains("[[")) {
            let is_in_flow = || matches!(arrows::Line::parse(line), Some(arrows::Line::Flow(_)));
            match (in_line(line), first(line)) {
                (Some(link), _) => found.push(link),
                (_, Some((link, _))) if is_in_flow() => found.push(link),
                (_, Some((link, _)))
                    if arrows::Line::parse(line).is_none() && find(document, link.name).is_ok() =>
                {
                    let help = "to run it, put the link on a line of its own";
                    document.warn(link.name, "amid prose or in a list, a link is only text", help);
                }
                _ => {}
            }
        }
        found.dedup_by_key(|link| (link.name, link.arguments));
        let extra = found.get(usize::from(matches!(step.work, Work::Prompt)));
        if let Some(extra) = extra {
            document.fail(
                extra.name,
                "a step runs one workflow, and nothing else",
                "give this a heading of its own",
            );
        } else if let Some(mut link) = found.pop() {
            open(document, &mut link);
            step.work = Work::Workflow(link);
        }
    }
}

impl<'t> Link<'t> {
    /// Gives the step the data that the workflow needs and makes, as far as its own flow leaves that open.
    pub fn complete(
        &self,
        inputs: &mut Vec<Datum<'t>>,
        outputs: &mut Vec<Datum<'t>>,
        is_known: impl Fn(&str) -> bool,
    ) {
        let passed = self.passing(inputs);
        let open = self.open_parameters().filter(|(name, _)| passed.iter().all(|(own, _)| own != name));
        let wanted = open.filter(|(name, is_required)| *is_required || is_known(&key_of(name)));
        inputs.extend(wanted.map(|(name, _)| Datum::new(name, self.name)).collect::<Vec<_>>());
        if outputs.is_empty() {
            outputs.extend(self.outputs.iter().map(|name| Datum::new(name, self.name)));
        }
    }

    fn open_parameters(&self) -> impl Iterator<Item = &(String, bool)> {
        self.parameters.iter().filter(|(name, _)| self.given.iter().all(|(given, _)| given != name))
    }

    /// The parameters that `inputs` go to, each with its input's index. They match by name, or as the only two that are left.
    pub fn passing(&self, inputs: &[Datum<'_>]) -> Vec<(String, usize)> {
        let place = |name: &str| inputs.iter().position(|input| input.key == key_of(name));
        let mut passed: Vec<_> =
            self.open_parameters().filter_map(|(name, _)| Some((name.clone(), place(name)?))).collect();
        let lacking: Vec<_> = self
            .open_parameters()
            .filter(|(name, is_required)| *is_required && place(name).is_none())
            .collect();
        let spare: Vec<usize> =
            (0..inputs.len()).filter(|index| passed.iter().all(|(_, own)| own != index)).collect();
        if let ([(name, _)], [index]) = (&lacking[..], &spare[..]) {
            passed.push((name.clone(), *index));
        }
        passed
    }
}
