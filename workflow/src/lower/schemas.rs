//! Types and schemas, and the workflow's shared `schemas`.

use indexmap::IndexSet;
use wf_proto::{Object, Value};

use super::Lowering;
use crate::{
    Schema,
    diagnostic::{Diagnostic, closest},
    plan::Name,
    schema::{DEFINITIONS, JSON_TYPES},
    tree::{Shape, Tree},
};

const SHARED: &str = "#/schemas/";

/// Keywords whose value is a schema, or a list of schemas.
const HOLD_SCHEMAS: [&str; 15] = [
    "items",
    "prefixItems",
    "additionalItems",
    "unevaluatedItems",
    "contains",
    "additionalProperties",
    "unevaluatedProperties",
    "propertyNames",
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "then",
    "else",
];
/// Keywords whose value maps names to schemas.
const NAME_SCHEMAS: [&str; 5] =
    ["properties", "patternProperties", "dependentSchemas", "$defs", "definitions"];
const OTHER_KEYWORDS: [&str; 37] = [
    "type",
    "required",
    "enum",
    "const",
    "format",
    "pattern",
    "minLength",
    "maxLength",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minItems",
    "maxItems",
    "uniqueItems",
    "minContains",
    "maxContains",
    "minProperties",
    "maxProperties",
    "dependentRequired",
    "dependencies",
    "title",
    "description",
    "default",
    "examples",
    "example",
    "deprecated",
    "readOnly",
    "writeOnly",
    "contentEncoding",
    "contentMediaType",
    "$ref",
    "$schema",
    "$id",
    "$anchor",
    "$comment",
];

impl Lowering {
    pub(super) fn shared_schemas(&mut self, tree: Option<&Tree>) {
        let entries = tree.and_then(|tree| self.entries(tree, "`schemas`")).unwrap_or_default();
        self.file.schemas = entries.iter().map(|entry| (entry.key.clone(), Value::Bool(true))).collect();
        for entry in entries {
            let document = self.subschema(&entry.value).unwrap_or(Value::Bool(true));
            self.file.schemas.insert(entry.key.clone(), document);
        }
        for entry in entries {
            if self.complete(self.file.schemas[&entry.key].clone(), &entry.value).is_none() {
                // Reported here, once, and not again wherever it is used.
                self.file.schemas[&entry.key] = Value::Bool(true);
            }
        }
    }

    /// A JSON type as a word, or a schema.
    pub(super) fn schema(&mut self, tree: &Tree) -> Option<Schema> {
        let document = self.subschema(tree)?;
        self.complete(document, tree)
    }

    /// Adds the shared schemas that `document` refers to.
    pub(super) fn complete(&mut self, mut document: Value, tree: &Tree) -> Option<Schema> {
        // Models, and OpenAI's API, expect a schema to say at its top what it is.
        let only_reference =
            document.get("$ref").filter(|_| document.as_object().is_some_and(|fields| fields.len() == 1));
        if let Some(shared) = only_reference
            .and_then(|target| self.file.schemas.get(target.as_str()?.strip_prefix(DEFINITIONS)?))
        {
            document = shared.clone();
        }
        let mut wanted = IndexSet::new();
        references(&document, &mut wanted);
        let mut definitions = document.get("$defs").and_then(Value::as_object).cloned().unwrap_or_default();
        let mut next = 0;
        while let Some(name) = wanted.get_index(next).cloned() {
            if let Some(shared) = self.file.schemas.get(&name).filter(|_| !definitions.contains_key(&name)) {
                references(shared, &mut wanted);
                definitions.insert(name, shared.clone());
            }
            next += 1;
        }
        if let Value::Object(fields) = &mut document
            && !definitions.is_empty()
        {
            std::sync::Arc::make_mut(fields).insert("$defs".into(), definitions.into());
        }
        // Its validator is large, and most are needed only by workers.
        Schema::new(document.clone()).map(|_| Some(Schema::unchecked(document))).unwrap_or_else(|cause| {
            self.fail(
                tree.span,
                format!("this schema is not valid: {cause}"),
                "it must be a JSON Schema, such as `{type: string}`",
            )
        })
    }

