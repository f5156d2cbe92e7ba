//! The requests and replies of the HTTP API, as [`Access`](crate::Access) takes and gives them.
//!
//! A request starts from its `Default`. The broker refuses a field that it does not know, and a
//! client passes over one.

#[cfg(any(feature = "server", feature = "client"))]
pub(crate) mod envelopes;
pub(crate) mod error;
mod groups;
mod incoming;
mod leases;
mod letters;
mod outgoing;
#[cfg(any(feature = "server", feature = "client"))]
pub(crate) mod parcels;
mod reading;
mod sending;
mod stats;
pub mod text;
mod topics;

pub use groups::{BlockedKey, GroupSettings, Live, OnDead, Order, RecentFailure, Running};
pub use incoming::MessageFields;
pub use leases::{
    Answered, Drained, Fail, FailureKind, Fate, LeaseToken, Leased, Next, Receive, Received,
};
pub use letters::{Changed, Letter, LetterFilter, LetterPage, LetterQuery};
pub use outgoing::MessageJson;
pub use reading::{Growth, Page, ReadQuery, Span, Start, Stored};
pub use sending::{Batch, Receipt};
pub use stats::{GroupStats, Loss, LossCause, Pinned, QueueStats, TopicStats};
pub use topics::{TopicInfo, TopicSettings, WhenFull};

/// The most that one request waits, for messages or for room.
pub const MAX_WAIT: std::time::Duration = std::time::Duration::from_secs(60);
