//! A store that takes all the room on its volume, or all that it may.

use ferrylog::{Store, StoreOptions};
use ferrylog_tests::{TOPIC, unsynced};

use crate::backlog::Backlog;
use crate::consumer::{Consumer, close_with_all_finished};
use crate::file_system::{FileSystem, MIB};
use crate::volume::Volume;

const ROOM_BYTES: u64 = 16 * MIB;
const BODY_BYTES: usize = 2000;

on_each_file_system!(
    one_queue_fills_the_volume_and_drains_twice,
    several_queues_fill_the_volume_and_drain_twice,
    min_free_bytes_are_left_free,
);

fn one_queue_fills_the_volume_and_drains_twice(kind: FileSystem) {
    fill_and_drain_twice(kind, 1);
}

fn several_queues_fill_the_volume_and_drain_twice(kind: FileSystem) {
    fill_and_drain_twice(kind, 4);
}

fn fill_and_drain_twice(kind: FileSystem, queues: u32) {
    let volume = Volume::with_room(kind, ROOM_BYTES);
    let store = Store::open(volume.path()).unwrap();
    store.ensure_topic(TOPIC, unsynced().queues(queues)).unwrap();
    for round in 1..=2 {
        let backlog = Backlog::send_until_full(&store, BODY_BYTES);
        let sent = backlog.body_bytes();
        // The reserve takes about a third, and the file system some.
        assert!(sent > ROOM_BYTES / 3, "round {round} was refused after {sent} bytes");
        Consumer::start(&store).finish(&backlog);
    }
    let mut last = Backlog::default();
    last.send_all(&store, 100, BODY_BYTES);
    Consumer::start(&store).finish(&last);
    close_with_all_finished(store);
}

fn min_free_bytes_are_left_free(kind: FileSystem) {
    const MIN_FREE_BYTES: u64 = ROOM_BYTES / 2;
    let volume = Volume::with_room(kind, ROOM_BYTES);
    let store = StoreOptions::new().min_free_bytes(MIN_FREE_BYTES).open(volume.path()).unwrap();
    store.ensure_topic(TOPIC, unsynced().queues(4)).unwrap();

    let backlog = Backlog::send_until_full(&store, BODY_BYTES);
    store.flush().unwrap();
    let free = volume.settled_available();
    assert!((MIN_FREE_BYTES..MIN_FREE_BYTES + MIB / 2).contains(&free), "{free} bytes are free");

    Consumer::start(&store).finish(&backlog);
    Backlog::default().send_all(&store, 1, BODY_BYTES);
    store.close().unwrap();
}
