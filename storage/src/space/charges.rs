//! What the segments of one log take of their topic's cap and of the disk.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::footprint::Footprint;
use super::quota::Quota;
use super::reserve::Reserve;
use crate::types::{LogKind, Offset, Result, best_effort};

/// The charge for each segment, by its first offset. All is given back when this is dropped.
pub(crate) struct Charges {
    pub quota: Arc<Quota>,
    pub reserve: Arc<Reserve>,
    pub kind: LogKind,
    segments: Mutex<BTreeMap<Offset, Footprint>>,
}

impl Charges {
    pub fn new(quota: &Arc<Quota>, reserve: &Arc<Reserve>, kind: LogKind) -> Arc<Self> {
        let (quota, reserve) = (quota.clone(), reserve.clone());
        Arc::new(Self { quota, reserve, kind, segments: Mutex::default() })
    }

    pub fn of(&self, base: Offset) -> Footprint {
        self.segments.lock().get(&base).copied().unwrap_or_default()
    }

    pub fn file_bytes(&self, base: Offset) -> u64 {
        self.of(base).bytes
    }

    /// Records a size that is a fact already.
    pub fn set(&self, base: Offset, footprint: Footprint) {
        best_effort(self.book(base, footprint, false));
    }

    /// Asks to grow a segment. If this or the growing fails, the caller sets the old size again.
    pub fn request(&self, base: Offset, from: usize, to: Footprint, overdraws: bool) -> Result<()> {
        self.book(base, to, !overdraws)?;
        if self.kind == LogKind::Messages {
            self.reserve.admit_growth(to.bytes.saturating_sub(from as u64))?;
        }
        Ok(())
    }

    pub fn release(&self, base: Offset) {
        self.set(base, Footprint::default());
        self.segments.lock().remove(&base);
    }

    pub fn release_all(&self) {
        let bases = Vec::from_iter(self.segments.lock().keys().copied());
        bases.into_iter().for_each(|base| self.release(base));
    }

    fn book(&self, base: Offset, after: Footprint, must_fit: bool) -> Result<()> {
        let mut segments = self.segments.lock();
        let charged = segments.entry(base).or_default();
        self.quota.book(self.kind, *charged, after, must_fit)?;
        self.reserve.count_log_bytes(charged.bytes, after.bytes);
        *charged = after;
        Ok(())
    }
}

impl Drop for Charges {
    fn drop(&mut self) {
        self.release_all();
    }
}
