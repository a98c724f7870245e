//! Which steps are chosen, repeated, or called on an error.

use std::{collections::HashSet, ops::Range};

use super::{
    Document,
    arrows::{self, Line},
    data::Datum,
    flows::read_flows,
    front_matter::FrontMatter,
    script::{Script, Work},
    targets::{bare, named, required},
};

/// Each round may call a model, so a loop that is to go on for longer must say so.
const USUAL_ROUNDS: usize = 25;

pub struct Control<'t> {
    /// For each step.
    pub of: Vec<Steering<'t>>,
    /// For each step, itself, or the step whose loop it is in.
    pub units: Vec<usize>,
}

#[derive(Default)]
pub struct Steering<'t> {
    pub branches: Vec<Branch<'t>>,
    pub repeat: Option<Repeat<'t>>,
    pub handler: Option<usize>,
    /// For a handler, the steps that call it.
    pub callers: Vec<usize>,
    /// The steps that hand it data.
    pub givers: Vec<usize>,
    /// It runs only when a step elsewhere has it run, so the next step does not follow it.
    pub is_aside: bool,
}

pub struct Branch<'t> {
    pub condition: Option<&'t str>,
    pub target: &'t str,
    pub way: Way,
}

pub enum Way {
    /// With none, it just goes on.
    To(Vec<Range<usize>>),
    /// Past all steps before that one, or past all.
    Skip(Option<usize>),
}

impl Way {
    pub fn targets(&self) -> &[Range<usize>] {
        if let Self::To(steps) = self { steps } else { &[] }
    }
}

pub struct Repeat<'t> {
    /// `None` for "the checks fail".
    pub condition: Option<&'t str>,
    pub place: &'t str,
    /// The steps before the first test, and those that follow each test that holds.
    pub lead: Vec<usize>,
    pub round: Vec<usize>,
    pub most_rounds: usize,
    /// Its line says how many.
    pub is_bounded: bool,
}

/// `None` if it is prose for the model.
fn way(document: &mut Document<'_>, script: &Script<'_>, target: &str, from: usize) -> Option<Way> {
    let (name, lead) = bare(target);
    let is_step = |name: &str| named(script, name, from).is_some();
    let names: Vec<&str> = match is_step(target) || is_step(name) {
        true => vec![if is_step(target) { target } else { name }],
        false => pattern!(r", *(?:and +)?| +and +").split(name).collect(),
    };
    if !is_step(names[0]) {
        if arrows::is_stop(name) || (lead.contains("skip") && !name.starts_with(char::is_uppercase)) {
            return Some(Way::Skip(None));
        } else if pattern!(r"(?i)^(?:skip(?: it)?|continue|proceed|go on|(?:do )?nothing)$").is_match(name) {
            return Some(Way::To(Vec::new()));
        }
        let is_pointed_at = !lead.is_empty() && !["run ", "repeat "].contains(&&*lead);
        let is_name = name.starts_with(char::is_uppercase) || name.starts_with("[[") || !name.contains(' ');
        if name.contains("::") || !(is_pointed_at || is_name) {
            return None;
        }
    }
    let steps: Vec<_> = names.into_iter().filter_map(|name| required(document, script, name, from)).collect();
    if let Some(back) = steps.iter().find(|steps| steps.start <= from) {
        let help = format!("to go back, write `while CONDITION → {}`", script.steps[back.start].name);
        document.fail(name, "a branch leads to a later step", help);
        return Some(Way::To(Vec::new()));
    }
    Some(match &steps[..] {
        [only] if lead.contains("skip") => Way::Skip(Some(only.start)),
        _ => Way::To(steps),
    })
}

fn repeat<'t>(
    document: &mut Document<'_>,
    script: &Script<'t>,
    from: usize,
    (condition, target): (&'t str, &'t str),
) -> Option<Repeat<'t>> {
    let bound = pattern!(r"(?i)[ ,(]+max: *(\d{1,9})\)?\.?$").captures(target);
    let most_rounds = bound.as_ref().and_then(|bound| bound[1].parse().ok()).unwrap_or(USUAL_ROUNDS);
    let is_bounded = bound.is_some();
    let target = &target[..bound.and_then(|bound| bound.get(0)).map_or(target.len(), |bound| bound.start())];
    let is_itself = pattern!(r"(?i)^(?:repeat|retry|again|try again|loop)\.?$").is_match(target)
        && named(script, target, from).is_none();
    let steps = if is_itself { from..from + 1 } else { required(document, script, target, from)? };
    let (lead, round): (Vec<_>, Vec<_>) = if steps.start <= from {
        (steps.start..steps.end.max(from + 1)).map(|step| (step, step)).unzip()
    } else {
        let outputs = script.steps[steps.clone()].iter().flat_map(|step| &step.outputs);
        let read: Vec<String> = super::conditions::words(condition)
            .map(|word| super::data::key_of(word.split('.').next().unwrap_or(word)))
            .collect();
        // Unless the other steps change what is tested, this one must look again.
        let looks_again = !outputs.into_iter().any(|output| read.contains(&output.key));
        (vec![from], steps.chain(looks_again.then_some(from)).collect())
    };
    Some(Repeat { condition: Some(condition), place: condition, lead, round, most_rounds, is_bounded })
}

