//! The handlers that the operator can name.

use std::ffi::OsString;
use std::time::Instant;

use ferrylog::{Delivery, Failure, QueueId, Record};
use ferrylog_net::api::Leased;
use ferrylog_net::{Attempt, Webhook};

use super::exec;

#[derive(Clone)]
pub enum Handler {
    Exec(OsString),
    Webhook(Webhook),
}

/// One attempt at one message, whether it was pushed or received.
pub struct Call<'a> {
    pub record: &'a Record,
    pub topic: &'a str,
    pub queue: QueueId,
    pub attempt: u32,
    pub deadline: Instant,
}

impl Handler {
    /// It returns by the call's deadline. A command is also killed once `is_cancelled`.
    pub fn handle(&self, call: &Call<'_>, is_cancelled: impl Fn() -> bool) -> Result<(), Failure> {
        match self {
            Self::Exec(command) => exec::handle(command, call, is_cancelled),
            Self::Webhook(webhook) => {
                webhook.post(call.record, call.topic, call.attempt, call.deadline)
            }
        }
    }
}

impl<'a> From<&'a Delivery> for Call<'a> {
    fn from(delivery: &'a Delivery) -> Self {
        let (queue, attempt, deadline) =
            (delivery.queue(), delivery.attempt(), delivery.deadline());
        Self { record: delivery, topic: delivery.topic(), queue, attempt, deadline }
    }
}

impl<'a> From<&Attempt<'a>> for Call<'a> {
    fn from(&Attempt { topic, message, deadline, .. }: &Attempt<'a>) -> Self {
        let Leased { record, queue, attempt, .. } = message;
        Self { record, topic, queue: *queue, attempt: *attempt, deadline }
    }
}
