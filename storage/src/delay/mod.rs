//! Finding delayed messages in the order of their due times, one block of offsets at a time.
//!
//! Nothing is remembered from one call to the next, and a place in the order is a due time and an
//! offset. So a table may come, go or be replaced at any moment. What no table has is read from the
//! log.

mod list;
mod offsets;
mod survey;
mod table;

use std::time::SystemTime;

use crate::format::DueBlock;
use crate::log::LogView;
use crate::types::Offset;
pub(crate) use list::{list_delayed, newest_from};
pub use offsets::OffsetSet;
pub(crate) use survey::survey_block;
pub use survey::{DelaySummary, DelaySurvey};

/// A delayed message. These sort in the order in which they are delivered.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Delayed {
    /// When it is due.
    pub due: SystemTime,
    /// Where it is in its queue.
    pub offset: Offset,
}

impl Delayed {
    /// No message sorts before this.
    pub const FIRST: Self = Self { due: SystemTime::UNIX_EPOCH, offset: Offset(0) };
}

/// Where the block with this offset starts. An offset that is in no segment is its own block.
pub(crate) fn block_start(log: &LogView, offset: Offset) -> Offset {
    log.span(offset).map_or(offset, |span| DueBlock::of(offset, span.offsets.start).start)
}
