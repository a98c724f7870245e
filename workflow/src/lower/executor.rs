//! `shell` and `function`, in their long and short forms.

use super::{At, Lowering};
use crate::{
    Template, Templated,
    plan::{Function, Name, Parser, Shell},
    tree::Tree,
};

pub const PARSERS: [(&str, Parser); 5] = [
    ("text", Parser::Text),
    ("json", Parser::Json),
    ("structured", Parser::Json),
    ("lines", Parser::Lines),
    ("markdown", Parser::Markdown),
];

impl Lowering {
    pub(super) fn shell(&mut self, at: At, tree: &Tree) -> Option<Shell> {
        if tree.entries().is_none() {
            let command = self.inline_template(at, tree, true)?;
            return Some(Shell {
                command,
                parser: Parser::Text,
                stdin: None,
                working_dir: None,
                env: Vec::new(),
            });
        }
        self.mapping(tree, "`shell`", |this, fields| {
            let command = this
                .require(fields, "command", "echo hello")
                .and_then(|tree| this.inline_template(at, tree, true));

            let parser = fields
                .take("parser")
                .map_or(Some(Parser::Text), |tree| this.choice(tree, "a parser", &PARSERS));
            let stdin = this.templated_field(at, fields, "stdin");
            let working_dir = this.templated_field(at, fields, "working_dir");
            let env = this.variables(at, fields.take("env"));
            Some(Shell { command: command?, parser: parser?, stdin, working_dir, env })
        })
    }

    fn variables(&mut self, at: At, tree: Option<&Tree>) -> Vec<(Name, Templated)> {
        let entries = tree.and_then(|tree| self.entries(tree, "`env`")).unwrap_or_default();
        let variables = entries.iter().filter_map(|entry| {
            if entry.key.is_empty() || entry.key.contains(['=', '\0']) {
                return self.fail(
                    entry.key_span,
                    format!("`{}` cannot name a variable", entry.key),
                    "write `NAME: value`",
                );
            }
            Some((entry.key.clone(), self.templated_text(at, &entry.value)?))
        });
        variables.collect()
    }

    pub(super) fn inline_template(&mut self, at: At, tree: &Tree, is_command: bool) -> Option<Template> {
        let what = if is_command { "a command" } else { "a prompt" };
        let source = self.text(tree, what)?;
        if source.trim().is_empty() {
            return self.fail(tree.span, format!("{what} cannot be empty"), "write its text here");
        }
        self.template(at, &source, tree.span, is_command)
    }

    pub(super) fn function(&mut self, at: At, tree: &Tree) -> Option<Function> {
        let function = if tree.entries().is_none() {
            let target = self.text(tree, "`function`")?;
            let Some((module, name)) = target.split_once(':') else {
                let guess = target
                    .rsplit_once('.')
                    .map_or("module:name".to_owned(), |(module, name)| format!("{module}:{name}"));
                return self.fail(
                    tree.span,
                    format!("`{target}` does not name a module and a function"),
                    format!("write `{guess}`"),
                );
            };
            Function { module: module.trim().into(), name: name.trim().into(), args: Vec::new() }
        } else {
            self.mapping(tree, "`function`", |this, fields| {
                let module =
                    this.require(fields, "module", "report").and_then(|tree| this.text(tree, "`module`"));
                let name = this.require(fields, "name", "tally").and_then(|tree| this.text(tree, "`name`"));
                let args = this.templated_entries(at, fields.take("args"), "`args`");
                Some(Function { module: module?, name: name?, args })
            })?
        };
        if function.module.ends_with(".py") || function.module.contains('/') {
            let dotted = function.module.trim_end_matches(".py").trim_start_matches("./").replace('/', ".");
            return self.fail(
                tree.span,
                "a module is named as in Python's `import`, not by its file",
                format!("write `{dotted}`"),
            );
        }
        let is_input = |name: &&Name| self.nodes[at.0].inputs.iter().any(|input| input.name == **name);
        if let Some(name) = function.args.iter().map(|(name, _)| name).find(is_input) {
            return self.fail(
                tree.span,
                format!("`{name}` is both an input and one of `args`"),
                "keep one of them",
            );
        }
        Some(function)
    }
}
