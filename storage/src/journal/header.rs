//! The header of one of the journal's files, as a reader finds it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::format::{FIRST_COMMIT, Generation, SlotValue, Slots};
use crate::fs::{Access, Disk, File};
use crate::types::{Result, if_found};

#[derive(Clone)]
pub(super) struct FileHeader {
    pub path: PathBuf,
    /// There is none if it is missing.
    pub file: Option<Arc<dyn File>>,
    pub size: usize,
    pub value: Option<SlotValue>,
    pub has_bad_slot: bool,
}

impl FileHeader {
    pub fn read(disk: &dyn Disk, path: &Path) -> Result<Self> {
        let file = if_found(disk.open(path, Access::Read))?;
        Self { path: path.to_owned(), file, size: 0, value: None, has_bad_slot: false }.read_again()
    }

    pub fn read_again(&self) -> Result<Self> {
        let Some(file) = &self.file else { return Ok(self.clone()) };
        let bytes = file.read(0, Slots::BYTES)?;
        let value = Slots::decode(&bytes, 0, &self.path).value();
        Ok(Self {
            size: file.size()?,
            value,
            has_bad_slot: !Slots::are_intact(&bytes),
            ..self.clone()
        })
    }

    /// Whether the two say the same, however much the file has grown in between.
    pub fn is_same_as(&self, other: &Self) -> bool {
        (self.value, self.has_bad_slot, self.is_cut_short())
            == (other.value, other.has_bad_slot, other.is_cut_short())
    }

    /// Whether the file says something else by now. One that cannot be read does not.
    pub fn has_changed(&self) -> bool {
        self.read_again().is_ok_and(|new| !new.is_same_as(self))
    }

    /// Returns the generation that is yet to be checkpointed, if the file has one.
    pub fn live_generation(&self) -> Option<Generation> {
        self.generation().filter(|_| !self.is_cut_short())
    }

    /// Returns the generation that the header names, even if its commits have been cut off.
    pub fn generation(&self) -> Option<Generation> {
        self.value.and_then(Generation::decode)
    }

    /// Returns the number of the generation that the file has, or had last.
    pub fn number(&self) -> Option<u64> {
        self.value.map(|[number, ..]| number)
    }

    /// A full disk has a file emptied by cutting off its commits, which leaves its header.
    pub fn is_cut_short(&self) -> bool {
        self.size == FIRST_COMMIT
    }

    /// Returns where the generation of this number ends, if the header says so.
    pub fn end_of(&self, number: u64) -> Option<usize> {
        let [own, _, end] = self.value?;
        let speaks_of = if self.generation().is_some() { own.checked_sub(1)? } else { own };
        (speaks_of == number && end != 0).then(|| end.try_into().unwrap_or(usize::MAX))
    }
}
