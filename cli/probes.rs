//! `/metrics`, `/healthz` and `/readyz`. None of them tells anything of a run, so none asks for a token.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;
use wf_backend::{Backend, Queue, layout};
use wf_client::{Error, Result};
use wf_proto::SlotKind;

const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Probes {
    pub registry: Arc<Registry>,
    pub backend: Backend,
    pub queue: Arc<dyn Queue>,
    pub stopping: CancellationToken,
}

impl Probes {
    pub async fn serve(self, address: SocketAddr) -> Result<()> {
        let listener = tokio::net::TcpListener::bind(address)
            .await
            .map_err(|error| Error::Usage(format!("cannot listen on {address}: {error}")))?;
        tracing::info!("metrics and health are at http://{}", listener.local_addr().unwrap_or(address));
        let routes = Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(ready))
            .route("/metrics", get(metrics));
        tokio::spawn(axum::serve(listener, routes.with_state(self)).into_future());
        Ok(())
    }
}

async fn metrics(State(probes): State<Probes>) -> impl axum::response::IntoResponse {
    let mut text = String::new();
    _ = prometheus_client::encoding::text::encode(&mut text, &probes.registry);
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}

async fn ready(State(Probes { backend, queue, stopping, .. }): State<Probes>) -> (StatusCode, String) {
    let asking = async {
        backend.store.end_of(&layout::revoked()).await.and(queue.depth(&SlotKind::Prompt.into()).await)
    };
    let trouble = match tokio::time::timeout(PATIENCE, asking).await {
        _ if stopping.is_cancelled() => "stopping".to_owned(),
        Ok(Ok(_)) => return (StatusCode::OK, "ok\n".into()),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "a service does not answer".to_owned(),
    };
    (StatusCode::SERVICE_UNAVAILABLE, trouble + "\n")
}
