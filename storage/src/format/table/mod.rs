//! A table lists some of a segment's records in another order, so that they can be found without
//! reading the segment. It is a head and then pages of sorted entries, each page with its own check.

mod due;
mod head;
mod ids;
mod kind;
mod pages;
mod read;
mod write;

pub use due::DelayKind;
pub(crate) use due::{BLOCK_OFFSETS, DueBlock, MARK_OFFSETS};
pub(crate) use head::TableHead;
pub(crate) use ids::{Digest, IdEntries, IdEntry, IdHead, IdTable, IdTableWriter, IdWords};
pub(crate) use kind::{Entry, TableKind};
pub(crate) use read::{Entries, Table};
pub(crate) use write::TableWriter;

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::sync::Arc;

    use proptest::prelude::*;

    use super::*;
    use crate::format::{FileKind, SegmentName};
    use crate::fs::{Disk, MapBudget, OsDisk};
    use crate::types::{Offset, Result, SegmentId};

    const SEGMENT: SegmentName = SegmentName { base: Offset(7), id: SegmentId(9) };
    const KIND: TableKind = TableKind::Keys;

    fn write(dir: &Path, words: &[u64]) {
        let mut head = TableHead { end: Offset(1 << 20), ..TableHead::empty(SEGMENT, KIND) };
        words.iter().for_each(|&word| head.count([word, 0]));
        let file = OsDisk::new(false).create(&SEGMENT.path(dir, FileKind::Table(KIND))).unwrap();
        let mut writer = TableWriter::new(&*file, &head);
        words.iter().for_each(|&word| writer.push(&[word, 0]).unwrap());
        writer.finish().unwrap();
    }

    fn read_from(dir: &Path, wanted: u64, map_bytes: usize) -> Result<Vec<u64>> {
        let table = Table::open(&OsDisk::new(false), dir, SEGMENT, KIND)?;
        let table = Arc::new(table.mapped(&MapBudget::new(map_bytes))?);
        table.seek(wanted)?.map(|entry| entry.map(|[word, ..]| word)).collect()
    }

    proptest! {
        #[test]
        fn a_seek_finds_the_first_entry_that_is_not_lower(
            mut words in prop::collection::vec(prop_oneof![0..4_u64, any::<u64>()], 0..3000),
            wanted in prop_oneof![0..5_u64, any::<u64>()],
        ) {
            let dir = tempfile::tempdir().unwrap();
            words.sort_unstable();
            write(dir.path(), &words);
            words.retain(|&word| word >= wanted);
            for map_bytes in [0, usize::MAX] {
                assert_eq!(read_from(dir.path(), wanted, map_bytes).unwrap(), words);
            }
        }
    }

    #[test]
    fn a_changed_byte_a_cut_and_a_moved_page_are_errors() {
        let dir = tempfile::tempdir().unwrap();
        let path = SEGMENT.path(dir.path(), FileKind::Table(KIND));
        write(dir.path(), &Vec::from_iter(1..=200));
        let other = std::fs::read(&path).unwrap();
        write(dir.path(), &Vec::from_iter(0..200));
        let whole = std::fs::read(&path).unwrap();
        let is_refused = |bytes: &[u8]| {
            std::fs::write(&path, bytes).unwrap();
            read_from(dir.path(), 0, 0).is_err()
        };
        assert!(!is_refused(&whole));
        for at in 0..whole.len() {
            let mut changed = whole.clone();
            changed[at] ^= 1;
            assert!(is_refused(&changed) && is_refused(&whole[..at]), "byte {at}");
        }
        assert!(is_refused(&[&whole[..1024], &whole[2048..], &whole[1024..2048]].concat()));
        assert!(is_refused(&[&whole[..2048], &other[2048..]].concat()));
    }
}
