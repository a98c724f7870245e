//! `map`, `loop` and `machine`

use wf_proto::{NodeId, limits};

use super::{At, Lowering, Stage, fields::Fields, scalars::one_or_many};
use crate::{
    Templated,
    diagnostic::Diagnostic,
    plan::{Accumulator, Machine, Map, State, Transition},
    tree::{Entry, Tree},
};

type StateNames<'t> = indexmap::IndexSet<&'t str>;

impl Lowering {
    pub(super) fn map(&mut self, at: At, fields: &mut Fields<'_>) -> Option<Map> {
        let mut map =
            Map { item_var: "item".into(), concurrency: self.count(fields, "concurrency"), ..Map::default() };
        let (fail_fast, iterator) = (self.flag(fields, "fail_fast"), fields.take("iterator"));
        if let Some(iterator) = iterator {
            self.mapping(iterator, "an iterator", |this, fields| {
                map.over = fields.take("over").and_then(|over| this.expression(at, over));
                map.item_var = this.text_field(fields, "item_var").unwrap_or(map.item_var.clone());
                map.index_var = this.text_field(fields, "index_var");
                if map.index_var.as_ref() == Some(&map.item_var) {
                    this.fail::<()>(
                        fields.span,
                        "the item and its index have the same name",
                        "rename one of them",
                    );
                }
                map.accumulator = this.accumulator(at.0, fields);
                Some(())
            });
        }
        map.accumulator = map.accumulator.or_else(|| self.accumulator(at.0, fields));
        map.fail_fast = fail_fast.unwrap_or(false);
        let overruled = [("concurrency", map.concurrency > Some(1)), ("fail_fast", fail_fast == Some(false))];
        for entry in overruled
            .into_iter()
            .filter(|(_, differs)| *differs && map.accumulator.is_some())
            .filter_map(|(key, _)| fields.entry(key))
        {
            let message =
                "with an accumulator, the items run one at a time and the first failure ends the map";
            self.diagnostics.push(
                Diagnostic::warning(message).at(entry.key_span).help(format!("remove `{}`", entry.key)),
            );
        }
        if iterator.and_then(|iterator| iterator.get("over")).is_none() && self.nodes[at.0].inputs.is_empty()
        {
            let help = "give it a list as its first input, or add `iterator: {over: EXPRESSION}`";
            self.fail::<()>(self.notes[at.0].span, "this map has nothing to go over", help);
        }
        let body = self.require(fields, "task", "{shell: …}")?;
        map.task = self.task(body, at.0, false)?;
        Some(map)
    }

    fn accumulator(&mut self, node: NodeId, fields: &mut Fields<'_>) -> Option<Accumulator> {
        let tree = fields.take("accumulator")?;
        let accumulator = self.mapping(tree, "an accumulator", |this, fields| {
            let name = this.require(fields, "name", "total").and_then(|name| this.text(name, "`name`"));
            let initial = fields.take("initial").map_or(Some(Templated::Fixed(Default::default())), |tree| {
                this.templated(At(node, Stage::Body), tree)
            });
            let update = this
                .require(fields, "update", "$.result")
                .and_then(|tree| this.expression(At(node, Stage::Turn), tree));
            Some(Accumulator { name: name?, initial: initial?, update: update? })
        });
        self.notes[node].broken |= accumulator.is_none();
        accumulator
    }

    /// `key` or, without it, the limit.
    fn most_rounds(&mut self, fields: &mut Fields<'_>, key: &'static str) -> usize {
        let most = self.count(fields, key).unwrap_or(limits::LOOP_ROUNDS.get());
        if let (Err(refusal), Some(tree)) = (limits::LOOP_ROUNDS.check(most), fields.take(key)) {
            self.fail::<()>(tree.span, refusal.message, "lower it, or raise the limit");
        }
        most
    }

    pub(super) fn repeat(&mut self, node: NodeId, fields: &mut Fields<'_>) -> Option<Machine> {
        let max_steps = self.most_rounds(fields, "max_iterations");
        let until = match fields.take("until") {
            Some(until) => self.expression(At(node, Stage::Turn), until),
            None if fields.entry("max_iterations").is_some() => None,
            None => self.fail(
                fields.span,
                "this loop never ends",
                "add `until: CONDITION`, or `max_iterations` for a fixed number of rounds",
            ),
        };
        let nested = fields.take("iterator").and_then(|tree| {
            self.mapping(tree, "a loop's iterator", |this, fields| this.accumulator(node, fields))
        });
        let accumulator = nested.or_else(|| self.accumulator(node, fields));
        let body = self.require(fields, "task", "{shell: …}")?;
        let states =
            vec![State { name: "".into(), task: Some(self.task(body, node, false)?), next: Vec::new() }];
        Some(Machine { states, initial: 0, max_steps, is_loop: true, until, accumulator })
    }

