//! Ways for a test to consume: through a dispatcher, or by hand.

use std::time::Duration;

use ferrylog::{
    Backoff, Delivery, Dispatcher, Failure, Loss, Offset, Subscription, SubscriptionHandle,
};
use ferrylog_storage::{Progress, Status};

use crate::{Fixture, Inbox, TOPIC};

/// The group of [`subscription`].
pub const GROUP: &str = "billing";

/// Quick retries, and no timeout that a busy machine could run into.
pub fn subscription() -> Subscription {
    let millisecond = Duration::from_millis(1);
    Subscription::new(TOPIC, GROUP)
        .backoff(Backoff::exponential(millisecond, millisecond))
        .timeout(Duration::MAX)
}

/// A subscription whose calls and losses are noted.
#[derive(Debug)]
pub struct Watched {
    /// Its dispatcher.
    pub dispatcher: Dispatcher,
    /// Its handle.
    pub handle: SubscriptionHandle,
    /// Each call as `body#attempt`, noted just before the handler runs. Padding is left out.
    pub calls: Inbox<String>,
    /// Each loss that it has reported.
    pub losses: Inbox<Loss>,
}

impl Watched {
    /// Subscribes.
    pub fn new(
        fixture: &Fixture,
        subscription: Subscription,
        handler: impl Fn(&Delivery) -> Result<(), Failure> + Send + Sync + 'static,
    ) -> Self {
        let (dispatcher, calls, losses) =
            (Dispatcher::new(&fixture.store), Inbox::default(), Inbox::<Loss>::default());
        let (noted, reported) = (calls.clone(), losses.clone());
        let subscription = subscription.on_loss(move |loss| reported.put(loss.clone()));
        let handle = dispatcher.subscribe(subscription, move |delivery: &Delivery| {
            noted.put(format!(
                "{}#{}",
                str::from_utf8(delivery.body())?.trim_end(),
                delivery.attempt()
            ));
            handler(delivery)
        });
        Self { handle: handle.unwrap(), dispatcher, calls, losses }
    }
}

/// Marks these messages as done.
pub fn finish(progress: &Progress, offsets: impl IntoIterator<Item = u64>) {
    offsets
        .into_iter()
        .for_each(|offset| progress.set_status(Offset(offset), Status::Done).unwrap());
}
