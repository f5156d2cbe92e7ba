//! Sending and reading.

use std::mem;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use ferrylog::{Durability, Message, MessageId, QueueId};
use serde::Deserialize;
use serde_with::{As, DisplayFromStr};
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::params::{OfQueue, OfTopic};
use crate::Result;
use crate::api::envelopes::{Queues, Receipts};
use crate::api::parcels::{Answers, Call};
use crate::api::text::Text;
use crate::api::{Growth, MessageJson, Page, ReadQuery, Receipt, SendBatch, SendTransaction};
use crate::runtime::blocking;
use crate::server::Context;
use crate::server::posted::Posted;
use crate::server::reply::{self, Reply};
use crate::service::{Core, RoomWait, try_transaction};

/// What a parsed message and its receipt take, besides its content.
const BYTES_A_MESSAGE: usize = 256;

pub(super) fn routes() -> OpenApiRouter<Context> {
    OpenApiRouter::new()
        .routes(routes!(send_one))
        .routes(routes!(send_many))
        .routes(routes!(send_parcels))
        .routes(routes!(send_transaction))
        .routes(routes!(sync))
        .routes(routes!(queues))
        .routes(routes!(message))
        .routes(routes!(read))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Labels {
    /// Messages with the same key are delivered in order.
    key: Option<String>,
    /// A label that groups can filter by.
    tag: Option<String>,
    /// Makes it safe to send again, within the topic's window.
    dedup_id: Option<String>,
    /// Deliver it this much later.
    #[serde(with = "As::<Option<Text>>")]
    #[param(value_type = Option<String>, example = "5s")]
    delay: Option<Duration>,
    /// Answer only once it is on the disk, even if the topic does not ask for that.
    sync: Option<bool>,
    /// Its queue, whatever its key.
    queue: Option<u32>,
}

/// Send one message
///
/// The request's body is the message's, byte for byte. A missing topic is created.
#[utoipa::path(post, path = "/v1/topics/{topic}/messages", tag = "messages",
    params(OfTopic, Labels),
    request_body(content = Option<String>, content_type = "application/octet-stream"),
    responses((status = OK, description = "It is stored", body = Receipt)))]
async fn send_one(
    State(context): State<Context>,
    Path(OfTopic { topic }): Path<OfTopic>,
    Query(Labels { key, tag, dedup_id, delay, sync, queue }): Query<Labels>,
    body: Bytes,
) -> Reply<Json<Receipt>> {
    let [key, tag, dedup_id] = [key, tag, dedup_id].map(Option::unwrap_or_default);
    let durability = if sync == Some(true) { Durability::Sync } else { Durability::Interval };
    let message = Message::new(body).key(key).tag(tag).dedup_id(dedup_id).durability(durability);
    let message = delay.into_iter().fold(message, Message::delay);
    Ok(Json(context.service.0.send_one(&topic, queue.map(QueueId), message).await?))
}

/// Send many messages
///
/// They are stored in order, up to one that is refused. The error then has the `receipts` of those
/// before it. A missing topic is created.
#[utoipa::path(post, path = "/v1/topics/{topic}/batch", tag = "messages", params(OfTopic),
    request_body = SendBatch,
    responses((status = OK, description = "All are stored", body = Receipts)))]
async fn send_many(
    State(context): State<Context>,
    Path(OfTopic { topic }): Path<OfTopic>,
    body: Posted,
) -> Reply<Response> {
    let (mut parsed, mut stored): (Option<SendBatch>, Vec<Receipt>) = (None, Vec::new());
    let name = topic.clone();
    let send = move |core: &Core, body: &mut Posted, wait: &mut RoomWait| {
        let batch = parsed.take().map_or_else(|| body.parse(), Ok)?;
        let step = core.try_send(&topic, &batch, &mut stored, wait)?;
        // Otherwise it is freed here, rather than on one of tokio's threads.
        if step.is_none() {
            let ends = batch.marks.iter().flat_map(|marks| marks.resent_since.as_deref());
            let messages = batch.messages.iter().map(|one| one.stored_bytes() + BYTES_A_MESSAGE);
            let bytes = messages.chain(ends.map(size_of_val)).sum();
            body.exchange_for(bytes).map_err(|busy| busy.after(mem::take(&mut stored)))?;
            parsed = Some(batch);
        }
        Ok(step.map(|receipts| Json(Receipts { receipts }).into_response()))
    };
    run_send(&context, &name, body, send).await
}

/// Send as a producer that retries
///
/// A parcel that comes again is not stored again, and a call that has been overtaken is refused.
#[utoipa::path(post, path = "/v1/topics/{topic}/parcels", tag = "messages", params(OfTopic),
    request_body = Call,
    responses((status = OK, description = "What became of them", body = Answers)))]
