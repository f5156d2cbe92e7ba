//! A growing file is mapped, starts small and grows in place. It can be written in two ways.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use super::unmapped::Unmapped;
use super::{File, Map, MapBudget, MapWriter, unless_refused};
use crate::types::{Result, best_effort};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum WriteMethod {
    /// A copy into the mapping takes no system call, but dirties a whole page, of up to 2 MiB.
    Mapped,
    /// A system call dirties only the blocks that it touches, and can report a full disk.
    Positional,
}

/// A mapped store is unsafe if it may need a new block, since a full disk then raises a signal.
#[derive(Clone, Copy, PartialEq, Eq)]
enum StoreSafety {
    Safe,
    /// Stores were safe at the last check, but another program may have cloned the file since.
    Unchecked,
    Unsafe,
}

pub(crate) struct GrowingFile {
    file: Arc<dyn File>,
    writer: Box<dyn MapWriter>,
    /// This is the writer's shared side.
    map: Arc<dyn Map>,
    capacity: usize,
    stores: Cell<StoreSafety>,
}

impl GrowingFile {
    /// Grows `file` to `capacity`, which is no less than its size, and maps it.
    pub fn new(file: Arc<dyn File>, capacity: usize, budget: &MapBudget) -> Result<Self> {
        let rewrites_in_place = file.reserve(capacity)?;
        let map = |share| unless_refused(file.clone().map_for_writing(share));
        let mapped = budget.take(capacity).map_or(Ok(None), map)?;
        let is_safe = rewrites_in_place && mapped.is_some();
        let stores = if is_safe { StoreSafety::Safe } else { StoreSafety::Unsafe };
        let writer = mapped.unwrap_or_else(|| Box::new(Unmapped::new(file.clone())));
        Ok(Self { file, map: writer.shared(), writer, capacity, stores: stores.into() })
    }

    /// Wraps a file that was just created. The file must grow before it is written.
    pub fn empty(file: Arc<dyn File>) -> Self {
        let writer = Box::new(Unmapped::new(file.clone()));
        Self { file, map: writer.shared(), writer, capacity: 0, stores: StoreSafety::Unsafe.into() }
    }

    /// Grows the file to `ample`, so that this is rare, or else to `needed`, asking `admit` before
    /// each try. The file is mapped anew with nothing published, and old views stay valid.
    pub fn grow(
        &mut self,
        needed: usize,
        ample: usize,
        budget: &MapBudget,
        admit: impl Fn(usize) -> Result<()>,
    ) -> Result<()> {
        let grown = |capacity: usize| {
            admit(capacity)?;
            // A reservation that fails keeps what it got, which may be all the room that there was.
            Self::new(self.file.clone(), capacity, budget)
                .inspect_err(|_| best_effort(self.file.truncate(self.capacity)))
        };
        *self = match grown(ample.max(needed)) {
            Err(error) if error.is_lack_of_room() && needed < ample => grown(needed),
            grown => grown,
        }?;
        Ok(())
    }

    /// Takes the room for the file's capacity now. On a copy-on-write disk, growing takes none.
    pub fn occupy(&self) -> Result<()> {
        self.file.occupy(self.capacity)
    }

    /// Durably removes the bytes from `size` on. Nothing may be written afterwards.
    #[cold]
    pub fn cut_off(&mut self, size: usize) -> Result<()> {
        self.stores.set(StoreSafety::Unsafe);
        self.file.truncate(size)?;
        self.file.sync()
    }

    #[cold]
    pub fn is_blank(&self, position: usize, len: usize) -> bool {
        self.file.read(position, len).is_ok_and(|bytes| bytes.iter().all(|&byte| byte == 0))
    }

    #[inline]
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Returns whether mapped stores are safe here. If not, every write is positional.
    #[inline]
    pub fn takes_stores(&self) -> bool {
        match self.stores.get() {
            StoreSafety::Safe => true,
            StoreSafety::Unchecked => self.check_stores(),
            StoreSafety::Unsafe => false,
        }
    }

    /// Returns whether mapped stores are known to be safe without a system call to check.
    pub fn is_known_to_take_stores(&self) -> bool {
        self.stores.get() == StoreSafety::Safe
    }

    #[cold]
    fn check_stores(&self) -> bool {
        let is_safe = !self.file.has_been_cloned();
        self.stores.set(if is_safe { StoreSafety::Safe } else { StoreSafety::Unsafe });
        is_safe
    }

    /// Has the next write check again whether the file has been cloned. The flusher calls this.
    pub fn expect_clone(&self) {
        if self.stores.get() == StoreSafety::Safe {
            self.stores.set(StoreSafety::Unchecked);
        }
    }

    /// Returns the shared side of the mapping.
    pub fn map(&self) -> &Arc<dyn Map> {
        &self.map
    }

    #[inline]
    pub fn prefetch(&self, range: Range<usize>) {
        self.writer.prefetch(range);
    }

    #[inline]
    pub fn write(&mut self, position: usize, bytes: &[u8], method: WriteMethod) -> Result<()> {
        if method == WriteMethod::Mapped && self.takes_stores() {
            self.writer.store(position, bytes)
        } else {
            self.file.write(position, bytes)
        }
    }

    #[inline]
    pub fn write_word(&mut self, position: usize, word: u64) -> Result<()> {
        if self.takes_stores() {
            self.writer.store_word(position, word)
        } else {
            self.file.write(position, &word.to_le_bytes())
        }
    }

    /// Returns the word at `position`, or zero beyond the end of the file.
    #[inline]
    pub fn word(&self, position: usize) -> Result<u64> {
        if position < self.capacity { self.writer.word(position) } else { Ok(0) }
    }

    #[inline]
    pub fn publish(&mut self, end: usize) {
        self.writer.publish(end);
    }
}
