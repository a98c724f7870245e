//! The steps as the tree of a workflow.

use serde_json::{Map, Value as Json, json};

use super::{
    Document,
    control::Control,
    data::{Datum, key_of},
    executors::Writer,
    front_matter::FrontMatter,
    heading,
    order::Order,
    script::{Script, Step, Work},
    wiring::{Wiring, stands_in},
};
use crate::{
    diagnostic::Diagnostic,
    plan::{Section, SectionRole},
    tree::Tree,
};

fn names(data: &[Datum<'_>]) -> Vec<String> {
    data.iter().map(|datum| datum.name.clone()).collect()
}

impl<'t> Writer<'_, 't, '_> {
    pub fn section(&self, step: &Step<'_>, role: SectionRole, phase_suffix: &str) -> Section {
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

    pub fn agent(&mut self, step: &Step<'_>) -> Option<String> {
        let named = step.shared.agent.map(|name| (name, self.document.span(name)));
        self.document.lowering.acting_agent(named)
    }

    pub fn add(&self, task: Tree, key: &str, value: Json) -> Tree {
        let span = task.span;
        task.with(key, Tree::at(span, value))
    }

    /// Adds the section, and the policies that follow from it.
    pub fn finish(&self, mut task: Tree, step: &Step<'_>, section: &Section) -> Tree {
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

    pub fn step(&mut self, index: usize, section: impl FnOnce(Section) -> Section) -> Tree {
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
    ["defaults", "budget", "triggers"].into_iter().fold(workflow, copy)
}
