//! Giving a topic's room back on purpose.
//!
//! These may take long, so each parses its body first, and lets go of the memory set aside for that.

use axum::Json;
use axum::extract::{Path, State};
use ferrylog::QueueId;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::params::{OfQueue, OfTopic};
use crate::api::{Compacted, Truncate, Truncated};
use crate::server::Context;
use crate::server::posted::Posted;
use crate::server::reply::Reply;

pub(super) fn routes() -> OpenApiRouter<Context> {
    OpenApiRouter::new().routes(routes!(truncate)).routes(routes!(compact))
}

/// Remove a queue's oldest messages
///
/// They go for good, finished or not, and each group counts those that it had not finished as lost.
/// Dead letters stay. A repeat removes nothing more.
#[utoipa::path(post, path = "/v1/topics/{topic}/queues/{queue}/truncate", tag = "topics",
    params(OfQueue), request_body = Truncate,
    responses((status = OK, description = "That is on the disk", body = Truncated)))]
async fn truncate(
    State(context): State<Context>,
    Path(OfQueue { topic, queue }): Path<OfQueue>,
    body: Posted,
) -> Reply<Json<Truncated>> {
    let request = context.run(move |_| body.parse()).await?;
    context.run(move |access| access.truncate(&topic, QueueId(queue), &request)).await.map(Json)
}

/// Compact a topic
///
/// It removes, thins and compresses now all that the store would in the background. The answer may
/// take as long as copying the topic, and the work goes on if the caller hangs up.
#[utoipa::path(post, path = "/v1/topics/{topic}/compact", tag = "topics", params(OfTopic),
    responses((status = OK, description = "It is done", body = Compacted)))]
async fn compact(
    State(context): State<Context>,
    Path(OfTopic { topic }): Path<OfTopic>,
    body: Posted,
) -> Reply<Json<Compacted>> {
    let Compact {} = context.run(move |_| body.parse()).await?;
    context.run(move |access| access.compact(&topic)).await.map(Json)
}

/// It has no fields yet, and must not pass over one such as `dry_run`.
#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Compact {}
