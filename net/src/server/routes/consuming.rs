//! Receiving messages, and answering for them.

use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use bytes::Bytes;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::OfGroup;
use crate::api::envelopes::{Ack, Extend};
use crate::api::{Answered, Fail, Receive, Received};
use crate::server::Context;
use crate::server::body::parse;
use crate::server::reply::Reply;
use crate::service::Thread;

pub(super) fn routes() -> OpenApiRouter<Context> {
    OpenApiRouter::new()
        .routes(routes!(receive))
        .routes(routes!(ack))
        .routes(routes!(fail))
        .routes(routes!(extend))
}

/// Receive messages
///
/// Each is leased to the caller, who must `ack` or `fail` it in time. Until then nobody gets the
/// next message of its key. Any number of consumers may share the group, which is created if need
/// be.
#[utoipa::path(post, path = "/v1/topics/{topic}/groups/{group}/receive", tag = "consuming",
    params(OfGroup), request_body = Receive,
    responses((status = OK, description = "Messages, or none if none came", body = Received)))]
async fn receive(
    State(context): State<Context>,
    Path(OfGroup { topic, group }): Path<OfGroup>,
    body: Bytes,
) -> Reply<Json<Received>> {
    let mut request: Receive = parse(&body)?;
    match context.service.0.memory.check_room_for_reply() {
        Err(busy) if request.ack.is_empty() => return Err(busy.into()),
        Err(_) => request.limit = Some(0),
        Ok(()) => {}
    }
    Ok(Json(context.service.receive_on(Thread::Another, &topic, &group, request).await?))
}

/// Say that messages are done
#[utoipa::path(post, path = "/v1/topics/{topic}/groups/{group}/ack", tag = "consuming",
    params(OfGroup), request_body = Ack,
    responses((status = OK, description = "All are, but for the expired", body = Answered)))]
async fn ack(
    State(context): State<Context>,
    Path(OfGroup { topic, group }): Path<OfGroup>,
    body: Bytes,
) -> Reply<Json<Answered>> {
    let Ack { leases } = parse(&body)?;
    context.run(move |access| access.ack(&topic, &group, &leases)).await.map(Json)
}

/// Say that attempts have failed
#[utoipa::path(post, path = "/v1/topics/{topic}/groups/{group}/fail", tag = "consuming",
    params(OfGroup), request_body = Fail,
    responses((status = OK, description = "What follows for each", body = Answered)))]
async fn fail(
    State(context): State<Context>,
    Path(OfGroup { topic, group }): Path<OfGroup>,
    body: Bytes,
) -> Reply<Json<Answered>> {
    context.run(move |access| access.fail(&topic, &group, &parse(&body)?)).await.map(Json)
}

/// Keep leases for longer
#[utoipa::path(post, path = "/v1/topics/{topic}/groups/{group}/extend", tag = "consuming",
    params(OfGroup), request_body = Extend,
    responses((status = OK, description = "All are kept, but for the expired", body = Answered)))]
async fn extend(
    State(context): State<Context>,
    Path(OfGroup { topic, group }): Path<OfGroup>,
    body: Bytes,
) -> Reply<Json<Answered>> {
    let Extend { leases, lease_ms } = parse(&body)?;
    let time = Duration::from_millis(lease_ms);
    context.run(move |access| access.extend(&topic, &group, &leases, time)).await.map(Json)
}
