//! The handlers that the operator can name.

use ferrylog::{Dispatcher, Failure, Subscription, SubscriptionHandle};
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
