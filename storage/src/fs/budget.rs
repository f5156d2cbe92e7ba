//! Mappings are limited: in bytes for each store, and in number and addresses for the process.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use super::platform;
use super::recent::Recent;

/// This many idle mappings are enough that seeking about a backlog rarely maps a segment twice.
const MAX_IDLE_MAPPINGS: usize = 64;
/// All stores together take one part in this many of what the system allows the process. The heap
/// and threads need mappings and addresses too, and the process aborts if they get none.
const PARTS: usize = 4;

static MAX_MAPPINGS: LazyLock<usize> = LazyLock::new(|| platform::max_mappings() / PARTS);
/// These two count what all stores in this process have mapped.
static MAPPINGS: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);
static MAPPED_BYTES: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

pub(crate) struct MapBudget {
    max_bytes: usize,
    bytes: Arc<AtomicUsize>,
    /// These stay mapped although nobody is reading or writing them.
    pub idle: Recent<dyn Send + Sync>,
}

/// A share is the right to map some bytes. The mapping keeps it for as long as it lives.
#[derive(Debug)]
pub struct MapShare {
    /// The mapping may be this long.
    pub bytes: usize,
    _counted: [Counted; 3],
}

impl MapBudget {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, bytes: Arc::default(), idle: Recent::new(MAX_IDLE_MAPPINGS) }
    }

    /// Takes a share, and unmaps idle mappings if it has to. Without one, system calls must do.
    pub fn take(&self, bytes: usize) -> Option<MapShare> {
        loop {
            match self.take_if_free(bytes) {
                None => self.idle.pop_oldest()?,
                share => return share,
            };
        }
    }

    fn take_if_free(&self, bytes: usize) -> Option<MapShare> {
        let of_store = Counted::new(&self.bytes, bytes, self.max_bytes)?;
        let mapping = Counted::new(&MAPPINGS, 1, *MAX_MAPPINGS)?;
        let addresses = Counted::new(&MAPPED_BYTES, bytes, addresses_for_stores())?;
        Some(MapShare { bytes, _counted: [mapping, addresses, of_store] })
    }
}

/// Returns how many bytes of addresses stores may take, under `ulimit -v`. It is worked out each
/// time, since the rest of the program grows and may change the limit.
pub(crate) fn addresses_for_stores() -> usize {
    let Some((limit, used)) = platform::address_limit_and_use() else { return usize::MAX };
    let by_others = used.saturating_sub(MAPPED_BYTES.load(Relaxed));
    limit.saturating_sub(by_others) / PARTS
}

/// An amount stays added to a total until this value is dropped.
#[derive(Debug)]
struct Counted {
    total: Arc<AtomicUsize>,
    amount: usize,
}

impl Counted {
    fn new(total: &Arc<AtomicUsize>, amount: usize, limit: usize) -> Option<Self> {
        let raised = |total: usize| total.checked_add(amount).filter(|&total| total <= limit);
        total.fetch_update(Relaxed, Relaxed, raised).ok()?;
        Some(Self { total: total.clone(), amount })
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.total.fetch_sub(self.amount, Relaxed);
    }
}
