//! What a kind's field may hold. The same check is made at load of a fixed value, and at run time of a template's.

use std::time::Duration;

use wf_proto::{Object, Timestamp, Value};

use crate::plan::Pattern;

/// Longer durations are surely mistakes, and would overflow clocks.
const LONGEST: Duration = Duration::from_secs(100 * 366 * 24 * 3600);

#[derive(Debug)]
pub struct Field {
    pub name: &'static str,
    pub shape: Shape,
    pub is_required: bool,
}

#[derive(Debug, Clone, Copy)]
pub enum Shape {
    Any,
    Object,
    Text,
    Texts,
    Flag,
    Number,
    Range(f64, f64),
    /// From 0.
    Whole,
    /// From 1.
    Count,
    /// Plainly, in seconds.
    Duration,
    /// Plainly, in bytes.
    Size,
    Time,
    Pattern,
    Globs,
    Choice(&'static [&'static str]),
    Choices(&'static [&'static str]),
    /// An item that is no object stands for one with just the first field.
    Records(&'static [Field]),
    Record(&'static [Field]),
    Model,
    Secret,
    Connection,
    /// Values are percent-encoded after its base.
    Url,
    /// A value in it cannot lead out of its folder.
    Path,
    /// The same, but for a value at its very start.
    SourcePath,

    // These take no template.
    Fixed,
    FixedChoice(&'static [&'static str]),
    Retention,
    Server,
    Task,
    Tasks,

    // These are no values.
    Sql,
    Schema,
    Pointer,
    Input,
    Retry,
    Prompt,
}

pub fn parse_duration(text: &str) -> Option<Duration> {
    let duration = match text.trim().parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        // In lower case, or `5M` would be five months.
        Err(_) => humantime::parse_duration(&text.to_lowercase()).ok(),
    };
    duration.filter(|duration| *duration <= LONGEST)
}

impl Shape {
    pub fn takes_templates(self) -> bool {
        !matches!(
            self,
            Self::Fixed | Self::FixedChoice(_) | Self::Retention | Self::Server | Self::Task | Self::Tasks
        )
    }

    pub fn is_value(self) -> bool {
        !matches!(self, Self::Sql | Self::Schema | Self::Pointer | Self::Input | Self::Retry | Self::Prompt)
    }

    /// The one form of `value` that the worker reads. The error says what it should have been.
    pub fn plain(self, value: &Value) -> Result<Value, String> {
        let text = || value.to_string();
        let is_not = |wanted: &str| format!("{} is not {wanted}", wf_proto::shorten(&value.to_json(), 80));
        let number = || value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
        let whole = || value.as_u64().or_else(|| value.as_str()?.trim().parse().ok());
        let each = |shape: Self| value.items().iter().map(|item| shape.plain(item)).collect();
        match self {
            Self::Any => Ok(value.clone()),
            Self::Object => value.as_object().map(|_| value.clone()).ok_or_else(|| is_not("a mapping")),
            Self::Texts | Self::Tasks => each(Self::Text),
            Self::Flag => {
                matches!(value, Value::Bool(_)).then(|| value.clone()).ok_or_else(|| is_not("true or false"))
            }
            Self::Number if value.as_f64().is_some() => Ok(value.clone()),
            Self::Number => Value::from_json(text().as_bytes())
                .ok()
                .filter(|number| number.as_f64().is_some())
                .ok_or_else(|| is_not("a number")),
            Self::Range(least, most) => {
                let within = number().filter(|number| (least..=most).contains(number));
                within.map(Value::from).ok_or_else(|| is_not(&format!("a number from {least} to {most}")))
            }
            Self::Whole => whole().map(Value::from).ok_or_else(|| is_not("a whole number, 0 or more")),
            Self::Count => whole()
                .filter(|count| *count > 0)
                .map(Value::from)
                .ok_or_else(|| is_not("a whole number, 1 or more")),
            Self::Duration | Self::Retention => parse_duration(&text())
                .map(|duration| duration.as_secs_f64().into())
                .ok_or_else(|| is_not("a duration such as `30s`, `5m` or `7d`")),
            Self::Size => (text().parse::<bytesize::ByteSize>().map(|size| size.as_u64().into()))
                .map_err(|_| is_not("a size such as `500KB` or `10MiB`")),
            Self::Time => text().parse::<Timestamp>().map(|time| time.to_string().into()),
            Self::Pattern => {
                Pattern::new(&text()).map(|_| text().into()).map_err(|_| is_not("a regular expression"))
            }
            Self::Globs => {
                let check = |glob: &Value| globset::Glob::new(&glob.to_string()).map(drop);
                value.items().iter().try_for_each(check).map_err(|error| error.to_string())?;
                each(Self::Text)
            }
            Self::Choice(words) | Self::FixedChoice(words) => {
                let found = words.iter().find(|word| word.eq_ignore_ascii_case(&text()));
                found
                    .map(|word| (*word).into())
                    .ok_or_else(|| is_not(&format!("one of {}", words.join(", "))))
            }
            Self::Choices(words) => each(Self::Choice(words)),
            Self::Records(fields) => {
                let whole = |item: &Value| match item {
                    Value::Object(_) => item.clone(),
                    _ => Value::object([(fields[0].name, item.clone())]),
                };
                value.items().iter().map(|item| Self::Record(fields).plain(&whole(item))).collect()
            }
            Self::Record(fields) => record(fields, value.as_object().ok_or_else(|| is_not("a mapping"))?),
            _ => Ok(text().into()),
        }
    }

