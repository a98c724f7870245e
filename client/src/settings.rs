//! Settings: flags, then the environment, then the project's `wf.toml`, then the user's.

use std::{
    collections::BTreeMap,
    num::NonZeroU16,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use toml::Spanned;
use wf_proto::{SlotKind, Slots, Value, limits};
use wf_workflow::{
    Library,
    plan::{Connection, Flags, McpServer, SecretRef},
};

use crate::{
    Error, Result,
    model_settings::{self, ModelSetting},
    project::{SETTINGS_FILE, STATE_DIR},
};

#[derive(Debug, Clone)]
pub struct Settings {
    /// Set for a cluster.
    pub services: Option<Services>,
    pub state_dir: PathBuf,
    pub python: PathBuf,
    pub slots: Slots,
    pub library: Library,
    /// From the project's root.
    pub requirements: Option<PathBuf>,
    pub blob_url: Option<String>,
    /// For snapshots and Python environments.
    pub cache_dir: PathBuf,
}

#[derive(Debug, Clone)]
pub struct Services {
    pub amqp_url: String,
    pub redis_url: String,
    pub namespace: String,
    pub accepts_volatile_redis: bool,
}

/// What flags can set.
#[derive(Debug, Clone, Default)]
pub struct Overrides {
    /// On a reload, the run's.
    pub repository: Option<wf_workflow::plan::Repository>,
    pub state_dir: Option<PathBuf>,
    pub model: Option<String>,
    pub slots: Vec<(SlotKind, usize)>,
    /// Work in a copy of the project, as a cluster does.
    pub is_isolated: bool,
    pub flags: Flags,
    pub choices: wf_workflow::plan::Choices,
    /// The project's, in place of the one that the workflow is found in.
    pub root: Option<PathBuf>,
    /// What only a run needs must be there.
    pub is_for_run: bool,
}

/// One `wf.toml`, or the environment in its shape.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Layer {
    amqp_url: Option<String>,
    redis_url: Option<String>,
    namespace: Option<String>,
    blob_url: Option<String>,
    accept_volatile_redis: Option<bool>,
    state_dir: Option<PathBuf>,
    model: Option<String>,
    embedding_model: Option<String>,
    python: PythonLayer,
    slots: std::collections::HashMap<SlotKind, NonZeroU16>,
    models: BTreeMap<String, Spanned<ModelSetting>>,
    mcp: BTreeMap<String, Spanned<McpServer>>,
    connections: BTreeMap<String, Spanned<Connection>>,
    config: BTreeMap<String, toml::Table>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PythonLayer {
    interpreter: Option<PathBuf>,
    requirements: Option<PathBuf>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// `$VARIABLE/wf`, or `~/USUAL/wf`.
fn user_folder(variable_name: &str, usual: &str) -> Option<PathBuf> {
    Some(
        variable(variable_name)
            .map(PathBuf::from)
            .or_else(|| Some(std::env::home_dir()?.join(usual)))?
            .join("wf"),
    )
}

impl Layer {
    fn of_environment(overrides: &Overrides) -> Self {
        let layer = Self {
            amqp_url: variable("WF_AMQP_URL"),
            redis_url: variable("WF_REDIS_URL"),
            namespace: variable("WF_NAMESPACE"),
            blob_url: variable("WF_BLOB_URL"),
            accept_volatile_redis: variable("WF_ACCEPT_VOLATILE_REDIS")
                .map(|word| ["1", "true", "yes"].contains(&word.to_lowercase().as_str())),
            state_dir: overrides.state_dir.clone().or(variable("WF_STATE_DIR").map(PathBuf::from)),
            model: overrides.model.clone().or(variable("WF_MODEL")),
            embedding_model: variable("WF_EMBEDDING_MODEL"),
            python: PythonLayer { interpreter: variable("WF_PYTHON").map(PathBuf::from), requirements: None },
            ..Self::default()
        };
        layer.anchored(&std::env::current_dir().unwrap_or_default())
    }

    fn of_folder(folder: &Path) -> Result<Self> {
        let path = folder.join(SETTINGS_FILE);
        if !path.exists() {
            return Ok(Self::default());
        }
        let text = wf_workflow::read_text(&path, &limits::FILE_BYTES);
        let text = text.map_err(|cause| Error::Usage(format!("cannot read {}: {cause}", path.display())))?;
        // The line itself is not shown, as it may hold a password.
        let refuse = |start: usize, cause: &str| {
            Error::Usage(format!("{}:{}: {cause}", path.display(), text[..start].split('\n').count()))
        };
        let layer: Self = toml::from_str(&text)
            .map_err(|error| refuse(error.span().map_or(0, |span| span.start), error.message()))?;
        for (name, model) in &layer.models {
            model
                .get_ref()
                .check()
                .map_err(|cause| refuse(model.span().start, &format!("the model `{name}`: {cause}")))?;
        }
        for (name, server) in &layer.mcp {
            model_settings::check_server(name, server.get_ref())
                .map_err(|cause| refuse(server.span().start, &cause))?;
        }
        for (name, connection) in &layer.connections {
            let checked = match connection.get_ref() {
                Connection { url: Some(url), secret_ref: None } => {
                    Connection::check_url(url).map_err(|cause| {
                        format!("{cause}; `secret_ref = \"DATABASE_URL\"` reads it from a variable")
                    })
                }
                Connection { url: None, secret_ref: Some(reference) } => {
                    SecretRef::parse(reference, None).map(drop)
                }
                _ => Err("give it one of `url` and `secret_ref`".into()),
            };
            checked.map_err(|cause| {
                refuse(connection.span().start, &format!("the connection `{name}`: {cause}"))
            })?;
        }
        Ok(layer.anchored(folder))
    }

    /// Tasks run in other folders, so relative paths are settled here. A bare program name is left for `PATH`.
    fn anchored(mut self, folder: &Path) -> Self {
        self.state_dir = self.state_dir.map(|path| folder.join(path));
        self.python.interpreter = self
            .python
            .interpreter
            .map(|path| if path.iter().count() > 1 { folder.join(path) } else { path });
        self
    }
}

impl Settings {
    pub fn load(project: &Path, overrides: &Overrides) -> Result<Self> {
        let user =
            user_folder("XDG_CONFIG_HOME", ".config").map(|folder| Layer::of_folder(&folder)).transpose()?;
        let layers = [Layer::of_environment(overrides), Layer::of_folder(project)?, user.unwrap_or_default()];
        let text =
            |field: fn(&Layer) -> &Option<String>| layers.iter().find_map(|layer| field(layer).clone());

        let namespace = text(|layer| &layer.namespace).unwrap_or_else(|| "default".into());
        wf_proto::check_name("the namespace", &namespace).map_err(Error::Usage)?;
        if layers[2].python.requirements.is_some() {
            return Err(Error::Usage(format!(
                "`[python] requirements` belongs in a project's {SETTINGS_FILE}, not in the user's"
            )));
        }
        let accepts_volatile_redis =
            layers.iter().find_map(|layer| layer.accept_volatile_redis).unwrap_or(false);
        let half = |set, missing| {
            Error::Usage(format!(
                "{set} is set but {missing} is not; set both for a cluster, or neither to run here"
            ))
        };
        let services = match (text(|layer| &layer.amqp_url), text(|layer| &layer.redis_url)) {
            (Some(amqp_url), Some(redis_url)) => {
                Some(Services { amqp_url, redis_url, namespace, accepts_volatile_redis })
            }
            (None, None) => None,
            (Some(_), None) => return Err(half("WF_AMQP_URL", "WF_REDIS_URL")),
            (None, Some(_)) => return Err(half("WF_REDIS_URL", "WF_AMQP_URL")),
        };

        let mut library = Library {
            choices: overrides.choices.clone(),
            is_for_run: overrides.is_for_run,
            ..Library::default()
        };
        library.models.default = text(|layer| &layer.model);
        library.models.embedding = text(|layer| &layer.embedding_model);
        for Layer { models, mcp, connections, config, .. } in layers.iter().rev() {
            library.connections.extend(
                connections.iter().map(|(name, connection)| (name.clone(), connection.get_ref().clone())),
            );
            for (namespace, table) in config {
                library
                    .config
                    .entry(namespace.clone())
                    .or_default()
                    .extend(table.iter().map(|(key, value)| (key.as_str().into(), from_toml(value))));
            }
            models
                .iter()
                .for_each(|(name, model)| library.models.define(name.clone(), model.get_ref().0.clone()));
            library.mcp.extend(mcp.iter().map(|(name, server)| (name.clone(), server.get_ref().clone())));
        }
        let own_folders = [
            user_folder("XDG_CONFIG_HOME", ".config"),
            std::env::home_dir().map(|home| home.join(".claude")),
        ];
        library.agent_folders =
            own_folders.into_iter().flatten().map(|folder| folder.join("agents")).collect();
        model_settings::check_targets(&library.models)
            .map_err(|cause| Error::Usage(format!("{SETTINGS_FILE}: {cause}")))?;
        let slots = Slots::from_fn(|kind| {
            let flag = overrides.slots.iter().rfind(|(of, _)| *of == kind).map(|(_, count)| *count);
            flag.or(layers.iter().find_map(|layer| layer.slots.get(&kind)).map(|count| count.get().into()))
                .unwrap_or_else(|| usual_slots(kind))
        });
        Ok(Self {
            services,
            state_dir: layers
                .iter()
                .find_map(|layer| layer.state_dir.clone())
                .unwrap_or_else(|| project.join(STATE_DIR)),
            python: layers
                .iter()
                .find_map(|layer| layer.python.interpreter.clone())
                .unwrap_or_else(|| "python3".into()),
            slots,
            library,
            cache_dir: user_folder("XDG_CACHE_HOME", ".cache")
                .unwrap_or_else(|| std::env::temp_dir().join("wf")),
            requirements: layers[1].python.requirements.clone(),
            blob_url: text(|layer| &layer.blob_url).map(|url| url.trim_end_matches('/').to_owned()),
        })
    }
}

fn from_toml(value: &toml::Value) -> Value {
    match value {
        toml::Value::String(text) => text.as_str().into(),
        toml::Value::Integer(number) => (*number).into(),
        toml::Value::Float(number) => (*number).into(),
        toml::Value::Boolean(flag) => (*flag).into(),
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => items.iter().map(from_toml).collect(),
        toml::Value::Table(table) => {
            Value::object(table.iter().map(|(key, value)| (&**key, from_toml(value))))
        }
    }
}

/// Tasks mostly wait, on a model or a network, so these are well above the number of cores.
fn usual_slots(kind: SlotKind) -> usize {
    match kind {
        SlotKind::Shell => 16,
        SlotKind::Function | SlotKind::Prompt => 64,
    }
}
