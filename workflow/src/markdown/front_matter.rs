//! The fields above a document. Other programs keep theirs there too, so an unknown one is no error.

use indexmap::IndexMap;
use serde_json::json;
use wf_proto::Value;

use super::{Document, data::key_of};
use crate::{
    schema::JSON_TYPES,
    source::Sources,
    tree::{Entry, Shape, Tree},
};

const KEYS: [&str; 11] = [
    "type",
    "title",
    "name",
    "description",
    "tags",
    "parameters",
    "outputs",
    "model",
    "defaults",
    "budget",
    "triggers",
];

#[derive(Default)]
pub struct FrontMatter {
    fields: Vec<Entry>,
    /// By the keys of their names, each as a YAML workflow lists it.
    pub parameters: IndexMap<String, Tree>,
}

/// Beside YAML's forms, a name may stand alone, or with its default.
fn parameter(name: Tree, declared: Option<&Tree>) -> Tree {
    let listed = Tree::at(name.span, json!({})).with("name", name);
    match declared.filter(|declared| !declared.is_null()) {
        None => listed,
        Some(word) if word.as_str().is_some_and(|word| JSON_TYPES.contains(&word)) => {
            listed.with("type", word.clone())
        }
        Some(Tree { shape: Shape::Mapping(entries), .. }) => {
            entries.iter().fold(listed, |listed, entry| listed.with(&entry.key, entry.value.clone()))
        }
        Some(default) => listed.with("default", default.clone()),
    }
}

/// As a number, a default such as `1.10` or `01234` would lose digits.
fn keep_as_typed(parameter: &mut Tree, sources: &Sources) {
    let is_typed = parameter.get("type").is_some();
    let Shape::Mapping(entries) = &mut parameter.shape else { return };
    for Entry { value: Tree { shape, span }, .. } in
        entries.iter_mut().filter(|entry| &*entry.key == "default" && !is_typed)
    {
        if matches!(shape, Shape::Scalar(number @ Value::Number(_)) if number.to_string() != sources.text(*span))
        {
            *shape = Shape::Scalar(sources.text(*span).into());
        }
    }
}

impl FrontMatter {
    pub fn read(document: &mut Document<'_>, text: Option<&str>) -> Self {
        let span = text.map(|text| document.span(text));
        let diagnostics = &mut document.lowering.diagnostics;
        let tree = span.and_then(|span| diagnostics.keep(Tree::from_yaml(&diagnostics.sources, span)));
        let mut front = Self {
            fields: tree.as_ref().and_then(Tree::entries).unwrap_or_default().into(),
            ..Self::default()
        };
        for entry in front.fields.iter().filter(|entry| !KEYS.contains(&&*entry.key.to_lowercase())) {
            let near = ["parameters", "defaults", "budget", "outputs"].into_iter().find(|key| {
                strsim::osa_distance(key, &entry.key) <= 2
                    || (*key == "parameters" && ["params", "inputs"].contains(&&*entry.key))
            });
            if let Some(near) = near {
                let warning =
                    crate::diagnostic::Diagnostic::warning(format!("wf does not read `{}`", entry.key));
                diagnostics.push(warning.at(entry.key_span).help(format!("did you mean `{near}`?")));
            }
        }
        let listed: Vec<Tree> = match front.get("parameters") {
            None => Vec::new(),
            Some(Tree { shape: Shape::Mapping(entries), .. }) => entries
                .iter()
                .map(|entry| parameter(Tree::at(entry.key_span, json!(&*entry.key)), Some(&entry.value)))
                .collect(),
            Some(Tree { shape: Shape::List(items), .. }) => items
                .iter()
                .map(
                    |item| {
                        if item.entries().is_some() { item.clone() } else { parameter(item.clone(), None) }
                    },
                )
                .collect(),
            Some(name) => vec![parameter(name.clone(), None)],
        };
        for mut tree in listed {
            keep_as_typed(&mut tree, &document.lowering.diagnostics.sources);
            let (key, span) = (key_of(tree.text("name").unwrap_or_default()), tree.span);
            if front.parameters.insert(key, tree).is_some() {
                document.lowering.fail::<()>(
                    span,
                    "this parameter has the name of another",
                    "rename one of them",
                );
            }
        }
        front
    }

    pub fn is_sensitive(&self, key: &str) -> bool {
        self.parameters
            .get(key)
            .and_then(|declared| declared.get("sensitive"))
            .is_some_and(|flag| flag.to_value() != false.into())
    }

    pub fn get(&self, key: &str) -> Option<&Tree> {
        let found = self.fields.iter().find(|entry| entry.key.eq_ignore_ascii_case(key));
        found.map(|entry| &entry.value).filter(|value| !value.is_null())
    }
}
