//! The limits on mappings: the store's on bytes, and the process's on their number and addresses.

use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use super::platform;
use crate::recent::Recent;

/// Enough that seeking about a backlog rarely maps a segment twice.
const MAX_IDLE_MAPPINGS: usize = 64;
/// All stores together take one part in this many of what the system allows the process. The heap
/// and threads need mappings and addresses too, and the process aborts if they get none.
const PARTS: usize = 4;

static MAX_MAPPINGS: LazyLock<usize> = LazyLock::new(|| platform::max_mappings() / PARTS);
/// What all stores in this process have mapped.
static MAPPINGS: AtomicUsize = AtomicUsize::new(0);
static MAPPED_BYTES: AtomicUsize = AtomicUsize::new(0);

pub(crate) struct MapBudget {
    max_bytes: usize,
    bytes: Arc<AtomicUsize>,
    /// What stays mapped although nobody is reading or writing it.
    pub idle: Recent<dyn Send + Sync>,
}

/// The right to map some bytes. The mapping keeps it for as long as it lives.
pub(crate) struct MapShare {
    pub bytes: usize,
    _claims: [Claim<&'static AtomicUsize>; 2],
    _of_store: Claim<Arc<AtomicUsize>>,
}

impl MapBudget {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, bytes: Arc::default(), idle: Recent::new(MAX_IDLE_MAPPINGS) }
    }

    /// Unmaps what is idle if it has to. `None` means that system calls must do instead.
    pub fn take(&self, bytes: usize) -> Option<MapShare> {
        loop {
            match self.take_if_free(bytes) {
                None => self.idle.pop_oldest()?,
                share => return share,
            };
        }
    }

    fn take_if_free(&self, bytes: usize) -> Option<MapShare> {
        let _of_store = Claim::new(self.bytes.clone(), bytes, self.max_bytes)?;
        let mapping = Claim::new(&MAPPINGS, 1, *MAX_MAPPINGS)?;
        let addresses = Claim::new(&MAPPED_BYTES, bytes, addresses_for_stores())?;
        Some(MapShare { bytes, _claims: [mapping, addresses], _of_store })
    }
}

/// How many bytes of addresses stores may take, under `ulimit -v`. It is worked out each time, since
/// the rest of the program grows and may change the limit.
pub(crate) fn addresses_for_stores() -> usize {
    platform::max_addresses().map_or(usize::MAX, |limit| {
        let by_others = platform::used_addresses().saturating_sub(MAPPED_BYTES.load(Relaxed));
        limit.saturating_sub(by_others) / PARTS
    })
}

/// A part of a total, which is taken off again when this is dropped.
struct Claim<T: Deref<Target = AtomicUsize>> {
    total: T,
    amount: usize,
}

impl<T: Deref<Target = AtomicUsize>> Claim<T> {
    fn new(total: T, amount: usize, limit: usize) -> Option<Self> {
        let raised = |total: usize| total.checked_add(amount).filter(|&total| total <= limit);
        total.fetch_update(Relaxed, Relaxed, raised).ok()?;
        Some(Self { total, amount })
    }
}

impl<T: Deref<Target = AtomicUsize>> Drop for Claim<T> {
    fn drop(&mut self) {
        self.total.fetch_sub(self.amount, Relaxed);
    }
}
