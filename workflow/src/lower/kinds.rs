//! The fields of any kind, by its row of the catalog.

use wf_proto::Value;

use super::{At, Lowering, Role, fields::Fields, scalars::one_or_many};
use crate::{
    Templated,
    diagnostic::Diagnostic,
    kinds::{ALL_DOWNSTREAM, Field, Kind, Setting, Shape, Use, parse_duration},
    plan::{Connection, Name, SecretRef},
    source::Span,
    template::has_tags,
    tree::{Entry, Shape as TreeShape, Tree},
};

impl Lowering {
    pub(super) fn kind_use<K: Kind>(&mut self, at: At, kind: K, fields: &mut Fields<'_>) -> Option<Use<K>> {
        fields.what = format!("`type: {}`", kind.name()).into();
        let settings = self.settings(at, kind.fields(), fields);
        let only_given =
            kind.gives().iter().filter(|name| kind.fields().iter().all(|field| field.name != **name));
        for entry in fields.take_any(&only_given.copied().collect::<Vec<_>>()) {
            let message =
                format!("`{}` is a field of the value that this gives, and cannot be set", entry.key);
            self.fail::<()>(entry.key_span, message, "remove it");
        }
        Some(Use { kind, settings: settings? })
    }

    fn settings(&mut self, at: At, wanted: &'static [Field], fields: &mut Fields<'_>) -> Option<Setting> {
        let (mut settings, errors) = (Vec::new(), self.diagnostics.errors);
        for field in wanted.iter().filter(|field| !matches!(field.shape, Shape::Prompt | Shape::Retry)) {
            let tree = match fields.take_even_null(field.name) {
                Some(tree) if !tree.is_null() || matches!(field.shape, Shape::Any) => Some(tree),
                _ if field.is_required => self.require(fields, field.name, "…"),
                _ => None,
            };
            settings.extend(
                tree.and_then(|tree| self.setting_of(at, field, tree))
                    .map(|setting| (field.name.into(), setting)),
            );
        }
        if wanted.iter().any(|field| matches!(field.shape, Shape::Retry)) {
            settings.extend(self.retry(fields).map(|policy| ("retry".into(), Setting::Retry(policy))));
        }
        if wanted.iter().any(|field| matches!(field.shape, Shape::Prompt)) {
            settings.extend(
                self.prompt_text(at, fields, None).map(|text| ("template".into(), Setting::Prompt(text))),
            );
        }
        (self.diagnostics.errors == errors).then_some(Setting::Record(settings))
    }

    fn setting_of(&mut self, at: At, field: &Field, tree: &Tree) -> Option<Setting> {
        let is_template = tree.as_str().is_some_and(has_tags);
        let template = |this: &mut Self| {
            let source = this.text(tree, &format!("`{}`", field.name))?;
            this.template(at, &source, tree.span, false)
        };
        Some(match field.shape {
            Shape::Url => Setting::Url(template(self)?),
            Shape::Path => Setting::Path(template(self)?),
            Shape::SourcePath => Setting::SourcePath(template(self)?),
            Shape::Sql => Setting::Sql(template(self)?.for_query()),
            Shape::Schema => Setting::Schema(self.schema(tree)?),
            Shape::Pointer => Setting::Pointer(self.local_expression(tree)?),
            Shape::Input => Setting::Input(Box::new(self.inner_input(at, field.name, tree)?)),
            Shape::Record(inner) if !is_template => self.record(at, field.name, inner, tree)?,
            Shape::Records(inner) if !is_template => {
                Setting::Records(self.records(at, field.name, inner, tree)?)
            }
            Shape::Task => Setting::Value(Templated::Fixed(self.refer(at.0, Role::OnChunk, tree)?.into())),
            _ => Setting::Value(self.plain_value(at, field, tree)?),
        })
    }

    fn record(&mut self, at: At, name: &str, wanted: &'static [Field], tree: &Tree) -> Option<Setting> {
        self.entries(tree, &format!("`{name}`"))?;
        self.mapping(tree, "this", |this, fields| {
            fields.what = format!("`{name}`").into();
            this.settings(at, wanted, fields)
        })
    }

    pub(super) fn records(
        &mut self,
        at: At,
        name: &str,
        wanted: &'static [Field],
        tree: &Tree,
    ) -> Option<Vec<Setting>> {
        let each = one_or_many(Some(tree)).iter().map(|item| {
            let only = Entry { key: wanted[0].name.into(), key_span: item.span, value: item.clone() };
            let whole = Tree { span: item.span, shape: TreeShape::Mapping(vec![only]) };
            self.record(at, name, wanted, if item.entries().is_some() { item } else { &whole })
        });
        each.collect::<Vec<_>>().into_iter().collect()
    }

