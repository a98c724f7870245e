//! The variables of a package, and the types that its conditions expect of them.
//!
//! To JSONLogic the text "false" is true, so a model must be held to the right type.

use indexmap::IndexMap;
use wf_proto::Value;

/// By name, with the JSON type if anything tells it.
pub type Variables = IndexMap<String, Option<&'static str>>;

/// In place of a type: any value will do, and is only tested.
pub const TRUTH: &str = "truth";

pub fn type_of(value: &Value) -> Option<&'static str> {
    match value {
        Value::Null => None,
        Value::Number(_) => Some("number"),
        other => Some(crate::schema::type_of(other)),
    }
}

pub fn note(variables: &mut Variables, name: &str, kind: Option<&'static str>) {
    let known = variables.entry(name.to_owned()).or_default();
    *known = known.filter(|known| *known != TRUTH).or(kind).or(*known);
}

/// Notes what `rule` reads, where a value of the type `expected` is wanted.
pub fn note_reads(variables: &mut Variables, rule: &Value, expected: Option<&'static str>) {
    let Some((operator, arguments)) = rule.fields().next() else {
        return rule.as_list().into_iter().flatten().for_each(|item| note_reads(variables, item, None));
    };
    let arguments = arguments.as_list().unwrap_or(std::slice::from_ref(arguments));
    let literal = arguments.iter().filter(|argument| argument.as_object().is_none()).find_map(type_of);
    let (count, expected) = match &**operator {
        "var" => {
            let path = arguments
                .first()
                .and_then(Value::as_str)
                .unwrap_or_default()
                .trim_start_matches("variables.");
            // A step may set a part by its dotted name.
            let split = path.split_once('.').filter(|_| !variables.contains_key(path));
            let (name, kind) = split.map_or((path, expected), |(name, _)| (name, None));
            return if !name.is_empty() {
                note(variables, name, kind)
            };
        }
        "==" | "!=" | "===" | "!==" => (usize::MAX, literal),
        "<" | "<=" | ">" | ">=" => (usize::MAX, literal.or(Some("number"))),
        "+" | "-" | "*" | "/" | "%" | "min" | "max" => (usize::MAX, Some("number")),
        "!" | "!!" => (usize::MAX, Some(TRUTH)),
        "and" | "or" => (usize::MAX, expected.filter(|kind| *kind == TRUTH)),
        "if" | "?:" => {
            let kinds = [Some(TRUTH), expected].into_iter().cycle();
            return arguments
                .iter()
                .zip(kinds)
                .for_each(|(argument, kind)| note_reads(variables, argument, kind));
        }
        // Their other arguments read an item.
        "map" | "filter" | "reduce" | "all" | "some" | "none" => (1, Some("array")),
        _ => (usize::MAX, None),
    };
    arguments.iter().take(count).for_each(|argument| note_reads(variables, argument, expected));
}