/// A line that reads as a condition and names a step, but steers nothing, would let that step run in any case.
fn warn_of_idle_conditions(document: &mut Document<'_>, script: &Script<'_>, index: usize) {
    let lines: Vec<&str> = script.steps[index]
        .prose
        .iter()
        .filter(|(_, is_line)| *is_line)
        .map(|(line, _)| arrows::unlisted(line))
        .collect();
    let is_condition = |line: &str| {
        let first = line.split([' ', ',', ':']).next().unwrap_or_default().to_lowercase();
        ["if", "when", "unless", "otherwise", "else", "while", "until"].contains(&&*first)
            || first.starts_with("on_")
    };
    for (at, line) in lines.iter().enumerate().filter(|(_, line)| is_condition(line)) {
        let last = if line.ends_with(':') { lines.get(at + 1).unwrap_or(line) } else { line };
        let target = pattern!(r"→|->|=>|[:,]| then ")
            .split(last)
            .last()
            .map(|target| bare(target.trim()).0)
            .filter(|target| target != line);
        if target.is_some_and(|target| {
            named(script, target, index).is_some_and(|found| !found.is_ok_and(|steps| steps.contains(&index)))
        }) {
            let help = match script.is_later_dialect {
                true => "with `type: workflow`, all steps run in order",
                false => {
                    "write `If … → Step`, `Otherwise → Step`, `while … → Step` or `on_error → Step`, on one line"
                }
            };
            document.warn(line, "this line is only text, and the step that it names runs in any case", help);
        }
    }
}

fn steer<'t>(document: &mut Document<'_>, script: &mut Script<'t>, index: usize) -> Steering<'t> {
    let (mut steering, mut markup) = (Steering::default(), Vec::new());
    let mut last_condition = None;
    for (line, control) in std::mem::take(&mut script.steps[index].controls) {
        match control {
            Line::While(condition, _) if steering.repeat.is_some() => {
                document.fail(condition, "a step has one `while`", "join the conditions with `or`");
            }
            Line::While(condition, target) => {
                steering.repeat = repeat(document, script, index, (condition, target))
            }
            Line::Branch(None, _) if last_condition.is_none() => {
                document.fail(
                    line.trim(),
                    "no `If … →` stands before this",
                    "add one to this step, or remove the line",
                );
            }
            Line::Branch(condition, target) => {
                last_condition = condition;
                let way = way(document, script, target, index);
                let is_prose = way.is_none();
                steering.branches.push(Branch { condition, target, way: way.unwrap_or(Way::To(Vec::new())) });
                if is_prose {
                    let typed = arrows::words(target).filter(|datum| datum.kind.is_some());
                    script.steps[index]
                        .outputs
                        .extend(typed.map(|datum| Datum { is_optional: true, ..datum }));
                    continue;
                }
            }
            Line::Flow(_) | Line::OnError(_) => continue,
        }
        markup.push(line.as_ptr());
    }
    if steering.branches.iter().all(|branch| matches!(&branch.way, Way::To(steps) if steps.is_empty())) {
        steering.branches.clear();
    }
    let step = &mut script.steps[index];
    if !steering.branches.is_empty() || steering.repeat.is_some() {
        step.prose.retain(|(text, _)| !markup.contains(&text.as_ptr()));
        let is_silent = step.outputs.is_empty() && step.prose.iter().all(|(text, _)| text.trim().is_empty());
        if is_silent
            && matches!(step.work, Work::Prompt)
            && steering.repeat.as_ref().is_none_or(|repeat| repeat.round != [index])
        {
            step.work = Work::Nothing;
        }
    }
    if step.repeats_until_valid && script.checks.is_empty() {
        let help = "add a heading `## Validation`, with items that each have one command in backticks";
        document.fail(step.place, "this repeats until the checks pass, and there are none", help);
    } else if step.repeats_until_valid {
        let own = vec![index];
        steering.repeat = Some(Repeat {
            condition: None,
            place: step.place,
            lead: own.clone(),
            round: own,
            most_rounds: USUAL_ROUNDS,
            is_bounded: false,
        });
    }
    steering
}

