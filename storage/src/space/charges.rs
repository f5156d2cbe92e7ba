//! What the segments of one log take of their topic's cap and of the disk.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use super::footprint::Footprint;
use super::quota::Quota;
use super::reserve::Reserve;
use crate::types::{Error, LogKind, Offset, Result, best_effort};

/// The charge for each segment, by its first offset. All is given back when this is dropped.
pub(crate) struct Charges {
    pub quota: Arc<Quota>,
    pub reserve: Arc<Reserve>,
    pub kind: LogKind,
    segments: Mutex<BTreeMap<Offset, Footprint>>,
    table_bytes: Mutex<u64>,
}

impl Charges {
    pub fn new(quota: &Arc<Quota>, reserve: &Arc<Reserve>, kind: LogKind) -> Arc<Self> {
        let (quota, reserve) = (quota.clone(), reserve.clone());
        Arc::new(Self {
            quota,
            reserve,
            kind,
            segments: Mutex::default(),
            table_bytes: Mutex::default(),
        })
    }

    pub fn file_bytes(&self, base: Offset) -> u64 {
        self.segments.lock().get(&base).map_or(0, |footprint| footprint.bytes)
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

    /// Asks for the room of a new table, which must leave the reserve alone.
    pub fn request_table(&self, bytes: u64, path: &Path) -> Result<()> {
        if !self.reserve.can_spare(bytes) {
            return Err(Error::DiskFull { action: "write", path: path.into() });
        }
        self.book_table(0, bytes, true)
    }

    /// Records a change in the size of the log's tables that is a fact already.
    pub fn resize_table(&self, before: u64, after: u64) {
        best_effort(self.book_table(before, after, false));
    }

    fn book_table(&self, before: u64, after: u64, must_fit: bool) -> Result<()> {
        let mut charged = self.table_bytes.lock();
        let total = charged.saturating_sub(before) + after;
        let [from, to] = [*charged, total].map(Footprint::of_tables);
        self.quota.book(self.kind, from, to, must_fit).map(|()| *charged = total)
    }

    pub fn release(&self, base: Offset) {
        self.set(base, Footprint::default());
        self.segments.lock().remove(&base);
    }

    pub fn release_all(&self) {
        let bases = Vec::from_iter(self.segments.lock().keys().copied());
        bases.into_iter().for_each(|base| self.release(base));
        self.resize_table(u64::MAX, 0);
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