async fn send_parcels(
    State(context): State<Context>,
    Path(OfTopic { topic }): Path<OfTopic>,
    body: Posted,
) -> Reply<Response> {
    let name = topic.clone();
    let send = move |core: &Core, body: &mut Posted, wait: &mut RoomWait| {
        let step = core.try_parcels(&topic, body.parse()?, wait)?;
        Ok(step.map(|answers| Json(Answers { answers }).into_response()))
    };
    run_send(&context, &name, body, send).await
}

/// Send to several topics, all or nothing
///
/// The answer comes once all are on the disk, whatever their topics ask for. Missing topics are
/// created.
#[utoipa::path(post, path = "/v1/transactions", tag = "messages", request_body = SendTransaction,
    responses((status = OK, description = "All are stored", body = Receipts)))]
async fn send_transaction(State(context): State<Context>, body: Posted) -> Reply<Response> {
    let send = |core: &Core, body: &mut Posted, wait: &mut RoomWait| {
        let step = try_transaction(core, body.parse()?, wait)?;
        Ok(step.map(|receipts| Json(Receipts { receipts }).into_response()))
    };
    // Only a refusal says which topic it waits for.
    run_send(&context, "", body, send).await
}

/// Tries a send on a thread that may block. It has no thread and no permit between its tries.
async fn run_send(
    context: &Context,
    topic: &str,
    mut body: Posted,
    mut try_once: impl FnMut(&Core, &mut Posted, &mut RoomWait) -> Result<Option<Response>>
    + Send
    + 'static,
) -> Reply<Response> {
    let mut wait = context.service.0.room_wait(topic, body.size());
    loop {
        let core = context.service.0.clone();
        let work = move || Ok((try_once(&core, &mut body, &mut wait)?, try_once, body, wait));
        let response;
        (response, try_once, body, wait) = blocking(work).await?;
        if let Some(response) = response {
            return Ok(response);
        }
        body.release_permit();
        wait.until_next_try().await;
        body.acquire_permit().await?;
    }
}

/// Put all that has been sent to a topic on the disk
#[utoipa::path(post, path = "/v1/topics/{topic}/sync", tag = "messages", params(OfTopic),
    responses((status = NO_CONTENT, description = "It is there")))]
async fn sync(
    State(context): State<Context>,
    Path(OfTopic { topic }): Path<OfTopic>,
) -> Reply<StatusCode> {
    context.run(move |access| access.sync(&topic)).await.map(|()| StatusCode::NO_CONTENT)
}

/// Where each queue begins and ends
///
/// It can wait for one to grow, so that a reader can follow the topic.
#[utoipa::path(get, path = "/v1/topics/{topic}/queues", tag = "messages", params(OfTopic, Growth),
    responses((status = OK, description = "In order", body = Queues)))]
async fn queues(
    State(context): State<Context>,
    Path(OfTopic { topic }): Path<OfTopic>,
    Query(growth): Query<Growth>,
) -> Reply<Response> {
    let core = &context.service.0;
    let queues = crate::service::queues_once_grown(core, &topic, &growth).await?;
    Ok(reply::json(&core.memory.replies, &Queues { queues })?)
}

/// Read a queue
///
/// This changes nothing, and belongs to no group.
#[utoipa::path(get, path = "/v1/topics/{topic}/queues/{queue}/messages", tag = "messages",
    params(OfQueue, ReadQuery),
    responses((status = OK, description = "The next part", body = Page)))]
async fn read(
    State(context): State<Context>,
    Path(OfQueue { topic, queue }): Path<OfQueue>,
    Query(query): Query<ReadQuery>,
) -> Reply<Response> {
    context.run_for_page(move |access| access.read(&topic, QueueId(queue), &query)).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct OfMessage {
    #[param(pattern = "^[A-Za-z0-9_-][A-Za-z0-9._-]{0,126}$", example = "orders")]
    topic: String,
    #[serde(with = "As::<DisplayFromStr>")]
    #[param(value_type = String, pattern = "^[0-9a-f]{32}$")]
    id: MessageId,
}

/// Get a message by its id
///
/// It is found for as long as its queue has it, or it is some group's dead letter.
#[utoipa::path(get, path = "/v1/topics/{topic}/messages/{id}", tag = "messages", params(OfMessage),
    responses((status = OK, description = "The message", body = MessageJson)))]
async fn message(
    State(context): State<Context>,
    Path(OfMessage { topic, id }): Path<OfMessage>,
) -> Reply<Response> {
    context.run_for_page(move |access| access.message(&topic, id)).await
}
