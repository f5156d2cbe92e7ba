//! A consumer's only way to a group's progress, and to the other hidden methods of storage.
//!
//! A [`Claim`] holds the group and opens its [`Feed`], from which the scheduler reads messages and
//! to which it writes their status. [`DeadLetters`] makes the writes that wait for a sync. A change
//! to storage's hidden interface is followed here, and nowhere above.

mod claim;
mod inbox;
mod letters;
mod queues;
mod records;

pub(crate) use claim::Claim;
pub(crate) use letters::DeadLetters;
pub(crate) use queues::Feed;
