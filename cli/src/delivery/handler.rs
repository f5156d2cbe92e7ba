//! The handlers that the operator can name.

use ferrylog::{Dispatcher, Failure, Subscription, SubscriptionHandle, TopicOptions};
use ferrylog_net::{Access, Attempt, Code, Relay, Service, Webhook};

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
        service: Service,
        subscription: Subscription,
    ) -> ferrylog::Result<SubscriptionHandle> {
        match self {
            Self::Exec(command) => dispatcher.subscribe(subscription, move |delivery| {
                let limit_of = |topic: &str| max_body_bytes(&service, topic);
                let Some((topic, message)) =
                    command.handle(&delivery.into(), || false, limit_of)?
                else {
                    return Ok(());
                };
                delivery.send(topic, message).map_err(|error| Failure::of_refused_sends(&error))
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
    pub fn handle(&self, attempts: &[Attempt<'_>], store: &dyn Access) -> Vec<Result<(), Failure>> {
        let each = attempts.iter();
        match self {
            Self::Exec(command) => each.map(|one| run(command, one, store)).collect(),
            Self::Webhook(webhook) => each.map(|one| webhook.post(one)).collect(),
            Self::Relay(relay) => relay.publish_each(attempts),
        }
    }
}

fn run(command: &Exec, attempt: &Attempt<'_>, store: &dyn Access) -> Result<(), Failure> {
    let limit_of = |topic: &str| max_body_bytes(store, topic);
    match command.handle(&attempt.into(), || attempt.is_cancelled(), limit_of)? {
        Some((topic, message)) => Ok(attempt.send(topic, message)?),
        None => Ok(()),
    }
}

/// A topic that is missing will be created with the default settings.
fn max_body_bytes(store: &dyn Access, topic: &str) -> Result<usize, Failure> {
    match store.topic(topic) {
        Ok(topic) => Ok(topic.options.get_max_body_bytes()),
        Err(error) if error.code() == Code::TopicNotFound => {
            Ok(TopicOptions::new().get_max_body_bytes())
        }
        Err(error) => Err(Failure::unavailable(error)),
    }
}
