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

mod block;
mod clock;
mod context;
mod damage;
mod disk;
mod error;
mod flusher;
mod group;
mod id;
mod log;
mod loss;
mod message;
mod name;
mod parallel;
mod pinned;
mod queue;
mod reader;
mod recent;
mod record;
#[cfg(any(test, feature = "simulation"))]
#[doc(hidden)]
pub mod simulation;
mod slots;
mod space;
mod stated;
mod status;
mod store;
mod topic;
mod topic_options;
mod wait;

pub use bytes::Bytes;
pub use clock::{Clock, SystemClock};
pub use damage::{Damage, Repair, Verification};
pub use error::{Error, Result};
pub use group::{DeadLetter, Group, GroupClaim, Progress, Verdict};
pub use id::{MessageId, Offset, ParseIdError, QueueId};
pub use loss::{Loss, LossCause};
pub use message::{Body, Message};
pub use name::{check_group_name, check_topic_name};
pub use pinned::Pinned;
pub use queue::{Appended, AppendedBatch, Queue};
pub use reader::Reader;
pub use record::Record;
pub use status::{Due, Status, Tries};
pub use store::{QueueRecovery, Recovery, Store, StoreOptions};
pub use topic::{Found, GroupStats, Position, QueueStats, Stage, Topic, TopicStats};
pub use topic_options::{Durability, TopicOptions, WhenFull};

/// What ferrylog's other crates need of this one. Like all that is hidden from the documentation,
/// it may change in any release: those crates depend on an exact version.
#[doc(hidden)]
pub mod internals {
    pub use crate::group::LetterChanges;
    pub use crate::log::AppendOptions;
    pub use crate::topic::Stamps;
    pub use crate::wait::{WaitQueue, Waiters, block_on};
}
