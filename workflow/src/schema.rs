//! JSON Schemas, compiled when they are first used.

use std::sync::{Arc, OnceLock};

use jsonschema::{Validator, error::ValidationErrorKind};
use serde::{Deserialize, Serialize};
use wf_proto::Value;

pub const JSON_TYPES: [&str; 7] = ["string", "number", "integer", "boolean", "array", "object", "null"];
/// Where the workflow's shared schemas are put in a schema that refers to them.
pub const DEFINITIONS: &str = "#/$defs/";

const MOST_VIOLATIONS: usize = 10;
const MOST_QUOTED: usize = 80;

/// Complete in itself: it holds every definition that it refers to.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Schema {
    document: Value,
    #[serde(skip)]
    validator: OnceLock<Arc<Result<Validator, String>>>,
}

/// A place in a schema, for asking what a value there must be.
#[derive(Debug, Clone, Copy)]
pub struct SchemaPart<'a> {
    root: &'a Value,
    here: &'a Value,
}

impl Schema {
    pub fn new(document: Value) -> Result<Self, String> {
        let schema = Self { document, validator: OnceLock::new() };
        if schema.only_type().is_none() {
            // Not kept: in a large workflow they would be most of its memory, and most loads use none.
            schema.clone().validator()?;
        }
        Ok(schema)
    }

    /// For a document that is known to be valid.
    pub(crate) fn unchecked(document: Value) -> Self {
        Self { document, validator: OnceLock::new() }
    }

    pub fn document(&self) -> &Value {
        &self.document
    }

    pub fn part(&self) -> SchemaPart<'_> {
        SchemaPart { root: &self.document, here: &self.document }.followed()
    }

    /// Most schemas are just a type, and compiling a validator would dominate a short run.
    fn only_type(&self) -> Option<&str> {
        let name = self.document.get("type")?.as_str()?;
        (self.document.as_object()?.len() == 1 && JSON_TYPES.contains(&name)).then_some(name)
    }

    fn validator(&self) -> Result<&Validator, String> {
        let compile = || {
            let options = jsonschema::options()
                .should_validate_formats(true)
                // Relative references count too: paths are what people put there.
                .with_format("uri", |text: &str| !text.contains(char::is_whitespace));
            Arc::new(options.build(&self.document.to_serde()).map_err(|error| describe(&error)))
        };
        self.validator.get_or_init(compile).as_ref().as_ref().map_err(String::clone)
    }

    /// Each way in which `value` does not fit, as `{path, message, constraint}`.
    pub fn violations(&self, value: &Value) -> Result<Vec<Value>, String> {
        let instance = value.to_serde();
        let each = self.validator()?.iter_errors(&instance).map(|error| {
            let steps =
                error.instance_path().as_str().split('/').skip(1).map(|step| match step.parse::<usize>() {
                    Ok(index) => format!("[{index}]"),
                    Err(_) => format!(".{}", step.replace("~1", "/").replace("~0", "~")),
                });
            Value::object([
                ("path", format!("${}", steps.collect::<String>()).into()),
                ("message", cause_of(&error).into()),
                ("constraint", error.schema_path().as_str().rsplit('/').next().into()),
            ])
        });
        Ok(each.collect())
    }

    /// What is wrong with `value`, as one text. `Ok` if it fits.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        if self.only_type() == Some(type_of(value)) {
            return Ok(());
        }
        let instance = value.to_serde();
        let violations: Vec<String> = self
            .validator()?
            .iter_errors(&instance)
            .take(MOST_VIOLATIONS)
            .map(|error| describe(&error))
            .collect();
        if violations.is_empty() { Ok(()) } else { Err(violations.join("; ")) }
    }
}

pub fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::Text(_) => "string",
        Value::List(_) => "array",
        Value::Object(_) => "object",
    }
}

fn cause_of(error: &jsonschema::ValidationError<'_>) -> String {
    let quoted = wf_proto::shorten(&error.instance().to_string(), MOST_QUOTED);
    match error.kind() {
        // The library names only three, and a model that is to correct its reply needs them all.
        ValidationErrorKind::Enum { options } => format!("{quoted} is not one of {options}"),
        _ => error.masked_with(quoted).to_string(),
    }
}

fn describe(error: &jsonschema::ValidationError<'_>) -> String {
    match error.instance_path().as_str() {
        "" => cause_of(error),
        path => format!("at {path}: {}", cause_of(error)),
    }
}

impl<'a> SchemaPart<'a> {
    fn followed(mut self) -> Self {
        // Bounded, since references may form a loop.
        for _ in 0..16 {
            let name =
                self.here.get("$ref").and_then(Value::as_str).and_then(|to| to.strip_prefix(DEFINITIONS));
            match name.and_then(|name| self.root.get("$defs")?.get(name)) {
                Some(target) => self.here = target,
                None => break,
            }
        }
        self
    }

    fn at(self, here: &'a Value) -> Self {
        Self { here, ..self }.followed()
    }

    /// The JSON types that the value may have. Empty if the schema does not say.
    pub fn types(self) -> Vec<&'a str> {
        match (self.here.get("type"), self.here.get("enum").and_then(Value::as_list)) {
            (Some(Value::Text(name)), _) => vec![name],
            (Some(Value::List(names)), _) => names.iter().filter_map(Value::as_str).collect(),
            (_, Some(choices)) => choices.iter().map(type_of).collect(),
            _ if self.here.get("properties").is_some() => vec!["object"],
            _ if self.here.get("items").is_some() => vec!["array"],
            _ => Vec::new(),
        }
    }

    pub fn keyword(self, name: &str) -> Option<&'a Value> {
        self.here.get(name)
    }

    pub fn items(self) -> Option<Self> {
        self.here.get("items").map(|items| self.at(items))
    }

    pub fn property(self, name: &str) -> Option<Self> {
        self.here.get("properties")?.get(name).map(|property| self.at(property))
    }

    /// The properties that are described or required.
    pub fn property_names(self) -> impl Iterator<Item = &'a str> {
        let described =
            self.here.get("properties").and_then(Value::as_object).into_iter().flat_map(|all| all.keys());
        let required = self.here.get("required").and_then(Value::as_list).into_iter().flatten();
        let only_required =
            required.filter_map(Value::as_str).filter(move |name| self.property(name).is_none());
        described.map(|name| &**name).chain(only_required)
    }
}
