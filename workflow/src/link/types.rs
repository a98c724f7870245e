//! What is known of a value before the run: enough to rule things out, and never more than the schema says.

use std::rc::Rc;

use indexmap::IndexMap;
use wf_proto::Value;

use crate::{
    Schema,
    expr::ITEM,
    plan::Name,
    schema::{SchemaPart, type_of},
};

/// Of a recursive or very large schema, this many parts are looked at.
const MOST_PARTS: usize = 2000;
const MOST_DEPTH: usize = 8;

/// The default is a value of which nothing is known.
#[derive(Debug, Clone, Default)]
pub struct Type(Option<Rc<Known>>);

#[derive(Debug, Default)]
struct Known {
    /// JSON types. Empty if any will do.
    kinds: Vec<String>,
    fields: IndexMap<Name, Type>,
    /// There are no other fields.
    is_closed: bool,
    items: Type,
    /// The list that an `enum` has.
    choices: Value,
}

/// Why a field is in doubt.
pub enum Doubt {
    /// The value has no fields at all: "is text".
    Impossible(String),
    /// `.length` of a list, which picks that field from each item.
    Length {
        is_certain: bool,
    },
    RuledOut(Vec<Name>),
    NotListed(Vec<Name>),
}

impl Type {
    fn known(known: Known) -> Self {
        Self(Some(Rc::new(known)))
    }

    pub fn scalar(kind: &str) -> Self {
        Self::known(Known { kinds: vec![kind.into()], ..Known::default() })
    }

    pub fn list(items: Self) -> Self {
        Self::known(Known { kinds: vec!["array".into()], items, ..Known::default() })
    }

    pub fn record(fields: impl IntoIterator<Item = (Name, Self)>) -> Self {
        Self::known(Known {
            kinds: vec!["object".into()],
            fields: fields.into_iter().collect(),
            is_closed: true,
            ..Known::default()
        })
    }

    pub fn with_fields(names: &[&str]) -> Self {
        Self::record(names.iter().map(|&name| (name.into(), Self::default())))
    }

    /// Only its own type: the items of a literal list often differ.
    pub fn of_value(value: &Value) -> Self {
        if value.is_null() { Self::default() } else { Self::scalar(type_of(value)) }
    }

    pub fn of_schema(schema: Option<&Schema>) -> Self {
        schema.map(|schema| Self::of_part(schema.part(), MOST_DEPTH, &mut { MOST_PARTS })).unwrap_or_default()
    }

    fn of_part(part: SchemaPart<'_>, depth: usize, budget: &mut usize) -> Self {
        let has = |keyword| part.keyword(keyword).is_some();
        if depth == 0
            || *budget == 0
            || ["allOf", "anyOf", "oneOf", "if", "$ref", "patternProperties", "prefixItems"]
                .into_iter()
                .any(has)
        {
            return Self::default();
        }
        *budget -= 1;
        let mut inner = |part: Option<SchemaPart<'_>>| {
            part.map(|part| Self::of_part(part, depth - 1, budget)).unwrap_or_default()
        };
        let others = part.keyword("additionalProperties");
        let lists_fields = has("properties") && others.is_none_or(|others| *others == Value::Bool(false));
        Self::known(Known {
            kinds: if has("type") || has("enum") {
                part.types().into_iter().map(str::to_owned).collect()
            } else {
                Vec::new()
            },
            fields: part
                .property_names()
                .filter(|_| lists_fields)
                .map(|name| (name.into(), inner(part.property(name))))
                .collect(),
            is_closed: others == Some(&Value::Bool(false)),
            items: inner(part.items()),
            choices: part.keyword("enum").cloned().unwrap_or_default(),
        })
    }

    pub fn or(self, other: impl FnOnce() -> Self) -> Self {
        if self.0.is_some() { self } else { other() }
    }

    /// What an error, as in `tasks.fetch.error`, holds.
    pub fn error() -> Self {
        Self::record([
            ("code".into(), Self::scalar("string")),
            ("message".into(), Self::scalar("string")),
            ("details".into(), Self::default()),
        ])
    }

    pub fn choices(&self) -> Option<&[Value]> {
        self.0.as_ref()?.choices.as_list()
    }

    pub fn items(&self) -> Self {
        self.0.as_ref().map(|known| known.items.clone()).unwrap_or_default()
    }

    /// In an expression, a name picks from each item of a list; in a template it does not.
    pub fn field(&self, name: &str, maps_lists: bool) -> Result<Self, Doubt> {
        let Some(known) = &self.0 else { return Ok(Self::default()) };
        let may_be = |kind: &str| known.kinds.iter().any(|known| known == kind);
        let names = || known.fields.keys().cloned().collect();
        match known.fields.get(name) {
            Some(field) => Ok(field.clone()),
            None if name == ITEM => Ok(if known.kinds == ["array"] { self.items() } else { Self::default() }),
            None if name == "length"
                && known.kinds == ["array"]
                && !known.items.0.as_ref().is_some_and(|item| item.fields.contains_key(name)) =>
            {
                Err(Doubt::Length {
                    is_certain: !maps_lists
                        || matches!(
                            known.items.field(name, true),
                            Err(Doubt::Impossible(_) | Doubt::RuledOut(_))
                        ),
                })
            }
            None if maps_lists && may_be("array") => match known.items.field(name, true) {
                Err(Doubt::Impossible(what)) => {
                    Err(Doubt::Impossible(format!("a list in which each item is {what}")))
                }
                found => found.map(|_| Self::list(Self::default())),
            },
            None if !known.kinds.is_empty() && !may_be("object") => Err(Doubt::Impossible(self.describe())),
            None if known.is_closed => Err(Doubt::RuledOut(names())),
            None if !known.fields.is_empty() => Err(Doubt::NotListed(names())),
            None => Ok(Self::default()),
        }
    }

    pub fn describe(&self) -> String {
        let kinds = self.0.iter().flat_map(|known| &known.kinds).map(|kind| match kind.as_str() {
            "string" => "text".to_owned(),
            "array" => "a list".to_owned(),
            "null" => "null".to_owned(),
            "integer" | "object" => format!("an {kind}"),
            _ => format!("a {kind}"),
        });
        kinds.collect::<Vec<_>>().join(" or ")
    }

    /// Why no value of this type can be a `wanted`, if that is so: "is text, not a list".
    pub fn conflict_with(&self, wanted: &Self) -> Option<String> {
        let (given, known) = self.0.as_ref().zip(wanted.0.as_ref())?;
        let is_number = |kind: &str| matches!(kind, "number" | "integer");
        let overlap = given
            .kinds
            .iter()
            .any(|own| known.kinds.iter().any(|other| own == other || (is_number(own) && is_number(other))));
        if !overlap && !given.kinds.is_empty() && !known.kinds.is_empty() {
            return Some(format!("is {}, not {}", self.describe(), wanted.describe()));
        }
        let in_items = given
            .items
            .conflict_with(&known.items)
            .map(|conflict| format!("has items of which each {conflict}"));
        let in_field = |(name, field): (&Name, &Self)| {
            Some(format!("has a field `{name}` that {}", field.conflict_with(known.fields.get(name)?)?))
        };
        in_items.or_else(|| given.fields.iter().find_map(in_field))
    }
}