    pub(super) fn machine(&mut self, node: NodeId, fields: &mut Fields<'_>) -> Option<Machine> {
        let (max_steps, accumulator) =
            (self.most_rounds(fields, "max_steps"), self.accumulator(node, fields));
        let initial = self.require(fields, "initial", "STATE");
        let declared = self
            .require(fields, "states", "{STATE: {task: …, next: […]}}")
            .and_then(|tree| self.entries(tree, "`states`"))?;
        let names: StateNames<'_> = declared.iter().map(|entry| &*entry.key).collect();
        let states: Vec<Option<State>> =
            declared.iter().map(|entry| self.state(node, entry, &names)).collect();
        let initial = self.state_named(initial?, &names)?;
        let states: Vec<State> = states.into_iter().collect::<Option<_>>()?;
        if states[initial].task.is_none() {
            return self.fail(
                declared[initial].key_span,
                "the initial state has no task",
                "give it a `task`",
            );
        }

        let mut reached = indexmap::IndexSet::from([initial]);
        let mut next = 0;
        while let Some(&state) = reached.get_index(next) {
            // Nothing after a transition that is always true can be taken.
            let live = states[state]
                .next
                .iter()
                .position(|transition| transition.when.is_none())
                .map_or(usize::MAX, |last| last + 1);
            reached.extend(states[state].next.iter().take(live).map(|transition| transition.to));
            next += 1;
        }
        for (_, entry) in declared.iter().enumerate().filter(|(index, _)| !reached.contains(index)) {
            self.fail::<()>(
                entry.key_span,
                format!("the state `{}` is unreachable", entry.key),
                "add a transition to it, or remove it",
            );
        }
        Some(Machine { states, initial, max_steps, is_loop: false, until: None, accumulator })
    }

    fn state(&mut self, node: NodeId, entry: &Entry, all: &StateNames<'_>) -> Option<State> {
        let name = entry.key.clone();
        if entry.value.is_null() {
            return Some(State { name, task: None, next: Vec::new() });
        }
        self.mapping(&entry.value, "a state", |this, fields| {
            let next: Vec<_> = one_or_many(fields.take("next"))
                .iter()
                .map(|tree| this.transition(node, tree, all))
                .collect();
            let task = match fields.take("task") {
                Some(tree) => Some(this.task(tree, node, false)?),
                None if next.is_empty() => None,
                None => {
                    return this.fail(
                        entry.key_span,
                        format!("the state `{name}` has transitions but no task"),
                        "add `task: {}` to only choose the way",
                    );
                }
            };
            Some(State { name, task, next: next.into_iter().collect::<Option<_>>()? })
        })
    }

    fn transition(&mut self, node: NodeId, tree: &Tree, states: &StateNames<'_>) -> Option<Transition> {
        if tree.entries().is_none() {
            return Some(Transition { when: None, to: self.state_named(tree, states)? });
        }
        self.mapping(tree, "a transition", |this, fields| {
            let when = fields.take("when").map(|when| this.expression(At(node, Stage::Turn), when));
            if this.flag(fields, "default") == Some(true) && when.is_some() {
                return this.fail(
                    fields.span,
                    "a transition has either `when` or `default: true`",
                    "keep one of them",
                );
            }
            let to = this.require(fields, "to", "STATE").and_then(|to| this.state_named(to, states))?;
            Some(Transition { when: when.map_or(Some(None), |when| when.map(Some))?, to })
        })
    }

    fn state_named(&mut self, tree: &Tree, states: &StateNames<'_>) -> Option<usize> {
        let name = self.text(tree, "a state's name")?;
        states.get_index_of(&*name).or_else(|| {
            let diagnostic = Diagnostic::error(format!("there is no state `{name}`")).at(tree.span);
            self.report(diagnostic.suggest(&name, states.iter().copied()).or_help("add it under `states`"))
        })
    }
}
