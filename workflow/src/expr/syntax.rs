//! One pass over a parsed expression. It finds what the expression reads, and bends the tree where
//! wf differs from JSONata: null counts as absent, and a list stays a list.

use std::collections::HashSet;

use jsonata_core::ast::{AstNode, BinaryOp, PathStep, Stage};

use super::{
    ITEM, ReadPath,
    engine::{self, BIG_INTEGER, COMPARE, IS_ABSENT, KEEP_LIST, LENGTH, SORT_KEY, WITHOUT_NULL},
    path::{PlainPath, fixed_index, is_root},
};

const MOST_DEPTH: usize = 200;
const LIST_FUNCTIONS: [&str; 6] = ["map", "filter", "keys", "each", "distinct", "sort"];

#[derive(Debug, Default)]
pub struct Analysis {
    pub reads: Vec<ReadPath>,
    /// The fields that are read of the items of those.
    pub within: Vec<ReadPath>,
    /// `%` may climb out of the parts that `reads` names.
    pub climbs: bool,
    pub has_big_integer: bool,
    pub undefined: Vec<String>,
    pub compared: Vec<(ReadPath, String)>,
    /// For each call of `KEEP_LIST`: its value is a list if this path leads to one.
    pub list_sources: Vec<PlainPath>,
}

#[derive(Default)]
struct Walk {
    analysis: Analysis,
    bound: HashSet<String>,
    used: Vec<(String, String)>,
    depth: usize,
    too_deep: bool,
    is_exact: bool,
}

/// With `is_exact`, comparisons and sorts go through functions that know big integers.
pub fn prepare(ast: &mut AstNode, is_exact: bool) -> Result<Analysis, String> {
    let mut walk = Walk { is_exact, ..Walk::default() };
    walk.visit(ast, true);
    if walk.too_deep {
        return Err(format!("it nests more than {MOST_DEPTH} levels deep"));
    }
    walk.keep_lists(ast);
    let undefined =
        walk.used.into_iter().filter(|(name, _)| !walk.bound.contains(name) && !engine::knows(name));
    walk.analysis.undefined = undefined.map(|(_, written)| written).collect();
    Ok(walk.analysis)
}

fn call(name: &str, args: Vec<AstNode>) -> AstNode {
    AstNode::Function { name: name.into(), args, is_builtin: true }
}

fn take(node: &mut AstNode) -> AstNode {
    std::mem::replace(node, AstNode::Null)
}

