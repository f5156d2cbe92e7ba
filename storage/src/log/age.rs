//! How old a segment is, for retention and for the dedup window.

use std::sync::atomic::Ordering;

use super::{Log, Span};
use crate::clock::Timestamp;
use crate::error::if_found;

impl Log {
    /// The highest timestamp in the segment, or any lower one that is at least `enough`.
    pub fn newest_time(&self, span: &Span, enough: Timestamp) -> Timestamp {
        let Some((segment, end)) = self.readable_segment(span.offsets.start) else {
            return Timestamp(0);
        };
        if let Some(&newest) = segment.newest_time.get() {
            return newest;
        }
        let seen = Timestamp(segment.seen_time.load(Ordering::Relaxed));
        if seen >= enough {
            return seen;
        }
        let newest = match if_found(self.newest_in(&segment, end)) {
            // A segment that is missing has nothing to replay, and counts as old.
            Ok(newest) => newest.unwrap_or(seen),
            // The fault may pass, so it counts as young until it can be read.
            Err(_) => return Timestamp(self.context.clock.wall_nanos()),
        };
        segment.close_once_idle(&self.context);
        segment.seen_time.fetch_max(newest.0, Ordering::Relaxed);
        if self.has_segment_at(end) {
            segment.newest_time.get_or_init(|| newest);
        }
        newest
    }

    /// Some time at which the segment was written, to tell older segments from newer.
    pub fn age_rank(&self, span: &Span) -> Timestamp {
        self.written_at(span, Timestamp(1), Timestamp(self.context.clock.wall_nanos()))
    }
}
