//! From a task's result to its outputs.

use wf_proto::{ErrorCode, Object, Packed, Packer, Phase, TaskError, TaskRecord, TaskStatus, Value};

use crate::{
    Expression,
    kinds::{OutputKind, traits},
    plan::{Aggregate, Node, Output},
};

/// A task's outputs, as they are made one after another.
pub struct Gathering {
    result: Value,
    /// What is aggregated.
    values: Value,
    /// With `result`.
    all: Object,
    /// What `$.NAME` finds before the result's own fields.
    earlier: Object,
}

impl Gathering {
    pub fn of(result: &Value) -> Self {
        Self::around(Object::from([("result".into(), result.clone())]), result.clone())
    }

    fn around(all: Object, values: Value) -> Self {
        let mut earlier = all.clone();
        Self { result: earlier.shift_remove("result").unwrap_or_default(), values, all, earlier }
    }

    pub fn earlier(&self) -> Value {
        self.earlier.clone().into()
    }

    /// What the output's `source` gives. Without one, that is the result's field of its name.
    pub fn find(&self, output: &Output) -> Result<Option<Value>, TaskError> {
        output.find(&self.result, &self.values, &self.earlier)
    }

    /// Whether the output's `when` holds. It sees `context` around what a `source` sees.
    pub fn wants(&self, output: &Output, context: &Value) -> Result<bool, TaskError> {
        let Some(when) = &output.when else { return Ok(true) };
        let all = context.fields().chain(self.result.fields()).chain(&self.earlier);
        let mut root: Object = all.map(|(name, value)| (name.clone(), value.clone())).collect();
        root.insert("result".into(), self.result.clone());
        when.holds(&if when.is_root() { self.result.clone() } else { root.into() })
            .map_err(|error| error.within("`when`"))
    }

    pub fn add(
        &mut self,
        output: &Output,
        found: Result<Option<Value>, TaskError>,
        packer: &mut Packer,
    ) -> Result<(), TaskError> {
        let value = output.accept(found, packer)?;
        self.earlier.insert(output.name.clone(), value.clone());
        self.all.insert(output.name.clone(), value);
        Ok(())
    }

    pub fn pack(&self, packer: &mut Packer) -> Result<Packed, TaskError> {
        packer.pack_fields(&self.all)
    }
}

impl Output {
    /// Whether the result must be more than text for this output to have a value.
    pub(crate) fn reaches_into_result(&self) -> bool {
        let is_text = |types: Vec<&str>| types.is_empty() || types.contains(&"string");
        let wants_more = self.schema.as_ref().is_some_and(|schema| !is_text(schema.part().types()));
        match &self.source {
            Some(source) if source.is_root() => wants_more,
            Some(source) => source.reads().iter().any(|path| !path.is_empty()),
            None if self.kind.is_some() => self.of_kind(OutputKind::Structured).is_some(),
            None => self.file.is_none() && (&*self.name != "result" || wants_more),
        }
    }

    pub fn at_fault(&self, error: TaskError) -> TaskError {
        error.within(format_args!("output `{}`", self.name))
    }

    /// Checks what the output's source gave. An optional output with no value is null.
    pub(crate) fn accept(
        &self,
        found: Result<Option<Value>, TaskError>,
        packer: &mut Packer,
    ) -> Result<Value, TaskError> {
        let within = |error| self.at_fault(error);
        let found = found.map_err(within)?;
        packer.sensitive.extend(found.clone().filter(|_| self.sensitive));
        let cause = match (found, &self.source) {
            (None | Some(Value::Null), _) if self.optional => return Ok(Value::Null),
            (None, Some(source)) => {
                format!("`{}` has no value; `optional: true` allows that", source.source())
            }
            (None, None) => "the result has no such value; `optional: true` allows that".to_owned(),
            (Some(value), _) => match self.schema.as_ref().map(|schema| schema.check(&value)) {
                Some(Err(cause)) => cause,
                _ => return Ok(value),
            },
        };
        Err(within(ErrorCode::Validation.because(cause)))
    }

    /// `$` is the result, but `$.NAME` finds `earlier` values first.
    fn find(&self, result: &Value, values: &Value, earlier: &Object) -> Result<Option<Value>, TaskError> {
        if let Some(aggregate) = self.aggregate {
            return aggregate.apply(values.as_list().unwrap_or_default());
        }
        let Some(source) = &self.source else {
            let whole = (&*self.name == "result").then_some(result);
            return Ok(earlier.get(&self.name).or(result.get(&self.name)).or(whole).cloned());
        };
        if !source
            .reads()
            .iter()
            .filter_map(|path| path.first())
            .any(|name| earlier.contains_key(name.as_str()))
        {
            return source.evaluate(result);
        }
        let mut overlaid = result.as_object().cloned().unwrap_or_default();
        overlaid.extend(earlier.clone());
        source.evaluate(&overlaid.into())
    }
}

impl Aggregate {
    fn apply(self, values: &[Value]) -> Result<Option<Value>, TaskError> {
        // A null is an item that was skipped, or whose failure was tolerated.
        let mut present = values.iter().filter(|value| !value.is_null());
        Ok(match self {
            Self::Collect => Some(values.to_vec().into()),
            Self::First => present.next().cloned(),
            Self::Last => present.next_back().cloned(),
            Self::Merge if present.clone().all(|value| value.as_object().is_some()) => {
                Some(present.filter_map(Value::as_object).flat_map(Object::clone).collect::<Object>().into())
            }
            Self::Merge if present.clone().all(|value| value.as_list().is_some()) => {
                Some(present.filter_map(Value::as_list).flatten().cloned().collect())
            }
            Self::Merge => {
                return Err(ErrorCode::Validation.because("only objects, or only lists, can be merged"));
            }
        })
    }
}

