//! `prompt`, and the formats of its text.

use std::{collections::BTreeMap, path::PathBuf};

use wf_proto::Value;

use super::{At, Form, Lowering, executor::PARSERS, fields::Fields};
use crate::{
    Mustache, Template, Templated,
    diagnostic::Diagnostic,
    kinds::InputKind,
    plan::{Name, OutputSchema, Parser, Prompt, PromptText},
    source::Span,
    template::{TemplateError, dialects},
    tree::Tree,
};

#[derive(Clone, Copy)]
enum Format {
    Jinja,
    Mustache,
    FString,
    Raw,
}

const FORMATS: [(&str, Format); 4] = [
    ("jinja2", Format::Jinja),
    ("mustache", Format::Mustache),
    ("f-string", Format::FString),
    ("raw", Format::Raw),
];
pub const RAW_ADVICE: &str = "`format: raw` sends a prompt as it is, followed by the task's inputs";

impl Prompt {
    pub(super) fn plain(text: PromptText, parser: Parser) -> Self {
        Self {
            text,
            parser,
            repairs: true,
            system_prompt: None,
            model: None,
            temperature: None,
            max_tokens: None,
            output_schema: None,
            agency: None,
            route: None,
        }
    }
}

impl Lowering {
    pub(super) fn prompt(&mut self, at: At, tree: &Tree) -> Option<Prompt> {
        let wants_fields = self.nodes[at.0].outputs.iter().any(|output| output.reaches_into_result());
        let usual_parser = if wants_fields { Parser::Json } else { Parser::Text };
        if tree.entries().is_none() {
            return self
                .inline_template(at, tree, false)
                .map(|template| Prompt::plain(PromptText::Jinja(template), usual_parser));
        }
        self.mapping(tree, "`prompt`", |this, fields| {
            let base = match fields.take("contract") {
                Some(contract) => this.contract(at, contract, usual_parser),
                None if let Some(name) = this.prompt_input(at.0).filter(|_| {
                    ["template", "template_file"].iter().all(|key| fields.entry(key).is_none())
                }) =>
                {
                    let source = format!("{{{{ inputs[{}] }}}}", Value::from(name).to_json());
                    let template = this.template(at, &source, fields.span, false);
                    template.map(|template| Prompt::plain(PromptText::Jinja(template), usual_parser))
                }
                None => this.prompt_text(at, fields, None).map(|text| Prompt::plain(text, usual_parser)),
            };
            let model = fields.take("model").and_then(|tree| this.model(at, tree));
            let system_prompt = this.templated_field(at, fields, "system_prompt");
            let temperature = this.temperature(at, fields);
            let max_tokens = this.setting(at, fields, "max_tokens", "a whole number, 1 or more", |value| {
                value.as_u64() > Some(0)
            });
            let output_schema = fields.take("output_schema").and_then(|tree| match tree.as_str() {
                Some(text) if text.contains("{{") => this.templated(at, tree).map(OutputSchema::Computed),
                _ => this.schema(tree).map(OutputSchema::Fixed),
            });
            let parser =
                fields.take("parser").map(|tree| (this.choice(tree, "a parser", &PARSERS), tree.span));
            let (agency, route) = (this.agency(at.0, fields), this.translated(fields, "route"));

            let base = base?;
            let output_schema = output_schema.or(base.output_schema);
            let parser = match (parser, &output_schema) {
                (Some((Some(parser), span)), Some(_)) if parser != Parser::Json => {
                    return this.fail(
                        span,
                        "a schema describes JSON, but this parser reads none",
                        "remove `parser`",
                    );
                }
                (Some((parser, _)), _) => parser?,
                (None, Some(OutputSchema::Fixed(_))) => Parser::Json,
                // A computed schema may turn out to be absent, so it decides when the task runs.
                (None, _) => base.parser,
            };
            let (model, temperature, max_tokens) =
                (model.or(base.model), temperature.or(base.temperature), max_tokens.or(base.max_tokens));
            Some(Prompt {
                model,
                system_prompt,
                temperature,
                max_tokens,
                output_schema,
                parser,
                agency,
                route,
                ..base
            })
        })
    }

    /// The name of the task's input of the kind `prompt`, which a prompt with no text of its own sends.
    pub(super) fn prompt_input(&self, node: wf_proto::NodeId) -> Option<Name> {
        Some(self.nodes[node].inputs_of_kind(InputKind::Prompt).last()?.0.name.clone())
    }

    pub(super) fn model(&mut self, at: At, tree: &Tree) -> Option<Templated> {
        let model = self.templated_text(at, tree)?;
        match model.fixed().map(Value::to_string) {
            Some(name) if self.library.models.resolve(Some(&name)).is_err() => {
                self.fail(tree.span, format!("`{name}` is not a model"), self.library.models.advice(&name))
            }
            _ => Some(model),
        }
    }

