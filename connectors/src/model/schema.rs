//! The part of a JSON Schema that a provider can enforce: no recursion, and only closed objects.

use wf_proto::{Object, Value};

const MOST_DEPTH: usize = 10;
const SHARED_KEYWORDS: [&str; 6] = ["type", "enum", "const", "required", "description", "title"];
const OPENAI_BOUNDS: [&str; 10] = [
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minItems",
    "maxItems",
    "minLength",
    "maxLength",
    "pattern",
];

/// Both give `None` if enforcing that part would rule out replies that the schema asks for.
pub fn for_anthropic(schema: &Value) -> Option<Value> {
    let mut reduction = Reduction { root: schema, bounds: &[], optional: 0, unions: 0 };
    reduction.reduce(schema, 0).filter(|_| reduction.optional <= 24 && reduction.unions <= 16)
}

/// For strict mode, which knows no optional property and wants an object at the top.
pub fn for_openai(schema: &Value) -> Option<Value> {
    let mut reduction = Reduction { root: schema, bounds: &OPENAI_BOUNDS, optional: 0, unions: 0 };
    let reduced = reduction.reduce(schema, 0)?;
    (reduction.optional == 0 && reduced.get("type")?.as_str() == Some("object")).then_some(reduced)
}

struct Reduction<'a> {
    root: &'a Value,
    /// Further keywords to keep.
    bounds: &'static [&'static str],
    /// What it has met.
    optional: usize,
    unions: usize,
}

impl Reduction<'_> {
    fn reduce(&mut self, schema: &Value, depth: usize) -> Option<Value> {
        let fields = schema.as_object().filter(|_| depth < MOST_DEPTH)?;
        if let Some(target) = fields.get("$ref") {
            let target = self.root.get("$defs")?.get(target.as_str()?.strip_prefix("#/$defs/")?)?;
            return self.reduce(target, depth + 1);
        }
        let mut reduced = Object::new();
        for (key, value) in fields {
            let kept = match &**key {
                key if SHARED_KEYWORDS.contains(&key) || self.bounds.contains(&key) => value.clone(),
                "items" => self.reduce(value, depth + 1)?,
                "anyOf" | "oneOf" => {
                    value.as_list()?.iter().map(|one| self.reduce(one, depth + 1)).collect::<Option<_>>()?
                }
                "properties" => {
                    let each = value.as_object()?.iter();
                    let each =
                        each.map(|(name, property)| Some((name.clone(), self.reduce(property, depth + 1)?)));
                    each.collect::<Option<Object>>()?.into()
                }
                "additionalProperties" if *value != Value::Bool(false) => return None,
                "allOf" | "patternProperties" | "prefixItems" | "if" => return None,
                _ => continue,
            };
            reduced.insert(if &**key == "oneOf" { "anyOf".into() } else { key.clone() }, kept);
        }
        let kind = reduced.get("type").cloned().unwrap_or_default();
        self.unions += usize::from(kind.as_list().is_some() || reduced.contains_key("anyOf"));
        if kind.to_json().contains("object") || reduced.contains_key("properties") {
            let properties = reduced.get("properties")?.as_object()?;
            let required = reduced.get("required").and_then(Value::as_list).unwrap_or_default();
            required.iter().try_for_each(|name| properties.get(name.as_str()?).map(drop))?;
            self.optional += properties.len().saturating_sub(required.len());
            reduced.entry("type".into()).or_insert("object".into());
            reduced.insert("additionalProperties".into(), false.into());
        } else if kind.to_json().contains("array") {
            reduced.get("items")?;
        } else if reduced
            .get("enum")
            .and_then(Value::as_list)
            .is_some_and(|all| all.iter().all(|one| one.as_str().is_some()))
        {
            reduced.entry("type".into()).or_insert("string".into());
        }
        ["type", "enum", "const", "anyOf"]
            .iter()
            .any(|key| reduced.contains_key(*key))
            .then(|| reduced.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn bounds_are_dropped_and_objects_closed() {
        let schema = json!({"$ref": "#/$defs/Row", "$defs": {"Row": {"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}}}});
        let expected = json!({"type": "object", "properties": {"n": {"type": "integer"}}, "additionalProperties": false});
        assert_eq!(for_anthropic(&schema.into()), Some(expected.into()));
    }

    #[test]
    fn a_schema_that_closing_would_change_is_not_sent() {
        let many_optional: serde_json::Map<_, _> =
            (0..25).map(|n| (n.to_string(), json!({"type": "null"}))).collect();
        for schema in [
            json!({"type": "object"}),
            json!({"type": "object", "required": ["b"], "properties": {"a": {"type": "string"}}}),
            json!({"$ref": "#/$defs/Tree", "$defs": {"Tree": {"type": "array", "items": {"$ref": "#/$defs/Tree"}}}}),
            json!({"properties": many_optional}),
        ] {
            assert_eq!(for_anthropic(&schema.clone().into()), None, "{schema}");
        }
    }

    #[test]
    fn strict_mode_is_for_objects_with_no_optional_property() {
        let properties = json!({"n": {"type": "integer", "minimum": 1}, "size": {"enum": ["s", "m"]}});
        let strict =
            for_openai(&json!({"properties": properties, "required": ["n", "size"]}).into()).unwrap();
        assert_eq!(
            strict.to_serde()["properties"],
            json!({"n": properties["n"], "size": {"enum": ["s", "m"], "type": "string"}})
        );
        assert_eq!(for_openai(&json!({"properties": properties, "required": ["n"]}).into()), None);
        assert_eq!(for_openai(&json!({"type": "array", "items": {"type": "string"}}).into()), None);
    }
}
