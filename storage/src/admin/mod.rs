//! What an operator asks of a store: figures, a key's messages, a check, a repair, a backup.
//!
//! All but the repair read through views, and so work beside the store's owner.

mod backup;
mod change_hint;
mod find;
mod repair;
mod stats;
mod truncation;
mod usage;
mod verify;

pub(crate) use backup::back_up;
pub use change_hint::ChangeHint;
pub use find::{Found, Stage};
pub(crate) use find::{find_id, find_key};
pub(crate) use repair::repair_store;
pub(crate) use stats::{group_stats, topic_stats};
pub use truncation::Prefix;
pub(crate) use truncation::{count_prefix, count_truncated, suggest_truncation};
pub(crate) use verify::verify_store;