    /// One that is fixed is checked here, and kept in its plain form.
    fn plain_value(&mut self, at: At, field: &Field, tree: &Tree) -> Option<Templated> {
        let value = match field.shape {
            Shape::Fixed => Templated::Fixed(self.text(tree, &format!("`{}`", field.name))?.into()),
            Shape::Text | Shape::Pattern | Shape::Secret => match tree.shape {
                TreeShape::Scalar(_) => self.templated_text(at, tree)?,
                _ => return self.text(tree, &format!("`{}`", field.name)).and(None),
            },
            Shape::Model => self.model(at, tree)?,
            _ => self.templated(at, tree)?,
        };
        let Some(fixed) = value.fixed() else {
            let message =
                format!("`{}` must be known before the run, so it cannot be a template", field.name);
            return if field.shape.takes_templates() {
                Some(value)
            } else {
                self.fail(tree.span, message, "write the value itself")
            };
        };
        if field.name == "query" && matches!(field.shape, Shape::Fixed) && fixed.to_string().contains("{{ ") {
            return self.fail(
                tree.span,
                "a value in a GraphQL query could change its meaning",
                "pass it under `variables`",
            );
        }
        let plain = match (field.shape.plain(fixed), field.shape) {
            (Ok(plain), _) => plain,
            (Err(_), Shape::Choice(words) | Shape::FixedChoice(words) | Shape::Choices(words)) => {
                let choices: Vec<_> = words.iter().map(|word| (*word, ())).collect();
                let what = format!("a value of `{}`", field.name);
                one_or_many(Some(tree)).iter().for_each(|word| _ = self.choice(word, &what, &choices));
                return None;
            }
            (Err(cause), _) => {
                return self.fail(
                    tree.span,
                    format!("`{}`: {cause}", field.name),
                    "correct it, or leave it out",
                );
            }
        };
        self.note_value(at, field.shape, &plain, tree)?;
        Some(Templated::Fixed(plain))
    }

    /// What a fixed value refers to.
    fn note_value(&mut self, at: At, shape: Shape, value: &Value, tree: &Tree) -> Option<()> {
        let text = value.to_string();
        match shape {
            Shape::Secret => self.note_secret(at, &text, None, tree.span),
            Shape::Retention => parse_duration(&text).map(|longest| self.retain_for(longest)),
            Shape::Tasks if value.items() == [ALL_DOWNSTREAM.into()] => Some(()),
            Shape::Tasks => one_or_many(Some(tree))
                .iter()
                .try_for_each(|id| self.refer(at.0, Role::Skipped, id).map(drop)),
            Shape::Server if !self.library.mcp.contains_key(&text) => {
                let diagnostic = Diagnostic::error(format!("no MCP server is named `{text}`")).at(tree.span);
                let diagnostic = diagnostic.suggest(&text, self.library.mcp.keys().map(String::as_str));
                self.report(
                    diagnostic.or_help(format!("add `[mcp.{text}]` to wf.toml, with its `command` or `url`")),
                )
            }
            Shape::Connection => self.note_connection(at, &text, tree.span),
            _ => Some(()),
        }
    }

    pub(super) fn retain_for(&mut self, longest: std::time::Duration) {
        self.retention = Some(self.retention.map_or(longest, |known| known.min(longest)));
    }

    fn note_connection(&mut self, at: At, name: &str, span: Span) -> Option<()> {
        if let Some(connection) = self.library.connections.get(name) {
            return connection
                .secret_ref
                .clone()
                .map_or(Some(()), |secret| self.note_secret(at, &secret, None, span));
        }
        let advice = "in wf.toml, put `secret_ref = \"DATABASE_URL\"` or a `url` under `[connections.NAME]`, and give that name here";
        match Connection::check_url(name) {
            Ok(()) => Some(()),
            Err(cause) if name.contains(':') => self.fail(span, cause, advice),
            Err(_) => {
                let diagnostic = Diagnostic::error(format!("no connection is named `{name}`")).at(span);
                let known = self.library.connections.keys().map(String::as_str);
                self.report(diagnostic.suggest(name, known).or_help(advice))
            }
        }
    }

    /// A variable that holds a secret is looked for before the run, and masked in all its tasks.
    pub(super) fn note_secret(
        &mut self,
        at: At,
        reference: &str,
        provider: Option<&str>,
        span: Span,
    ) -> Option<()> {
        if provider.is_none() && self.secret_inputs.iter().any(|name| &**name == reference) {
            return Some(());
        }
        match SecretRef::parse(reference, provider) {
            Ok(SecretRef { provider: "env", name }) => {
                let needers = self.secrets.entry(Name::from(name)).or_default();
                needers.extend((!self.is_dispensable).then_some(at.0));
                Some(())
            }
            Ok(_) => Some(()),
            Err(cause) => self.fail(span, cause, "the secret itself never stands in a workflow"),
        }
    }
}
