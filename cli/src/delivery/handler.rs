//! The handlers that the operator can name.

use std::time::Instant;

use ferrylog::{Delivery, Dispatcher, Failure, QueueId, Record, Subscription, SubscriptionHandle};
use ferrylog_net::{Attempt, Relay, Webhook};

use super::exec::Exec;

/// So that one batch is published while another is acknowledged and replaced.
const MAX_RELAY_THREADS: usize = 4;
const MIN_RELAY_BATCH: usize = 64;

#[derive(Clone)]
pub enum Handler {
    Exec(Exec),
    Webhook(Webhook),
    Relay(Relay),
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
    /// Has the dispatcher push to it.
    pub fn subscribe(
        self,
        dispatcher: &Dispatcher,
        subscription: Subscription,
    ) -> ferrylog::Result<SubscriptionHandle> {
        match self {
            Self::Exec(command) => dispatcher.subscribe(subscription, move |delivery| {
                command.handle(&delivery.into(), || false)
            }),
            Self::Webhook(webhook) => dispatcher.subscribe(subscription, webhook.handler()),
            Self::Relay(relay) => relay.subscribe(dispatcher, subscription),
        }
    }

    /// How many threads a consumer needs for so many messages at once, and the size of their batches.
    pub fn split(&self, workers: usize) -> (usize, usize) {
        let threads = match self {
            Self::Relay(_) => (workers / MIN_RELAY_BATCH).clamp(1, MAX_RELAY_THREADS),
            _ => workers,
        };
        (threads, workers / threads)
    }

    /// Handles what a consumer has received, and returns by its deadline.
    pub fn handle(&self, attempts: &[Attempt<'_>]) -> Vec<Result<(), Failure>> {
        let each = attempts.iter();
        match self {
            Self::Exec(command) => {
                each.map(|one| command.handle(&one.into(), || one.is_cancelled())).collect()
            }
            Self::Webhook(webhook) => each.map(|one| webhook.post(one)).collect(),
            Self::Relay(relay) => relay.publish_each(attempts),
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

impl<'a> From<&'a Attempt<'_>> for Call<'a> {
    fn from(call: &'a Attempt<'_>) -> Self {
        let (queue, attempt, deadline) = (call.queue(), call.attempt(), call.deadline());
        Self { record: call, topic: call.topic(), queue, attempt, deadline }
    }
}
