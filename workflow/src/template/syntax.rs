//! What can be known of a template before it runs: its mistakes, and what it reads.

use std::ops::Range;

use minijinja::{
    ErrorKind, machinery,
    machinery::ast::{BinOpKind, Call, CallArg, Expr, Macro, Stmt},
};

use super::jinja;
use crate::{
    diagnostic::closest,
    expr::{ITEM, ReadPath},
};

const COMMON_FILTERS: [&str; 24] = [
    "json",
    "default",
    "raw",
    "length",
    "join",
    "upper",
    "lower",
    "trim",
    "replace",
    "first",
    "last",
    "sort",
    "unique",
    "reverse",
    "round",
    "int",
    "float",
    "string",
    "list",
    "map",
    "select",
    "selectattr",
    "indent",
    "title",
];

#[derive(Debug)]
pub struct TemplateError {
    pub message: String,
    pub help: String,
    /// The text to underline.
    pub culprit: String,
}

#[derive(Debug, Default)]
pub struct Analysis {
    pub reads: Vec<ReadPath>,
    pub compared: Vec<(ReadPath, String)>,
    pub raw: Vec<Range<usize>>,
    pub whole: Option<Range<usize>>,
}

/// Inside tags, turns `tasks.load-rows` into `tasks["load-rows"]`; Jinja would subtract.
pub fn quote_task_ids(source: &str) -> String {
    let mut output = String::with_capacity(source.len());
    let (mut in_tag, mut in_raw) = (false, false);
    let mut rest = source;
    while let Some(first) = rest.chars().next() {
        let is_id_char = |c: char| c.is_alphanumeric() || c == '_' || c == '-';
        if let Some(block) = rest.strip_prefix("{%") {
            let keyword = block.trim_start_matches(['-', '+', ' ']);
            in_raw = keyword.starts_with("raw") || (in_raw && !keyword.starts_with("endraw"));
        }
        if rest.starts_with("{{") || rest.starts_with("{%") {
            in_tag = !in_raw;
        } else if rest.starts_with("}}") || rest.starts_with("%}") {
            in_tag = false;
        } else if in_tag
            && first == '.'
            && output.strip_suffix("tasks").is_some_and(|before| {
                !before.ends_with(|c: char| c.is_alphanumeric() || "_.'\"/".contains(c))
            })
        {
            let id = rest[1..].split(|c| !is_id_char(c)).next().unwrap_or_default().trim_end_matches('-');
            if id.contains('-') || id.starts_with(|c: char| c.is_ascii_digit()) || !id.is_ascii() {
                output.extend(["[\"", id, "\"]"]);
                rest = &rest[1 + id.len()..];
                continue;
            }
        }
        output.push(first);
        rest = &rest[first.len_utf8()..];
    }
    output
}

/// The engine goes one call deeper for each link of a chain of operators or of `elif`, and does not count those.
fn check_chains(source: &str, is_command: bool) -> Result<(), TemplateError> {
    use machinery::Token;
    const MOST_LINKS: usize = 1000;
    let (mut links, mut branches, syntax) = (0, 0, jinja::environment(is_command).syntax().clone());
    for (token, _) in machinery::tokenize(source, false, syntax).map_while(Result::ok) {
        match token {
            Token::VariableStart | Token::BlockStart | Token::Comma => links = 0,
            Token::Ident("elif") => branches += 1,
            _ => links += 1,
        }
        if links.max(branches) > MOST_LINKS {
            return Err(TemplateError {
                message: format!("this template chains more than {MOST_LINKS} words, operators or `elif`"),
                help: "use a loop or a mapping".into(),
                culprit: String::new(),
            });
        }
    }
    Ok(())
}

pub fn analyse(source: &str, is_command: bool) -> Result<Analysis, TemplateError> {
    check_chains(source, is_command)?;
    let environment = jinja::environment(is_command);
    let tree = machinery::parse(source, super::NAME, environment.syntax().clone()).map_err(|error| {
        let at = source.floor_char_boundary(error.range().map_or(0, |range| range.end));
        let tag = ["{{", "{%", "{#"].iter().filter_map(|tag| source[..at].rfind(tag)).max().unwrap_or(0);
        let culprit = source[tag..].split_inclusive("}}").next().and_then(|text| text.lines().next());
        TemplateError {
            message: format!("this template does not parse: {}", error.detail().unwrap_or("syntax error")),
            help: "mend the tag, or keep it as text by putting {% raw %} before it and {% endraw %} after it"
                .into(),
            culprit: culprit.unwrap_or_default().to_owned(),
        }
    })?;
    let mut walk = Walk { source, analysis: Analysis::default(), bound: Vec::new(), mistake: None };
    walk.statement(&tree);
    if let Stmt::Template(template) = &tree
        && let [Stmt::EmitExpr(_)] = template.children[..]
    {
        let inner = source.strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}"));
        let is_plain = |inner: &&str| !inner.starts_with(['-', '+']) && !inner.ends_with(['-', '+']);
        walk.analysis.whole = inner.filter(is_plain).map(|inner| 2..2 + inner.len());
    }
    walk.mistake.map_or(Ok(walk.analysis), Err)
}

