//! The store's limit on mapped bytes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::recent::Recent;

/// Enough that seeking about a backlog rarely maps a segment twice.
const MAX_IDLE_MAPPINGS: usize = 64;

pub(crate) struct MapBudget {
    left: Arc<AtomicUsize>,
    /// What stays mapped although nobody is reading or writing it.
    pub idle: Recent<dyn Send + Sync>,
}

/// The right to map some bytes. The mapping keeps it for as long as it lives.
pub(crate) struct MapShare {
    pub bytes: usize,
    left: Arc<AtomicUsize>,
}

impl MapBudget {
    pub fn new(bytes: usize) -> Self {
        Self { left: Arc::new(bytes.into()), idle: Recent::new(MAX_IDLE_MAPPINGS) }
    }

    /// Unmaps what is idle if it has to. `None` means that system calls must do instead.
    pub fn take(&self, bytes: usize) -> Option<MapShare> {
        let taken = |left: usize| left.checked_sub(bytes);
        while self.left.fetch_update(Ordering::Relaxed, Ordering::Relaxed, taken).is_err() {
            self.idle.pop_oldest()?;
        }
        Some(MapShare { bytes, left: self.left.clone() })
    }
}

impl Drop for MapShare {
    fn drop(&mut self) {
        self.left.fetch_add(self.bytes, Ordering::Relaxed);
    }
}
