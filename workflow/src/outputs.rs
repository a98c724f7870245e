//! From a task's result to its outputs.

use wf_proto::{ErrorCode, Object, Packed, Packer, TaskError, Value};

use crate::plan::{Aggregate, Node, Output};

impl Output {
    /// Whether the result must be more than text for this output to have a value.
    pub(crate) fn reaches_into_result(&self) -> bool {
        let is_text = |types: Vec<&str>| types.is_empty() || types.contains(&"string");
        let wants_more = self.schema.as_ref().is_some_and(|schema| !is_text(schema.part().types()));
        match &self.source {
            Some(source) if source.is_root() => wants_more,
            Some(source) => source.reads().iter().any(|path| !path.is_empty()),
            None => &*self.name != "result" || wants_more,
        }
    }

    /// Checks what the output's source gave. An optional output with no value is null.
    pub(crate) fn accept(&self, found: Result<Option<Value>, TaskError>) -> Result<Value, TaskError> {
        let within = |error: TaskError| error.within(format_args!("output `{}`", self.name));
        match (found.map_err(within)?, &self.schema) {
            (None | Some(Value::Null), _) if self.optional => Ok(Value::Null),
            (None, _) => Err(within(ErrorCode::Validation.because(match &self.source {
                Some(source) => format!("`{}` has no value; `optional: true` allows that", source.source()),
                None => "the result has no such value; `optional: true` allows that".to_owned(),
            }))),
            (Some(value), Some(schema)) => match schema.check(&value) {
                Ok(()) => Ok(value),
                Err(cause) => Err(within(ErrorCode::Validation.because(cause))),
            },
            (Some(value), None) => Ok(value),
        }
    }

    /// `$` is the result, but `$.NAME` finds `earlier` values first.
    fn find(&self, result: &Value, earlier: &Object) -> Result<Option<Value>, TaskError> {
        if let Some(aggregate) = self.aggregate {
            return aggregate.apply(result.as_list().unwrap_or_default());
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
    /// The outputs that the task declares. `given` are further values that their sources can name.
    pub(crate) fn declared_outputs(&self, result: &Value, mut given: Object) -> Result<Object, TaskError> {
        let mut declared = Object::new();
        for output in &self.outputs {
            let value = output.accept(output.find(result, &given))?;
            given.insert(output.name.clone(), value.clone());
            declared.insert(output.name.clone(), value);
        }
        Ok(declared)
    }

    /// The fields of the result that the declared outputs read.
    pub fn result_fields(&self) -> Vec<&str> {
        let mut fields = indexmap::IndexSet::new();
        for (index, output) in self.outputs.iter().enumerate() {
            let read: Vec<&str> = match &output.source {
                Some(source) => {
                    source.reads().iter().filter_map(|path| Some(path.first()?.as_str())).collect()
                }
                None => Some(&*output.name).filter(|name| *name != "result").into_iter().collect(),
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
        if self.outputs.is_empty() {
            return Ok(Packed::Exposed(Box::new(packer.pack(result)?)));
        }
        let mut outputs = Object::from([("result".into(), result.clone())]);
        outputs.extend(self.declared_outputs(result, Object::new())?);
        packer.pack_fields(&outputs)
    }

    /// What the task contributes to a map: its one declared output, an object of several, or its result.
    pub fn value_of(&self, outputs: &Packed) -> Packed {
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
