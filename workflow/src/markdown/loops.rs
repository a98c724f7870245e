//! A `while` as a machine, whose accumulator carries the data from step to step.

use serde_json::{Map, Value as Json, json};
use wf_proto::limits;

use super::{
    control::Repeat,
    data::Datum,
    executors::{CARRIED, Writer},
    order::PREVIOUS,
    wiring::{Feed, Origin, Question},
};
use crate::{
    plan::{Section, SectionRole},
    template::literal,
    tree::Tree,
};

/// The state that ends a loop. No step has such an id.
const END: &str = ".end";

impl<'t> Writer<'_, 't, '_> {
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

    pub fn repetition(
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
}
