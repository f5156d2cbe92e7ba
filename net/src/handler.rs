//! What the handlers that reach across a network have in common.

use std::pin::Pin;
use std::time::{Duration, Instant};

use ferrylog::Failure;

const MAX_MARGIN: Duration = Duration::from_millis(250);

pub(crate) type Call = Pin<Box<dyn Future<Output = Result<(), Failure>> + Send>>;

/// When to give up. At the deadline itself the engine would count an outage as a timeout, and spend
/// an attempt.
pub(crate) fn ahead_of(deadline: Instant) -> Instant {
    deadline - (deadline.saturating_duration_since(Instant::now()) / 10).min(MAX_MARGIN)
}
