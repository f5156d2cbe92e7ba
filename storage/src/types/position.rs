//! Where a group starts, or is moved to.

use std::time::SystemTime;

/// A place in each queue of a topic.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Position {
    /// At the oldest message kept.
    #[default]
    Earliest,
    /// After the last message sent so far.
    Latest,
    /// At the first message stamped this time or later; if there is none, as `Latest`.
    Time(SystemTime),
}
