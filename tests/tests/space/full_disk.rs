//! A simulated disk that runs full. The same is done to real file systems elsewhere.

use ferrylog::{Error, Message, Offset, Queue, Store, StoreOptions};
use ferrylog_simulation::{SimulatedDisk, step_background};
use ferrylog_storage::{Progress, Status, Tries};
use ferrylog_tests::{SMALL_SEGMENT, TOPIC, append_numbered, finish, read_all, unsynced};

use crate::{bury, send_until_refused};

const CAPACITY: u64 = 4 << 20;

/// Each kind of disk, with a path for its store that no other test has.
fn disks(test: &str) -> [(SimulatedDisk, String); 2] {
    let disks = [SimulatedDisk::new(1), SimulatedDisk::copy_on_write(1)];
    disks.iter().for_each(|disk| disk.set_capacity(CAPACITY));
    disks.map(|disk| (disk, format!("/{test}")))
}

fn open(options: StoreOptions, path: &str) -> (Store, Queue) {
    let store = options.open(path).unwrap();
    let queue =
        store.ensure_topic(TOPIC, unsynced().segment_bytes(SMALL_SEGMENT)).unwrap().queues()[0]
            .clone();
    (store, queue)
}

fn progress(store: &Store) -> Progress {
    store.claim_group(TOPIC, "g").unwrap().open().unwrap().remove(0)
}

#[test]
fn with_no_byte_free_it_opens_drains_and_takes_sends_again() {
    for (disk, path) in disks("drains") {
        let (_, queue) = open(disk.options(), &path);
        assert!(matches!(send_until_refused(&queue), Error::DiskFull { .. }));
        disk.kill();
        disk.set_capacity(disk.used());

        let (store, queue) = open(disk.options(), &path);
        let (progress, end) = (progress(&store), queue.end().0);
        assert!(matches!(queue.append(Message::new("refused")), Err(Error::DiskFull { .. })));
        for offset in 0..end {
            progress.set_status(Offset(offset), Status::InFlight(Tries::default())).unwrap();
            if offset % 10 == 0 {
                bury(&progress, offset).unwrap();
            } else {
                finish(&progress, [offset]);
            }
        }
        append_numbered(&queue, 0..1000);
        store.flush().unwrap();
        disk.cut_power();

        let stats = open(disk.options(), &path).0.topic(TOPIC).unwrap().stats().unwrap();
        assert_eq!(
            (stats.groups[0].pending, stats.groups[0].dead, stats.dropped),
            (1000, end.div_ceil(10), 0)
        );
        assert_eq!(disk.signals(), 0);
    }
}

#[test]
fn what_is_kept_for_replay_makes_way_even_for_another_topic() {
    for (disk, path) in disks("replay") {
        let (store, queue) = open(disk.options(), &path);
        append_numbered(&queue, 0..1000);
        finish(&progress(&store), 0..1000);
        store.reclaim().unwrap();
        assert_eq!(queue.first(), Offset(0));
        let other = store.ensure_topic("other", unsynced()).unwrap();
        send_until_refused(&other.queues()[0]);
        assert_eq!(queue.first(), Offset(1000));
        assert!(read_all(&other.queues()[0]).len() > 1000);
    }
}

#[test]
fn sends_leave_the_minimum_free_and_work_again_once_there_is_more() {
    for (disk, path) in disks("minimum") {
        let (store, queue) = open(disk.options().min_free_bytes(2 << 20), &path);
        while queue.append(Message::new(vec![0; 10_000])).is_ok() {
            step_background(&store);
        }
        assert!(matches!(send_until_refused(&queue), Error::DiskFull { .. }));
        assert!(
            (2048..2048 + 128).contains(&((CAPACITY - disk.used()) >> 10)),
            "{} are used",
            disk.used()
        );
        disk.set_capacity(2 * CAPACITY);
        queue.append(Message::new(vec![0; 1 << 20])).unwrap();
    }
}

#[test]
fn a_topic_can_be_deleted_with_no_byte_free() {
    for (disk, path) in disks("delete") {
        let (store, queue) = open(disk.options(), &path);
        send_until_refused(&queue);
        disk.set_capacity(disk.used());
        store.delete_topic(TOPIC).unwrap();
        assert!(disk.used() < CAPACITY / 3, "{} are used", disk.used());
    }
}

#[test]
fn a_dead_letter_too_large_for_its_share_of_the_reserve_does_not_keep_the_disk_full() {
    for (disk, path) in disks("poison") {
        let (store, queue) = open(disk.options(), &path);
        let progress = progress(&store);
        queue.append(Message::new(vec![0; 1_100_000])).unwrap();
        send_until_refused(&queue);
        assert!(matches!(bury(&progress, 0), Err(Error::DiskFull { .. })));
        progress
            .set_status(Offset(0), Status::Condemned { tries: Tries::default(), holds: false })
            .unwrap();
        finish(&progress, 1..queue.end().0);
        append_numbered(&queue, 0..100);
        assert_eq!(progress.dead_letters().count(), 1);
    }
}
