//! A loop, a machine, or a map with an accumulator: one step at a time, each on what the last has left.
//!
//! Each step's record holds what it began with, so after a restart the last one alone leads to the next.

use wf_proto::{ErrorCode, PAGE_ITEMS, Packed, Packer, Phase, Tally, TaskRecord, TaskStatus};
use wf_workflow::plan::{Node, item_indexes, item_path};

use super::{
    Move, Run,
    failures::Failures,
    items::listed_error,
    task::{Inner, TaskKey},
};

#[derive(Default)]
pub struct SequenceRun {
    pub step: Option<TaskKey>,
    pub ended: usize,
    /// Of a map's items.
    pub unexpanded: usize,
    pub tally: Tally,
    /// The state of the step that is to start.
    next: Option<usize>,
    previous: Packed,
    accumulator: Packed,
    sealed: Vec<Packed>,
    values: Vec<Packed>,
    errors: Vec<Packed>,
}

impl SequenceRun {
    fn record(&mut self, record: &TaskRecord, body: &Node, packer: &mut Packer) {
        self.errors.extend(
            record.error.iter().filter(|_| record.handled).map(|error| listed_error(self.ended, error)),
        );
        self.accumulator =
            record.carry.as_ref().and_then(|carry| carry.field("accumulator")).cloned().unwrap_or_default();
        (self.previous, self.ended) = (body.value_of(record), self.ended + 1);
        self.values.push(self.previous.clone());
        if self.values.len() == PAGE_ITEMS {
            self.sealed.push(packer.shrink(Packed::List(std::mem::take(&mut self.values))));
        }
    }
}

impl Run {
    pub(super) fn enter_sequence(&mut self, key: TaskKey) {
        let plan = self.plan.clone();
        let (node, path) = (&plan.nodes[self.tasks[key].node], self.tasks[key].path.clone());
        let Some(opened) = &self.tasks[key].record.opened else { return };
        let begun = item_indexes(&self.stored, &path, TaskRecord::has_begun).len();
        let mut sequence = SequenceRun {
            unexpanded: opened.items.saturating_sub(begun),
            next: (begun == 0).then(|| node.machine().map_or(0, |machine| machine.initial)),
            accumulator: opened.accumulator.clone().unwrap_or_default(),
            ..SequenceRun::default()
        };
        for index in 0..begun {
            let path = item_path(&path, index);
            let Some((record, body)) = self
                .stored
                .get(&path)
                .and_then(|record| Some((record, node.inner_task(record.state.as_deref())?)))
            else {
                continue;
            };
            if index + 1 < begun {
                sequence.tally.add(&path, record.status);
                sequence.record(record, &plan.nodes[body], &mut self.packer);
            } else {
                sequence.step = Some(self.create(body, path, Some(key), index));
            }
        }
        self.state.progress.remaining += sequence.unexpanded;
        self.maps.extend(node.map().map(|_| key));
        let step = sequence.step;
        self.tasks[key].inner = Inner::Sequence(Box::new(sequence));
        match step {
            Some(step) => self.take_up(step),
            None => self.agenda.push_back(Move::Advance(key)),
        }
    }

