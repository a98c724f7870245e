//! What stands in the way of runs: the store's settings, and processes that are missing.

use std::collections::{BTreeSet, HashMap};

use futures_util::future::try_join_all;
use wf_backend::{Durability, Health, layout, members::Roster};
use wf_proto::{Member, Pool, Role, SlotKind, Value};

use crate::{Client, Error, Result, Settings};

pub struct MemberView {
    pub id: String,
    pub member: Member,
    /// A scheduler's partitions, or the tasks that a worker holds.
    pub load: usize,
}

impl MemberView {
    pub fn to_json(&self) -> Value {
        let Self { id, member, load } = self;
        let own = match &member.role {
            Role::Scheduler => vec![("role", "scheduler".into()), ("partitions", (*load).into())],
            Role::Worker { slots, pools } => vec![
                ("role", "worker".into()),
                ("pools", pools.iter().map(|pool| Value::from(pool.name())).collect()),
                ("slots", Value::object(SlotKind::ALL.map(|kind| (kind.name(), slots[kind].into())))),
                ("running", (*load).into()),
                ("draining", member.is_draining.into()),
            ],
        };
        let shared = [
            ("id", id.as_str().into()),
            ("host", member.host.as_str().into()),
            ("pid", member.pid.into()),
            ("version", member.version.as_str().into()),
            ("started_at", member.started_at.to_string().into()),
        ];
        Value::object(shared.into_iter().chain(own))
    }
}

/// Why no process may use such a store, if that is so.
pub fn store_problem(health: &Health, settings: &Settings) -> Option<String> {
    let (service, accepts_volatile) = (&health.service, settings.services.as_ref()?.accepts_volatile_redis);
    // The `volatile-` policies take only keys that expire, and none of wf's do.
    match &health.eviction {
        _ if health.is_replica => {
            Some(format!("{service} is a replica; give the primary, or its Sentinels, in WF_REDIS_URL"))
        }
        Some(policy) if !policy.starts_with("volatile") => Some(format!(
            "{service} can evict wf's keys under `maxmemory-policy {policy}`; set `maxmemory-policy noeviction`"
        )),
        _ if health.durability == Durability::None && !accepts_volatile => Some(format!(
            "{service} keeps nothing on disk, so its restart would lose every run; set `appendonly yes` and `appendfsync always`, or accept that with WF_ACCEPT_VOLATILE_REDIS=1"
        )),
        _ => None,
    }
}

/// What the cluster lacks to run tasks in `pools`, and the command that supplies it.
pub fn hindrance<'a>(roster: &Roster, pools: impl IntoIterator<Item = &'a Pool>) -> Option<String> {
    let unserved = pools.into_iter().find(|pool| roster.pools().all(|served| served != *pool));
    match unserved {
        _ if roster.schedulers().next().is_none() => {
            Some("the cluster has no scheduler; start `wf scheduler`".into())
        }
        Some(pool) if *pool == Pool::default() => {
            Some("the cluster has no worker in the default pool; start `wf worker`".into())
        }
        Some(pool) => {
            Some(format!("the cluster has no worker in the pool `{pool}`; start `wf worker --pool {pool}`"))
        }
        None => None,
    }
}

impl Client {
    pub async fn insist_on_safe_store(&self, settings: &Settings) -> Result<()> {
        if self.backend.is_embedded() && settings.blob_url.is_none() {
            return Ok(());
        }
        let health = async { Ok(self.backend.store.health().await?) };
        let (health, ()) = tokio::try_join!(health, self.insist_on_same_bucket(settings))?;
        store_problem(&health, settings).map_or(Ok(()), |problem| Err(Error::Usage(problem)))
    }

    pub async fn insist_on_same_bucket(&self, settings: &Settings) -> Result<()> {
        match self.backend.store.get::<String>(&layout::settings(), layout::BUCKET).await? {
            Some(used) if Some(used.as_str()) != settings.blob_url.as_deref() => {
                Err(wf_backend::Error::OtherBucket(used).into())
            }
            _ => Ok(()),
        }
    }

    /// Why tasks in `pools` cannot run now, if they cannot.
    pub async fn hindrance(&self, pools: &[Pool]) -> Result<Option<String>> {
        if self.backend.is_embedded() {
            return Ok(None);
        }
        match self.backend.store.health().await? {
            Health { is_full: true, service, .. } => Ok(Some(wf_backend::Error::Full(service).to_string())),
            _ => Ok(hindrance(&Roster::read(&self.backend.store).await?, pools)),
        }
    }

    /// Those that a cluster's runs have deliveries for.
    pub async fn wanted_pools(&self) -> Result<BTreeSet<Pool>> {
        let runs =
            try_join_all(self.backend.live_runs().await?.iter().map(|id| self.backend.run(id))).await?;
        Ok(runs.into_iter().flatten().flat_map(|(_, state)| state.progress.pools).collect())
    }

    /// Schedulers first, each kind by age.
    pub async fn members(&self) -> Result<Vec<MemberView>> {
        let Roster { members, leases } = Roster::read(&self.backend.store).await?;
        let deliveries =
            try_join_all(self.backend.live_runs().await?.iter().map(|id| self.backend.deliveries(id)))
                .await?;
        let holders = deliveries
            .into_iter()
            .flat_map(|claims| claims.into_values().flatten())
            .map(|claim| claim.worker);
        let mut loads: HashMap<String, usize> = HashMap::new();
        holders.chain(leases.into_values()).for_each(|id| *loads.entry(id).or_default() += 1);
        let mut views: Vec<_> = members
            .into_iter()
            .map(|(id, member)| MemberView { load: loads.remove(&id).unwrap_or(0), id, member })
            .collect();
        views.sort_by_key(|view| (view.member.role != wf_proto::Role::Scheduler, view.member.started_at));
        Ok(views)
    }
}