    pub(super) fn temperature(&mut self, at: At, fields: &mut Fields<'_>) -> Option<Templated> {
        self.setting(at, fields, "temperature", "a number from 0 to 2", |value| {
            value.as_f64().is_some_and(|number| (0.0..=2.0).contains(&number))
        })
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

    /// `template` or `template_file`, with `format` and `partials`. A file in `beside` wins over one beside the workflow.
    pub(super) fn prompt_text(
        &mut self,
        at: At,
        fields: &mut Fields<'_>,
        beside: Option<PathBuf>,
    ) -> Option<PromptText> {
        let entries = fields.take_any(&["template", "template_file"]);
        let format = fields
            .take("format")
            .map_or(Some(Format::Jinja), |tree| self.choice(tree, "a template format", &FORMATS));
        let declared =
            fields.take("partials").and_then(|tree| self.entries(tree, "`partials`")).unwrap_or_default();
        let partials: BTreeMap<Name, Name> = declared
            .iter()
            .filter_map(|entry| Some((entry.key.clone(), self.partial(&entry.value, &beside)?)))
            .collect();
        let entry = self.only_one(&entries).or_else(|| {
            self.fail(fields.span, "this prompt has no text", "add `template: …` or `template_file: FILE`")
        })?;
        let (source, span) = if &*entry.key == "template" {
            (self.text(&entry.value, "a prompt")?, entry.value.span)
        } else {
            self.prompt_file(&entry.value, &beside)?
        };
        if source.trim().is_empty() {
            return self.fail(entry.value.span, "a prompt cannot be empty", "write its text");
        }
        let as_jinja = match format? {
            Format::Raw if partials.is_empty() => return Some(PromptText::Raw(source)),
            Format::Raw => {
                return self.fail(
                    declared[0].key_span,
                    "a raw prompt includes nothing",
                    "remove `partials`, or choose another `format`",
                );
            }
            Format::Mustache => return self.mustache(at, &source, span, partials).map(PromptText::Mustache),
            Format::Jinja => dialects::include_partials(&source, &partials, 0),
            Format::FString => dialects::from_f_string(&source, &partials, 0),
        };
        if source.contains("$ARGUMENTS") && !self.file.is_translated {
            let span = self.diagnostics.sources.narrow(span, "$ARGUMENTS");
            self.diagnostics.push(
                Diagnostic::warning("nothing fills in `$ARGUMENTS`")
                    .at(span)
                    .help(format!("write `{{{{ NAME }}}}` for an input; or {RAW_ADVICE}")),
            );
        }
        match as_jinja.and_then(|source| Template::parse(&source, false)) {
            Ok((template, mentions)) => {
                self.note_mentions(at, Form::Template, mentions, span);
                Some(PromptText::Jinja(template))
            }
            Err(error) => self.template_error(
                span,
                TemplateError { help: format!("{}; or {RAW_ADVICE}", error.help), ..error },
            ),
        }
    }

    fn prompt_file(&mut self, tree: &Tree, beside: &Option<PathBuf>) -> Option<(Name, Span)> {
        let usual = self.path(tree)?;
        let nearer = beside
            .as_ref()
            .zip(tree.as_str())
            .map(|(folder, name)| folder.join(name))
            .filter(|nearer| nearer.exists());
        let whole = self.read_file(&nearer.unwrap_or(usual), Some(tree.span))?;
        Some((self.diagnostics.sources.text(whole).into(), whole))
    }

    /// Its text, or `{file: PATH}`.
    fn partial(&mut self, tree: &Tree, beside: &Option<PathBuf>) -> Option<Name> {
        if tree.entries().is_none() {
            return self.text(tree, "a partial");
        }
        self.mapping(tree, "a partial", |this, fields| {
            let file = this.require(fields, "file", "PATH")?;
            Some(this.prompt_file(file, beside)?.0)
        })
    }

    fn mustache(
        &mut self,
        at: At,
        source: &str,
        span: Span,
        partials: BTreeMap<Name, Name>,
    ) -> Option<Mustache> {
        let (template, reads, missing) = Mustache::parse(source, partials)
            .map(Some)
            .unwrap_or_else(|error| self.template_error(span, error))?;
        for name in missing {
            let diagnostic =
                Diagnostic::warning(format!("there is no partial `{name}`, so this prints nothing"));
            self.diagnostics.push(
                diagnostic
                    .at(self.diagnostics.sources.narrow(span, &name))
                    .help("add it under the prompt's `partials`"),
            );
        }
        for (path, in_section) in reads {
            self.mention(at, if in_section { Form::MustacheSection } else { Form::Mustache }, path, span);
        }
        Some(template)
    }
}
