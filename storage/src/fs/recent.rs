//! [`Recent`] bounds the things that can be opened again: descriptors and mappings.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

/// This keeps the last few items alive. Their owners hold a `Weak`, and reopen a dropped item.
pub(crate) struct Recent<T: ?Sized> {
    limit: usize,
    kept: Mutex<VecDeque<Arc<T>>>,
}

impl<T: ?Sized> Recent<T> {
    pub fn new(limit: usize) -> Self {
        Self { limit, kept: Mutex::default() }
    }

    pub fn keep(&self, item: Arc<T>) {
        let mut kept = self.kept.lock();
        kept.push_back(item);
        let _oldest = if kept.len() > self.limit { kept.pop_front() } else { None };
        // Closing or unmapping the oldest item needs no lock.
        drop(kept);
    }

    pub fn forget(&self, item: *const T) {
        self.kept.lock().retain(|kept| !std::ptr::addr_eq(Arc::as_ptr(kept), item));
    }

    pub fn pop_oldest(&self) -> Option<Arc<T>> {
        self.kept.lock().pop_front()
    }

    pub fn clear(&self) {
        self.kept.lock().clear();
    }
}
