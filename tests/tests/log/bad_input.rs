//! Each refusal names its cause and changes nothing.

use std::fmt::Debug;
use std::fs;
use std::path::Path;
use std::time::Duration;

use ferrylog::{Error, Message, Producer, Result, Store, StoreOptions, TopicOptions, WhenFull};
use ferrylog_simulation::SimulatedDisk;
use ferrylog_tests::{Fixture, GROUP, TOPIC, files, finish, unsynced};

#[track_caller]
fn refused<T: Debug>(dir: &Path, cause: &str, call: impl FnOnce() -> Result<T>) -> Error {
    let before = files::contents(dir);
    let error = call().unwrap_err();
    assert!(error.to_string().contains(cause), "{error}");
    assert!(files::contents(dir) == before, "{error}, but something changed");
    error
}

#[test]
fn no_topic_setting_panics_at_either_end_of_its_type() {
    let ends = |options: TopicOptions, is_high: bool| {
        let (number, time) = if is_high { (u64::MAX, Duration::MAX) } else { (0, Duration::ZERO) };
        [
            options.queues(number as u32),
            options.segment_bytes(number as usize),
            options.max_body_bytes(number as usize),
            options.max_bytes(number),
            options.when_full(WhenFull::Block(time)),
            options.keep_for(time),
            options.keep_bytes(number),
            options.dedup_for(time),
            options.dedup_ids(number as usize),
        ]
    };
    let both = |options| [false, true].into_iter().flat_map(move |is_high| ends(options, is_high));
    let batch = [Message::new("m").dedup_id("id")];
    for options in both(unsynced().max_bytes(1 << 20)).flat_map(both) {
        let store = SimulatedDisk::new(0).options().reserve_bytes(0).open("/ends").unwrap();
        let sent = store.ensure_topic(TOPIC, options).map(|topic| {
            assert!(!topic.queues()[0].is_full_for(&batch));
            topic.queues()[0].append_batch(&batch).unwrap();
            finish(&store.claim_group(TOPIC, GROUP).unwrap().open().unwrap()[0], 0..1);
            store.reclaim().unwrap();
        });
        assert_eq!(
            options.check_batch(&batch).and(options.check()).is_ok(),
            sent.is_ok(),
            "{options:?}"
        );
    }
}

#[test]
fn no_store_setting_panics_at_either_end_of_its_type() {
    for (number, time) in [(0, Duration::ZERO), (u64::MAX, Duration::MAX)] {
        let options = StoreOptions::new().flush_interval(time).wait_for_owner(time);
        let options = options.max_mapped_bytes(number as usize).reserve_bytes(number);
        for min_free_bytes in [0, u64::MAX] {
            let fixture = Fixture::with(options.clone(), unsynced());
            fixture.store.close().unwrap();
            let store =
                options.clone().min_free_bytes(min_free_bytes).open(fixture.path()).unwrap();
            let sent = store.topic(TOPIC).unwrap().queues()[0].append(Message::new("m"));
            assert_eq!(sent.is_ok(), min_free_bytes == 0);
            store.close().unwrap();
        }
    }
}

#[test]
fn a_bad_name() {
    let fixture = Fixture::without_flusher();
    for name in ["", ".hidden", "..", "a/b", "a b", "é", "a\0", &"a".repeat(128)] {
        refused(&fixture.path(), "invalid topic name", || {
            Producer::new(&fixture.store).send(name, Message::new(""))
        });
        refused(&fixture.path(), "invalid group name", || fixture.store.claim_group(TOPIC, name));
    }
}

#[test]
fn a_message_over_a_limit() {
    let fixture = Fixture::without_flusher();
    let (producer, long) = (Producer::new(&fixture.store), "x".repeat((4 << 20) + 1));
    for topic in [TOPIC, "not-created"] {
        for (message, cause) in [
            (Message::new(&long), "body is too large: 4194305 bytes, and the limit is 4194304"),
            (Message::new("").key(&long[..1025]), "key is too large"),
            (Message::new("").tag(&long[..1025]), "tag is too large"),
            (Message::new("").header("h", &long[..65_534]), "headers is too large"),
            (Message::new("").key("a\0"), "key contains a NUL"),
            (Message::new("").tag("a\0"), "tag contains a NUL"),
            (Message::new("").dedup_id(&long[..1025]), "dedup id is too large"),
            (Message::new("").dedup_id("a\0"), "dedup id contains a NUL"),
            (Message::new("").header("a", "b\0c\0d"), "header contains a NUL"),
        ] {
            refused(&fixture.path(), cause, || producer.send(topic, &message));
            refused(&fixture.path(), cause, || {
                producer.send_batch(topic, &[Message::new("fine"), message])
            });
        }
        let batch = vec![Message::new(&long[1..]); 16];
        refused(&fixture.path(), "batch is too large", || producer.send_batch(topic, &batch));
    }
    fixture.store.ensure_topic("spread", unsynced().queues(2)).unwrap();
    let batch = ["a", "b"].map(|key| Message::new("").key(key));
    refused(&fixture.path(), "different keys", || producer.send_batch("spread", &batch));
    let at_every_limit =
        Message::new(&long[1..]).key(&long[..1024]).tag(&long[..1024]).header("h", &long[..65_533]);
    producer.send(TOPIC, at_every_limit.dedup_id(&long[..1024])).unwrap();
}

#[test]
fn settings_that_cannot_work() {
    let (fixture, options) = (Fixture::without_flusher(), unsynced());
    for (topic, options, cause) in [
        ("new", options.queues(0), "number of queues"),
        ("new", options.queues(4097), "number of queues"),
        ("new", options.segment_bytes(1000), "segment size"),
        ("new", options.max_body_bytes(64 << 20), "limit on message bodies"),
        ("new", options.dedup_ids(100_000_001), "number of dedup ids"),
        (TOPIC, options.queues(2), "cannot be changed to 2"),
    ] {
        refused(&fixture.path(), cause, || fixture.store.ensure_topic(topic, options));
    }
}

#[test]
fn a_path_that_is_no_store() {
    let dir = tempfile::tempdir().unwrap();
    let (notes, missing) = (dir.path().join("notes.txt"), dir.path().join("missing"));
    fs::write(&notes, "mine").unwrap();
    for path in [dir.path(), &notes] {
        refused(dir.path(), "is not a ferrylog store", || Store::open(path));
    }
    for options in [StoreOptions::new().create(false), StoreOptions::new().read_only(true)] {
        refused(dir.path(), "there is no store", || options.open(&missing));
    }
}

#[test]
fn a_newer_format() {
    let fixture = Fixture::without_flusher();
    fixture.store.close().unwrap();
    files::edit(&fixture.path().join("ferrylog-store"), |bytes| {
        bytes[8] = 3;
        let crc = crc32fast::hash(&bytes[..16]);
        bytes[16..].copy_from_slice(&crc.to_le_bytes());
    });
    let error = refused(&fixture.path(), "needs a newer ferrylog: it uses format 3", || {
        Store::open(fixture.path())
    });
    assert!(matches!(error, Error::NewerFormat { .. }));
}

#[test]
fn a_second_owner() {
    let (fixture, elsewhere) = (Fixture::without_flusher(), tempfile::tempdir().unwrap());
    let mut paths = vec![fixture.path()];
    #[cfg(unix)]
    {
        paths.push(elsewhere.path().join("link"));
        std::os::unix::fs::symlink(&paths[0], &paths[1]).unwrap();
    }
    for path in paths {
        refused(&fixture.path(), &format!("in use by process {}", std::process::id()), || {
            Store::open(path)
        });
    }
}
