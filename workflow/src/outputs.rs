//! From a task's result to its outputs.

use wf_proto::{ErrorCode, Object, Packed, Packer, Phase, TaskError, TaskRecord, TaskStatus, Value};

use crate::plan::{Aggregate, Node, Output};

/// Writes the given value to the output's file, or with none collects that file. Gives the output's value, if there is a file.
pub type DeliverFile<'a> =
    &'a mut dyn FnMut(&Output, Option<&Value>, &mut Packer) -> Result<Option<Value>, TaskError>;

fn no_files(_: &Output, _: Option<&Value>, _: &mut Packer) -> Result<Option<Value>, TaskError> {
    Err(ErrorCode::InvalidInput.because("only a worker has files"))
}

impl Output {
    /// Whether the result must be more than text for this output to have a value.
    pub(crate) fn reaches_into_result(&self) -> bool {
        let is_text = |types: Vec<&str>| types.is_empty() || types.contains(&"string");
        let wants_more = self.schema.as_ref().is_some_and(|schema| !is_text(schema.part().types()));
        match &self.source {
            Some(source) if source.is_root() => wants_more,
            Some(source) => source.reads().iter().any(|path| !path.is_empty()),
            None => self.file.is_none() && (&*self.name != "result" || wants_more),
        }
    }

    /// Checks what the output's source gave. An optional output with no value is null.
    pub(crate) fn accept(
        &self,
        found: Result<Option<Value>, TaskError>,
        packer: &mut Packer,
    ) -> Result<Value, TaskError> {
        let within = |error: TaskError| error.within(format_args!("output `{}`", self.name));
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
    /// Adds the declared outputs to `outputs`, which has `result`. `values` are what is aggregated.
    fn add_declared(
        &self,
        mut outputs: Object,
        values: &Value,
        packer: &mut Packer,
        deliver: DeliverFile<'_>,
    ) -> Result<Packed, TaskError> {
        let result = outputs.get("result").cloned().unwrap_or_default();
        let mut earlier: Object = outputs
            .iter()
            .filter(|(name, _)| &***name != "result")
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect();
        for output in &self.outputs {
            let found = match (&output.file, &output.source) {
                (None, _) => output.find(&result, values, &earlier),
                (_, None) => deliver(output, None, packer),
                _ => output.find(&result, values, &earlier).and_then(|content| {
                    content
                        .filter(|content| !(output.optional && content.is_null()))
                        .map_or(Ok(None), |content| deliver(output, Some(&content), packer))
                }),
            };
            let value = output.accept(found, packer)?;
            earlier.insert(output.name.clone(), value.clone());
            outputs.insert(output.name.clone(), value);
        }
        packer.pack_fields(&outputs)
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
                // A file is its fallback's to declare too.
                let found = if own.is_some() || output.file.is_some() {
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
        self.add_declared(given, &values, packer, &mut no_files)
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
                    .filter(|name| *name != "result" && output.file.is_none())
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
        self.deliver_outputs(result, packer, &mut no_files)
    }

    /// The same, where there are files.
    pub fn deliver_outputs(
        &self,
        result: &Value,
        packer: &mut Packer,
        deliver: DeliverFile<'_>,
    ) -> Result<Packed, TaskError> {
        if self.outputs.is_empty() {
            return Ok(Packed::Exposed(Box::new(packer.pack(result)?)));
        }
        self.add_declared(Object::from([("result".into(), result.clone())]), result, packer, deliver)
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
