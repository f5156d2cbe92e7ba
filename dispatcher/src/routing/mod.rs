//! Picks the broker and the queue for a send. Nothing here blocks, or calls a broker.
//!
//! | To change | See |
//! |---|---|
//! | what a sender can ask for | `target.rs` |
//! | how a queue is picked | `table.rs`, and `partition.rs` for keys |
//! | how a transaction comes to one broker | `transaction.rs` |
//! | which brokers are avoided | `health.rs` |

mod cache;
mod gate;
mod health;
mod partition;
mod table;
mod target;
#[cfg(test)]
mod tests;
mod transaction;

use std::time::Duration;

pub(crate) use cache::{PinnedRoutes, RouteCache};
pub(crate) use gate::Gate;
pub(crate) use health::Health;
pub use health::{BrokerStats, FaultAvoidance};
pub(crate) use table::{Member, RouteTable, Schedule};
pub(crate) use target::Choice;
pub use target::{BrokerQueue, Target};
pub(crate) use transaction::{Picks, Targets};

/// Times are kept as the time since the producer was made, and this is how an atomic holds one.
fn nanos(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}
