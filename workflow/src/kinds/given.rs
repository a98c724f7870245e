//! The values of a kind's fields, once they have passed their shapes. Fields are named by paths such as `auth.type`.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use wf_proto::{Timestamp, Value};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Given(pub Value);

impl From<Value> for Given {
    fn from(value: Value) -> Self {
        Self(value)
    }
}

impl Given {
    /// Null if it is not set.
    pub fn at(&self, field: &str) -> &Value {
        self.0.at(field)
    }

    pub fn value(&self, field: &str) -> Option<&Value> {
        Some(self.at(field)).filter(|value| !value.is_null())
    }

    pub fn maybe(&self, field: &str) -> Option<&str> {
        self.at(field).as_str()
    }

    /// Empty if it is not set.
    pub fn text(&self, field: &str) -> &str {
        self.maybe(field).unwrap_or_default()
    }

    pub fn texts(&self, field: &str) -> Vec<&str> {
        self.at(field).items().iter().filter_map(Value::as_str).collect()
    }

    /// What is set, or else `usual`.
    pub fn texts_or<'a>(&'a self, field: &str, usual: &[&'a str]) -> Vec<&'a str> {
        if self.value(field).is_some() { self.texts(field) } else { usual.to_vec() }
    }

    pub fn flag(&self, field: &str, usual: bool) -> bool {
        if let Value::Bool(flag) = self.at(field) { *flag } else { usual }
    }

    pub fn count(&self, field: &str) -> Option<usize> {
        self.at(field).as_u64().map(|count| count.try_into().unwrap_or(usize::MAX))
    }

    pub fn duration(&self, field: &str) -> Option<Duration> {
        Duration::try_from_secs_f64(self.at(field).as_f64()?).ok()
    }

    pub fn time(&self, field: &str) -> Option<Timestamp> {
        self.maybe(field)?.parse().ok()
    }

    pub fn record(&self, field: &str) -> Self {
        self.at(field).clone().into()
    }

    pub fn records(&self, field: &str) -> Vec<Self> {
        self.at(field).items().iter().cloned().map(Self).collect()
    }
}
