//! Each refusal names its cause and changes nothing.

use std::fmt::Debug;
use std::fs;
use std::path::Path;

use ferrylog::{Error, Message, Producer, Result, Store, StoreOptions, TopicOptions};
use ferrylog_tests::{Fixture, TOPIC, files};

#[track_caller]
fn refused<T: Debug>(dir: &Path, cause: &str, call: impl FnOnce() -> Result<T>) -> Error {
    let before = files::contents(dir);
    let error = call().unwrap_err();
    assert!(error.to_string().contains(cause), "{error}");
    assert!(files::contents(dir) == before, "{error}, but something changed");
    error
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
    fixture.store.ensure_topic("spread", TopicOptions::new().queues(2)).unwrap();
    let batch = ["a", "b"].map(|key| Message::new("").key(key));
    refused(&fixture.path(), "different keys", || producer.send_batch("spread", &batch));
    let at_every_limit =
        Message::new(&long[1..]).key(&long[..1024]).tag(&long[..1024]).header("h", &long[..65_533]);
    producer.send(TOPIC, at_every_limit).unwrap();
}

#[test]
fn settings_that_cannot_work() {
    let (fixture, options) = (Fixture::without_flusher(), TopicOptions::new());
    for (topic, options, cause) in [
        ("new", options.queues(0), "number of queues"),
        ("new", options.queues(4097), "number of queues"),
        ("new", options.segment_bytes(1000), "segment size"),
        ("new", options.max_body_bytes(64 << 20), "limit on message bodies"),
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
        bytes[8] = 2;
        let crc = crc32fast::hash(&bytes[..16]);
        bytes[16..].copy_from_slice(&crc.to_le_bytes());
    });
    let error = refused(&fixture.path(), "needs a newer ferrylog: it uses format 2", || {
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
