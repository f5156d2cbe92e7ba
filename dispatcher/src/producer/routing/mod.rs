//! Picking a queue: what the sender asks for, the cached route, and the bench.

mod first_routes;
mod health;
mod partition;
mod table;
mod target;
#[cfg(test)]
mod tests;

pub(super) use first_routes::FirstRoutes;
pub use health::FaultAvoidance;
pub(super) use health::Health;
pub(super) use table::{Link, Marks, Member, Table};
pub(super) use target::Choice;
pub use target::{BrokerQueue, Target};

use std::time::Duration;

/// Times are kept as the time since the producer was made, and this is how an atomic holds one.
fn nanos(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}
