//! A mapped file that starts small and grows in place, and its two ways to be written.

use std::sync::Arc;

use super::{File, Map, MapWriter};
use crate::Result;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Way {
    /// A copy into the mapping: no system call, but it dirties a whole page, of up to 2 MiB.
    Mapped,
    /// A system call, which dirties only the blocks that it touches and can report a full disk.
    Positional,
}

pub(crate) struct GrowingFile {
    file: Arc<dyn File>,
    writer: Box<dyn MapWriter>,
    capacity: usize,
    takes_stores: bool,
}

impl GrowingFile {
    /// Grows `file` to `capacity`, which is no less than its size, and maps it.
    pub fn new(file: Arc<dyn File>, capacity: usize) -> Result<Self> {
        let takes_stores = file.reserve(capacity)?;
        let writer = file.clone().map_for_writing(capacity)?;
        Ok(Self { file, writer, capacity, takes_stores })
    }

    /// Maps the file anew, with nothing published. Views of the old mapping stay valid.
    pub fn grow(&mut self, capacity: usize) -> Result<()> {
        *self = Self::new(self.file.clone(), capacity)?;
        Ok(())
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Whether mapped stores are safe here. If not, every write is positional.
    pub fn takes_stores(&self) -> bool {
        self.takes_stores
    }

    pub fn map(&self) -> Arc<dyn Map> {
        self.writer.shared()
    }

    #[inline]
    pub fn write(&mut self, position: usize, bytes: &[u8], way: Way) -> Result<()> {
        if way == Way::Mapped && self.takes_stores {
            self.writer.store(position, bytes)
        } else {
            self.file.write(position, bytes)
        }
    }

    #[inline]
    pub fn write_word(&mut self, position: usize, word: u64) -> Result<()> {
        if self.takes_stores {
            self.writer.store_word(position, word)
        } else {
            self.file.write(position, &word.to_le_bytes())
        }
    }

    /// The word at `position`; zero beyond the end of the file.
    #[inline]
    pub fn word(&self, position: usize) -> Result<u64> {
        if position < self.capacity { self.writer.word(position) } else { Ok(0) }
    }

    #[inline]
    pub fn publish(&mut self, end: usize) {
        self.writer.publish(end);
    }
}
