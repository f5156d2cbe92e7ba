//! The storage of ferrylog: commit logs, and how far each consumer group has got in them.
//!
//! A [`Store`] holds [`Topic`]s, a topic a fixed number of [`Queue`]s, and each queue is a
//! memory-mapped, segmented log of checksummed [`Record`]s. That is useful alone:
//!
//! ```
//! use ferrylog_storage::{Message, Store, TopicOptions};
//!
//! # let dir = tempfile::tempdir()?;
//! let store = Store::open(dir.path())?;
//! let topic = store.ensure_topic("readings", TopicOptions::new())?;
//! let queue = &topic.queues()[0];
//! queue.append(Message::new("21.5").key("boiler"))?;
//!
//! let mut reader = queue.reader(queue.first());
//! while let Some(record) = reader.read()? {
//!     assert_eq!((record.key(), record.body()), (Some("boiler"), &b"21.5"[..]));
//! }
//! store.close()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`Progress`] records each message's [`Status`] with one group. The `ferrylog` crate builds its
//! dispatcher on that.

mod admin;
mod api;
mod commit;
mod dedup;
mod engine;
mod format;
mod fs;
mod group;
mod journal;
mod log;
mod reclaim;
mod replay;
mod runtime;
mod segment;
mod space;
mod status;
mod table;
mod topic;
mod transaction;
mod types;

pub use admin::{Found, Stage};
pub use api::{Group, GroupClaim, Progress, Queue, Reader, Store, StoreTransaction, Topic};
pub use bytes::Bytes;
pub use engine::StoreOptions;
pub use format::{Body, DeadLetter, Message, Record, Verdict};
pub use types::{
    Appended, AppendedBatch, Clock, Damage, Due, Durability, Error, GroupStats, Loss, LossCause,
    MessageId, Offset, ParseIdError, Pinned, Position, QueueId, QueueRecovery, QueueStats,
    Recovery, Repair, Result, Status, SystemClock, TopicOptions, TopicStats, Tries, Verification,
    WhenFull, check_group_name, check_topic_name,
};

#[doc(hidden)]
pub use api::internals;
#[cfg(feature = "simulation")]
#[doc(hidden)]
pub use api::seams;
