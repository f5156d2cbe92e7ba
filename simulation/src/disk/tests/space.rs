//! These tests check what takes room, and what happens without it.

use ferrylog_storage::seams::OPEN;
use ferrylog_storage::{Error, Result};

use super::*;
use crate::disk::blocks::BLOCK_BYTES;

/// Counts the blocks in use beyond the root and the file `/f` themselves.
fn data_blocks(disk: &SimulatedDisk) -> u64 {
    disk.used() / BLOCK_BYTES as u64 - 2
}

fn leave_free(disk: &SimulatedDisk, blocks: u64) {
    disk.set_capacity(disk.used() + blocks * BLOCK_BYTES as u64);
}

fn is_full<T>(result: Result<T>) -> bool {
    matches!(result, Err(Error::DiskFull { .. }))
}

#[test]
fn a_failed_reservation_keeps_what_it_got_and_rewriting_in_place_is_free() {
    let disk = SimulatedDisk::new(0);
    let (process, file) = (disk.process(), file_of(&disk, "a"));
    leave_free(&disk, 2);
    assert!(file.reserve(2 * BLOCK_BYTES).unwrap());
    assert_eq!(process.available(path("/")).unwrap(), BLOCK_BYTES as u64);
    assert!(is_full(file.reserve(9 * BLOCK_BYTES)));
    assert_eq!((data_blocks(&disk), file.size().unwrap()), (3, 3 * BLOCK_BYTES));

    file.write(0, &[1; 3 * BLOCK_BYTES]).unwrap();
    assert!(is_full(process.create(path("/g"))) && is_full(process.create_dir(path("/d"))));
    file.truncate(1).unwrap();
    assert_eq!(data_blocks(&disk), 1);
}

#[test]
fn copy_on_write_takes_blocks_late_and_needs_one_to_rewrite() {
    let disk = SimulatedDisk::copy_on_write(0);
    let file = file_of(&disk, "");
    leave_free(&disk, 2);
    assert!(!file.reserve(9 * BLOCK_BYTES).unwrap());
    assert_eq!(data_blocks(&disk), 0);
    file.occupy(BLOCK_BYTES).unwrap();
    assert_eq!(data_blocks(&disk), 1);
    assert!(is_full(file.write(0, &[1; 3 * BLOCK_BYTES])));
    assert_eq!(file.read(2 * BLOCK_BYTES - 1, 2).unwrap(), [1, 0]);

    file.write(0, b"unsynced").unwrap();
    file.sync().unwrap();
    assert!(is_full(file.write(0, b"synced")));
    leave_free(&disk, 1);
    file.write(0, &[2; 2 * BLOCK_BYTES]).unwrap();
    assert_eq!(data_blocks(&disk), 2);
}

#[test]
fn a_removed_file_takes_room_until_its_last_view_and_reader_are_gone() {
    let disk = SimulatedDisk::new(0);
    let (process, writer) = (disk.process(), file_of(&disk, "a"));
    let take_share = map_budget(8);
    let view = writer.clone().map(take_share(8).unwrap()).unwrap().view(0..8).unwrap();
    let reader = process.open(path("/f"), Access::Read).unwrap();
    process.remove(path("/f")).unwrap();
    process.sync_dir(path("/")).unwrap();
    assert!(matches!(writer.size(), Err(Error::Io { action: OPEN, .. })));
    assert_eq!(reader.read(0, 1).unwrap(), b"a");

    drop(reader);
    assert!(data_blocks(&disk) == 1 && take_share(8).is_none());
    drop(view);
    assert!(disk.used() == BLOCK_BYTES as u64 && take_share(8).is_some());
}

#[test]
fn blocks_follow_the_size_through_a_power_cut() {
    assert_outcomes(&["0 0", "8192 2"], |disk| {
        let file = file_of(disk, "");
        file.occupy(2 * BLOCK_BYTES).unwrap();
        file.sync().unwrap();
        file.truncate(0).unwrap();
        disk.cut_power();
        format!("{} {}", disk.files()[0].1, data_blocks(disk))
    });
}
