//! Picking a queue: what the sender asks for, the cached route, and the bench.

mod first_routes;
mod health;
mod partition;
mod table;
mod target;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub(crate) use first_routes::FirstRoutes;
pub use health::FaultAvoidance;
pub(crate) use health::Health;
pub(crate) use table::{Link, Marks, Member, Table};
pub(crate) use target::Choice;
pub use target::{BrokerQueue, Target};

/// Times are kept as the time since the producer was made, and this is how an atomic holds one.
fn nanos(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}
