//! The language as a JSON Schema, for editors to complete and check by. Only `load` knows all its rules.

use wf_proto::Value;

pub fn editor_schema() -> Value {
    crate::data::parse_yaml("editor.yaml".as_ref(), include_str!("editor.yaml")).expect("a test loads it")
}
