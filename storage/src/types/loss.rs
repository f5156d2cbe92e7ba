//! Messages that were removed or destroyed before their time.

use std::fmt;
use std::ops::Range;

use super::id::{Offset, QueueId};

/// Runs of offsets, in order.
type Offsets = [Range<Offset>];

/// Messages that a topic, or one group, no longer has.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Loss {
    /// Their queue.
    pub queue: QueueId,
    /// They all lie in this range. So may others, which were finished in time.
    pub offsets: Range<Offset>,
    /// How many they are, exactly.
    pub messages: u64,
    /// What became of them.
    pub cause: LossCause,
}

/// Why messages were lost.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum LossCause {
    /// The topic was full, and is set to [`WhenFull::DropOldest`](crate::WhenFull::DropOldest).
    Dropped,
    /// Their records are damaged or missing.
    Damaged,
    /// They were dead letters whose copies are damaged. The offsets are those of the copies.
    DamagedDeadLetters,
    /// [`Queue::truncate_before`](crate::Queue::truncate_before) removed them.
    Truncated,
}

impl LossCause {
    pub(crate) fn is_damage(self) -> bool {
        matches!(self, Self::Damaged | Self::DamagedDeadLetters)
    }
}

impl Loss {
    /// For a client that has been told of it by another process.
    #[doc(hidden)]
    pub fn new(queue: QueueId, offsets: Range<Offset>, messages: u64, cause: LossCause) -> Self {
        Self { queue, offsets, messages, cause }
    }

    /// Returns the loss of `lost` with a range that reaches `end`, unless `lost` is empty.
    pub(crate) fn of(queue: QueueId, lost: &Offsets, end: Offset, why: LossCause) -> Option<Self> {
        Some(Self::new(queue, lost.first()?.start..end, count_offsets(lost), why))
    }

    /// Makes one loss of two with the same cause.
    pub(crate) fn absorb(&mut self, other: &Self) {
        self.offsets =
            self.offsets.start.min(other.offsets.start)..self.offsets.end.max(other.offsets.end);
        self.messages = self.messages.saturating_add(other.messages);
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (log, noun, fate) = match self.cause {
            LossCause::Dropped => ("", "message", "dropped to make room"),
            LossCause::Truncated => ("", "message", "truncated"),
            LossCause::Damaged => ("", "message", "lost to damage"),
            LossCause::DamagedDeadLetters => (" of its letters", "dead letter", "lost to damage"),
        };
        let Self { queue, messages, offsets, .. } = self;
        let plural = if *messages == 1 { "" } else { "s" };
        write!(f, "queue {queue}, {}{log}: {messages} {noun}{plural} {fate}", OffsetsText(offsets))
    }
}

pub(crate) fn count_offsets(offsets: &Offsets) -> u64 {
    offsets.iter().map(|range| range.end - range.start).sum()
}

/// Adds to runs of offsets one that starts no earlier than the last, and joins those that touch.
#[inline]
pub(crate) fn push_run(runs: &mut Vec<Range<Offset>>, run: Range<Offset>) {
    match runs.last_mut() {
        Some(last) if run.start <= last.end => last.end = last.end.max(run.end),
        _ => runs.push(run),
    }
}

/// Returns the runs that have any offset of these, in order.
pub(crate) fn union_of(runs: impl IntoIterator<Item = Range<Offset>>) -> Vec<Range<Offset>> {
    let (mut runs, mut union) = (Vec::from_iter(runs), Vec::new());
    runs.sort_by_key(|run| run.start);
    runs.into_iter().filter(|run| !run.is_empty()).for_each(|run| push_run(&mut union, run));
    union
}

/// Prints a range by its first and last offsets.
pub(crate) struct OffsetsText<'a>(pub &'a Range<Offset>);

impl fmt::Display for OffsetsText<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0.start.0, self.0.end.0.saturating_sub(1)) {
            (first, last) if first >= last => write!(f, "offset {first}"),
            (first, last) => write!(f, "offsets {first} to {last}"),
        }
    }
}
