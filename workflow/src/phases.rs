//! The phases that only evaluate. They run on the scheduler, or on a worker if they need its files.

use wf_proto::{
    ErrorCode, Object, Opened, Outcome, PAGE_ITEMS, Packed, Packer, Phase, TaskError, Value, limits,
};

use crate::{
    Context, Site,
    plan::{Body, Map, Node},
};

impl Node {
    /// For [`Phase::Gate`], [`Phase::Open`] and [`Phase::Close`].
    pub fn evaluate(&self, phase: &Phase, scope: Value, site: Site<'_>, packer: &mut Packer) -> Outcome {
        self.try_evaluate(phase, scope, site, packer).unwrap_or_else(Outcome::from)
    }

    fn try_evaluate(
        &self,
        phase: &Phase,
        scope: Value,
        site: Site<'_>,
        packer: &mut Packer,
    ) -> Result<Outcome, TaskError> {
        if let (Phase::Close, Body::Map(_)) = (phase, &self.body) {
            // Here the scope is the map's `result` and `errors`.
            let mut given = scope.as_object().cloned().unwrap_or_default();
            let result = given.swap_remove("result").unwrap_or_default();
            return Ok(Outcome::Completed {
                outputs: packer.pack_fields(&self.declared_outputs(&result, given)?)?,
            });
        }
        let context = Context::new(self, phase, scope, site)?;
        match (phase, &self.body, &self.when) {
            (Phase::Gate, _, Some(when)) => {
                Ok(match when.holds(&context.root()).map_err(|error| error.within("`when`"))? {
                    true => Outcome::Passed,
                    false => Outcome::Skipped { reason: format!("`{}` is false", when.source()) },
                })
            }
            (Phase::Open, Body::Map(map), _) => self.open_map(map, &context, packer).map(Outcome::Opened),
            (Phase::Close, Body::Graph(_), _) => {
                let mut outputs = Object::new();
                for output in &self.outputs {
                    let found =
                        output.source.as_ref().map_or(Ok(None), |source| source.evaluate(&context.root()));
                    outputs.insert(output.name.clone(), output.accept(found)?);
                }
                Ok(Outcome::Completed { outputs: packer.pack_fields(&outputs)? })
            }
            _ => Err(ErrorCode::Internal.because(format!("a {} task has no phase {phase:?}", self.kind()))),
        }
    }

    fn open_map(&self, map: &Map, context: &Context, packer: &mut Packer) -> Result<Opened, TaskError> {
        let (list, source) = match (&map.over, context.inputs().first()) {
            (Some(over), _) => (over.evaluate(&context.root())?.unwrap_or_default(), over.source()),
            (None, first) => first.map(|(name, value)| (value.clone(), &**name)).unwrap_or_default(),
        };
        let Some(items) = list.as_list() else {
            let hint = match &list {
                Value::Text(_) => "; `parser: lines` or `parser: json` turns a command's output into one",
                Value::Null => "; `default: []` or `?? []` stands in for a missing one",
                _ => "",
            };
            return Err(ErrorCode::InvalidInput
                .because(format!("a map goes over a list, but `{source}` is {}{hint}", list.kind())));
        };
        limits::MAP_ITEMS.check(items.len())?;
        let mut pages = Vec::new();
        for page in items.chunks(PAGE_ITEMS) {
            let packed = page.iter().map(|item| packer.pack(item)).collect::<Result<_, _>>()?;
            pages.push(packer.shrink(Packed::List(packed)));
        }
        let shared = self.inputs.iter().zip(context.inputs().iter()).filter(|(input, _)| input.shared);
        Ok(Opened { inputs: packer.pack_fields(shared.map(|(_, field)| field))?, pages, items: items.len() })
    }
}
