//! A store with a backlog, opened on a volume where no byte is free.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::ensure;
use ferrylog::{Error, Store};
use ferrylog_tests::child::Child;
use ferrylog_tests::{TOPIC, files, unsynced};

use crate::backlog::Backlog;
use crate::consumer::{Consumer, close_with_all_finished};
use crate::file_system::{FileSystem, MIB};
use crate::system::retry;
use crate::volume::Volume;

const SEGMENT_BYTES: usize = 512 << 10;

on_each_file_system!(a_closed_store_is_drained, a_killed_store_is_drained);

fn a_closed_store_is_drained(kind: FileSystem) {
    let volume = Volume::with_room(kind, 16 * MIB);
    store_a_backlog(volume.path());
    fill_and_drain(&volume);
}

fn a_killed_store_is_drained(kind: FileSystem) {
    let volume = Volume::with_room(kind, 16 * MIB);
    store_a_backlog(volume.path());
    let mut command = Command::new(env!("CARGO_BIN_EXE_crash-child"));
    // It never syncs, so all that it sent is left to the recovery.
    let child =
        Child::spawn(command.args(["--flush", "3600000"]).arg(volume.path()).args(["1", "1000"]));
    child.wait_for_reports(1000);
    assert!(child.kill().was_killed);
    fill_and_drain(&volume);
}

/// The small messages come first: their status takes the most room before any is freed.
fn store_a_backlog(dir: &Path) {
    let (store, mut backlog) = (Store::open(dir).unwrap(), Backlog::default());
    store.ensure_topic(TOPIC, unsynced().queues(2).segment_bytes(SEGMENT_BYTES)).unwrap();
    backlog.send_all(&store, 30_000, 1);
    backlog.send_all(&store, 1000, 4000);
    store.close().unwrap();
}

fn fill_and_drain(volume: &Volume) {
    let backlog = Backlog::stored_in(volume.path());
    let queues = volume.path().join("topics").join(TOPIC).join("queues");
    assert!(files::segments(&queues).len() >= 10);
    volume.fill_but_for_btrfs_metadata();

    let store = Store::open(volume.path()).unwrap();
    Consumer::start(&store).finish(&backlog);
    close_with_all_finished(store);
    assert_eq!(files::segments(&queues), Vec::<PathBuf>::new());
    // XFS frees the blocks of a removed file in the background.
    retry(|| {
        let free = volume.settled_available();
        ensure!(free >= 4 * MIB, "only {free} bytes came back");
        Ok(())
    });

    let (store, mut later) = (Store::open(volume.path()).unwrap(), Backlog::default());
    later.send_all(&store, 500, 4000);
    Consumer::start(&store).finish(&later);
    close_with_all_finished(store);
}

/// The reserve cannot help here: it holds room for data, and btrfs keeps metadata apart.
#[test]
#[ignore = "needs root and loop devices"]
fn a_btrfs_with_no_room_for_metadata_refuses_to_open_and_loses_nothing() {
    let volume = Volume::with_room(FileSystem::Btrfs, 16 * MIB);
    store_a_backlog(volume.path());
    let backlog = Backlog::stored_in(volume.path());
    volume.fill();
    let error = Store::open(volume.path()).unwrap_err();
    assert!(matches!(error, Error::DiskFull { .. }), "{error}");

    volume.unfill();
    let store = Store::open(volume.path()).unwrap();
    Consumer::start(&store).finish(&backlog);
    close_with_all_finished(store);
}
