//! How the broker is doing.

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::Access;
use crate::api::envelopes::{Health, Stats};
use crate::runtime::blocking;
use crate::server::Context;
use crate::server::reply::Reply;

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
async fn metrics(State(context): State<Context>) -> Reply<impl IntoResponse> {
    let text = blocking(move || crate::service::metrics::render(&context.service)).await?;
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}

/// The figures of every topic, queue and group
#[utoipa::path(get, path = "/v1/stats", tag = "status",
    responses((status = OK, description = "By topic", body = Stats)))]
async fn stats(State(context): State<Context>) -> Reply<Json<Stats>> {
    Ok(Json(Stats { topics: context.run(|access| access.stats()).await? }))
}
