//! `wf doctor`

use std::collections::BTreeSet;

use wf_backend::{Backend, Durability, drivers::Rabbit, members::Roster};
use wf_client::{Client, Error, Result, Services, Settings, hindrance, store_problem};
use wf_proto::{Provider, Value, environment};

use super::Invocation;
use crate::{
    args::Format,
    exit::Exit,
    terminal::{self, count, paint},
};

const OLDEST_PYTHON: &str = "(3, 9)";

#[derive(Default)]
struct Findings {
    /// What was checked, the verdict, and the details.
    all: Vec<(&'static str, &'static str, String)>,
    is_unreachable: bool,
}

impl Findings {
    fn ok(&mut self, check: &'static str, detail: impl Into<String>) {
        self.all.push((check, "ok", detail.into()));
    }

    fn warning(&mut self, check: &'static str, detail: impl Into<String>) {
        self.all.push((check, "warning", detail.into()));
    }

    fn problem(&mut self, check: &'static str, detail: impl Into<String>) {
        self.all.push((check, "problem", detail.into()));
    }

    fn keep<T>(&mut self, check: &'static str, result: Result<T, impl Into<Error>>) -> Option<T> {
        let note = |error: Error| {
            self.is_unreachable |= Exit::of(&error) == Exit::Unreachable;
            self.problem(check, error.to_string());
        };
        result.map_err(Into::into).map_err(note).ok()
    }

    async fn store(&mut self, client: &Client, settings: &Settings) -> Result<()> {
        let health = client.backend.store.health().await?;
        let major: u32 =
            health.version.split('.').next().and_then(|major| major.parse().ok()).unwrap_or(u32::MAX);
        match format!("{}, version {}", health.service, health.version) {
            about if major < 7 && !client.backend.is_embedded() => {
                self.problem("store", about + "; wf needs 7 or later")
            }
            _ if health.is_full => {
                self.problem("store", wf_backend::Error::Full(health.service.clone()).to_string())
            }
            about => self.ok("store", about),
        }
        match (store_problem(&health, settings), health.durability, &health.eviction) {
            (Some(problem), ..) => self.problem("durability", problem),
            (_, Durability::None, _) => {
                self.warning("durability", "nothing is kept on disk, which has been accepted")
            }
            (_, Durability::Delayed, _) => self.warning(
                "durability",
                "a crash may lose the last writes; set `appendonly yes` and `appendfsync always`",
            ),
            (.., Some(policy)) => self.warning(
                "durability",
                format!("`maxmemory-policy {policy}` spares wf's keys, but `noeviction` is safer"),
            ),
            _ => self.ok("durability", "every commit is synced, and nothing is evicted"),
        }
        if self.keep("blobs", client.insist_on_same_bucket(settings).await).is_some() {
            settings.blob_url.iter().for_each(|url| self.ok("blobs", url));
        }
        Ok(())
    }

    async fn processes(&mut self, client: &Client) -> Result<()> {
        let (roster, wanted) = (Roster::read(&client.backend.store).await?, client.wanted_pools().await?);
        let (schedulers, served) = (roster.schedulers().count(), roster.pools().collect::<BTreeSet<_>>());
        match hindrance(&roster, []) {
            Some(lack) => self.problem("schedulers", lack),
            None if Backend::leased_partitions().any(|partition| roster.owner_of(&partition).is_none()) => {
                self.warning(
                    "schedulers",
                    "some runs have no scheduler; if that lasts for 15 s, look at the schedulers' logs",
                )
            }
            None => self.ok("schedulers", count(schedulers, "scheduler")),
        }
        let names = |pools: Vec<&wf_proto::Pool>| {
            pools.iter().map(|pool| format!("`{pool}`")).collect::<Vec<_>>().join(", ")
        };
        match wanted.iter().filter(|pool| !served.contains(pool)).collect::<Vec<_>>() {
            unserved if !unserved.is_empty() => self.problem(
                "workers",
                format!(
                    "tasks wait in pools that have no worker: {}; start `wf worker --pool NAME`",
                    names(unserved)
                ),
            ),
            _ if served.is_empty() => self.problem("workers", "the cluster has no worker; start `wf worker`"),
            _ => self.ok(
                "workers",
                format!(
                    "{} in {}",
                    count(roster.members.len() - schedulers, "worker"),
                    names(served.into_iter().collect())
                ),
            ),
        }
        let own = env!("CARGO_PKG_VERSION");
        match roster.members.values().find(|member| member.version != own) {
            Some(other) => self.warning(
                "versions",
                format!("this is wf {own}, and a process on {} is {}", other.host, other.version),
            ),
            None => self.ok("versions", format!("all processes are wf {own}")),
        }
        Ok(())
    }

