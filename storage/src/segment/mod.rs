//! One segment of a log: reading its records, appending to it, and finding its end after a crash.
//!
//! What a crash during a roll from one segment to the next leaves is told in `log/roll.rs`.

mod entry;
mod file;
mod open;
mod preallocation;
mod recovery;
mod scan;
mod tail;

pub(crate) use entry::{Segment, Span};
pub(crate) use file::Unsynced;
pub(crate) use open::SegmentDir;
pub(crate) use preallocation::{AppendRequest, Pace};
pub(crate) use recovery::ScannedSegment;
pub(crate) use scan::Scan;
pub(crate) use tail::{Prefaulter, Tail};
