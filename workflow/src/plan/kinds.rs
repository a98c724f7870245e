//! What the kinds of a task's inputs and outputs mean for the task, and for its plan.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use wf_proto::{ErrorCode, Mishap, TaskError, Value};

use super::{Input, Name, Node, Output, Plan};
use crate::{
    Schema,
    kinds::{InputKind, OutputKind, Setting, Use, traits},
};

/// A table under `[connections]`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Connection {
    /// It is stored with the run, so it holds no password.
    pub url: Option<String>,
    /// Of the whole URL.
    pub secret_ref: Option<String>,
}

pub type Connections = BTreeMap<String, Connection>;

/// Where a secret is kept, and its name there.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct SecretRef<'a> {
    pub provider: &'a str,
    pub name: &'a str,
}

impl<'a> SecretRef<'a> {
    /// `vault://path#key`, or just a name, which is then with `usual`.
    pub fn parse(reference: &'a str, usual: Option<&'a str>) -> Result<Self, String> {
        let (provider, name) = reference.split_once("://").unwrap_or((usual.unwrap_or("env"), reference));
        let is_variable = || name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        match provider {
            _ if usual.is_some_and(|usual| usual != provider) => Err("its scheme and `provider` differ".into()),
            "env" if is_variable() && !name.is_empty() => Ok(Self { provider, name }),
            "vault" | "aws_sm" | "azure_kv" if !name.is_empty() => Ok(Self { provider, name }),
            // It is not quoted, as it may be the secret itself.
            _ => Err("this must say where the secret is kept: a variable's name, `vault://PATH#KEY`, `aws_sm://NAME` or `azure_kv://NAME`".into()),
        }
    }

    /// The variable that a channel's secret is in, unless `secret_ref` says otherwise.
    pub fn usual_for(channel: &str) -> &'static str {
        match channel {
            "slack" => "SLACK_WEBHOOK_URL",
            "teams" => "TEAMS_WEBHOOK_URL",
            "discord" => "DISCORD_WEBHOOK_URL",
            "email" => "SMTP_URL",
            "sms" => "TWILIO_CREDENTIALS",
            _ => "NOTIFY_WEBHOOK_URL",
        }
    }
}

impl Connection {
    /// The file, if the URL or path is SQLite's.
    pub fn sqlite_file(url: &str) -> Option<&str> {
        let is_file =
            !url.contains(':') && [".db", ".sqlite", ".sqlite3"].iter().any(|end| url.ends_with(end));
        url.strip_prefix("sqlite://").or(url.strip_prefix("sqlite:")).or(is_file.then_some(url))
    }

    /// Why the URL cannot stand in a file, if it cannot.
    pub fn check_url(url: &str) -> Result<(), &'static str> {
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let user = rest.rsplit_once('@').map_or("", |(user, _)| user);
        if Self::sqlite_file(url).is_some() {
            Ok(())
        } else if !["postgres", "postgresql", "mysql", "mariadb"].contains(&scheme) {
            Err("a connection's URL starts with postgres://, mysql:// or sqlite:")
        } else if user.contains(':') || rest.contains("password=") {
            Err("this URL would be stored with the run, password and all")
        } else {
            Ok(())
        }
    }
}

impl Node {
    /// Those inside others too.
    pub fn input_kinds(&self) -> impl Iterator<Item = &Use<InputKind>> {
        self.inputs.iter().flat_map(Input::and_inner).filter_map(Input::kind)
    }

    pub fn inputs_of_kind(&self, kind: InputKind) -> impl Iterator<Item = (&Input, &Use<InputKind>)> {
        self.inputs.iter().filter_map(move |input| Some((input, input.of_kind(kind)?)))
    }

    pub fn outputs_of_kind(&self, kind: OutputKind) -> impl Iterator<Item = (&Output, &Use<OutputKind>)> {
        self.outputs.iter().filter_map(move |output| Some((output, output.of_kind(kind)?)))
    }

    pub fn has_output(&self, kind: OutputKind) -> bool {
        self.outputs_of_kind(kind).next().is_some()
    }

    /// Whether an input or output is of a kind with those `traits`.
    pub fn has(&self, traits: u16) -> bool {
        self.inputs.iter().any(|input| input.has(traits))
            || self.outputs.iter().any(|output| output.has(traits))
    }

