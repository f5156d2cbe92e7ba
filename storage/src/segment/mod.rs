//! One segment of a log: reading its records, appending to it, and finding its end after a crash.
//!
//! What a crash during a roll from one segment to the next leaves is told in `log/roll.rs`.

mod compressed;
mod entry;
mod file;
mod open;
mod pack_writer;
mod preallocation;
mod recovery;
mod scan;
mod tail;

pub(crate) use compressed::Blocks;
pub(crate) use entry::{Segment, Span};
pub(crate) use file::Unsynced;
pub(crate) use open::{SegmentDir, index_path, records_path};
pub(crate) use pack_writer::PackWriter;
pub(crate) use preallocation::{AppendRequest, Pace};
pub(crate) use recovery::ScannedSegment;
pub(crate) use scan::{Missing, Scan};
pub(crate) use tail::{Prefaulter, Tail};
