//! Where each input comes from: earlier steps, a parameter or a file.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;

use super::{
    Document, arrows,
    conditions::{self, Test},
    control::Control,
    data::{Datum, Form, key_of},
    front_matter::FrontMatter,
    mentions::without_repeats,
    prose::{self},
    script::{Script, Step, Work},
};

/// Of a name that step after step revises, so many versions can stand in for one that is missing.
const MOST_VERSIONS: usize = 8;

#[derive(Clone)]
pub struct Feed<'t> {
    pub datum: Datum<'t>,
    pub origin: Origin,
}

#[derive(Clone, PartialEq)]
pub enum Origin {
    /// The latest first.
    Steps(Vec<Supply>),
    Parameter(String),
    File,
    /// What a handler was called for.
    Error,
    /// In a loop, before any step has made it.
    Nowhere,
}

#[derive(Clone, PartialEq)]
pub struct Supply {
    pub unit: usize,
    pub output: String,
    /// No later step has revised it, so it counts beside the others.
    pub is_current: bool,
}

/// The conditions of a step's branches or loop, and all that they are given.
#[derive(Default)]
pub struct Question<'t> {
    /// `None` for one that a model judges, and for `Otherwise`.
    pub tests: Vec<Option<Test<'t>>>,
    pub is_judged: bool,
    pub feeds: Vec<Feed<'t>>,
}

#[derive(Default)]
pub struct Wiring<'t> {
    /// These three are for each step. In a loop, an origin is that of the first round.
    pub feeds: Vec<Vec<Feed<'t>>>,
    pub choices: Vec<Question<'t>>,
    pub repeats: Vec<Question<'t>>,
    /// By key, the names that are neither made nor declared.
    pub parameters: IndexMap<String, Datum<'t>>,
    /// For some of those, the name that was likely meant.
    pub slips: HashMap<String, String>,
    /// By key, the units that make each name, in the document's order, each with whether it also takes it.
    pub makers: IndexMap<String, Vec<(usize, bool)>>,
    /// The keys of the outputs that are files.
    pub written: HashSet<String>,
    forms: HashMap<String, Form>,
}

pub struct Wirer<'w, 't, 'd> {
    pub document: &'w mut Document<'d>,
    control: &'w Control<'t>,
    pub front: &'w FrontMatter,
    wiring: Wiring<'t>,
}

impl Origin {
    pub fn supplies(&self) -> &[Supply] {
        if let Self::Steps(supplies) = self { supplies } else { &[] }
    }
}

impl<'t> Wiring<'t> {
    pub fn form(&self, datum: &Datum<'_>) -> Form {
        datum.kind.map(Form::of).or(self.forms.get(&datum.key).copied()).unwrap_or(Form::Text)
    }

    /// What the unit that stands at `position` gets under that key from others. `revises` says that it makes the name too.
    pub fn supplies(&self, key: &str, position: usize, revises: bool) -> Vec<Supply> {
        let makers = self.makers.get(key).map_or(&[][..], Vec::as_slice);
        let (earlier, later) = makers.split_at(makers.partition_point(|(unit, _)| *unit < position));
        let (mut supplies, mut versions) = (Vec::new(), 0);
        for &(unit, takes) in if earlier.is_empty() && !revises { later } else { earlier }.iter().rev() {
            supplies.push(Supply { unit, output: key.to_owned(), is_current: versions == 0 });
            versions += usize::from(takes || versions > 0);
            if versions > MOST_VERSIONS {
                break;
            }
        }
        supplies
    }
}

impl<'t> Wirer<'_, 't, '_> {
    fn note_makers(&mut self, script: &Script<'t>) {
        for unit in (0..script.steps.len()).filter(|&step| self.control.is_unit(step)) {
            let members: Vec<&Step<'_>> =
                self.control.members(unit).into_iter().map(|step| &script.steps[step]).collect();
            let callers = &self.control.of[unit].callers;
            for output in members.iter().flat_map(|step| &step.outputs) {
                self.wiring.written.extend(output.is_written().then(|| output.key.clone()));
                // A handler gives that in its caller's name.
                if callers.iter().any(|&caller| {
                    stands_in(&script.steps[unit], &script.steps[caller])
                        && script.steps[caller].outputs.iter().any(|own| own.key == output.key)
                }) {
                    continue;
                }
                let takes = members.iter().flat_map(|step| &step.inputs).any(|input| input.key == output.key);
                let makers = self.wiring.makers.entry(output.key.clone()).or_default();
                makers.extend(makers.last().is_none_or(|(last, _)| *last != unit).then_some((unit, takes)));
            }
        }
    }

