//! Dead letters.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::response::Response;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::params::OfGroup;
use crate::api::{Changed, LetterFilter, LetterPage, LetterQuery};
use crate::server::Context;
use crate::server::posted::Posted;
use crate::server::reply::Reply;
use crate::{Code, Error};

pub(super) fn routes() -> OpenApiRouter<Context> {
    OpenApiRouter::new()
        .routes(routes!(dead_letters))
        .routes(routes!(redrive))
        .routes(routes!(purge))
}

/// List a group's dead letters
#[utoipa::path(get, path = "/v1/topics/{topic}/groups/{group}/dead", tag = "dead letters",
    params(OfGroup, LetterQuery),
    responses((status = OK, description = "The next part", body = LetterPage)))]
async fn dead_letters(
    State(context): State<Context>,
    Path(OfGroup { topic, group }): Path<OfGroup>,
    Query(query): Query<LetterQuery>,
) -> Reply<Response> {
    context.run_for_page(move |access| access.dead_letters(&topic, &group, &query)).await
}

/// Have dead letters delivered again
///
/// They go to this group alone, keep their ids, and start their attempts afresh.
#[utoipa::path(post, path = "/v1/topics/{topic}/groups/{group}/dead/redrive", tag = "dead letters",
    params(OfGroup), request_body = LetterFilter,
    responses((status = OK, description = "That is on the disk", body = Changed)))]
async fn redrive(
    State(context): State<Context>,
    Path(OfGroup { topic, group }): Path<OfGroup>,
    body: Posted,
) -> Reply<Json<Changed>> {
    context.run(move |access| access.redrive(&topic, &group, &body.parse()?)).await.map(Json)
}

/// Delete dead letters
///
/// The messages that they held back go on. Unlike others, this request must have a body.
#[utoipa::path(post, path = "/v1/topics/{topic}/groups/{group}/dead/purge", tag = "dead letters",
    params(OfGroup), request_body = LetterFilter,
    responses((status = OK, description = "That is on the disk", body = Changed)))]
async fn purge(
    State(context): State<Context>,
    Path(OfGroup { topic, group }): Path<OfGroup>,
    body: Posted,
) -> Reply<Json<Changed>> {
    if body.is_blank() {
        let refusal = "say which letters to delete; `{}` is all of them";
        return Err(Error::new(Code::Invalid, refusal).into());
    }
    context.run(move |access| access.purge(&topic, &group, &body.parse()?)).await.map(Json)
}
