//! The requests and replies of the HTTP API, as [`Access`](crate::Access) takes and gives them.
//!
//! A request starts from its `Default`. The broker refuses a field that it does not know. A
//! client passes over one, and reads a value that it does not know as `Unknown`. The
//! implementations of `utoipa`'s traits are for the crate's own use, and may change in any release.

mod binary;
pub(crate) mod bounded;
#[cfg(any(feature = "server", feature = "client"))]
pub(crate) mod envelopes;
pub(crate) mod error;
mod forwarding;
mod groups;
mod incoming;
mod later;
mod lease_token;
mod leases;
mod letters;
mod marks;
mod number;
mod outgoing;
#[cfg(any(feature = "server", feature = "client"))]
pub(crate) mod parcels;
mod reading;
mod receipt;
mod sending;
mod space;
mod stats;
#[doc(hidden)]
pub mod text;
mod topics;
pub(crate) mod transaction;

use std::time::Duration;

pub use forwarding::{Forward, Refused};
pub use groups::{BlockedKey, GroupSettings, Live, OnDead, Order, RecentFailure, Running};
pub use incoming::MessageFields;
pub use lease_token::LeaseToken;
pub use leases::{Answered, Drained, Fail, FailureKind, Fate, Leased, Next, Receive, Received};
pub use letters::{Changed, DamagedLetters, DeadLetter, LetterFilter, LetterPage, LetterQuery};
pub use marks::Marks;
pub use outgoing::MessageJson;
pub use reading::{Growth, Page, ReadQuery, Span, Start, Stored};
pub use receipt::Receipt;
pub use sending::SendBatch;
pub use space::{Compacted, GroupLoss, Truncate, Truncated};
pub use stats::{GroupStats, Loss, LossCause, Pinned, QueueStats, TopicStats};
pub use topics::{TopicInfo, TopicSettings, WhenFull};
pub use transaction::{SendTransaction, TopicSend};

/// The most that one request waits, for messages or for room.
pub const MAX_WAIT: Duration = Duration::from_secs(60);
/// The most that a lease is given or extended for at once, and so that a dead consumer keeps it.
pub const MAX_LEASE: Duration = Duration::from_secs(12 * 3600);

/// Names the broker that a request is for. Any other refuses it.
#[cfg(any(feature = "server", feature = "client"))]
pub(crate) const BROKER_HEADER: &str = "ferrylog-broker";
