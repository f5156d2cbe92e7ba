//! The one encoding of all metadata: a few numbers under a magic, a version and a checksum.
//!
//! Each kind of block has a version of its own. A block that is likely to grow has tagged fields,
//! so that a new field needs no new version.

use std::path::Path;

use crate::types::{Error, Result};

const BLOCK_HEAD_BYTES: usize = 16;
const CRC_BYTES: usize = 4;
/// A release that does not know a field with this bit in its tag must refuse the block.
const REQUIRED: u64 = 1 << 63;

/// A magic says what a block holds. It writes its version, and reads that and earlier ones.
#[derive(Clone, Copy)]
pub(crate) struct Magic {
    name: &'static [u8; 8],
    version: u32,
}

impl Magic {
    /// Makes the magic of a kind of block that is in its first version.
    pub const fn first(name: &'static [u8; 8]) -> Self {
        Self { name, version: 1 }
    }

    pub const fn in_version(self, version: u32) -> Self {
        Self { version, ..self }
    }

    /// Returns the size of a block that has this many words.
    pub const fn bytes_for(words: usize) -> usize {
        words.saturating_mul(size_of::<u64>()).saturating_add(BLOCK_HEAD_BYTES + CRC_BYTES)
    }

    pub fn encode(self, words: &[u64]) -> Vec<u8> {
        let mut block = Vec::with_capacity(Self::bytes_for(words.len()));
        block.extend(self.name);
        block.extend(self.version.to_le_bytes());
        block.extend((words.len() as u32).to_le_bytes());
        block.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        block.extend(crc32fast::hash(&block).to_le_bytes());
        block
    }

    /// Reads a block, which only zeros may follow. `path` is for the error.
    pub fn decode(self, bytes: &[u8], path: &Path) -> Result<Vec<u64>> {
        self.decode_with_version(bytes, path).map(|(_, words)| words)
    }

    pub fn decode_with_version(self, bytes: &[u8], path: &Path) -> Result<(u32, Vec<u64>)> {
        let damaged = || Error::damaged(path, "it fails its checksum");
        let number = |at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
        let (version, count) = number(8).zip(number(12)).ok_or_else(damaged)?;
        let covered = (count as usize).saturating_mul(8).saturating_add(BLOCK_HEAD_BYTES);
        // Every version frames its blocks alike, so a flipped bit does not pass for a new version.
        let is_whole = number(covered).is_some_and(|crc| crc == crc32fast::hash(&bytes[..covered]));
        if !bytes.starts_with(self.name) || !is_whole {
            return Err(damaged());
        }
        if version > self.version {
            let feature =
                format!("format {version}, and this release reads format {}", self.version);
            return Err(Error::NewerFormat { path: path.to_owned(), feature });
        }
        // Nothing follows a block in its file or sector.
        if bytes[covered + CRC_BYTES..].iter().any(|&byte| byte != 0) {
            return Err(damaged());
        }
        let (words, _) = bytes[BLOCK_HEAD_BYTES..covered].as_chunks();
        Ok((version, words.iter().copied().map(u64::from_le_bytes).collect()))
    }

    pub fn decode_array<const N: usize>(self, bytes: &[u8], path: &Path) -> Result<[u64; N]> {
        self.decode(bytes, path)?.try_into().map_err(|_| wrong_length(path))
    }
}

pub(super) fn wrong_length(path: &Path) -> Error {
    Error::damaged(path, "it has the wrong length")
}

/// The words of a block as pairs of a tag and a value. Tags count from 1.
pub(super) struct Tagged(Vec<[u64; 2]>);

impl Tagged {
    /// Gives the values the tags from 1 on.
    pub fn of(values: impl IntoIterator<Item = u64>) -> Self {
        Self((1..).zip(values).map(|(tag, value)| [tag, value]).collect())
    }

    pub fn words(&self) -> &[u64] {
        self.0.as_flattened()
    }

    /// Reads the fields of a block whose tags this release knows up to `last_known`.
    pub fn decode(words: &[u64], last_known: u64, path: &Path) -> Result<Self> {
        let (fields, []) = words.as_chunks() else { return Err(wrong_length(path)) };
        if let Some([tag, _]) = fields.iter().find(|[tag, _]| *tag > REQUIRED | last_known) {
            let feature = format!("field {}", tag & !REQUIRED);
            return Err(Error::NewerFormat { path: path.to_owned(), feature });
        }
        Ok(Self(fields.to_vec()))
    }

    pub fn get(&self, wanted: u64) -> Option<u64> {
        self.0.iter().find(|[tag, _]| tag & !REQUIRED == wanted).map(|&[_, value]| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAGIC: Magic = Magic::first(b"ferrytst");

    #[test]
    fn a_block_with_more_or_fewer_words_than_its_version_gives_is_damaged() {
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

    #[test]
    fn an_unknown_field_is_passed_over_unless_it_is_required() {
        let path = Path::new("block");
        let fields = Tagged::decode(&[2, 20, 9, 90, 1, 10], 2, path).unwrap();
        assert_eq!([1, 2].map(|tag| fields.get(tag)), [Some(10), Some(20)]);
        assert_eq!(Tagged::decode(&[], 2, path).unwrap().get(1), None);
        let newer = Tagged::decode(&[9 | REQUIRED, 90], 2, path).map(drop);
        assert!(matches!(newer, Err(Error::NewerFormat { .. })), "{newer:?}");
        assert!(matches!(Tagged::decode(&[1], 2, path), Err(Error::Damaged { .. })));
    }
}
