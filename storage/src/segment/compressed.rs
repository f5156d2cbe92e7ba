//! Reads a compressed pack by the positions of its records.

use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::format::{BLOCK_BYTES, Directory, Pack};
use crate::types::{Result, if_intact};

pub(crate) struct Blocks {
    directory: Directory,
    /// The block that was read last. A record that runs on into the next one needs both.
    last: Mutex<Option<(usize, Bytes)>>,
}

impl Blocks {
    /// Takes whichever copy of the directory is intact, from a file of this size.
    pub fn open(
        (pack, path, size): (Pack, &Path, usize),
        read: impl Fn(Range<usize>) -> Result<Vec<u8>>,
    ) -> Result<Option<Self>> {
        let len = Directory::bytes_for(pack);
        let load = |at: usize| if_intact(Directory::decode(pack, &read(at..at + len)?, path));
        let directory = match load(0) {
            Ok(None) => load(size.saturating_sub(len))?,
            Err(error) if error.is_failure_to_read() => load(size.saturating_sub(len))?,
            loaded => loaded?,
        };
        Ok(directory.map(|directory| Self { directory, last: Mutex::default() }))
    }

    pub fn directory(&self) -> &Directory {
        &self.directory
    }

    /// Returns as much of `wanted` as the pack has, with zeros in place of a damaged block.
    pub fn bytes(
        &self,
        wanted: Range<usize>,
        read: impl Fn(Range<usize>) -> Result<Bytes>,
    ) -> Result<Bytes> {
        let part = |block: usize| {
            let positions = self.directory.positions(block);
            let within = |at: usize| at.clamp(positions.start, positions.end) - positions.start;
            Ok(self.block(block, &read)?.slice(within(wanted.start)..within(wanted.end)))
        };
        let blocks = wanted.start / BLOCK_BYTES..wanted.end.div_ceil(BLOCK_BYTES);
        let mut parts = blocks.map(part).collect::<Result<Vec<Bytes>>>()?;
        Ok(if parts.len() == 1 { parts.remove(0) } else { parts.concat().into() })
    }

    fn block(&self, block: usize, read: impl Fn(Range<usize>) -> Result<Bytes>) -> Result<Bytes> {
        if let Some((_, bytes)) = self.last.lock().as_ref().filter(|(last, _)| *last == block) {
            return Ok(bytes.clone());
        }
        let plain = self.directory.expand(block, &read(self.directory.place(block))?);
        let zeros = || vec![0; self.directory.positions(block).len()];
        let bytes = Bytes::from(plain.unwrap_or_else(zeros));
        *self.last.lock() = Some((block, bytes.clone()));
        Ok(bytes)
    }
}
