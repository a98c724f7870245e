//! What each step waits for, which steps each branch chooses, and how a skip spreads.
//!
//! A step is skipped when all that it needs from steps that can be skipped was. So a branch takes its followers with it,
//! and a step that merges branches runs after any of them.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
};

use indexmap::{IndexMap, IndexSet};
use petgraph::graphmap::DiGraphMap;

use super::{
    control::{Control, Way},
    data::Datum,
    script::{Script, Work},
    wiring::{Feed, Origin, Supply, Wiring},
};

/// The key of what a step gets from the one before it, if that names no output.
pub const PREVIOUS: &str = "previous_";

/// The key of what the checks printed, in a loop that goes on until they pass.
pub const FAILURES: &str = "failures__";

#[derive(Default)]
pub struct Order {
    /// These two are for each step that is a unit.
    pub waits: Vec<Waits>,
    /// The units that each of its branches chooses. There is one more than it has branches, for when none holds.
    pub chosen: Vec<Vec<IndexSet<usize>>>,
}

#[derive(Default)]
pub struct Waits {
    /// Each with whether its skip skips this unit.
    pub units: IndexMap<usize, bool>,
    /// It runs only if one of these was not skipped.
    pub any_of: Vec<usize>,
    /// The gates above it, none of which may have been refused.
    pub gates: Vec<usize>,
    /// The units that a reader would draw arrows from, with the data on each.
    pub arrows: IndexMap<usize, Vec<String>>,
}

/// Met if any of its units was not skipped.
struct Need {
    any: Vec<usize>,
    strength: Strength,
}

#[derive(Clone, Copy, PartialEq)]
enum Strength {
    /// It is only waited for.
    Optional,
    Usual,
    /// Nothing else makes up for it.
    Strict,
}

struct Orderer<'o, 't> {
    script: &'o Script<'t>,
    control: &'o Control<'t>,
    needs: Vec<Vec<Need>>,
    /// For each unit, the deciders that may choose it.
    choosers: Vec<Vec<usize>>,
    order: Order,
}

