//! A consumer's only way to a group's progress.
//!
//! A [`ClaimedGroup`] holds the group and opens its [`Feed`], from which the scheduler reads
//! messages and to which it writes their status. [`DeadLetters`] makes the writes that wait for a
//! sync.

mod claim;
mod inbox;
mod letters;
mod queues;
mod records;
mod turns;

pub(crate) use claim::ClaimedGroup;
pub(crate) use letters::DeadLetters;
pub(crate) use queues::Feed;
