//! `config`, `environment`, `seed`, `run_context` and `mcp_resource`

use wf_proto::{Hash, Object, Value, environment};
use wf_workflow::{kinds::Given, plan::ROOT};

use super::{Done, inputs::Fetch, missing, only};
use crate::{attempt::Attempt, tools::mcp::Server};

/// Every model's API takes one below this.
const SEEDS: u64 = 1 << 31;

pub fn environment(given: &Given, is_optional: bool) -> Done {
    let read = |name: &str| match environment::variable(name) {
        None if !is_optional => {
            missing(format!("{name} is not set where this task runs; `required: false` allows that"))
        }
        value => Ok(Value::from(value)),
    };
    if let Some(name) = given.maybe("var") {
        return read(name);
    }
    let mut names: Vec<String> = given.texts("vars").into_iter().map(str::to_owned).collect();
    if let Some(prefix) = given.maybe("prefix") {
        let all = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        names =
            all.filter(|name| name.starts_with(prefix) && environment::variable(name).is_some()).collect();
        names.sort();
        if names.is_empty() && !is_optional {
            return missing(format!(
                "no variable starts with {prefix} where this task runs; `required: false` allows that"
            ));
        }
    }
    Ok(names.iter().map(|name| Ok((name.as_str().into(), read(name)?))).collect::<Done<Object>>()?.into())
}

impl Attempt<'_> {
    pub(super) fn config(&self, given: &Given) -> Done {
        let (namespace, defaults) = (given.text("namespace"), given.at("defaults"));
        let table = self.plan.config.get(namespace);
        let all = Value::object(
            defaults
                .fields()
                .chain(table.into_iter().flat_map(Value::fields))
                .map(|(name, value)| (&**name, value.clone())),
        );
        let keys = given.texts("keys");
        match keys.iter().find(|key| all.get(key).is_none()) {
            _ if table.is_none() && defaults.is_null() => {
                missing(format!("wf.toml has no `[config.{namespace}]`"))
            }
            Some(key) => missing(format!("`[config.{namespace}]` has no `{key}`")),
            None if keys.is_empty() => Ok(all),
            None => Ok(Value::object(keys.into_iter().map(|key| (key, all.get(key).cloned().into())))),
        }
    }

    pub(super) async fn seed(&self, Fetch { given, key, .. }: &Fetch<'_>) -> Done {
        let drawn = match (given.value("value"), given.text("source")) {
            (Some(value), _) => return Ok(value.clone()),
            (_, "timestamp") => self.now().0.unsigned_abs() / 1_000_000,
            (_, "random") => fastrand::u64(..SEEDS),
            _ => return Ok((Hash::short(self.run.as_str().as_bytes()) % SEEDS).into()),
        };
        self.once(key, async { Ok(drawn.into()) }).await
    }

    pub(super) async fn run_context(&self, Fetch { given, .. }: &Fetch<'_>) -> Done {
        let (graph_id, graph) = self.plan.graph_around(self.delivery.node);
        let (spec, _) =
            self.stored(|| self.worker.backend.run(self.run)).await?.ok_or_else(crate::attempt::stopped)?;
        // A nested workflow is a part of the run that it is in.
        let parent = if graph_id == ROOT { self.run.batch() } else { Some(self.run.clone()) };
        let all = [
            ("run_id", self.run.as_str().into()),
            ("workflow_name", graph.name.as_str().into()),
            ("task_id", self.site.path.into()),
            ("attempt", self.site.attempt.into()),
            ("started_at", spec.created_at.to_string().into()),
            ("parent_run", parent.map(|id| id.to_string()).into()),
            ("trigger", spec.trigger().into()),
        ];
        Ok(only(&given.texts_or("include", &all.each_ref().map(|(name, _)| *name)), all))
    }

    pub(super) async fn mcp_resource(&self, given: &Given) -> Done {
        let starting = Server::start(
            &self.worker.executors,
            self.plan,
            given.text("server"),
            &self.place.work,
            self.log,
        );
        let server = self.in_time(Box::pin(starting)).await??;
        let found = self.in_time(server.read(given.text("uri"))).await;
        server.close().await;
        Ok(found??)
    }
}
