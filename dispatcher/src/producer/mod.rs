//! Sending: finds a topic's brokers, hands the messages over, and tries again.
//!
//! A send is appended on its caller's thread if it can be ([`direct`]), and its future then waits
//! for the store's commit ([`shared_commit`]). Otherwise it enters the [`pipeline`], a state machine
//! that the [`driver`] runs. [`paths`] chooses between the two.
//!
//! A gate for each topic and broker closes the direct path while an earlier send is unwritten, so
//! that the two paths keep one order.

mod direct;
mod driver;
mod options;
mod paths;
mod pipeline;
mod receipt;
mod sending;
mod shared_commit;
mod throttle;
mod transaction;

pub use options::ProducerOptions;
pub(crate) use paths::SendPaths;
pub(crate) use pipeline::Mode;
pub use pipeline::ProducerStats;
pub use receipt::Receipt;
pub use sending::Sending;
