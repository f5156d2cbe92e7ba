//! Watching, tuning, moving and deleting a group.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::params::OfGroup;
use crate::Access;
use crate::api::envelopes::Seek;
use crate::api::{GroupSettings, GroupStats, Live};
use crate::server::Context;
use crate::server::posted::Posted;
use crate::server::reply::Reply;

pub(super) fn routes() -> OpenApiRouter<Context> {
    OpenApiRouter::new()
        .routes(routes!(group_stats, delete_group))
        .routes(routes!(live))
        .routes(routes!(override_settings))
        .routes(routes!(seek))
}

/// A group's figures
#[utoipa::path(get, path = "/v1/topics/{topic}/groups/{group}", tag = "groups", params(OfGroup),
    responses((status = OK, description = "The figures", body = GroupStats)))]
async fn group_stats(
    State(context): State<Context>,
    Path(OfGroup { topic, group }): Path<OfGroup>,
) -> Reply<Response> {
    context.run_for_page(move |access| access.group_stats(&topic, &group)).await
}

/// Delete a group with its progress and its dead letters
///
/// It is refused while the group has consumers.
#[utoipa::path(delete, path = "/v1/topics/{topic}/groups/{group}", tag = "groups", params(OfGroup),
    responses((status = NO_CONTENT, description = "It is gone")))]
async fn delete_group(
    State(context): State<Context>,
    Path(OfGroup { topic, group }): Path<OfGroup>,
) -> Reply<StatusCode> {
    context.run(move |access| access.delete_group(&topic, &group)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// A group's live settings, and how it is being consumed
#[utoipa::path(get, path = "/v1/topics/{topic}/groups/{group}/live", tag = "groups",
    params(OfGroup), responses((status = OK, description = "As it is now", body = Live)))]
async fn live(
    State(context): State<Context>,
    Path(OfGroup { topic, group }): Path<OfGroup>,
) -> Reply<Response> {
    context.run_for_page(move |access| access.live(&topic, &group)).await
}

/// Set a group's live settings
///
/// They replace any that were set before, win over those of consumers and of the broker's file, and
/// last until the broker ends. `{}` takes them all back.
#[utoipa::path(put, path = "/v1/topics/{topic}/groups/{group}/settings", tag = "groups",
    params(OfGroup), request_body = GroupSettings,
    responses((status = NO_CONTENT, description = "They are in force")))]
async fn override_settings(
    State(context): State<Context>,
    Path(OfGroup { topic, group }): Path<OfGroup>,
    body: Posted,
) -> Reply<StatusCode> {
    let set = move |access: &dyn Access| access.override_settings(&topic, &group, &body.parse()?);
    context.run(set).await.map(|()| StatusCode::NO_CONTENT)
}

/// Move a group
///
/// All before the position is then done, and all from there on is delivered afresh. It is refused
/// while the group has consumers.
#[utoipa::path(post, path = "/v1/topics/{topic}/groups/{group}/seek", tag = "groups",
    params(OfGroup), request_body = Seek,
    responses((status = OK, description = "Its figures afterwards", body = GroupStats)))]
async fn seek(
    State(context): State<Context>,
    Path(OfGroup { topic, group }): Path<OfGroup>,
    body: Posted,
) -> Reply<Json<GroupStats>> {
    context.run(move |access| access.seek(&topic, &group, body.parse::<Seek>()?.to)).await.map(Json)
}