    /// For an input of `step`, or with `is_after` for a condition that is asked once its unit has ended.
    fn feed(&mut self, script: &Script<'t>, step: usize, datum: &Datum<'t>, is_after: bool) -> Feed<'t> {
        let (unit, key) = (self.control.units[step], &datum.key);
        let callers = &self.control.of[unit].callers;
        let position =
            callers.first().map_or(unit + usize::from(is_after), |&caller| self.control.units[caller]);
        let members = self.control.members(unit);
        let maker = members
            .iter()
            .position(|&member| script.steps[member].outputs.iter().any(|output| output.key == *key));
        let declared = self.front.parameters.get(key).and_then(|declared| declared.text("name"));
        let is_file = datum.name.contains('.') && self.document.folder().join(&datum.name).is_file();
        let is_made_here = maker.is_some()
            && maker != members.iter().position(|&member| member == step).filter(|_| !is_after);
        let has_start = declared.is_some() || (is_file && !self.wiring.written.contains(key));
        let supplies = self.wiring.supplies(
            key,
            position,
            maker.is_some() || has_start || script.is_later_dialect || !callers.is_empty(),
        );
        let origin = match declared {
            _ if !callers.is_empty() && key == "error_" => Origin::Error,
            _ if !supplies.is_empty() => Origin::Steps(supplies),
            Some(name) => Origin::Parameter(name.to_owned()),
            _ if is_file => Origin::File,
            _ if is_made_here
                || (self.wiring.makers.contains_key(key)
                    && (is_after || !callers.is_empty() || script.is_later_dialect)) =>
            {
                Origin::Nowhere
            }
            _ => Origin::Parameter(self.parameter(datum)),
        };
        for maker in origin.supplies().iter().flat_map(|supply| self.control.members(supply.unit)) {
            let maker = &script.steps[maker];
            let made = maker.outputs.iter().find(|output| output.key == *key).and_then(|output| output.kind);
            if let Some((own, made)) =
                datum.kind.zip(made).filter(|(own, made)| !own.eq_ignore_ascii_case(made))
            {
                let message = format!(
                    "`{}` is taken as `{own}`, but `{}` gives it as `{made}`",
                    datum.name, maker.name
                );
                self.document.fail(own, message, "make the types agree, or leave one out");
            }
        }
        Feed { datum: datum.clone(), origin }
    }

    fn parameter(&mut self, datum: &Datum<'t>) -> String {
        if let Some(known) = self.wiring.parameters.get_mut(&datum.key) {
            known.is_optional &= datum.is_optional;
            return known.name.clone();
        }
        let (name, key) = (&datum.name, &datum.key);
        // Names that differ only in their ends, as `result_a` and `result_b` do, are meant to.
        let stem = |name: &str| {
            name.trim_end_matches(|c: char| c.is_numeric())
                .rsplit_once('_')
                .filter(|(_, end)| end.len() < 2)
                .map_or(name.trim_end_matches(char::is_numeric), |(stem, _)| stem)
                .to_owned()
        };
        let is_slip = |other: &&String| {
            key.len() > 4
                && other.len().abs_diff(key.len()) < 2
                && strsim::osa_distance(other, key) == 1
                && stem(other) != stem(key)
        };
        let others = self.wiring.makers.keys().chain(self.front.parameters.keys());
        if let Some(near) =
            others.take(if self.wiring.parameters.len() < 100 { usize::MAX } else { 0 }).find(is_slip)
        {
            self.document.warn(
                datum.place,
                format!("no step gives `{name}`, so it is a parameter"),
                format!("did you mean `{near}`?"),
            );
            self.wiring.slips.insert(key.clone(), near.clone());
        } else if datum.looks_like_file() && !datum.is_optional && !self.document.lowering.library.is_for_run
        {
            let help = format!("put the file beside this one, or run with `--param {name}=@FILE`");
            self.document.warn(datum.place, format!("there is no file `{name}`, so it is a parameter"), help);
        }
        self.wiring.parameters.insert(key.clone(), datum.clone());
        name.clone()
    }

    fn question(
        &mut self,
        script: &Script<'t>,
        index: usize,
        conditions: &[Option<&'t str>],
        known: &HashSet<String>,
        is_loop: bool,
    ) -> Question<'t> {
        let (step, is_known) = (&script.steps[index], |key: &str| known.contains(key));
        let tests: Vec<_> = conditions
            .iter()
            .map(|condition| conditions::parse(self.document, (*condition)?, &is_known))
            .collect();
        let judged: Vec<&str> = conditions
            .iter()
            .zip(&tests)
            .filter_map(|(condition, test)| condition.filter(|_| test.is_none()))
            .collect();
        let mut data = Vec::new();
        for (datum, form) in tests.iter().flatten().flat_map(|test| &test.reads) {
            form.iter().for_each(|form| _ = self.wiring.forms.entry(datum.key.clone()).or_insert(*form));
            data.push(datum.clone());
        }
        if !judged.is_empty() {
            let is_at_hand = |word: &Datum<'_>| {
                self.front.parameters.contains_key(&word.key)
                    || self.wiring.makers.get(&word.key).is_some_and(|makers| makers[0].0 <= index)
            };
            data.extend(judged.iter().flat_map(|condition| arrows::words(condition)).filter(is_at_hand));
            let members = self.control.members(index).into_iter().map(|member| &script.steps[member]);
            data.extend(
                step.inputs
                    .iter()
                    .filter(|input| !self.front.is_sensitive(&input.key))
                    .chain(members.flat_map(|member| &member.outputs))
                    .cloned(),
            );
        }
        without_repeats(&mut data);
        let is_inside = |datum: &Datum<'_>| {
            is_loop
                && self
                    .wiring
                    .makers
                    .get(&datum.key)
                    .is_some_and(|makers| makers.iter().any(|(unit, _)| *unit == index))
        };
        if let (true, [Some(test)]) = (is_loop, &tests[..])
            && !test.reads.iter().any(|(datum, _)| is_inside(datum))
        {
            let help = "have a step in it give one of those names, as in `draft → draft, score`";
            self.document.fail(
                conditions[0].unwrap_or_default(),
                "no step in this loop changes what it tests",
                help,
            );
        }
        let inside: Vec<bool> = data.iter().map(is_inside).collect();
        let feeds = data.iter().zip(inside).map(|(datum, is_inside)| match is_inside {
            true => Feed { datum: datum.clone(), origin: self.start_of(index, &datum.key) },
            false => self.feed(script, index, datum, !is_loop),
        });
        Question { feeds: feeds.collect(), is_judged: !judged.is_empty(), tests }
    }

    /// For what only a loop's test reads before the loop has made it.
    fn start_of(&self, unit: usize, key: &str) -> Origin {
        let declared = self.front.parameters.get(key).and_then(|declared| declared.text("name"));
        match (self.wiring.supplies(key, unit, true), declared) {
            (supplies, _) if !supplies.is_empty() => Origin::Steps(supplies),
            (_, declared) => declared.map_or(Origin::Nowhere, |name| Origin::Parameter(name.to_owned())),
        }
    }
}

