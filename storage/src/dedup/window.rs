//! The dedup ids that one log remembers, and their room under the topic's cap.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::bounds::Bounds;
use super::recent::RecentIds;
use super::tables::IdTables;
use crate::format::IdHead;
use crate::space::Quota;
use crate::types::{Offset, Result};

/// Recent ids are charged for in steps of this many, so that few appends have to book any.
const IDS_PER_CHARGE: u64 = 64;

pub(super) struct Window {
    pub recent: RecentIds,
    pub tables: IdTables,
    /// No record from here on has an id.
    pub end: Offset,
    /// It has all the ids within this time and count: the least that it has been cut to.
    covers: (Duration, u64),
    quota: Arc<Quota>,
    charged_bytes: u64,
}

impl Window {
    /// Makes the window of a log that ends here, and has not been read.
    pub fn unread(end: Offset, quota: &Arc<Quota>) -> Self {
        let covers = if end == Offset(0) { (Duration::MAX, u64::MAX) } else { <_>::default() };
        let (recent, tables) = (RecentIds::new(end, VecDeque::new()), IdTables::default());
        let quota = quota.clone();
        Self { recent, tables, end, covers, quota, charged_bytes: 0 }
    }

    /// Whether the log may have ids within these bounds that this lacks.
    pub fn is_short_of(&self, bounds: Bounds) -> bool {
        !bounds.is_off() && (self.covers.0 < bounds.time || self.covers.1 < bounds.ids)
    }

    /// Has all that no table covers read back before the next use.
    pub fn distrust(&mut self) {
        self.covers = <_>::default();
    }

    /// Makes way for what is read back. Returns the offset after the last that may have an id.
    pub fn clear_recent(&mut self) -> Offset {
        let end = self.end.max(self.recent.start());
        let end = self.tables.all().last().map_or(end, |last| last.offsets().end.max(end));
        self.recent = RecentIds::new(end, VecDeque::new());
        self.distrust();
        end
    }

    /// Takes the latest ids, once all within the bounds have been read back.
    pub fn restore(&mut self, recent: RecentIds, bounds: Bounds) {
        (self.recent, self.covers) = (recent, (bounds.time, bounds.ids));
        self.forget(bounds);
    }

    /// Lets go of the recent ids that are out of bounds.
    pub fn forget(&mut self, bounds: Bounds) {
        self.covers = (self.covers.0.min(bounds.time), self.covers.1.min(bounds.ids));
        self.recent.forget(bounds);
        self.tables.note_time(bounds.now);
    }

    /// As [`Self::forget`], for the tables too. Returns the offsets of those that are to be removed.
    pub fn prune(&mut self, bounds: Bounds) -> Vec<Range<Offset>> {
        self.forget(bounds);
        self.recent.shrink();
        if self.tables.has_damaged() {
            self.distrust();
        }
        self.tables.take_useless(bounds, self.recent.len() as u64)
    }

    /// Charges for the tables, and for the one that the recent ids will make, so that the cap never
    /// has to refuse that. Returns whether the charge has fallen.
    pub fn update_charge(&mut self) -> bool {
        let (before, after) = (self.charged_bytes, self.charge_with(0));
        if before != after {
            self.quota.book_ids(before, after);
            self.charged_bytes = after;
        }
        after < before
    }

    /// Charges for this many more ids, if the cap has room. Their records take `record_bytes`.
    pub fn charge_for_more(&mut self, ids: usize, record_bytes: usize) -> Result<()> {
        let more = self.charge_with(ids).saturating_sub(self.charged_bytes);
        if more > 0 {
            self.quota.admit_ids(more, record_bytes)?;
            self.charged_bytes += more;
        }
        Ok(())
    }

    fn charge_with(&self, more_ids: usize) -> u64 {
        let recent = ((self.recent.len() + more_ids) as u64).next_multiple_of(IDS_PER_CHARGE);
        self.tables.bytes() + if recent > 0 { IdHead::max_file_bytes(recent) } else { 0 }
    }
}
