//! The `[models]` and `[mcp]` tables of `wf.toml`. They are stored with every run, so they must hold no secret.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor, value::MapAccessDeserializer},
};
use wf_proto::{environment, model::Price};
use wf_workflow::plan::{McpServer, ModelEntry, Models};

/// A table, or just the model that an alias stands for.
#[derive(Debug)]
pub struct ModelSetting(pub ModelEntry);

/// By hand, since an untagged enum would not say which key of a table is wrong.
impl<'de> Deserialize<'de> for ModelSetting {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;
        impl<'de> Visitor<'de> for Either {
            type Value = ModelEntry;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a model's name, or a table of its settings")
            }

            fn visit_str<E>(self, name: &str) -> Result<ModelEntry, E> {
                Ok(ModelEntry::alias(name.to_owned()))
            }

            fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<ModelEntry, A::Error> {
                ModelEntry::deserialize(MapAccessDeserializer::new(table))
            }
        }
        deserializer.deserialize_any(Either).map(Self)
    }
}

fn check_access(
    url: Option<&str>,
    key_variable: Option<&str>,
    command: Option<&[String]>,
) -> Result<(), String> {
    let is_plain = |url: url::Url| {
        matches!(url.scheme(), "http" | "https") && url.username().is_empty() && url.password().is_none()
    };
    if command.is_some_and(|words| words.first().is_none_or(|program| program.trim().is_empty())) {
        Err("`command` is the program and its arguments, as in [\"program\", \"--flag\"]".into())
    } else if command.is_some() && (url.is_some() || key_variable.is_some()) {
        Err("a `command` has no URL and no `api_key_env`; it inherits the environment".into())
    } else if url.is_some_and(|url| !url::Url::parse(url).is_ok_and(is_plain)) {
        Err("its URL must start with http:// or https://, and hold no password; a key goes in the variable that `api_key_env` names".into())
    } else if key_variable.is_some_and(|name| !environment::is_provider_key(name)) {
        Err(format!(
            "`api_key_env` is the name of a variable, which must end in {} so that workers mask its value",
            environment::KEY_SUFFIX
        ))
    } else {
        Ok(())
    }
}

impl ModelSetting {
    pub fn check(&self) -> Result<(), String> {
        let ModelEntry { model, base_url, api_key_env, command, price, .. } = &self.0;
        let Price { input, output, cache_read, cache_write, call } = price.unwrap_or_default();
        if command.is_some() && model.is_some() {
            Err("it has both `command` and `model`; keep one".into())
        } else if [input, output, cache_read, cache_write, call]
            .into_iter()
            .flatten()
            .any(|rate| !rate.is_finite() || rate < 0.0)
        {
            Err("a price is a number of US dollars, 0 or more".into())
        } else if price.is_some() && (input.is_some() != output.is_some() || input.or(call).is_none()) {
            Err("`price` needs both `input` and `output`, in US dollars for a million tokens, or else `call`"
                .into())
        } else {
            check_access(base_url.as_deref(), api_key_env.as_deref(), command.as_deref())
        }
    }
}

/// A table under a misspelled name would leave its model without its limits.
pub fn check_targets(models: &Models) -> Result<(), String> {
    for (name, entry) in models.entries.iter().filter(|(_, entry)| {
        entry.model.is_none() || entry.price.is_some() || entry.limits.is_some() || entry.tool_level.is_some()
    }) {
        let model = models.resolve(Some(name)).map_err(|error| match entry.model {
            Some(_) => format!("the model `{name}`: {error}"),
            None => format!("the model `{name}` needs `model = \"PROVIDER/ID\"` or `command`"),
        })?;
        let counts_tokens = model.limits.tokens_per_minute.is_some()
            || model.price.is_some_and(|price| price.input.is_some());
        if !model.command.is_empty() && counts_tokens {
            return Err(format!(
                "the command `{name}` does not tell its tokens; price it by `call`, and limit its requests"
            ));
        } else if model.command.is_empty() && entry.tool_level.is_some() {
            return Err(format!(
                "the model `{name}` is no command, so it has no `tool_level` of its own; set that on the agent"
            ));
        }
    }
    Ok(())
}

pub fn check_server(name: &str, McpServer { command, url, api_key_env }: &McpServer) -> Result<(), String> {
    wf_proto::check_name("an MCP server's name", name)?;
    match (command, url) {
        (None, None) => Err("it needs `command = [\"program\", …]` or `url`".to_owned()),
        _ => check_access(url.as_deref(), api_key_env.as_deref(), command.as_deref()),
    }
    .map_err(|cause| format!("the MCP server `{name}`: {cause}"))
}
