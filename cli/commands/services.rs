//! `wf scheduler` and `wf worker`

use std::sync::Arc;

use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;
use wf_backend::{Durability, drivers::Rabbit};
use wf_client::{Client, Error, Result, Settings};
use wf_proto::{Pool, SlotKind, measure::Meter};
use wf_worker::Shutdown;

use super::Invocation;
use crate::{
    args::ServiceArgs,
    engine::{self, Engine},
    exit::Exit,
    metrics,
    probes::Probes,
    signals::StopSignals,
};

async fn connect(invocation: &Invocation, role: &str) -> Result<(Settings, Client, Rabbit)> {
    let settings = invocation.settings()?;
    let services = settings.services.as_ref().ok_or_else(|| {
        Error::Usage(format!("a {role} is part of a cluster: set WF_AMQP_URL and WF_REDIS_URL; without them, `wf run` needs no {role}"))
    })?;
    let broker = async { Ok(Rabbit::connect(&services.amqp_url, &services.namespace).await?) };
    let (client, broker) =
        tokio::try_join!(Client::connect_node(&settings, invocation.tracer.clone()), broker)?;
    client.insist_on_safe_store(&settings).await?;
    if client.backend.store.health().await?.durability == Durability::Delayed {
        tracing::warn!(
            "Redis is not known to sync every write, so a crash of it may repeat or lose the last tasks and runs"
        );
    }
    tracing::info!("{role} {} is up in the namespace `{}`", env!("CARGO_PKG_VERSION"), services.namespace);
    Ok((settings, client, broker))
}

/// The meter is off unless something is there to read it.
async fn listen(
    service: &ServiceArgs,
    (meter, registry): (Meter, Arc<Registry>),
    client: &Client,
    queue: Arc<Rabbit>,
    stopping: &CancellationToken,
) -> Result<Meter> {
    let Some(address) = service.listen else { return Ok(Meter::default()) };
    Probes { registry, backend: client.backend.clone(), queue, stopping: stopping.clone() }
        .serve(address)
        .await
        .map(|()| meter)
}

pub async fn scheduler(invocation: &Invocation, service: &ServiceArgs) -> Result<Exit> {
    let (_, client, broker) = connect(invocation, "scheduler").await?;
    let (stop, mut signals) = (CancellationToken::new(), StopSignals::listen()?);
    let broker = Arc::new(broker);
    let meter = listen(service, metrics::of_scheduler(), &client, broker.clone(), &stop).await?;
    let stopping = async {
        signals.next().await;
        stop.cancel();
        signals.next().await;
    };
    tokio::select! {
        ended = engine::scheduler(&client, broker, meter).run_in_cluster(stop.clone()) => ended?,
        () = stopping => return Ok(Exit::Interrupted),
    }
    Ok(Exit::Done)
}

pub async fn worker(invocation: &Invocation, mut pools: Vec<Pool>, service: &ServiceArgs) -> Result<Exit> {
    let (settings, client, broker) = connect(invocation, "worker").await?;
    let broker = Arc::new(broker.with_announcements().await?);
    pools.sort();
    pools.dedup();
    tracing::info!(
        "pools: {}; slots: {}",
        pools.iter().map(Pool::name).collect::<Vec<_>>().join(", "),
        SlotKind::ALL.map(|kind| format!("{}={}", kind.name(), settings.slots[kind])).join(", ")
    );
    let (shutdown, mut signals, engine) =
        (Shutdown::default(), StopSignals::listen()?, Engine::in_pools(&settings, pools));
    let meter =
        listen(service, metrics::of_worker(settings.slots), &client, broker.clone(), &shutdown.drain).await?;
    let stopping = async {
        signals.next().await;
        tracing::info!("finishing the running tasks; another signal kills them, and they then run elsewhere");
        shutdown.drain.cancel();
        signals.next().await;
        shutdown.kill.cancel();
        signals.next().await;
    };
    tokio::select! {
        ended = engine.worker(&client, broker.clone(), meter).run_in_cluster(shutdown.clone()) => ended?,
        () = stopping => return Ok(Exit::Interrupted),
    }
    tokio::join!(engine.close(), broker.flush());
    Ok(Exit::Done)
}
