//! The phases that only evaluate. They run on the scheduler, or on a worker if they need its files.

use wf_proto::{
    ErrorCode, NodeId, Object, Opened, Outcome, PAGE_ITEMS, Packed, Packer, Phase, TaskError, Value, limits,
};

use crate::{
    Context, Expression, Plan, Site,
    plan::{Body, Branch, Graph, Machine, Map, Mock, Node},
};

fn holds(condition: Option<&Expression>, context: &Context) -> Result<bool, TaskError> {
    condition.map_or(Ok(true), |condition| condition.holds(&context.root()))
}

impl Plan {
    /// [`Node::evaluate`], unless a mock stands in for a task that holds others.
    pub fn evaluate(
        &self,
        id: NodeId,
        phase: &Phase,
        scope: Value,
        site: Site<'_>,
        packer: &mut Packer,
    ) -> Outcome {
        let node = &self.nodes[id];
        self.mocked_whole(id, phase, site.path, packer)
            .unwrap_or_else(|| node.evaluate(phase, scope, site, packer))
    }

    pub fn mocked_whole(
        &self,
        id: NodeId,
        phase: &Phase,
        path: &str,
        packer: &mut Packer,
    ) -> Option<Outcome> {
        let node = &self.nodes[id];
        let holds_others = node.graph().is_some() || node.inner_task(None).is_some();
        match self.mock(id, path).filter(|_| *phase == Phase::Open && holds_others)? {
            Mock::Result(result) => Some(
                node.pack_outputs(result, packer)
                    .map_or_else(Outcome::from, |outputs| Outcome::Completed { outputs }),
            ),
            Mock::Error(error) => Some(error.clone().into()),
            Mock::Replies(_) => None,
        }
    }
}

impl Node {
    /// For every phase but `Check` and `Execute`.
    pub fn evaluate(&self, phase: &Phase, scope: Value, site: Site<'_>, packer: &mut Packer) -> Outcome {
        self.try_evaluate(phase, scope, site, packer).unwrap_or_else(Outcome::from)
    }

    /// Whether the phase only looks values up, and so takes no longer than reading them does.
    pub fn is_lookup(&self, phase: &Phase) -> bool {
        let is_plain = |output: &crate::plan::Output| {
            output.schema.is_none()
                && output.source.as_ref().is_none_or(|source| source.only_names().is_some())
        };
        *phase == Phase::Close
            && self.parent.is_none()
            && self.graph().is_some_and(|graph| graph.outputs.iter().all(is_plain))
    }

    fn try_evaluate(
        &self,
        phase: &Phase,
        scope: Value,
        site: Site<'_>,
        packer: &mut Packer,
    ) -> Result<Outcome, TaskError> {
        if *phase == Phase::StandIn || (*phase == Phase::Close && self.graph().is_none()) {
            return self.outputs_from(phase, &scope, packer).map(|outputs| Outcome::Completed { outputs });
        }
        self.evaluate_in(phase, Context::new(self, phase, scope, site)?, packer)
    }

    /// Once the inputs of `phase` are known.
    pub fn evaluate_in(
        &self,
        phase: &Phase,
        context: Context,
        packer: &mut Packer,
    ) -> Result<Outcome, TaskError> {
        packer.sensitive.extend(context.sensitive(self));
        match (phase, &self.body) {
            (Phase::Conditions, _) => {
                let each = self.conditions.iter().map(|(_, condition)| holds(Some(condition), &context));
                each.collect::<Result<_, _>>()
                    .map(Outcome::Conditions)
                    .map_err(|error| error.within("`depends_on`"))
            }
            (Phase::Gate, _) => {
                Ok(match holds(self.when.as_ref(), &context).map_err(|error| error.within("`when`"))? {
                    true => Outcome::Passed,
                    false => Outcome::Skipped {
                        reason: format!("`{}` is false", self.when.as_ref().map_or("", Expression::source)),
                    },
                })
            }
            (Phase::Open, Body::Choice(branches)) => self.choose(branches, &context, packer),
            (Phase::Open, _) => self.open(&context, packer).map(Outcome::Opened),
            (Phase::Turn { state }, _) => self.turn(*state, &context, packer),
            (Phase::Close, Body::Graph(graph)) => {
                self.close_graph(graph, &context, packer).map(|outputs| Outcome::Completed { outputs })
            }
            _ => Err(ErrorCode::Internal.because(format!("a {} task has no phase {phase:?}", self.kind()))),
        }
    }

    fn choose(
        &self,
        branches: &[Branch],
        context: &Context,
        packer: &mut Packer,
    ) -> Result<Outcome, TaskError> {
        let mut chosen = branches.iter().position(|branch| branch.when.is_none());
        for (index, branch) in branches.iter().enumerate().filter(|(_, branch)| branch.when.is_some()) {
            if holds(branch.when.as_ref(), context)? {
                chosen = Some(index);
                break;
            }
        }
        let targets = chosen.map(|index| branches[index].targets.clone()).unwrap_or_default();
        let result = Value::object([
            ("branch", chosen.into()),
            ("targets", targets.iter().cloned().map(Value::from).collect()),
        ]);
        let condition =
            chosen.map(|index| branches[index].when.as_ref().map_or("default", Expression::source));
        let others: indexmap::IndexSet<_> =
            branches.iter().flat_map(|branch| &branch.targets).filter(|id| !targets.contains(id)).collect();
        let decision = Value::object([
            ("condition_evaluated", condition.into()),
            ("branch_taken", (!targets.is_empty()).then(|| targets.join(", ")).into()),
            ("alternatives", others.into_iter().cloned().map(Value::from).collect()),
        ]);
        Ok(Outcome::Chose { outputs: self.pack_outputs_with(&result, &decision, packer)?, targets })
    }

