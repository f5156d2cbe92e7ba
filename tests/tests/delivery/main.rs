//! The dispatcher, on real threads and a real store.

#![allow(clippy::unwrap_used, reason = "a failure here is a failed test")]

mod delays;
mod exits;
mod failure;
mod fairness;
mod flow;
mod many_delays;
mod outages;
mod position;
mod purge;
mod redrive;
mod retries;
mod scale;
mod schedule;
mod shutdown;
mod steps;
mod threads;

use std::time::Duration;

use ferrylog::{Delivery, Failure};
use ferrylog_tests::{GROUP, Inbox, Watched, subscription};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

/// A handler that blocks on the message `stuck` until the inbox gives it its outcome.
fn stuck_until(
    outcome: &Inbox<Result<(), Failure>>,
) -> impl Fn(&Delivery) -> Result<(), Failure> + use<> {
    let outcome = outcome.clone();
    move |delivery| if delivery.body() == b"stuck" { outcome.take() } else { Ok(()) }
}