impl Node {
    /// Without a worker. `decision` is that of a conditional.
    fn add_declared(
        &self,
        mut all: Gathering,
        decision: &Value,
        packer: &mut Packer,
    ) -> Result<Packed, TaskError> {
        for output in &self.outputs {
            let found = match output.kind.as_ref().map(|used| used.kind) {
                _ if output.is_data() => all.find(output),
                Some(OutputKind::BranchDecision) => Ok(Some(decision.clone())),
                Some(OutputKind::Error) if self.step().is_none() => Ok(None),
                _ => Err(ErrorCode::InvalidInput.because("only a worker can deliver it")),
            };
            all.add(output, found, packer)?;
        }
        all.pack(packer)
    }

    /// Whether `result` has all that the outputs want of it. That is asked before any of them is delivered.
    pub fn check_result(&self, result: &Value) -> Result<(), TaskError> {
        let unfit = |cause: String| ErrorCode::Validation.because(cause);
        for (name, schema) in self.schemas_for("output") {
            schema
                .check(result)
                .map_err(|cause| unfit(format!("the result does not fit `{name}`: {cause}")))?;
        }
        let (mut all, mut unknown, mut packer) = (Gathering::of(result), Vec::new(), Packer::default());
        for output in &self.outputs {
            let first_names =
                output.source.iter().flat_map(Expression::reads).filter_map(|path| path.first());
            let is_known = first_names.into_iter().all(|name| !unknown.contains(&name.as_str()));
            if output.is_data() && is_known {
                all.add(output, all.find(output), &mut packer)?;
                continue;
            }
            unknown.push(&output.name);
            let is_needed = output.file.is_some() || output.has(traits::TAKES);
            let value = match &output.source {
                _ if !is_known || !is_needed || output.when.is_some() => continue,
                Some(_) => output.accept(all.find(output), &mut packer)?,
                None => result.clone(),
            };
            let schema = output.of_kind(OutputKind::Structured).and_then(|used| used.schema("schema"));
            if let Some(Err(cause)) = schema.filter(|_| !output.optional).map(|schema| schema.check(&value)) {
                return Err(output.at_fault(unfit(cause)));
            }
        }
        Ok(())
    }

    /// For [`Phase::Close`], `scope` has `result` and may have `values`, `errors` and `accumulator`.
    /// For [`Phase::StandIn`], it is the fallback's outputs.
    pub(crate) fn outputs_from(
        &self,
        phase: &Phase,
        scope: &Value,
        packer: &mut Packer,
    ) -> Result<Packed, TaskError> {
        let mut given = scope.as_object().cloned().unwrap_or_default();
        let result = scope.get("result").cloned().unwrap_or_default();
        if *phase == Phase::StandIn {
            for output in &self.outputs {
                let own = scope.get(&output.name).filter(|_| &*output.name != "result").cloned();
                // A file is its fallback's to declare too. Other kinds are not delivered for it.
                let found = if own.is_some() || output.kind.is_some() {
                    Ok(Some(own.unwrap_or_default()))
                } else if output.file.is_some() {
                    Ok(own)
                } else {
                    output.find(&result, &result, &Object::new())
                };
                given.insert(output.name.clone(), output.accept(found, packer)?);
            }
            return packer.pack_fields(&given);
        }
        let values = given.shift_remove("values").unwrap_or_else(|| result.clone());
        if let Some(fields) = result.as_object().filter(|_| self.outputs.is_empty()) {
            given = fields.clone().into_iter().chain(given).collect();
        }
        self.add_declared(Gathering::around(given, values), &Value::Null, packer)
    }

    /// The fields of the result that the declared outputs read.
    pub fn result_fields(&self) -> Vec<&str> {
        let mut fields = indexmap::IndexSet::new();
        for (index, output) in self.outputs.iter().enumerate() {
            let read: Vec<&str> = match &output.source {
                Some(source) => {
                    source.reads().iter().filter_map(|path| Some(path.first()?.as_str())).collect()
                }
                None => Some(&*output.name)
                    .filter(|name| *name != "result" && output.is_data())
                    .into_iter()
                    .collect(),
            };
            fields.extend(
                read.into_iter()
                    .filter(|name| !self.outputs[..index].iter().any(|earlier| &*earlier.name == *name)),
            );
        }
        fields.into_iter().collect()
    }

    /// All the outputs of a step that gave `result`.
    pub fn pack_outputs(&self, result: &Value, packer: &mut Packer) -> Result<Packed, TaskError> {
        self.pack_outputs_with(result, &Value::Null, packer)
    }

    pub(crate) fn pack_outputs_with(
        &self,
        result: &Value,
        decision: &Value,
        packer: &mut Packer,
    ) -> Result<Packed, TaskError> {
        if self.outputs.is_empty() {
            return Ok(Packed::Exposed(Box::new(packer.pack(result)?)));
        }
        self.add_declared(Gathering::of(result), decision, packer)
    }

    /// Its one declared output, an object of several, or its result. Null unless it has completed.
    pub fn value_of(&self, record: &TaskRecord) -> Packed {
        let (TaskStatus::Completed, Some(outputs)) = (record.status, &record.outputs) else {
            return Packed::default();
        };
        let field = |name: &str| outputs.field(name).cloned().unwrap_or_default();
        match &self.outputs[..] {
            [] => field("result"),
            [only] => field(&only.name),
            several => Packed::Object(
                several.iter().map(|output| (output.name.clone(), field(&output.name))).collect(),
            ),
        }
    }
}
