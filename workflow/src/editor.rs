//! The language as a JSON Schema, for editors to complete and check by. Only `load` knows all its rules.

use wf_proto::Value;

use crate::kinds::{InputKind, Kind, NOTICE, OutputKind, Shape, closed_schema};

pub fn editor_schema() -> Value {
    let base = crate::data::parse_yaml("editor.yaml".as_ref(), include_str!("editor.yaml"))
        .expect("a test loads it");
    let notice = Shape::Records(NOTICE).json_schema();
    let kinds = [
        ("notify", notice),
        ("input_kind", any_kind::<InputKind>(base.at("definitions.input_kind"))),
        ("output_kind", any_kind::<OutputKind>(base.at("definitions.output_kind"))),
    ];
    let with = |object: &Value, more: Vec<(&str, Value)>| {
        Value::object(object.fields().map(|(name, value)| (&**name, value.clone())).chain(more))
    };
    with(&base, vec![("definitions", with(base.at("definitions"), kinds.into()))])
}

/// `common` has the properties that stand beside any kind's own.
fn any_kind<K: Kind>(common: &Value) -> Value {
    let each = K::ALL.iter().map(|kind| {
        let own = ("type".into(), Value::object([("const", kind.name().into())]));
        let common = common.at("properties").fields().map(|(name, value)| (name.clone(), value.clone()));
        closed_schema(kind.fields(), common.chain([own]))
    });
    Value::object([("required", vec!["type".into()].into()), ("anyOf", each.collect())])
}
