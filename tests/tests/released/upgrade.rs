//! The sample of format 1 is upgraded by its owner alone, and is whole wherever that is cut short.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::thread;

use ferrylog::{Delivery, Dispatcher, Error, Message, Offset, Store, StoreOptions, Subscription};
use ferrylog_simulation::{Fault, SimulatedDisk};
use ferrylog_storage::seams::JOURNAL_FILES;
use ferrylog_tests::{Inbox, PATIENCE, SetClock, files, texts};

use crate::format::{check_contents, check_statuses, drain, format_1, ids_in};
use crate::sample::{READINGS, UNUSED, WRITTEN_AT};

const MARKER: &str = "ferrylog-store";
/// A cut keeps a random part of what is unsynced, so each step gets several.
const CUTS_PER_STEP: u64 = 4;
const FIRST_UNFINISHED: Offset = Offset(190);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Left {
    Closed,
    Crashed,
}

/// A copy of the sample on a simulated disk.
struct Sample {
    disk: SimulatedDisk,
    path: PathBuf,
}

impl Sample {
    fn new(left: Left, disk: SimulatedDisk) -> Self {
        // Groups are claimed by the store's path, for the whole process.
        let path = PathBuf::from(format!("/{:?}", thread::current().id()));
        let released = format_1().join("store");
        for (file, bytes) in files::contents(&released) {
            let copy = path.join(file.strip_prefix(&released).unwrap());
            bytes.inspect(|bytes| disk.write(copy, bytes));
        }
        let sample = Self { disk, path };
        if left == Left::Closed {
            // A repair recovers and closes it in its own format, but leaves it marked as open.
            assert_eq!(sample.options().repair(&sample.path).unwrap().damage, []);
            sample.disk.remove(sample.path.join("ferrylog-open"));
            assert!(!sample.is_upgraded());
        }
        sample
    }

    fn options(&self) -> StoreOptions {
        let clock = SetClock::with_options().0;
        clock.set(WRITTEN_AT);
        self.disk.options().clock(clock)
    }

    fn open(&self) -> ferrylog::Result<Store> {
        self.options().open(&self.path)
    }

    fn is_upgraded(&self) -> bool {
        self.disk.read(self.path.join(MARKER)).unwrap() != released_marker()
    }

    /// Returns the store, which is upgraded by then, and takes a transaction.
    fn check_whole(&self) -> Store {
        let ids = ids_in(&format_1());
        assert_eq!(self.options().verify(&self.path).unwrap().damage, []);
        check_contents(&self.options().read_only(true).open(&self.path).unwrap(), &ids);
        let store = self.open().unwrap();
        assert!(self.is_upgraded());
        check_contents(&store, &ids);
        check_statuses(&store);
        transact(&store).unwrap();
        store
    }

    fn check_transaction_outlasts_the_power(&self, store: Store) {
        self.disk.cut_power();
        drop(store);
        assert_eq!(texts(&self.open().unwrap().topic(UNUSED).unwrap().queues()[0]), ["new"]);
    }
}

fn released_marker() -> Vec<u8> {
    fs::read(format_1().join("store").join(MARKER)).unwrap()
}

/// It has ten messages left, from [`FIRST_UNFINISHED`] on, and no status file for their second segment.
fn upload() -> Subscription {
    Subscription::new(READINGS, "upload")
}

fn transact(store: &Store) -> ferrylog::Result<()> {
    let topic = store.topic(UNUSED)?;
    store.transaction().append(&topic.queues()[0], Message::new("new")).commit().map(drop)
}

