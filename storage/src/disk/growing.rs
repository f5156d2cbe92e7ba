//! A mapped file that starts small and grows in place, and its two ways to be written.

use std::cell::Cell;
use std::sync::Arc;

use super::unmapped::Unmapped;
use super::{File, Map, MapBudget, MapWriter, unless_refused};
use crate::Result;
use crate::error::best_effort;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Way {
    /// A copy into the mapping: no system call, but it dirties a whole page, of up to 2 MiB.
    Mapped,
    /// A system call, which dirties only the blocks that it touches and can report a full disk.
    Positional,
}

/// Whether a mapped store is safe. One that needs a new block raises a signal on a full disk.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stores {
    Safe,
    /// They were safe at the last sync, but another program may have cloned the file since.
    Unchecked,
    Unsafe,
}

pub(crate) struct GrowingFile {
    file: Arc<dyn File>,
    writer: Box<dyn MapWriter>,
    capacity: usize,
    stores: Cell<Stores>,
}

impl GrowingFile {
    /// Grows `file` to `capacity`, which is no less than its size, and maps it.
    pub fn new(file: Arc<dyn File>, capacity: usize, budget: &MapBudget) -> Result<Self> {
        let rewrites_in_place = file.reserve(capacity)?;
        let mapped = match budget.take(capacity) {
            Some(share) => unless_refused(file.clone().map_for_writing(share))?,
            None => None,
        };
        let stores =
            if rewrites_in_place && mapped.is_some() { Stores::Safe } else { Stores::Unsafe };
        let writer = mapped.unwrap_or_else(|| Box::new(Unmapped::new(file.clone())));
        Ok(Self { file, writer, capacity, stores: stores.into() })
    }

    /// For a file that was just created. It must grow before it is written.
    pub fn empty(file: Arc<dyn File>) -> Self {
        Self {
            writer: Box::new(Unmapped::new(file.clone())),
            file,
            capacity: 0,
            stores: Stores::Unsafe.into(),
        }
    }

    /// Grows the file to `ample`, so that this is rare, or failing that to `needed`. `admit` is
    /// asked before each try. The file is mapped anew with nothing published; views of the old
    /// mapping stay valid.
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

    /// Takes the room for its capacity now. On a copy-on-write disk, growing takes none.
    pub fn occupy(&self) -> Result<()> {
        self.file.occupy(self.capacity)
    }

    /// Durably removes all from `size` on. Nothing may be written afterwards.
    #[cold]
    pub fn cut_off(&mut self, size: usize) -> Result<()> {
        self.stores.set(Stores::Unsafe);
        self.file.truncate(size)?;
        self.file.sync()
    }

    /// Whether `len` bytes at `position` are known to be zeros.
    #[cold]
    pub fn is_blank(&self, position: usize, len: usize) -> bool {
        self.file.read(position, len).is_ok_and(|bytes| bytes.iter().all(|&byte| byte == 0))
    }

    #[inline]
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Whether mapped stores are safe here. If not, every write is positional.
    #[inline]
    pub fn takes_stores(&self) -> bool {
        match self.stores.get() {
            Stores::Safe => true,
            Stores::Unchecked => self.check_stores(),
            Stores::Unsafe => false,
        }
    }

    /// As [`Self::takes_stores`], but false if it would take a system call to tell.
    pub fn is_known_to_take_stores(&self) -> bool {
        self.stores.get() == Stores::Safe
    }

    #[cold]
    fn check_stores(&self) -> bool {
        let is_safe = !self.file.has_been_cloned();
        self.stores.set(if is_safe { Stores::Safe } else { Stores::Unsafe });
        is_safe
    }

    /// Every sync starts with this, so the first write after each checks the file again.
    pub fn map(&self) -> Arc<dyn Map> {
        if self.stores.get() == Stores::Safe {
            self.stores.set(Stores::Unchecked);
        }
        self.writer.shared()
    }

    #[inline]
    pub fn write(&mut self, position: usize, bytes: &[u8], way: Way) -> Result<()> {
        if way == Way::Mapped && self.takes_stores() {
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
