//! The kinds of input and output. Each is one row of `catalog`, from which its parsing, its checks, its references
//! and its part of `wf schema` follow. What a kind does is the worker's.

mod catalog;
mod given;
mod question;
mod shape;

use serde::{Deserialize, Serialize};
use wf_proto::{Object, TaskError, Value};

pub(crate) use self::shape::{closed_schema, parse_duration};
pub use self::{
    catalog::{InputKind, NOTICE, OutputKind},
    given::Given,
    question::{Inquiry, Reply},
    shape::{Field, Shape},
};
use crate::{
    Expression, Schema, Template, Templated,
    plan::{Input, Name, PromptText, RetryPolicy},
};

/// In `skip_tasks`.
pub const ALL_DOWNSTREAM: &str = "all_downstream";

/// What a kind needs and does, as a set of these.
pub mod traits {
    pub const NONE: u16 = 0;
    /// It reaches a service or a person, so a test must mock it.
    pub const OUTSIDE: u16 = 1;
    /// It works on the project's files.
    pub const FILES: u16 = 1 << 1;
    /// It may leave files that must travel.
    pub const WRITES: u16 = 1 << 2 | FILES;
    pub const GIT: u16 = 1 << 3 | FILES;
    /// An input that matters even if nothing reads it.
    pub const ACTS: u16 = 1 << 4;
    /// An input that is never stored.
    pub const UNSTORED: u16 = 1 << 5;
    /// An output that must not happen twice.
    pub const ONCE: u16 = 1 << 6;
    /// An output that takes a value: its `source`, or else the result.
    pub const TAKES: u16 = 1 << 7;
    /// An output that only a prompt has.
    pub const OF_PROMPT: u16 = 1 << 8;
}

pub trait Kind: Copy + PartialEq + 'static {
    const ALL: &'static [Self];

    fn name(self) -> &'static str;

    fn traits(self) -> u16;

    fn fields(self) -> &'static [Field];

    /// The fields of its value, if that is always an object with just these.
    fn gives(self) -> &'static [&'static str];

    fn has(self, wanted: u16) -> bool {
        self.traits() & wanted == wanted
    }

    fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| kind.name() == name)
    }
}

/// A kind, as one input or output has set it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Use<K> {
    pub kind: K,
    pub settings: Setting,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Setting {
    Value(Templated),
    Url(Template),
    Path(Template),
    SourcePath(Template),
    /// An explicit `required: true`, on a kind that is otherwise content with nothing.
    Required,
    Record(Vec<(Name, Setting)>),
    Records(Vec<Setting>),
    Sql(Template),
    Schema(Schema),
    Pointer(Expression),
    Input(Box<Input>),
    Retry(RetryPolicy),
    Prompt(PromptText),
}

impl<K: Kind> Use<K> {
    /// The values of its fields, each in its plain form. Those from `Setting::Sql` on are not values, and are left out.
    pub fn given(&self, context: &Value) -> Result<Given, TaskError> {
        self.settings.given(self.kind.fields(), context)
    }
}

impl InputKind {
    /// Whether it waits for a person or a signal.
    pub fn waits(self) -> bool {
        matches!(
            self,
            Self::UserPrompt | Self::UserChoice | Self::UserApproval | Self::UserFile | Self::Webhook
        )
    }
}

impl<K> std::ops::Deref for Use<K> {
    type Target = Setting;

    fn deref(&self) -> &Setting {
        &self.settings
    }
}

impl Setting {
    pub fn given(&self, fields: &'static [Field], context: &Value) -> Result<Given, TaskError> {
        let value = self.evaluate(context)?.unwrap_or_default();
        let plain = Shape::Record(fields).plain(&value);
        plain.map(Given::from).map_err(|cause| wf_proto::ErrorCode::InvalidInput.because(cause))
    }

    fn evaluate(&self, context: &Value) -> Result<Option<Value>, TaskError> {
        Ok(match self {
            Self::Value(value) => value.optional(context)?,
            Self::Url(template) => Some(template.url(context)?.into()),
            Self::Path(template) => Some(template.path(context)?.into()),
            Self::SourcePath(template) => Some(template.source_path(context)?.into()),
            Self::Record(settings) => {
                let mut values = Object::new();
                for (name, setting) in settings {
                    let value =
                        setting.evaluate(context).map_err(|error| error.within(format_args!("`{name}`")))?;
                    values.extend(value.map(|value| (name.clone(), value)));
                }
                Some(values.into())
            }
            Self::Records(records) => {
                let each = records.iter().map(|record| Ok(record.evaluate(context)?.unwrap_or_default()));
                Some(each.collect::<Result<_, TaskError>>()?)
            }
            _ => None,
        })
    }

    /// At a path such as `response.path`.
    pub fn get(&self, path: &str) -> Option<&Self> {
        path.split('.').try_fold(self, |setting, wanted| match setting {
            Self::Record(settings) => {
                settings.iter().find(|(name, _)| &**name == wanted).map(|(_, found)| found)
            }
            _ => None,
        })
    }

    /// The value there, if it is known before the run.
    pub fn fixed(&self, path: &str) -> Option<Value> {
        match self.get(path)? {
            Self::Value(value) => value.fixed().cloned(),
            Self::Url(template) | Self::Path(template) | Self::SourcePath(template) => {
                template.fixed().map(Value::from)
            }
            _ => None,
        }
    }

    /// Whether the value there is that word, or may turn out to be.
    pub fn may_be(&self, path: &str, word: &str) -> bool {
        self.get(path).is_some() && self.fixed(path).is_none_or(|fixed| fixed.as_str() == Some(word))
    }

    pub fn templated(&self, path: &str) -> Option<&Templated> {
        if let Self::Value(value) = self.get(path)? { Some(value) } else { None }
    }

    pub fn records(&self, path: &str) -> &[Self] {
        if let Some(Self::Records(records)) = self.get(path) { records } else { &[] }
    }

    pub fn schema(&self, path: &str) -> Option<&Schema> {
        if let Self::Schema(schema) = self.get(path)? { Some(schema) } else { None }
    }

    pub fn pointer(&self, path: &str) -> Option<&Expression> {
        if let Self::Pointer(pointer) = self.get(path)? { Some(pointer) } else { None }
    }

    pub fn input(&self, path: &str) -> Option<&Input> {
        if let Self::Input(input) = self.get(path)? { Some(input) } else { None }
    }

    pub fn retry(&self) -> Option<&RetryPolicy> {
        if let Self::Retry(policy) = self.get("retry")? { Some(policy) } else { None }
    }
}