/// Whether the handler gives all that its caller would have.
pub fn stands_in(handler: &Step<'_>, caller: &Step<'_>) -> bool {
    !caller.outputs.is_empty()
        && caller.outputs.iter().all(|own| handler.outputs.iter().any(|output| output.key == own.key))
}

pub fn connect<'t>(
    document: &mut Document<'_>,
    script: &mut Script<'t>,
    control: &Control<'t>,
    front: &FrontMatter,
) -> Wiring<'t> {
    let mut wirer = Wirer { document, control, front, wiring: Wiring::default() };
    let mut known: HashSet<String> = front.parameters.keys().cloned().collect();
    for step in &script.steps {
        for datum in step.inputs.iter().chain(&step.outputs) {
            known.insert(datum.key.clone());
            datum
                .kind
                .iter()
                .for_each(|kind| _ = wirer.wiring.forms.entry(datum.key.clone()).or_insert(Form::of(kind)));
        }
        // A name that only a template has is a parameter too.
        let lines = step.prose.iter().filter(|(_, is_line)| *is_line).map(|(line, _)| *line);
        match &step.work {
            Work::Shell(_, command) if !command.contains("{%") => {
                known.extend(prose::bare_names(command).map(key_of))
            }
            Work::Prompt => known.extend(lines.chain([step.place]).flat_map(prose::bare_names).map(key_of)),
            _ => {}
        }
        if let Work::Workflow(link) = &step.work {
            known.extend(link.outputs.iter().map(|name| key_of(name)));
        }
    }
    let mut made = HashSet::new();
    for (step, steering) in script.steps.iter_mut().zip(&control.of) {
        if !steering.callers.is_empty() {
            known.insert("error_".into());
            step.inputs
                .extend((!matches!(step.work, Work::Workflow(_))).then(|| Datum::new("error", step.place)));
        }
        wirer.read_mentions(step, script.is_later_dialect, &known, &made);
        made.extend(step.outputs.iter().map(|output| output.key.clone()));
    }
    // A gate shows what the work behind it is about to get.
    for index in (1..script.steps.len()).rev().filter(|_| !script.is_later_dialect) {
        let (before, after) = script.steps.split_at_mut(index);
        if after[0].shared.gate == Some(index - 1) {
            (before[index - 1].inputs, before[index - 1].has_flow) =
                (after[0].inputs.clone(), after[0].has_flow);
        }
    }
    wirer.note_makers(script);
    for (index, (step, steering)) in script.steps.iter().zip(&control.of).enumerate() {
        let feeds = step.inputs.iter().map(|input| wirer.feed(script, index, input, false)).collect();
        wirer.wiring.feeds.push(feeds);
        let branches: Vec<_> = steering.branches.iter().map(|branch| branch.condition).collect();
        let repeat: Vec<_> = steering.repeat.iter().map(|repeat| repeat.condition).collect();
        let (choice, repeat) = (
            wirer.question(script, index, &branches, &known, false),
            wirer.question(script, index, &repeat, &known, true),
        );
        wirer.wiring.choices.push(choice);
        wirer.wiring.repeats.push(repeat);
    }
    wirer.wiring
}
