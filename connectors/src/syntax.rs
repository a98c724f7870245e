//! Queries over the syntax trees of source files, by tree-sitter.

use tree_sitter::{CaptureQuantifier, Language, Node, Parser, Query, QueryCursor, StreamingIterator};
use wf_proto::Value;

pub struct SyntaxQuery {
    /// By file extension. `None` where the text is a node's id.
    grammars: Vec<(&'static [&'static str], Language, Option<Query>)>,
    text: String,
}

fn grammars(language: &str) -> Vec<(&'static [&'static str], Language)> {
    let tsx = (&["tsx"][..], tree_sitter_typescript::LANGUAGE_TSX.into());
    match language {
        "rust" => vec![(&["rs"], tree_sitter_rust::LANGUAGE.into())],
        "python" => vec![(&["py", "pyi"], tree_sitter_python::LANGUAGE.into())],
        "javascript" => vec![(&["js", "jsx", "mjs", "cjs"], tree_sitter_javascript::LANGUAGE.into())],
        "typescript" => {
            vec![(&["ts", "mts", "cts"], tree_sitter_typescript::LANGUAGE_TYPESCRIPT.into()), tsx]
        }
        "tsx" => vec![tsx],
        "go" => vec![(&["go"], tree_sitter_go::LANGUAGE.into())],
        _ => Vec::new(),
    }
}

/// `src/a.py:function_definition:120-348`, in bytes.
fn id_of(path: &str, node: Node<'_>) -> String {
    format!("{path}:{}:{}-{}", node.kind(), node.start_byte(), node.end_byte())
}

impl SyntaxQuery {
    pub fn new(language: &str, text: &str) -> Result<Self, String> {
        let text = text.trim();
        let is_id = !text.starts_with(['(', '[', '"', ';']) && text.matches(':').count() >= 2;
        let compile = |(extensions, grammar)| {
            let pattern = if text.contains('@') { text.to_owned() } else { format!("{text} @node") };
            let query = (!is_id).then(|| Query::new(&grammar, &pattern)).transpose();
            let explain = |error| {
                format!(
                    "this is no tree-sitter query for {language}: {error}; one looks like `(identifier) @name`"
                )
            };
            Ok((extensions, grammar, query.map_err(explain)?))
        };
        Ok(Self {
            grammars: grammars(language).into_iter().map(compile).collect::<Result<_, String>>()?,
            text: text.into(),
        })
    }

    fn grammar_for(&self, path: &str) -> Option<(&Language, Option<&Query>)> {
        let extension = path.rsplit_once('.')?.1;
        let (_, grammar, query) = self.grammars.iter().find(|(known, ..)| known.contains(&extension))?;
        (query.is_some() || self.text.starts_with(&format!("{path}:"))).then_some((grammar, query.as_ref()))
    }

    pub fn is_for(&self, path: &str) -> bool {
        self.grammar_for(path).is_some()
    }

    /// For each match: `node_id`, `source`, `location` and `relationships` of its widest capture, and all its `captures`.
    pub fn matches(&self, path: &str, source: &str) -> Vec<Value> {
        let (mut parser, mut found) = (Parser::new(), Vec::new());
        let Some((grammar, query)) = self.grammar_for(path) else { return found };
        let Some(tree) = parser.set_language(grammar).ok().and_then(|()| parser.parse(source, None)) else {
            return found;
        };
        let text = |node: Node<'_>| Value::from(source.get(node.byte_range()).unwrap_or_default());
        let Some(query) = query else {
            let range = self.text.rsplit_once(':').and_then(|(_, range)| range.split_once('-'));
            let range = range.and_then(|(start, end)| start.parse().ok().zip(end.parse().ok()));
            let inner = range.and_then(|(start, end)| tree.root_node().descendant_for_byte_range(start, end));
            let node =
                std::iter::successors(inner, Node::parent).find(|node| id_of(path, *node) == self.text);
            return node
                .map(|node| describe(path, node, text(node), Value::object([])))
                .into_iter()
                .collect();
        };
        let mut cursor = QueryCursor::new();
        let mut matches = cursor.matches(query, tree.root_node(), source.as_bytes());
        while let Some(matched) = matches.next() {
            let captures = matched.captures();
            let each = (0..).zip(query.capture_names()).zip(query.capture_quantifiers(matched.pattern_index));
            let named = each.filter_map(|((index, name), count)| {
                let mut texts = matched.nodes_for_capture_index(index).map(text);
                let repeats = matches!(count, CaptureQuantifier::ZeroOrMore | CaptureQuantifier::OneOrMore);
                Some((*name, if repeats { texts.collect() } else { texts.next()? }))
            });
            let widest =
                captures.iter().map(|capture| capture.node).max_by_key(|node| node.byte_range().len());
            found.extend(widest.map(|node| describe(path, node, text(node), Value::object(named))));
        }
        found
    }
}

fn describe(path: &str, node: Node<'_>, source: Value, captures: Value) -> Value {
    let (start, end) = (node.start_position(), node.end_position());
    let location = [
        ("path", path.into()),
        ("start_line", (start.row + 1).into()),
        ("start_column", (start.column + 1).into()),
        ("end_line", (end.row + 1).into()),
        ("end_column", (end.column + 1).into()),
    ];
    let children: Value =
        node.named_children(&mut node.walk()).map(|child| id_of(path, child).into()).collect();
    Value::object([
        ("node_id", id_of(path, node).into()),
        ("source", source),
        ("location", Value::object(location)),
        (
            "relationships",
            Value::object([
                ("parent", node.parent().map(|parent| id_of(path, parent)).into()),
                ("children", children),
            ]),
        ),
        ("captures", captures),
    ])
}