/// Strikes each step of the first opening, from its first call to its last, and then ends it.
fn strike_each_step(left: Left, fault: Fault, tries: u64, end: fn(&SimulatedDisk)) {
    let unharmed = Sample::new(left, SimulatedDisk::new(0));
    let before = unharmed.disk.operations();
    let store = unharmed.open().unwrap();
    assert_eq!(store.recovery().was_closed, left == Left::Closed);
    let (steps, mut upgraded) = (unharmed.disk.operations() - before, Vec::new());
    drop(store);

    for seed in 0..(steps + 1) * tries {
        println!("step {} of {steps}, with the seed {seed}", seed / tries);
        let sample = Sample::new(left, SimulatedDisk::new(seed));
        sample.disk.fail_at(sample.disk.operations() + seed / tries, fault);
        let opened = sample.open();
        end(&sample.disk);
        drop(opened);
        upgraded.push(sample.is_upgraded());
        sample.check_transaction_outlasts_the_power(sample.check_whole());
    }
    assert_eq!((upgraded.first(), upgraded.last()), (Some(&false), Some(&true)));
}

#[test]
fn a_closed_store_is_whole_after_a_kill_at_any_step() {
    strike_each_step(Left::Closed, Fault::Crash, 1, SimulatedDisk::kill);
}

#[test]
fn a_crashed_store_is_whole_after_a_kill_at_any_step() {
    strike_each_step(Left::Crashed, Fault::Crash, 1, SimulatedDisk::kill);
}

#[test]
fn a_closed_store_is_whole_after_a_power_cut_at_any_step() {
    strike_each_step(Left::Closed, Fault::Crash, CUTS_PER_STEP, SimulatedDisk::cut_power);
}

#[test]
fn a_crashed_store_is_whole_after_a_power_cut_at_any_step() {
    strike_each_step(Left::Crashed, Fault::Crash, CUTS_PER_STEP, SimulatedDisk::cut_power);
}

/// The second owner must not trust what the first has left unsynced.
#[test]
fn a_store_is_whole_after_an_error_at_any_step_and_a_kill() {
    strike_each_step(Left::Crashed, Fault::Once, 1, SimulatedDisk::kill);
}

#[test]
fn a_full_disk_is_drained_with_the_reserve() {
    for left in [Left::Closed, Left::Crashed] {
        for disk in [SimulatedDisk::new(0), SimulatedDisk::copy_on_write(0)] {
            let sample = Sample::new(left, disk);
            // The sample was stripped of it, and release 0.1 holds at least this much.
            sample.disk.write(sample.path.join("ferrylog-reserve"), &vec![1; 1 << 20]);
            sample.disk.set_capacity(sample.disk.used());
            let store = sample.open().unwrap();
            check_contents(&store, &ids_in(&format_1()));
            assert_eq!(drain(&store, upload()).0.len(), 10);

            sample.disk.set_capacity(1 << 30);
            transact(&store).unwrap();
            assert!(sample.is_upgraded());
            sample.check_transaction_outlasts_the_power(store);
        }
    }
}

#[test]
fn with_no_room_for_a_journal_it_drains_in_format_1_and_is_upgraded_later() {
    let sample = Sample::new(Left::Crashed, SimulatedDisk::new(0));
    sample.disk.set_capacity(sample.disk.used());
    let store = sample.open().unwrap();
    assert!(!sample.is_upgraded());
    check_contents(&store, &ids_in(&format_1()));
    // With no reserve, the second segment's status fits only once the first segment is finished.
    assert_eq!(drain(&store, upload().workers(1)).0.len(), 10);
    store.flush().unwrap();

    // The power fails in a copy, so that the upgrade can come without another opening.
    let cut = Sample { disk: sample.disk.snapshot(), path: sample.path.clone() };
    cut.disk.cut_power();
    let seen = cut.options().read_only(true).open(&cut.path).unwrap();
    assert_eq!(seen.topic(READINGS).unwrap().stats().unwrap().groups[0].pending, 0);
    assert!(!cut.is_upgraded());

    sample.disk.set_capacity(1 << 30);
    transact(&store).unwrap();
    assert!(sample.is_upgraded());
    sample.check_transaction_outlasts_the_power(store);
}