impl<'t> Orderer<'_, 't> {
    fn units_in(&self, steps: Range<usize>) -> impl Iterator<Item = usize> {
        steps.filter(|&step| self.control.of[step].callers.is_empty()).map(|step| self.control.units[step])
    }

    fn need(&mut self, unit: usize, mut any: Vec<usize>, strength: Strength) {
        any.retain(|other| *other != unit);
        self.needs[unit].extend((!any.is_empty()).then_some(Need { any, strength }));
    }

    fn draw(&mut self, from: usize, to: usize, label: Option<&str>) {
        if from != to {
            let labels = self.order.waits[to].arrows.entry(from).or_default();
            labels.extend(label.filter(|label| labels.iter().all(|own| own != label)).map(str::to_owned));
        }
    }

    fn need_data(&mut self, unit: usize, feed: &Feed<'_>) {
        let supplies = feed.origin.supplies();
        let strength = if feed.datum.is_optional { Strength::Optional } else { Strength::Usual };
        self.need(unit, supplies.iter().map(|supply| supply.unit).collect(), strength);
        for supply in supplies.iter().filter(|supply| supply.is_current) {
            self.draw(supply.unit, unit, Some(&feed.datum.name));
        }
    }

    /// For each step, the units that it would follow, the nearest first; and the decider whose branches those are.
    fn predecessors(&self) -> Vec<(Vec<usize>, Option<usize>)> {
        let (mut all, mut last) = (Vec::new(), None);
        for (index, step) in self.script.steps.iter().enumerate() {
            let stated = step.after.iter().rev().map(|&other| self.control.units[other]);
            all.push((
                if self.script.is_later_dialect { stated.collect() } else { Vec::from_iter(last) },
                None,
            ));
            last = if self.control.of[index].is_aside { last } else { Some(self.control.units[index]) };
        }
        let next_in_line =
            |from: usize| (from..self.script.steps.len()).find(|&step| !self.control.of[step].is_aside);
        let (plain, mut targets) = (all.clone(), HashSet::new());
        for (decider, steering) in self.control.of.iter().enumerate() {
            let mut ranges: Vec<&Range<usize>> =
                steering.branches.iter().flat_map(|branch| branch.way.targets()).collect();
            ranges.sort_by_key(|steps| steps.start);
            let (Some(first), Some(end)) = (ranges.first(), ranges.iter().map(|steps| steps.end).max())
            else {
                continue;
            };
            // The branches stand side by side: each starts where the first does, and the step after the last joins them.
            let start = if targets.contains(&first.start) {
                all[first.start].clone()
            } else {
                (plain[first.start].0.clone(), Some(decider))
            };
            if let Some(join) = next_in_line(end).filter(|join| !targets.contains(join)) {
                let ends = ranges[1..].iter().rev().flat_map(|steps| &plain[steps.start].0);
                all[join].0.extend(ends.filter(|&&end| end >= first.start));
                all[join].1 = all[join].1.or(Some(decider));
            }
            for steps in &ranges {
                if targets.insert(steps.start) {
                    all[steps.start] = start.clone();
                }
            }
        }
        all
    }

    /// What `units` hand to the step that follows them.
    fn handed_on(
        &self,
        wiring: &Wiring<'t>,
        units: &[usize],
        decider: Option<usize>,
        position: usize,
    ) -> Vec<Feed<'t>> {
        let (mut feeds, mut unnamed) = (Vec::new(), Vec::new());
        for &unit in units.iter().chain(decider.iter().filter(|decider| !units.contains(decider))) {
            let members = self.control.members(unit);
            let outputs: Vec<_> =
                members.iter().flat_map(|&member| &self.script.steps[member].outputs).collect();
            let is_current = Some(unit) != decider || units.len() < 2 && units.contains(&unit);
            if matches!(self.script.steps[unit].work, Work::Gate(_) | Work::Nothing)
                && self.control.of[unit].repeat.is_none()
            {
                let (passed, named): (Vec<_>, Vec<_>) =
                    wiring.feeds[unit].iter().cloned().partition(|feed| feed.datum.key == PREVIOUS);
                unnamed.extend(
                    passed.iter().flat_map(|feed| feed.origin.supplies()).take(8).map(|supply| Supply {
                        is_current: supply.is_current && is_current,
                        ..supply.clone()
                    }),
                );
                feeds.extend(named);
            } else if outputs.is_empty() {
                unnamed.push(Supply { unit, output: "result".into(), is_current });
            }
            feeds.extend(outputs.into_iter().map(|output| Feed {
                datum: Datum { is_optional: true, ..output.clone() },
                origin: Origin::Steps(wiring.supplies(&output.key, position.max(unit + 1), true)),
            }));
        }
        let datum = Datum { key: PREVIOUS.into(), is_optional: true, ..Datum::new("previous", "") };
        feeds.extend((!unnamed.is_empty()).then_some(Feed { datum, origin: Origin::Steps(unnamed) }));
        feeds.retain(|feed| feed.origin != Origin::Steps(Vec::new()));
        feeds
    }

    fn graph(&self) -> DiGraphMap<usize, ()> {
        let needed = self.needs.iter().enumerate().flat_map(|(unit, needs)| {
            needs.iter().flat_map(|need| &need.any).map(move |&other| (other, unit))
        });
        let chosen = self
            .choosers
            .iter()
            .enumerate()
            .flat_map(|(unit, deciders)| deciders.iter().map(move |&decider| (decider, unit)));
        let called = self.control.of.iter().enumerate().flat_map(|(unit, own)| {
            own.callers.iter().map(move |&caller| (self.control.units[caller], unit))
        });
        let mut graph = DiGraphMap::from_edges(needed.chain(chosen).chain(called));
        (0..self.needs.len()).for_each(|unit| _ = graph.add_node(unit));
        graph
    }

    /// A step with no flow follows the one before it, unless that one needs it.
    fn follow(&mut self, wiring: &mut Wiring<'t>) {
        let (steps, control) = (&self.script.steps, self.control);
        let follows = |step: usize| {
            (self.script.is_later_dialect || !steps[step].has_flow) && control.of[step].callers.is_empty()
        };
        let predecessors = self.predecessors();
        let mut graph = self.graph();
        for step in (0..steps.len()).filter(|&step| follows(step) && !control.of[step].is_aside) {
            predecessors[step]
                .0
                .iter()
                .for_each(|&before| _ = graph.add_edge(before, control.units[step], ()));
        }
        let knots = petgraph::algo::kosaraju_scc(&graph).into_iter().enumerate();
        let knots: HashMap<usize, usize> =
            knots.flat_map(|(knot, units)| units.into_iter().map(move |unit| (unit, knot))).collect();
        for (step, (mut before, decider)) in
            predecessors.into_iter().enumerate().filter(|(step, _)| follows(*step))
        {
            let unit = control.units[step];
            before.retain(|other| knots[other] != knots[&unit]);
            let handed = match control.members(unit).split(|&member| member == step).next() {
                Some([.., last]) => self.handed_within(*last),
                _ if control.of[step].is_aside && unit == step => Vec::new(),
                _ => self.handed_on(wiring, &before, decider, unit),
            };
            for feed in handed {
                if wiring.feeds[step].iter().all(|own| own.datum.key != feed.datum.key) {
                    self.need(
                        unit,
                        feed.origin.supplies().iter().map(|supply| supply.unit).collect(),
                        Strength::Optional,
                    );
                    wiring.feeds[step].push(feed);
                }
            }
            if steps[step].repeats_until_valid {
                let datum = Datum { key: FAILURES.into(), ..Datum::new("failing_checks", "") };
                wiring.feeds[step].push(Feed { datum, origin: Origin::Nowhere });
            }
            if control.of[step].is_aside {
                continue;
            }
            let is_target = self.is_target(unit);
            before
                .iter()
                .filter(|&&other| !(is_target && Some(other) == decider))
                .for_each(|&other| self.draw(other, unit, None));
            if let Some(decider) = decider.filter(|&decider| !is_target && self.goes_on_by_itself(decider)) {
                self.draw(decider, unit, Some("otherwise"));
            }
            match self.script.is_later_dialect {
                true => before.into_iter().for_each(|other| self.need(unit, vec![other], Strength::Strict)),
                false => self.need(unit, before.into_iter().chain(decider).collect(), Strength::Usual),
            }
        }
    }

    /// Whether it may choose no step, and stop none.
    fn goes_on_by_itself(&self, decider: usize) -> bool {
        self.control.of[decider].branches.iter().all(|branch| match &branch.way {
            Way::To(steps) => branch.condition.is_some() || steps.is_empty(),
            Way::Skip(_) => false,
        })
    }

    /// A gate holds back all steps below it.
    fn wait_for_gates(&mut self) {
        let mut gates: Vec<usize> = Vec::new();
        for unit in (0..self.script.steps.len())
            .filter(|&step| self.control.is_unit(step) && self.control.of[step].callers.is_empty())
        {
            if let Some(&last) = gates.last() {
                self.need(unit, gates.clone(), Strength::Optional);
                self.order.waits[unit].gates.clone_from(&gates);
                if self.order.waits[unit].arrows.keys().chain(&self.choosers[unit]).all(|other| *other < last)
                    && !self.is_target(unit)
                {
                    self.draw(last, unit, None);
                }
            }
            gates.extend(matches!(self.script.steps[unit].work, Work::Gate(_)).then_some(unit));
        }
    }

    fn is_target(&self, unit: usize) -> bool {
        !self.choosers[unit].is_empty()
    }

    /// The same from one step of a loop to the next, which the loop carries.
    fn handed_within(&self, step: usize) -> Vec<Feed<'t>> {
        let mut data = self.script.steps[step].outputs.clone();
        data.extend(data.is_empty().then(|| Datum { key: PREVIOUS.into(), ..Datum::new("previous", "") }));
        data.into_iter().map(|datum| Feed { datum, origin: Origin::Nowhere }).collect()
    }

    /// Of the units in `steps`, those that would run even if the `skipped` ones and those found so far did not.
    fn roots(&self, steps: Range<usize>, skipped: &HashSet<usize>) -> Vec<usize> {
        let (mut covered, mut roots) = (skipped.clone(), Vec::new());
        for unit in self.units_in(steps) {
            let mut binding =
                self.needs[unit].iter().filter(|need| need.strength != Strength::Optional).peekable();
            let goes_with_them = binding.peek().is_some()
                && binding.all(|need| need.any.iter().all(|other| covered.contains(other)));
            let is_chosen_inside =
                self.is_target(unit) && self.choosers[unit].iter().all(|decider| covered.contains(decider));
            if covered.insert(unit) && !goes_with_them && !is_chosen_inside {
                roots.push(unit);
            }
        }
        roots
    }

    fn choose(&mut self, decider: usize) {
        let (branches, count) = (&self.control.of[decider].branches, self.script.steps.len());
        let mut chosen: Vec<IndexSet<usize>> = vec![IndexSet::new(); branches.len() + 1];
        let mut targeted = HashSet::new();
        for (index, branch) in branches.iter().enumerate() {
            for steps in branch.way.targets() {
                chosen[index].extend(self.roots(steps.clone(), &HashSet::new()));
                targeted.extend(self.units_in(steps.clone()));
            }
        }
        // What lies beyond the next stop is that one's to guard.
        let stops = |step: &usize| {
            self.control.of[*step].branches.iter().any(|branch| matches!(branch.way, Way::Skip(None)))
        };
        let end_of = |way: &Way| match way {
            Way::Skip(to) => {
                to.unwrap_or_else(|| (decider + 1..count).find(stops).map_or(count, |next| next + 1))
            }
            Way::To(_) => 0,
        };
        let ends: Vec<usize> = branches.iter().map(|branch| end_of(&branch.way)).chain([0]).collect();
        let passed = decider + 1..ends.iter().copied().max().unwrap_or(0);
        for root in self.roots(passed, &targeted).into_iter().filter(|root| *root != decider) {
            ends.iter()
                .zip(&mut chosen)
                .filter(|(end, _)| root >= **end)
                .for_each(|(_, chosen)| _ = chosen.insert(root));
        }
        for to in branches.iter().filter_map(|branch| if let Way::Skip(to) = branch.way { to } else { None })
        {
            let to = self.control.units[to];
            let between = self.needs[to]
                .iter_mut()
                .filter(|need| need.any.iter().all(|other| (decider + 1..to).contains(other)));
            between.for_each(|need| need.any.push(decider));
        }
        for &unit in chosen.iter().flatten() {
            self.order.waits[unit].arrows.shift_remove(&decider);
            if !self.choosers[unit].contains(&decider) {
                self.choosers[unit].push(decider);
            }
        }
        self.order.chosen[decider] = chosen;
    }

    /// Units that are skipped together have the same cause, which is one of them. `None` is for never.
    fn spread_skips(&mut self) {
        let sorted =
            petgraph::algo::toposort(&self.graph(), None).unwrap_or_else(|_| (0..self.needs.len()).collect());
        let (mut causes, mut outer) =
            (vec![None::<usize>; self.needs.len()], vec![None::<usize>; self.needs.len()]);
        for unit in sorted {
            let (waits, mut skippable) = (&mut self.order.waits[unit], Vec::new());
            for Need { any, strength } in &self.needs[unit] {
                for &other in any {
                    *waits.units.entry(other).or_default() |= *strength == Strength::Strict;
                }
                if *strength != Strength::Optional && any.iter().all(|&other| causes[other].is_some()) {
                    skippable.extend(any.iter().map(|&other| (other, any.len() == 1)));
                }
            }
            // One that is skipped whenever another is says nothing more, unless the two are alternatives.
            let around = |other: usize| {
                std::iter::successors(causes[other].and_then(|cause| outer[cause]), |&cause| outer[cause])
            };
            let is_mixed = skippable.iter().any(|(other, _)| causes[*other] != causes[skippable[0].0]);
            let wider: HashSet<usize> = skippable
                .iter()
                .filter(|_| is_mixed)
                .flat_map(|(other, _)| around(*other).take(64))
                .collect();
            skippable.retain(|(other, is_alone)| {
                !(*is_alone && causes[*other].is_some_and(|cause| wider.contains(&cause)))
            });
            let distinct: HashSet<usize> = skippable.iter().filter_map(|(other, _)| causes[*other]).collect();
            let inherited = distinct.iter().next().copied().filter(|_| distinct.len() == 1);
            match inherited {
                Some(_) => skippable.iter().for_each(|(other, _)| _ = waits.units.insert(*other, true)),
                None => {
                    waits.any_of = skippable
                        .iter()
                        .map(|(other, _)| *other)
                        .collect::<IndexSet<_>>()
                        .into_iter()
                        .collect()
                }
            }
            let is_own_cause = distinct.len() > 1
                || !self.choosers[unit].is_empty()
                || !self.control.of[unit].callers.is_empty()
                || matches!(self.script.steps[unit].work, Work::Gate(_));
            let chooser = self.choosers[unit]
                .first()
                .filter(|_| self.choosers[unit].len() == 1)
                .and_then(|&decider| causes[decider]);
            (causes[unit], outer[unit]) =
                if is_own_cause { (Some(unit), inherited.or(chooser)) } else { (inherited, None) };
        }
    }
}