impl<'t> Control<'t> {
    /// Those of a loop, in the order in which they first run; else the step itself.
    pub fn members(&self, unit: usize) -> Vec<usize> {
        let Some(Repeat { lead, round, .. }) = &self.of[unit].repeat else { return vec![unit] };
        let all: indexmap::IndexSet<usize> = lead.iter().chain(round).copied().collect();
        all.into_iter().collect()
    }

    pub fn is_unit(&self, step: usize) -> bool {
        self.units[step] == step
    }

    fn gather_loop(&mut self, document: &mut Document<'_>, script: &Script<'t>, unit: usize) {
        let members = self.members(unit);
        let Some(mut repeat) = self.of[unit].repeat.take() else { return };
        let steers = |&step: &usize| {
            let own = &self.of[step];
            !self.is_unit(step)
                || !own.callers.is_empty()
                || (step != unit && (own.repeat.is_some() || !own.branches.is_empty()))
        };
        if let Some(&step) = members.iter().find(|step| steers(step)) {
            let message = format!(
                "this loop holds `{}`, which branches, handles errors or is in another loop",
                script.steps[step].name
            );
            return document.fail(
                repeat.place,
                message,
                "move those steps to another file, and repeat one step with a `[[link]]` to it",
            );
        }
        [&mut repeat.lead, &mut repeat.round]
            .into_iter()
            .for_each(|steps| steps.retain(|&step| !matches!(script.steps[step].work, Work::Nothing)));
        for step in members {
            (self.units[step], self.of[step].is_aside) = (unit, step > unit);
        }
        self.of[unit].repeat = Some(repeat);
    }

    fn call_handler(&mut self, document: &mut Document<'_>, script: &Script<'t>, index: usize) {
        let step = &script.steps[index];
        let Some(target) =
            step.shared.handler.filter(|_| !matches!(step.work, Work::Gate(_) | Work::Nothing))
        else {
            return;
        };
        match required(document, script, target, index) {
            // It has the `on_error` of a heading around it.
            Some(steps) if steps.contains(&index) && steps.len() == 1 => {}
            Some(steps) if steps.len() == 1 => {
                self.of[index].handler = Some(steps.start);
                self.of[steps.start].callers.push(index);
                self.of[steps.start].is_aside = true;
            }
            Some(_) => document.fail(
                target,
                "`on_error` calls one step, with no gate",
                "move those steps to another file, and name a step with a `[[link]]` to it",
            ),
            None => {}
        }
    }
}

pub fn resolve<'t>(document: &mut Document<'_>, script: &mut Script<'t>, front: &FrontMatter) -> Control<'t> {
    let handed = read_flows(document, script);
    let all = 0..script.steps.len();
    let mut control = Control {
        of: all.clone().map(|index| steer(document, script, index)).collect(),
        units: all.clone().collect(),
    };
    all.clone().for_each(|index| warn_of_idle_conditions(document, script, index));
    let own_name = document.file.canonicalize().ok();
    for output in script.steps.iter().flat_map(|step| &step.outputs).filter(|output| output.is_written()) {
        if document.folder().join(&output.name).canonicalize().ok() == own_name {
            document.fail(
                output.place,
                "this output would replace the workflow itself",
                "give it another name",
            );
        }
    }
    let outputs = script.steps.iter().flat_map(|step| &step.outputs).map(|output| output.key.clone());
    let known: HashSet<String> = outputs.chain(front.parameters.keys().cloned()).collect();
    for (giver, takers, data) in handed {
        let is_own = |datum: &&Datum<'_>| {
            let is_input = script.steps[giver].inputs.iter().any(|input| input.key == datum.key);
            !is_input && !known.contains(&datum.key) && !document.folder().join(&datum.name).is_file()
        };
        let own: Vec<_> = data.iter().filter(is_own).cloned().collect();
        script.steps[giver].outputs.extend(own);
        for taker in takers {
            script.steps[taker].inputs.extend(data.clone());
            script.steps[taker].has_flow |= !data.is_empty();
            control.of[taker].givers.push(giver);
        }
    }
    all.clone().for_each(|index| control.call_handler(document, script, index));
    all.clone().for_each(|index| control.gather_loop(document, script, index));
    for index in
        all.filter(|&index| !control.of[index].callers.is_empty() && !control.of[index].branches.is_empty())
    {
        document.fail(
            script.steps[index].place,
            "a step that handles errors cannot branch",
            "move the branches to a later step",
        );
    }
    control
}