impl Walk {
    /// `at_root` says that `$` is the root here, and not an item that a path is passing through.
    fn visit(&mut self, node: &mut AstNode, at_root: bool) {
        if self.depth >= MOST_DEPTH {
            self.too_deep = true;
            return;
        }
        self.depth += 1;
        length_as_function(node);
        match node {
            AstNode::Path { steps } => self.visit_path(steps, at_root),
            AstNode::Name(name) if at_root => self.analysis.reads.push(vec![name.clone()]),
            AstNode::Variable(name) if !name.is_empty() => self.used.push((name.clone(), format!("${name}"))),
            AstNode::Variable(_) | AstNode::Wildcard | AstNode::Descendant if at_root => {
                self.read_everything()
            }
            AstNode::ParentVariable(_) => self.read_everything(),
            AstNode::Parent(_) => self.analysis.climbs = true,
            AstNode::Binary { .. } => self.visit_binary(node, at_root),
            AstNode::Unary { operand: inner, .. } | AstNode::FunctionApplication(inner) => {
                self.visit(inner, at_root)
            }
            AstNode::Function { name, args, is_builtin } => {
                self.visit_all(args, at_root);
                self.analysis.has_big_integer |= name == BIG_INTEGER;
                if self.is_exact && name == "sort" && args.len() == 1 {
                    args.extend(jsonata_core::parser::parse(&format!(
                        "function($a, $b) {{ ${COMPARE}($a, $b) > 0 }}"
                    )));
                }
                let takes_context = match name.as_str() {
                    "lookup" | "sift" | "each" => args.len() < 2,
                    "now" | "millis" | "random" => false,
                    _ => args.is_empty() && engine::knows(name),
                };
                if name == "eval" || (at_root && takes_context) {
                    self.read_everything();
                }
                if name == "length" && !*is_builtin {
                    args.iter_mut().filter(|_| at_root).for_each(|arg| self.keep_lists(arg));
                    *node = call(LENGTH, std::mem::take(args));
                } else if name == "distinct" && *is_builtin && args.len() == 1 && !self.bound.contains(name) {
                    *node = call(engine::DISTINCT, std::mem::take(args));
                } else {
                    self.used.push((name.clone(), format!("{}{name}", if *is_builtin { "$" } else { "" })));
                }
            }
            AstNode::Call { procedure, args } => {
                self.visit(procedure, at_root);
                self.visit_all(args, at_root);
            }
            AstNode::Lambda { params, body, .. } => {
                self.bound.extend(params.iter().cloned());
                self.visit(body, at_root);
            }
            AstNode::Array(items) | AstNode::ArrayGroup(items) | AstNode::Block(items) => {
                self.visit_all(items, at_root);
            }
            AstNode::Object(pairs) => self.visit_pairs(pairs, at_root),
            AstNode::ObjectTransform { input, pattern } => {
                self.visit(input, at_root);
                self.visit_pairs(pattern, false);
            }
            AstNode::Conditional { condition, then_branch, else_branch } => {
                let parts = [condition, then_branch].into_iter().chain(else_branch);
                parts.for_each(|part| self.visit(part, at_root));
            }
            AstNode::Sort { input, terms } => {
                self.visit(input, at_root);
                for (term, _) in terms {
                    self.visit(term, false);
                    if self.is_exact {
                        *term = call(SORT_KEY, vec![take(term)]);
                    }
                }
            }
            AstNode::Transform { location, update, delete } => {
                [location, update].into_iter().chain(delete).for_each(|part| self.visit(part, false));
            }
            _ => {}
        }
        self.depth -= 1;
    }

    fn visit_all(&mut self, nodes: &mut [AstNode], at_root: bool) {
        nodes.iter_mut().for_each(|node| self.visit(node, at_root));
    }

    fn visit_pairs(&mut self, pairs: &mut [(AstNode, AstNode)], at_root: bool) {
        pairs.iter_mut().flat_map(|(key, value)| [key, value]).for_each(|node| self.visit(node, at_root));
    }

    fn read_everything(&mut self) {
        self.analysis.reads.push(Vec::new());
    }

    fn visit_binary(&mut self, node: &mut AstNode, at_root: bool) {
        let AstNode::Binary { op, lhs, rhs } = node else { return };
        if let (BinaryOp::ColonEqual, AstNode::Variable(name)) = (*op, &**lhs) {
            self.bound.insert(name.clone());
        }
        if at_root && matches!(op, BinaryOp::Equal | BinaryOp::NotEqual | BinaryOp::In) {
            for (path, other) in [(&**lhs, &**rhs), (&**rhs, &**lhs)]
                .into_iter()
                .filter_map(|(side, other)| Some((PlainPath::of(side)?, other)))
            {
                let words =
                    if let AstNode::Array(items) = other { &items[..] } else { std::slice::from_ref(other) };
                let words = words.iter().filter_map(|word| {
                    if let AstNode::String(word) = word { Some(word.clone()) } else { None }
                });
                self.analysis.compared.extend(words.map(|word| (path.names(), word)));
            }
        }
        self.visit(lhs, at_root);
        // After `~>`, a function's missing first argument is the piped value and not the context.
        match (*op, &mut **rhs) {
            (BinaryOp::ChainPipe, AstNode::Function { name, args, .. }) if name != "eval" => {
                self.used.push((name.clone(), format!("${name}")));
                self.visit_all(args, at_root);
            }
            (_, rhs) => self.visit(rhs, at_root),
        }
        match (*op, &mut **lhs, &mut **rhs) {
            (
                BinaryOp::LessThan
                | BinaryOp::LessThanOrEqual
                | BinaryOp::GreaterThan
                | BinaryOp::GreaterThanOrEqual,
                lhs,
                rhs,
            ) if self.is_exact => {
                (*lhs, *rhs) = (call(COMPARE, vec![take(lhs), take(rhs)]), AstNode::Number(0.0));
            }
            (BinaryOp::Coalesce, lhs, _) => *lhs = call(WITHOUT_NULL, vec![take(lhs)]),
            (BinaryOp::Equal | BinaryOp::NotEqual, other, null @ AstNode::Null)
            | (BinaryOp::Equal | BinaryOp::NotEqual, null @ AstNode::Null, other) => {
                *other = call(IS_ABSENT, vec![take(other)]);
                *null = AstNode::Boolean(true);
            }
            _ => {}
        }
    }

