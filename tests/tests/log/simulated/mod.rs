//! These tests watch and fail the system calls of a store on the simulated disk.

mod calls;
mod failures;
mod forgery;
mod status;

use std::path::PathBuf;

use ferrylog_simulation::SimulatedDisk;
use ferrylog_storage::{Durability, Offset, Queue, Store, TopicOptions};
use ferrylog_tests::unsynced;

const STORE: &str = "/store";

fn queue_on(disk: SimulatedDisk, options: TopicOptions) -> (SimulatedDisk, Store, Queue) {
    let store = disk.options().reserve_bytes(0).open(STORE).unwrap();
    let queue = store.ensure_topic("t", options).unwrap().queues()[0].clone();
    disk.record_calls();
    (disk, store, queue)
}

fn in_place(options: TopicOptions) -> (SimulatedDisk, Store, Queue) {
    queue_on(SimulatedDisk::new(0), options)
}

fn copy_on_write() -> (SimulatedDisk, Store, Queue) {
    queue_on(SimulatedDisk::copy_on_write(0), unsynced())
}

fn synced() -> TopicOptions {
    TopicOptions::new().durability(Durability::Sync)
}

fn bodies(queue: &Queue) -> Vec<Vec<u8>> {
    let mut reader = queue.reader(Offset(0));
    std::iter::from_fn(|| reader.read().unwrap()).map(|record| record.body().to_vec()).collect()
}

fn bodies_after_reopening(disk: &SimulatedDisk, store: Store) -> Vec<Vec<u8>> {
    let _ = store.close();
    assert_eq!(disk.signals(), 0);
    bodies(&disk.options().open(STORE).unwrap().topic("t").unwrap().queues()[0])
}

fn path_with_extension(disk: &SimulatedDisk, extension: &str) -> PathBuf {
    let mut paths = disk.files().into_iter().map(|(path, _)| path);
    paths.find(|path| path.extension() == Some(extension.as_ref())).unwrap()
}