    /// Whether it is a step that leaves no files and no other tasks under its path, and does not read that path, so that its result may change places.
    pub fn leaves_only_result(&self) -> bool {
        self.step().is_some()
            && !self.reads.start.current
            && self.worktree.is_none()
            && self.prompt().is_none_or(|prompt| prompt.agency.is_none())
            && self.outputs.iter().all(|output| output.file.is_none() && !output.has(traits::FILES))
            && !self.streams()
    }

    /// Whether it has outputs that a worker delivers, and those need nothing of the step but its result.
    pub fn delivers_from_result(&self) -> bool {
        let only_answers = self.prompt().is_some_and(|prompt| prompt.agency.is_none());
        let needs_more = |output: &Output| {
            let reads_files = output.has(traits::FILES) && output.of_kind(OutputKind::DatabaseRows).is_none();
            output.has(traits::OF_PROMPT)
                || output.of_kind(OutputKind::Stream).is_some()
                || (output.file.is_some() && output.source.is_none())
                || (reads_files && !only_answers)
        };
        self.worktree.is_none()
            && !self.outputs.iter().all(Output::is_data)
            && !self.outputs.iter().any(needs_more)
    }

    /// Whether it has an `on_chunk`.
    pub fn streams(&self) -> bool {
        self.outputs_of_kind(OutputKind::Stream).any(|(_, stream)| stream.get("on_chunk").is_some())
    }

    /// The names of the signals that it takes. `None` stands for one that a template gives.
    pub fn signals(&self) -> impl Iterator<Item = Option<String>> {
        self.inputs.iter().flat_map(Input::and_inner).filter_map(|input| {
            let used = input.of_kind(InputKind::Webhook)?;
            Some(used.get("event_type").map_or(Some(input.name.to_string()), |_| {
                used.fixed("event_type").map(|name| name.to_string())
            }))
        })
    }

    /// Whether it may wait for a signal.
    pub fn listens(&self) -> bool {
        self.input_kinds().any(|used| used.kind == InputKind::Webhook)
    }

    pub fn tells_of(&self, mishap: Mishap) -> bool {
        self.notify.iter().any(|notice| notice.is_on(mishap))
    }

    /// Those of its `schema` inputs that are for `input` or for `output`.
    pub fn schemas_for(&self, purpose: &str) -> impl Iterator<Item = (&Name, &Schema)> {
        let is_meant =
            move |used: &Setting| used.may_be("purpose", purpose) || used.may_be("purpose", "both");
        let meant = self.inputs_of_kind(InputKind::Schema).filter(move |(_, used)| is_meant(used));
        meant.filter_map(|(input, used)| Some((&input.name, used.schema("inline")?)))
    }

    /// What its `error` outputs are, once it has failed with `error`.
    pub fn error_outputs(&self, error: &TaskError) -> Vec<(Name, Value)> {
        let category = match error.code {
            ErrorCode::Transient | ErrorCode::RateLimit | ErrorCode::Crashed => "transient",
            ErrorCode::Validation => "validation",
            ErrorCode::Timeout => "timeout",
            _ => "permanent",
        };
        let mut details = (*error.details).clone();
        let described = details.shift_remove(TaskError::OUTPUTS).unwrap_or_default();
        let usual = Value::object([
            ("code", error.code.name().into()),
            ("message", error.message.as_str().into()),
            ("category", category.into()),
            ("details", details.into()),
            ("recoverable", ["transient", "timeout"].contains(&category).into()),
            ("suggested_action", Value::Null),
        ]);
        let describe = |name: &Name| {
            let own = described.get(name).into_iter().flat_map(Value::fields);
            Value::object(usual.fields().chain(own).map(|(name, value)| (&**name, value.clone())))
        };
        self.outputs_of_kind(OutputKind::Error)
            .map(|(output, _)| (output.name.clone(), describe(&output.name)))
            .collect()
    }
}

impl Setting {
    /// For an entry of `on_error.notify`.
    pub fn is_on(&self, mishap: Mishap) -> bool {
        self.fixed("on").map_or(mishap == Mishap::Failure, |on| on.items().contains(&mishap.name().into()))
    }
}

impl Plan {
    pub fn uses_git(&self) -> bool {
        self.nodes.iter().any(|node| node.has(traits::GIT) || node.worktree.is_some())
    }

    pub fn listens(&self) -> bool {
        self.nodes.iter().any(Node::listens)
    }
}