    /// In a cluster these matter only where a worker runs.
    fn machine(&mut self, settings: &Settings) {
        let answer = |command: &mut std::process::Command| {
            command
                .output()
                .ok()
                .filter(|output| output.status.success())
                .map(|output| String::from_utf8_lossy(&output.stdout).trim().to_owned())
        };
        let script = format!(
            "import sys; assert sys.version_info >= {OLDEST_PYTHON}; print(sys.version.split()[0], 'at', sys.executable)"
        );
        match answer(std::process::Command::new(&settings.python).args(["-c", &script])) {
            Some(about) => self.ok("python", about),
            None => self.warning(
                "python",
                format!(
                    "`{}` is missing or older than 3.9, so no function runs here; set WF_PYTHON",
                    settings.python.display()
                ),
            ),
        }
        match answer(std::process::Command::new("bash").args(["-c", "echo $BASH_VERSION"])) {
            Some(version) => self.ok("bash", version),
            None => self.warning("bash", "it is not on PATH, so no command runs here"),
        }
        let is_set = |name: &&str| environment::variable(name).is_some_and(|key| !key.trim().is_empty());
        match Provider::APIS.into_iter().filter_map(Provider::key_variable).partition::<Vec<_>, _>(is_set) {
            (set, unset) if set.is_empty() => self
                .warning("keys", format!("neither {} is set, so no prompt runs here", unset.join(" nor "))),
            (set, _) => self.ok("keys", format!("set, but not tried: {}", set.join(", "))),
        }
    }
}

pub async fn doctor(invocation: &Invocation, format: Format) -> Result<Exit> {
    let (settings, mut findings) = (invocation.settings()?, Findings::default());
    let broker = async {
        let Services { amqp_url, namespace, .. } = settings.services.as_ref()?;
        Some(Rabbit::connect(amqp_url, namespace).await)
    };
    let (client, broker) = tokio::join!(invocation.open(&settings), broker);
    match &settings.services {
        Some(services) => {
            findings.ok("mode", format!("a cluster, in the namespace `{}`", services.namespace))
        }
        None => findings.ok("mode", format!("embedded, with its state in {}", settings.state_dir.display())),
    }
    if let Some(broker) = broker.and_then(|broker| findings.keep("broker", broker)) {
        findings.ok("broker", broker.describe().await);
        broker.close().await;
    }
    if let Some(client) = findings.keep("store", client).flatten() {
        let checked = findings.store(&client, &settings).await;
        if findings.keep("store", checked).is_some() && !client.backend.is_embedded() {
            let checked = findings.processes(&client).await;
            findings.keep("store", checked);
        }
    }
    findings.machine(&settings);

    if format.json {
        let entry = |(check, status, detail): &(&str, &str, String)| {
            Value::object([
                ("check", (*check).into()),
                ("status", (*status).into()),
                ("detail", detail.as_str().into()),
            ])
        };
        terminal::print_json(&findings.all.iter().map(entry).collect())?;
    } else {
        let rows: Vec<_> = findings
            .all
            .iter()
            .map(|(check, status, detail)| {
                vec![paint(status).to_string(), (*check).to_owned(), detail.clone()]
            })
            .collect();
        terminal::print(terminal::table(&rows))?;
    }
    Ok(match findings.all.iter().any(|(_, status, _)| *status == "problem") {
        _ if findings.is_unreachable => Exit::Unreachable,
        true => Exit::Failed,
        false => Exit::Done,
    })
}
