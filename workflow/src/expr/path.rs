//! Paths of names and fixed indexes, followed without the engine and without copying.

use jsonata_core::ast::{AstNode, PathStep, Stage, UnaryOp};
use wf_proto::Value;

#[derive(Debug, Clone, Default)]
pub struct PlainPath(Vec<Step>);

#[derive(Debug, Clone)]
struct Step {
    /// `None` for `$`.
    name: Option<String>,
    indexes: Vec<i64>,
}

pub fn is_root(node: &AstNode) -> bool {
    matches!(node, AstNode::Variable(name) | AstNode::ParentVariable(name) if name.is_empty())
}

pub fn fixed_index(stage: &Stage) -> Option<i64> {
    let Stage::Filter(filter) = stage else { return None };
    let (sign, number) = match &**filter {
        AstNode::Unary { op: UnaryOp::Negate, operand } => (-1.0, &**operand),
        other => (1.0, other),
    };
    match number {
        AstNode::Number(number) if number.fract() == 0.0 => Some((sign * number) as i64),
        _ => None,
    }
}

impl PlainPath {
    pub fn of(node: &AstNode) -> Option<Self> {
        match node {
            AstNode::Path { steps } => match Self::prefix(steps) {
                (path, [], []) => Some(path),
                _ => None,
            },
            _ => is_root(node).then(Self::default),
        }
    }

    /// The plain start of a path, the stages left on its last step, and the steps after that.
    pub fn prefix(steps: &[PathStep]) -> (Self, &[Stage], &[PathStep]) {
        let mut plain = Vec::new();
        for (at, step) in steps.iter().enumerate() {
            let name = match &step.node {
                _ if step.is_tuple => return (Self(plain), &[], &steps[at..]),
                AstNode::Name(name) => Some(name.clone()),
                node if at == 0 && is_root(node) => None,
                _ => return (Self(plain), &[], &steps[at..]),
            };
            let indexes: Vec<i64> = step.stages.iter().map_while(fixed_index).collect();
            let stages = &step.stages[indexes.len()..];
            plain.push(Step { name, indexes });
            if !stages.is_empty() {
                return (Self(plain), stages, &steps[at + 1..]);
            }
        }
        (Self(plain), &[], &[])
    }

    /// If the root is a list, such an index picks from the matches of all its items, not of each.
    pub fn starts_with_indexed_name(&self) -> bool {
        self.0.first().is_some_and(|step| step.name.is_some() && !step.indexes.is_empty())
    }

    pub fn has_only_names(&self) -> bool {
        self.0.iter().all(|step| step.indexes.is_empty())
    }

    pub fn names(&self) -> Vec<String> {
        self.0.iter().filter_map(|step| step.name.clone()).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn follow(&self, root: &Value) -> Option<Value> {
        follow(root, &self.0)
    }
}

fn follow(value: &Value, steps: &[Step]) -> Option<Value> {
    let Some((step, rest)) = steps.split_first() else { return Some(value.clone()) };
    let mut value = match (&step.name, value) {
        (None, _) => value,
        // A name picks from every item, and the result stays a list however few there are.
        (Some(_), Value::List(items)) => {
            let mut picked = Vec::with_capacity(items.len());
            for found in items.iter().filter_map(|item| follow(item, steps)) {
                match found {
                    Value::List(inner) => picked.extend_from_slice(&inner),
                    single => picked.push(single),
                }
            }
            return Some(picked.into());
        }
        (Some(name), _) => value.get(name)?,
    };
    for &index in &step.indexes {
        let items = value.as_list().unwrap_or(std::slice::from_ref(value));
        let index = if index < 0 { index + items.len() as i64 } else { index };
        value = items.get(usize::try_from(index).ok()?)?;
    }
    follow(value, rest)
}
