//! Plain values that every layer shares: ids, errors, settings and reports. None does any I/O.
//! To add a setting to topics, start at the table in `topic_options.rs`.

mod append_options;
mod appended;
mod clock;
mod error;
mod id;
mod loss;
mod name;
mod reports;
mod stats;
mod status;
mod topic_options;

pub use append_options::AppendOptions;
pub(crate) use append_options::SyncMode;
pub(crate) use appended::Ids;
pub use appended::{Appended, AppendedBatch};
pub(crate) use clock::Timestamp;
pub use clock::{Clock, SystemClock};
pub use error::{Error, OPEN, READ, Result};
pub(crate) use error::{MAP, beside_owner, best_effort, if_found, if_intact, until_steady};
pub(crate) use id::SegmentId;
pub use id::{MessageId, Offset, ParseIdError, Position, QueueId};
pub use loss::{Loss, LossCause};
pub(crate) use loss::{count_offsets, push_run, union_of};
pub use name::{check_group_name, check_topic_name};
pub use reports::{Damage, QueueRecovery, Recovery, Repair, Verification};
pub(crate) use reports::{MISSING_QUEUE, Remedy, UNREADABLE};
pub use stats::{GroupStats, Pinned, QueueStats, TopicStats};
pub use status::{Due, Status, Tries};
pub use topic_options::{Durability, TopicOptions, WhenFull};
pub(crate) use topic_options::{ENDLESS_DEDUP_IDS, LogKind, MAX_SEGMENT_BYTES, Stated};
