//! The tasks that decide on branches: a judge, where a model must be asked, and a conditional.

use serde_json::{Map, Value as Json, json};

use super::{
    control::Way,
    data::Datum,
    executors::Writer,
    order::Order,
    script::{Step, Work},
    wiring::{Feed, Origin, Question, Supply},
};
use crate::{
    plan::{Section, SectionRole},
    template::literal,
    tree::Tree,
};

impl<'t> Writer<'_, 't, '_> {
    /// A task that has a model say of each of the `conditions` whether it holds, as `holds_1` and so on.
    pub fn judge(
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

    pub fn judgement(&self, step: &Step<'_>) -> Section {
        self.section(step, SectionRole::Decision, "Decision")
    }

    /// The edges of a task that follows the unit `index`, and reads `feeds`.
    fn after(&self, index: usize, feeds: &[Feed<'_>]) -> Vec<Json> {
        let others = feeds.iter().flat_map(|feed| feed.origin.supplies()).map(|supply| supply.unit);
        let others: indexmap::IndexSet<usize> = others.filter(|other| *other != index).collect();
        let edges = others.into_iter().map(|other| json!({"task": self.id(other), "type": "optional"}));
        edges.chain([json!({"task": self.id(index), "type": "execution"})]).collect()
    }

    /// It is shown all that the step took and gave, and its error.
    fn judge_of_branches(&mut self, index: usize, id: &str) -> Tree {
        let (step, Question { tests, feeds, .. }) = (&self.script.steps[index], &self.wiring.choices[index]);
        let conditions = self.control.of[index].branches.iter().map(|branch| branch.condition);
        let judged: Vec<&str> = conditions
            .zip(tests)
            .filter_map(|(condition, test)| condition.filter(|_| test.is_none()))
            .collect();
        let is_passed = |feed: &&Feed<'_>| {
            !self.front.is_sensitive(&feed.datum.key)
                && feeds.iter().all(|own| own.datum.key != feed.datum.key)
        };
        let mut shown: Vec<_> =
            feeds.iter().chain(self.wiring.feeds[index].iter().filter(is_passed)).cloned().collect();
        if step.outputs.is_empty() && !matches!(step.work, Work::Nothing) {
            let origin =
                Origin::Steps(vec![Supply { unit: index, output: "result".into(), is_current: true }]);
            shown.push(Feed { datum: Datum::new("result", step.place), origin });
        }
        let (mut inputs, unit) = (self.inputs(&shown, false, |_| true), self.id(index));
        inputs
            .insert("error_".into(), json!({"expression": self.failure(&format!("tasks['{unit}'].error"))}));
        shown.push(Feed { datum: Datum::new("error", step.place), origin: Origin::Nowhere });
        let (task, outputs) = self.judge(step, &judged, &shown, inputs);
        let keys =
            [("id", json!(id)), ("outputs", outputs), ("depends_on", self.after(index, &shown).into())];
        let task = keys.into_iter().fold(task, |task, (key, value)| self.add(task, key, value));
        self.finish(task, step, &Section { part_of: Some(unit.into()), ..self.judgement(step) })
    }

    /// What follows a step that has branches: a judge, if a model must be asked, and a conditional.
    pub fn decision(&mut self, index: usize, order: &Order) -> Vec<Tree> {
        let (step, branches) = (&self.script.steps[index], &self.control.of[index].branches);
        let (Question { tests, feeds, is_judged }, unit) = (&self.wiring.choices[index], self.id(index));
        let (mut inputs, mut depends_on) = (self.inputs(feeds, false, |_| true), self.after(index, feeds));
        let mut tasks = Vec::new();
        if *is_judged {
            let judge = format!("{}.judge", step.id);
            tasks.push(self.judge_of_branches(index, &judge));
            inputs.insert("verdict__".into(), json!({"task": judge}));
            depends_on.push(json!({"task": judge, "type": "data"}));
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
}
