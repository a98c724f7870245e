//! Inputs and their sources: `{task: …}` and the other short forms, and `type: KIND` in full.

use wf_proto::NodeId;

use super::{
    At, Form, Lowering, Stage,
    fields::{Fields, Named},
    scalars::one_or_many,
};
use crate::{
    Expression,
    diagnostic::Diagnostic,
    file_input,
    kinds::{InputKind, Kind as _},
    plan::{Encoding, FileSource, Input, Name, Rule, Source},
    schema::JSON_TYPES,
    tree::Tree,
};

#[derive(Clone, Copy)]
enum Kind {
    Literal,
    Parameter,
    TaskOutput,
    Expression,
    File,
}

/// Each kind: its `type`, the key that holds its main value under that type, and its short form's key.
const KINDS: [(Kind, &str, &str, &str); 5] = [
    (Kind::Literal, "literal", "value", "value"),
    (Kind::Parameter, "parameter", "name", "parameter"),
    (Kind::TaskOutput, "task_output", "task", "task"),
    (Kind::Expression, "expression", "expr", "expression"),
    (Kind::File, "file", "path", "file"),
];

/// What may stand beside a source at any of its levels.
#[derive(Default)]
struct Beside<'t> {
    required: Option<bool>,
    description: Option<Name>,
    default: Option<&'t Tree>,
    schema: Option<&'t Tree>,
    rules: Vec<Rule>,
    sensitive: bool,
}

impl Beside<'_> {
    fn is_optional(&self) -> bool {
        self.required == Some(false) || self.default.is_some()
    }
}

impl Lowering {
    pub(super) fn inputs(&mut self, node: NodeId, tree: Option<&Tree>) -> Vec<Input> {
        let declared = self.named(tree, "input");
        self.secret_inputs.clear();
        self.notes[node].input_spans = declared.iter().map(|named| named.span).collect();
        declared
            .iter()
            .enumerate()
            .map(|(index, named)| self.input(At(node, Stage::Input(index)), named))
            .collect()
    }

    /// A cache's `fallback`, or the `source` of personal data.
    pub(super) fn inner_input(&mut self, at: At, name: &str, tree: &Tree) -> Option<Input> {
        let input =
            self.input(at, &Named { name: name.into(), span: tree.span, value: tree, is_listed: false });
        match input.of_kind(InputKind::Secret) {
            Some(_) => self.fail(
                tree.span,
                "this value may be stored, and a secret never is",
                "give the secret an input of its own",
            ),
            None => Some(input),
        }
    }

    fn input(&mut self, at: At, named: &Named<'_>) -> Input {
        let mut beside = Beside::default();
        let source = self.source(at, named.value, named, &mut beside);
        if matches!(&source, Some(Source::Kind(used)) if used.kind == InputKind::Secret) {
            self.secret_inputs.push(named.name.clone());
        }
        let schema = beside.schema.and_then(|tree| self.schema(tree));
        Input {
            optional: beside.is_optional(),
            default: self.default_value(beside.default, schema.as_ref()),
            schema,
            description: beside.description.filter(|_| matches!(source, Some(Source::Argument))),
            rules: beside.rules,
            sensitive: beside.sensitive,
            // The name stays known after a mistake, or each use of it would be another.
            ..Input::new(named.name.clone(), source.unwrap_or_else(Source::nothing))
        }
    }

