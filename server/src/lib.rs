//! The HTTP API. It knows the client, and nothing of schedulers or workers.

mod access;
mod refusal;
mod runs;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::DefaultBodyLimit,
    http::StatusCode,
    middleware,
    routing::{get, post},
    serve::ListenerExt,
};
use futures_util::future::join_all;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use wf_backend::HELD_FOR;
use wf_client::{Client, Endings, Result, Served};
use wf_proto::limits;

pub use self::access::Token;
use self::refusal::Refusal;

/// How long the requests under way have to be answered, once the server is told to stop.
const STOP_GRACE: Duration = Duration::from_secs(2);
const ROUTES: &str = "there is POST /api/runs, and GET /api/runs/ID";

pub struct Server {
    client: Client,
    /// By name.
    workflows: BTreeMap<String, Served>,
    endings: Endings,
    /// Ends every wait.
    stopping: CancellationToken,
}

impl Server {
    pub fn new(client: Client, workflows: impl IntoIterator<Item = Served>) -> Self {
        let workflows = workflows.into_iter().map(|served| (served.plan.name().to_owned(), served)).collect();
        Self { client, workflows, endings: Endings::default(), stopping: CancellationToken::new() }
    }

    /// Until `stop` is done, or the store fails for good.
    pub async fn serve(self, listener: TcpListener, token: Token, stop: impl Future) -> Result<()> {
        let (cursor, server) = (Endings::start(&self.client).await?, Arc::new(self));
        let routes = Router::new()
            .route("/api/runs", post(runs::submit))
            .route("/api/runs/{id}", get(runs::result))
            .fallback(async || Refusal::new(StatusCode::NOT_FOUND, ROUTES))
            .method_not_allowed_fallback(async || Refusal::new(StatusCode::METHOD_NOT_ALLOWED, ROUTES))
            .layer(DefaultBodyLimit::max(limits::REQUEST_BYTES.get()))
            .layer(middleware::from_fn_with_state(token, access::require))
            .with_state(server.clone());
        let holding = async {
            loop {
                tokio::time::sleep(HELD_FOR / 8).await;
                for served in server.workflows.values() {
                    // The next submit reports it.
                    _ = served.hold().await;
                }
            }
        };
        let stopping = async {
            stop.await;
            server.stopping.cancel();
            tokio::time::sleep(STOP_GRACE).await;
        };
        let answering = axum::serve(listener.tap_io(|stream| _ = stream.set_nodelay(true)), routes)
            .with_graceful_shutdown(server.stopping.clone().cancelled_owned());
        tokio::select! {
            failed = server.endings.follow(&server.client, cursor) => failed.map(|never| match never {}),
            never = holding => never,
            _ = join_all(server.workflows.values().map(|served| served.tend())) => Ok(()),
            _ = answering => Ok(()),
            () = stopping => Ok(()),
        }
    }
}
