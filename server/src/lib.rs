//! The HTTP API. It knows the client, and nothing of schedulers or workers.

mod access;
mod refusal;
mod runs;

use std::{collections::BTreeMap, convert::Infallible, sync::Arc};

use axum::{
    Router,
    extract::DefaultBodyLimit,
    http::StatusCode,
    middleware,
    routing::{get, post},
    serve::ListenerExt,
};
use tokio::net::TcpListener;
use wf_backend::HELD_FOR;
use wf_client::{Client, Endings, Error, Result, Served};
use wf_proto::limits;

pub use self::access::Token;
use self::refusal::Refusal;

pub struct Server {
    client: Client,
    /// By name.
    workflows: BTreeMap<String, Served>,
    endings: Endings,
}

impl Server {
    pub fn new(client: Client, workflows: impl IntoIterator<Item = Served>) -> Self {
        let workflows = workflows.into_iter().map(|served| (served.plan.name().to_owned(), served)).collect();
        Self { client, workflows, endings: Endings::default() }
    }

    /// Until it is dropped, or the store fails for good.
    pub async fn serve(self, listener: TcpListener, token: Token) -> Result<Infallible> {
        let (cursor, server) = (Endings::start(&self.client).await?, Arc::new(self));
        let routes = Router::new()
            .route("/api/runs", post(runs::submit))
            .route("/api/runs/{id}", get(runs::result))
            .fallback(async || {
                Refusal::new(StatusCode::NOT_FOUND, "there is POST /api/runs, and GET /api/runs/ID")
            })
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
        tokio::select! {
            failed = server.endings.follow(&server.client, cursor) => failed,
            never = holding => never,
            _ = axum::serve(listener.tap_io(|stream| _ = stream.set_nodelay(true)), routes) => {
                Err(Error::Usage("the server's socket has closed".into()))
            }
        }
    }
}
