//! `wf scheduler` and `wf worker`

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use wf_backend::drivers::Rabbit;
use wf_client::{Client, Error, Result, Settings};
use wf_proto::SlotKind;
use wf_worker::Shutdown;

use super::Invocation;
use crate::{
    engine::{self, Engine},
    exit::Exit,
    signals::StopSignals,
};

async fn connect(invocation: &Invocation, role: &str) -> Result<(Settings, Client, Arc<Rabbit>)> {
    let settings = invocation.settings()?;
    let services = settings.services.as_ref().ok_or_else(|| {
        Error::Usage(format!("a {role} is part of a cluster: set WF_AMQP_URL and WF_REDIS_URL; without them, `wf run` needs no {role}"))
    })?;
    let broker = async { Ok(Rabbit::connect(&services.amqp_url, &services.namespace).await?) };
    let (client, broker) = tokio::try_join!(Client::connect(&settings, invocation.tracer.clone()), broker)?;
    tracing::info!("{role} {} is up in the namespace `{}`", env!("CARGO_PKG_VERSION"), services.namespace);
    Ok((settings, client, Arc::new(broker)))
}

pub async fn scheduler(invocation: &Invocation) -> Result<Exit> {
    let (_, client, broker) = connect(invocation, "scheduler").await?;
    let (stop, mut signals) = (CancellationToken::new(), StopSignals::listen()?);
    let stopping = async {
        signals.next().await;
        stop.cancel();
        signals.next().await;
    };
    tokio::select! {
        ended = engine::scheduler(&client, broker).run_in_cluster(stop.clone()) => ended?,
        () = stopping => return Ok(Exit::Interrupted),
    }
    Ok(Exit::Done)
}

pub async fn worker(invocation: &Invocation) -> Result<Exit> {
    let (settings, client, broker) = connect(invocation, "worker").await?;
    tracing::info!(
        "slots: {}",
        SlotKind::ALL.map(|kind| format!("{}={}", kind.name(), settings.slots[kind])).join(", ")
    );
    let (shutdown, mut signals, engine) =
        (Shutdown::default(), StopSignals::listen()?, Engine::new(&settings));
    let stopping = async {
        signals.next().await;
        tracing::info!("finishing the running tasks; another signal kills them, and they then run elsewhere");
        shutdown.drain.cancel();
        signals.next().await;
        shutdown.kill.cancel();
        signals.next().await;
    };
    tokio::select! {
        ended = engine.worker(&client, broker).run_in_cluster(shutdown.clone()) => ended?,
        () = stopping => return Ok(Exit::Interrupted),
    }
    engine.close().await;
    Ok(Exit::Done)
}
