//! A store has one owner, whatever is done to its names.

#![cfg(unix)]

use std::fs::{self, File};
use std::path::Path;

use ferrylog::{Error, Message, Store, StoreOptions, TopicOptions};
use ferrylog_net::Service;
use ferrylog_tests::{Fixture, SMALL_SEGMENT, TOPIC, files, texts};

const LOCK: &str = "ferrylog-lock";

#[track_caller]
fn assert_is_locked(path: &Path) {
    assert!(matches!(Store::open(path), Err(Error::Locked { .. })));
    assert!(matches!(StoreOptions::new().repair(path), Err(Error::Locked { .. })));
}

#[test]
fn removing_or_replacing_the_lock_file_admits_no_second_owner() {
    let fixture = Fixture::default();
    let (path, elsewhere) = (fixture.path(), tempfile::tempdir().unwrap());
    let link = elsewhere.path().join("link");
    std::os::unix::fs::symlink(&path, &link).unwrap();

    fs::remove_file(path.join(LOCK)).unwrap();
    for spelling in [&path, &link, &path.join("topics/..")] {
        assert_is_locked(spelling);
    }
    fs::write(path.join(LOCK), "").unwrap();
    assert_is_locked(&path);

    fixture.send(["kept"]);
    assert_eq!(texts(fixture.reopen().queue()), ["kept"]);
}

#[test]
fn an_owner_that_knows_only_the_lock_file_excludes_and_is_excluded() {
    let fixture = Fixture::default();
    let lock = File::open(fixture.path().join(LOCK)).unwrap();
    assert!(lock.try_lock().is_err());
    fixture.store.close().unwrap();
    lock.try_lock().unwrap();
    assert_is_locked(&fixture.path());
    lock.unlock().unwrap();
    Store::open(fixture.path()).unwrap();
}

/// Has an owner go on after `displace` has freed its path and another store has taken that.
/// Returns how many of its sends succeeded.
fn go_on_beside_a_newcomer(displace: impl FnOnce(&Path)) -> usize {
    let dir = tempfile::tempdir().unwrap();
    let (path, options) = (dir.path().join("s"), TopicOptions::new().segment_bytes(SMALL_SEGMENT));
    let first = Store::open(&path).unwrap();
    let queue = first.ensure_topic(TOPIC, options).unwrap().queues()[0].clone();
    let service = Service::new(&first);
    let socket = service.share().unwrap();
    displace(&path);

    let newcomer = Store::open(&path).unwrap();
    newcomer.ensure_topic(TOPIC, options).unwrap();
    fs::write(path.join("ferrylog-socket"), "the newcomer's").unwrap();
    let before = files::contents(&path);
    let sent = (0..20).filter(|_| queue.append(Message::new(&[7; 10_000])).is_ok()).count();
    let _ = first.ensure_topic("other", options);
    let _ = first.claim_group(TOPIC, "g").unwrap().open();
    drop(socket);
    drop(service.share());
    let _ = first.close();
    assert!(files::contents(&path) == before, "{:#?}", files::tree(&path));
    sent
}

#[test]
fn an_owner_follows_its_moved_directory_and_leaves_a_newcomer_alone() {
    let elsewhere = tempfile::tempdir().unwrap();
    let moved = elsewhere.path().join("moved");
    let sent = go_on_beside_a_newcomer(|path| {
        fs::rename(path, &moved).unwrap();
        assert_is_locked(&moved);
    });
    let store = Store::open(&moved).unwrap();
    assert!(store.recovery().was_closed);
    assert_eq!((sent, texts(&store.topic(TOPIC).unwrap().queues()[0]).len()), (20, 20));
}

#[test]
fn an_owner_whose_directory_is_removed_fails_and_leaves_a_newcomer_alone() {
    assert_eq!(go_on_beside_a_newcomer(|path| fs::remove_dir_all(path).unwrap()), 0);
}
