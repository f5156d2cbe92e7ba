//! How the broker is doing.

use axum::Json;
use axum::extract::State;
use axum::http::HeaderValue;
use axum::response::Response;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::api::envelopes::{Health, Stats};
use crate::server::Context;
use crate::server::reply::{self, Reply};
use crate::service::memory::Buffer;
use crate::{Access, Service};

pub(super) fn routes() -> OpenApiRouter<Context> {
    OpenApiRouter::new().routes(routes!(health)).routes(routes!(metrics)).routes(routes!(stats))
}

/// Whether the broker takes work
///
/// It needs no token. Once the broker is shutting down, the answer is 503.
#[utoipa::path(get, path = "/health", tag = "status", security(()),
    responses((status = OK, description = "It does", body = Health)))]
async fn health(State(context): State<Context>) -> Reply<Json<Health>> {
    context.service.health()?;
    Ok(Json(Health { status: "ok".into() }))
}

/// The figures, for Prometheus
#[utoipa::path(get, path = "/metrics", tag = "status",
    responses((status = OK, description = "In its text format", body = String)))]
async fn metrics(State(context): State<Context>) -> Reply<Response> {
    let make = |service: &Service| {
        let text = service.0.metrics.render(&service.stats()?, service.0.connections.len())?;
        let mut buffer = Buffer::new(&service.0.memory.replies, text.len());
        buffer.push(text.as_bytes())?;
        Ok(reply::of(HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"), buffer))
    };
    context.make_page(make).await
}

/// The figures of every topic, queue and group
#[utoipa::path(get, path = "/v1/stats", tag = "status",
    responses((status = OK, description = "By topic", body = Stats)))]
async fn stats(State(context): State<Context>) -> Reply<Response> {
    context.run_for_page(|access| Ok(Stats { topics: access.stats()? })).await
}
