//! Delivers a keyed backlog with default settings, and counts the heap meanwhile.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use ferrylog::{Delivery, Dispatcher, Store, Subscription};
use ferrylog_bench::{BODY, TOPIC};
use peak_alloc::PeakAlloc;

pub const KEYS: u64 = 10_000;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

/// The most that this process has held, from its start until the store is closed.
pub fn peak_heap_bytes(dir: &Path, messages: u64) -> Result<usize> {
    // The offset that each key is due next. A bit for each message would grow with the backlog.
    let due: Arc<[AtomicU64]> = (0..KEYS).map(AtomicU64::new).collect();
    let store = Store::open(dir)?;
    let (dispatcher, keys) = (Dispatcher::new(&store), due.clone());
    dispatcher.subscribe(Subscription::new(TOPIC, "drain"), move |delivery: &Delivery| {
        let offset = delivery.offset().0;
        let due = &keys[(offset % KEYS) as usize];
        if due.load(Relaxed) == offset && delivery.body() == BODY {
            due.store(offset + KEYS, Relaxed);
        }
        Ok(())
    })?;
    dispatcher.wait_drained(Duration::MAX)?;
    dispatcher.shutdown(Duration::MAX)?;
    store.close()?;
    let arrived: u64 = due.iter().map(|due| due.load(Relaxed) / KEYS).sum();
    ensure!(arrived == messages, "{arrived} of {messages} messages arrived whole and in order");
    Ok(HEAP.peak_usage())
}
