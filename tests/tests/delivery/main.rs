//! The dispatcher, on real threads and a real store.

#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

mod failure;
mod flow;
mod shutdown;

use std::time::Duration;

use ferrylog::{Delivery, Failure};
use ferrylog_tests::{GROUP, Inbox, Watched, subscription};

const HOUR: Duration = Duration::from_secs(3600);

/// A handler that blocks on the message `stuck` until the inbox gives it its outcome.
fn stuck_until(
    outcome: &Inbox<Result<(), Failure>>,
) -> impl Fn(&Delivery) -> Result<(), Failure> + use<> {
    let outcome = outcome.clone();
    move |delivery| if delivery.body() == b"stuck" { outcome.take() } else { Ok(()) }
}
