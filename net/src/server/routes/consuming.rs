//! Receiving messages, and answering for them.

use std::time::Duration;

use axum::Json;
use axum::extract::{Path, State};
use axum::response::Response;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::params::OfGroup;
use crate::Access;
use crate::api::envelopes::{Ack, Extend};
use crate::api::{Answered, Fail, Receive, Received};
use crate::server::posted::Posted;
use crate::server::reply::Reply;
use crate::server::{Context, leased};
use crate::service::{Receiving, Thread};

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
    body: Posted,
) -> Reply<Response> {
    let mut request: Receive = body.parse()?;
    let (service, has_acked) = (&context.service, !request.ack.is_empty());
    request.limit = request.limit.map(|limit| limit.min(leased::room_for_messages(&service.0)));
    let receiving = Receiving::new(service.0.clone(), request);
    let received = receiving.run(Thread::Another, &topic, &group, body).await?;
    leased::reply(&context, topic, group, received, has_acked).await
}

/// Say that messages are done
///
/// A lease's `sends` are stored in one commit with its completion, so they are stored exactly once.
/// The answer then comes once they are on the disk. It does not wait for room in a full topic.
#[utoipa::path(post, path = "/v1/topics/{topic}/groups/{group}/ack", tag = "consuming",
    params(OfGroup), request_body = Ack,
    responses((status = OK, description = "All are, but for the expired and the refused", body = Answered)))]
async fn ack(
    State(context): State<Context>,
    Path(OfGroup { topic, group }): Path<OfGroup>,
    body: Posted,
) -> Reply<Json<Answered>> {
    let ack = move |access: &dyn Access| {
        let Ack { leases, sends } = body.parse()?;
        access.ack_and_send(&topic, &group, &leases, &sends)
    };
    context.run(ack).await.map(Json)
}

/// Say that attempts have failed
#[utoipa::path(post, path = "/v1/topics/{topic}/groups/{group}/fail", tag = "consuming",
    params(OfGroup), request_body = Fail,
    responses((status = OK, description = "What follows for each", body = Answered)))]
async fn fail(
    State(context): State<Context>,
    Path(OfGroup { topic, group }): Path<OfGroup>,
    body: Posted,
) -> Reply<Json<Answered>> {
    context.run(move |access| access.fail(&topic, &group, &body.parse()?)).await.map(Json)
}

/// Keep leases for longer
#[utoipa::path(post, path = "/v1/topics/{topic}/groups/{group}/extend", tag = "consuming",
    params(OfGroup), request_body = Extend,
    responses((status = OK, description = "All are kept, but for the expired", body = Answered)))]
async fn extend(
    State(context): State<Context>,
    Path(OfGroup { topic, group }): Path<OfGroup>,
    body: Posted,
) -> Reply<Json<Answered>> {
    let extend = move |access: &dyn Access| {
        let Extend { leases, lease_ms } = body.parse()?;
        access.extend(&topic, &group, &leases, Duration::from_millis(lease_ms))
    };
    context.run(extend).await.map(Json)
}