pub fn settle<'t>(script: &Script<'t>, control: &Control<'t>, wiring: &mut Wiring<'t>) -> Order {
    let all = 0..script.steps.len();
    let order =
        Order { waits: all.clone().map(|_| Waits::default()).collect(), chosen: vec![Vec::new(); all.len()] };
    let mut orderer = Orderer {
        script,
        control,
        needs: all.clone().map(|_| Vec::new()).collect(),
        choosers: vec![Vec::new(); all.len()],
        order,
    };
    for (index, (step, steering)) in script.steps.iter().zip(&control.of).enumerate() {
        let unit = control.units[index];
        wiring.feeds[index]
            .iter()
            .chain(&wiring.repeats[index].feeds)
            .for_each(|feed| orderer.need_data(unit, feed));
        if wiring.repeats[unit].is_judged && index != unit {
            wiring.feeds[index]
                .push(Feed { datum: Datum::new("error", step.place), origin: Origin::Nowhere });
        }
        for other in steering.givers.iter().map(|&giver| control.units[giver]) {
            orderer.need(unit, vec![other], Strength::Usual);
            orderer.draw(other, unit, None);
        }
        if let Some(gate) =
            step.shared.gate.map(|gate| control.units[gate]).filter(|_| !script.is_later_dialect)
        {
            orderer.need(unit, vec![gate], Strength::Strict);
        }
        for branch in &steering.branches {
            for steps in branch.way.targets() {
                let target = control.units[steps.start];
                orderer.choosers[target].extend((target != unit).then_some(unit));
            }
        }
    }
    orderer.follow(wiring);
    all.filter(|&step| !control.of[step].branches.is_empty()).for_each(|decider| orderer.choose(decider));
    if !script.is_later_dialect {
        orderer.wait_for_gates();
    }
    orderer.spread_skips();
    orderer.order
}
