//! The steps, with their decisions and loops, as the tree of a workflow.

use serde_json::{Map, Value as Json, json};
use wf_proto::limits;

use super::{
    Document,
    data::{Datum, key_of},
    executors::{CARRIED, Writer},
    front_matter::FrontMatter,
    heading,
    order::{Order, PREVIOUS},
    steps::{Script, Step, Work},
    targets::{Control, Repeat, Way},
    wiring::{Feed, Origin, Question, Supply, Wiring, stands_in},
};
use crate::{
    diagnostic::Diagnostic,
    plan::{Section, SectionRole},
    template::literal,
    tree::Tree,
};

/// The state that ends a loop. No step has such an id.
const END: &str = ".end";

fn names(data: &[Datum<'_>]) -> Vec<String> {
    data.iter().map(|datum| datum.name.clone()).collect()
}

impl<'t> Writer<'_, 't, '_> {
    fn section(&self, step: &Step<'_>, role: SectionRole, phase_suffix: &str) -> Section {
        Section {
            role,
            title: step.name.clone(),
            phase: heading::phase(&step.name) + phase_suffix,
            groups: step.shared.groups.clone(),
            heading: step.heading.clone(),
            agent: step.shared.agent.filter(|_| role != SectionRole::Gate).map(str::to_owned),
            channel: step.shared.channel.map(str::to_owned),
            is_critical: step.shared.is_critical,
            is_optional: !step.shared.is_critical,
            ..Section::default()
        }
    }

    fn agent(&mut self, step: &Step<'_>) -> Option<String> {
        let named = step.shared.agent.map(|name| (name, self.document.span(name)));
        self.document.lowering.acting_agent(named)
    }

    fn add(&self, task: Tree, key: &str, value: Json) -> Tree {
        let span = task.span;
        task.with(key, Tree::at(span, value))
    }

    /// Adds the section, and the policies that follow from it.
    fn finish(&self, mut task: Tree, step: &Step<'_>, section: &Section) -> Tree {
        if task.get("on_error").is_none() {
            task = self.add(task, "on_error", json!(if section.is_optional { "continue" } else { "fail" }));
        }
        if let Some(timeout) = step
            .shared
            .timeout
            .filter(|_| ["prompt", "shell", "workflow"].iter().any(|key| task.get(key).is_some()))
        {
            task = task.with("timeout", Tree::at(self.document.span(timeout), json!(timeout)));
        }
        self.add(task, "section", json!(section))
    }

    fn step(&mut self, index: usize, section: impl FnOnce(Section) -> Section) -> Tree {
        let (step, steering) = (&self.script.steps[index], &self.control.of[index]);
        let is_gate = matches!(step.work, Work::Gate(_));
        let agent = if is_gate { None } else { self.agent(step) };
        let mut task = self.work(index, agent.as_deref());
        let mut own = match is_gate {
            true => Section {
                is_critical: true,
                is_optional: false,
                ..self.section(step, SectionRole::Gate, "Gate")
            },
            false => self.section(step, SectionRole::Work, ""),
        };
        own.ran_as =
            agent.filter(|agent| matches!(step.work, Work::Prompt) && Some(agent) != own.agent.as_ref());
        (own.inputs, own.outputs) = (
            self.wiring.feeds[index].iter().map(|feed| feed.datum.name.clone()).collect(),
            names(&step.outputs),
        );
        if let Some(handler) = steering.handler {
            own.keeps_failure = !stands_in(&self.script.steps[handler], step);
            task = self.add(
                task,
                "on_error",
                json!({"strategy": "fallback", "fallback_task": self.id(handler)}),
            );
        }
        let mut metadata: Map<_, _> =
            step.attributes.iter().map(|(key, value)| ((*key).to_owned(), json!(value))).collect();
        let group = Some(step.shared.groups.join(" / ")).filter(|group| !group.is_empty());
        let stated = [("agent", own.agent.clone()), ("channel", own.channel.clone()), ("group", group)];
        metadata.extend(stated.into_iter().filter_map(|(key, value)| Some((key.to_owned(), json!(value?)))));
        metadata.insert("critical".into(), own.is_critical.into());
        task = self.add(self.add(task, "metadata", metadata.into()), "name", json!(step.name));
        if step.shared.retries && !is_gate {
            task = self.add(task, "retry", json!({"max_attempts": 3}));
        }
        self.finish(task, step, &section(own))
    }

    /// A task that has a model say of each of the `conditions` whether it holds, as `holds_1` and so on.
    fn judge(
        &mut self,
        step: &Step<'t>,
        conditions: &[&str],
        feeds: &[Feed<'t>],
        inputs: Map<String, Json>,
    ) -> (Tree, Json) {
        let keys: Vec<String> = (1..=conditions.len()).map(|number| format!("holds_{number}")).collect();
        let listed =
            keys.iter().zip(conditions).map(|(key, condition)| format!("\n- {key}: {}", literal(condition)));
        let template = format!(
            "{}\n\nThat step is over, and you are not to do it. Judge whether each of these conditions holds, and give your reason.{}",
            self.briefing(step, feeds),
            listed.collect::<String>()
        );
        let verdicts = keys.iter().map(|key| (key.clone(), json!({"type": "boolean"})));
        let properties: Map<_, _> =
            [("reason".to_owned(), json!({"type": "string"}))].into_iter().chain(verdicts).collect();
        let told = keys
            .iter()
            .zip(conditions)
            .map(|(key, condition)| format!("{} & $string({key})", json!(format!("{condition}: "))));
        let outputs = json!({"reason": {"source": "$.reason", "optional": true}, "decision": told.collect::<Vec<_>>().join(" & '; ' & ")});
        let schema = json!({"type": "object", "required": keys, "properties": properties});
        let agent = self.agent(step);
        let prompt = self.prompt(step, agent.as_deref(), &template, Some(schema));
        (
            Tree::at(self.document.span(conditions[0]), json!({"inputs": inputs})).with("prompt", prompt),
            outputs,
        )
    }

    fn judgement(&self, step: &Step<'_>) -> Section {
        self.section(step, SectionRole::Decision, "Decision")
    }

    /// What follows a step that has branches: a judge, if a model must be asked, and a conditional.
    fn decision(&mut self, index: usize, order: &Order) -> Vec<Tree> {
        let (step, branches) = (&self.script.steps[index], &self.control.of[index].branches);
        let (Question { tests, feeds, is_judged }, unit) = (&self.wiring.choices[index], self.id(index));
        let (mut tasks, judge) = (Vec::new(), format!("{}.judge", step.id));
        let after = |feeds: &[Feed<'_>]| -> Json {
            let others = feeds
                .iter()
                .flat_map(|feed| feed.origin.supplies())
                .map(|supply| supply.unit)
                .filter(|other| *other != index);
            let others: indexmap::IndexSet<usize> = others.collect();
            let edges = others.into_iter().map(|other| json!({"task": self.id(other), "type": "optional"}));
            edges.chain([json!({"task": unit, "type": "execution"})]).collect()
        };
        let (mut inputs, mut depends_on) = (self.inputs(feeds, false, |_| true), after(feeds));
        let judged: Vec<&str> = branches
            .iter()
            .zip(tests)
            .filter_map(|(branch, test)| branch.condition.filter(|_| test.is_none()))
            .collect();
        if *is_judged {
            let mut shown = feeds.clone();
            let is_passed = |feed: &&Feed<'_>| {
                !self.front.is_sensitive(&feed.datum.key)
                    && feeds.iter().all(|own| own.datum.key != feed.datum.key)
            };
            shown.extend(self.wiring.feeds[index].iter().filter(is_passed).cloned());
            if step.outputs.is_empty() && !matches!(step.work, Work::Nothing) {
                let origin =
                    Origin::Steps(vec![Supply { unit: index, output: "result".into(), is_current: true }]);
                shown.push(Feed { datum: Datum::new("result", step.place), origin });
            }
            let (mut given, depends_on) = (self.inputs(&shown, false, |_| true), after(&shown));
            let failure = self.failure(&format!("tasks['{unit}'].error"));
            given.insert("error_".into(), json!({"expression": failure}));
            shown.push(Feed { datum: Datum::new("error", step.place), origin: Origin::Nowhere });
            let (task, outputs) = self.judge(step, &judged, &shown, given);
            let task = self.add(
                self.add(self.add(task, "outputs", outputs), "id", json!(judge)),
                "depends_on",
                depends_on,
            );
            tasks.push(self.finish(
                task,
                step,
                &Section { part_of: Some(unit.as_str().into()), ..self.judgement(step) },
            ));
            inputs.insert("verdict__".into(), json!({"task": judge}));
        }
        let read: indexmap::IndexSet<&str> =
            tests.iter().flatten().flat_map(|test| &test.reads).map(|(datum, _)| &*datum.key).collect();
        inputs.retain(|key, _| {
            key == "verdict__"
                || read.contains(key.split("__").next().unwrap_or(key))
                || read.contains(&**key)
        });
        // Where the data is missing, no branch is known to be right.
        let sure =
            tests.iter().flatten().filter(|test| !test.source.contains("null")).flat_map(|test| &test.reads);
        let is_parameter = |key: &str| {
            feeds.iter().any(|feed| feed.datum.key == key && matches!(feed.origin, Origin::Parameter(_)))
        };
        let present: indexmap::IndexSet<String> = sure
            .filter(|(datum, _)| !is_parameter(&datum.key))
            .map(|(datum, _)| format!("{} != null", datum.key))
            .collect();

        let (mut number, mut listed, mut told, mut arrows) = (0, Vec::new(), Vec::new(), Vec::new());
        let unstated = branches.iter().all(|branch| branch.condition.is_some()).then_some((None, None));
        for ((branch, test), chosen) in branches
            .iter()
            .map(Some)
            .zip(tests.iter().map(Option::as_ref))
            .chain(unstated)
            .zip(&order.chosen[index])
        {
            let (condition, then) = (
                branch.and_then(|branch| branch.condition),
                chosen.iter().map(|&target| self.id(target)).collect::<Vec<_>>(),
            );
            let label = condition.unwrap_or("otherwise");
            let skipped_to = branch.and_then(|branch| if let Way::Skip(to) = branch.way { to } else { None });
            arrows.extend(chosen.iter().copied().chain(skipped_to.map(|to| self.control.units[to])).map(
                |target| {
                    (
                        self.id(target).into(),
                        condition.map_or(label.into(), |condition| format!("if {condition}")),
                    )
                },
            ));
            told.push(branch.map_or_else(
                || "no condition holds".to_owned(),
                |branch| format!("{label} → {}", branch.target),
            ));
            number += usize::from(condition.is_some() && test.is_none());
            listed.push(match (condition, test) {
                (None, _) => json!({"default": true, "then": then}),
                (_, Some(test)) => json!({"when": format!("$boolean({})", test.source), "then": then}),
                _ => json!({"when": format!("verdict__.holds_{number}"), "then": then}),
            });
        }
        if let Some(edges) = depends_on.as_array_mut().filter(|_| *is_judged) {
            edges.push(json!({"task": judge, "type": "data"}));
        }
        let choice = json!({
            "id": format!("{}.if", step.id), "type": "conditional", "inputs": inputs, "depends_on": depends_on, "branches": listed,
            "when": (!present.is_empty()).then(|| Vec::from_iter(present).join(" and ")),
            "outputs": {"decision": format!("($taken := branch; {}[$taken])", json!(told))},
        });
        let role = if read.is_empty() { SectionRole::Plumbing } else { SectionRole::Decision };
        let section = Section {
            role,
            part_of: Some(unit.as_str().into()),
            branches: arrows,
            is_critical: true,
            is_optional: false,
            ..self.judgement(step)
        };
        tasks.push(self.finish(
            Tree::at(self.document.span(branches[0].condition.unwrap_or(step.place)), choice),
            step,
            &section,
        ));
        tasks
    }

    /// The task that says in `holds__` whether a loop goes on.
    fn test(&mut self, index: usize, repeat: &Repeat<'t>) -> Tree {
        let (step, Question { tests, feeds, .. }) = (&self.script.steps[index], &self.wiring.repeats[index]);
        let (span, mut feeds) = (self.document.span(repeat.place), feeds.clone());
        let told = |holds: &str| {
            format!(
                "{} & $string({holds})",
                json!(format!("{}: ", repeat.condition.unwrap_or("a check fails")))
            )
        };
        let task = match (repeat.condition, &tests[..]) {
            (_, [Some(test)]) => {
                // What is not there yet is for the first round to make.
                let unset = test
                    .reads
                    .iter()
                    .filter(|_| !test.source.contains("null"))
                    .map(|(datum, _)| format!("{} == null or ", datum.key));
                let holds = format!("{}$boolean({}) == true", unset.collect::<String>(), test.source);
                let mut inputs = self.inputs(&feeds, true, |_| true);
                inputs.insert("holds__".into(), json!({"expression": holds}));
                Tree::at(
                    span,
                    json!({"inputs": inputs, "outputs": {"holds__": "$.holds__", "decision": told("holds__")}}),
                )
            }
            (Some(condition), _) => {
                feeds.push(Feed {
                    datum: Datum { key: PREVIOUS.into(), ..Datum::new("result", step.place) },
                    origin: Origin::Nowhere,
                });
                feeds.push(Feed { datum: Datum::new("error", step.place), origin: Origin::Nowhere });
                let (task, mut outputs) =
                    self.judge(step, &[condition], &feeds, self.inputs(&feeds, true, |_| true));
                outputs["holds__"] = json!("$.holds_1");
                self.add(task, "outputs", outputs)
            }
            (None, _) => {
                let checks: Vec<String> =
                    self.script.checks.iter().map(|check| format!("(\n{}\n)", literal(check))).collect();
                let command = format!("if {{ {}; }} >&2; then echo passed; fi", checks.join(" && "));
                let outputs = json!({"holds__": "stdout != 'passed'", "decision": told("stdout != 'passed'"), "failures__": "$.stderr"});
                Tree::at(span, json!({"shell": command, "outputs": outputs}))
            }
        };
        let label = repeat.condition.unwrap_or("a check fails");
        let ways = vec![None, Some("yes".into()), None];
        self.finish(task, step, &Section { title: format!("while {label}"), ways, ..self.judgement(step) })
    }

    fn repetition(
        &mut self,
        index: usize,
        repeat: &Repeat<'t>,
        arrows: Vec<(crate::plan::Name, String)>,
    ) -> Tree {
        let (steps, members) = (&self.script.steps, self.control.members(index));
        let (step, test) = (&steps[index], format!("{}.while", steps[index].id));
        let span = self.document.span(repeat.place);
        // A step that has failed would only fail again, unless its failure is what a model is to judge.
        let is_judged = self.wiring.repeats[index].is_judged;
        let state = |task: Tree, mut next: Vec<Json>, may_fail: bool| {
            let has_not_run = if may_fail {
                "error == null and outputs == null"
            } else {
                "error != null or outputs == null"
            };
            next.insert(0, json!({"when": has_not_run, "to": END}));
            Tree::at(span, json!({"next": next})).with("task", task)
        };
        let name_of =
            |member: Option<&usize>| member.map_or(test.clone(), |&member| steps[member].id.clone());
        let mut states = Tree::at(span, json!({END: null}));
        for &member in &members {
            let later = [&repeat.round, &repeat.lead]
                .into_iter()
                .find_map(|all| all.get(all.iter().position(|own| *own == member)? + 1..));
            let task = self.step(member, |own| Section { ways: vec![None, Some(String::new())], ..own });
            states = states.with(
                &steps[member].id,
                state(task, vec![json!(name_of(later.and_then(<[_]>::first)))], is_judged && member == index),
            );
        }
        let ways = vec![json!({"when": "outputs.holds__", "to": name_of(repeat.round.first())}), json!(END)];
        states = states.with(&test, state(self.test(index, repeat), ways, false));

        let (mut inputs, mut initial) = (Map::new(), Map::new());
        let feeds = members
            .iter()
            .flat_map(|&member| &self.wiring.feeds[member])
            .chain(&self.wiring.repeats[index].feeds);
        for feed in feeds.filter(|feed| !matches!(feed.origin, Origin::Nowhere | Origin::File)) {
            let key = &feed.datum.key;
            inputs.entry(format!("{key}__first")).or_insert_with(|| self.source(feed));
            initial.insert(
                if key == PREVIOUS { "result" } else { key }.to_owned(),
                json!(format!("{{{{ inputs['{key}__first'] }}}}")),
            );
        }
        let made = members
            .iter()
            .flat_map(|&member| &steps[member].outputs)
            .map(|output| &*output.key)
            .chain(["result"]);
        let outputs: Map<_, _> = made
            .map(|key| {
                (
                    key.to_owned(),
                    json!({"source": format!("$.accumulator.{CARRIED}['{key}']"), "optional": true}),
                )
            })
            .collect();
        let update = format!(
            "$merge([{CARRIED}, $exists(outputs.holds__) ? {{'failures__': outputs.failures__}} : $merge([outputs ?? {{'result': null}}, {{'error_': ({})}}])])",
            self.failure("error")
        );
        let most_steps =
            (repeat.lead.len() + 1).saturating_add(repeat.most_rounds.saturating_mul(repeat.round.len() + 1));
        let most_steps =
            if repeat.is_bounded { most_steps } else { most_steps.min(limits::LOOP_ROUNDS.get()) };
        let machine = json!({
            "type": "machine", "inputs": inputs, "outputs": outputs, "initial": name_of(repeat.lead.first()), "max_steps": most_steps,
            "accumulator": {"name": CARRIED, "initial": initial, "update": update},
        });
        let bound = match repeat.condition {
            Some(condition) => format!(
                "`{condition}` still holds after {} more rounds; `max:N` at the end of its line allows others",
                repeat.most_rounds
            ),
            None => format!("a check still fails after {} more rounds", repeat.most_rounds),
        };
        let section =
            Section { bound: Some(bound), arrows, ..self.section(step, SectionRole::Plumbing, "Loop") };
        self.finish(Tree::at(span, machine).with("states", states), step, &section)
    }

    fn unit(&mut self, index: usize, order: &Order) -> Tree {
        let waits = &order.waits[index];
        let arrows =
            waits.arrows.iter().map(|(&from, data)| (self.id(from).into(), data.join(", "))).collect();
        let task = match &self.control.of[index].repeat {
            Some(repeat) => self.repetition(index, repeat, arrows),
            None => self.step(index, |own| Section { arrows, ..own }),
        };
        let edges = waits.units.iter().map(|(&other, skips)| json!({"task": self.id(other), "type": if *skips { "execution" } else { "optional" }}));
        let ran: Vec<String> =
            waits.any_of.iter().map(|&other| format!("tasks['{}'].status", self.id(other))).collect();
        let any_ran = (!ran.is_empty()).then(|| format!("$count([{}][$ != 'skipped']) > 0", ran.join(", ")));
        // A gate that was skipped without having asked was on a branch that was not taken.
        let unrefused = waits.gates.iter().map(|&gate| {
            format!("(tasks['{0}'].status != 'skipped' or tasks['{0}'].started_at == null)", self.id(gate))
        });
        let when = Some(any_ran.into_iter().chain(unrefused).collect::<Vec<_>>().join(" and "))
            .filter(|when| !when.is_empty());
        self.add(
            self.add(self.add(task, "depends_on", edges.collect()), "when", json!(when)),
            "id",
            json!(self.id(index)),
        )
    }

    /// All named data, and the results of the steps that end the workflow; or what the front matter lists.
    fn outputs(&mut self, order: &Order) -> Json {
        let (steps, mut outputs) = (&self.script.steps, Map::new());
        let followed: std::collections::HashSet<usize> =
            order.waits.iter().flat_map(|waits| waits.units.keys()).copied().collect();
        for (index, step) in steps.iter().enumerate() {
            let unit = self.control.units[index];
            for output in step.outputs.iter().filter(|output| self.wiring.makers.contains_key(&output.key)) {
                outputs.entry(output.key.clone()).or_insert_with(|| {
                    let source = self.supplied(&self.wiring.supplies(&output.key, steps.len(), true));
                    json!({"name": output.name, "source": source, "optional": true})
                });
            }
            let gives_result = step.outputs.is_empty() && !matches!(step.work, Work::Gate(_) | Work::Nothing);
            if gives_result
                && unit == index
                && !followed.contains(&unit)
                && !self.wiring.makers.contains_key(&key_of(&step.id))
            {
                let source = format!("tasks['{}'].outputs.result", self.id(unit));
                outputs
                    .insert(key_of(&step.id), json!({"name": step.id, "source": source, "optional": true}));
            }
        }
        let Some(listed) = self.front.get("outputs") else { return outputs.into_values().collect() };
        let wanted = if listed.items().is_empty() { std::slice::from_ref(listed) } else { listed.items() };
        let found = wanted.iter().filter_map(|tree| {
            let name = tree.to_value().to_string();
            outputs.get(&key_of(&name)).cloned().or_else(|| {
                let unknown = Diagnostic::error(format!("no step gives `{name}`")).at(tree.span);
                self.document.lowering.report(
                    unknown.suggest(&name, outputs.values().filter_map(|output| output["name"].as_str())),
                )
            })
        });
        found.collect()
    }

    fn parameters(&self) -> Vec<Tree> {
        let implied = self.wiring.parameters.values().map(|datum| {
            let description = match datum.kind {
                _ if let Some(near) = self.wiring.slips.get(&datum.key) => format!("No step gives it. Did you mean `{near}`?"),
                _ if datum.looks_like_file() => format!("There is no such file beside the workflow; `{}=@FILE` reads one.", datum.name),
                Some(kind) => format!("No step gives this {kind}."),
                None => "No step gives it.".to_owned(),
            };
            let kind = self.wiring.form(datum).scalar().or(datum.looks_like_file().then_some("string"));
            let kind = if self.wiring.form(datum) == super::data::Form::Json { json!({"type": ["object", "array"]}) } else { json!(kind) };
            Tree::at(self.document.span(datum.place), json!({"name": datum.name, "type": kind, "required": !datum.is_optional, "description": description}))
        });
        let declared = self.front.parameters.iter().map(|(key, tree)| {
            let tested = self
                .wiring
                .form(&Datum::new(key, ""))
                .scalar()
                .filter(|_| tree.get("type").or(tree.get("default")).is_none());
            tested.into_iter().fold(tree.clone(), |tree, kind| self.add(tree, "type", json!(kind)))
        });
        declared.chain(implied).collect()
    }
}

pub fn workflow<'t>(
    document: &mut Document<'_>,
    script: &Script<'t>,
    control: &Control<'t>,
    wiring: &Wiring<'t>,
    order: &Order,
    front: &FrontMatter,
) -> Tree {
    let span = document.whole.part(0..0);
    let (mut writer, mut tasks) = (Writer { document, script, control, wiring, front }, Vec::new());
    for index in (0..script.steps.len()).filter(|&step| control.is_unit(step)) {
        tasks.push(writer.unit(index, order));
        if !control.of[index].branches.is_empty() {
            tasks.extend(writer.decision(index, order));
        }
    }
    let name = front
        .get("title")
        .or(front.get("name"))
        .cloned()
        .unwrap_or_else(|| Tree::at(span, json!(script.title)));
    let copy = |tree: Tree, key: &str| {
        front.get(key).into_iter().fold(tree, |tree, value| tree.with(key, value.clone()))
    };
    let metadata =
        ["description", "tags"].into_iter().fold(Tree::at(span, json!({})).with("name", name), copy);
    let workflow = Tree::at(span, json!({"outputs": writer.outputs(order)}))
        .with("metadata", metadata)
        .with("parameters", Tree::list(span, writer.parameters()))
        .with("tasks", Tree::list(span, tasks));
    ["defaults", "budget"].into_iter().fold(workflow, copy)
}
