//! The dispatcher, on real threads and a real store.

#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

mod failure;
mod flow;
mod shutdown;

use std::time::Duration;

use ferrylog::{Backoff, Delivery, Dispatcher, Failure, Subscription, SubscriptionHandle};
use ferrylog_tests::{Fixture, Inbox, TOPIC};

const GROUP: &str = "billing";
const HOUR: Duration = Duration::from_secs(3600);

/// Quick retries, and no timeout that a busy machine could run into.
fn subscription() -> Subscription {
    let millisecond = Duration::from_millis(1);
    Subscription::new(TOPIC, GROUP)
        .backoff(Backoff::exponential(millisecond, millisecond))
        .timeout(Duration::MAX)
}

/// A subscription whose calls are noted as `body#attempt`, just before `handler` runs.
struct Watched {
    dispatcher: Dispatcher,
    handle: SubscriptionHandle,
    calls: Inbox<String>,
}

impl Watched {
    fn new(
        fixture: &Fixture,
        subscription: Subscription,
        handler: impl Fn(&Delivery) -> Result<(), Failure> + Send + Sync + 'static,
    ) -> Self {
        let (dispatcher, calls) = (Dispatcher::new(&fixture.store), Inbox::default());
        let noted = calls.clone();
        let handle = dispatcher.subscribe(subscription, move |delivery: &Delivery| {
            noted.put(format!("{}#{}", str::from_utf8(delivery.body())?, delivery.attempt()));
            handler(delivery)
        });
        Self { handle: handle.unwrap(), dispatcher, calls }
    }
}

/// A handler that blocks on the message `stuck` until the inbox gives it its outcome.
fn stuck_until(
    outcome: &Inbox<Result<(), Failure>>,
) -> impl Fn(&Delivery) -> Result<(), Failure> + use<> {
    let outcome = outcome.clone();
    move |delivery| if delivery.body() == b"stuck" { outcome.take() } else { Ok(()) }
}
