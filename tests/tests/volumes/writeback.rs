//! The device refuses a write while the store has no descriptor of the file, and another program
//! is the first to hear of it.

use std::fs::{self, File};
use std::io;
use std::process::Command;
use std::time::Duration;

use ferrylog::{Durability, Error, Message, StoreOptions, TopicOptions};
use ferrylog_tests::{TOPIC, files};

use crate::device::Device;
use crate::file_system::{FileSystem, MIB};
use crate::mount::Mount;
use crate::system::run;

#[test]
#[ignore = "needs root and loop devices"]
fn a_failed_write_to_an_unmapped_file_fails_the_next_sync() {
    lose_a_write(StoreOptions::new().max_mapped_bytes(0), 0);
}

#[test]
#[ignore = "needs root and loop devices"]
fn a_failed_write_fails_the_next_sync_though_the_file_is_mapped_anew() {
    lose_a_write(StoreOptions::new(), 200_000);
}

/// After the loss, a message of `later_bytes` is sent.
fn lose_a_write(options: StoreOptions, later_bytes: usize) {
    // While the memory is full, the device fails to write any block that it has not written before.
    let (memory, mounted) = (Mount::tmpfs(32 * MIB), tempfile::tempdir().unwrap());
    let (image, filler) = (memory.path().join("image"), memory.path().join("filler"));
    File::create_new(&image).unwrap().set_len(64 * MIB).unwrap();
    run(Command::new("mkfs.ext4").args(["-q", "-b4096", "-O^has_journal"]).arg(&image)).unwrap();
    let _device = Device::mount(FileSystem::Ext4, &image, mounted.path());

    let store = options.flush_interval(Duration::MAX).open(mounted.path()).unwrap();
    let settings = TopicOptions::new().queues(200).durability(Durability::Interval);
    let topic = store.ensure_topic(TOPIC, settings).unwrap();
    let send_to_each = || {
        topic.queues().iter().for_each(|queue| _ = queue.append(Message::new("small")).unwrap());
    };
    send_to_each();
    store.flush().unwrap();
    rustix::fs::syncfs(File::open(mounted.path()).unwrap()).unwrap();

    topic.queues()[0].append(Message::new(&[7; 40_000])).unwrap();
    // These take its descriptor, whether they write by system calls or only grow.
    for queue in &topic.queues()[1..] {
        queue.append(Message::new(&[7; 70_000])).unwrap();
    }
    io::copy(&mut io::repeat(1), &mut File::create_new(&filler).unwrap()).unwrap_err();
    let segment = files::segments(&store.path().join("topics").join(TOPIC).join("queues/0"));
    File::open(&segment[0]).unwrap().sync_data().unwrap_err();
    fs::remove_file(filler).unwrap();

    topic.queues()[0].append(Message::new(vec![7; later_bytes])).unwrap();
    let synced = topic.queues()[0].sync();
    assert!(matches!(synced, Err(Error::SyncFailed { .. })), "{synced:?}");
}
