//! The one encoding of all metadata: a few numbers under a magic, a version and a checksum.

use std::path::Path;

use crate::types::{Error, Result};

/// This release writes this format, and reads no newer one.
const VERSION: u32 = 1;
const BLOCK_HEAD_BYTES: usize = 16;
const CRC_BYTES: usize = 4;

/// A magic says what a block holds.
#[derive(Clone, Copy)]
pub(crate) struct Magic(pub &'static [u8; 8]);

impl Magic {
    pub fn encode(self, words: &[u64]) -> Vec<u8> {
        let mut block = Vec::with_capacity(BLOCK_HEAD_BYTES + size_of_val(words) + CRC_BYTES);
        block.extend(self.0);
        block.extend(VERSION.to_le_bytes());
        block.extend((words.len() as u32).to_le_bytes());
        block.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        block.extend(crc32fast::hash(&block).to_le_bytes());
        block
    }

    /// Reads a block, which only zeros may follow. `path` is for the error.
    pub fn decode(self, bytes: &[u8], path: &Path) -> Result<Vec<u64>> {
        let damaged = || Error::damaged(path, "it fails its checksum");
        let number = |at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
        let (version, count) = number(8).zip(number(12)).ok_or_else(damaged)?;
        let covered = (count as usize).saturating_mul(8).saturating_add(BLOCK_HEAD_BYTES);
        // Every format frames its blocks alike, so a flipped bit does not pass for a new version.
        let is_whole = number(covered).is_some_and(|crc| crc == crc32fast::hash(&bytes[..covered]));
        if !bytes.starts_with(self.0) || !is_whole {
            return Err(damaged());
        }
        if version > VERSION {
            let feature = format!("format {version}, and this release reads format {VERSION}");
            return Err(Error::NewerFormat { path: path.to_owned(), feature });
        }
        // Nothing follows a block in its file or sector.
        if bytes[covered + CRC_BYTES..].iter().any(|&byte| byte != 0) {
            return Err(damaged());
        }
        let (words, _) = bytes[BLOCK_HEAD_BYTES..covered].as_chunks();
        Ok(words.iter().copied().map(u64::from_le_bytes).collect())
    }

    pub fn decode_array<const N: usize>(self, bytes: &[u8], path: &Path) -> Result<[u64; N]> {
        let words = self.decode(bytes, path)?;
        words.try_into().map_err(|_| Error::damaged(path, "it has the wrong length"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAGIC: Magic = Magic(b"ferrytst");

    #[test]
    fn a_block_with_more_or_fewer_words_than_its_format_gives_is_damaged() {
        for words in [&[1][..], &[1, 2, 3]] {
            let read = MAGIC.decode_array::<2>(&MAGIC.encode(words), Path::new("block"));
            assert!(read.unwrap_err().to_string().contains("wrong length"));
        }
    }

    #[test]
    fn a_block_is_read_whole_or_not_at_all() {
        let path = Path::new("block");
        let block = MAGIC.encode(&[1, u64::MAX]);
        assert_eq!(MAGIC.decode(&block, path).unwrap(), [1, u64::MAX]);
        for at in 0..block.len() {
            assert!(MAGIC.decode(&block[..at], path).is_err(), "cut at {at}");
            for bit in 0..8 {
                let mut flipped = block.clone();
                flipped[at] ^= 1 << bit;
                assert!(MAGIC.decode(&flipped, path).is_err(), "bit {bit} of byte {at}");
            }
        }
    }
}