/// Whether Jinja itself defines this name, as it does `range`.
fn is_global(name: &str) -> bool {
    jinja::environment(false).globals().any(|(global, _)| global == name)
}

struct Walk<'a> {
    source: &'a str,
    analysis: Analysis,
    /// The names that the template itself has set so far; a loop's variable with what it stands for.
    bound: Vec<(&'a str, Option<ReadPath>)>,
    mistake: Option<TemplateError>,
}

impl<'a> Walk<'a> {
    fn statements(&mut self, statements: &[Stmt<'a>]) {
        statements.iter().for_each(|statement| self.statement(statement));
    }

    fn scoped(&mut self, work: impl FnOnce(&mut Self)) {
        let outer = self.bound.len();
        work(self);
        self.bound.truncate(outer);
    }

    fn statement(&mut self, statement: &Stmt<'a>) {
        match statement {
            Stmt::Template(template) => self.statements(&template.children),
            Stmt::EmitExpr(emit) => {
                if matches!(&emit.expr, Expr::Filter(filter) if filter.name == "raw") {
                    self.analysis
                        .raw
                        .push(emit.span().start_offset as usize..emit.span().end_offset as usize);
                }
                self.expression(&emit.expr);
            }
            Stmt::ForLoop(each) => {
                self.expression(&each.iter);
                let list = fixed_path(&each.iter).and_then(|path| self.meaning(path));
                self.scoped(|walk| {
                    match (&each.target, list) {
                        (Expr::Var(item), Some(list)) => {
                            walk.bound.push((item.id, Some([list, vec![ITEM.into()]].concat())))
                        }
                        (target, _) => walk.bind(target),
                    }
                    walk.bound.push(("loop", None));
                    walk.expressions(&each.filter_expr);
                    walk.statements(&each.body);
                });
                self.statements(&each.else_body);
            }
            Stmt::IfCond(condition) => {
                self.expression(&condition.expr);
                self.statements(&condition.true_body);
                self.statements(&condition.false_body);
            }
            Stmt::WithBlock(with) => self.scoped(|walk| {
                for (target, value) in &with.assignments {
                    walk.expression(value);
                    walk.bind(target);
                }
                walk.statements(&with.body);
            }),
            Stmt::Set(set) => {
                self.expression(&set.expr);
                self.bind(&set.target);
            }
            Stmt::SetBlock(set) => {
                self.statements(&set.body);
                self.expressions(&set.filter);
                self.bind(&set.target);
            }
            Stmt::AutoEscape(block) => self.statements(&block.body),
            Stmt::Block(block) => self.statements(&block.body),
            Stmt::FilterBlock(block) => {
                self.expression(&block.filter);
                self.statements(&block.body);
            }
            Stmt::Macro(declared) => self.declare(declared),
            Stmt::CallBlock(block) => {
                self.call(&block.call);
                self.declare(&block.macro_decl);
            }
            Stmt::Do(statement) => self.call(&statement.call),
            Stmt::Import(_) | Stmt::FromImport(_) | Stmt::Extends(_) | Stmt::Include(_) => {
                let keyword =
                    ["include", "import", "extends"].into_iter().find(|word| self.source.contains(word));
                self.refuse(
                    "a template cannot load another template",
                    "in a prompt, name it under `partials`; elsewhere, read it as a `file` input",
                    keyword,
                );
            }
            Stmt::EmitRaw(_) | Stmt::Continue(_) | Stmt::Break(_) => {}
        }
    }

    fn declare(&mut self, declared: &Macro<'a>) {
        self.bound.push((declared.name, None));
        self.scoped(|walk| {
            walk.bound.push(("caller", None));
            declared.args.iter().for_each(|argument| walk.bind(argument));
            walk.expressions(&declared.defaults);
            walk.statements(&declared.body);
        });
    }

    fn bind(&mut self, target: &Expr<'a>) {
        match target {
            Expr::Var(variable) => self.bound.push((variable.id, None)),
            Expr::List(list) => list.items.iter().for_each(|item| self.bind(item)),
            Expr::Tuple(tuple) => tuple.items.iter().for_each(|item| self.bind(item)),
            other => self.expression(other),
        }
    }

    fn expressions<'e>(&mut self, expressions: impl IntoIterator<Item = &'e Expr<'a>>)
    where
        'a: 'e,
    {
        expressions.into_iter().for_each(|expression| self.expression(expression));
    }

    fn arguments(&mut self, arguments: &[CallArg<'a>]) {
        self.expressions(arguments.iter().map(|argument| match argument {
            CallArg::Pos(value)
            | CallArg::Kwarg(_, value)
            | CallArg::PosSplat(value)
            | CallArg::KwargSplat(value) => value,
        }));
    }

    fn call(&mut self, call: &Call<'a>) {
        match &call.expr {
            // In `x.items()`, `items` is a method and no field.
            Expr::GetAttr(method) => self.expression(&method.expr),
            Expr::Var(function) if is_global(function.id) => {}
            other => self.expression(other),
        }
        self.arguments(&call.args);
    }

    /// The path from the context's root, unless it starts at a value that the template has made.
    fn meaning(&self, path: ReadPath) -> Option<ReadPath> {
        match self.bound.iter().rfind(|(name, _)| *name == path[0]) {
            Some((_, item)) => Some([item.as_deref()?, &path[1..]].concat()),
            None => Some(path),
        }
    }

    fn expression(&mut self, expression: &Expr<'a>) {
        if let Some(path) = fixed_path(expression) {
            let Some(path) = self.meaning(path) else { return };
            let list = path.iter().position(|name| name == ITEM).map(|item| path[..item].to_vec());
            return self.analysis.reads.extend(list.into_iter().chain([path]));
        }
        match expression {
            Expr::Var(_) | Expr::Const(_) => {}
            Expr::GetAttr(get) => self.expression(&get.expr),
            Expr::GetItem(get) => self.expressions([&get.expr, &get.subscript_expr]),
            Expr::Slice(slice) => {
                self.expression(&slice.expr);
                self.expressions([&slice.start, &slice.stop, &slice.step].into_iter().flatten());
            }
            Expr::UnaryOp(operation) => self.expression(&operation.expr),
            Expr::BinOp(operation) => {
                if matches!(operation.op, BinOpKind::Eq | BinOpKind::Ne | BinOpKind::In) {
                    self.comparison(&operation.left, &operation.right);
                    self.comparison(&operation.right, &operation.left);
                }
                self.expressions([&operation.left, &operation.right]);
            }
            Expr::Compare(chain) => {
                self.expressions(chain.ops.iter().map(|op| &op.expr).chain([&chain.expr]))
            }
            Expr::IfExpr(choice) => {
                self.expressions(
                    [&choice.test_expr, &choice.true_expr].into_iter().chain(&choice.false_expr),
                );
            }
            Expr::Filter(filter) => {
                self.filter_named(filter.name);
                if let ("map", Some(CallArg::Pos(inner))) = (filter.name, filter.args.first()) {
                    inner
                        .as_const()
                        .iter()
                        .filter_map(|name| name.as_str())
                        .for_each(|name| self.filter_named(name));
                }
                self.expressions(&filter.expr);
                self.arguments(&filter.args);
            }
            Expr::Test(test) => {
                let performed = jinja::environment(false).empty_state().perform_test(test.name, &[]);
                if performed.is_err_and(|error| error.kind() == ErrorKind::UnknownTest) {
                    let help = "some tests are `defined`, `none`, `string`, `number` and `mapping`";
                    self.refuse(&format!("there is no test `{}`", test.name), help, Some(test.name));
                }
                self.expression(&test.expr);
                self.arguments(&test.args);
            }
            Expr::Call(call) => self.call(call),
            Expr::List(list) => self.expressions(&list.items),
            Expr::Tuple(tuple) => self.expressions(&tuple.items),
            Expr::Map(map) => self.expressions(map.keys.iter().chain(&map.values)),
        }
    }

    fn filter_named(&mut self, name: &str) {
        let applied = jinja::environment(false).empty_state().apply_filter(name, &[]);
        if applied.is_err_and(|error| error.kind() == ErrorKind::UnknownFilter) {
            let help = match closest(name, COMMON_FILTERS) {
                Some(near) => format!("did you mean `{near}`?"),
                None => format!("some filters are `{}`", COMMON_FILTERS.join("`, `")),
            };
            self.refuse(&format!("there is no filter `{name}`"), &help, Some(name));
        }
    }

    fn comparison(&mut self, side: &Expr<'a>, other: &Expr<'a>) {
        let (Some(path), Some(constant)) =
            (fixed_path(side).and_then(|path| self.meaning(path)), other.as_const())
        else {
            return;
        };
        let words = if constant.as_str().is_some() {
            vec![constant]
        } else {
            constant.try_iter().into_iter().flatten().collect()
        };
        self.analysis
            .compared
            .extend(words.iter().filter_map(|word| Some((path.clone(), word.as_str()?.to_owned()))));
    }

    fn refuse(&mut self, message: &str, help: &str, culprit: Option<&str>) {
        let culprit = culprit.unwrap_or_default().to_owned();
        self.mistake.get_or_insert(TemplateError { message: message.into(), help: help.into(), culprit });
    }
}

/// `a.b["c"]` as its names.
fn fixed_path(expression: &Expr<'_>) -> Option<ReadPath> {
    let (base, name) = match expression {
        Expr::Var(variable) => return Some(vec![variable.id.to_owned()]),
        Expr::GetAttr(get) => (&get.expr, get.name.to_owned()),
        Expr::GetItem(get) => {
            let key = get.subscript_expr.as_const()?;
            (&get.expr, key.as_str().or(key.is_integer().then_some(ITEM))?.to_owned())
        }
        _ => return None,
    };
    let mut path = fixed_path(base)?;
    path.push(name);
    Some(path)
}
