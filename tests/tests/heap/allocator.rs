//! Counts the heap of the whole process, since a dispatcher allocates on threads of its own.

#![allow(unsafe_code, reason = "an allocator cannot be written without it")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);
static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);
static PEAK_BYTES: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call is passed on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        PEAK_BYTES.fetch_max(LIVE_BYTES.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller has promised the same of `layout`.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: `block` came from `alloc` with this layout, and so from the system's allocator.
        unsafe { System.dealloc(block, layout) }
    }
}

/// The heap, which one test at a time may use.
pub struct Heap {
    _turn: MutexGuard<'static, ()>,
}

impl Heap {
    pub fn take_over() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        Self { _turn: TURN.lock().unwrap_or_else(PoisonError::into_inner) }
    }

    /// How many there have been so far.
    pub fn allocations(&self) -> usize {
        ALLOCATIONS.load(Relaxed)
    }

    /// Runs `work`, and returns how far the heap rose at most meanwhile.
    pub fn peak_growth_bytes(&self, work: impl FnOnce()) -> usize {
        let before = LIVE_BYTES.load(Relaxed);
        PEAK_BYTES.store(before, Relaxed);
        work();
        PEAK_BYTES.load(Relaxed).saturating_sub(before)
    }
}
