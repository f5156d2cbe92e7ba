//! A reply with leased messages. It has those that there is room for, and the rest are given back.

use std::sync::Arc;

use axum::Json;
use axum::response::{IntoResponse, Response};

use super::reply::json;
use crate::Result;
use crate::api::Received;
use crate::runtime::blocking;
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
    core: Arc<Core>,
    topic: String,
    group: String,
    received: Received,
    has_acked: bool,
) -> Result<Response> {
    let bytes: usize = received.messages.iter().map(|one| one.record.content_bytes()).sum();
    if bytes <= MAX_BYTES_IN_TASK
        && let Ok(whole) = json(&core.memory.replies, &received)
    {
        return Ok(whole);
    }
    blocking(move || with_what_fits(&core, &topic, &group, received, has_acked)).await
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
        core.give_back(topic, group, &Vec::from_iter(later.map(|message| message.lease)));
        if received.messages.is_empty() {
            // The caller must hear of its acknowledgements and losses. Its next request is refused.
            let must_hear = has_acked || !received.losses.is_empty();
            return if must_hear { Ok(Json(received).into_response()) } else { Err(busy) };
        }
    }
}
