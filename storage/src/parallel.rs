//! Overlaps syncs: a disk finishes many at once much sooner than one after another.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use parking_lot::Mutex;

use crate::Result;
use crate::disk::addresses_for_stores;

/// A thread's stack, and the addresses that glibc sets aside for its heap and never gives back.
const HELPER_BYTES: usize = 66 << 20;

/// How many threads share a job.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Parallel(usize);

impl Parallel {
    pub const WIDE: Self = Self(16);
    /// The caller does it all, in order.
    pub const NONE: Self = Self(1);

    /// Runs `work` on every item, even after one has failed. Returns the results in order, or the
    /// first error in that order.
    pub fn try_map<T: Sync, R: Send>(
        self,
        items: &[T],
        work: impl Fn(&T) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        self.map(items, work).into_iter().collect()
    }

    /// Runs `work` on every item, and returns the results in order.
    pub fn map<T: Sync, R: Send>(self, items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
        let next = AtomicUsize::new(0);
        let results: Mutex<Vec<(usize, R)>> = Mutex::default();
        let take_turns = || {
            loop {
                let index = next.fetch_add(1, Ordering::Relaxed);
                let Some(item) = items.get(index) else { return };
                let result = work(item);
                results.lock().push((index, result));
            }
        };
        thread::scope(|scope| {
            for _ in 0..self.helpers_for(items.len()) {
                // A helper that cannot start leaves its share to this thread.
                let _ = thread::Builder::new()
                    .name("ferrylog-sync".into())
                    .spawn_scoped(scope, take_turns);
            }
            take_turns();
        });
        let mut results = results.into_inner();
        results.sort_unstable_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }

    fn helpers_for(self, items: usize) -> usize {
        match items.min(self.0) {
            0 | 1 => 0,
            threads => (threads - 1).min(addresses_for_stores() / HELPER_BYTES),
        }
    }
}
