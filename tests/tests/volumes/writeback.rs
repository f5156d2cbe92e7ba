//! The device refuses a write while the store has no descriptor of the file, and another program
//! is the first to hear of it.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use ferrylog::{Durability, Error, Message, Store, StoreOptions, TopicOptions};
use ferrylog_tests::{Inbox, TOPIC, files, read_all};

use crate::device::Device;
use crate::file_system::{FileSystem, MIB};
use crate::mount::Mount;
use crate::system::run;

#[test]
#[ignore = "needs root and loop devices"]
fn a_failed_write_to_an_unmapped_file_fails_the_next_sync() {
    fail_the_next_sync(StoreOptions::new().max_mapped_bytes(0), 0);
}

#[test]
#[ignore = "needs root and loop devices"]
fn a_failed_write_fails_the_next_sync_though_the_file_is_mapped_anew() {
    fail_the_next_sync(StoreOptions::new(), 200_000);
}

#[test]
#[ignore = "needs root and loop devices"]
fn a_failed_write_that_the_journal_has_fails_the_checkpoint_and_is_replayed() {
    let (memory, mounted) = (Mount::tmpfs(32 * MIB), tempfile::tempdir().unwrap());
    let mut device = device_in(memory.path(), mounted.path());
    let store = lose_a_write(StoreOptions::new(), (memory.path(), mounted.path()), 40_000);
    store.topic(TOPIC).unwrap().queues()[0].sync().unwrap();
    let closed = store.close();
    assert!(matches!(closed, Err(Error::SyncFailed { .. })), "{closed:?}");
    drop(store);

    // This empties the cache, which has had the only other copy.
    device.unmount();
    let _device = Device::mount(FileSystem::Ext4, &memory.path().join("image"), mounted.path());
    let topic = Store::open(mounted.path()).unwrap().topic(TOPIC).unwrap();
    assert!(read_all(&topic.queues()[0])[1].body() == [7; 40_000]);
}

/// While `memory` is full, the device fails to write any block that it has not written before.
fn device_in(memory: &Path, mounted: &Path) -> Device {
    let image = memory.join("image");
    File::create_new(&image).unwrap().set_len(64 * MIB).unwrap();
    run(Command::new("mkfs.ext4").args(["-q", "-b4096", "-O^has_journal"]).arg(&image)).unwrap();
    Device::mount(FileSystem::Ext4, &image, mounted)
}

fn sync_while_full(memory: &Path, file: &Path) -> io::Result<()> {
    let filler = memory.join("filler");
    io::copy(&mut io::repeat(1), &mut File::create_new(&filler).unwrap()).unwrap_err();
    let synced = File::open(file).unwrap().sync_data();
    fs::remove_file(filler).unwrap();
    synced
}

/// The lost write is too large for the journal. After it, a message of `later_bytes` is sent.
fn fail_the_next_sync(options: StoreOptions, later_bytes: usize) {
    let (memory, mounted) = (Mount::tmpfs(32 * MIB), tempfile::tempdir().unwrap());
    let _device = device_in(memory.path(), mounted.path());
    let store = lose_a_write(options, (memory.path(), mounted.path()), 70_000);
    let topic = store.topic(TOPIC).unwrap();
    topic.queues()[0].append(Message::new(vec![7; later_bytes])).unwrap();
    let synced = topic.queues()[0].sync();
    assert!(matches!(synced, Err(Error::SyncFailed { .. })), "{synced:?}");
}

/// Returns a store in whose first queue the device has failed to write a message of so many bytes.
fn lose_a_write(options: StoreOptions, (memory, mounted): (&Path, &Path), bytes: usize) -> Store {
    let store = options.flush_interval(Duration::MAX).open(mounted).unwrap();
    let settings = TopicOptions::new().queues(200).durability(Durability::Interval);
    let topic = store.ensure_topic(TOPIC, settings).unwrap();
    let send_to_each = || {
        topic.queues().iter().for_each(|queue| _ = queue.append(Message::new("small")).unwrap());
    };
    send_to_each();
    store.flush().unwrap();
    rustix::fs::syncfs(File::open(mounted).unwrap()).unwrap();

    topic.queues()[0].append(Message::new(vec![7; bytes])).unwrap();
    // These take its descriptor, whether they write by system calls or only grow.
    for queue in &topic.queues()[1..] {
        queue.append(Message::new(&[7; 70_000])).unwrap();
    }
    let segment = files::segments(&store.path().join("topics").join(TOPIC).join("queues/0"));
    sync_while_full(memory, &segment[0]).unwrap_err();
    store
}

#[test]
#[ignore = "needs root and loop devices"]
fn a_failed_write_to_a_backup_fails_the_backup() {
    let (memory, mounted) = (Mount::tmpfs(32 * MIB), tempfile::tempdir().unwrap());
    let _device = device_in(memory.path(), mounted.path());
    let (synced, copied) = back_up_past_a_fault(memory.path(), mounted.path(), mounted.path());
    synced.unwrap_err();
    assert!(matches!(copied, Err(Error::SyncFailed { .. })), "{copied:?}");
}

#[test]
#[ignore = "needs root, loop devices and bindfs"]
fn a_backup_closes_no_file_unsynced_where_the_file_system_would_hide_a_failure() {
    let (memory, mounted) = (Mount::tmpfs(32 * MIB), tempfile::tempdir().unwrap());
    let _device = device_in(memory.path(), mounted.path());
    let fuse = Mount::fuse(mounted.path(), "direct_io");
    ferrylog_tests::Fixture::default().store.backup(fuse.path().join("unharmed")).unwrap();
    let (synced, copied) = back_up_past_a_fault(memory.path(), mounted.path(), fuse.path());
    // The kernel may write other blocks while the device fails, and then the backup rightly fails.
    assert!(synced.is_ok() || copied.is_err(), "the backup has missed {synced:?}");
}

/// Backs up two queues through `route`, which leads to `mounted`. When the backup has come to the
/// second, the copy of the first is synced while the device fails. Returns how both ended.
fn back_up_past_a_fault(
    memory: &Path,
    mounted: &Path,
    route: &Path,
) -> (io::Result<()>, ferrylog::Result<()>) {
    let (dir, synced) = (tempfile::tempdir().unwrap(), Inbox::default());
    let store = Store::open(dir.path()).unwrap();
    let topic = store.ensure_topic(TOPIC, TopicOptions::new().queues(2)).unwrap();
    topic.queues()[0].append(Message::new(&[7; 400_000])).unwrap();
    topic.queues()[1].append(Message::new("small")).unwrap();

    let queues = mounted.join("copy/topics").join(TOPIC).join("queues");
    let (memory, report) = (memory.to_owned(), synced.clone());
    let options = StoreOptions::new().read_only(true).on_progress(move |_| {
        if !files::segments(&queues.join("1")).is_empty() {
            report.put(sync_while_full(&memory, &files::segments(&queues.join("0"))[0]));
        }
    });
    let copied = options.open(dir.path()).unwrap().backup(route.join("copy"));
    (synced.take(), copied)
}
