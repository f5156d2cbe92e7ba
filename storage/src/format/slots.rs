//! A small value alternates between two sectors, so that a torn write leaves the value before it.

use std::path::Path;

use super::block::Magic;
use crate::fs::{File, SECTOR_BYTES};
use crate::types::Result;

const MAGIC: Magic = Magic::first(b"ferryslt");

pub(crate) type SlotValue = [u64; 3];

pub(crate) struct Slots {
    position: usize,
    /// This counts the values written. The newer slot has the higher count.
    writes: u64,
    value: Option<SlotValue>,
}

impl Slots {
    pub const BYTES: usize = 2 * SECTOR_BYTES;

    pub fn empty(position: usize) -> Self {
        Self { position, writes: 0, value: None }
    }

    pub fn read(file: &dyn File, position: usize) -> Result<Self> {
        Ok(Self::decode(&file.read(position, Self::BYTES)?, position, &file.path()))
    }

    pub fn decode(bytes: &[u8], position: usize, path: &Path) -> Self {
        let newest = (bytes.chunks(SECTOR_BYTES))
            .filter_map(|sector| MAGIC.decode_array::<4>(sector, path).ok())
            .max();
        let found = |[writes, value @ ..]: [u64; 4]| Self { position, writes, value: Some(value) };
        newest.map_or(Self::empty(position), found)
    }

    /// Returns whether each sector of `bytes` is a slot, or has never been written.
    pub fn are_intact(bytes: &[u8]) -> bool {
        let is_blank = |sector: &[u8]| sector.iter().all(|&byte| byte == 0);
        let is_slot = |sector| MAGIC.decode_array::<4>(sector, Path::new("")).is_ok();
        bytes.chunks(SECTOR_BYTES).all(|sector| is_blank(sector) || is_slot(sector))
    }

    pub fn first_write(value: SlotValue) -> Vec<u8> {
        MAGIC.encode(&[1, value[0], value[1], value[2]])
    }

    pub fn value(&self) -> Option<SlotValue> {
        self.value
    }

    /// Writes the value if it is new, without syncing it.
    pub fn write(&mut self, file: &dyn File, value: SlotValue) -> Result<()> {
        if self.value == Some(value) { Ok(()) } else { self.write_next(file, value, 0) }
    }

    /// Writes the value into both slots, so that no damage can bring back an earlier one.
    pub fn write_both(&mut self, file: &dyn File, value: SlotValue) -> Result<()> {
        (0..2).try_for_each(|_| self.write_next(file, value, 0))
    }

    /// As [`Self::write_both`], over the whole of both sectors. That mends them, where a stray byte
    /// after the block would spoil every value to come.
    pub fn overwrite_both(&mut self, file: &dyn File, value: SlotValue) -> Result<()> {
        (0..2).try_for_each(|_| self.write_next(file, value, SECTOR_BYTES))
    }

    fn write_next(&mut self, file: &dyn File, value: SlotValue, min_len: usize) -> Result<()> {
        let position = self.position + (self.writes % 2) as usize * SECTOR_BYTES;
        let writes = self.writes.wrapping_add(1);
        let mut block = MAGIC.encode(&[writes, value[0], value[1], value[2]]);
        block.resize(block.len().max(min_len), 0);
        file.write(position, &block)?;
        (self.writes, self.value) = (writes, Some(value));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fs::{Disk, OsDisk};

    #[test]
    fn a_torn_slot_leaves_the_value_before() {
        let dir = tempfile::tempdir().unwrap();
        let file = OsDisk::new(false).create(&dir.path().join("slots")).unwrap();
        let mut slots = Slots::read(&*file, 0).unwrap();
        assert_eq!(slots.value(), None);
        for value in [9, 8, 7] {
            slots.write(&*file, [value; 3]).unwrap();
        }
        assert_eq!(Slots::read(&*file, 0).unwrap().value(), Some([7; 3]));
        file.write(30, b"torn").unwrap();
        assert_eq!(Slots::read(&*file, 0).unwrap().value(), Some([8; 3]));
    }
}
