//! A window of many dedup ids.

use std::ops::Range;
use std::time::Duration;

use ferrylog::{Message, StoreOptions};
use ferrylog_tests::{Fixture, unsynced};

use crate::allocator::Heap;

/// On the heap they would take 100 MB.
const IDS: u32 = 1_000_000;
const MAX_BYTES: usize = 32 << 20;

/// Returns how many were duplicates.
fn send(fixture: &Fixture, ids: Range<u32>) -> usize {
    let batches = ids.step_by(1000).map(|first| {
        let message = |id: u32| Message::new("").dedup_id(id.to_string());
        let batch = Vec::from_iter((first..first + 1000).map(message));
        fixture.queue().append_batch(&batch).unwrap().filter(|sent| sent.duplicate).count()
    });
    batches.sum()
}

#[test]
fn a_million_ids_in_one_segment_are_remembered_and_read_back_with_a_bounded_heap() {
    let heap = Heap::take_over();
    let options = StoreOptions::new().flush_interval(Duration::MAX);
    let fixture = Fixture::with(options, unsynced().dedup_for(Duration::from_secs(3600)));
    let sending = heap.peak_growth_bytes(|| assert_eq!(send(&fixture, 0..IDS), 0));
    assert!(sending < MAX_BYTES, "{sending}");

    // Turning the window off removes the tables, so all has to be read from the log.
    for window in [Duration::ZERO, Duration::from_secs(3600)] {
        fixture.store.ensure_topic(fixture.topic.name(), unsynced().dedup_for(window)).unwrap();
        fixture.store.reclaim().unwrap();
    }
    let reading_back = heap.peak_growth_bytes(|| {
        for first in (0..IDS).step_by(50_000) {
            assert_eq!(send(&fixture, first..first + 1000), 1000);
        }
    });
    assert!(reading_back < MAX_BYTES, "{reading_back}");
}
