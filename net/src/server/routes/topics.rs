//! Topics and their settings.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::params::OfTopic;
use crate::api::envelopes::Topics;
use crate::api::parcels::Route;
use crate::api::{TopicInfo, TopicSettings, TopicStats};
use crate::server::Context;
use crate::server::posted::Posted;
use crate::server::reply::Reply;
use crate::{Access, Code, Error};

pub(super) fn routes() -> OpenApiRouter<Context> {
    OpenApiRouter::new()
        .routes(routes!(list_topics))
        .routes(routes!(get_topic, create_topic, change_topic, delete_topic))
        .routes(routes!(topic_stats))
        .routes(routes!(route))
}

/// Every topic, with its settings
#[utoipa::path(get, path = "/v1/topics", tag = "topics",
    responses((status = OK, description = "By name", body = Topics)))]
async fn list_topics(State(context): State<Context>) -> Reply<Response> {
    context.run_for_page(|access| Ok(Topics { topics: access.topics()? })).await
}

/// A topic's settings
#[utoipa::path(get, path = "/v1/topics/{topic}", tag = "topics", params(OfTopic),
    responses((status = OK, description = "The topic", body = TopicInfo)))]
async fn get_topic(
    State(context): State<Context>,
    Path(OfTopic { topic }): Path<OfTopic>,
) -> Reply<Json<TopicInfo>> {
    context.run(move |access| access.topic(&topic)).await.map(Json)
}

/// Create a topic
///
/// If it exists, this succeeds only if it has the settings given, and is otherwise a `conflict`.
#[utoipa::path(put, path = "/v1/topics/{topic}", tag = "topics", params(OfTopic),
    request_body = TopicSettings,
    responses((status = OK, description = "The topic", body = TopicInfo)))]
async fn create_topic(
    State(context): State<Context>,
    Path(OfTopic { topic }): Path<OfTopic>,
    body: Posted,
) -> Reply<Json<TopicInfo>> {
    let create = move |access: &dyn Access| {
        let settings: TopicSettings = body.parse()?;
        let found = access.topic_or_create(&topic, &settings)?;
        if settings.apply_to(found.options).ok() != Some(found.options) {
            let refusal = format!("topic {topic:?} exists with other settings");
            return Err(Error::new(Code::Conflict, refusal));
        }
        Ok(Json(found))
    };
    context.run(create).await
}

/// Change a topic's settings
///
/// Those that are not given stay as they are. The number of queues cannot change.
#[utoipa::path(patch, path = "/v1/topics/{topic}", tag = "topics", params(OfTopic),
    request_body = TopicSettings,
    responses((status = OK, description = "The topic", body = TopicInfo)))]
async fn change_topic(
    State(context): State<Context>,
    Path(OfTopic { topic }): Path<OfTopic>,
    body: Posted,
) -> Reply<Json<TopicInfo>> {
    context.run(move |access| access.change_topic(&topic, &body.parse()?)).await.map(Json)
}

/// Delete a topic with its messages and groups
///
/// It is refused while one of them has consumers.
#[utoipa::path(delete, path = "/v1/topics/{topic}", tag = "topics", params(OfTopic),
    responses((status = NO_CONTENT, description = "It is gone")))]
async fn delete_topic(
    State(context): State<Context>,
    Path(OfTopic { topic }): Path<OfTopic>,
) -> Reply<StatusCode> {
    context.run(move |access| access.delete_topic(&topic)).await.map(|()| StatusCode::NO_CONTENT)
}

/// The figures of a topic, its queues and its groups
#[utoipa::path(get, path = "/v1/topics/{topic}/stats", tag = "topics", params(OfTopic),
    responses((status = OK, description = "The figures", body = TopicStats)))]
async fn topic_stats(
    State(context): State<Context>,
    Path(OfTopic { topic }): Path<OfTopic>,
) -> Reply<Response> {
    context.run_for_page(move |access| access.topic_stats(&topic)).await
}

/// A topic's route
#[utoipa::path(get, path = "/v1/topics/{topic}/route", tag = "topics", params(OfTopic),
    responses((status = OK, description = "Its queues on this broker", body = Route)))]
async fn route(
    State(context): State<Context>,
    Path(OfTopic { topic }): Path<OfTopic>,
) -> Reply<Json<Route>> {
    let broker = context.service.0.name.clone();
    let TopicInfo { name, options } = context.run(move |access| access.topic(&topic)).await?;
    Ok(Json(Route { topic: name, broker, queues: options.get_queues() }))
}
