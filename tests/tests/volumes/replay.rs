//! A store that has lost power with a long journal, opened on a volume where no byte is free.

use std::fs;
use std::process::Command;

use ferrylog::{Store, TopicOptions};
use ferrylog_storage::seams::JOURNAL_FILES;
use ferrylog_tests::TOPIC;
use ferrylog_tests::child::Child;

use crate::backlog::Backlog;
use crate::consumer::{Consumer, close_with_all_finished};
use crate::file_system::{FileSystem, MIB};
use crate::volume::Volume;

const QUEUES: u32 = 300;
const ROUNDS: u32 = 20;
const BODY_BYTES: u32 = 2000;
const ALL_BYTES: u64 = (QUEUES * ROUNDS * BODY_BYTES) as u64;

on_each_file_system!(a_long_journal_is_replayed_and_the_store_drained);

fn a_long_journal_is_replayed_and_the_store_drained(kind: FileSystem) {
    let mut volume = Volume::new(kind, 512 * MIB);
    let store = Store::open(volume.path()).unwrap();
    store.ensure_topic(TOPIC, TopicOptions::new().queues(QUEUES)).unwrap();
    store.close().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_journaling-child"));
    command.arg(volume.path()).args([ROUNDS, BODY_BYTES].map(|number| number.to_string()));
    let child = Child::spawn(&mut command);
    child.wait_for_a_flush();
    assert!(volume.cut_power(child).was_killed);

    let journal_bytes = || -> u64 {
        JOURNAL_FILES.iter().map(|name| fs::metadata(volume.path().join(name)).unwrap().len()).sum()
    };
    assert!(journal_bytes() > ALL_BYTES / 2, "the journal has only {} bytes", journal_bytes());
    let backlog = Backlog::stored_in(volume.path());
    assert_eq!(backlog.body_bytes(), ALL_BYTES);
    // The store holds too few spare inodes for a new group of so many queues.
    if kind == FileSystem::Ext4 {
        volume.take_all_blocks()
    } else {
        volume.fill_but_for_btrfs_metadata()
    }

    let store = Store::open(volume.path()).unwrap();
    assert!(store.recovery().damage.is_empty(), "{:?}", store.recovery().damage);
    assert!(journal_bytes() < MIB, "the journal keeps {} bytes", journal_bytes());
    Consumer::start(&store).finish(&backlog);
    close_with_all_finished(store);
}