    fn source<'t>(
        &mut self,
        at: At,
        tree: &'t Tree,
        named: &Named<'t>,
        beside: &mut Beside<'t>,
    ) -> Option<Source> {
        if tree.entries().is_none() {
            if let Some(text) = tree.as_str().filter(|text| text.starts_with("$.")) {
                let help = format!(
                    "write `{{expression: \"{text}\"}}`, or `{{value: \"{text}\"}}` for the text itself"
                );
                return self.fail(
                    tree.span,
                    "this looks like an expression, but would be passed on as text",
                    help,
                );
            }
            return self.templated(at, tree).map(Source::Literal);
        }
        self.mapping(tree, "an input", |this, fields| {
            if named.is_listed && std::ptr::eq(tree, named.value) {
                fields.take("name");
            }
            beside.description = this.text_field(fields, "description").or(beside.description.take());
            beside.required = this.flag(fields, "required").or(beside.required);
            beside.default = fields.take_even_null("default").or(beside.default);
            beside.rules.extend(this.rules(fields));
            beside.sensitive |= this.sensitive(fields);

            match fields.take("type") {
                Some(word) if word.as_str().is_some_and(|word| !JSON_TYPES.contains(&word)) => {
                    return this.source_of_type(at, word, fields, beside);
                }
                schema => beside.schema = schema.or(beside.schema),
            }
            let mut entries = fields.take_any(&KINDS.map(|(.., short)| short));
            entries.extend(fields.take_any(&["source", "input"]));
            let Some(entry) = this.only_one(&entries) else {
                // Whether a required one may be that is up to `link`.
                if beside.default.is_some() || beside.schema.is_some() || beside.description.is_some() {
                    return (beside.default.is_some() || !fields.has_misspelled_key()).then_some(Source::Argument);
                }
                // A misspelled source is reported as an unknown key.
                if fields.has_misspelled_key() {
                    return None;
                }
                let help = "give it `task`, `parameter`, `expression`, `file` or `value`; an object as such is `{value: {…}}`";
                return this.fail(fields.span, format!("the input `{}` has no source", named.name), help);
            };
            match KINDS.iter().find(|(.., short)| *short == &*entry.key) {
                Some(&(kind, ..)) => this.source_of_kind(at, kind, &entry.value, fields, beside),
                None => this.source(at, &entry.value, named, beside),
            }
        })
    }

    fn source_of_type(
        &mut self,
        at: At,
        word: &Tree,
        fields: &mut Fields<'_>,
        beside: &Beside<'_>,
    ) -> Option<Source> {
        let name = word.as_str()?;
        if let Some(kind) = InputKind::named(name) {
            let outer = std::mem::replace(&mut self.is_dispensable, beside.is_optional());
            let used = self.kind_use(at, kind, fields);
            let used = used.and_then(|mut used| self.check_input_kind(at, &mut used, fields).map(|()| used));
            self.is_dispensable = outer;
            return used.map(|used| Source::Kind(Box::new(used)));
        }
        let Some(&(kind, _, main, _)) = KINDS.iter().find(|(_, known, ..)| *known == name) else {
            fields.abandon();
            let known = KINDS.iter().map(|(_, known, ..)| *known).chain(JSON_TYPES);
            let known = known.chain(InputKind::ALL.iter().map(|kind| kind.name()));
            let diagnostic =
                Diagnostic::error(format!("`{name}` is neither a JSON type nor a kind of input"));
            return self.report(diagnostic.at(word.span).suggest(name, known));
        };
        let value = match fields.take_even_null(main) {
            Some(value) => value,
            None => self.require(fields, main, "…")?,
        };
        self.source_of_kind(at, kind, value, fields, beside)
    }

    fn source_of_kind(
        &mut self,
        at: At,
        kind: Kind,
        main: &Tree,
        fields: &mut Fields<'_>,
        beside: &Beside<'_>,
    ) -> Option<Source> {
        match kind {
            Kind::Literal => self.templated(at, main).map(Source::Literal),
            Kind::Parameter => {
                let path = fields.take("path").and_then(|path| self.local_expression(path));
                let name = self.text(main, "a parameter's name")?;
                self.mention(at, Form::Source, vec!["parameters".into(), name.to_string()], main.span);
                Some(Source::Parameter { name, path })
            }
            Kind::TaskOutput => {
                let path = fields.take("path").and_then(|path| self.local_expression(path));
                let output_tree = fields.take("output");
                let output: Name =
                    output_tree.map_or(Some("result".into()), |tree| self.text(tree, "`output`"))?;
                let task = self.text(main, "a task's id")?;
                let mut span = main.span;
                if let Some(other) = output_tree.map(|tree| tree.span) {
                    (span.start, span.end) = (span.start.min(other.start), span.end.max(other.end));
                }
                self.mention(
                    at,
                    Form::Source,
                    ["tasks", &task, "outputs", &output].map(str::to_owned).into(),
                    span,
                );
                Some(Source::TaskOutput { task, output, path })
            }
            Kind::Expression => {
                let allowed = fields.take("context");
                let expression = self.expression(at, main)?;
                self.restrict_context(&expression, main, allowed);
                Some(Source::Expression(expression))
            }
            Kind::File => self.file_source(at, main, fields, beside).map(|file| Source::File(Box::new(file))),
        }
    }

    /// `context` lists the parts of the run that an expression may read.
    fn restrict_context(&mut self, expression: &Expression, tree: &Tree, allowed: Option<&Tree>) {
        const PARTS: [(&str, &str); 5] = [
            ("parameters", "parameters"),
            ("tasks", "tasks"),
            ("env", "env"),
            ("run", "run"),
            ("workflow", "run"),
        ];
        if allowed.is_none() {
            return;
        }
        let allowed: Vec<&str> = one_or_many(allowed)
            .iter()
            .filter_map(|part| self.choice(part, "a part of the context", &PARTS))
            .collect();
        for root in expression.reads().iter().filter_map(|path| path.first()) {
            if let Some((_, part)) = PARTS.iter().find(|(name, part)| name == root && !allowed.contains(part))
            {
                self.fail::<()>(
                    tree.span,
                    format!("this reads `{root}`, which its `context` leaves out"),
                    format!("add `{part}` to `context`"),
                );
            }
        }
    }

    pub(super) fn encoding(&mut self, fields: &mut Fields<'_>) -> Encoding {
        let encodings =
            [("utf-8", Encoding::Text), ("base64", Encoding::Base64), ("binary", Encoding::Base64)];
        fields
            .take("encoding")
            .and_then(|tree| self.choice(tree, "an encoding", &encodings))
            .unwrap_or_default()
    }

    fn file_source(
        &mut self,
        at: At,
        main: &Tree,
        fields: &mut Fields<'_>,
        beside: &Beside<'_>,
    ) -> Option<FileSource> {
        let encoding = self.encoding(fields);
        let checksum = self.templated_field(at, fields, "checksum");
        let max_size = self.size(fields, "max_size");
        let is_watched = self.flag(fields, "watch").unwrap_or(false);
        let source = self.text(main, "a file's path")?;
        let path = self.template(at, &source, main.span, false)?;
        if let Some(fixed) = path.fixed().filter(|_| !beside.is_optional())
            && let Err(error) = file_input::matching_files(&self.file.folder, fixed)
        {
            let help =
                "paths are relative to the workflow's folder; `required: false` allows it to be missing";
            self.notes[at.0].missing_files.push(Diagnostic::error(error.message).at(main.span).help(help));
        }
        let [is_confined, is_made] =
            ["is_confined", "is_made"].map(|key| self.translated(fields, key).unwrap_or(false));
        Some(FileSource { path, encoding, checksum, max_size, is_confined, is_made, is_watched })
    }
}