    /// For editors. Any value that takes templates may be text.
    pub fn json_schema(self) -> Value {
        let of_type = |name: &str| Value::object([("type", name.into())]);
        let refer = |name: &str| Value::object([("$ref", format!("#/definitions/{name}").into())]);
        let any_of = |schemas: &[Value]| Value::object([("anyOf", schemas.to_vec().into())]);
        let or_list =
            |item: Value| any_of(&[Value::object([("type", "array".into()), ("items", item.clone())]), item]);
        match self {
            Self::Flag => any_of(&[of_type("boolean"), of_type("string")]),
            Self::Object => any_of(&[of_type("object"), of_type("string")]),
            Self::Choice(words) | Self::FixedChoice(words) => any_of(&[
                Value::object([("enum", words.iter().map(|word| Value::from(*word)).collect())]),
                of_type("string"),
            ]),
            Self::Choices(words) => or_list(Self::Choice(words).json_schema()),
            Self::Record(fields) => any_of(&[closed_schema(fields, []), of_type("string")]),
            Self::Records(fields) => or_list(any_of(&[closed_schema(fields, []), refer("scalar")])),
            Self::Texts | Self::Tasks | Self::Globs => or_list(refer("scalar")),
            Self::Schema => refer("type"),
            Self::Input => refer("input"),
            Self::Retry => refer("retry"),
            Self::Task => refer("reference"),
            Self::Any | Self::Prompt => Value::object([]),
            _ => refer("scalar"),
        }
    }
}

/// An object with `fields`, and the `common` properties.
pub fn closed_schema(
    fields: &[Field],
    common: impl IntoIterator<Item = (std::sync::Arc<str>, Value)>,
) -> Value {
    let own = fields.iter().map(|field| (field.name.into(), field.shape.json_schema()));
    let required = fields.iter().filter(|field| field.is_required).map(|field| Value::from(field.name));
    Value::object([
        ("type", "object".into()),
        ("additionalProperties", false.into()),
        ("patternProperties", Value::object([("^x-", Value::object([]))])),
        ("required", required.collect()),
        ("properties", common.into_iter().chain(own).collect::<Object>().into()),
    ])
}

fn record(fields: &[Field], given: &Object) -> Result<Value, String> {
    if let Some(unknown) = given.keys().find(|name| fields.iter().all(|field| field.name != &***name)) {
        let known: Vec<&str> = fields.iter().map(|field| field.name).collect();
        return Err(format!("`{unknown}` is not one of {}", known.join(", ")));
    }
    let mut plain = Object::new();
    for Field { name, shape, is_required } in fields.iter().filter(|field| field.shape.is_value()) {
        match given.get(*name).filter(|value| !value.is_null() || matches!(shape, Shape::Any)) {
            Some(value) => {
                plain.insert(
                    (*name).into(),
                    shape.plain(value).map_err(|cause| format!("`{name}`: {cause}"))?,
                );
            }
            None if *is_required => return Err(format!("`{name}` has no value")),
            None => {}
        }
    }
    Ok(plain.into())
}
