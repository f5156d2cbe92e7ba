//! A reply with leased messages. It has those that there is room for, and the rest are given back.

use axum::Json;
use axum::response::{IntoResponse, Response};

use super::Context;
use super::reply::{Reply, json};
use crate::Result;
use crate::api::Received;
use crate::service::Core;

/// With its id, its time and its lease.
const LEAST_BYTES_A_MESSAGE: usize = 160;
/// Encoding more would hold up the other tasks for longer than a change of thread takes.
const MAX_BYTES_IN_TASK: usize = 256 << 10;

/// More are not worth leasing now.
pub(super) fn room_for_messages(core: &Core) -> usize {
    core.memory.replies.room() / LEAST_BYTES_A_MESSAGE
}

pub(super) async fn reply(
    context: &Context,
    topic: String,
    group: String,
    received: Received,
    has_acked: bool,
) -> Reply<Response> {
    let bytes: usize = received.messages.iter().map(|one| one.record.content_bytes()).sum();
    if bytes <= MAX_BYTES_IN_TASK
        && let Ok(whole) = json(&context.service.0.memory.replies, &received)
    {
        return Ok(whole);
    }
    context
        .make_page(move |service| with_what_fits(&service.0, &topic, &group, received, has_acked))
        .await
}

fn with_what_fits(
    core: &Core,
    topic: &str,
    group: &str,
    mut received: Received,
    has_acked: bool,
) -> Result<Response> {
    loop {
        let busy = match json(&core.memory.replies, &received) {
            Ok(reply) => return Ok(reply),
            Err(busy) => busy,
        };
        let later = received.messages.drain(received.messages.len() / 2..);
        core.groups.give_back(topic, group, &Vec::from_iter(later.map(|message| message.lease)));
        if received.messages.is_empty() {
            // The caller must hear of its acknowledgements and losses. Its next request is refused.
            let must_hear = has_acked || !received.losses.is_empty();
            return if must_hear { Ok(Json(received).into_response()) } else { Err(busy) };
        }
    }
}
