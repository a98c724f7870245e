//! Which request goes where. openapi.yaml describes them.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension, Router,
    extract::{DefaultBodyLimit, Request},
    http::StatusCode,
    middleware::{self, Next},
    response::Response,
    routing::{get, post},
};
use wf_proto::limits;

use crate::{Gate, Refusal, Server, access, events, inspecting, overview, runs, steering, ui, webhooks};

const ROUTES: &str = "GET /api/openapi.json lists the requests, such as POST /api/runs and GET /api/runs/ID";
const PATIENCE: Duration = Duration::from_secs(120);

/// A client waits out an outage of the store, and a request is not to.
async fn in_time(request: Request, next: Next) -> Result<Response, Refusal> {
    let late = |_| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the store does not answer");
    tokio::time::timeout(PATIENCE, next.run(request)).await.map_err(late)
}

pub fn all(server: Arc<Server>, gate: Arc<Gate>) -> Router {
    let prompt = Router::new()
        .route("/api/openapi.json", get(overview::openapi))
        .route("/api/server", get(overview::server))
        .route("/api/workflows", get(overview::workflows))
        .route("/api/triggers", get(overview::triggers))
        .route("/api/questions", get(overview::questions))
        .route("/api/workers", get(overview::workers))
        .route("/api/queue", get(overview::queue))
        .route("/api/sessions", get(overview::sessions))
        .route("/api/statistics", get(overview::statistics))
        .route("/api/events", get(events::of_all))
        .route("/api/runs", get(overview::runs))
        .route("/api/runs/{id}/status", get(inspecting::status))
        .route("/api/runs/{id}/outline", get(inspecting::outline))
        .route("/api/runs/{id}/values", get(inspecting::values))
        .route("/api/runs/{id}/graph", get(inspecting::graph))
        .route("/api/runs/{id}/task", get(inspecting::task))
        .route("/api/runs/{id}/items", get(inspecting::items))
        .route("/api/runs/{id}/logs", get(inspecting::logs))
        .route("/api/runs/{id}/changesets", get(inspecting::changesets))
        .route("/api/runs/{id}/events", get(events::of_run))
        .route("/api/runs/{id}/cancel", post(steering::cancel))
        .route("/api/runs/{id}/resume", post(steering::resume))
        .route("/api/runs/{id}/answer", post(steering::answer))
        .route("/api/runs/{id}/signal", post(steering::signal));
    let webhooks = Router::new().route("/api/webhooks/{workflow}/{name}", post(webhooks::deliver));
    prompt
        .route_layer(middleware::from_fn(in_time))
        .route("/api/runs", post(runs::submit))
        .route("/api/runs/{id}", get(runs::result))
        .fallback(async || Refusal::new(StatusCode::NOT_FOUND, ROUTES))
        .layer(middleware::from_fn_with_state(gate.clone(), access::require_token))
        .merge(webhooks.route_layer(middleware::from_fn(in_time)).route_layer(Extension(gate.clone())))
        .merge(ui::routes())
        .route("/readyz", get(async || "ready\n"))
        .method_not_allowed_fallback(async || Refusal::new(StatusCode::METHOD_NOT_ALLOWED, ROUTES))
        .layer(DefaultBodyLimit::max(limits::REQUEST_BYTES.get()))
        .layer(middleware::from_fn_with_state(gate, access::refuse_strangers))
        .with_state(server)
}
