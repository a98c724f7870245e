//! The HTTP API, the web UI and the MCP server. They know the client, and nothing of schedulers or workers.

mod access;
mod events;
mod inspecting;
pub mod mcp;
mod overview;
mod refusal;
mod request;
mod routes;
mod runs;
mod steering;
mod ui;
mod webhooks;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use axum::serve::ListenerExt;
use futures_util::future::{join_all, try_join_all};
use tokio::{
    net::TcpListener,
    sync::{Mutex, broadcast, mpsc},
};
use tokio_util::sync::CancellationToken;
use wf_backend::HELD_FOR;
use wf_client::{Armed, Catalog, Client, Endings, Overrides, Result, Served, Settings};

use self::refusal::Refusal;
pub use self::{
    access::{Gate, Token},
    steering::Orphan,
};

/// How long the requests under way have to be answered, once the server is told to stop.
const STOP_GRACE: Duration = Duration::from_secs(2);

/// What a server is started with.
pub struct Setup {
    pub client: Client,
    pub root: PathBuf,
    pub settings: Settings,
    /// For a workflow that is read again.
    pub overrides: Overrides,
    /// A trace's id follows it.
    pub trace_url: String,
    /// Takes the embedded runs that were sent a command, and have no process to apply it.
    pub orphans: mpsc::UnboundedSender<Orphan>,
}

pub struct Server {
    client: Client,
    setup: Setup,
    /// By name.
    workflows: BTreeMap<String, Arc<Served>>,
    triggers: Vec<Armed>,
    endings: Endings,
    /// It is filled when a request first needs it.
    catalog: Mutex<Catalog>,
    /// The summaries of the runs that a refresh of the catalog has found changed, as JSON.
    news: broadcast::Sender<Arc<[String]>>,
    /// Ends every wait.
    stopping: CancellationToken,
}

impl Server {
    pub async fn new(setup: Setup, workflows: impl IntoIterator<Item = Served>) -> Result<Self> {
        let named = |served: Served| (served.plan.name().to_owned(), Arc::new(served));
        let workflows: BTreeMap<_, _> = workflows.into_iter().map(named).collect();
        let triggers: Vec<Armed> = workflows.values().flat_map(Armed::all_of).collect();
        triggers.iter().try_for_each(webhooks::check_key)?;
        try_join_all(triggers.iter().map(Armed::prime)).await?;
        Ok(Self {
            client: setup.client.clone(),
            setup,
            workflows,
            triggers,
            endings: Endings::default(),
            catalog: Mutex::default(),
            news: broadcast::Sender::new(64),
            stopping: CancellationToken::new(),
        })
    }

    /// Until `stop` is done, or the store fails for good.
    pub async fn serve(self, listener: TcpListener, gate: Gate, stop: impl Future) -> Result<()> {
        let (cursor, server) = (Endings::start(&self.client).await?, Arc::new(self));
        let holding = async {
            loop {
                tokio::time::sleep(HELD_FOR / 8).await;
                for served in server.workflows.values() {
                    // The next submit reports it.
                    _ = served.hold().await;
                }
            }
        };
        let tending = async {
            let firing =
                join_all(server.triggers.iter().map(|armed| armed.keep_firing(&server.setup.overrides)));
            let firing = server.stopping.run_until_cancelled(firing);
            tokio::join!(
                firing,
                join_all(server.workflows.values().map(|served| served.tend())),
                server.look_for_news()
            );
            std::future::pending().await
        };
        let stopping = async {
            stop.await;
            server.stopping.cancel();
            tokio::time::sleep(STOP_GRACE).await;
        };
        // A bare router would be built again for each connection.
        let routes = routes::all(server.clone(), Arc::new(gate)).into_make_service();
        let answering = axum::serve(listener.tap_io(|stream| _ = stream.set_nodelay(true)), routes)
            .with_graceful_shutdown(server.stopping.clone().cancelled_owned());
        tokio::select! {
            failed = server.endings.follow(&server.client, cursor) => failed.map(|never| match never {}),
            never = holding => never,
            never = tending => never,
            _ = answering => Ok(()),
            () = stopping => Ok(()),
        }
    }
}
