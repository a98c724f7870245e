//! What single kinds ask beyond the shapes of their fields.

use wf_proto::{NodeId, Value};

use super::{At, Form, Lowering, Stage, fields::Fields};
use crate::{
    diagnostic::Diagnostic,
    kinds::{InputKind, NOTICE, OutputKind, Setting, Use},
    plan::SecretRef,
    source::Span,
    tree::{Entry, Shape, Tree},
};

/// Where the field is, or else the input or output.
fn span_of(fields: &Fields<'_>, key: &str) -> Span {
    fields.entry(key).map_or(fields.span, |entry| entry.value.span)
}

impl Lowering {
    /// An error unless `holds`.
    fn insist(&mut self, holds: bool, span: Span, message: &str, help: &str) -> Option<()> {
        if holds { Some(()) } else { self.fail(span, message, help) }
    }

    fn one_of(&mut self, fields: &mut Fields<'_>, keys: &[&'static str]) -> Option<()> {
        let entries = fields.take_any(keys);
        let message = format!("{} needs one of `{}`", fields.what, keys.join("`, `"));
        self.only_one(&entries).map(drop).or_else(|| self.fail(fields.span, message, "add one"))
    }

    pub(super) fn check_input_kind(
        &mut self,
        at: At,
        used: &mut Use<InputKind>,
        fields: &mut Fields<'_>,
    ) -> Option<()> {
        let text = |key: &str| used.fixed(key).map(|value| value.to_string());
        match used.kind {
            InputKind::Environment => self.one_of(fields, &["var", "vars", "prefix"]),
            InputKind::Schema => {
                self.one_of(fields, &["inline", "ref", "file"])?;
                self.name_schema(&mut used.settings, "inline", fields.entry("ref").or(fields.entry("file")))
            }
            InputKind::Config => self.check_config(used, fields),
            InputKind::Seed => {
                let entries = fields.take_any(&["value", "source"]);
                self.only_one(&entries);
                Some(())
            }
            InputKind::RunContext => {
                self.mention(at, Form::Source, vec!["workflow".into()], fields.span);
                Some(())
            }
            InputKind::Secret => {
                let is_masked = used.fixed("mask_in_logs") != Some(false.into());
                self.insist(
                    is_masked,
                    span_of(fields, "mask_in_logs"),
                    "a secret is always masked",
                    "remove this",
                )?;
                let provider = text("provider").unwrap_or_default();
                match text("ref").filter(|_| used.get("provider").is_none() || !provider.is_empty()) {
                    Some(name) => {
                        let provider = Some(&*provider).filter(|provider| !provider.is_empty());
                        let named = std::mem::take(&mut self.secret_inputs);
                        let noted = self.note_secret(at, &name, provider, span_of(fields, "ref"));
                        self.secret_inputs = named;
                        noted
                    }
                    None => Some(()),
                }
            }
            InputKind::Pii => {
                self.has_sensitive = true;
                Some(())
            }
            InputKind::ApiCall => self.check_request(used, fields.span),
            InputKind::Scratchpad => {
                let is_required =
                    fields.entry("required").is_some_and(|entry| entry.value.to_value() == true.into());
                if let Setting::Record(settings) = &mut used.settings {
                    settings.extend(is_required.then(|| ("required".into(), Setting::Required)));
                }
                Some(())
            }
            InputKind::Artifact => {
                let uri = text("uri").unwrap_or_default();
                let schemes = ["file", "http", "https", "s3", "gs", "az", "artifact"];
                let is_known = uri.split_once("://").is_none_or(|(scheme, _)| schemes.contains(&scheme));
                self.insist(
                    is_known,
                    span_of(fields, "uri"),
                    "wf cannot read this",
                    &format!("it reads {}", schemes.join(", ")),
                )
            }
            InputKind::Database => self.check_query(used, span_of(fields, "query")),
            InputKind::UserApproval => {
                let has_default = fields.entry("default").is_some();
                self.insist(
                    !has_default,
                    span_of(fields, "default"),
                    "only a person approves",
                    "remove this; one that expires skips its task",
                )?;
                self.check_notices(at, used.records("notify"), span_of(fields, "notify"))
            }
            InputKind::UserChoice => {
                let is_empty =
                    matches!(used.get("choices"), Some(Setting::Records(choices)) if choices.is_empty());
                self.insist(
                    !is_empty,
                    span_of(fields, "choices"),
                    "there is nothing to choose",
                    "list the choices",
                )?;
                let values: Option<Vec<Value>> =
                    used.records("choices").iter().map(|choice| choice.fixed("value")).collect();
                let usual = fields.entry("default").map(|entry| entry.value.to_value()).unwrap_or_default();
                let is_among = |values: Vec<Value>| {
                    usual.items().iter().all(|each| each.is_null() || values.contains(each))
                };
                let fits = values.filter(|values| !values.is_empty()).is_none_or(is_among);
                self.insist(
                    fits,
                    span_of(fields, "default"),
                    "this is none of the `choices`",
                    "give the `value` of one",
                )
            }
            InputKind::CodeSearch if text("mode").as_deref() == Some("regex") => fields
                .take("query")
                .filter(|_| text("query").is_some())
                .map_or(Some(()), |query| self.pattern(query).map(drop)),
            InputKind::AstQuery => {
                let is_known = used.get("language").is_some() || used.may_be("tool", "flowspace");
                self.insist(
                    is_known,
                    fields.span,
                    "a tree-sitter query needs its `language`",
                    "add `language: python`",
                )
            }
            _ => Some(()),
        }
    }

    pub(super) fn check_output_kind(
        &mut self,
        at: At,
        used: &mut Use<OutputKind>,
        fields: &mut Fields<'_>,
    ) -> Option<()> {
        let text = |key: &str| used.fixed(key).map(|value| value.to_string()).unwrap_or_default();
        let mut needs = |key: &'static str, example| self.require(fields, key, example).map(drop);
        match used.kind {
            OutputKind::GitChange => {
                let operation = text("operation");
                let has_marks =
                    text(&format!("{operation}.name")).contains([' ', '~', '^', ':', '?', '*', '[', '\\']);
                self.insist(
                    !has_marks,
                    span_of(fields, &operation),
                    "git takes no such `name`",
                    "use letters, digits, `-`, `.` and `/`",
                )?;
                for key in ["commit", "branch", "tag", "push"] {
                    match fields.entry(key) {
                        None if key == operation && key != "push" => {
                            self.require(fields, key, "{…}").map(drop)?
                        }
                        Some(entry) if key != operation => {
                            let message =
                                format!("the `operation` is `{operation}`, so `{key}` would have no effect");
                            self.fail(entry.key_span, message, "give it an output of its own")?
                        }
                        _ => {}
                    }
                }
                Some(())
            }
            OutputKind::LogEntries => {
                match &*text("destination") {
                    "file" => needs("path", "logs/run.jsonl")?,
                    "service" => needs("url", "https://…")?,
                    _ => {}
                }
                for (key, destination) in [("path", "file"), ("url", "service"), ("secret_ref", "service")] {
                    let fits = used.get(key).is_none() || used.may_be("destination", destination);
                    self.insist(
                        fits,
                        span_of(fields, key),
                        "this would have no effect",
                        &format!("add `destination: {destination}`"),
                    )?;
                }
                self.check_request(used, span_of(fields, "url"))
            }
            OutputKind::WebhookSent => self.check_request(used, span_of(fields, "url")),
            OutputKind::TraceSpan => [("trace_id", 32), ("span_id", 16), ("parent_span_id", 16)]
                .into_iter()
                .try_for_each(|(key, length)| {
                    let id = text(key);
                    let fits = id.is_empty()
                        || (id.len() == length && id.bytes().all(|byte| byte.is_ascii_hexdigit()));
                    self.insist(
                        fits,
                        span_of(fields, key),
                        "this is no id",
                        &format!("give {length} hexadecimal digits"),
                    )
                }),
            OutputKind::ApiResponse => self.check_request(used.get("request")?, span_of(fields, "request")),
            OutputKind::Notification => self.check_channel(at, used, fields.span),
            OutputKind::ApprovalRequest => {
                self.check_notices(at, used.records("notify"), span_of(fields, "notify"))
            }
            OutputKind::SchemaResult => {
                self.one_of(fields, &["schema", "schema_ref"])?;
                self.name_schema(&mut used.settings, "schema", fields.entry("schema_ref"))
            }
            _ => Some(()),
        }
    }

    /// Sets `field` to the schema that `named` refers to: a shared one, or a file's.
    fn name_schema(&mut self, settings: &mut Setting, field: &str, named: Option<&Entry>) -> Option<()> {
        let (Some(Entry { key, key_span, value }), Setting::Record(settings)) = (named, settings) else {
            return Some(());
        };
        let schema = if &**key != "file" && value.as_str().is_some_and(|name| name.starts_with('#')) {
            let reference = Entry { key: "$ref".into(), key_span: *key_span, value: value.clone() };
            self.schema(&Tree { span: value.span, shape: Shape::Mapping(vec![reference]) })?
        } else {
            let file = self.path(value)?;
            let document = self.read_yaml(&file, Some(value.span))?;
            self.schema(&document)?
        };
        settings.push((field.into(), Setting::Schema(schema)));
        Some(())
    }

    fn check_config(&mut self, used: &Setting, fields: &Fields<'_>) -> Option<()> {
        let Some(namespace) = used.fixed("namespace").map(|name| name.to_string()) else { return Some(()) };
        let (table, defaults) =
            (self.library.config.get(&namespace), used.fixed("defaults").unwrap_or_default());
        if self.is_dispensable || (used.get("defaults").is_some() && defaults.is_null()) {
            return Some(());
        } else if table.is_none() && defaults.is_null() {
            let diagnostic = Diagnostic::error(format!("wf.toml has no `[config.{namespace}]`"))
                .at(span_of(fields, "namespace"));
            let diagnostic = diagnostic.suggest(&namespace, self.library.config.keys().map(String::as_str));
            return self.report(diagnostic.or_help("add it, or give `defaults`"));
        }
        let keys = used.fixed("keys").unwrap_or_default();
        let is_set = |key: &&Value| {
            table.is_some_and(|table| table.contains_key(&*key.to_string()))
                || defaults.get(&key.to_string()).is_some()
        };
        let Some(missing) = keys.items().iter().find(|key| !is_set(key)) else { return Some(()) };
        self.fail(
            span_of(fields, "keys"),
            format!("`[config.{namespace}]` has no `{missing}`"),
            "set it in wf.toml, or under `defaults`",
        )
    }

    /// One that has no value in it can be split now.
    fn check_query(&mut self, used: &Setting, span: Span) -> Option<()> {
        let Some(Setting::Sql(query)) = used.get("query") else { return Some(()) };
        let params = if used.get("params").is_some() { used.fixed("params") } else { Some(Value::Null) };
        match params.filter(|_| query.fixed().is_some()).map(|params| query.query(&Value::Null, &params)) {
            Some(Err(error)) => self.fail(span, error.message, "correct the query, or its `params`"),
            _ => Some(()),
        }
    }

    fn check_request(&mut self, request: &Setting, span: Span) -> Option<()> {
        let has = |key| request.get(key).is_some();
        let is_web = request
            .fixed("url")
            .is_none_or(|url| ["http://", "https://"].iter().any(|start| url.to_string().starts_with(start)));
        self.insist(is_web, span, "its `url` is no web address", "start it with https://")?;
        self.insist(
            !(has("body") && has("graphql")),
            span,
            "`body` and `graphql` exclude each other",
            "keep one of them",
        )?;
        let kind = request.fixed("auth.type").map(|kind| kind.to_string());
        for (key, owners) in [
            ("auth.username", "basic"),
            ("auth.header", "api_key"),
            ("auth.query", "api_key"),
            ("auth.token_url", "oauth2"),
            ("auth.client_id", "oauth2"),
            ("auth.scope", "oauth2"),
        ] {
            let fits = !has(key) || kind.as_ref().is_none_or(|kind| kind == owners);
            self.insist(fits, span, &format!("`{key}` is only for `type: {owners}`"), "remove it")?;
        }
        let lacks_url = kind.as_deref() == Some("oauth2") && !has("auth.token_url");
        self.insist(
            !lacks_url,
            span,
            "`oauth2` needs `token_url`",
            "add it; for a token that you have, use `type: bearer`",
        )
    }

    fn check_channel(&mut self, at: At, notice: &Setting, span: Span) -> Option<()> {
        let Some(channel) = notice.fixed("channel").map(|channel| channel.to_string()) else {
            return Some(());
        };
        let has = |key| notice.get(key).is_some();
        let is_addressed = ["email", "sms"].contains(&&*channel);
        self.insist(
            !is_addressed || has("recipients"),
            span,
            &format!("`channel: {channel}` needs `recipients`"),
            "add them",
        )?;
        self.insist(
            channel != "sms" || has("from"),
            span,
            "`channel: sms` needs `from`",
            "add the number that sends it",
        )?;
        self.insist(is_addressed || !has("from"), span, "only `email` and `sms` have a `from`", "remove it")?;
        let has_threads = ["slack", "discord", "email"].contains(&&*channel);
        self.insist(
            has_threads || !has("message_id"),
            span,
            &format!("`channel: {channel}` has no threads"),
            "remove `message_id`",
        )?;
        if has("secret_ref") {
            Some(())
        } else {
            self.note_secret(at, SecretRef::usual_for(&channel), None, span)
        }
    }

    fn check_notices(&mut self, at: At, notices: &[Setting], span: Span) -> Option<()> {
        for notice in notices {
            let is_fixed =
                notice.get("on").is_none() || (at.1 == Stage::Notice && notice.fixed("on").is_some());
            self.insist(is_fixed, span, "`on` is for `on_error.notify`, and takes no template", "remove it")?;
            self.check_channel(at, notice, span)?;
        }
        Some(())
    }

    /// `on_error.notify`
    pub(super) fn notify(&mut self, node: NodeId, tree: &Tree) -> Option<()> {
        let at = At(node, Stage::Notice);
        self.secret_inputs.clear();
        let notices = self.records(at, "notify", NOTICE, tree)?;
        self.check_notices(at, &notices, tree.span)?;
        self.mention(at, Form::Source, vec!["workflow".into()], tree.span);
        self.mention(at, Form::Template, vec!["error".into()], tree.span);
        self.nodes[node].notify = notices;
        Some(())
    }
}
