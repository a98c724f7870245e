//! Values in a workflow file whose strings may hold templates.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wf_proto::{Object, TaskError, Value};

use super::{Template, no_value};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Templated {
    Fixed(Value),
    Text(Template),
    List(Vec<Templated>),
    Object(Vec<(Arc<str>, Templated)>),
}

impl Templated {
    pub fn fixed(&self) -> Option<&Value> {
        if let Self::Fixed(value) = self { Some(value) } else { None }
    }

    /// `None` leaves an optional field unset.
    pub fn optional(&self, context: &Value) -> Result<Option<Value>, TaskError> {
        match self {
            Self::Text(template) => template.evaluate(context),
            _ => self.required(context).map(Some),
        }
    }

    pub fn required(&self, context: &Value) -> Result<Value, TaskError> {
        match self {
            Self::Fixed(value) => Ok(value.clone()),
            Self::Text(template) => template.evaluate(context)?.ok_or_else(|| no_value(template.source())),
            Self::List(items) => items.iter().map(|item| item.required(context)).collect(),
            Self::Object(fields) => {
                let fields = fields.iter().map(|(name, field)| Ok((name.clone(), field.required(context)?)));
                fields.collect::<Result<Object, _>>().map(Value::from)
            }
        }
    }
}