    /// Starts the step that is due.
    pub(super) fn advance_sequence(&mut self, key: TaskKey) {
        let plan = self.plan.clone();
        let (node, task) = (&plan.nodes[self.tasks[key].node], &self.tasks[key]);
        let Inner::Sequence(sequence) = &task.inner else { return };
        let (Some(state), index, path) =
            (sequence.next, sequence.ended, item_path(&task.path, sequence.ended))
        else {
            return;
        };
        let carry = Packed::object([
            ("previous", sequence.previous.clone()),
            ("accumulator", sequence.accumulator.clone()),
        ]);
        let (state, item) = match node.machine() {
            None if sequence.unexpanded == 0 => return self.close_sequence(key),
            None => match self.take_item(key, index) {
                None => return,
                item => (None, item),
            },
            Some(machine) if index < machine.max_steps => {
                ((!machine.is_loop).then(|| machine.states[state].name.clone()), None)
            }
            Some(machine) if machine.is_loop && (machine.until.is_none() || node.on_error.is_continue()) => {
                return self.close_sequence(key);
            }
            Some(machine) => {
                let message = match &machine.until {
                    Some(until) => format!(
                        "`{}` is still false after {index} rounds, its `max_iterations`",
                        until.source()
                    ),
                    None => format!(
                        "it would go on to `{}` after {index} steps, its `max_steps`",
                        machine.states[state].name
                    ),
                };
                let bound = node.section.as_ref().and_then(|section| section.bound.clone());
                return self.fail(key, ErrorCode::Limit.because(bound.unwrap_or(message)));
            }
        };
        let Some(body) = node.inner_task(state.as_deref()) else { return };
        if self.stored.get(&path).is_some_and(|earlier| earlier.state != state) {
            self.forget(&path);
        }
        let step = self.create(body, path, Some(key), index);
        let record = &mut self.tasks[step].record;
        (record.state, record.item, record.carry) = (state, item, Some(carry));
        if let Inner::Sequence(sequence) = &mut self.tasks[key].inner {
            let expanded = usize::from(sequence.unexpanded > 0);
            (sequence.step, sequence.next, sequence.unexpanded) =
                (Some(step), None, sequence.unexpanded - expanded);
            self.state.progress.remaining -= expanded;
        }
        self.consider(step);
    }

    pub(super) fn on_step_ended(&mut self, key: TaskKey, step: TaskKey) {
        if let Some([task, ended]) = self.tasks.get_disjoint_mut([key, step])
            && let Inner::Sequence(sequence) = &mut task.inner
        {
            sequence.tally.add(&ended.path, ended.record.status);
        }
        let ended = &self.tasks[step];
        if ended.record.is_unhandled_failure() {
            return self.fail(key, Failures::of(&ended.path, &ended.record));
        }
        let states = self.node(key).machine().map_or(&[][..], |machine| &machine.states);
        let phase = Phase::Turn {
            state: states.iter().position(|state| state.task == Some(ended.node)).unwrap_or(0),
        };
        let mut scope = self.gather(self.node(key).reads_of(&phase), self.graph_around(key), step);
        scope.push((
            "completed".into(),
            Packed::inline(&(ended.record.status == TaskStatus::Completed).into()),
        ));
        if let Some([task, ended]) = self.tasks.get_disjoint_mut([key, step])
            && let Inner::Sequence(sequence) = &mut task.inner
        {
            sequence.record(&ended.record, &self.plan.nodes[ended.node], &mut self.packer);
            sequence.step = None;
        }
        self.release(step);
        self.request_with(key, phase, Packed::Object(scope));
    }

    pub(super) fn on_turn(&mut self, key: TaskKey, next: Option<usize>, accumulator: Option<Packed>) {
        let Inner::Sequence(sequence) = &mut self.tasks[key].inner else { return };
        sequence.accumulator = accumulator.unwrap_or_else(|| std::mem::take(&mut sequence.accumulator));
        sequence.next = next;
        if next.is_some() { self.advance_sequence(key) } else { self.close_sequence(key) }
    }

    fn close_sequence(&mut self, key: TaskKey) {
        let task = &mut self.tasks[key];
        let (Inner::Sequence(sequence), node) = (&mut task.inner, &self.plan.nodes[task.node]) else {
            return;
        };
        sequence.next = None;
        sequence.sealed.push(self.packer.shrink(Packed::List(std::mem::take(&mut sequence.values))));
        let values = self.packer.shrink(Packed::Pages(std::mem::take(&mut sequence.sealed)));
        let mut own = match node.map() {
            Some(_) => vec![
                ("result", values),
                ("errors", self.packer.shrink(Packed::List(std::mem::take(&mut sequence.errors)))),
            ],
            None => vec![("result", sequence.previous.clone()), ("values", values)],
        };
        own.extend(node.accumulator().map(|accumulator| {
            ("accumulator", Packed::object([(&*accumulator.name, sequence.accumulator.clone())]))
        }));
        self.close(key, own);
    }
}
