//! The shapes of a package's files, in version 1.1 of the format.

use wf_proto::Value;

use self::Shape::{Any, Closed, Count, Filled, Flag, Id, List, Open, Text, TextOrList, Version, Word};
use crate::{
    diagnostic::Diagnostic,
    tree::{self, Tree},
};

/// A key that ends in `!` is required.
type Keys = &'static [(&'static str, Shape)];

pub enum Shape {
    Any,
    Text,
    /// Text that is not empty.
    Filled,
    Id,
    Version,
    Word(&'static [&'static str]),
    Flag,
    Count,
    TextOrList,
    List(&'static Shape),
    Closed(Keys),
    /// It may have other keys too.
    Open(Keys),
}

const NODE_TYPE: Shape = Word(&["step", "decision", "merge", "end", "subworkflow"]);
const TEXTS: Shape = List(&Text);

#[rustfmt::skip]
pub const MANIFEST: Shape = Closed(&[
    ("schemaVersion!", Version), ("name!", Filled), ("version!", Filled), ("description", Text), ("author", Text), ("createdAt", Text),
    ("entry!", Closed(&[("workflow!", Text), ("graph!", Text), ("agents!", Text), ("assetsDir", Text)])),
    ("workflows", List(&Closed(&[
        ("id!", Id), ("workflow!", Text), ("graph!", Text), ("displayName", Text), ("description", Text), ("tags", TEXTS),
    ]))),
    ("runtime", Closed(&[("minRuntimeVersion", Text), ("requiresNetwork", Flag)])),
    ("integrity", Closed(&[("sha256", Filled)])),
]);

#[rustfmt::skip]
pub const GRAPH: Shape = Closed(&[
    ("schemaVersion!", Version), ("entryNodeId!", Id), ("metadata", Open(&[("maxSteps", Count)])),
    ("nodes!", List(&Closed(&[
        ("id!", Id), ("type!", NODE_TYPE), ("file!", Filled), ("title", Text), ("description", Text), ("agentId", Text),
        ("inputs", TEXTS), ("outputs", TEXTS),
    ]))),
    ("edges!", List(&Closed(&[
        ("from!", Id), ("to!", Id), ("label!", Filled), ("id", Text), ("isDefault", Flag), ("conditionText", Text),
        ("conditionExpr", Open(&[])),
    ]))),
]);

#[rustfmt::skip]
pub const AGENTS: Shape = Closed(&[
    ("schemaVersion!", Version),
    ("agents!", List(&Closed(&[
        ("id!", Id),
        ("metadata!", Closed(&[("name!", Filled), ("title!", Filled), ("icon!", Filled), ("module", Text), ("description", Text), ("sourceId", Text)])),
        ("persona!", Closed(&[("role!", Filled), ("identity!", Filled), ("communication_style!", Filled), ("principles!", TextOrList)])),
        ("critical_actions", List(&Filled)),
        ("prompts", List(&Closed(&[("id!", Filled), ("content!", Filled), ("description", Text)]))),
        ("menu", List(&Open(&[("description!", Filled)]))),
        ("systemPrompt", Text), ("userPromptTemplate", Text), ("discussion", Flag), ("webskip", Flag),
        ("conversational_knowledge", List(&Open(&[]))),
        ("tools", Closed(&[
            ("fs", Closed(&[("enabled", Flag), ("maxReadBytes", Count), ("maxWriteBytes", Count)])),
            ("mcp", Closed(&[("enabled", Flag), ("allowedServers", TEXTS)])),
        ])),
    ]))),
]);

#[rustfmt::skip]
pub const STEP: Shape = Open(&[
    ("schemaVersion!", Version), ("nodeId!", Id), ("type!", NODE_TYPE), ("title", Text), ("agentId", Text),
    ("inputs", TEXTS), ("outputs", TEXTS), ("setsVariables", TEXTS),
    ("transitions", List(&Closed(&[("to!", Text), ("label!", Text), ("isDefault", Flag), ("conditionText", Text)]))),
]);

#[rustfmt::skip]
pub const DOCUMENT: Shape = Open(&[
    ("schemaVersion", Version), ("currentNodeId", Text), ("stepsCompleted", TEXTS), ("variables", Open(&[])),
    ("decisionLog", List(&Any)), ("artifacts", TEXTS),
]);

fn is_id(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._:-".contains(c))
}

fn is_supported(version: &str) -> bool {
    version == "1.1" || version.strip_prefix("1.1.").is_some_and(|patch| patch.parse::<u32>().is_ok())
}

impl Shape {
    pub fn check(&self, tree: &Tree, what: &str, problems: &mut Vec<Diagnostic>) {
        let (text, scalar) =
            (tree.as_str(), if let tree::Shape::Scalar(value) = &tree.shape { value } else { &Value::Null });
        let (fits, expected) = match (self, &tree.shape) {
            (List(item), tree::Shape::List(items)) => {
                return items.iter().for_each(|own| item.check(own, &format!("an item of {what}"), problems));
            }
            (Closed(keys) | Open(keys), tree::Shape::Mapping(_)) => {
                return self.check_keys(keys, tree, what, problems);
            }
            (TextOrList, tree::Shape::List(_)) => return List(&Filled).check(tree, what, problems),
            (Any, _) => return,
            (Text, _) => (text.is_some(), "text".into()),
            (Filled | TextOrList, _) => {
                (text.is_some_and(|text| !text.is_empty()), "text that is not empty".into())
            }
            (Id, _) => (text.is_some_and(is_id), "an id of letters, digits and `._:-`".into()),
            (Version, _) => (
                text.is_some_and(is_supported),
                "\"1.1\", in quotes: wf reads that version of the format".into(),
            ),
            (Word(words), _) => {
                (text.is_some_and(|text| words.contains(&text)), format!("one of `{}`", words.join("`, `")))
            }
            (Flag, _) => (matches!(scalar, Value::Bool(_)), "true or false".into()),
            (Count, _) => (scalar.as_u64() > Some(0), "a whole number, 1 or more".into()),
            (List(_), _) => (false, "a list".into()),
            (Closed(_) | Open(_), _) => (false, "an object".into()),
        };
        if !fits {
            let found = text
                .map_or_else(|| tree.kind().to_owned(), |text| format!("`{}`", wf_proto::shorten(text, 40)));
            problems.push(
                Diagnostic::error(format!("{what} cannot be {found}"))
                    .at(tree.span)
                    .help(format!("make it {expected}")),
            );
        }
    }

    fn check_keys(&self, keys: Keys, tree: &Tree, what: &str, problems: &mut Vec<Diagnostic>) {
        let names = || keys.iter().map(|(key, _)| key.trim_end_matches('!'));
        for ((key, shape), name) in keys.iter().zip(names()) {
            // YAML's `inputs:` with nothing after it.
            match tree.get(name).filter(|value| !value.is_null() || matches!(self, Closed(_))) {
                Some(value) => shape.check(value, &format!("`{name}`"), problems),
                None if key.ends_with('!') => problems
                    .push(Diagnostic::error(format!("{what} needs `{name}`")).at(tree.span).help("add it")),
                None => {}
            }
        }
        let entries = tree.entries().filter(|_| matches!(self, Closed(_))).unwrap_or_default();
        for entry in entries.iter().filter(|entry| names().all(|name| name != &*entry.key)) {
            problems.push(
                Diagnostic::error(format!("{what} has no key `{}`", entry.key))
                    .at(entry.key_span)
                    .suggest(&entry.key, names()),
            );
        }
    }
}
