//! Which headings are work, and what each one says.

use std::collections::{HashMap, HashSet};

use super::{
    Document,
    arrows::{self, Line},
    heading::{self, Heading},
    links::{self},
    outline::{Outline, Part, Piece},
    script::{Flow, Script, Shared, Step, Work},
};
use crate::library::thoughts::slug;

struct Reader<'r, 't, 'd> {
    document: &'r mut Document<'d>,
    parts: &'r [Part<'t>],
    headings: Vec<Heading<'t>>,
    /// How many namesakes stand before each heading.
    namesakes: Vec<usize>,
    children: Vec<Vec<usize>>,
    script: Script<'t>,
    ids: HashMap<String, usize>,
    passed_over: Vec<usize>,
}

pub fn read<'t>(document: &mut Document<'_>, outline: &Outline<'t>, is_later_dialect: bool) -> Script<'t> {
    let parts = &outline.parts[..];
    let headings: Vec<_> = parts.iter().map(|part| Heading::parse(part.heading, is_later_dialect)).collect();
    let (mut children, mut open, mut seen) = (vec![Vec::new(); parts.len()], vec![0], HashMap::new());
    let mut namesakes = vec![0];
    for (index, part) in parts.iter().enumerate().skip(1) {
        open.retain(|&outer| parts[outer].level < part.level);
        children[open.last().copied().unwrap_or(0)].push(index);
        open.push(index);
        namesakes.push(*seen.entry(&headings[index].name).and_modify(|count| *count += 1).or_insert(0));
    }
    let script = Script { is_later_dialect, ..Script::default() };
    let mut reader = Reader {
        document,
        parts,
        headings,
        namesakes,
        children,
        script,
        ids: HashMap::new(),
        passed_over: Vec::new(),
    };
    let mut shared = Shared::default();
    for index in (1..parts.len())
        .filter(|_| is_later_dialect)
        .filter(|&index| reader.is_criteria(index))
        .collect::<Vec<_>>()
    {
        reader.read_criteria(index, &mut shared);
    }
    reader.section(0, &shared, Vec::new());
    reader.warn_of_commentary();
    reader.script
}

fn lines<'p, 't>(part: &'p Part<'t>) -> impl Iterator<Item = &'t str> + 'p {
    part.pieces.iter().filter_map(|piece| if let Piece::Line(line) = piece { Some(*line) } else { None })
}

impl<'t> Reader<'_, 't, '_> {
    fn is_criteria(&self, index: usize) -> bool {
        let name = heading::plain(&self.headings[index].name);
        self.script.is_later_dialect
            && ["goals", "validation"].contains(&&*name)
            && self.headings[index].is_bare()
    }

    /// Every prompt is told of them.
    fn read_criteria(&mut self, index: usize, shared: &mut Shared<'t>) {
        let part = &self.parts[index];
        shared.context.extend([part.heading, ":"].into_iter().chain(lines(part)));
        if heading::plain(part.heading) == "validation" {
            let commands = lines(part).filter(|line| arrows::is_item(line) && line.matches('`').count() == 2);
            self.script.checks.extend(commands.filter_map(|line| line.split('`').nth(1)));
        }
    }

    fn is_title(&self, index: usize) -> bool {
        let is_lone = || index == 1 && self.parts[1].level == 1 && self.children[0] == [1];
        !self.script.is_later_dialect && is_lone() && !self.children[1].is_empty()
    }

