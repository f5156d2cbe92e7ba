//! Full disks on which a block that a file has cannot be rewritten in place. A store into a mapping
//! would end these tests with SIGBUS.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use ferrylog::{Durability, Error, Message, Offset, Store, StoreOptions, TopicOptions};
use ferrylog_storage::{Progress, Status, Verdict};
use ferrylog_tests::{TOPIC, read_all};

use crate::file_system::{FileSystem, MIB};
use crate::mount::Mount;
use crate::system::run;
use crate::volume::Volume;

const ROOM_BYTES: u64 = 40 * MIB;
/// XFS copies 128 KiB at a time, so the status file must be several times that.
const BACKLOG: u64 = 60_000;

on_each_file_system!(a_full_disk_under_an_overlay_is_an_error);

/// A store that syncs only when it is told to, and its one group.
struct InUse {
    store: Store,
    progress: Progress,
}

impl InUse {
    fn open(dir: &Path) -> Self {
        let store = StoreOptions::new().flush_interval(Duration::MAX).open(dir).unwrap();
        store.ensure_topic(TOPIC, TopicOptions::new().durability(Durability::Interval)).unwrap();
        let progress = store.claim_group(TOPIC, "g").unwrap().open().unwrap().remove(0);
        Self { store, progress }
    }

    /// Every kind of mapped file has blocks that were written.
    fn with_a_backlog(dir: &Path) -> Self {
        let in_use = Self::open(dir);
        (0..BACKLOG).for_each(|_| in_use.send().unwrap());
        in_use.progress.set_status(Offset(BACKLOG - 1), Status::Done).unwrap();
        in_use.bury(0).unwrap();
        in_use
    }

    fn send(&self) -> Result<(), Error> {
        self.progress.queue().append(Message::new(&[7; 100])).map(drop)
    }

    fn bury(&self, offset: u64) -> Result<(), Error> {
        let record = self.progress.queue().reader(Offset(offset)).read().unwrap().unwrap();
        self.progress.bury(&record, &Verdict::new(1, "failed")).map(drop)
    }

    /// Sends until that is refused, and finishes all that there is.
    fn meet_the_full_disk(self) {
        let refusal = (0..1_000_000).find_map(|_| self.send().err()).unwrap();
        assert!(matches!(refusal, Error::DiskFull { .. }), "{refusal}");
        let end = self.progress.queue().end();
        assert_eq!(read_all(self.progress.queue()).len() as u64, end.0);
        self.bury(2).unwrap();
        (0..end.0).for_each(|at| self.progress.set_status(Offset(at), Status::Done).unwrap());
        assert_eq!(self.progress.floor(), end);
        self.store.close().unwrap();
    }
}

fn reflink(from: &Path, to: &Path) {
    run(Command::new("cp").args(["-r", "--reflink=always"]).args([from, to])).unwrap();
}

#[test]
#[ignore = "needs root and loop devices"]
fn a_store_and_its_reflinked_copy_meet_a_disk_that_fills_while_they_are_written() {
    for name in ["original", "copy"] {
        let volume = Volume::with_room(FileSystem::Xfs, ROOM_BYTES);
        InUse::with_a_backlog(&volume.path().join("original")).store.close().unwrap();
        reflink(&volume.path().join("original"), &volume.path().join("copy"));

        let in_use = InUse::open(&volume.path().join(name));
        in_use.progress.set_status(Offset(1), Status::Done).unwrap();
        volume.fill();
        in_use.meet_the_full_disk();
    }
}

#[test]
#[ignore = "needs root and loop devices"]
fn a_reflinked_store_opens_on_a_full_disk_and_is_drained() {
    let volume = Volume::with_room(FileSystem::Xfs, ROOM_BYTES);
    let original = volume.path().join("original");
    InUse::with_a_backlog(&original).store.close().unwrap();
    reflink(&original, &volume.path().join("copy"));
    volume.fill();
    InUse::open(&original).meet_the_full_disk();
}

#[test]
#[ignore = "needs root and loop devices"]
fn a_store_that_is_reflinked_while_it_is_open_meets_a_full_disk() {
    let volume = Volume::with_room(FileSystem::Xfs, ROOM_BYTES);
    let in_use = InUse::with_a_backlog(&volume.path().join("original"));
    in_use.store.flush().unwrap();
    reflink(in_use.store.path(), &volume.path().join("copy"));
    volume.fill();
    in_use.meet_the_full_disk();
}

fn a_full_disk_under_an_overlay_is_an_error(kind: FileSystem) {
    let volume = Volume::new(kind, kind.smallest_bytes() + ROOM_BYTES);
    let overlay = Mount::overlay(volume.path());
    let in_use = InUse::with_a_backlog(&overlay.path().join("store"));

    let before = writes_by_this_thread();
    (0..100).for_each(|_| in_use.send().unwrap());
    let is_mapped = writes_by_this_thread() - before < 50;

    in_use.store.flush().unwrap();
    volume.fill_but_for_btrfs_metadata();
    in_use.meet_the_full_disk();
    assert_eq!(is_mapped, kind != FileSystem::Btrfs);
}

fn writes_by_this_thread() -> u64 {
    let counts = fs::read_to_string("/proc/thread-self/io").unwrap();
    counts.lines().find_map(|line| line.strip_prefix("syscw: ")).unwrap().parse().unwrap()
}
