//! What a command is told of the message that it is run for.

use std::time::Instant;

use ferrylog::{Delivery, QueueId, Record};
use ferrylog_net::Attempt;

/// One attempt at one message, whether it was pushed or received.
pub struct Call<'a> {
    pub record: &'a Record,
    pub topic: &'a str,
    pub queue: QueueId,
    pub attempt: u32,
    pub deadline: Instant,
}

impl<'a> From<&'a Delivery> for Call<'a> {
    fn from(delivery: &'a Delivery) -> Self {
        let (queue, attempt, deadline) =
            (delivery.queue(), delivery.attempt(), delivery.deadline());
        Self { record: delivery, topic: delivery.topic(), queue, attempt, deadline }
    }
}

impl<'a> From<&'a Attempt<'_>> for Call<'a> {
    fn from(call: &'a Attempt<'_>) -> Self {
        let (queue, attempt, deadline) = (call.queue(), call.attempt(), call.deadline());
        Self { record: call, topic: call.topic(), queue, attempt, deadline }
    }
}
