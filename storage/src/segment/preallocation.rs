//! Decides how the space ahead of the appender is prepared, and which way to write into it.
//!
//! Large pages make mapped stores five times as fast, but a sync writes a whole page however
//! little of it changed. So the page size follows the pace: the bytes appended between two
//! rounds of the flusher, or two syncs of the file.

use std::ops::Range;

use crate::fs::WriteMethod;
use crate::types::Timestamp;

const SMALL_PAGE_BYTES: usize = 4 << 10;
/// A smaller page saves less than the system calls that make it. Tiny segments scale this down.
const MIN_LARGE_PAGE_BYTES: usize = 128 << 10;
pub(crate) const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Bytes appended in this period, and in the one before it.
#[derive(Debug, Default)]
pub(crate) struct Pace {
    current: usize,
    previous: usize,
}

impl Pace {
    #[inline]
    pub fn add(&mut self, bytes: usize) {
        self.current = self.current.saturating_add(bytes);
    }

    pub fn end_period(&mut self) {
        if self.current > 0 {
            self.previous = std::mem::take(&mut self.current);
        }
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.current.max(self.previous)
    }
}

/// What is known of the append at hand.
#[derive(Debug, Clone, Copy)]
pub(crate) struct AppendRequest {
    pub len: usize,
    pub records: u64,
    pub timestamp: Timestamp,
    pub pace: usize,
    /// Whether a sync of the file itself follows at once.
    pub synced: bool,
    /// The size that the segment may grow to.
    pub limit: usize,
    /// Whether it may pass the cap, and so must take no more than it needs.
    pub overdraws: bool,
}

/// What to do before the append. Any range may be empty.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Plan {
    /// The size that the file needs.
    pub size: usize,
    /// This is to be written with zeros, which makes pages as large as the write.
    pub zero: Range<usize>,
    pub prefault_now: Range<usize>,
    pub prefault_in_background: Range<usize>,
    pub method: WriteMethod,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Preallocation {
    prepared_end: usize,
    /// The size of the pages before `prepared_end`.
    page: usize,
    /// An unsynced append that ends by here is a mapped store, with no need to plan.
    pub ready_end: usize,
}

impl Preallocation {
    pub fn plan(&mut self, start: usize, request: AppendRequest) -> Plan {
        let end = start + request.len;
        let limit = request.limit.max(end);
        let wanted = wanted_page(request);
        let (mut zero, mut prefault_now, mut prefault_in_background) = (0..0, 0..0, 0..0);

        if end > self.prepared_end {
            let from = start.max(self.prepared_end);
            (self.page, self.prepared_end) = (wanted, end.next_multiple_of(wanted).min(limit));
            if wanted > SMALL_PAGE_BYTES {
                zero = from..self.prepared_end;
            }
        }

        let wastes_the_page = self.page > SMALL_PAGE_BYTES && request.pace < self.page / 4;
        let is_mapped = !request.synced && !wastes_the_page;
        let method = if is_mapped { WriteMethod::Mapped } else { WriteMethod::Positional };
        self.ready_end = if is_mapped { self.prepared_end } else { 0 };

        if self.page == HUGE_PAGE_BYTES && wanted == HUGE_PAGE_BYTES {
            // Stay one page ahead, and plan again on reaching it.
            let page_end = end.next_multiple_of(HUGE_PAGE_BYTES);
            self.ready_end = page_end.min(self.prepared_end);
            let ahead = (page_end + HUGE_PAGE_BYTES).min(limit);
            if self.prepared_end < ahead {
                // This waits for the background thread, or stands in if it is late.
                prefault_now = page_end - HUGE_PAGE_BYTES..self.ready_end;
                prefault_in_background = self.prepared_end..ahead;
                self.prepared_end = ahead;
            }
        }
        Plan { size: self.prepared_end, zero, prefault_now, prefault_in_background, method }
    }
}

fn wanted_page(request: AppendRequest) -> usize {
    let AppendRequest { pace, limit, synced, overdraws, .. } = request;
    let is_stream = !synced && !overdraws && pace >= MIN_LARGE_PAGE_BYTES.min(limit / 8);
    if is_stream {
        1 << pace.clamp(SMALL_PAGE_BYTES, HUGE_PAGE_BYTES).ilog2()
    } else {
        SMALL_PAGE_BYTES
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MIB: usize = 1 << 20;

    fn unsynced(pace: usize) -> AppendRequest {
        AppendRequest {
            len: 100,
            records: 1,
            timestamp: Timestamp(0),
            pace,
            synced: false,
            limit: 64 * MIB,
            overdraws: false,
        }
    }

    #[test]
    fn a_quiet_queue_prepares_nothing() {
        let plan = Preallocation::default().plan(4096, unsynced(100));
        assert_eq!((plan.size, plan.method), (8192, WriteMethod::Mapped));
        assert!(plan.zero.is_empty() && plan.prefault_in_background.is_empty());
    }

    #[test]
    fn large_pages_start_at_128_kib_or_an_eighth_of_the_segment() {
        for (limit, least) in [(64 * MIB, 128 << 10), (64 << 10, 8 << 10)] {
            let zero = |pace| {
                Preallocation::default().plan(4096, AppendRequest { limit, ..unsynced(pace) }).zero
            };
            assert_eq!((zero(least - 1), zero(least)), (0..0, 4096..least));
        }
    }

    #[test]
    fn a_trickle_after_a_stream_stays_out_of_its_huge_pages() {
        let mut preallocation = Preallocation::default();
        let plan = preallocation.plan(40 * MIB, unsynced(40 * MIB));
        assert_eq!(
            (plan.method, plan.prefault_in_background),
            (WriteMethod::Mapped, 42 * MIB..44 * MIB)
        );
        assert_eq!(preallocation.plan(43 * MIB, unsynced(100)).method, WriteMethod::Positional);
        assert_eq!(preallocation.plan(44 * MIB, unsynced(100)).method, WriteMethod::Mapped);
    }

    proptest! {
        #[test]
        fn zeros_never_land_on_records_and_the_file_always_fits(
            appends in prop::collection::vec((0..23u32, 0..24u32, any::<bool>()), 1..60),
            limit in 65_536..9 * MIB,
        ) {
            let (mut preallocation, mut start) = (Preallocation::default(), 4096);
            for (len, pace, synced) in appends {
                let len = 23 + (1 << len);
                let plan = preallocation.plan(start, AppendRequest { len, records: 1, timestamp: Timestamp(0), pace: 1 << pace, synced, limit, overdraws: false });
                let is_ahead = plan.zero.start >= start && plan.zero.end <= plan.size;
                assert!(plan.zero.is_empty() || is_ahead);
                assert!(plan.zero.len() <= len + HUGE_PAGE_BYTES);
                start += len;
                assert!((start..=limit.max(start)).contains(&plan.size));
                assert!(preallocation.ready_end <= plan.size);
            }
        }
    }
}