#[test]
fn an_upgrade_that_takes_the_last_blocks_does_not_keep_it_from_being_drained() {
    let mut upgraded = Vec::new();
    for free_blocks in 0..12 {
        let sample = Sample::new(Left::Crashed, SimulatedDisk::new(0));
        sample.disk.set_capacity(sample.disk.used() + free_blocks * 4096);
        let store = sample.open().unwrap();
        upgraded.push(sample.is_upgraded());
        assert_eq!(drain(&store, upload().workers(1)).0.len(), 10, "{free_blocks} free blocks");
    }
    assert_eq!((upgraded.first(), upgraded.last()), (Some(&false), Some(&true)));
}

#[test]
fn with_no_reserve_a_subscription_that_outruns_a_slow_call_stops_and_the_next_drains_the_rest() {
    let sample = Sample::new(Left::Crashed, SimulatedDisk::new(0));
    sample.disk.set_capacity(sample.disk.used());
    let store = sample.open().unwrap();
    let (dispatcher, release, calls) =
        (Dispatcher::new(&store), Inbox::default(), Inbox::default());
    let (released, noted) = (release.clone(), calls.clone());
    let handler = move |delivery: &Delivery| {
        if delivery.offset() == FIRST_UNFINISHED {
            released.take();
        }
        noted.put(delivery.offset().0);
        Ok(())
    };
    dispatcher.subscribe(upload().workers(2).timeout(PATIENCE), handler).unwrap();
    assert!(matches!(dispatcher.wait_drained(PATIENCE), Err(Error::DiskFull { .. })));
    release.put(());
    assert!(matches!(dispatcher.shutdown(PATIENCE), Err(Error::DiskFull { .. })));
    assert_eq!(calls.drain(), [191, 192, 193, 194, 195, 190]);

    let (rest, _) = drain(&store, upload());
    assert!(rest.len() == 4 && rest.iter().all(|call| call.ends_with("#1")), "{rest:?}");
}

fn assert_is_format_1(dir: &Path) {
    assert_eq!(fs::read(dir.join(MARKER)).unwrap(), released_marker());
    assert!(!JOURNAL_FILES.iter().any(|name| dir.join(name).exists()));
}

#[test]
fn verify_a_reader_a_backup_and_a_repair_leave_it_in_format_1() {
    let [dir, backup] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let (clock, options) = SetClock::with_options();
    clock.set(WRITTEN_AT);
    files::copy_tree(&format_1().join("store"), dir.path());
    let (before, reader) = (files::contents(dir.path()), options.clone().read_only(true));

    assert_eq!(options.verify(&dir).unwrap().damage, []);
    reader.open(&dir).unwrap().backup(&backup).unwrap();
    assert!(files::contents(dir.path()) == before);
    assert_eq!(options.repair(&dir).unwrap().damage, []);
    for dir in [&dir, &backup] {
        check_contents(&reader.open(dir).unwrap(), &ids_in(&format_1()));
        assert_is_format_1(dir.path());
    }

    // A repair that has the marker itself to write keeps to the format too.
    files::edit(&dir.path().join(MARKER), |bytes| *bytes.last_mut().unwrap() ^= 1);
    assert_eq!(options.repair(&dir).unwrap().damage.len(), 1);
    assert_is_format_1(dir.path());
}

#[test]
fn a_store_that_release_0_1_owns_is_not_touched() {
    let dir = tempfile::tempdir().unwrap();
    files::copy_tree(&format_1().join("store"), dir.path());
    // That release locks this file, and not the directory.
    let lock = File::options().write(true).open(dir.path().join("ferrylog-lock")).unwrap();
    lock.try_lock().unwrap();
    let before = files::contents(dir.path());

    for error in [Store::open(&dir).err(), StoreOptions::new().repair(&dir).err()] {
        assert!(matches!(error, Some(Error::Locked { .. })), "{error:?}");
    }
    assert!(files::contents(dir.path()) == before);

    lock.unlock().unwrap();
    Store::open(&dir).unwrap();
    assert_ne!(fs::read(dir.path().join(MARKER)).unwrap(), released_marker());
}