    fn visit_path(&mut self, steps: &mut [PathStep], at_root: bool) {
        let from_root = steps.first().is_some_and(|first| match &first.node {
            AstNode::ParentVariable(_) => true,
            node => at_root && (is_root(node) || matches!(node, AstNode::Name(_))),
        });
        if from_root {
            let mut read = ReadPath::new();
            // After a focus binding, the path goes on from the step before.
            for step in steps.iter().take_while(|step| step.focus.is_none()) {
                match &step.node {
                    AstNode::Name(name) => read.push(name.clone()),
                    node if read.is_empty() && is_root(node) => {}
                    _ => break,
                }
                if !step.stages.is_empty() {
                    break;
                }
            }
            self.analysis.reads.push(read);
            self.analysis.within.extend(fields_of_items(steps));
        }
        for (at, step) in steps.iter_mut().enumerate() {
            self.bound.extend(step.focus.iter().chain(&step.index_var).cloned());
            if !(at == 0 && from_root) {
                self.visit(&mut step.node, at_root && at == 0);
            }
            for stage in &mut step.stages {
                match stage {
                    Stage::Filter(filter) => self.visit(filter, false),
                    Stage::Index(name) => drop(self.bound.insert(name.clone())),
                    Stage::KeepArray => {}
                }
            }
        }
    }

    /// JSONata gives one match bare and none as no value. In what an expression hands back, a
    /// selection from a list is a list.
    fn keep_lists(&mut self, node: &mut AstNode) {
        let source = match node {
            AstNode::Block(parts) => return parts.last_mut().map_or((), |last| self.keep_lists(last)),
            AstNode::Object(pairs) => return pairs.iter_mut().for_each(|(_, value)| self.keep_lists(value)),
            AstNode::Conditional { then_branch, else_branch, .. } => {
                return [then_branch]
                    .into_iter()
                    .chain(else_branch)
                    .for_each(|branch| self.keep_lists(branch));
            }
            AstNode::Binary { op: BinaryOp::Coalesce, lhs, rhs } => {
                if let AstNode::Function { args, .. } = &mut **lhs {
                    args.iter_mut().for_each(|arg| self.keep_lists(arg));
                }
                return self.keep_lists(rhs);
            }
            _ if makes_list(node) => None,
            _ => match list_source(node) {
                Some(source) => Some(source),
                None => return,
            },
        };
        let mut args = vec![take(node)];
        if let Some(source) = source {
            args.push(AstNode::Number(self.analysis.list_sources.len() as f64));
            self.analysis.list_sources.push(source);
        }
        *node = call(KEEP_LIST, args);
    }
}

