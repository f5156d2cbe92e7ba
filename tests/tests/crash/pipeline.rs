//! Kills of a pipeline whose handlers forward with their completions.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use ferrylog::{Position, Producer, Store, StoreOptions};
use ferrylog_tests::child::Child;
use ferrylog_tests::workload::Name;
use ferrylog_tests::{GROUP, TOPIC, read_all, unsynced, until};
use tempfile::TempDir;

use crate::kills;

/// Each topic that is forwarded to, after the one that feeds it.
const LINKS: [(&str, &str); 4] =
    [(TOPIC, "second"), ("second", "third"), ("second", "audit"), ("third", "last")];

fn store_with(messages: u32) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(&dir).unwrap();
    for (topic, queues) in [(TOPIC, 4), ("second", 3), ("third", 1), ("audit", 2), ("last", 4)] {
        let topic = store.ensure_topic(topic, unsynced().queues(queues)).unwrap();
        // This group finishes nothing, so every message is kept for the checks.
        for group in [GROUP, "keeper"] {
            topic.ensure_group(group, Position::Earliest).unwrap();
        }
    }
    let producer = Producer::new(&store);
    for number in 0..messages {
        let name = Name { run: 0, sender: number % 16, number: number / 16 };
        producer.send(TOPIC, name.message()).unwrap();
    }
    store.close().unwrap();
    dir
}

fn start(dir: &Path, minutes: u32, mode: &str) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_pipeline-child"));
    Child::spawn(command.arg(dir).arg(minutes.to_string()).arg(mode))
}

fn look(dir: &Path) -> Store {
    StoreOptions::new().read_only(true).open(dir).unwrap()
}

fn by_key(store: &Store, topic: &str) -> BTreeMap<String, Vec<Name>> {
    let mut names: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for record in store.topic(topic).unwrap().queues().iter().flat_map(read_all) {
        names.entry(record.key().unwrap().into()).or_default().push(Name::of(&record));
    }
    names
}

/// Each topic has just what its feeder has finished, once and in key order. Returns how many
/// messages have come out at the end.
fn check(dir: &Path) -> usize {
    let store = look(dir);
    for (from, to) in LINKS {
        let (sources, copies) = (by_key(&store, from), by_key(&store, to));
        for (key, names) in &copies {
            assert!(sources[key].starts_with(names), "key {key} in {to} has {names:?}");
        }
        let stats = store.topic(from).unwrap().group(GROUP).unwrap().stats().unwrap();
        let finished = sources.values().flatten().count() - stats.pending as usize;
        assert_eq!(copies.values().flatten().count(), finished, "from {from} to {to}");
    }
    by_key(&store, "last").values().flatten().count()
}

#[test]
fn a_pipeline_forwards_exactly_once_and_in_key_order_through_kills() {
    // A store is checked whole after each kill, so a long run takes several.
    for kills in (0..kills()).step_by(25).map(|done| (kills() - done).min(25)) {
        let (dir, mut under_way) = (store_with(400 * kills), 0);
        for kill in 0..kills {
            let child = start(dir.path(), 10 * kill, "drain");
            child.wait_for_reports(fastrand::usize(1..500));
            under_way += u32::from(child.kill().was_killed);
            check(dir.path());
        }
        assert!(under_way > kills / 4, "too few kills to mean much");
        start(dir.path(), 10 * kills, "drain").finish();
        assert_eq!(check(dir.path()), 400 * kills as usize);
    }
}

#[test]
fn a_handler_that_forwards_and_is_killed_has_forwarded_once_after_a_restart_10_minutes_later() {
    for (mode, calls_after) in [("hang", 1), ("stay", 0)] {
        let dir = store_with(1);
        let child = start(dir.path(), 0, mode);
        child.wait_for_reports(1);
        until(|| mode == "hang" || !by_key(&look(dir.path()), "second").is_empty());
        assert!(child.kill().was_killed);
        assert_eq!(start(dir.path(), 10, "drain").finish().reports.len(), calls_after);
        assert_eq!(check(dir.path()), 1);
    }
}
