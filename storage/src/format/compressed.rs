//! A compressed pack is a row of LZ4 blocks between two copies of their directory.
//!
//! Block `n` has the records' positions from `n` times [`BLOCK_BYTES`] on. So a reader finds any
//! position with no search, and a damaged block costs only the records that have a byte in it.

use std::ops::Range;
use std::path::Path;

use super::block::Magic;
use super::pack::Pack;
use super::segment_header::FIRST_POSITION;
use crate::types::{Error, Result};

const MAGIC: Magic = Magic::first(b"ferrylz4");
/// LZ4 looks no further back than this, so a larger block would gain little.
pub(crate) const BLOCK_BYTES: usize = 64 << 10;

/// For each block, a word has where in the file it ends, and then its CRC.
pub(crate) struct Directory {
    pack: Pack,
    words: Vec<u64>,
}

impl Directory {
    pub fn empty(pack: Pack) -> Self {
        Self { pack, words: Vec::new() }
    }

    /// Returns the size of each copy.
    pub fn bytes_for(pack: Pack) -> usize {
        Magic::bytes_for(pack.end_position().div_ceil(BLOCK_BYTES))
    }

    pub fn encode(&self) -> Vec<u8> {
        MAGIC.encode(&self.words)
    }

    pub fn decode(pack: Pack, bytes: &[u8], path: &Path) -> Result<Self> {
        let words = MAGIC.decode(bytes, path)?;
        if Magic::bytes_for(words.len()) != Self::bytes_for(pack) {
            return Err(Error::damaged(path, "its directory is another pack's"));
        }
        Ok(Self { pack, words })
    }

    fn end_of(&self, blocks: usize) -> usize {
        let last = blocks.checked_sub(1).and_then(|last| self.words.get(last));
        last.map_or(Self::bytes_for(self.pack), |word| (word >> 32) as usize)
    }

    /// Returns where the blocks so far end in the file.
    pub fn end(&self) -> usize {
        self.end_of(self.words.len())
    }

    /// Returns the records' positions that a block has.
    pub fn positions(&self, block: usize) -> Range<usize> {
        let clamp = |position: usize| position.clamp(FIRST_POSITION, self.pack.end_position());
        clamp(block * BLOCK_BYTES)..clamp((block + 1) * BLOCK_BYTES)
    }

    /// Returns where a block is in the file. None is longer than what it holds.
    pub fn place(&self, block: usize) -> Range<usize> {
        let start = self.end_of(block);
        start..self.end_of(block + 1).clamp(start, start + self.positions(block).len())
    }

    /// Returns the positions that the next block is to have.
    pub fn next_positions(&self) -> Range<usize> {
        self.positions(self.words.len())
    }

    /// Adds the next block, and returns its bytes. They are `plain` if LZ4 makes that no smaller.
    pub fn compress(&mut self, plain: &[u8]) -> Vec<u8> {
        let compressed = lz4_flex::block::compress(plain);
        let stored = if compressed.len() < plain.len() { compressed } else { plain.to_vec() };
        let end = self.end() + stored.len();
        self.words.push((end as u64) << 32 | u64::from(crc32fast::hash(&stored)));
        stored
    }

    /// Returns what a block holds, unless it is damaged.
    pub fn expand(&self, block: usize, stored: &[u8]) -> Option<Vec<u8>> {
        let len = self.positions(block).len();
        if *self.words.get(block)? as u32 != crc32fast::hash(stored) {
            return None;
        }
        if stored.len() == len {
            return Some(stored.to_vec());
        }
        let mut plain = vec![0; len];
        (lz4_flex::block::decompress_into(stored, &mut plain).ok()? == len).then_some(plain)
    }
}
