//! `shell`, `function` and `prompt`, in their long and short forms.

use wf_proto::{Value, limits};

use super::{At, Lowering, fields::Fields};
use crate::{
    Template, Templated,
    plan::{Function, Name, OutputSchema, Parser, Prompt, Shell},
    source::{self, Span},
    tree::Tree,
};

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
            let parsers = [("json", Parser::Json), ("lines", Parser::Lines), ("text", Parser::Text)];
            let parser = fields
                .take("parser")
                .map_or(Some(Parser::Text), |tree| this.choice(tree, "a parser", &parsers));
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

    fn inline_template(&mut self, at: At, tree: &Tree, is_command: bool) -> Option<Template> {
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

    pub(super) fn prompt(&mut self, at: At, tree: &Tree) -> Option<Prompt> {
        let wants_fields = self.nodes[at.0].outputs.iter().any(|output| output.reaches_into_result());
        let usual_parser = if wants_fields { Parser::Json } else { Parser::Text };
        let plain = |template| Prompt {
            template,
            parser: usual_parser,
            system_prompt: None,
            model: None,
            temperature: None,
            max_tokens: None,
            output_schema: None,
        };
        if tree.entries().is_none() {
            return self.inline_template(at, tree, false).map(plain);
        }
        self.mapping(tree, "`prompt`", |this, fields| {
            let template = this.prompt_text(at, fields);
            let model = fields.take("model").and_then(|tree| this.model(at, tree));
            let system_prompt = this.templated_field(at, fields, "system_prompt");
            let is_temperature =
                |value: &Value| value.as_f64().is_some_and(|number| (0.0..=2.0).contains(&number));
            let temperature = this.setting(at, fields, "temperature", "a number from 0 to 2", is_temperature);
            let max_tokens = this.setting(at, fields, "max_tokens", "a whole number, 1 or more", |value| {
                value.as_u64() > Some(0)
            });
            let output_schema = fields.take("output_schema").and_then(|tree| match tree.as_str() {
                Some(text) if text.contains("{{") => this.templated(at, tree).map(OutputSchema::Computed),
                _ => this.schema(tree).map(OutputSchema::Fixed),
            });
            let parser = this.reply_parser(fields, usual_parser);
            this.refuse_unavailable(fields, &["contract", "format", "partials", "agent", "tools"]);
            Some(Prompt {
                model,
                system_prompt,
                temperature,
                max_tokens,
                output_schema,
                parser: parser?,
                ..plain(template?)
            })
        })
    }

    fn model(&mut self, at: At, tree: &Tree) -> Option<Templated> {
        let model = self.templated_text(at, tree)?;
        match model.fixed().map(Value::to_string) {
            Some(name) if self.models.resolve(Some(&name)).is_err() => {
                self.fail(tree.span, format!("`{name}` is not a model"), self.models.advice(&name))
            }
            _ => Some(model),
        }
    }

    fn prompt_text(&mut self, at: At, fields: &mut Fields<'_>) -> Option<Template> {
        let entries = fields.take_any(&["template", "template_file"]);
        let Some(entry) = self.only_one(&entries) else {
            return self.fail(
                fields.span,
                "this prompt has no text",
                "add `template: …` or `template_file: FILE`",
            );
        };
        if &*entry.key == "template" {
            return self.inline_template(at, &entry.value, false);
        }
        let whole = self.read_file(&entry.value)?;
        let source = self.diagnostics.sources.text(whole).to_owned();
        self.template(at, &source, whole, false)
    }

    /// Reads the file that `tree` names into the sources, and returns its span.
    fn read_file(&mut self, tree: &Tree) -> Option<Span> {
        let name = self.text(tree, "a file's path")?;
        let path = self.file.folder.join(&*name);
        match source::read_text(&path, &limits::FILE_BYTES) {
            Ok(text) => Some(self.diagnostics.sources.add(&path, &text)),
            Err(cause) => {
                let help = match name.contains("{{") {
                    true => "this file is read before the run starts, so its path cannot be a template",
                    false => "paths are relative to the workflow's folder",
                };
                self.fail(tree.span, format!("cannot read {}: {cause}", path.display()), help)
            }
        }
    }

    /// A number that may be a template. A fixed one is checked here.
    fn setting(
        &mut self,
        at: At,
        fields: &mut Fields<'_>,
        key: &'static str,
        expected: &str,
        fits: impl Fn(&Value) -> bool,
    ) -> Option<Templated> {
        let tree = fields.take(key)?;
        let setting = self.templated(at, tree)?;
        if setting.fixed().is_some_and(|value| !fits(value)) {
            return self.fail(
                tree.span,
                format!("`{key}` must be {expected}"),
                "correct it, or leave it out",
            );
        }
        Some(setting)
    }

    fn reply_parser(&mut self, fields: &mut Fields<'_>, usual: Parser) -> Option<Parser> {
        let schema = fields.take("output_schema");
        let Some(tree) = fields.take("parser") else {
            // A computed schema may turn out to be absent, so it decides when the task runs.
            return Some(
                if schema.is_some_and(|schema| !schema.as_str().is_some_and(|text| text.contains("{{"))) {
                    Parser::Json
                } else {
                    usual
                },
            );
        };
        let parsers = [
            ("json", Parser::Json),
            ("structured", Parser::Json),
            ("lines", Parser::Lines),
            ("text", Parser::Text),
        ];
        let parser = self.choice(tree, "a parser", &parsers)?;
        if parser != Parser::Json && schema.is_some() {
            return self.fail(
                tree.span,
                "`output_schema` describes JSON, but this parser reads none",
                "remove `parser`",
            );
        }
        Some(parser)
    }
}
