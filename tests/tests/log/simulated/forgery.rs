//! A log does not believe metadata that has a valid checksum and makes an impossible claim.

use ferrylog_storage::Message;
use ferrylog_tests::{SMALL_SEGMENT, unsynced};

use super::{STORE, in_place, path_with_extension, queue_on};

const BLOCK_HEAD_BYTES: usize = 16;
/// A segment's watermark alternates between the sectors at these positions.
const WATERMARK_SLOTS: [usize; 2] = [512, 1024];

/// Encodes a block of metadata as format 1 does.
fn block(magic: &[u8; 8], words: &[u64]) -> Vec<u8> {
    let mut block = [&magic[..], &1u32.to_le_bytes(), &(words.len() as u32).to_le_bytes()].concat();
    block.extend(words.iter().flat_map(|word| word.to_le_bytes()));
    block.extend(crc32fast::hash(&block).to_le_bytes());
    block
}

/// Returns the first words of the block at `position`.
fn words<const N: usize>(file: &[u8], position: usize) -> [u64; N] {
    let (words, _) = file[position + BLOCK_HEAD_BYTES..].as_chunks();
    std::array::from_fn(|index| u64::from_le_bytes(words[index]))
}

#[test]
fn no_append_goes_into_a_segment_that_claims_more_records_than_it_has_room_for() {
    let (disk, store, queue) = in_place(unsynced());
    queue.append(Message::new("first")).unwrap();
    store.close().unwrap();
    let path = path_with_extension(&disk, "log");
    let mut file = disk.read(&path).unwrap();
    let newest = WATERMARK_SLOTS.map(|slot| words(&file, slot)).into_iter().max().unwrap();
    let genuine = block(b"ferryslt", &newest);
    assert!(WATERMARK_SLOTS.iter().any(|&slot| file[slot..].starts_with(&genuine)));
    let [writes, _, position, identity] = newest;
    let forged = block(b"ferryslt", &[writes + 1, 1 << 40, position, identity]);
    file[WATERMARK_SLOTS[writes as usize % 2]..][..forged.len()].copy_from_slice(&forged);
    disk.write(&path, &file);

    let (_disk, _store, queue) = queue_on(disk, unsynced());
    let offset = queue.append(Message::new("second")).unwrap().offset;
    assert_eq!(queue.reader(offset).read().unwrap().unwrap().body(), b"second");
}

#[test]
fn an_index_that_claims_more_records_than_there_is_room_for_is_damaged() {
    let (disk, store, queue) = in_place(unsynced());
    queue.append(Message::new("first")).unwrap();
    store.close().unwrap();
    let segment = path_with_extension(&disk, "log");
    let [id] = words(&disk.read(&segment).unwrap(), 0);
    let index = segment.with_extension("idx");
    let damaged_files_after_claiming = |records: u64| {
        let entry = records | (SMALL_SEGMENT as u64) << 32;
        disk.write(&index, &block(b"ferryidx", &[id, entry, 0]));
        Vec::from_iter(disk.options().verify(STORE).unwrap().damage.into_iter().map(|it| it.path))
    };
    assert!(damaged_files_after_claiming(1).is_empty());
    assert_eq!(damaged_files_after_claiming(1 << 30), [index.as_path()]);
}
