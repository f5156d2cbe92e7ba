//! System calls take the place of a mapping when a limit is reached or the system refuses to map.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;

use super::{File, Map, MapWriter};
use crate::types::Result;

#[derive(Clone)]
pub(super) struct Unmapped {
    file: Arc<dyn File>,
    published: Arc<AtomicUsize>,
}

impl Unmapped {
    pub fn new(file: Arc<dyn File>) -> Self {
        Self { file, published: Arc::default() }
    }

    fn read(&self, range: Range<usize>) -> Result<Vec<u8>> {
        let end = range.end.min(self.published.load(Ordering::Acquire));
        self.file.read(range.start, end.saturating_sub(range.start))
    }
}

impl Map for Unmapped {
    fn view(self: Arc<Self>, range: Range<usize>) -> Result<Bytes> {
        self.read(range).map(Bytes::from)
    }

    fn copy(&self, range: Range<usize>, out: &mut Vec<u8>) -> Result<()> {
        self.read(range).map(|bytes| out.extend(bytes))
    }

    fn load(&self, _: Range<usize>) -> Result<()> {
        Ok(())
    }

    fn prefault(&self, _: Range<usize>) {}

    fn sync(&self, _: usize) -> Result<()> {
        self.file.sync()
    }
}

impl MapWriter for Unmapped {
    fn shared(&self) -> Arc<dyn Map> {
        Arc::new(self.clone())
    }

    fn store(&mut self, position: usize, bytes: &[u8]) -> Result<()> {
        self.file.write(position, bytes)
    }

    fn store_word(&mut self, position: usize, word: u64) -> Result<()> {
        self.store(position, &word.to_le_bytes())
    }

    fn word(&self, position: usize) -> Result<u64> {
        Ok(self.file.read(position, 8)?.first_chunk().copied().map_or(0, u64::from_le_bytes))
    }

    fn publish(&mut self, end: usize) {
        self.published.fetch_max(end, Ordering::Release);
    }
}
