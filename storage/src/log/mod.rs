//! A commit log: a directory of segments, of which only the last is written.
//!
//! A [`LogView`] reads one, and is all that a read-only store, `verify` and `backup` have. The
//! store's owner has a [`Log`], which adds appending, syncing and removal.

mod ages;
mod context;
mod coverage;
mod cut;
mod manifest;
mod owned;
mod read;
mod recovery;
mod roll;
mod staged;
mod tables;
mod tails;
mod view;
mod writer;

pub(crate) use ages::{ClockReading, SegmentAges};
pub(crate) use context::StoreContext;
pub(crate) use cut::cut_later_transactions;
pub(crate) use owned::Log;
pub(crate) use read::ReadHead;
pub(crate) use tables::Schedule;
pub(crate) use view::{LogEnd, LogRecovery, LogView};
pub(crate) use writer::{Written, check_append_size};