/// `rows.length()` means `length(rows)`, and not the length of each row.
fn length_as_function(node: &mut AstNode) {
    let AstNode::Path { steps } = node else { return };
    let is_length = |step: &PathStep| {
        let call = if let AstNode::FunctionApplication(call) = &step.node { call } else { &step.node };
        matches!(call, AstNode::Function { name, args, is_builtin: false } if name == "length" && args.is_empty())
    };
    if steps.len() > 1 && steps.pop_if(|last| is_length(last)).is_some() {
        *node = AstNode::Function { name: "length".into(), args: vec![take(node)], is_builtin: false };
    }
}

/// For `rows[n > 1].name`: `rows`, an item, `n`; and the same with `name`.
fn fields_of_items(steps: &[PathStep]) -> Vec<ReadPath> {
    let (mut path, mut found) = (ReadPath::new(), Vec::new());
    for step in steps.iter().take_while(|step| step.focus.is_none() && !step.is_tuple) {
        match &step.node {
            AstNode::Name(name) => path.push(name.clone()),
            node if path.is_empty() && is_root(node) && step.stages.is_empty() => {}
            _ => break,
        }
        path.extend((!step.stages.is_empty()).then(|| ITEM.to_owned()));
        for stage in &step.stages {
            let Stage::Filter(filter) = stage else { continue };
            found.extend(names_in(filter, 8).into_iter().map(|names| [path.clone(), names].concat()));
        }
    }
    found.extend(Some(path).filter(|path| path.iter().any(|name| name == ITEM)));
    found
}

/// The plain paths that a filter compares or tests.
fn names_in(filter: &AstNode, depth: usize) -> Vec<ReadPath> {
    match filter {
        _ if depth == 0 => Vec::new(),
        AstNode::Binary { lhs, rhs, op } if !matches!(op, BinaryOp::ChainPipe) => {
            [names_in(lhs, depth - 1), names_in(rhs, depth - 1)].concat()
        }
        AstNode::Function { args: parts, .. } | AstNode::Block(parts) => {
            parts.iter().flat_map(|part| names_in(part, depth - 1)).collect()
        }
        AstNode::Path { steps } if matches!(steps[0].node, AstNode::ParentVariable(_)) => Vec::new(),
        _ => PlainPath::of(filter)
            .filter(PlainPath::has_only_names)
            .map(|path| path.names())
            .into_iter()
            .collect(),
    }
}

fn makes_list(node: &AstNode) -> bool {
    match node {
        AstNode::Function { name, .. } => LIST_FUNCTIONS.contains(&name.as_str()) || name == engine::DISTINCT,
        AstNode::Binary { op: BinaryOp::ChainPipe, rhs, .. } => makes_list(rhs),
        _ => false,
    }
}

/// The plain start of a path that filters, sorts or maps what it finds there, and picks no single item.
fn list_source(node: &AstNode) -> Option<PlainPath> {
    let steps = match node {
        AstNode::Sort { input, .. } => return list_source(input),
        AstNode::Path { steps } => steps,
        _ => return None,
    };
    let (prefix, stages, rest) = PlainPath::prefix(steps);
    let later_stages = rest.iter().flat_map(|step| &step.stages);
    if !stages.iter().chain(later_stages).all(keeps_many) {
        None
    } else if prefix.is_empty() {
        list_source(&steps.first()?.node)
    } else {
        Some(prefix)
    }
}

/// False for a stage that is, or may turn out to be, an index.
fn keeps_many(stage: &Stage) -> bool {
    use BinaryOp::*;
    match stage {
        Stage::Filter(_) if fixed_index(stage).is_some() => false,
        Stage::Filter(filter) => match &**filter {
            AstNode::Binary { op, .. } => {
                !matches!(op, Add | Subtract | Multiply | Divide | Modulo | Coalesce)
            }
            AstNode::Function { name, .. } => {
                matches!(name.as_str(), "boolean" | "not" | "exists" | "contains")
            }
            AstNode::Path { steps } => !matches!(steps[0].node, AstNode::ParentVariable(_)),
            AstNode::Array(_) | AstNode::Boolean(_) => true,
            _ => false,
        },
        Stage::KeepArray | Stage::Index(_) => true,
    }
}