    /// Whether it holds markup that no mere text about a workflow has.
    fn has_work(&self, index: usize) -> bool {
        let is_work = |piece: &Piece<'_>| match piece {
            Piece::Command(..) | Piece::Foreign(_) => true,
            Piece::Line(line) => match Line::parse(line) {
                Some(Line::Flow(all)) => {
                    let [first, .., last] = all[..] else { return false };
                    (first.is_empty() || arrows::names_before_arrow(first).is_some())
                        && (last.ends_with(':') || arrows::names_after_arrow(last).is_some())
                }
                Some(Line::OnError(_)) => false,
                Some(Line::Branch(..) | Line::While(..)) => true,
                None => links::in_line(line).is_some(),
            },
            _ => false,
        };
        !self.headings[index].outputs.is_empty()
            || self.headings[index].name.contains("[[")
            || self.parts[index].pieces.iter().any(is_work)
    }

    fn is_plain_throughout(&self, index: usize) -> bool {
        self.headings[index].is_bare()
            && !self.has_work(index)
            && self.children[index].iter().all(|&child| self.is_plain_throughout(child))
    }

    fn is_commentary(&self, index: usize) -> bool {
        !self.script.is_later_dialect
            && !self.is_title(index)
            && self.headings[index].sounds_like_commentary()
            && self.is_plain_throughout(index)
            && !lines(&self.parts[index]).find(|line| !line.trim().is_empty()).is_some_and(heading::is_order)
    }

    /// Where other steps are as bare as these headings, their writer may have meant them as steps too.
    fn warn_of_commentary(&mut self) {
        let is_bare = |step: &Step<'_>| step.shared.agent.is_none() && !matches!(step.work, Work::Gate(_));
        let may_be_meant = self.script.steps.iter().any(is_bare);
        for &index in self.passed_over.iter().filter(|_| may_be_meant) {
            let message = format!(
                "`{}` is taken for a text about the workflow, and does not run",
                self.headings[index].name
            );
            let help = "to make it a step, give it a flow, an `@agent`, `!` or `?`";
            self.document.warn(self.parts[index].heading, message, help);
        }
    }

    fn annotate(&mut self, index: usize, shared: &mut Shared<'t>) {
        let heading = &self.headings[index];
        for (all, what) in [(&heading.agents, "agent"), (&heading.channels, "channel")] {
            if let [_, second, ..] = all[..] {
                self.document.fail(
                    second,
                    format!("a step has one {what}"),
                    "keep one; in backticks, the other is text",
                );
            }
        }
        if heading.name.ends_with('!') && heading.is_critical.is_none() && !self.is_title(index) {
            self.document.warn(
                self.parts[index].heading,
                "this `!` is part of the name, so a failure would not halt the run",
                "put a space before it, or end the heading with ` ?`",
            );
        } else if !self.script.is_later_dialect && (heading.runs_beside || heading.fans_out) {
            self.document.warn(
                self.parts[index].heading,
                "this mark is for documents with `type: workflow`",
                "here, steps run side by side if each has a flow",
            );
        }
        shared.agent = heading.agents.first().copied().or(shared.agent);
        shared.channel = heading.channels.first().copied().or(shared.channel);
        shared.is_critical = heading.is_critical.unwrap_or(shared.is_critical);
        shared.timeout = heading.timeout.or(shared.timeout);
        for (key, known) in
            [("on_error", &["halt", "skip", "continue", "retry"][..]), ("type", &["gate", "fan", "ralph"])]
        {
            match heading.attribute(key).map(|word| (word, word.to_lowercase())) {
                Some((word, lower)) if !known.contains(&&*lower) => {
                    let unknown = crate::diagnostic::Diagnostic::error(format!("`{key}` cannot be `{word}`"));
                    self.document.report(word, unknown.suggest(word, known.iter().copied()));
                }
                Some((_, lower)) if lower == "retry" => shared.retries = true,
                Some((_, lower)) if key == "on_error" => shared.is_critical = lower == "halt",
                _ => {}
            }
        }
    }

    fn line(&self, line: &'t str, below: &[Piece<'t>], step: &mut Step<'t>) {
        match Line::parse(line).filter(|_| !self.script.is_later_dialect) {
            Some(Line::Flow(all)) => {
                let has_list = all.last().is_some_and(|last| last.is_empty() || last.ends_with(':'));
                let below = below
                    .iter()
                    .map_while(|piece| if let Piece::Line(line) = piece { Some(*line) } else { None });
                let items = below
                    .skip_while(|line| line.trim().is_empty())
                    .take_while(|line| has_list && arrows::is_item(line));
                step.flows.push(Flow {
                    all,
                    listed: items.filter_map(arrows::listed_name).collect(),
                    is_item: arrows::is_item(line),
                });
            }
            Some(Line::OnError(target))
                if arrows::is_stop(target)
                    && self.headings.iter().all(|own| !own.name.eq_ignore_ascii_case(target)) =>
            {
                return step.shared.is_critical = true;
            }
            Some(Line::OnError(target)) => return step.shared.handler = Some(target),
            Some(control) => step.controls.push((line, control)),
            None => {}
        }
        step.prose.push((line, true));
    }

    fn body(&mut self, index: usize, step: &mut Step<'t>) {
        let pieces = &self.parts[index].pieces;
        for (at, piece) in pieces.iter().enumerate() {
            match piece {
                Piece::Line(line) => {
                    if line.starts_with("##")
                        && !line.trim_start_matches('#').starts_with(|c: char| c.is_ascii_whitespace())
                    {
                        self.document.warn(
                            line.trim_end(),
                            "this is no heading, so it is part of the text above",
                            "put a plain space after the `#`s",
                        );
                    }
                    arrows::sentences(line)
                        .into_iter()
                        .for_each(|sentence| self.line(sentence, &pieces[at + 1..], step));
                }
                Piece::Foreign(fence) => {
                    let help =
                        "mark it `sh run`, and start the other program from there, as in `python3 - <<'END'`";
                    self.document.fail(
                        fence.lines().next().unwrap_or(fence),
                        "only shell commands can be marked to run",
                        help,
                    );
                }
                Piece::Code(code) => step.prose.push((code, false)),
                Piece::Command(fence, command) => match &mut step.work {
                    Work::Shell(_, script) => script.push_str(command),
                    work => *work = Work::Shell(fence, command.clone()),
                },
                _ => {}
            }
        }
    }

    fn add(&mut self, mut step: Step<'t>, name: &str) -> usize {
        let own = Some(slug(name)).filter(|slug| !slug.is_empty()).unwrap_or_else(|| "step".into());
        step.id = own.clone();
        while self.ids.contains_key(&step.id) {
            let count = self.ids.entry(own.clone()).and_modify(|count| *count += 1).or_default();
            step.id = format!("{own}-{count}");
        }
        self.ids.insert(step.id.clone(), 1);
        self.script.steps.push(step);
        self.script.steps.len() - 1
    }

    fn new_step(&self, index: usize, shared: &Shared<'t>, after: &[usize]) -> Step<'t> {
        let heading = &self.headings[index];
        Step {
            name: if heading.name.contains("[[") {
                pattern!(r"\[\[|\]\](?:\([^)]*\))?").replace_all(&heading.name, "").into()
            } else {
                heading.name.clone()
            },
            place: self.parts[index].heading,
            heading: (index > 0).then(|| (heading.name.clone(), self.namesakes[index])),
            shared: shared.clone(),
            after: after.into(),
            ..Step::default()
        }
    }

    /// A gate holds back all the work of the heading that it stands under.
    fn gates(&mut self, index: usize, shared: &mut Shared<'t>, before: &mut Vec<usize>) {
        let part = &self.parts[index];
        let mut gates: Vec<(&str, String)> = Vec::new();
        for piece in &part.pieces {
            if let Piece::Gate(quote) = piece {
                let text = pattern!(r"(?im)^[ \t]*>[ \t]*(?:\[!gate\][+-]?[ \t]*)?").replace_all(quote, "");
                gates.push((quote.trim_end(), text.trim().to_owned()));
            }
        }
        if gates.is_empty() && self.is_of_type(index, "gate") {
            gates.push((part.heading, lines(part).collect::<String>().trim().to_owned()));
        }
        for (place, question) in gates {
            let mut gate = Step { place, ..self.new_step(index, shared, before) };
            if index == 0 || self.is_criteria(index) || self.is_title(index) {
                gate.name = "Start".into();
            }
            gate.work =
                Work::Gate(if question.is_empty() { format!("Go on with {}?", gate.name) } else { question });
            let name = format!("{} gate", gate.name);
            shared.gate = Some(self.add(gate, &name));
            *before = shared.gate.into_iter().collect();
        }
    }

    fn is_of_type(&self, index: usize, kind: &str) -> bool {
        self.headings[index].attribute("type").is_some_and(|own| own.eq_ignore_ascii_case(kind))
    }

    /// Reads a heading and those under it. In the later dialect they follow `before`; it returns those that end them.
    fn section(&mut self, index: usize, outer: &Shared<'t>, mut before: Vec<usize>) -> Vec<usize> {
        let (mut shared, first) = (outer.clone(), self.script.steps.len());
        self.annotate(index, &mut shared);
        self.gates(index, &mut shared, &mut before);
        let mut step = self.new_step(index, &shared, &before);
        self.body(index, &mut step);
        (shared.handler, shared.is_critical) = (step.shared.handler, step.shared.is_critical);
        let (heading, has_children) = (self.headings[index].clone(), !self.children[index].is_empty());
        let is_work = match index {
            0 => false,
            _ if self.is_criteria(index) || self.is_of_type(index, "gate") => false,
            _ if self.script.is_later_dialect
                && step.prose.iter().any(|(text, _)| !text.trim().is_empty()) =>
            {
                true
            }
            _ if self.is_title(index) => false,
            // A heading that is there for its gate.
            _ if !self.script.is_later_dialect
                && shared.gate != outer.gate
                && heading.agents.is_empty()
                && step.prose.iter().all(|(text, _)| text.trim().is_empty()) =>
            {
                self.has_work(index)
            }
            _ => !has_children || self.has_work(index),
        };
        if self.is_title(index) {
            self.script.title = Some(step.name.clone());
        } else if index > 0 && has_children {
            shared.groups.push(step.name.clone());
        }
        if is_work {
            step.shared.groups.clone_from(&shared.groups);
            (step.outputs, step.attributes) = (heading.outputs.clone(), heading.attributes.clone());
            step.outputs.iter_mut().for_each(|output| output.is_stated = !self.script.is_later_dialect);
            step.repeats_until_valid = self.is_of_type(index, "ralph");
            let name = step.name.clone();
            before = vec![self.add(step, &name)];
        } else if let Work::Shell(fence, _) = step.work {
            self.document.fail(
                fence,
                "this command is in no step",
                "give it a heading of its own, such as `## Build`",
            );
        } else if !self.is_criteria(index) {
            shared.context.extend(step.prose.iter().map(|(text, _)| *text));
        }
        let fans_out = heading.fans_out || self.is_of_type(index, "fan");
        let ends = self.subsections(index, &mut shared, before, fans_out);
        let steps = first..self.script.steps.len();
        if index > 0 && !steps.is_empty() && !self.is_title(index) {
            self.script
                .headings
                .entry(heading::plain(&heading.name))
                .or_default()
                .push((heading.name, steps));
        }
        ends
    }

    fn subsections(
        &mut self,
        index: usize,
        shared: &mut Shared<'t>,
        mut before: Vec<usize>,
        fans_out: bool,
    ) -> Vec<usize> {
        let mut beside = Vec::new();
        for child in self.children[index].clone() {
            if self.is_commentary(child) {
                // What comes before the work introduces it.
                shared.context.extend(lines(&self.parts[child]).filter(|_| self.script.steps.is_empty()));
                self.passed_over.extend((!self.script.steps.is_empty()).then_some(child));
            } else if fans_out || self.headings[child].runs_beside {
                beside.extend(self.section(child, shared, before.clone()));
            } else {
                let ended = if beside.is_empty() { before } else { std::mem::take(&mut beside) };
                before = self.section(child, shared, ended);
            }
        }
        let mut seen = HashSet::new();
        beside.retain(|step| seen.insert(*step));
        if beside.is_empty() { before } else { beside }
    }
}