    pub(super) fn subschema(&mut self, tree: &Tree) -> Option<Value> {
        let entries = match &tree.shape {
            Shape::Scalar(Value::Bool(accepts)) => return Some((*accepts).into()),
            Shape::Scalar(_) | Shape::List(_) => {
                return Some(Value::object([("type", self.json_types(tree)?)]));
            }
            Shape::Mapping(entries) => entries,
        };
        let mut document = Some(Object::new());
        for entry in entries.iter().filter(|entry| !entry.key.starts_with("x-")) {
            let (key, value) = (&*entry.key, &entry.value);
            let lowered = match &value.shape {
                _ if key == "type" => self.json_types(value),
                _ if key == "$ref" => self.reference(value),
                Shape::List(items) if HOLD_SCHEMAS.contains(&key) => {
                    items.iter().map(|item| self.subschema(item)).collect()
                }
                _ if HOLD_SCHEMAS.contains(&key) => self.subschema(value),
                Shape::Mapping(named) if NAME_SCHEMAS.contains(&key) => {
                    let named =
                        named.iter().map(|entry| Some((entry.key.clone(), self.subschema(&entry.value)?)));
                    named.collect::<Option<Object>>().map(Value::from)
                }
                _ if NAME_SCHEMAS.contains(&key) || OTHER_KEYWORDS.contains(&key) => Some(value.to_value()),
                _ => {
                    let known = OTHER_KEYWORDS.into_iter().chain(HOLD_SCHEMAS).chain(NAME_SCHEMAS);
                    let help = match closest(key, known) {
                        Some(near) => format!("did you mean `{near}`?"),
                        None => {
                            format!("an object's fields go under `properties`: `properties: {{{key}: …}}`")
                        }
                    };
                    self.fail(entry.key_span, format!("a schema has no keyword `{key}`"), help)
                }
            };
            match (lowered, &mut document) {
                (Some(lowered), Some(document)) => drop(document.insert(entry.key.clone(), lowered)),
                _ => document = None,
            }
        }
        document.map(Value::from)
    }

    fn json_types(&mut self, tree: &Tree) -> Option<Value> {
        const HABITS: [(&str, &str); 7] = [
            ("list", "array"),
            ("dict", "object"),
            ("map", "object"),
            ("float", "number"),
            ("text", "string"),
            ("int", "integer"),
            ("bool", "boolean"),
        ];
        match &tree.shape {
            Shape::List(names) => names.iter().map(|name| self.json_types(name)).collect(),
            Shape::Scalar(Value::Null) => Some("null".into()),
            _ => match HABITS.iter().find(|(habit, _)| tree.as_str() == Some(habit)) {
                Some((habit, name)) => self.fail(
                    tree.span,
                    format!("`{habit}` is not a JSON type"),
                    format!("did you mean `{name}`?"),
                ),
                None => {
                    self.choice(tree, "a JSON type", &JSON_TYPES.map(|name| (name, name))).map(Value::from)
                }
            },
        }
    }

    fn reference(&mut self, tree: &Tree) -> Option<Value> {
        if tree.is_null() {
            return self.fail(
                tree.span,
                "this `$ref` is empty",
                "YAML takes `#` for a comment: write `$ref: \"#/schemas/NAME\"`",
            );
        }
        let target = self.text(tree, "`$ref`")?;
        let Some(path) = target.strip_prefix(SHARED) else { return Some(target.into()) };
        let name = path.split('/').next().unwrap_or_default();
        if self.file.schemas.contains_key(name) {
            return Some(format!("{DEFINITIONS}{path}").into());
        }
        let diagnostic = Diagnostic::error(format!("no schema is named `{name}`")).at(tree.span);
        let diagnostic = diagnostic.suggest(name, self.file.schemas.keys().map(|name| &**name));
        self.report(diagnostic.or_help("define it under the workflow's `schemas`"))
    }
}

fn references(document: &Value, found: &mut IndexSet<Name>) {
    let target =
        document.get("$ref").and_then(Value::as_str).and_then(|target| target.strip_prefix(DEFINITIONS));
    found.extend(target.and_then(|path| path.split('/').next()).map(Name::from));
    let parts = document.as_object().into_iter().flat_map(Object::values);
    parts.chain(document.as_list().unwrap_or_default()).for_each(|part| references(part, found));
}