    fn open(&self, context: &Context, packer: &mut Packer) -> Result<Opened, TaskError> {
        let mut opened = Opened { label: self.label(context), ..Opened::default() };
        if let Some(graph) = self.graph() {
            let invalid = |(index, cause): (usize, String)| {
                ErrorCode::InvalidInput
                    .because(format!("parameter `{}`: {cause}", graph.parameters[index].name))
            };
            // An approval only lets the task start.
            let mut given = (**context.inputs()).clone();
            given.retain(|name, _| graph.parameters.iter().any(|parameter| parameter.name == *name));
            let values = graph.bind_inputs(&given).map_err(|mut all| invalid(all.remove(0)))?;
            packer.sensitive.extend(graph.sensitive(&values));
            return Ok(Opened { inputs: packer.pack_fields(&values)?, ..opened });
        }
        if let Some(map) = self.map() {
            let list = list_of(map, context)?;
            for page in list.as_list().unwrap_or_default().chunks(PAGE_ITEMS) {
                let packed = page.iter().map(|item| packer.pack(item)).collect::<Result<_, _>>()?;
                opened.pages.push(packer.shrink(Packed::List(packed)));
                opened.items += page.len();
            }
        }
        if let Some(accumulator) = self.accumulator() {
            let initial = accumulator
                .initial
                .required(&context.root())
                .map_err(|error| error.within("the accumulator's `initial`"))?;
            opened.accumulator = Some(packer.pack(&initial)?);
        }
        let shared = self.inputs.iter().zip(context.inputs().iter()).filter(|(input, _)| input.shared);
        Ok(Opened { inputs: packer.pack_fields(shared.map(|(_, field)| field))?, ..opened })
    }

    fn turn(&self, state: usize, context: &Context, packer: &mut Packer) -> Result<Outcome, TaskError> {
        let mut context = context.clone();
        let mut packed = None;
        if let Some(accumulator) =
            self.accumulator().filter(|_| context.follows_success() || self.section.is_some())
        {
            let within = |error: TaskError| error.within("the accumulator's `update`");
            let missing =
                || ErrorCode::InvalidInput.because(format!("`{}` has no value", accumulator.update.source()));
            let value = accumulator
                .update
                .evaluate(&context.root())
                .and_then(|value| value.ok_or_else(missing))
                .map_err(within)?;
            packed = Some(packer.pack(&value)?);
            context.set("accumulator", Value::object([(&*accumulator.name, value.clone())]));
            context.set(&accumulator.name, value);
        }
        let next = self.machine().map_or(Ok(Some(0)), |machine| next_state(machine, state, &context))?;
        Ok(Outcome::Turned { next, accumulator: packed })
    }

    fn close_graph(
        &self,
        graph: &Graph,
        context: &Context,
        packer: &mut Packer,
    ) -> Result<Packed, TaskError> {
        let mut outputs = Object::new();
        for output in &graph.outputs {
            let found = output.source.as_ref().map_or(Ok(None), |source| source.evaluate(&context.root()));
            outputs.insert(output.name.clone(), output.accept(found, packer)?);
        }
        if self.parent.is_some() {
            self.pack_outputs(&outputs.into(), packer)
        } else {
            packer.pack_fields(&outputs)
        }
    }
}

pub(crate) fn list_of(map: &Map, context: &Context) -> Result<Value, TaskError> {
    let (list, source) = match (&map.over, context.inputs().first()) {
        (Some(over), _) => (over.evaluate(&context.root())?.unwrap_or_default(), over.source()),
        (None, first) => first.map(|(name, value)| (value.clone(), &**name)).unwrap_or_default(),
    };
    let hint = match &list {
        Value::List(items) => return limits::MAP_ITEMS.check(items.len()).map(|()| list),
        Value::Text(_) => "; `parser: lines` or `parser: json` turns a command's output into one",
        Value::Null => "; `default: []` or `?? []` stands in for a missing one",
        _ => "",
    };
    Err(ErrorCode::InvalidInput
        .because(format!("a map goes over a list, but `{source}` is {}{hint}", list.kind())))
}

fn next_state(machine: &Machine, state: usize, context: &Context) -> Result<Option<usize>, TaskError> {
    if machine.is_loop {
        let is_done = machine.until.is_some()
            && holds(machine.until.as_ref(), context).map_err(|error| error.within("`until`"))?;
        return Ok((!is_done).then_some(state));
    }
    let state = &machine.states[state];
    for transition in &state.next {
        if holds(transition.when.as_ref(), context)
            .map_err(|error| error.within(format_args!("state `{}`", state.name)))?
        {
            return Ok(machine.states[transition.to].task.map(|_| transition.to));
        }
    }
    let stuck = || {
        ErrorCode::InvalidInput.because(format!(
            "no transition out of the state `{}` is true; one with no `when` always is",
            state.name
        ))
    };
    if state.next.is_empty() { Ok(None) } else { Err(stuck()) }
}
